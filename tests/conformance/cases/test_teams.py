"""The cases on teams, against a trainer that serves them, one that refuses, and one for each fault."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lakit.artifacts.loading import load_recording
from lakit.codec import Transport
from lakit.conformance.cases.check import all_cases
from lakit.conformance.cases.runner import run_check
from lakit.conformance.launch import ReservedPort
from lakit.conformance.recording.recorded_game import RecordedGame
from lakit.conformance.recording.replay import Replay
from lakit.conformance.target import Target
from lakit.inspection.recordings import recording_report
from tests.conformance.cases.faults import BOTH, SHM, SOCKET, Catch
from tests.conformance.cases.trainers import TIMEOUT_SCALE, check_of, faulty, not_passed
from tests.fuzz.test_command import PLAIN_TRAINER

pytestmark = pytest.mark.slow

CATCHES = [
    Catch("reads-by-the-first-config", "teams.shared"),
    Catch("answers-from-id-0", "teams.shared-ids", BOTH, says="the engine expected network 4 and got 0"),
    Catch("queues-the-others", "teams.shared-ids", says="the editor crashes"),
    Catch("one-policy", "teams.shared-weights", BOTH, says="team 2 got team 1's policy"),
    Catch("gathers", "teams.shared-wait", BOTH, says="team 1 had no answer"),
    Catch("pings-in-place-of-refusing", "teams.shared-wait", says="team 1 had no answer"),
    Catch("pings-in-place-of-refusing", "teams.shared", SHM, says="stays frozen"),
    Catch("ends-with-the-first", "teams.shared-ending", BOTH, says="before team 1"),
    Catch("one-policy", "teams.separate", says="team 2 got team 1's policy"),
    Catch("gathers", "teams.separate-wait"),
    Catch("one-policy", "teams.slots", SHM),
    Catch("gathers", "teams.slots-wait", SHM),
    Catch("waits-for-every-config", "teams.slots-wait", SHM, says="until the second had sent its config"),
    Catch("trains-the-extra", "teams.extra-networks", BOTH, says="came back changed"),
    Catch("drops-the-extra", "teams.extra-networks", says="after 4 of 5 networks"),
    Catch("keeps-its-own", "teams.networks-again", says="from before it was sent again"),
]


def team_trainer(fault):
    return Target((sys.executable, "-S", str(Path(__file__).with_name("team_trainer.py")), fault))


def check(target, *only, transports=BOTH, **options):
    return run_check(
        check_of(target, only=only, transports=transports, timeout_scale=TIMEOUT_SCALE, **options)
    )


def test_every_case_catches_a_fault():
    assert {case.id for case in all_cases() if case.id.startswith("teams.")} == {c.case for c in CATCHES}

    def attempt(catch):
        return check(team_trainer(catch.fault), catch.case, transports=catch.transports)

    with ThreadPoolExecutor(8) as pool:  # most of them only wait
        for catch, results in zip(CATCHES, pool.map(attempt, CATCHES), strict=True):
            for result in results:
                assert result.verdict == ("fail" if result.case.level == "MUST" else "warn"), (catch, result)
                assert result.broken == result.case.requirement and catch.says in result.message, catch


def test_a_trainer_that_serves_teams_passes():
    assert not_passed(check(team_trainer("none"), "teams.*", "stop.inside-set", strict=True)) == {}


@pytest.mark.parametrize(
    "target",
    [faulty("none"), team_trainer("refuses-by-exiting"), team_trainer("refuses-with-complete")],
    ids=["never looks", "exits", "sends Complete"],
)
def test_a_clean_refusal_is_unsupported_and_spoils_no_other_case(target):
    results = check(target, "teams.s*", "reply.each", "stop.inside-set", strict=True)
    assert {(r.case.id.startswith("teams."), r.verdict) for r in results} == {
        (True, "unsupported"),
        (False, "pass"),
    }, not_passed(results)


def test_an_attached_trainer_that_exits_on_a_second_config_fails_no_case():
    with contextlib.closing(ReservedPort()) as port:
        command = [sys.executable, "-S", str(PLAIN_TRAINER), str(port.number), "serves-until-it-fails"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as trainer:
            try:
                target = Target(connect=("127.0.0.1", port.number))
                results = check(target, "reply.each", "config.crlf", "teams.s*", transports=SOCKET)
            finally:
                trainer.kill()
    found = {result.case.id: result.verdict for result in results}
    assert (found["teams.shared"], found["teams.separate"]) == ("unsupported", "skipped"), not_passed(results)
    assert found["reply.each"] == found["config.crlf"] == "pass"


@pytest.mark.parametrize("transport", Transport)
def test_a_recording_of_teams_is_inspected_and_replayed(tmp_path, transport):
    cases = ("teams.shared-ending", "teams.networks-again")
    results = check(team_trainer("ends-with-the-first"), *cases, transports=(transport,), record=tmp_path)
    recording = load_recording([Path(next(result.recording for result in results if result.recording))])
    report = recording_report(recording)
    assert report.findings == [] and report.details["connections"][0]["teams"] == 3
    assert any("TEAM-COMPLETE" in warning for warning in report.details["warnings"])
    assert any("team 2, id 5" in line and "critic" in line for line in report.lines)
    recorded = RecordedGame(recording)
    replayed = Replay(recorded, recorded.config.release, transport)
    replayed.run(team_trainer("none"))
    assert replayed.passed(strict=True) and len(replayed.exchanges) == recorded.buffers
