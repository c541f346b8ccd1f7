"""Every case is able to fail, for the reason that it is there for, and the other commands agree with it.

Every fault goes through `check`, and its recording through `inspect` and `replay`. Those in HABITS also go
through `play`, `record` and `fuzz`. With LAKIT_PROFILE=long, every fault does.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from lakit.codec import RELEASES, Transport
from lakit.conformance.cases.check import all_cases
from lakit.conformance.judge import trainer_rules
from lakit.conformance.judge.findings import Verdict
from lakit.spec import Level
from tests.conformance.cases import commands
from tests.conformance.cases.faults import CATCHES, SOAK_CATCHES
from tests.conformance.cases.trainers import SOURCE, check

HABITS = {
    *("completes-at-once", "silent", "swaps-networks", "forgets-decoder", "byte-too-many", "older-framing"),
    *("hash-loses-sign", "model-magic", "nan-weight", "mixed-versions", "stray-byte"),
    *("pauses-in-set", "ping-after-header", "complete-inside-set", "never-completes", "one-complete"),
    *("one-ping-after-complete", "asks-once-more", "signals-first", "leaves-experience-raised"),
}
"""Any ordinary conversation brings these out, so no command may miss them."""

ALSO = {
    "does-not-wait": {"REPLY-HASH"},
    "removes-regions": {"REPLY-EACH"},
    "never-exits": {"END-STOP"},
    "deaf-in-warm-up": {"REPLY-EACH"},
    "spins": {"END-STOP"},
    "times-out": {"LAUNCH-READY"},  # it also gives up on a config that takes 2 s, as on a busy machine
    "drops-read-ahead": {"REPLY-EACH", "TIME-SILENCE"},
}
"""What a fault also breaks when the game stops in place of dying, plays on, or is timed otherwise."""

SEEN_AS = {"defaults-for-flat": {"END-ITERATIONS"}}
"""How a recording shows a mishandled input, where the conversation does not break off."""

RACES = {"signals-first", "signals-just-first", "does-not-wait", "offers-for-a-while", "exits-with-complete"}
"""Seen only by a game that looks at the right moment, which a thread among a dozen busy ones may not."""


def through_the_commands(catch, folder):
    """For each transport: the result of the case, and the requirements that each other command names."""
    selection = {"transports": catch.transports, "method": catch.method, "release": RELEASES[catch.release]}
    for result in check(catch.fault, catch.case, **selection, record=folder):
        found, transport = {}, result.transport
        if result.recording:
            found["inspect"] = commands.by_inspect(Path(result.recording))
            found["replay"] = commands.by_replay(catch, transport, Path(result.recording))
        if (catch.fault in HABITS and catch.is_ppo) or os.environ.get("LAKIT_PROFILE") == "long":
            found["play"], found["fuzz"] = (
                commands.by_play(catch, transport),
                commands.by_fuzz(catch, transport),
            )
            if transport is Transport.SOCKET:
                found["record"] = commands.by_record(catch, folder / "proxied.lakit")
        yield result, {command: {f.requirement for f in findings} for command, findings in found.items()}


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """Most of these only wait, so those that are asked for run side by side, after the races."""
    items = [i for i in request.session.items if "outcomes" in i.fixturenames and i.module is request.module]
    catches = dict.fromkeys(item.callspec.params["catch"] for item in items)
    with ThreadPoolExecutor(12) as pool:
        futures = {}
        for catch in sorted(catches, key=lambda catch: catch.fault not in RACES):
            futures[catch] = pool.submit(list, through_the_commands(catch, tmp_path_factory.mktemp("fault")))
            if catch.fault in RACES:
                wait([futures[catch]])
        yield futures


each_catch = pytest.mark.parametrize("catch", CATCHES, ids=lambda c: f"{c.fault}/{c.case}/{c.method}")


@pytest.mark.slow
@each_catch
def test_the_fault_is_caught_by_its_case(outcomes, catch):
    results = [result for result, _ in outcomes[catch].result()]
    assert [result.transport for result in results] == list(catch.transports)
    for result in results:
        assert result.verdict is (Verdict.FAIL if result.case.level is Level.MUST else Verdict.WARN), result
        assert catch.says in result.message
        if len(result.case.script.cases) > 1:
            assert result.broken == (catch.broken or result.case.requirement), result.message


@pytest.mark.slow
@each_catch
def test_the_commands_name_the_same_requirement(outcomes, catch):
    """A level belongs to its requirement, so they agree on that too."""
    for result, found in outcomes[catch].result():
        broken = result.finding.requirement
        if broken not in trainer_rules.rule:  # only a second launch can tell which input did it
            assert found["inspect"] & set(SEEN_AS.get(catch.fault, trainer_rules.SYMPTOMS)), found
        elif catch.case != "socket.second-game":  # a recording of a case holds only its first game
            assert broken in found["inspect"], found
        allowed = found["inspect"] | {broken} | ALSO.get(catch.fault, set())
        for command, named in found.items():
            assert named <= allowed, (command, broken, found)
            # A recording that breaks off in a handshake is too short for its replay to get that far.
            if (
                catch.fault in HABITS
                and catch.is_ppo
                and not (command == "replay" and broken in ("SHM-ASK", "SHM-TAKE"))
            ):
                assert broken in named, (command, broken, found)


def test_every_case_catches_a_fault():
    assert {
        case.id
        for case in all_cases()
        if not case.script.setup.unchanged
        and not (case.id.startswith(("learning.", "baseline.", "teams.")) or case.script.option == "soak")
    } == {catch.case for catch in CATCHES}


def test_every_fault_has_a_case():
    calls = re.findall(r'\b(?:on|crash_if)\(((?:"[a-z0-9-]+"(?:, )?)+)', SOURCE.read_text())
    switches = {name for call in calls for name in re.findall(r'"(.+?)"', call)}
    assert len(switches) > 70
    assert switches <= {fault for catch in [*CATCHES, *SOAK_CATCHES] for fault in catch.fault.split("+")}
