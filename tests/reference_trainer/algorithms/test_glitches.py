"""A glitch leaves learning about as it would have been, and what is rare and real is still learnt from."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lakit.codec import Method
from lakit.codec.schemas import actions
from lakit.codec.words import MemoryCell
from lakit.engine.networks.building import build_networks
from lakit.reference_trainer import PPO, FastPPO
from lakit.reference_trainer.algorithms import fast_ppo
from lakit.reference_trainer.algorithms.buffer import prepare
from lakit.reference_trainer.algorithms.imitation import Cloning, FlowMatching
from tests.reference_trainer.algorithms.test_normalizer import outputs
from tests.reference_trainer.experts import courier, job
from tests.reference_trainer.support import (
    ACTION,
    OBSERVATION,
    TERMINATED,
    Running,
    experience,
    learn,
    lines,
    start,
)

STEPS = 1500
EPISODES = {"lengths": [30] * 50}
SEEN = np.random.default_rng(1).normal([0, 12_000, 0], [1, 20, 0.1], (STEPS, 3))
CHOICE = actions.DiscreteExclusive(2)


@pytest.fixture(autouse=True)
def short_gathers(monkeypatch):
    monkeypatch.setattr(fast_ppo, "MOST_STEPS", 16)


def new(memory=0, action=ACTION, hidden=8, **settings):
    cell = MemoryCell.OWN if memory else MemoryCell.NONE
    networks = build_networks(OBSERVATION, action, memory_size=memory, hidden_size=hidden, cell=cell)
    state = start(memory=memory, action=action, networks=networks, PolicyBatchSize=256, **settings)
    return replace(state, preset="fast")


def planted(values, place, value):
    values = np.array(values, np.float32)
    values[place] = value
    return values


@pytest.mark.parametrize("size", [1e3, -1e6, 3e38])
@pytest.mark.parametrize("stream", ["observations", "final_observations", "rewards"])
def test_a_glitch_in_the_first_buffer_leaves_the_statistics_about_as_they_were(stream, size):
    state = replace(new(memory=2), normalize=True)
    clean = {"observations": SEEN, "final_observations": SEEN[:50], "rewards": np.ones((STEPS, 1))}
    glitched = clean | {stream: planted(clean[stream], (40, 0), size)}
    expected, found = (learn(PPO, state, **EPISODES, **streams)[0] for streams in (clean, glitched))
    for index, scale in expected.scales["encoder"].items():
        assert found.scales["encoder"][index].std == pytest.approx(scale.std, rel=0.01)
    assert found.scales["critic"][0].std < 2.5 * expected.scales["critic"][0].std


def test_what_the_networks_made_of_a_glitch_is_not_learnt_from():
    state = new()
    sent = experience(state.config, **EPISODES, observations=SEEN / [1, 12_000, 1])
    streams = {
        "observations": planted(sent.observations[0], (40, 0), 1e30),
        "actions": planted(sent.actions[0], (40, 0), 1e28),
    }
    state = learn(FastPPO, state, **EPISODES, observations=sent.observations[0])[0]
    expected = learn(FastPPO, state, **EPISODES, observations=sent.observations[0])[1]
    found = learn(FastPPO, state, **EPISODES, **streams)[1]
    assert found["policy/kl"] == pytest.approx(expected["policy/kl"], rel=0.2)


def test_a_glitch_does_not_pass_a_wild_first_buffer_off_as_exploration():
    before, seen = new(action=CHOICE), planted(SEEN, (40, 1), -1e30)
    taken = np.eye(2)[outputs(before, SEEN.astype(np.float32))[:, :2].argmax(1)]
    taken[40] = 1 - taken[40]
    streams = {"observations": seen, "actions": taken, "action_modifiers": [0] * STEPS}
    after = learn(FastPPO, before, **EPISODES, **streams, final_observations=SEEN[:50])[0]
    assert after.snapshots[0] == before.snapshots[0]


def test_an_action_that_overflowed_on_a_glitch_costs_no_episode():
    config = start().config
    sent = experience(config, **EPISODES, observations=planted(SEEN, (40, 0), 3e38))
    sent.actions[0][40, 0] = np.nan
    buffer = prepare(sent, config, repair=True).buffer
    assert (len(buffer), np.flatnonzero(buffer.glitched).tolist()) == (STEPS, [40])
    assert sent.observations[0][40, 0] == np.float32(3e38)  # callbacks and diagnoses see what was sent


def test_the_stock_algorithm_takes_values_as_they_come():
    assert not PPO(start(), torch.device("cpu")).repairs_glitches


def test_a_glitch_is_named_once(tmp_path):
    with Running(tmp_path) as running:
        game = running.join(new())
        for seed in range(2):
            game.play(
                **EPISODES, seed=seed, observations=planted(SEEN, (40, 2), 1e6), final_observations=SEEN[:50]
            )
        game.stop()
        assert running.outcome().checkpoint.scales["encoder"][1].std[1] < 0.11
    (found,) = [line for line in lines(tmp_path, "diagnosis") if line["code"] != "one-option"]
    assert (found["code"], found["element"]) == ("observation-glitch", "Target")
    assert "1,000,000 at index 1" in found["message"]


@pytest.mark.parametrize(("kind", "method"), [(Cloning, Method.CLONING), (FlowMatching, Method.FLOW)])
@pytest.mark.parametrize("side", [0, 1], ids=["observation", "action"])
def test_a_glitch_in_a_recording_changes_neither_statistics_nor_loss_much(kind, method, side):
    clean = courier(STEPS)
    glitched = [planted(values, (40, 0), 1e12) if i == side else values for i, values in enumerate(clean)]
    losses = []
    for streams in (clean, glitched):
        work = job(*streams, method=method, BatchSize=STEPS)
        learner = kind(replace(start(), config=work.config, snapshots=work.snapshots), torch.device("cpu"))
        learner.study(prepare(work.recording, work.config, repair=learner.repairs_glitches).buffer)
        losses.append(learner.learn(lambda learner=learner: learner.updates == 3)["loss/loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize(("flag", "prize"), [(1, 1), (1000, 1000)])
def test_a_rare_flag_and_its_reward_are_learnt_from_beside_glitches(flag, prize):
    """The first option is right only when the flag is set, on 1 step in 150.

    The flag is constant in the first buffer, and the rewards begin in the third. The networks have the
    engine's width, since narrow ones may start out so sure on a rare input that they never explore there.
    """
    state, rng = new(action=CHOICE, hidden=128, DiscountFactor=0), np.random.default_rng(0)
    for gather in range(4):
        seen = rng.normal(0, [0, 1, 1], (STEPS, 3))
        seen[149::150, 0] = flag * bool(gather)
        logits = outputs(state, np.float32(seen))[:, :2]
        taken = np.eye(2)[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
        rewards = np.where(seen[:, 0], prize, -prize / 100) * taken[:, 0] * (gather >= 2)
        streams = {"observations": planted(seen, (9, 1), 1e6), "rewards": planted(rewards, 20, -1e9)}
        ends = {"lengths": [150] * 10, "modes": [TERMINATED] * 10, "final_observations": [0] * 30}
        state = learn(FastPPO, state, **ends, **streams, actions=taken, action_modifiers=[0] * STEPS)[0]
    first, second = outputs(state, np.float32([[flag, 0, 0], [0, 0, 0]]))[:, :2].T
    flagged, usual = first - second
    assert usual < -0.3 < 3 < flagged
