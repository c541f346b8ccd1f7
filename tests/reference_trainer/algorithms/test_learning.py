"""Short runs that must learn, with narrow networks."""

import contextlib

import numpy as np
import pytest

from lakit.codec import Method, parse_config
from lakit.codec.snapshot.files import read_network
from lakit.conformance.playing import play
from lakit.conformance.target import Target
from lakit.engine.agents import prepare
from lakit.engine.environments.builtin import CartPole, make_environment
from lakit.engine.networks.building import build_networks
from lakit.transport.launch import parse_address
from tests.reference_trainer.support import PATIENCE, Running

QUICK = {
    "PolicyWindow": 1,
    "PolicyBatchSize": 512,
    "CriticBatchSize": 256,
    "IterationsPerGather": 16,
    "CriticWarmupIterations": 2,
    "LearningRatePolicy": 0.002,
    "LearningRateCritic": 0.005,
}


def played(folder, setup, iterations, **options):
    with Running(folder, **options) as running, contextlib.closing(setup.environment):
        target = Target(connect=parse_address(running.trainer.session.place))
        result = play(setup, target, iterations=iterations, timeout_s=PATIENCE)
        assert not result.problem
        return [iteration.mean_return for iteration in result.iterations], running.outcome()


def returns(
    folder, name, iterations, *, steps, memory=0, agents=16, method=Method.PPO, options=None, **settings
):
    game = make_environment(name, 1, np.random.default_rng(0))
    networks = build_networks(game.observation_schema, game.action_schema, memory_size=memory, hidden_size=32)
    setup = prepare(
        name,
        method=method,
        memory=memory,
        agents=agents,
        steps=steps,
        networks=networks._asdict(),
        settings=(QUICK if method is Method.PPO else {}) | settings,
    )
    return played(folder, setup, iterations, **options or {"preset": "standard"})[0]


def test_cartpole_is_learnt(tmp_path):
    found = returns(tmp_path, "cartpole", 8, steps=2000)
    assert found[0] < 40 < 100 < max(found)


@pytest.mark.slow
def test_the_fast_preset_learns_cartpole_in_centimetres_far_from_the_origin(tmp_path, monkeypatch):
    observe, step = CartPole.observe, CartPole._step
    monkeypatch.setattr(CartPole, "observe", lambda game: observe(game) * np.float32(100) + np.float32(12000))
    monkeypatch.setattr(CartPole, "_step", lambda game, taken: (100 * (r := step(game, taken))[0], r[1]))
    found = returns(tmp_path, "cartpole", 7, steps=2000, options={"preset": "fast"})
    assert found[0] < 4000 < 15000 < max(found)


@pytest.mark.slow
def test_pendulum_is_learnt(tmp_path):
    found = returns(
        tmp_path, "pendulum", 16, steps=6400, agents=32, DiscountFactor=0.95, IterationsPerGather=32
    )
    assert found[0] < -1100 < -900 < max(found)


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "least", "most"), [(8, 0.9, 1), (0, 0.4, 0.6)])
def test_the_memory_task_is_solved_only_with_memory(tmp_path, memory, least, most):
    found = returns(
        tmp_path,
        "memory",
        14,
        steps=2000,
        agents=100,
        memory=memory,
        PolicyWindow=4,
        LearningRatePolicy=0.005,
    )
    assert least <= np.mean(found[-2:]) <= most


@pytest.mark.slow
def test_a_set_observation_and_a_masked_union_are_learnt(tmp_path):
    found = returns(tmp_path, "skirmish", 9, steps=2000, agents=100, DiscountFactor=0)
    assert found[0] < 5 < 8.5 < found[-1]


def test_a_cartpole_expert_is_cloned(tmp_path, monkeypatch):
    monkeypatch.setattr("lakit.reference_trainer.loops._ROUND_S", 600)  # one set, on any machine
    settings = {"Window": 1, "BatchSize": 256, "IterationNum": 300, "LearningRate": 0.005}
    assert returns(tmp_path, "cartpole", 1000, steps=4000, method=Method.CLONING, **settings)[-1] >= 450


@pytest.mark.parametrize(
    ("game", "config", "form"),
    [("ue56-seek", "config-merged.json", "model"), ("ue55-plane", "config.json", "snapshot")],
)
def test_a_real_games_networks_are_trained(tmp_path, real_files, game, config, form):
    config = parse_config((real_files / game / config).read_bytes())
    networks = {
        role: read_network((real_files / game / f"{role}.{form}.bin").read_bytes()) for role in config.roles
    }
    small = {
        "IterationsPerGather": 2,
        "CriticWarmupIterations": 0,
        "PolicyBatchSize": 8,
        "CriticBatchSize": 32,
    }
    off = {"UseTensorBoard": False, "UseMLflow": False, "Device": "CPU"}
    setup = prepare("random", config=config, networks=networks, steps=300, settings=small | off)
    trained = played(tmp_path, setup, 2)[1].checkpoint
    assert trained.updates == 4
    assert all(trained.networks[role] != networks[role] for role in ("policy", "critic"))
