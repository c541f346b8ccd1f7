"""The fast path against the plain one."""

import itertools
import subprocess
import sys
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from lakit.codec import Method, parse_snapshot
from lakit.codec.schemas import actions
from lakit.codec.words import MemoryCell
from lakit.engine.networks.building import build_networks
from lakit.engine.networks.sampling import sample_actions
from lakit.reference_trainer.algorithms import devices
from lakit.reference_trainer.algorithms.agent import Agent, Steps, accumulate
from lakit.reference_trainer.algorithms.batches import Windows
from lakit.reference_trainer.algorithms.buffer import prepare
from lakit.reference_trainer.algorithms.fast_path import layers
from lakit.reference_trainer.algorithms.fast_path.agent import FastAgent, make_agent
from lakit.reference_trainer.algorithms.fast_path.losses import Losses, _scores
from lakit.reference_trainer.algorithms.fast_ppo import FastPPO
from lakit.reference_trainer.algorithms.imitation import Cloning
from lakit.reference_trainer.algorithms.ppo import PPO
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.networks.distributions import ActionDistribution
from tests.paths import ROOT
from tests.reference_trainer.support import ACTION, OBSERVATION, experience, start

CPU = torch.device("cpu")
VECTORS = ROOT / "tests" / "vectors" / "networks"


def nothing():
    pass


def gradients(agent):
    return {
        f"{role} {name}": torch.zeros_like(p) if p.grad is None else p.grad.clone()
        for role, network in agent.networks.items()
        for name, p in network.named_parameters()
    }


def assert_close(fast, plain):
    assert fast.keys() == plain.keys()
    floor = 1e-6 * max(float(value.abs().max()) for value in plain.values())
    for name, expected in plain.items():
        assert float((fast[name] - expected).norm()) <= 1e-4 * float(expected.norm()) + floor, name


def means(sums):
    *values, weight = sums.values
    return {tag: x if "loss" in tag else x / weight for tag, x in zip(sums.tags, values, strict=True)}


def without_the_plain_path(agent):
    """Its own networks refuse to run, so a result can only have come by the fast path."""
    for role in agent.networks.keys() & {"policy", "critic"}:
        agent.networks[role].forward = None
    return agent


def memory_for(cell, wanted):
    return {MemoryCell.NONE: 0, MemoryCell.OWN: wanted, MemoryCell.GRU: max(wanted, 1)}[cell]


@pytest.mark.slow
@pytest.mark.parametrize("cell", MemoryCell)
@given(
    shape=st.fixed_dictionaries(
        {
            "memory_size": st.integers(0, 5),
            "hidden_size": st.integers(1, 9),
            "hidden_layers": st.integers(0, 3),
            "activation": st.sampled_from(["ELU", "ReLU", "TanH", "GELU"]),
        }
    ),
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=5),
    window=st.integers(1, 7),
    batch=st.integers(1, 40),
    block_rows=st.sampled_from([1, 9, 4096]),
    seed=st.integers(0, 99),
)
@example(shape={"memory_size": 64}, lengths=[40, 3, 25], window=16, batch=32, block_rows=150, seed=0)
def test_gradients_equal_the_plain_ones(cell, shape, lengths, window, batch, block_rows, seed):
    compare_gradients(cell, shape, lengths, window, batch, block_rows, seed)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("cell", MemoryCell)
@pytest.mark.parametrize(("memory", "window"), [(0, 4), (5, 1), (5, 4)])
def test_so_do_those_of_padded_blocks_in_onednn(monkeypatch, cell, memory, window):
    monkeypatch.setattr(layers, "_USES_ONEDNN", True)
    monkeypatch.setattr(layers, "_onednn", spy := mock.Mock(wraps=layers._onednn))
    compare_gradients(cell, {"memory_size": memory, "hidden_size": 16}, [300, 2, 401], window, 900, 4096, 0)
    assert spy.called


def compare_gradients(cell, shape, lengths, window, batch, block_rows, seed):
    memory = memory_for(cell, shape["memory_size"])
    shape = shape | {"memory_size": memory}
    networks = build_networks(OBSERVATION, ACTION, cell=cell, seed=seed, perturbation=0.15, **shape)
    state = start(
        memory=memory, networks=networks, PolicyWindow=window, PolicyBatchSize=batch, ActionEntropyWeight=0.1
    )
    buffer = prepare(experience(state.config, lengths, seed=seed), state.config).buffer
    steps, rng = Steps.of(buffer, CPU), np.random.default_rng(seed)
    advantages, shifts = torch.tensor(rng.normal(size=(2, len(buffer))), dtype=torch.float32)
    plain, fast = (kind(state.networks, ACTION, CPU) for kind in (Agent, FastAgent))
    without_the_plain_path(fast)
    learner = PPO(state, CPU)
    rollout = Rollout(learner, buffer)
    rollout.advantages = advantages
    rollout.old_log_probs = plain.all_log_probs(steps, range(len(buffer)), nothing) + shifts / 5

    results = []
    for agent, size in ((fast, block_rows), (plain, None)):
        windows = Windows(buffer.lengths, window, recurrent=memory > 0, block_rows=size)
        for draw in range(2):  # the second finds the arrays of the first
            blocks = windows.draw(batch, np.random.default_rng(draw))
            loss = partial(learner.policy_loss, rollout)
            metrics = means(accumulate(loss, 4 * batch * window, nothing, agent, blocks))
        values = agent.value(steps.observations, steps.memories)
        (values @ advantages / len(values)).backward()
        results.append((gradients(agent), metrics | {"values": values.detach()}))
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)


FLAT_ACTIONS = st.recursive(
    st.builds(actions.Continuous, st.integers(1, 3))
    | st.builds(actions.DiscreteExclusive, st.integers(1, 4))
    | st.builds(actions.DiscreteInclusive, st.integers(1, 3)),
    lambda child: (
        st.builds(actions.Array, st.integers(1, 3), child)
        | st.builds(actions.Encoding, child, encoding_size=st.just(4))
        | st.builds(lambda a, b: actions.And({"A": a, "Nothing": actions.Null(), "B": b}), child, child)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@given(
    action=FLAT_ACTIONS,
    cell=st.sampled_from(MemoryCell),
    activation=st.sampled_from(["ELU", "ReLU", "TanH", "GELU"]),
    entropy_weight=st.sampled_from([0, 0.3]),
    is_restarted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_the_written_out_losses_equal_the_plain_ones(
    action, cell, activation, entropy_weight, is_restarted, seed
):
    memory, rng = memory_for(cell, 2), np.random.default_rng(seed)
    shape = {"memory_size": memory, "hidden_size": 5, "cell": cell, "activation": activation}
    networks = build_networks(OBSERVATION, action, seed=seed, perturbation=0.15, **shape)
    weights = {
        "ActionRegularizationWeight": 0.2,
        "ReturnRegularizationWeight": 0.3,
        "ActionSurrogateWeight": 2,
    }
    state = start(
        memory=memory, action=action, networks=networks, ActionEntropyWeight=entropy_weight, **weights
    )
    buffer = unrestricted_buffer(state, [20, 1, 19], seed)
    learner = FastPPO(state, CPU)
    rollout = Rollout(learner, buffer)
    rollout.advantages, rollout.returns, shifts, restart = torch.tensor(rng.normal(size=(4, 40))).float()
    rollout.old_log_probs = learner.agent.all_log_probs(rollout.steps, range(40), nothing) + 2 * shifts
    if is_restarted:
        rollout.ignored, rollout.restart = restart > 1, restart
    assert Losses.apply_to(learner.agent, rollout)

    losses = Losses(rollout, learner.settings, 0, nothing)
    for name, window in (("critic", 1), ("policy", 3)):
        blocks = Windows(buffer.lengths, window, recurrent=memory > 0, block_rows=30).draw(50, rng)
        fast, plain = (kind(state.networks, action, CPU) for kind in (FastAgent, Agent))
        found = means(losses.accumulate(name, 50, without_the_plain_path(fast), blocks))
        expected = means(
            accumulate(partial(getattr(learner, f"{name}_loss"), rollout), 50, nothing, plain, blocks)
        )
        assert_close(found, expected)
        assert_close(gradients(fast), gradients(plain))


@pytest.mark.parametrize(
    "action", [actions.Continuous(1), actions.DiscreteExclusive(2), actions.DiscreteInclusive(2)]
)
def test_so_do_their_distributions_at_extreme_values(action):
    extremes = [-1e20, -90, -50, 0.5, 11, 1e20]
    parameters = torch.tensor(list(itertools.product(extremes, repeat=2)), requires_grad=True)
    taken = torch.tensor([[1.0, 0][: action.vector_size]] * len(parameters))
    distribution = ActionDistribution(action, parameters)
    values = [distribution.log_prob(taken), distribution.entropy()]
    slopes = [torch.autograd.grad(value.sum(), parameters)[0].T for value in values]
    with np.errstate(all="ignore"):
        found = _scores(action, parameters.detach().numpy().T, taken.numpy().T)
    torch.testing.assert_close(list(map(torch.from_numpy, found)), [*values, *slopes], rtol=1e-4, atol=1e-5)


def unrestricted_buffer(state, lengths, seed=0):
    buffer = prepare(experience(state.config, lengths, seed=seed), state.config).buffer
    parameters = np.zeros((len(buffer), state.config.action_schema.distribution_size), np.float32)
    taken = sample_actions(state.config.action_schema, parameters, None, np.random.default_rng(seed))
    return replace(buffer, actions=taken, modifiers=np.zeros_like(buffer.modifiers))


@pytest.mark.parametrize("cell", MemoryCell)
def test_the_fast_preset_reaches_the_same_weights_without_autograd(monkeypatch, cell):
    memory = memory_for(cell, 2)
    networks = build_networks(OBSERVATION, ACTION, memory_size=memory, hidden_size=8, cell=cell)
    state = start(memory=memory, networks=networks, CriticWarmupIterations=1, ReturnRegularizationWeight=0.5)
    buffer = unrestricted_buffer(state, [30, 1, 40])
    buffer = replace(buffer, rewards=buffer.rewards + 1)
    fast, plain = FastPPO(state, CPU), FastPPO(state, CPU, plain=True)
    _, expected = plain.learn(Rollout(plain, buffer))
    monkeypatch.setattr(torch.autograd, "backward", None)
    _, found = fast.learn(Rollout(fast, buffer))
    assert found == {tag: pytest.approx(values, rel=1e-3, abs=1e-5) for tag, values in expected.items()}
    assert_close(*({role: w.values for role, w in learner.weights.items()} for learner in (fast, plain)))


def test_a_loss_that_a_subclass_adds_counts_on_the_fast_path_too():
    class Decisive(FastPPO):
        def policy_terms(self, rollout, rows, distribution):
            return super().policy_terms(rollout, rows, distribution) | {"loss/doubt": distribution.entropy()}

    learner = Decisive(state := start(), CPU)
    assert "loss/doubt" in learner.learn(Rollout(learner, unrestricted_buffer(state, [9])))[1]


@pytest.mark.parametrize("name", ["policy_default", "policy_no_memory_perturbed", "policy_rich_perturbed"])
def test_it_applies_to_the_engines_own_policies(name):
    policy = parse_snapshot((VECTORS / f"{name}.bin").read_bytes())
    memory = policy.root["Layers"][1]["MemorySize"]
    schema = actions.DiscreteInclusive(policy.output_size - memory)
    inputs = torch.randn(6, policy.input_size, generator=torch.Generator().manual_seed(0))
    steps = Steps(*inputs.split([policy.input_size - memory, memory], 1), *[inputs[:, :0]] * 3)
    results = []
    for kind in (FastAgent, Agent):
        agent = kind({"policy": policy}, schema, CPU)
        assert kind is Agent or agent.has_fast_policy
        agent.networks |= {"encoder": torch.nn.Identity(), "decoder": torch.nn.Identity()}
        agent._stacks = {"encoder": [], "decoder": []}
        loss = agent.act(steps, torch.tensor([0, 1, 1, 2, 2]), [2, 2, 1], steps.memories[:2]).entropy()
        loss.sum().backward()
        results.append(gradients(agent) | {"loss": loss.detach()})
    assert_close(*results)


@pytest.mark.parametrize("kind", [PPO, FastPPO, Cloning])
@pytest.mark.parametrize("cell", MemoryCell)
def test_training_reaches_the_same_weights(kind, cell):
    memory = memory_for(cell, 2)
    networks = build_networks(
        OBSERVATION, ACTION, memory_size=memory, hidden_size=8, cell=cell, perturbation=0.1
    )
    state = start(Method.CLONING if kind is Cloning else Method.PPO, memory=memory, networks=networks)
    buffer = prepare(experience(state.config), state.config).buffer
    buffer = replace(buffer, observations=3 * buffer.observations + 2)
    learners = fast, plain = kind(state, CPU), kind(state, CPU, plain=True)
    without_the_plain_path(fast.agent)
    assert type(plain.agent) is Agent
    for learner in learners:
        if kind is Cloning:
            learner.study(buffer)
            learner.learn(lambda learner=learner: learner.updates == 3)
        else:
            learner.learn(Rollout(learner, buffer))
        assert bool(learner.units.scales) == (kind is FastPPO)
    assert_close(*({role: w.values for role, w in learner.weights.items()} for learner in learners))


@pytest.mark.parametrize("memory", [0, 2])
def test_threads_change_only_the_rounding_and_repeat_exactly(monkeypatch, memory):
    state = start(memory=memory, PolicyBatchSize=16, IterationsPerGather=3)
    buffer = prepare(experience(state.config), state.config).buffer
    real, results = torch.get_num_threads, []
    for threads in (3, 3, 1):
        with monkeypatch.context() as patch:
            patch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
            learner = PPO(state, CPU)
        learner.agent.block_rows, before = 4, real()
        _, metrics = learner.learn(Rollout(learner, buffer))
        assert (learner.agent._workers is not None, real()) == (threads > 1, before)
        weights = {role: weights.values for role, weights in learner.weights.items()}
        results.append(weights | {tag: torch.tensor(values) for tag, values in metrics.items()})
    assert all(map(torch.equal, results[0].values(), results[1].values()))
    assert_close(results[0], results[2])


@pytest.mark.parametrize(("work", "used"), [(devices._WORK_OF_A_THREAD, 1), (1, 2)])
def test_a_gather_uses_a_second_thread_only_for_steps_that_keep_it_busy(monkeypatch, work, used):
    monkeypatch.setattr(devices, "_WORK_OF_A_THREAD", work)
    state = start(PolicyBatchSize=64, IterationsPerGather=2, CriticWarmupIterations=0)
    buffer = prepare(experience(state.config), state.config).buffer
    before, weights = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            learner = FastPPO(state, CPU)
            learner.learn(Rollout(learner, buffer))
            assert torch.get_num_threads() == threads
            weights.append({role: own.values for role, own in learner.weights.items()})
    finally:
        torch.set_num_threads(before)
    assert (learner.agent._workers is not None) == (used > 1)
    assert_close(*weights)
    assert used > 1 or all(map(torch.equal, weights[0].values(), weights[1].values()))


def test_old_log_probabilities_that_wait_are_still_those_from_before_the_gather(monkeypatch):
    state = start(PolicyBatchSize=4, IterationsPerGather=4, CriticWarmupIterations=1)
    buffer = prepare(experience(state.config, [500] * 5), state.config).buffer
    fast, plain = PPO(state, CPU), PPO(state, CPU, plain=True)
    monkeypatch.setattr(fast.agent, "all_log_probs", None)
    found, expected = (learner.learn(Rollout(learner, buffer))[1] for learner in (fast, plain))
    for tag in ("policy/kl", "loss/policy", "grads/policy"):
        assert found[tag] == pytest.approx(expected[tag], rel=1e-3, abs=1e-6), tag


def test_extreme_inputs_give_what_the_plain_path_gives():
    state = start()
    observations = torch.tensor([[1e4, -1e4, 1e4], [-300, 2, 80], [0, 0, 0], [torch.nan, 0, 0]])
    steps = Steps(observations, torch.zeros(4, 2), *[torch.zeros(4, 0)] * 2, torch.zeros(4, dtype=bool))
    found, expected = (
        kind(state.networks, ACTION, CPU).act(steps, torch.arange(4), [4], steps.memories).regularization()
        for kind in (FastAgent, Agent)
    )
    assert expected[3].isnan()
    torch.testing.assert_close(found, expected, equal_nan=True, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_a_first_gather_does_not_import_torchs_compiler_or_sympy():
    """Each would cost every launch half a second or more."""
    program = (
        "import sys; from lakit.reference_trainer import PPO; from tests.reference_trainer.support import *;"
        "learn(PPO, start()); print(*sys.modules.keys() & {'sympy', 'torch._dynamo'})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split() == []


def test_other_devices_take_the_plain_path():
    assert type(make_agent(start().networks, ACTION, torch.device("meta"))) is Agent
