import struct

import pytest

from lakit.codec import RELEASES, Method, Party, decode
from lakit.engine.stand_in import EngineCrash
from lakit.engine.stand_in.runs import CloningRun, PPORun, RunState
from tests.engine.stand_in.scripts import one_step, script, snapshot, socket_end, tiny_config, whole_set


def sent(trainer):
    return [type(message).__name__ for message in decode(bytes(trainer.sent), Party.ENGINE)]


def ppo(reply, config=None):
    end, trainer = socket_end(config)
    run = PPORun(end)
    assert run.begin()
    trainer.trainer_writes(reply)
    return run, trainer


def cloning(reply):
    end, trainer = socket_end(tiny_config(method=Method.CLONING))
    run = CloningRun(end)
    assert run.begin(one_step(end.config))
    trainer.trainer_writes(reply)
    return run, trainer


def test_a_ppo_run_that_the_user_ends():
    run, trainer = ppo(whole_set(0))
    assert run.exchange(one_step())
    run.stop()
    assert sent(trainer) == ["ConfigMessage", *["InitialNetwork"] * 4, "Experience", "Stop"]
    assert (run.state, trainer.closed_by_engine) == (RunState.STOPPED, True)


@pytest.mark.parametrize(
    ("reply", "state", "last"),
    [
        (script("complete"), RunState.COMPLETED, "Experience"),
        (script("network:0:0", "complete"), RunState.COMPLETED, "Experience"),
        (whole_set(0) + script("complete"), RunState.COMPLETED, "Experience"),
        (script("byte:9", "complete"), RunState.FAILED, "Stop"),
    ],
)
def test_the_first_response_that_is_not_success_decides(reply, state, last):
    run, trainer = ppo(reply)
    assert not run.exchange(one_step())
    run.stop()
    assert (run.state, sent(trainer)[-1], trainer.closed_by_engine) == (state, last, True)


def test_reporting_a_signal_timeout_crashes_before_stop():
    run, trainer = ppo(b"")
    with pytest.raises(EngineCrash, match="asserts when it reports"):
        run.exchange(one_step())
    assert sent(trainer)[-1] == "Experience"


def test_a_failure_in_the_introduction_sends_no_stop():
    end, trainer = socket_end()
    trainer.trainer_exits()
    end.send_stop = pytest.fail
    run = PPORun(end)
    assert not run.begin()
    assert (run.state, trainer.sent) == (RunState.FAILED, b"")


@pytest.mark.parametrize(
    ("before", "state"), [(b"", "completed"), (b"\3" + struct.pack("<i", 0) + snapshot(0), "failed")]
)
def test_5_5_takes_complete_only_in_the_policys_place(before, state):
    config = tiny_config(RELEASES["5.5"])
    run, trainer = ppo(before + script("complete"), config)
    run.exchange(one_step(config))
    assert (run.state, trainer.clock.now()) == (state, 0)


def test_a_cloning_frame_takes_one_ping_or_one_triple():
    run, trainer = cloning(script("ping") + whole_set(10, 3) + whole_set(20, 3) + script("complete"))
    assert [(run.poll(), run.end.version) for _ in range(4)] == [
        (False, -1),
        (True, 10),
        (True, 20),
        (False, 20),
    ]
    assert run.state is RunState.COMPLETED
    assert sent(trainer) == ["ConfigMessage", *["InitialNetwork"] * 3, "Experience"]


def test_complete_inside_a_triple_is_an_error():
    run, trainer = cloning(script("network:0:1", "complete"))
    assert not run.poll()
    assert (run.state, sent(trainer)[-1], run.end.loaded.mixed) == (RunState.FAILED, "Stop", True)
