import selectors

import pytest

from lakit.codec import RELEASES, Method, Transport
from lakit.conformance.engine_check.cases import CASES
from lakit.conformance.judge.findings import Verdict
from lakit.engine.stand_in.runs import RunState
from lakit.spec import Level, requirements
from tests.conformance.engine_check.games import FAULTS, check_game

SOCKET, SHM = Transport


def having(results, *verdicts):
    return {id: result.message for id, result in results.items() if result.verdict in verdicts}


def test_every_requirement_has_one_case_or_says_why_not():
    own = {id for id, r in requirements().items() if r.chapter == "engine.md" and not r.unchecked}
    assert sorted(case.requirement for case in CASES) == sorted(own)


def test_every_case_has_a_fault():
    assert {fault.case for fault in FAULTS.values()} == {case.id for case in CASES}


@pytest.mark.parametrize(
    ("name", "transport"), [(name, t) for name, fault in FAULTS.items() for t in fault.transports]
)
def test_a_fault_is_caught_by_its_case_alone(tmp_path, name, transport):
    fault = FAULTS[name]
    check, results, _ = check_game(tmp_path, transport, fault)
    assert check.cut_short in (None, results[fault.case].finding and results[fault.case].finding.got)
    assert list(having(results, Verdict.FAIL, Verdict.WARN)) == [fault.case], results
    caught = results[fault.case]
    assert caught.verdict is (Verdict.FAIL if caught.level is Level.MUST else Verdict.WARN)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "transport", "method"),
    [(r, t, m) for r in RELEASES for t in Transport for m in RELEASES[r].methods if (r, t) != ("5.5", SHM)],
)
def test_the_plain_stand_in_passes_and_ends_cleanly(tmp_path, release, transport, method):
    check, results, ending = check_game(tmp_path, transport, release=release, method=method)
    results.pop("end.stop", None)
    assert {result.verdict for result in results.values()} == {Verdict.PASS}, results
    assert (ending, check.cut_short) == (RunState.COMPLETED, None)
    assert ("set.queued" in results) == (release != "5.5" and transport is SOCKET and method is Method.PPO)


@pytest.mark.parametrize(("release", "transport"), [("5.5", SOCKET), ("5.7", SOCKET), ("5.7", SHM)])
def test_the_plain_stand_in_passes_the_other_ending(tmp_path, release, transport):
    _, results, ending = check_game(tmp_path, transport, release=release, skip=["end.complete", "ping.*"])
    assert (results["end.stop"].verdict, ending) == (Verdict.PASS, RunState.FAILED)


def test_risky_cases_wait_to_be_asked_for(tmp_path):
    _, results, ending = check_game(tmp_path, SOCKET, risky=False, skip=["end.complete", "ping.*"])
    assert list(having(results, Verdict.SKIPPED)) == ["set.queued", "end.stop"]
    assert ending is RunState.COMPLETED


def test_a_game_that_its_user_stops_has_not_failed(tmp_path):
    check, results, _ = check_game(tmp_path, SOCKET, buffers=2)
    assert not having(results, Verdict.FAIL)
    assert results["set.plain"].verdict is Verdict.PASS
    assert "ping.skipped" in having(results, Verdict.SKIPPED)
    assert "Stop after the set of ping.skipped" in check.cut_short


@pytest.mark.parametrize(("name", "transport"), [("padded buffer", SOCKET), ("too many steps", SHM)])
def test_a_check_that_breaks_off_releases_the_editor(tmp_path, name, transport):
    assert check_game(tmp_path, transport, FAULTS[name])[2] is RunState.COMPLETED


def test_another_framing_is_named(tmp_path):
    _, results, _ = check_game(tmp_path, SOCKET, FAULTS["5.5 framing"])
    assert "this looks like 5.5 framing; try --engine 5.5" in results["message.sizes"].message
    assert results["buffer.episodes"].verdict is Verdict.SKIPPED


def test_the_pauses_of_a_split_set_do_not_wait_for_windows_timer_tick(tmp_path, monkeypatch):
    def noting(selector, timeout):
        timeouts.append(timeout)
        return select(selector, timeout)

    timeouts, select = [], selectors.SelectSelector.select
    monkeypatch.setattr("lakit.transport.clock.SELECT_TICK_S", 0.016)
    monkeypatch.setattr(selectors.SelectSelector, "select", noting)
    _, results, _ = check_game(tmp_path, SOCKET, risky=False, skip=["set.waits", "ping.*"])
    assert results["set.split"].verdict is Verdict.PASS
    assert 0 in timeouts and not any(0 < timeout < 0.016 for timeout in timeouts)
