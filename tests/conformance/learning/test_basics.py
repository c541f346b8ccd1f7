"""The cases on learning in every check: what is provably wrong fails, and what may be a choice warns."""

import sys

import pytest

from lakit.codec import Method
from lakit.conformance.target import MINIMAL_TRAINER, Target
from tests.conformance.cases.trainers import faulty
from tests.conformance.learning.checking import check, check_textbook
from tests.paths import ROOT

DEFAULT = {"learning": False, "strict": False}


def findings(results):
    return {case: (result.verdict, result.message) for case, result in results.items() if result.finding}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "method", "case", "verdict", "says"),
    [
        ("advantage-sign", Method.PPO, "learning.direction", "fail", "rewarded actions have become less"),
        ("critic-ascends", Method.PPO, "learning.direction", "fail", "further each time"),
        (
            "likelihood-sign",
            Method.CLONING,
            "learning.direction",
            "fail",
            "recorded actions have become less",
        ),
        ("decoder-left-out", Method.PPO, "learning.progress", "warn", "the decoder is unchanged"),
        ("rewards-lost", Method.PPO, "learning.progress", "warn", "no likelier"),
    ],
)
def test_a_fault_is_one_finding(fault, method, case, verdict, says):
    found = findings(check_textbook(fault, only=["learning.[dp]*"], method=method, **DEFAULT))
    assert found.keys() == {case}
    assert found[case][0] == verdict and says in found[case][1]


@pytest.mark.slow
def test_transposed_weights_are_the_only_finding_of_all_the_learning_cases():
    results = check_textbook("transposed")
    assert findings(results).keys() == {"learning.weights"}
    assert "the policy came back with root.Layers[0]" in results["learning.weights"].message
    assert "Weights transposed" in results["learning.weights"].message
    assert results["learning.constant-reward"].verdict == "skipped"


@pytest.mark.slow
def test_a_learning_case_that_runs_alone_names_misplaced_weights():
    (result,) = check_textbook("transposed", only=["learning.constant-reward"]).values()
    assert (result.verdict, result.broken) == ("fail", "LEARN-WEIGHTS")


def test_a_trainer_that_learns_nothing_warns_once():
    found = findings(check(faulty("none"), only=["learning.[dps]*"], **DEFAULT))
    assert [(case, verdict) for case, (verdict, _) in found.items()] == [("learning.progress", "warn")]


def test_a_skeleton_that_says_it_learns_nothing_gets_no_finding_and_no_pass():
    results = check(MINIMAL_TRAINER, only=["learning.[dp]*"], learning=False)
    assert [result.verdict for result in results.values()] == ["pass", "unsupported"]


@pytest.mark.slow
def test_a_random_search_does_not_fail():
    results = check(Target((sys.executable, str(ROOT / "examples" / "hill_climbing.py"))), **DEFAULT)
    assert [verdict for verdict, _ in findings(results).values()] == ["warn"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "verdict", "says"),
    [
        ("none", "pass", ""),
        ("own-format", "unsupported", "saved no snapshot"),
        ("critic-as-policy", "fail", "policy_0.bin holds the critic"),
        ("transposed", "fail", "critic_0.bin has root.Layers[0].Weights transposed"),
    ],
)
def test_saved_snapshots_are_read(monkeypatch, fault, verdict, says):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    target = Target((sys.executable, "-m", "tests.conformance.learning.saving_trainer", fault))
    (result,) = check(target, only=["learning.snapshots"], **DEFAULT).values()
    assert result.verdict == verdict and says in result.message
