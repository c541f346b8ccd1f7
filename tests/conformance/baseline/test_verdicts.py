"""How a baseline changes a verdict."""

import pytest

from lakit.codec import Transport
from lakit.conformance.cases.check import all_cases
from lakit.conformance.cases.expectations import EngineBaseline, StoredResult
from lakit.conformance.judge.findings import Moment, Verdict, breach, verdict_on
from lakit.conformance.reports.results import Result

CASES = {case.id: case for case in all_cases()}
MUST, OTHER_MUST, SHOULD, OTHER_SHOULD = "REPLY-EACH", "REPLY-HASH", "END-STOP", "TIME-PING"


def result(what, id="stop.playing", strict=False):
    """`what` is a verdict, or a requirement that is broken."""
    case, timeline = CASES[id], (Moment(0, None, "launched"),)
    if what.islower():
        return Result(case, Transport.SOCKET, Verdict(what), timeline=timeline)
    return Result(
        case, Transport.SOCKET, verdict_on(what, strict=strict), finding=breach(what, "", ""), broken=what
    )


def judged(before, now):
    return EngineBaseline({f"{before.case.id}[socket]": StoredResult.of(before)}).apply(now).verdict


@pytest.mark.parametrize(
    ("before", "now", "verdict"),
    [
        ("pass", "pass", "pass"),
        ("pass", SHOULD, "fail"),
        ("pass", "unsupported", "fail"),
        ("pass", "skipped", "skipped"),
        ("unsupported", "unsupported", "unsupported"),
        ("unsupported", SHOULD, "fail"),
        ("skipped", SHOULD, "warn"),
        (SHOULD, SHOULD, "known-failure"),
        (SHOULD, OTHER_SHOULD, "fail"),
        (SHOULD, MUST, "fail"),
        (MUST, MUST, "known-failure"),
        (MUST, OTHER_MUST, "fail"),
        (MUST, SHOULD, "warn"),
        (MUST, "pass", "pass"),
        (MUST, "error", "error"),
    ],
)
def test_worse_fails_and_the_same_finding_is_known(before, now, verdict):
    assert judged(result(before), result(now)) == verdict


def test_strict_makes_no_finding_new():
    assert judged(result(SHOULD), result(SHOULD, strict=True)) == "known-failure"
    assert judged(result(SHOULD, strict=True), result(OTHER_SHOULD)) == "fail"


def test_a_case_that_the_baseline_lacks_keeps_its_verdict():
    assert judged(result(SHOULD, "stop.waiting"), result(SHOULD)) == "warn"


def test_a_finding_of_the_plain_conversation_is_known_in_any_case():
    stored = {"reply.hash[socket]": StoredResult.of(result(OTHER_MUST, "reply.hash"))}
    baseline = EngineBaseline({**stored, "stop.playing[socket]": StoredResult(Verdict.PASS)})
    assert baseline.apply(result(OTHER_MUST)).verdict == "known-failure"


@pytest.mark.parametrize(
    ("requirement", "seen_on", "verdict"),
    [
        ("END-DEATH", "socket", "known-failure"),
        ("END-NO-SPIN", "socket", "known-failure"),
        ("END-DEATH", "shm", "fail"),
        ("END-STOP", "socket", "fail"),
    ],
)
def test_only_a_finding_about_a_dead_game_is_known_from_another_case(requirement, seen_on, verdict):
    stored = {f"death.waiting[{seen_on}]": StoredResult.of(result(requirement, "death.waiting"))}
    baseline = EngineBaseline({**stored, "death.playing[socket]": StoredResult(Verdict.PASS)})
    assert baseline.apply(result(requirement, "death.playing")).verdict == verdict
