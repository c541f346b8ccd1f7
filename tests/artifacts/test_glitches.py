"""Which outliers are glitches, and which are rare and real."""

import numpy as np
import pytest

from lakit.artifacts.diagnosis import values
from lakit.artifacts.diagnosis.glitches import find_glitches, repaired_rewards
from lakit.codec import CompletionMode, Experience
from lakit.codec.schemas import observations
from lakit.codec.schemas.elements import leaves_of

STEPS = 6000
SIZES = [1e3, -1e3, 1e6, -1e12, 3e38, -3e38]
ONCE, OFTEN = [1234], [10, 1510, 3010, 4510]
LEAVES = leaves_of(observations.Continuous(1))


def noise(scale=1.0, offset=0.0):
    return np.random.default_rng(0).normal(offset, scale, STEPS)


def planted(usual, rows, value):
    column = np.array(np.broadcast_to(usual, STEPS), np.float32)
    column[rows] = value
    return column


def glitched_rows(column, finals=None):
    return [row for glitch in find_glitches(LEAVES, column[:, None], finals) for row in glitch.places[0]]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("rows", [ONCE, OFTEN], ids=["once", "often"])
@pytest.mark.parametrize("usual", [noise(), noise(20, 12_000), planted(0, np.s_[7::900], 1)])
def test_a_glitch_of_any_size_is_found(usual, rows, size):
    assert glitched_rows(planted(usual, rows, size)) == rows


@pytest.mark.parametrize("size", SIZES)
def test_a_glitch_may_last_a_few_steps_in_a_column_that_moves(size):
    assert glitched_rows(planted(noise(), np.s_[:5], size)) == [0, 1, 2, 3, 4]


def test_glitches_of_many_sizes_do_not_hide_each_other():
    assert glitched_rows(planted(noise(), OFTEN, [1e3, -5e3, 1e20, 3e38])) == OFTEN


def test_a_whole_episode_of_nonsense_is_a_glitch():
    assert glitched_rows(planted(noise(), np.s_[:300], 1e30)) == list(range(300))


def test_a_glitch_is_found_beside_a_nan_in_a_final_observation_and_in_a_later_piece(monkeypatch):
    monkeypatch.setattr(values, "_VALUES_AT_ONCE", 2000)
    column = planted(noise(), [4999, 5000], [np.nan, 1e6])
    assert glitched_rows(column, np.float32([[0], [1e6]])) == [5000, STEPS + 1]


def test_only_the_filled_slots_of_a_set_are_judged():
    rows = np.column_stack(
        [noise(20, 12_000), planted(0, OFTEN, 12_000), np.ones(STEPS), planted(0, OFTEN, 1)]
    )
    rows[OFTEN[1], 1] = rows[5, 1] = 1e6
    (found,) = find_glitches(leaves_of(observations.Set(2, observations.Continuous(1))), np.float32(rows))
    assert ([list(place) for place in found.places], found.worst) == ([[OFTEN[1]], [1]], 1e6)


@pytest.mark.parametrize(
    "column",
    [
        pytest.param(planted(0, ONCE, 1), id="a flag"),
        pytest.param(planted(0, OFTEN, 1000), id="a flag in game units"),
        pytest.param(planted(noise(1e-4), OFTEN, 1), id="a flag with jitter"),
        pytest.param(planted(0, np.s_[-20:], 24_000), id="constant at first"),
        pytest.param(planted(noise(100), np.s_[-20:], 9_000), id="a first visit to a far room"),
        pytest.param(planted(0, OFTEN, [0.01, 90, 700, 4000]), id="impacts"),
        pytest.param(np.float32(np.exp(noise(2))), id="a heavy tail"),
        pytest.param(np.float32(noise() * np.geomspace(1, 1e4, STEPS)), id="a drift"),
    ],
)
def test_a_rare_and_real_value_is_no_glitch(column):
    assert glitched_rows(column) == []


def repaired(rewards, mode=CompletionMode.Terminated, seen=None, glitched=None):
    """In episodes of 500 steps."""
    starts = np.arange(0, STEPS, 500, dtype=np.int32)
    experience = Experience(
        step_count=STEPS,
        starts=starts,
        lengths=np.full_like(starts, 500),
        completion_modes=np.full(len(starts), mode, np.uint8),
        observations=((noise() if seen is None else seen)[:, None],),
        actions=(noise()[::-1, None],),
        rewards=(rewards[:, None],),
    )
    found = repaired_rewards(experience, glitched)
    return None if found is None else found.ravel()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("rows", [ONCE, OFTEN, [10, 499]], ids=["once", "often", "also at an end"])
def test_a_glitched_reward_counts_as_at_most_thirty_usual_ones(rows, size):
    found = repaired(planted(1, rows, size))
    assert abs(found).max() <= 30
    assert (np.delete(found, rows) == 1).all()


def test_a_goal_stays_whole_beside_a_glitch():
    rewards = planted(-1, [499, 1000], [1000, 1e6])
    assert repaired(rewards)[[499, 1000]].tolist() == [1000, -1]


def test_a_large_bonus_with_no_visible_cause_still_outweighs_the_rest():
    assert repaired(planted(-1, OFTEN, 1000))[OFTEN].tolist() == [30] * 4


@pytest.mark.parametrize(
    "seen",
    [planted(0, OFTEN, 1), np.cumsum(np.roll(planted(noise(0.01), OFTEN, -5), 1))],
    ids=["flag", "jump"],
)
def test_a_large_bonus_that_an_observation_explains_stays_whole(seen):
    assert repaired(planted(-1, OFTEN, 1000), seen=seen) is None


def test_a_glitched_observation_explains_no_reward():
    seen = planted(noise(), OFTEN, 1e6)
    assert repaired(planted(-1, OFTEN, 1000), seen=seen, glitched=seen > 10).max() == 30


@pytest.mark.parametrize(
    ("rewards", "mode"),
    [
        pytest.param(planted(-0.01, [499], 1000), CompletionMode.Terminated, id="a goal"),
        pytest.param(planted(0, [499], 1e6), CompletionMode.Terminated, id="a goal in points"),
        pytest.param(planted(0.1, np.s_[499::500], 5000), CompletionMode.Truncated, id="a final score"),
        pytest.param(planted(0, OFTEN, 1000), CompletionMode.Truncated, id="pickups and nothing else"),
        pytest.param(planted(0.002, OFTEN, 100), CompletionMode.Truncated, id="a bonus"),
    ],
)
def test_a_rare_and_real_reward_is_left_alone(rewards, mode):
    assert repaired(rewards, mode) is None
