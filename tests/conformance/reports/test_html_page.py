"""The HTML report, in a real browser."""

import re

import pytest

from lakit.conformance.reports.formats import html_report
from tests.conformance.reports.building import every_verdict, hostile, report

CSS = "css selector"


@pytest.fixture
def visit(browser, tmp_path):
    def visit(report, fragment=""):
        path = tmp_path / "report.html"
        path.write_text(html_report(report), encoding="ascii")
        browser.get(path.as_uri() + fragment)
        return browser

    yield visit
    assert browser.get_log("browser") == []  # no error in the script, and nothing that the policy blocked


def visible(page):
    script = "return [...document.querySelectorAll('.case')].filter(c => c.offsetHeight).map(c => c.id)"
    return page.execute_script(script)


def drawn_timeline(page, id):
    from selenium.webdriver.support.wait import WebDriverWait

    return WebDriverWait(page, 120, 0.05).until(lambda _: page.find_element(CSS, f"[id='{id}'] .steps"))


@pytest.mark.slow
def test_it_opens_on_the_worst_and_explains_it(visit):
    page = visit(every_verdict())
    assert page.find_element(CSS, "h1").text == "A fault in lakit"
    assert visible(page)[:3] == ["config.crlf:socket", "reply.order:socket", "stop.playing:shm"]
    text = page.find_element(CSS, ".case.fail").text
    for part in ("network 2", "the editor crashes", "REPLY-ORDER (MUST)", "sending 3", "--only reply.order"):
        assert part in text
    assert "reply 1 fail 1 pass 1 pass" in " ".join(page.find_element(CSS, "#summary").text.split())


def test_the_filters_combine(visit):
    page = visit(every_verdict())
    page.find_element(CSS, "[name=words]").send_keys("REPLY.")
    assert visible(page) == ["reply.order:socket", "reply.each:socket", "reply.each:shm"]
    page.find_element(CSS, "[value=fail]").click()
    assert visible(page) == ["reply.each:socket", "reply.each:shm"]
    page.find_element(CSS, "[name=transport] :last-child").click()
    assert visible(page) == ["reply.each:shm"]
    assert page.find_element(CSS, "output").text == "1 of 8"
    page.find_element(CSS, "[name=level] :nth-child(3)").click()
    assert visible(page) == []


def test_opening_a_case_draws_its_timeline(visit):
    page = visit(every_verdict())
    page.find_element(CSS, "[id='reply.each:socket'] summary").click()
    assert drawn_timeline(page, "reply.each:socket").text.splitlines()[1:5] == [
        "0.500 config (4,096 bytes)",
        "0.600 Ping, 12 times in 1.0 s",
        "900 ms later",
        "2.500 network 3",
    ]
    config, pings, network, _ = (m.rect for m in page.find_elements(CSS, "[id='reply.each:socket'] rect"))
    assert config["y"] < pings["y"] == network["y"]
    assert pings["width"] == pytest.approx((network["x"] - config["x"]) / 2, abs=2)


def test_a_link_opens_its_case(visit):
    assert drawn_timeline(visit(every_verdict(), "#reply.each:socket"), "reply.each:socket").is_displayed()


def test_a_trainers_text_stays_text(visit):
    page = visit(hostile())
    assert page.title == "Failed: lakit check"
    assert len(page.find_elements(CSS, "script, img")) == 1
    for place in (page.find_element(CSS, ".output"), drawn_timeline(page, "reply.order:socket")):
        assert "<script>document.title='owned'</script>" in place.text
        assert r"{{ 7*7 }} \x1b[2J" in place.text and "ゲーム" in place.text


def test_it_needs_no_other_file_and_holds_a_shared_timeline_once():
    page = html_report(every_verdict())
    assert re.findall(r'(?:src|href)="([^"]*)"|url\(|@import', page) == ["data:,"]
    assert page.count("<template") == 1


def test_a_report_without_entries_says_so():
    assert "Nothing was judged" in html_report(report())
