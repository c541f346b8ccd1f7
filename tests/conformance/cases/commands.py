"""One faulty trainer through each command. Each function gives the findings about the trainer."""

import re
import subprocess
import sys

from lakit.artifacts.recording import Recording
from lakit.codec import RELEASES, Method, ProtocolError
from lakit.conformance.playing import play
from lakit.conformance.recording.recorded_game import RecordedGame
from lakit.conformance.recording.replay import Replay
from lakit.conformance.recording.transcript import transcribe
from lakit.conformance.target import Target
from lakit.engine.agents import prepare
from lakit.fuzz.conversation import Buffer, Conversation
from lakit.fuzz.runner import ConversationRunner, Trial
from tests.conformance.cases.trainers import TIMEOUT_SCALE, faulty

_WAITS = {"timeout_s": 10 * TIMEOUT_SCALE, "max_wait_s": 20 * TIMEOUT_SCALE}


def by_inspect(path):
    connections = transcribe(Recording(path)).conversations
    return [f for each in connections for f in each.findings if not f.requirement.startswith("ENGINE")]


def by_replay(catch, transport, path):
    try:
        script = RecordedGame(Recording(path))
    except ProtocolError:  # the conversation broke off before its first buffer
        return []
    replay = Replay(script, script.config.release, transport, **_WAITS)
    replay.run(faulty(catch.fault))
    return list(replay.outcome.findings.values())


def _play(catch, target, transport, **waits):
    settings = {"IterationNum": 4, **({"IterationsPerGather": 2, "PolicyWindow": 2} if catch.is_ppo else {})}
    if catch.fault == "completes-at-once":
        settings["IterationNum"] = 100
    iterations = 9 if catch.case.startswith("complete.") else 2
    setup = prepare(
        "pendulum" if catch.method is Method.FLOW else "memory",
        release=RELEASES[catch.release],
        method=catch.method,
        steps=20,
        agents=2,
        memory=2,
        settings=settings,
    )
    return play(setup, target, transport, iterations=iterations, **waits)


def by_play(catch, transport):
    return list(_play(catch, faulty(catch.fault), transport, **_WAITS).outcome.findings.values())


def by_record(catch, path):
    """The game gives up only after the engine's own timeout, which is the one that a recording is held to."""
    command = [
        sys.executable,
        "-m",
        "lakit",
        "record",
        path,
        "--listen",
        "127.0.0.1:0",
        "--engine",
        catch.release,
    ]
    with subprocess.Popen(
        [*command, "--", *faulty(catch.fault).command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as proxy:
        if port := re.search(r"listening on 127.0.0.1:(\d+)", proxy.stderr.readline()):
            _play(catch, Target(connect=("127.0.0.1", int(port[1]))), None, timeout_s=11, max_wait_s=12)
        proxy.communicate(timeout=120)
    return by_inspect(path) if path.exists() else []


def by_fuzz(catch, transport):
    ends = catch.case.startswith("complete.")
    conversation = Conversation(
        release=RELEASES[catch.release],
        transport=transport,
        method=catch.method,
        buffers=(Buffer(),) * (9 if ends else 2) if catch.is_ppo else (Buffer(),),
        settings={"IterationNum": 4} if ends else {},
        stop=None if ends else "playing",
    )
    (trial,) = ConversationRunner(faulty(catch.fault), 1, TIMEOUT_SCALE).hold([Trial(conversation)])
    return list(trial.outcome.findings.values())
