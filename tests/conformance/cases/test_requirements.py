"""The specification and the cases keep each other honest."""

import re

import pytest

from lakit.conformance.cases.check import all_cases
from lakit.conformance.engine_check import cases as engine_cases
from lakit.spec import Level, requirements
from lakit.spec.requirement import read_requirements
from tests.paths import ROOT
from tests.test_docs import PAGES

CASES = [*all_cases(), *engine_cases.CASES]


def test_every_case_cites_a_requirement_and_every_requirement_is_cited_or_says_why_not():
    assert {case.requirement for case in CASES} == {r.id for r in requirements().values() if not r.unchecked}


def test_case_ids_are_unique():
    assert len({case.id for case in CASES}) == len(CASES)


def test_no_text_names_a_requirement_that_does_not_exist():
    prefixes = "|".join({id.partition("-")[0] for id in requirements()})
    for path in [*PAGES, *ROOT.glob("conformance/**/*.py"), *ROOT.glob("fuzz/**/*.py")]:
        named = set(re.findall(rf"\b(?:{prefixes})(?:-[A-Z]+)++\b(?!-)", path.read_text(encoding="utf-8")))
        assert named <= requirements().keys(), path


def test_a_requirement_is_read_from_its_quote():
    text = "Before.\n\n> **A-B** (MUST) Do\n> it.\n>\n> *Why:* Or else.\n>\n> *Releases:* 5.6, 5.7\n\nAfter."
    [found] = read_requirements(text, "a.md")
    assert (found.id, found.level, found.text, found.reason) == ("A-B", Level.MUST, "Do it.", "Or else.")
    assert found.releases == ("5.6", "5.7")


@pytest.mark.parametrize("text", ["> **A-B** (MUST) No reason.", "> **A-B** (SHALL) Do.\n>\n> *Why:* So."])
def test_a_malformed_requirement_is_an_error(text):
    with pytest.raises(ValueError, match=r"A-B in a\.md"):
        list(read_requirements(text, "a.md"))
