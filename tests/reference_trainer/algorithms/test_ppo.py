"""The update's arithmetic, against the slow version and against values worked out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from lakit.codec import Method
from lakit.codec.schemas import actions
from lakit.reference_trainer.algorithms import agent, batches
from lakit.reference_trainer.algorithms.buffer import prepare
from lakit.reference_trainer.algorithms.imitation import Cloning
from lakit.reference_trainer.algorithms.ppo import PPO
from lakit.reference_trainer.algorithms.rollout import Rollout
from tests.reference_trainer.algorithms.slow_ppo import Slow
from tests.reference_trainer.support import experience, start

CPU = torch.device("cpu")
UNION = actions.OrInclusive(
    {
        "Aim": actions.Continuous(2),
        "Use": actions.OrExclusive({"A": actions.Null(), "B": actions.DiscreteInclusive(2)}),
    }
)
# Every term matters here, and the clip is reached on both sides.
LIVELY = {
    "IterationsPerGather": 3,
    "PolicyBatchSize": 6,
    "CriticBatchSize": 6,
    "EpsilonClip": 0.01,
    "AdvantageMin": -1,
    "AdvantageMax": 1,
    "ActionSurrogateWeight": 0.7,
    "ActionEntropyWeight": 0.1,
    "ActionRegularizationWeight": 0.05,
    "ReturnRegularizationWeight": 0.3,
    "WeightDecay": 0.5,
    "DiscountFactor": 0.9,
    "GaeLambda": 0.8,
}


def learn(learner, sent, player=None):
    buffer = prepare(sent, learner.config).buffer
    return learner.learn(Rollout(learner, buffer, [(range(len(buffer)), player)]))


def assert_same_weights(learner, slow):
    for role, weights in learner.weights.items():
        assert weights.values.numpy() == pytest.approx(slow.weights(role), abs=3e-5), role


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"memory": 0},
        {"action": UNION, "Seed": 7},
        {"PolicyWindow": 1, "AdvantageNormalization": False, "AdvantageMax": 10},
        {"PolicyWindow": 40, "EpsilonClip": 1},
        {"UseGradNormMaxClipping": True, "GradNormMax": 0.01},
        {"CriticWarmupIterations": 2, "CriticBatchSize": 2},
    ],
    ids=str,
)
def test_ppo_matches_the_slow_version(case):
    state = start(**LIVELY | case)
    learner, slow = PPO(state, CPU), Slow(state)
    for seed in range(2):
        sent = experience(state.config, seed=seed)
        _, metrics = learn(learner, sent)
        for tag, losses in slow.gather(sent).items():
            assert metrics[tag] == pytest.approx(losses, rel=1e-3, abs=1e-6), tag
    assert_same_weights(learner, slow)


@pytest.mark.parametrize("memory", [0, 2])
def test_blocks_change_nothing(monkeypatch, memory):
    for module, name in ((batches, "BLOCK_ROWS"), (batches, "RECURRENT_BLOCK_ROWS"), (agent, "BLOCK_ROWS")):
        monkeypatch.setattr(module, name, 4)
    state = start(memory=memory, **LIVELY)
    learner, slow = PPO(state, CPU), Slow(state)
    learn(learner, experience(state.config))
    slow.gather(experience(state.config))
    assert_same_weights(learner, slow)


def test_a_decayed_rate_takes_effect_at_the_next_gather():
    state = replace(start(LearningRateDecay=0.25, **LIVELY), updates=1999)
    learner, slow = PPO(state, CPU), Slow(state)
    assert learner.decayed(1) == 0.25
    for seed in range(2):
        learn(learner, experience(state.config, seed=seed))
        slow.gather(experience(state.config, seed=seed))
    assert learner.decayed(1) == 0.0625
    assert_same_weights(learner, slow)


def test_stale_experience_is_held_against_the_networks_that_played_it():
    state, earlier = start(**LIVELY), start(seed=1)
    learner, slow, fresh = PPO(state, CPU), Slow(state), PPO(state, CPU)
    learn(learner, experience(state.config), earlier.networks)
    learn(fresh, experience(state.config))
    slow.gather(experience(state.config), Slow(earlier))
    assert_same_weights(learner, slow)
    assert not torch.equal(learner.weights["policy"].values, fresh.weights["policy"].values)


@pytest.mark.parametrize("case", [{}, {"memory": 0}, {"Window": 64, "action": UNION}], ids=str)
def test_cloning_matches_the_slow_version(case):
    settings = {"ActionEntropyWeight": 0.1, "ActionRegularizationWeight": 0.05, "WeightDecay": 0.5}
    state = replace(start(Method.CLONING, LearningRateDecay=0.5, **settings | case), updates=998)
    learner, slow, sent = Cloning(state, CPU), Slow(state), experience(state.config)
    learner.study(prepare(sent, state.config).buffer)
    metrics = learner.learn(lambda: learner.updates == 1002)
    assert metrics["loss/loss"] == pytest.approx([slow.clone(sent) for _ in range(4)], rel=1e-4)
    assert_same_weights(learner, slow)


@pytest.mark.parametrize(
    ("advantage", "ratio", "epsilon", "surrogate", "pushes"),
    [
        (1, 1, 0.2, math.log(1.2), False),
        (1, -1, 0.2, -1, True),
        (-1, -1, 0.2, -math.log(0.8), False),
        (-1, 1, 0.2, -1, True),
        (-1, -9, 1, 9, True),
    ],
)
def test_the_clip_has_two_sides(advantage, ratio, epsilon, surrogate, pushes):
    state = start(PolicyBatchSize=1, PolicyWindow=1, EpsilonClip=epsilon, ActionRegularizationWeight=0)
    learner = PPO(state, CPU)
    buffer = prepare(experience(state.config, [1], seed=1), state.config).buffer
    rollout = Rollout(learner, buffer)
    learner._prepare(rollout)
    rollout.old_log_probs -= ratio
    rollout.advantages = torch.tensor([float(advantage)])
    metrics = learner._policy_step(rollout)
    assert metrics["loss/policy"] == pytest.approx(-surrogate / 4, rel=1e-5)  # the action has 4 values
    assert bool(learner.weights["decoder"].gradient.any()) == pushes
    assert metrics["policy/kl"] == pytest.approx(math.exp(ratio) - 1 - ratio, rel=1e-5)
    assert metrics["policy/clip_fraction"] == (epsilon < 1)


def test_advantages_are_scaled_but_not_centred():
    learner = PPO(start(), CPU)
    rollout = Rollout(learner, prepare(experience(learner.config, [4]), learner.config).buffer)
    rollout.estimate = lambda *_: (np.array([10.0, 11, 12, 0]), np.zeros(4), {})
    learner._prepare(rollout)
    assert rollout.advantages.tolist() == pytest.approx([2.08, 2.28, 2.49, 0], abs=0.005)


def test_old_log_probabilities_are_taken_before_the_warm_up():
    state = start(CriticWarmupIterations=1, LearningRateCritic=0.05, PolicyWindow=1)
    assert learn(PPO(state, CPU), experience(state.config))[1]["policy/kl"][0] > 1e-5
    state = start(LearningRateCritic=0, PolicyWindow=1)
    assert learn(PPO(state, CPU), experience(state.config))[1]["policy/kl"][0] == pytest.approx(0, abs=1e-9)


def test_gradient_norms_are_reported_after_clipping():
    state = start(UseGradNormMaxClipping=True, GradNormMax=1e-4, **LIVELY)
    metrics = learn(PPO(state, CPU), experience(state.config))[1]
    for role in state.config.roles:
        assert metrics[f"grads/{role}"] == pytest.approx([1e-4] * 3, rel=0.01)


def test_an_action_with_nothing_to_choose_still_trains_the_critic():
    state = start(action=actions.Null())
    learner = PPO(state, CPU)
    learn(learner, experience(state.config))
    assert learner.commit(state).snapshots[1] != state.snapshots[1]


def test_an_update_reads_nothing_back_from_the_device():
    """Tensors on the meta device have no values, so any such read raises, as does a tensor left behind."""
    meta, state = torch.device("meta"), start(action=UNION, UseGradNormMaxClipping=True)
    learner = PPO(state, CPU)
    buffer = prepare(experience(state.config), state.config).buffer
    learner._prepare(Rollout(learner, buffer))
    learner.device, learner.agent = meta, agent.Agent(state.networks, UNION, meta)
    for optimizer in learner.optimizers.values():
        flat = {
            role: type(learner.weights[role])(learner.agent.networks[role], meta)
            for role in optimizer.weights
        }
        optimizer.__init__(flat, 0.1, 0.5)
    rollout = Rollout(learner, buffer)
    rollout.old_log_probs = rollout.advantages = rollout.returns = torch.zeros(len(buffer), device=meta)
    metrics = learner.update(rollout)
    assert {figure.device for figure in metrics.values()} == {meta}
