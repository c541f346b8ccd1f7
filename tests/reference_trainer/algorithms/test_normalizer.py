"""`--normalize`. The stand-in's numpy networks, on the game's own values, are the judge."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lakit.codec import RELEASES, build_snapshot
from lakit.codec.config import standard_config
from lakit.codec.schemas import observations
from lakit.codec.snapshot.layers import walk_arrays
from lakit.engine.networks.building import build_networks
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import random_observations
from lakit.reference_trainer import PPO, Checkpoint, FastPPO, Rollout, read_checkpoint
from lakit.reference_trainer.algorithms.buffer import prepare
from lakit.reference_trainer.units import Moments, moments_of, running
from tests.paths import ROOT
from tests.reference_trainer.support import ACTION, OBSERVATION, SMALL, experience, learn, play_through, start
from tests.reference_trainer.test_units import NESTED, auto

CRAWL = {"LearningRatePolicy": 1e-12, "LearningRateCritic": 1e-12}
RELEASED = [next(ROOT.glob(f"tests/**/{name}.zip")) for name in ("checkpoint-1", "checkpoint-1-fast")]


def outputs(state, rows):
    """The distribution and the value."""
    networks, schema = state.networks, state.config.action_schema
    inputs = np.hstack([evaluate(networks["encoder"], rows), np.zeros((len(rows), state.config.memory_size))])
    encoded = evaluate(networks["policy"], inputs)[:, : schema.encoded_size]
    return np.hstack([evaluate(networks["decoder"], encoded), evaluate(networks["critic"], inputs)])


def game(schema=OBSERVATION, settings=CRAWL, release="5.7", **how):
    networks = build_networks(schema, ACTION, memory_size=0, hidden_size=8, **how)
    snapshots = tuple(map(build_snapshot, networks))
    config = standard_config(
        schema, ACTION, list(map(len, snapshots)), memory_size=0, release=RELEASES[release]
    )
    return Checkpoint(config.with_settings(SMALL[config.method] | settings), snapshots, normalize=True)


def gather(state, rows, kind=PPO, **how):
    return learn(kind, state, lengths=[len(rows)], observations=rows, final_observations=rows[:1], **how)[0]


def followed(*buffers):
    seen = Moments.none(1)
    for values in buffers:
        seen = seen.merged(moments_of([np.array(values, float)[:, None]], seen))
    scale = running(seen)
    return scale.mean[0], scale.std[0]


def test_the_statistics_are_those_of_everything_seen():
    assert followed([1, 3], [5, 7, 9]) == pytest.approx((5, np.std([1, 3, 5, 7, 9])))


def test_a_constant_column_becomes_zero_and_follows_once_it_moves():
    assert followed([0.1] * 7, [0.1] * 3) == (0.1, 1)
    assert followed([0, 0], [2000, 2000]) == (1000, 1000)


def test_a_rare_value_stays_within_ten_deviations():
    mean, std = followed([0] * 9999 + [1])
    assert (1 - mean) / std == pytest.approx(10)


def test_one_glitch_does_not_flatten_a_column():
    usual = [-1, 1] * 500
    assert followed(*[usual] * 20, [*usual, 1e30])[1] < 1.3


def test_new_networks_learn_the_same_in_any_units():
    rows, rewards = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40.0) % 3
    found = []
    for scale, offset, prize in ((1, 0, 1), ([1000, 0.01, 100], [0, 1, 12000], 0.001)):
        state, seen = game(settings={"LearningRatePolicy": 1e-12}), rows * scale + offset
        for part in (slice(20), slice(20, 40)):
            state = gather(state, seen[part], rewards=rewards[part] * prize)
        found.append(outputs(state, seen) / [1, 1, 1, 1, 1, prize])
    assert found[1] == pytest.approx(found[0], abs=2e-3)


@pytest.mark.parametrize("kind", [PPO, FastPPO])
@pytest.mark.parametrize("schema", [OBSERVATION, NESTED], ids=["flat", "nested"])
def test_trained_networks_act_as_before_while_the_games_values_drift(schema, kind):
    before = state = game(schema, perturbation=0.1)
    rows = random_observations(schema, 30, np.random.default_rng(0))
    for factor in (1, 3):
        state = gather(state, rows * factor, kind, rewards=np.full(30, 10.0 * factor))
    assert state.scales.keys() == {"encoder", "critic"}
    assert outputs(state, rows) == pytest.approx(outputs(before, rows), abs=1e-3)


def test_the_games_encoder_standardises_sets_arrays_and_unions():
    state = game(NESTED)
    rows = random_observations(NESTED, 200, np.random.default_rng(0))
    raw, learner = rows.copy(), PPO(state, torch.device("cpu"))
    for index, leaf in enumerate(learner.units.leaves["encoder"]):
        if type(leaf.node).__name__ == "Continuous":
            moved = rows[:, leaf.columns] * 300 + 1000 * index
            raw[:, leaf.columns] = np.where(leaf.present(rows)[..., None], moved, raw[:, leaf.columns])
    assert outputs(gather(state, raw), raw)[:, :-1] == pytest.approx(
        outputs(gather(state, rows), rows)[:, :-1], abs=1e-3
    )


def test_a_gather_that_is_rolled_back_leaves_no_trace_in_the_statistics():
    state = gather(game(), np.arange(30.0).reshape(10, 3))
    learner = PPO(state, torch.device("cpu"))
    learner.learn(Rollout(learner, prepare(experience(state.config), state.config).buffer))
    learner.roll_back(state)
    assert learner.commit(state).snapshots == state.snapshots


def test_networks_with_no_place_for_statistics_are_trained_without(caplog):
    state = game(settings={})
    encoder, critic = state.networks["encoder"], state.networks["critic"]
    linear = build_networks(OBSERVATION, ACTION, memory_size=0, hidden_size=3).critic.root["Layers"][0]
    snapshots = list(state.snapshots)
    snapshots[2] = build_snapshot(replace(encoder, root=linear))
    after = gather(replace(state, snapshots=tuple(snapshots)), np.arange(30.0).reshape(10, 3))
    assert "the observations are not standardised: the encoder has no Denormalize" in caplog.text
    assert list(after.scales) == ["critic"]
    assert dict(walk_arrays(after.networks["critic"])).keys() == dict(walk_arrays(critic)).keys()


def test_a_resumed_run_goes_on_normalising_and_gives_the_same_bytes(tmp_path):
    state = replace(game(settings={}), normalize=False)
    whole, _ = play_through(tmp_path / "whole", state, [0, 1], normalize=True)
    _, stopped = play_through(tmp_path / "parts", state, [0], normalize=True)
    rest, ended = play_through(None, stopped.checkpoint, [1], resume=stopped.folder)
    assert rest == whole[1:]
    assert ended.checkpoint.scales["encoder"][0].seen.total == 26


@pytest.mark.parametrize("preset", ["standard", "fast"])
@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.stem)
def test_a_released_checkpoint_resumes_with_its_policy_acting_as_before(tmp_path, file, preset):
    before = read_checkpoint(file)
    _, ended = play_through(tmp_path, before, [0, 1], resume=file, preset=preset, settings=CRAWL)
    rows = random_observations(before.config.observation_schema, 20, np.random.default_rng(0))
    assert ended.checkpoint.updates > before.updates
    assert outputs(ended.checkpoint, rows) == pytest.approx(outputs(before, rows), abs=1e-4)


def test_the_standard_preset_keeps_no_statistics(tmp_path):
    assert not play_through(tmp_path, start(), [0], preset="standard")[1].checkpoint.scales


@pytest.mark.parametrize("normalize", [False, True])
def test_auto_observations_are_warned_of_only_if_nobody_standardises_them(tmp_path, caplog, normalize):
    state = replace(game(auto(observations, 3), release="5.8"), normalize=False)
    play_through(tmp_path, state, [0], preset="standard", normalize=normalize)
    assert ("asks nobody to normalise it" in caplog.text) != normalize
