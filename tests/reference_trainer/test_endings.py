"""Every way in which training ends, against the stand-in."""

import contextlib
import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from lakit.codec import RELEASES, Transport
from lakit.codec.config import standard_config
from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.target import Target
from lakit.engine.stand_in.runs import PPORun, RunState
from lakit.reference_trainer import Options, Trainer, TrainingError
from lakit.transport import SessionOptions
from tests.reference_trainer.support import ACTION, OBSERVATION, PATIENCE, experience, start, until
from tests.stand_in import open_end
from tests.transport.attaching import attach_arguments, target_of

ERRORS = {
    "exception": ZeroDivisionError(),
    "memory": MemoryError(),
    "device": RuntimeError("CUDA error: unspecified launch failure"),
}
SIGNALS = {"ctrl-c": signal.SIGINT, "sigterm": signal.SIGTERM}
FROZEN_S = 8  # the engine's shortest timeout is 10 s
ENDINGS = [
    pytest.param(way, waiting, transport, release, launched, marks=[pytest.mark.slow] * (release != "5.6"))
    for way, waiting, transport, release, launched in itertools.product(
        [*SIGNALS, *ERRORS, "refused", "stuck"], [True, False], Transport, RELEASES, [True, False]
    )
    if (launched or release != "5.5" or transport is Transport.SOCKET)  # 5.5 has no other way to attach
    and (waiting or way != "stuck")  # being stuck ends a run only once a game waits
    and (release == "5.6" or way not in ("ctrl-c", "memory", "device"))  # to a game, like the other ways
]


def game_of(release):
    state = start()
    sizes = list(map(len, state.snapshots))
    config = standard_config(OBSERVATION, ACTION, sizes, memory_size=2, release=release, max_steps=20)
    return replace(config, settings=state.config.settings), state.snapshots


@pytest.mark.parametrize(("way", "waiting", "transport", "release", "launched"), ENDINGS)
def test_no_ending_crashes_or_freezes_the_game(
    way, waiting, transport, release, launched, tmp_path, monkeypatch
):
    monkeypatch.setattr("lakit.transport.hub.BRIEF_S", 0.01)
    config, snapshots = game_of(RELEASES[release])
    buffer, answered, exited = experience(config), threading.Event(), threading.Event()
    if release == "5.5":
        buffer = replace(buffer, action_modifiers=())
    never_admitted = way == "refused" and not waiting

    def end_it(report):
        answered.wait(PATIENCE)
        if way == "stuck":
            session._hub.options = SessionOptions(stall_limit=0.5)
        until(lambda: session.tally.received == 1 + waiting or session.ending)
        if way in ERRORS:
            raise ERRORS[way]
        if way in SIGNALS:
            signal.raise_signal(SIGNALS[way])
        until(lambda: session.ending)

    def play():
        game = PPORun(open_end(launch, config, snapshots, max_wait_s=FROZEN_S))
        if game.begin() and not never_admitted:
            assert game.exchange(buffer)
            answered.set()
        if not waiting:
            needs_trainer = not launched and transport is Transport.SHARED_MEMORY and release != "5.5"
            until(lambda: session.ending if needs_trainer else exited.is_set())
        if game.training:
            game.exchange(replace(buffer, lengths=buffer.lengths + (way == "refused" and waiting)))
        return game

    with contextlib.ExitStack() as stack:
        if launched:  # the game watches this process, which is ended when the trainer below has returned
            idle = Target((sys.executable, "-S", "-c", "import time; time.sleep(600)"))
            launch = stack.enter_context(TrainerLaunch(idle, config.release, transport))
            arguments = launch.command_line[len(idle.command) :]
        else:
            arguments = attach_arguments(transport, tmp_path)
        options = Options(
            output=tmp_path / "out", quiet=True, settings={"Window": 1} if never_admitted else {}
        )
        trainer = Trainer(arguments, options, callbacks=[end_it])
        session = trainer.session
        if not launched:
            launch = stack.enter_context(TrainerLaunch(target_of(session), config.release, transport))
        playing = stack.enter_context(ThreadPoolExecutor(1)).submit(play)
        playing.add_done_callback(lambda _: session.interrupt("the game has failed"))
        with pytest.raises((TrainingError, ZeroDivisionError)) if way in ERRORS else contextlib.nullcontext():
            trainer.run()
        if launched:
            launch.process.close()
        exited.set()
        game = playing.result(PATIENCE)  # raises EngineCrash or EngineFreeze
    assert game.state in ([RunState.COMPLETED] if waiting else [RunState.COMPLETED, RunState.FAILED]), (
        game.reason
    )
