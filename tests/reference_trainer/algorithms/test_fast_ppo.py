"""`--preset fast`. The learning cases of `lakit check` judge what it learns."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lakit.codec import PPOSettings
from lakit.reference_trainer import CheckpointError, Options, read_checkpoint
from lakit.reference_trainer.algorithms import fast_ppo
from lakit.reference_trainer.algorithms.buffer import prepare
from lakit.reference_trainer.algorithms.fast_ppo import Epochs, FastPPO, cut, fast_settings
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.checkpoint import build_checkpoint
from tests.reference_trainer.support import experience, play_through, start

EPISODES = st.lists(st.integers(1, 20), min_size=1, max_size=6).map(np.array)


def learn(state):
    learner, buffer = (
        FastPPO(state, torch.device("cpu")),
        prepare(experience(state.config), state.config).buffer,
    )
    return learner, learner.learn(Rollout(learner, buffer))[1]


@given(EPISODES, st.integers(1, 8), st.integers(0, 99))
def test_an_epoch_has_each_row_once_and_no_window_leaves_its_episode(episodes, window, seed):
    starts, lengths = cut(episodes, window, np.random.default_rng(seed))
    rows = [
        row for first, length in zip(starts, lengths, strict=True) for row in range(first, first + length)
    ]
    assert sorted(rows) == list(range(episodes.sum()))
    episode_of = np.repeat(np.arange(len(episodes)), episodes)
    assert (episode_of[starts] == episode_of[starts + lengths - 1]).all()
    assert lengths.max() <= window
    assert (np.bincount(episode_of[starts])[episodes <= window] == 1).all()


@given(EPISODES, st.integers(1, 8), st.integers(1, 9), st.booleans())
def test_batches_use_the_rows_evenly(episodes, window, count, recurrent):
    random, uses = np.random.default_rng(0), np.zeros(episodes.sum(), np.int64)
    epochs = Epochs(episodes, window, recurrent, 16, (0, len(uses)), random)
    for _ in range(5):
        before = uses.sum()
        for block in epochs.draw(count, random):
            np.add.at(uses, block.rows, block.counts)
        assert 0 <= uses.sum() - before - count * window < window
        assert np.ptp(uses) <= 1


@pytest.mark.parametrize("rate", [0, 0.02])
def test_a_rate_of_zero_or_a_high_one_stays(rate):
    settings = fast_settings(PPOSettings(learning_rate_policy=rate, learning_rate_critic=rate), 10_000)
    assert settings.learning_rate_policy == settings.learning_rate_critic == rate


def test_the_policy_stops_once_it_has_moved_too_far_and_the_critic_goes_on():
    learner, metrics = learn(start(LearningRatePolicy=0.1, IterationsPerGather=8))
    steps = learner.optimizers["policy_optimizer"].steps
    assert 1 < steps < 8 == learner.optimizers["critic_optimizer"].steps == learner.updates
    assert max(metrics["policy/kl"][: steps - 1]) <= fast_ppo.LARGEST_KL < metrics["policy/kl"][steps - 1]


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
