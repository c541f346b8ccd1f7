"""Batches that go through all the rows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lakit.reference_trainer.algorithms.batches import Epochs, cut

EPISODES = st.lists(st.integers(1, 20), min_size=1, max_size=6).map(np.array)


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


@given(EPISODES, st.integers(1, 8), st.integers(1, 40), st.booleans())
def test_batches_use_the_rows_evenly(episodes, window, count, recurrent):
    random, uses = np.random.default_rng(0), np.zeros(episodes.sum(), np.int64)
    epochs = Epochs(episodes, window, recurrent, 16, (0, len(uses)), random)
    for _ in range(5):
        before = uses.sum()
        for block in epochs.draw(count, random):
            np.add.at(uses, block.rows, block.counts)
        assert 0 <= uses.sum() - before - count < window
        assert np.ptp(uses) <= 1
