import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lakit.codec import Method
from lakit.reference_trainer.algorithms import batches as windows_module
from lakit.reference_trainer.algorithms.batches import Windows
from lakit.reference_trainer.algorithms.buffer import advantages, join, prepare
from tests.reference_trainer.support import TERMINATED, TRUNCATED, experience, start

CONFIG = start().config


def counting(config, lengths, modes, **streams):
    """Row i observes and remembers i, and episode e's final state is 100 + e."""
    rows, finals = np.arange(sum(lengths)), 100 + np.arange(len(lengths))
    numbers = {
        "observations": rows,
        "memory_states": rows,
        "final_observations": finals,
        "final_memory_states": finals,
    }
    return experience(config, lengths, modes, **numbers | streams)


def summary(buffer):
    assert np.array_equal(buffer.memories[:, 0], buffer.observations[:, 0])
    assert np.array_equal(buffer.successor_memories[:, 0], buffer.successor_observations[:, 0])
    return (
        buffer.observations[:, 0].tolist(),
        buffer.successor_observations[:, 0].tolist(),
        buffer.terminal.tolist(),
    )


def test_the_last_row_keeps_its_reward():
    buffer = prepare(counting(CONFIG, [3, 3], [TERMINATED] * 2, rewards=[0, 0, 1] * 2), CONFIG).buffer
    assert advantages(buffer, np.zeros(6), np.zeros(2), 1, 1).tolist() == [1] * 6


def test_only_a_truncated_episode_is_bootstrapped():
    buffer = prepare(counting(CONFIG, [2, 2], [TRUNCATED, TERMINATED], rewards=[1, 2, 1, 2]), CONFIG).buffer
    found = advantages(buffer, np.array([1.0, 4, 1, 4]), np.array([10.0, 10]), 0.5, 0.5)
    # δ = 1 + 2 − 1, 2 + 5 − 4 and 1 + 2 − 1, 2 + 0 − 4
    assert found.tolist() == [2 + 0.25 * 3, 3, 2 + 0.25 * -2, -2]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.floats(0, 1), st.floats(0, 1))
def test_advantages_follow_the_recursion(lengths, discount, gae_lambda):
    buffer = prepare(experience(CONFIG, lengths), CONFIG).buffer
    rng = np.random.default_rng(0)
    values, successors = rng.normal(size=len(buffer)), rng.normal(size=len(lengths))
    expected, row = [], len(buffer)
    for episode in reversed(range(len(lengths))):
        following, total = 0 if buffer.terminal[episode] else successors[episode], 0
        for _ in range(lengths[episode]):
            row -= 1
            total = (
                float(buffer.rewards[row, 0])
                + discount * following
                - values[row]
                + discount * gae_lambda * total
            )
            following = values[row]
            expected.insert(0, total)
    assert advantages(buffer, values, successors, discount, gae_lambda) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("front", "back", "expected"),
    [
        (0, 0, ([0, 1, 2, 3, 4, 5, 6], [100, 101], [True, True])),
        (0, 2, ([0, 1, 2], [3], [False])),
        (1, 0, ([1, 2, 3, 4, 6], [100, 101], [True, True])),
        (1, 1, ([1, 2, 3], [4], [False])),
        (3, 3, ([], [], [])),
        (2**31 - 1, 2**31 - 1, ([], [], [])),
    ],
)
def test_an_end_trim_truncates_at_the_first_dropped_row(front, back, expected):
    config = CONFIG.with_settings({"TrimEpisodeStartStepNum": front, "TrimEpisodeEndStepNum": back})
    assert summary(prepare(counting(config, [5, 2], [TERMINATED] * 2), config).buffer) == expected


@pytest.mark.parametrize(
    ("lengths", "last_mode", "trim", "expected"),
    [
        ([2, 3], TRUNCATED, 0, ([0, 1, 2, 3], [100, 4], [False, False])),
        ([4, 1], TRUNCATED, 0, ([0, 1, 2, 3], [100], [False])),
        ([2, 3], TRUNCATED, 1, ([0, 2, 3], [1, 4], [False, False])),
        ([2, 3], TERMINATED, 0, ([0, 1, 2, 3, 4], [100, 101], [False, True])),
        ([2, 2], TRUNCATED, 0, ([0, 1, 2, 3], [100, 101], [False, False])),
    ],
)
def test_an_episode_that_may_be_cut_to_fit_bootstraps_from_its_last_row(lengths, last_mode, trim, expected):
    config = start(max_steps=5, TrimEpisodeEndStepNum=trim).config
    assert summary(prepare(counting(config, lengths, [TRUNCATED, last_mode]), config).buffer) == expected


def test_episode_figures_are_taken_after_trimming_but_with_the_cut_row():
    config = start(max_steps=5, TrimEpisodeStartStepNum=1).config
    prepared = prepare(counting(config, [2, 3], [TRUNCATED] * 2, rewards=[1, 2, 4, 8, 16]), config)
    assert (prepared.reward_sums.tolist(), prepared.trimmed_lengths.tolist()) == ([2, 24], [1, 2])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("stream", "row", "column", "place"),
    [
        ("observations", 3, 2, "the observation, at Target (column 2)"),
        ("final_observations", 1, 0, "the observation, at Speed (column 0)"),
        ("actions", 2, 0, "the action, at Steer (column 0)"),
        ("action_modifiers", 4, 1, "the action modifier (column 1)"),
        ("memory_states", 2, 1, "the memory"),
        ("final_memory_states", 1, 1, "the memory"),
        ("rewards", 4, 0, "the reward"),
    ],
)
def test_a_non_finite_value_costs_only_its_episode(stream, row, column, place, value):
    sent = counting(CONFIG, [2, 3, 1], [TRUNCATED] * 3)
    getattr(sent, stream)[0][row, column] = value
    prepared = prepare(sent, CONFIG)
    assert summary(prepared.buffer) == ([0, 1, 5], [100, 102], [False, False])
    assert prepared.non_finite == {place: 1}


def test_a_non_finite_value_that_is_trimmed_away_does_no_harm():
    config = CONFIG.with_settings({"TrimEpisodeStartStepNum": 1})
    prepared = prepare(counting(config, [3], [TERMINATED], rewards=[np.nan, 1, 2]), config)
    assert (len(prepared.buffer), prepared.non_finite) == (2, {})


def test_an_untrimmed_buffer_is_not_copied_or_changed():
    config = start(max_steps=13).config
    sent = experience(config)
    assert np.shares_memory(prepare(sent, config).buffer.observations, sent.observations[0])
    assert sent == experience(config)


def test_buffers_join_end_to_end():
    parts = [
        prepare(counting(CONFIG, [n], [mode]), CONFIG).buffer for n, mode in ((2, TRUNCATED), (1, TERMINATED))
    ]
    assert summary(join(parts)) == ([0, 1, 0], [100, 100], [False, True])


def test_a_recording_is_kept_whole():
    config = start(Method.CLONING, max_steps=5).config
    assert prepare(experience(config, [2, 0, 3]), config).buffer.lengths.tolist() == [2, 3]


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_window_starts_at_every_row_and_ends_with_its_episode(recurrent):
    (block,) = Windows(np.array([6, 6]), 3, recurrent=recurrent).at(np.arange(12))
    assert np.bincount(block.rows, block.counts).tolist() == [1, 2, 3, 3, 3, 3] * 2


def test_windows_are_laid_out_by_position_with_no_dead_ones():
    (block,) = Windows(np.array([2, 3]), 16, recurrent=True).at(np.array([1, 2, 0, 2]))
    assert (block.rows.tolist(), block.counts.tolist()) == ([2, 0, 1, 3, 1, 4], [2, 1, 1, 2, 1, 2])
    assert block.live == [3, 2, 1]


def test_every_row_can_be_drawn_from_a_buffer_shorter_than_the_window():
    (block,) = Windows(np.array([1, 1]), 16, recurrent=True).draw(50, np.random.default_rng(0))
    assert (block.rows.tolist(), block.counts.sum()) == ([0, 1], 50)


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("threads", [1, 2, 3, 4])
def test_threads_get_even_shares_of_a_batch(recurrent, threads):
    windows = Windows(np.full(50, 200), 16, recurrent=recurrent, block_rows=4096, threads=threads)
    sizes = [len(block.rows) for block in windows.draw(1024, np.random.default_rng(0))]
    assert len(sizes) % threads == 0
    assert max(sizes) - min(sizes) <= 32
    assert len(windows.draw(64, np.random.default_rng(0))) == 1


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_large_batch_comes_in_blocks_of_bounded_size(recurrent):
    blocks = Windows(np.full(200, 500), 32, recurrent=recurrent).draw(4096, np.random.default_rng(0))
    assert len(blocks) > 1
    assert max(len(block.rows) for block in blocks) <= windows_module.RECURRENT_BLOCK_ROWS
