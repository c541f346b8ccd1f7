import struct

import numpy as np
import pytest

from lakit.codec import RELEASES, CompletionMode, Method, Party, decode
from lakit.codec.fit import check_episodes
from lakit.engine.stand_in.calls import EngineCrash
from lakit.engine.stand_in.replay_buffer import EpisodeRecorder, ReplayBuffer
from lakit.engine.stand_in.runs import CloningRun, PPORun, RunState
from tests.engine.stand_in.scripts import one_step, script, snapshot, socket_end, tiny_config, whole_set

RUNNING, TRUNCATED, TERMINATED = CompletionMode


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
    trainer.room = 0
    trainer.clock.call_at(11, lambda: setattr(trainer, "room", None))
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


def test_a_run_sends_nothing_that_the_order_of_messages_forbids():
    end, trainer = socket_end(tiny_config(method=Method.CLONING))
    trainer.trainer_writes(whole_set(0, 3))
    run = PPORun(end)
    assert run.begin() and run.exchange(one_step(end.config))
    with pytest.raises(ValueError, match="polling has no experience next"):
        run.exchange(one_step(end.config))


def test_cloning_does_not_begin_with_an_empty_recording():
    end, trainer = socket_end(tiny_config(method=Method.CLONING))
    assert not CloningRun(end).begin(ReplayBuffer(end.config.replay_buffers[0]).take())
    assert not trainer.sent


def fill(endings, limit=512, **sizes):
    """Agent a sees 100a + t at tick t, and its memory is the negative of that."""
    buffer = ReplayBuffer(tiny_config(memory_size=1, **sizes).replay_buffers[0])
    recorder = EpisodeRecorder(len(endings[0]), limit)
    for tick, modes in enumerate(endings):
        seen = 100.0 * np.arange(len(modes))[:, None] + tick
        recorder.record({"observations": seen, "memory_states": -seen})
        recorder.flush(buffer, np.array(modes), seen + 1, -seen - 1)
    return buffer


def test_the_cut_episode_is_truncated_but_keeps_its_final_observation():
    buffer = fill([[RUNNING] * 3] * 2 + [[TERMINATED] * 3], max_steps=4)
    assert buffer.full
    experience = buffer.take()
    check_episodes(experience)
    assert experience.observations[0].ravel().tolist() == [0, 1, 2, 100]
    assert experience.completion_modes.tolist() == [TERMINATED, TRUNCATED]
    assert experience.final_observations[0].ravel().tolist() == [3, 103]
    assert experience.final_memory_states[0].ravel().tolist() == [-3, -103]
    assert not buffer.full


def test_an_episode_that_just_fits_keeps_its_mode():
    assert fill([[RUNNING], [TERMINATED]], max_steps=2).take().completion_modes.tolist() == [TERMINATED]


def test_a_buffer_is_also_full_by_episodes():
    buffer = fill([[TRUNCATED] * 3], max_episodes=2)
    assert buffer.full
    assert buffer.take().observations[0].ravel().tolist() == [0, 100]


def test_the_step_limit_truncates_unless_the_game_terminates_then():
    experience = fill([[RUNNING]] * 79 + [[TERMINATED]] + [[RUNNING]] * 5, limit=40).take()
    assert experience.lengths.tolist() == [40, 40]
    assert experience.completion_modes.tolist() == [TRUNCATED, TERMINATED]
    assert experience.memory_states[0].ravel().tolist() == [-t for t in range(80)]
