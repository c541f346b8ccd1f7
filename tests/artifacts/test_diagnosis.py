"""Small games with one planted mistake each."""

import numpy as np
import pytest

from lakit.artifacts.diagnosis import Examiner
from lakit.artifacts.runs import RETURN
from lakit.codec import CompletionMode, Experience, Method
from lakit.codec.config import standard_config
from lakit.codec.schemas import actions, observations

SEEN = observations.And(
    {
        "Speed": observations.Continuous(2),
        "Target": observations.And({"Location": observations.Continuous(2)}),
        "Rays": observations.Array(2, observations.Continuous(1)),
        "Enemies": observations.Set(1, observations.Continuous(1)),
    }
)
DONE = actions.And({"Steer": actions.Continuous(1), "Gear": actions.NamedDiscreteExclusive(["A", "B", "C"])})
CONFIG = standard_config(SEEN, DONE, [0] * 4)
STEPS = 1024
ALL = slice(None)


def buffer(seed, length=32, mode=CompletionMode.Terminated, **planted):
    """`planted` has, for some streams, a place and its values or a function of the stream."""
    rng, count = np.random.default_rng(seed), STEPS // length
    present = rng.integers(2, size=(STEPS, 1))
    streams = {
        "observations": np.hstack(
            [rng.normal(size=(STEPS, 6)), rng.normal(size=(STEPS, 1)) * present, present]
        ),
        "actions": np.hstack([rng.normal(size=(STEPS, 1)), np.eye(3)[rng.integers(3, size=STEPS)]]),
        "action_modifiers": np.zeros((STEPS, DONE.modifier_size)),
        "rewards": rng.normal(size=(STEPS, 1)),
    }
    for name, (place, values) in planted.items():
        streams[name][place] = values(streams[name]) if callable(values) else values
    return Experience(
        step_count=STEPS,
        starts=np.arange(count, dtype=np.int32) * length,
        lengths=np.full(count, length, np.int32),
        completion_modes=np.full(count, mode, np.uint8),
        **{name: (values.astype(np.float32),) for name, values in streams.items()},
    )


def said(examiner=None, **how):
    examiner = examiner or Examiner(CONFIG)
    return [(d.code, d.element) for seed in range(3) for d in examiner.take(buffer(seed, **how))]


LOCATION = np.s_[:, 2:4]
FAR = {"observations": (LOCATION, lambda rows: 15_000 + rows[LOCATION])}
TRUNCATED = CompletionMode.Truncated
MISTAKES = [
    (FAR, "observation-scale", "Target.Location"),
    ({"observations": (LOCATION, lambda rows: rows[LOCATION] / 1e5)}, "observation-scale", "Target.Location"),
    ({"observations": (LOCATION, 15_000)}, "observation-constant", "Target.Location"),
    ({"observations": (np.s_[:, 6:], 0)}, "observation-constant", "Enemies[]"),
    ({"observations": (LOCATION, lambda rows: rows[:, :2])}, "observation-copy", "Target.Location"),
    ({"observations": (np.s_[:, 5], lambda rows: rows[:, 4])}, "observation-copy", "Rays[]"),
    ({"observations": ((700, 1), np.nan)}, "observation-non-finite", "Speed"),
    ({"observations": (LOCATION, np.inf)}, "observation-non-finite", "Target.Location"),
    ({"observations": ((700, 1), -1e6)}, "observation-glitch", "Speed"),
    ({"observations": ((3, 1), 3e38), "actions": ((3, 0), np.nan)}, "observation-glitch", "Speed"),
    ({"rewards": (ALL, 0)}, "reward-zero", None),
    ({"rewards": (9, -10_000)}, "reward-scale", None),
    ({"rewards": (ALL, lambda rows: rows * 5000)}, "reward-scale", None),
    ({"rewards": (9, np.nan)}, "reward-non-finite", None),
    ({"length": 1}, "episode-one-step", None),
    ({"length": 512, "mode": TRUNCATED}, "episode-endless", None),
    ({"mode": TRUNCATED, "rewards": (ALL, 1)}, "episode-endless", None),
    ({"actions": (np.s_[:, 1:], np.eye(3)[np.arange(STEPS) % 2])}, "action-unused", "Gear"),
    ({"actions": (np.s_[:, 0], lambda rows: rows[:, 0] - 6)}, "action-saturated", "Steer"),
    ({"actions": ((3, 0), np.nan)}, "action-non-finite", "Steer"),
    (
        {"action_modifiers": (ALL, [1, 0, 0, 0, 1, 0, 1, 1]), "actions": (np.s_[:, 1:], [1, 0, 0])},
        "one-option",
        "Gear",
    ),
]


@pytest.mark.parametrize(("planted", "code", "element"), MISTAKES)
def test_one_mistake_gets_its_diagnosis_once_and_no_other(planted, code, element):
    assert said(**planted) == [(code, element)]


@pytest.mark.parametrize(
    "habit",
    [
        {},
        {"observations": (np.s_[:, 3], 0)},  # the height, in a flat level
        {"rewards": (ALL, 1)},
        {"rewards": (np.arange(STEPS) != 5, 0)},
        {"rewards": (ALL, np.where(np.arange(STEPS) % 99, 0.002, 100)[:, None])},
        {"mode": TRUNCATED},  # a time limit of the game's own
        {"actions": (np.s_[:, 0], lambda rows: np.sign(rows[:, 0]) * 2)},
    ],
)
def test_a_healthy_game_gets_none(habit):
    assert said(**habit) == []


def test_the_message_has_the_size_and_the_cure():
    (found,) = Examiner(CONFIG).take(buffer(0, **FAR))
    assert "Target.Location is about 15,000" in found.message and "--normalize" in found.message


def test_scale_is_no_problem_for_a_trainer_that_normalizes_but_an_outlier_is():
    assert said(Examiner(CONFIG, normalized=True), **FAR, rewards=(ALL, lambda rows: rows * 5000)) == []
    assert said(Examiner(CONFIG, normalized=True), rewards=(9, 1e6)) == [("reward-scale", None)]


def test_what_follows_from_a_mistake_is_not_said():
    assert said(**FAR, actions=(ALL, [90, 1, 0, 0])) == [("observation-scale", "Target.Location")]


def test_actions_are_judged_once_the_networks_have_their_statistics():
    examiner, stuck = Examiner(CONFIG, normalized=True), (np.s_[:, 0], 90)
    assert said(examiner, actions=stuck) == examiner.take_metrics({}) == []
    assert said(examiner, actions=stuck) == [("action-saturated", "Steer")]


def test_a_game_that_breaks_later_is_diagnosed_then():
    examiner = Examiner(CONFIG)
    assert said(examiner) == []
    found = said(examiner, observations=(np.s_[:, :2], 3), rewards=(ALL, 0))
    assert found == [("observation-constant", "Speed"), ("reward-zero", None)]


def test_trained_networks_may_survive_and_have_favourites():
    planted = {"length": 512, "mode": TRUNCATED, "actions": (np.s_[:, 1:], [1, 0, 0])}
    assert said(Examiner(CONFIG, trained=True), **planted) == []


def test_recorded_actions_can_be_out_of_scale():
    examiner = Examiner(standard_config(SEEN, DONE, [0] * 3, method=Method.CLONING))
    assert said(examiner, actions=(np.s_[:, 0], lambda rows: rows[:, 0] * 400)) == [("action-scale", "Steer")]


def test_a_recorded_action_can_be_a_glitch():
    examiner = Examiner(standard_config(SEEN, DONE, [0] * 3, method=Method.CLONING))
    assert said(examiner, actions=((9, 0), 1e6)) == [("action-glitch", "Steer")]


@pytest.mark.parametrize(
    ("effect", "slope", "codes"), [(0, 0, ["action-ignored"]), (0.5, 0, []), (0, 5, [])], ids=str
)
def test_actions_seem_ignored_if_nothing_follows_them_and_the_return_is_flat(effect, slope, codes):
    examiner, found = Examiner(CONFIG), []
    for gather in range(32):
        played = buffer(gather)
        seen, steer = played.observations[0], played.actions[0][:, 0]
        steer += seen[:, 0]  # the policy reads a value that also predicts the next change
        seen[1:, 1] += effect * steer[:-1]
        found += examiner.take(played) + examiner.take_metrics({RETURN: 20 + slope * gather})
    assert [diagnosis.code for diagnosis in found] == codes


def test_ranges_leave_out_what_is_absent_or_not_finite():
    examiner = Examiner(CONFIG)
    rows = np.array([[np.nan, 0, 0, 0, 0, 0, 99, 0], [1, 3, 0, 0, 0, 0, 5, 1]] * (STEPS // 2))
    examiner.take(buffer(0, observations=(ALL, rows)))
    speed, *_, enemies = examiner.observations.ranges()
    assert speed == {"element": "Speed", "min": 1, "max": 3, "mean": 2, "std": 1}
    assert (enemies["min"], enemies["max"]) == (5, 5)


RISING, FLAT = np.minimum(np.arange(60), 20) * 10.0, np.full(60, 10.0)


@pytest.mark.parametrize(
    ("returns", "planted", "codes"),
    [
        (FLAT, {}, []),
        (RISING, {"policy/entropy": -20, "critic/explained_variance": 0}, []),
        (FLAT, {"policy/entropy": -20}, ["entropy-collapse"]),
        (FLAT, {"critic/explained_variance": 0}, ["critic-blind"]),
        (FLAT, {"policy/kl": 9, "policy/entropy": -20}, ["kl-jump"]),
        (np.r_[RISING, FLAT], {}, ["return-drop"]),
        (np.r_[RISING, FLAT[:4], RISING[30:]], {}, []),
    ],
)
def test_learning_is_judged_by_its_course(returns, planted, codes):
    examiner, rng, found = Examiner(CONFIG), np.random.default_rng(0), []
    for gather, value in enumerate(returns):
        usual = {
            RETURN: value + rng.normal(),
            "policy/kl": 0.01,
            "policy/entropy": 2,
            "critic/explained_variance": 0.8,
        }
        found += examiner.take_metrics(usual | (planted if gather > 10 else {}))
    assert [diagnosis.code for diagnosis in found] == codes
