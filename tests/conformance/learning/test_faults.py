"""Each fault is caught by the case that is meant for it, and each case catches a fault."""

import sys

import pytest

from lakit.codec import RELEASES, Method, Transport
from lakit.conformance.cases.check import all_cases
from lakit.conformance.target import Target
from tests.conformance.learning.checking import assert_caught, check, check_textbook
from tests.conformance.learning.test_action_faults import TYPE_FAULTS
from tests.paths import ROOT

PPO_FAULTS = {
    "rewards-clipped": "learning.constant-reward",
    "rewards-one-row-late": "learning.each-reward",
    "rewards-as-integers": "learning.fractions",
    "rewards-floored": "learning.fractions",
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
    "decoder-left-out": "learning.decoder",
    "policy-sent-late": "learning.up-to-date",
    "no-clip": "learning.clip",
}
CLONING_FAULTS = {
    "actions-one-row-late": "learning.imitation",
    "memory-detached": "learning.imitation-recall",
    "own-learning-rate": "learning.imitation-rate",
}
FAULTS_IN_5_8 = [
    ("auto-ignored", "learning.raw-units", Method.CLONING),
    ("statistics-kept", "learning.raw-units", Method.FLOW),
    ("noise-left-out", "learning.modes", Method.FLOW),
    ("flows-backwards", "learning.modes", Method.FLOW),
]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "case", "method"), FAULTS_IN_5_8)
def test_a_fault_with_what_5_8_adds_is_caught(fault, case, method):
    assert_caught(check_textbook(fault, only=[case], method=method, release=RELEASES["5.8"])[case])


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "case"), PPO_FAULTS.items())
def test_a_fault_in_ppo_is_caught(fault, case):
    assert_caught(check_textbook(fault, only=[case])[case])


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "case"), CLONING_FAULTS.items())
def test_a_fault_in_cloning_is_caught(fault, case):
    assert_caught(check_textbook(fault, only=[case], method=Method.CLONING)[case])


@pytest.mark.slow
def test_learning_from_stale_rows_is_caught(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    target = Target((sys.executable, "-m", "tests.conformance.learning.stale_reader"))
    assert_caught(
        check(target, ["learning.stale-rows"], transport=Transport.SHARED_MEMORY)["learning.stale-rows"]
    )


def test_every_learning_case_has_a_fault():
    covered = {*PPO_FAULTS.values(), *TYPE_FAULTS.values(), *CLONING_FAULTS.values(), "learning.stale-rows"}
    covered |= {case for _, case, _ in FAULTS_IN_5_8}
    assert covered == {case.id for case in all_cases() if case.script.option == "learning"}
