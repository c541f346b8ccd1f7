"""Reads the requirements out of the chapters. One is a block quote of this form:

> **REPLY-ORDER** (MUST) What is required.
>
> *Why:* What the engine does otherwise.
>
> *Releases:* 5.6, 5.7, 5.8      (optional; all of them if absent)
>
> *Unchecked:* Why no case can.  (optional)
"""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from importlib import resources

ALL_RELEASES = ("5.5", "5.6", "5.7", "5.8")

_QUOTE = re.compile(r"^> \*\*(?P<id>[A-Z]+(?:-[A-Z0-9]+)+)\*\*(?P<body>.*(?:\n>.*)*)", re.MULTILINE)
_OPENING = re.compile(r"\((MUST|SHOULD|MAY)\) (.+)")
_NOTE = re.compile(r"\*(Why|Releases|Unchecked):\* (.+)")


class Level(StrEnum):
    MUST = "MUST"
    SHOULD = "SHOULD"
    MAY = "MAY"


@dataclass(frozen=True)
class Requirement:
    id: str
    level: Level
    text: str
    reason: str
    chapter: str
    """The name of the file that states the requirement."""
    releases: tuple[str, ...] = ALL_RELEASES
    unchecked: str | None = None
    """Why no case can check it."""


@functools.cache
def requirements() -> Mapping[str, Requirement]:
    """Every requirement, by id."""
    found: dict[str, Requirement] = {}
    for file in sorted(resources.files("lakit.spec").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".md"):
            for requirement in read_requirements(file.read_text(encoding="utf-8"), file.name):
                if found.setdefault(requirement.id, requirement) is not requirement:
                    raise ValueError(f"{requirement.id} is defined twice")
    return found


def without_links(markdown: str) -> str:
    return re.sub(r"\[([^][]+)\]\([^()]+\)", r"\1", markdown)


def read_requirements(markdown: str, chapter: str) -> Iterator[Requirement]:
    for quote in _QUOTE.finditer(markdown):
        body = re.sub(r"\n> ?", "\n", quote["body"])
        first, *rest = (" ".join(paragraph.split()) for paragraph in body.split("\n\n"))
        opening = _OPENING.fullmatch(first)
        notes = {match[1]: match[2] for match in map(_NOTE.fullmatch, rest) if match}
        releases = tuple(notes["Releases"].split(", ")) if "Releases" in notes else ALL_RELEASES
        if (
            not opening
            or "Why" not in notes
            or len(notes) != len(rest)
            or not set(releases) <= set(ALL_RELEASES)
        ):
            raise ValueError(
                f"{quote['id']} in {chapter} is not in the form that lakit.spec.requirement describes"
            )
        yield Requirement(
            quote["id"],
            Level(opening[1]),
            opening[2],
            notes["Why"],
            chapter,
            releases,
            notes.get("Unchecked"),
        )
