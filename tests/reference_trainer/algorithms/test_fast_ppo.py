"""`--preset fast`. The learning cases of `lakit check` judge what it learns."""

from dataclasses import replace

import numpy as np
import pytest

from lakit.artifacts.runs import CheckpointError
from lakit.codec import build_snapshot
from lakit.engine.networks.building import build_networks
from lakit.engine.networks.forward import evaluate
from lakit.reference_trainer import PPO, FastPPO, Options, TrainingError, read_checkpoint
from lakit.reference_trainer.algorithms import fast_ppo
from lakit.reference_trainer.checkpoint import build_checkpoint
from tests.reference_trainer.support import (
    ACTION,
    OBSERVATION,
    TERMINATED,
    TRUNCATED,
    Running,
    learn,
    play_through,
    start,
)


def log_stds(state):
    """Of Steer, for random inputs."""
    inputs = np.random.default_rng(0).normal(size=(9, ACTION.encoded_size))
    return evaluate(state.networks["decoder"], inputs)[:, 1]


def new(**settings):
    return start(networks=build_networks(OBSERVATION, ACTION, memory_size=2, hidden_size=8), **settings)


def test_a_new_policy_learns_one_deviation_for_all_states():
    found = log_stds(learn(FastPPO, learn(FastPPO, new())[0], seed=1)[0])
    assert np.ptp(found) == 0
    assert 0 < abs(found[0] - fast_ppo.FIRST_LOG_STD) < 0.2


def test_a_trained_policy_keeps_its_deviations():
    before = start(LearningRatePolicy=1e-9)
    assert log_stds(learn(FastPPO, before)[0]) == pytest.approx(log_stds(before), abs=1e-5)


@pytest.mark.parametrize(
    ("key", "frozen"),
    [("LearningRatePolicy", {"policy", "decoder"}), ("LearningRateCritic", {"critic"})],
)
def test_a_rate_of_zero_freezes_even_new_networks(key, frozen):
    before = new(**{key: 0})
    after = learn(FastPPO, learn(FastPPO, before)[0], seed=1)[0]
    kept = {role for role, network in after.networks.items() if build_snapshot(network) in before.snapshots}
    assert kept == frozen


@pytest.mark.parametrize("updates", [1, 3, 40])
def test_a_gather_has_as_many_updates_as_the_game_asks_for(updates):
    after, metrics = learn(FastPPO, start(IterationsPerGather=updates))
    assert after.updates == len(metrics["loss/policy"]) == updates


def test_the_policy_is_braked_once_it_has_moved_far(monkeypatch):
    def moved(limit):
        monkeypatch.setattr(fast_ppo, "BRAKING_KL", limit)
        return learn(FastPPO, new(IterationsPerGather=24))[1]["policy/kl"][-1]

    assert moved(1e-6) < moved(np.inf) / 10


@pytest.mark.parametrize(
    ("reward", "mode", "learns"), [(-1, TRUNCATED, False), (0, TERMINATED, False), (-1, TERMINATED, True)]
)
def test_the_policy_waits_for_a_buffer_that_tells_actions_apart(reward, mode, learns):
    before = start()
    after = learn(FastPPO, before, modes=[mode] * 3, rewards=[reward] * 13)[0]
    assert (after.snapshots[0] != before.snapshots[0]) == learns


def test_a_run_whose_new_policy_never_got_a_reward_fails_and_says_why(tmp_path):
    with Running(tmp_path) as running:
        game = running.join(new())
        game.play(rewards=[0] * 13)
        game.stop()
        with pytest.raises(TrainingError, match="every step earned 0"):
            running.outcome()


@pytest.mark.parametrize("kind", [PPO, FastPPO])
def test_wild_actions_on_raw_values_teach_only_the_critic_and_count_for_no_kl(kind):
    before = replace(new(CriticWarmupIterations=1), normalize=True)
    seen, taken = np.random.default_rng(0).normal(24_000, 900, (13, 3)), [[-700, 1, 0, 0]] * 13
    after, metrics = learn(kind, before, observations=seen, actions=taken)
    assert max(metrics["policy/kl"]) < 1e-3 and max(metrics["policy/clip_fraction"]) == 0
    assert after.snapshots[0] == before.snapshots[0] and after.snapshots[1] != before.snapshots[1]


def test_it_is_the_default_and_says_what_it_reads_differently(tmp_path, caplog):
    assert play_through(tmp_path, start(LearningRatePolicy=0.0001), [0])[1].checkpoint.preset == "fast"
    (line,) = [line for line in caplog.messages if "--preset standard" in line]
    assert "LearningRatePolicy 0.0001 as 0.0006" in line and "AdvantageMin 0 as -10" in line


def test_moments_from_the_stock_loss_are_forgotten_once():
    stock = learn(PPO, start())[0]
    first = learn(FastPPO, stock)[0]
    assert first.optimizer_steps == stock.optimizer_steps
    assert learn(FastPPO, first)[0].optimizer_steps == dict.fromkeys(stock.optimizer_steps, 4)


def test_a_resumed_run_keeps_its_preset_and_gives_the_same_bytes(tmp_path):
    whole, _ = play_through(tmp_path / "whole", start(), [0, 1], preset="fast")
    _, stopped = play_through(tmp_path / "parts", start(), [0], preset="fast")
    kept, _ = play_through(tmp_path / "kept", stopped.checkpoint, [1], resume=stopped.folder)
    changed, _ = play_through(None, stopped.checkpoint, [1], resume=stopped.folder, preset="standard")
    assert kept == whole[1:] != changed
    assert [read_checkpoint(tmp_path / name).preset for name in ("kept", "parts")] == ["fast", "standard"]


def test_an_unknown_preset_is_refused(tmp_path):
    with pytest.raises(ValueError, match="standard or fast, not 'quick'"):
        Options(preset="quick")
    (tmp_path / "checkpoint.zip").write_bytes(build_checkpoint(replace(start(), preset="quick")))
    with pytest.raises(CheckpointError, match=r"no preset .quick."):
        read_checkpoint(tmp_path)
