"""Whole runs against scripts. The expected outcomes are those of 5.6's own code with such trainers."""

import struct

import numpy as np
import pytest

from lakit.codec import RELEASES, Control, Method, build_snapshot
from lakit.engine.networks.building import build_critic
from lakit.engine.stand_in import EngineCrash
from lakit.engine.stand_in.end import SharedMemoryEnd
from lakit.engine.stand_in.runs import CloningRun, PPORun, RunState
from lakit.engine.stand_in.scripted import ScriptedMemory, VirtualClock
from tests.engine.stand_in.scripts import one_step, socket_end, tiny_config, whole_set

NETWORK = build_snapshot(build_critic(3, memory_size=0, hidden_size=4))
WITH_NAN = NETWORK[:-4] + np.float32("nan").tobytes()


def patched(offset, value):
    return NETWORK[:offset] + struct.pack("<I", value) + NETWORK[offset + 4 :]


class Recorded:
    """A conversation with a game that served every signal within `serves_in` seconds."""

    def __init__(self, method=Method.PPO, serves_in=0.0001):
        self.config = tiny_config(RELEASES["5.6"], method, size=len(NETWORK))
        self.count, self.at, self.serves_in = len(self.config.networks), 0.0, serves_in
        self.memory = memory = ScriptedMemory(VirtualClock())
        first = [NETWORK] * self.count
        end = SharedMemoryEnd(memory, self.config, first)
        self.run = PPORun(end) if method is Method.PPO else CloningRun(end)
        self.game(Control.ConfigSignal, 1)
        for _ in first:
            memory.trainer_writes(Control.NetworkSignal, 1, self.soon())
            self.game(Control.NetworkSignal, 0)

    def soon(self):
        self.at += 0.0001
        return self.at

    def game(self, control, value):
        self.at += self.serves_in
        self.memory.game_wrote(control, value, self.at)

    def buffer(self, taken=True):
        self.game(Control.ExperienceSignal, 1)
        if taken:
            self.memory.trainer_writes(Control.ExperienceSignal, 0, self.soon())

    def answer(self, changed=None):
        for network_id in range(self.count):
            self.memory.trainer_offers(network_id, (changed or {}).get(network_id, NETWORK), self.soon())
            self.game(Control.NetworkSignal, 0)

    def buffers_answered(self, most):
        assert self.run.begin()
        return next((done for done in range(most) if not self.run.exchange(one_step(self.config))), most)


@pytest.mark.parametrize("serves_in", [0.0, 0.0001, 12.0])
def test_the_recorded_games_pace_does_not_count_against_the_trainer(serves_in):
    recorded = Recorded(serves_in=serves_in)
    for _ in range(3):
        recorded.buffer()
        recorded.answer()
    assert recorded.buffers_answered(3) == 3
    assert recorded.memory.clock.now() < 0.1


def test_the_trainers_own_pause_is_kept():
    recorded = Recorded()
    recorded.buffer()
    recorded.at += 10.5
    recorded.answer()
    with pytest.raises(EngineCrash, match="expected network 1 and got 0"):
        recorded.buffers_answered(1)


def test_a_cloning_run_is_replayed_to_its_end():
    recorded = Recorded(Method.CLONING)
    recorded.buffer()
    recorded.answer()
    recorded.answer()
    recorded.memory.trainer_writes(Control.CompleteSignal, 1, recorded.soon())
    run, sets = recorded.run, 0
    assert run.begin(one_step(recorded.config))
    for _ in range(5):
        recorded.memory.clock.sleep(0.016)
        sets += run.training and run.poll()
    assert (sets, run.state) == (2, RunState.COMPLETED)


@pytest.mark.parametrize(
    ("replies", "seconds"), [([whole_set(0, 3)], 10), ([whole_set(0), whole_set(1), b""], 40)]
)
def test_a_socket_that_falls_silent_crashes_the_editor(replies, seconds):
    end, trainer = socket_end(tiny_config(RELEASES["5.6"]))
    run = PPORun(end)
    assert run.begin()
    with pytest.raises(EngineCrash):
        for reply in replies:
            trainer.trainer_writes(reply)
            run.exchange(one_step())
    assert trainer.clock.now() == pytest.approx(seconds, abs=0.01)


def test_a_buffer_that_is_never_taken_times_out_and_the_game_sends_stop():
    recorded = Recorded()
    recorded.buffer(taken=False)
    recorded.answer()
    assert recorded.buffers_answered(2) == 1
    assert (recorded.run.state, recorded.memory.read(Control.StopSignal)) == (RunState.FAILED, 1)
    assert recorded.memory.clock.now() == pytest.approx(10, abs=0.1)


def test_two_sets_for_each_buffer_deadlock_at_the_fourth():
    recorded = Recorded()
    for _ in range(5):
        recorded.buffer()
        recorded.answer()
        recorded.answer()
    assert (recorded.buffers_answered(5), recorded.run.state) == (3, RunState.FAILED)


def test_a_model_length_that_is_a_little_short_fails_the_next_set():
    recorded = Recorded()
    for _ in range(2):
        recorded.buffer()
        recorded.answer({1: patched(20, len(NETWORK) - 28)})
    assert (recorded.buffers_answered(2), recorded.run.state) == (1, RunState.FAILED)


def playing_with(changed):
    recorded = Recorded()
    recorded.buffer()
    recorded.answer(changed)
    assert recorded.buffers_answered(1) == 1
    return recorded.run.use_networks()


@pytest.mark.parametrize("faulty", [WITH_NAN, patched(8, 4)])
def test_the_critic_is_never_evaluated(faulty):
    assert playing_with({1: faulty}) == []


def test_the_policy_is():
    assert "no longer evaluate" in playing_with({0: patched(8, 4)})[0]
    with pytest.raises(EngineCrash, match="the policy is faulty"):
        playing_with({0: WITH_NAN})
