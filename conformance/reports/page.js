"use strict";
const form = document.getElementById("filters");
const cases = [...document.querySelectorAll(".case")];
// Taken before any timeline is drawn, so that a search does not depend on which cases have been opened.
const texts = new Map(cases.map((item) => [item, item.textContent.toLowerCase()]));

function filter() {
  const chosen = new FormData(form);
  const words = chosen.get("words").toLowerCase().split(/\s+/);
  for (const item of cases) {
    item.hidden = !(
      chosen.getAll("verdict").includes(item.dataset.verdict) &&
      ["transport", "level"].every((key) => ["", item.dataset[key]].includes(chosen.get(key))) &&
      words.every((word) => texts.get(item).includes(word))
    );
  }
  form.querySelector("output").value = `${cases.filter((item) => !item.hidden).length} of ${cases.length}`;
}

function drawTimeline(item) {
  const place = item.querySelector("[data-timeline]");
  if (!item.open || !place || place.firstChild) return;
  place.append(document.getElementById(`timeline-${place.dataset.timeline}`).content.cloneNode(true));
  const steps = place.querySelector(".steps");
  const findings = [...steps.querySelectorAll(".finding")];
  const own = findings.find((cell) => cell.textContent.startsWith(`${place.dataset.broken}:`));
  if (own) steps.scrollTop = own.offsetTop - steps.clientHeight / 2;
}

function openLinkedCase() {
  const item = cases.find((item) => `#${item.id}` === location.hash);
  if (item) item.open = true;
}

for (const item of cases) {
  item.addEventListener("toggle", () => drawTimeline(item));
  drawTimeline(item);
}
form.addEventListener("input", filter);
form.addEventListener("change", filter);
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", openLinkedCase);
form.hidden = false;
filter();
openLinkedCase();
