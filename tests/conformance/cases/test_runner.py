"""How findings become verdicts. test_faults.py shows that each case finds what it is there for."""

import sys
from types import SimpleNamespace

import pytest

from lakit.codec import RELEASES, Method, Transport
from lakit.codec.errors import InputError
from lakit.conformance.cases import sharing as judging
from lakit.conformance.cases.check import all_cases
from lakit.conformance.cases.expectations import read_known_failures
from lakit.conformance.cases.runner import run_check
from lakit.conformance.judge.findings import Finding
from lakit.conformance.probe import cpu as probe_cpu
from lakit.conformance.probe.base import Outcome
from lakit.conformance.target import Target
from tests.conformance.cases.trainers import check, check_of, not_passed, verdicts

SOCKET = {"transports": (Transport.SOCKET,)}
CASES = {case.id: case for case in all_cases()}


@pytest.mark.slow
def test_a_trainer_that_shares_no_code_with_the_kit_passes():
    results = check("none", timeout_scale=1, strict=True, skip="learning.[ps]*")
    assert len(results) > 140
    for result in results:
        serves = result.case.id != "socket.second-game" and not result.case.id.startswith(
            ("teams.s", "teams.n")
        )
        assert result.verdict == ("pass" if serves else "unsupported"), not_passed(results)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["5.5", "5.6", "5.8"])
def test_the_cases_run_as_every_release(release):
    only = ("reply.[eohv]*", "config.non-ascii", "schema.every-type", "complete.*")
    assert not_passed(run_check(check_of(release=RELEASES[release], only=only, strict=True))) == {}


def test_a_dead_trainer_fails_once_and_the_rest_is_skipped():
    results = run_check(
        check_of(Target((sys.executable, "-S", "-c", "print('last words'); raise SystemExit(7)")))
    )
    failed = [result for result in results if result.verdict != "skipped"]
    assert [(r.case.id, r.verdict, r.output) for r in failed] == [("launch.ready", "fail", "last words")] * 2
    assert all("exited with code 7" in result.message for result in results)


def test_a_broken_conversation_fails_a_case_that_was_asked_for_alone():
    [result] = check("swaps-networks", "reply.hash", **SOCKET)
    assert (result.verdict, result.finding.requirement) == ("fail", "REPLY-ORDER")


@pytest.mark.slow
def test_a_habit_is_reported_once_but_is_never_overlooked():
    assert list(not_passed(check("hash-loses-sign", "reply.hash", "config.crlf", **SOCKET))) == [
        ("reply.hash", "socket")
    ]
    assert verdicts(check("hash-loses-sign", "config.crlf", **SOCKET)) == {("config.crlf", "socket"): "fail"}


def test_a_failure_on_a_shared_launch_stays_with_its_case():
    results = check(
        "needs-a-whole-window", "experience.one-step", "experience.short", "experience.cut", **SOCKET
    )
    assert [(r.verdict, r.after) for r in results] == [("pass", ()), ("fail", ()), ("pass", ())]


def test_a_fault_that_needs_the_cases_before_it_names_them():
    results = check("dies-after-20-rounds", "experience.alignment", "experience.one-step", **SOCKET)
    assert [(r.verdict, r.after) for r in results] == [("pass", ()), ("fail", ("experience.alignment",))]


def test_a_broken_must_fails_even_in_a_case_about_a_should():
    [result] = check("swaps-networks", "stop.playing", **SOCKET)
    assert (result.case.level, result.verdict) == ("SHOULD", "fail")


@pytest.mark.slow
def test_a_broken_should_does_not_hide_a_broken_must():
    [result] = check("nan-weight+crashes-on-stop", "stop.playing", **SOCKET)
    assert (result.verdict, result.finding.requirement) == ("fail", "REPLY-FINITE")


def test_a_failure_names_the_requirement_that_was_broken():
    [result] = check("hash-loses-sign+nan-weight+mixed-versions", "config.crlf", **SOCKET)
    assert result.broken == "REPLY-HASH"
    assert [finding.requirement for finding in result.others] == ["REPLY-FINITE", "REPLY-VERSION"]


def test_optional_input_does_not_excuse_a_trainer_that_fails_without_it():
    [result] = run_check(
        check_of(Target((sys.executable, "-S", "-c", "")), only=("config.unknown-keys",), **SOCKET)
    )
    assert (result.verdict, result.broken) == ("fail", "LAUNCH-READY")


def test_a_path_is_not_blamed_for_the_utf_16_config_that_it_causes():
    [result] = check("ascii-only", "launch.path-accents", transports=(Transport.SHARED_MEMORY,))
    assert (result.verdict, result.broken, result.finding.requirement) == (
        "fail",
        "CONFIG-TEXT",
        "CONFIG-TEXT",
    )


def test_strict_makes_a_warning_fail():
    assert [check("mixed-versions", "reply.version", strict=s)[0].verdict for s in (False, True)] == [
        "warn",
        "fail",
    ]


def test_fail_fast_skips_the_rest():
    found = verdicts(check("nan-weight", "reply.finite", "config.*", **SOCKET, fail_fast=True))
    assert (found.pop(("reply.finite", "socket")), set(found.values())) == ("fail", {"skipped"})


def test_known_failures_are_strict(tmp_path):
    (tmp_path / "known").write_text("reply.h*  socket # both\r\n", encoding="utf-16")
    results = check(
        "hash-loses-sign",
        "reply.h*",
        **SOCKET,
        known_failures=read_known_failures(tmp_path / "known"),
    )
    assert verdicts(results) == {
        ("reply.header", "socket"): "fail",
        ("reply.hash", "socket"): "known-failure",
    }
    (tmp_path / "known").write_text("shm.ask socket")
    with pytest.raises(InputError, match=r"line 1: 'shm\.ask' matches no case on socket"):
        read_known_failures(tmp_path / "known").check_against(all_cases())


def test_a_late_answer_counts_only_when_it_is_seen_again():
    late = Finding("TIME-SILENCE", "", "nothing came", "", needs_retry=True)
    outcome = Outcome({late.requirement: late}, late)

    def verdict(retry):
        [result] = judging.verdicts(
            [CASES["config.crlf"]], Transport.SOCKET, judging.seen_again(outcome, retry, [late])
        )
        return result.verdict, result.evidence

    assert verdict(outcome) == ("fail", ())
    assert verdict(Outcome()) == ("pass", ("not seen again on a retry: nothing came",))


def test_cloning_has_cases_of_its_own():
    ppo, cloning = (
        {case.id for case, _ in check_of(method=method).cases} for method in (Method.PPO, Method.CLONING)
    )
    assert "recording.short" in cloning - ppo
    assert "experience.short" in ppo - cloning


@pytest.mark.parametrize(("idle", "cpu", "charged"), [(0, 0.25, 1), (0, 0, 4), (1, 0.25, 4)])
def test_only_a_trainer_that_is_starved_of_cpu_is_given_more_time(monkeypatch, idle, cpu, charged):
    wall = 0
    monkeypatch.setattr(probe_cpu, "time", SimpleNamespace(perf_counter=lambda: wall))
    monkeypatch.setattr(probe_cpu, "_machine_times", lambda: (idle * wall, 2 * wall))
    clock = probe_cpu.FairClock(SimpleNamespace(cpu_seconds=lambda: cpu * wall))
    while wall < 4:
        wall += 0.5
        clock.now()
    assert clock.now() == charged
    wall += 60  # the probe itself was held up
    assert clock.now() <= charged + 0.5
