import sys

import pytest

from lakit.conformance.cases.runner import run_check
from lakit.conformance.playing import play
from lakit.conformance.target import Target
from lakit.engine.agents import prepare
from tests.conformance.cases.trainers import check_of
from tests.paths import ROOT

EXAMPLE = ROOT / "examples" / "hill_climbing.py"
TRAINER = Target((sys.executable, str(EXAMPLE)))


def test_it_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 80


@pytest.mark.slow
def test_it_passes_the_cases_that_depend_on_the_algorithm():
    only = ("reply.*", "experience.*", "complete.*", "schema.*")
    results = run_check(check_of(TRAINER, only=only, strict=True))
    assert [(r.case.id, r.message, r.output) for r in results if r.verdict != "pass"] == []


def test_it_learns():
    returns = [
        i.mean_return
        for i in play(prepare("cartpole", memory=0, steps=500, agents=8), TRAINER, iterations=40).iterations
    ]
    assert max(returns) > 2 * returns[0]
