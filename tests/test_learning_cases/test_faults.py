"""Each fault is caught by the case that is meant for it, and each case catches a fault."""

import sys
from pathlib import Path

import pytest

from lakit.codec import Method, Transport
from lakit.conformance.cases import Verdict, all_cases
from lakit.conformance.launching import Target
from tests.test_learning_cases.checking import check, check_textbook

PPO_FAULTS = {
    "rewards-clipped": "learning.constant-reward",
    "rewards-one-row-late": "learning.each-reward",
    "discount-ignored": "learning.discount",
    "discount-and-lambda-swapped": "learning.discount",
    "terminated-as-truncated": "learning.terminated",
    "truncated-as-terminated": "learning.truncated",
    "last-observation-as-final": "learning.final-observation",
    "next-row-as-final": "learning.final-observation",
    "advantage-leaks-over-truncation": "learning.neighbours",
    "last-row-lost": "learning.last-row",
    "cut-episode-trusted": "learning.cut-episode",
    "start-trim-ignored": "learning.trim-start",
    "trims-swapped": "learning.trim-start",
    "end-trim-ignored": "learning.trim-end",
    "trims-one-too-many": "learning.trim-end",
    "short-episodes-untrimmed": "learning.trim-short",
    "trimmed-end-keeps-its-ending": "learning.trim-successor",
    "masks-ignored-Continuous": "learning.masks",
    "masks-ignored-DiscreteExclusive": "learning.masks",
    "masks-ignored-OrInclusive": "learning.masks",
    "advantage-sign": "learning.delayed-reward",
    "lambda-ignored": "learning.delayed-reward",
    "first-memory-zeroed": "learning.first-memory",
    "memory-detached": "learning.recall",
    "critic-without-memory": "learning.critic-memory",
    "last-memory-as-final": "learning.final-memory",
    "own-learning-rate": "learning.policy-rate",
    "one-rate-critic": "learning.policy-rate",
    "one-rate-policy": "learning.critic-rate",
}
# One script has all of these cases, so each run has half of the faults, and the other half must pass.
TYPE_FAULTS = [
    {
        "spread-not-learnt": "learning.continuous",
        "no-off-terms-DiscreteInclusive": "learning.inclusive",
        "gate-only-OrExclusive": "learning.or-exclusive",
        "skips-Encoding": "learning.encoding",
    },
    {
        "skips-DiscreteExclusive": "learning.exclusive",
        "skips-NamedDiscreteInclusive": "learning.named",
        "no-off-terms-OrInclusive": "learning.or-inclusive",
        "array-means-first": "learning.array",
    },
]
TYPE_CASES = [case for faults in TYPE_FAULTS for case in faults.values()]
CLONING_FAULTS = {
    "actions-one-row-late": "learning.imitation",
    "memory-detached": "learning.imitation-recall",
    "own-learning-rate": "learning.imitation-rate",
}


def assert_caught(result):
    assert result.verdict is Verdict.FAIL, result.message
    assert result.finding.requirement == result.case.requirement, result.message


@pytest.mark.parametrize(("fault", "case"), PPO_FAULTS.items())
def test_a_fault_in_ppo_is_caught(fault, case):
    assert_caught(check_textbook(fault, only=[case])[case])


@pytest.mark.parametrize("faults", TYPE_FAULTS, ids=" ".join)
def test_a_fault_in_an_action_type_fails_its_own_case_and_no_other(faults):
    results = check_textbook(" ".join(faults), only=TYPE_CASES)
    for case, result in results.items():
        if case in faults.values():
            assert_caught(result)
        else:
            assert result.verdict is Verdict.PASS, result.message


@pytest.mark.parametrize(("fault", "case"), CLONING_FAULTS.items())
def test_a_fault_in_cloning_is_caught(fault, case):
    assert_caught(check_textbook(fault, only=[case], method=Method.CLONING)[case])


def test_learning_from_stale_rows_is_caught(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    target = Target((sys.executable, "-m", "tests.test_learning_cases.stale_reader"))
    assert_caught(
        check(target, ["learning.stale-rows"], transport=Transport.SHARED_MEMORY)["learning.stale-rows"]
    )


def test_every_learning_case_has_a_fault():
    covered = {*PPO_FAULTS.values(), *TYPE_CASES, *CLONING_FAULTS.values(), "learning.stale-rows"}
    assert covered == {case.id for case in all_cases() if case.learning}
