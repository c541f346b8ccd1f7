"""Cloning's later settings, raw units and flow matching, judged by running the networks in the stand-in."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lakit.codec import Method
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.elements import chunk_columns
from lakit.engine.networks.sampling import sample_flow
from lakit.reference_trainer import read_checkpoint
from lakit.reference_trainer.algorithms.batches import split
from lakit.reference_trainer.algorithms.buffer import prepare
from lakit.reference_trainer.algorithms.imitation import Cloning, FlowMatching
from tests.reference_trainer.experts import PLACE, PUSH, courier, job, means, r_squared
from tests.reference_trainer.support import Running, lines, start

CPU = torch.device("cpu")


def trained(folder, state, **options):
    with Running(folder, arguments=(), offline=state, **options) as running:
        return running.outcome().checkpoint


def studying(kind, state, sent):
    learner = kind(state, CPU)
    learner.study(prepare(sent, state.config).buffer)
    return learner


def test_an_expert_far_from_the_origin_is_cloned_and_the_run_resumes_exactly(tmp_path):
    work = job(*courier(2000), IterationNum=400, LearningRate=0.005)
    whole = trained(tmp_path / "whole", work)
    seen, done = courier(500, seed=1)
    assert r_squared(means(whole.networks, seen), done) > 0.97
    trained(tmp_path / "parts", work, settings={"IterationNum": 7})
    assert (
        trained(None, work, resume=tmp_path / "parts", settings={"IterationNum": 400}).snapshots
        == whole.snapshots
    )


def test_networks_that_come_back_trained_act_as_before(tmp_path):
    first = trained(tmp_path / "first", job(*courier(500), IterationNum=30))
    seen, done = courier(100, seed=1)
    again = replace(job(seen * 3, done - 900, IterationNum=1, LearningRate=0), snapshots=first.snapshots)
    second = trained(tmp_path / "second", again)
    assert means(second.networks, seen) == pytest.approx(means(first.networks, seen), abs=0.05)


def test_raw_units_that_nobody_normalises_are_warned_of_and_still_give_a_gradient(tmp_path, caplog):
    seen, done = courier(100)
    trained(tmp_path, job(seen / 1e4, done, IterationNum=1, EmbedNormalizationsInWeights=False))
    (line,) = lines(tmp_path)
    assert line["loss/dist"] > 1000 and line["grads/policy"] > 0
    assert "the action arrives in the game's own units" in caplog.text


def test_the_decay_follows_its_step():
    state = start(Method.CLONING, LearningRateDecay=0.5, LearningRateDecayStepSize=10)
    assert [Cloning(replace(state, updates=n), CPU).decayed(1) for n in (9, 10, 25)] == [1, 0.5, 0.25]


def test_noise_goes_only_into_continuous_values_that_are_present():
    slot = observations.And({"At": observations.Continuous(1), "Kind": observations.DiscreteExclusive(1)})
    rows = np.float32([[7, 1, 0, 0, 1, 0]] * 4000)
    work = job(rows, np.zeros((4000, 2)), observations.Set(2, slot), ObservationNoiseScale=0.5)
    learner = studying(
        Cloning, replace(start(), config=work.config, snapshots=work.snapshots), work.recording
    )
    noise = learner.batch(np.arange(4000)).observations.numpy() - rows
    assert noise.std(0) == pytest.approx([0.5, 0, 0, 0, 0, 0], rel=0.05)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5).map(np.array), st.floats(0, 1), st.integers(-3, 3))
def test_what_is_held_out_is_never_trained_on(lengths, share, seed):
    pieces, training, held_out = split(lengths, share, seed)
    drawn = [
        set(part.draw(2000, np.random.default_rng(0))) if part else set() for part in (training, held_out)
    ]
    assert sorted([*drawn[0], *drawn[1]]) == list(range(lengths.sum()))
    assert len(drawn[1]) == min(round(share * lengths.sum()), lengths.sum() - 1)
    assert set(np.cumsum(lengths)) <= set(np.cumsum(pieces))
    borders = {row for row in range(1, lengths.sum()) if (row in drawn[0]) != (row - 1 in drawn[0])}
    assert borders <= set(np.cumsum(pieces))  # so no window reaches from one part into the other


def test_the_held_out_loss_is_measured_at_its_frequency_and_shows_overfitting(tmp_path):
    noise = np.random.default_rng(0).normal(size=(2, 16, 2))
    settings = {"RunEvaluation": True, "TrainEvalDatasetSplit": 0.5, "EvaluationFrequency": 70}
    trained(tmp_path, job(*noise, IterationNum=210, LearningRate=0.01, IterationsPerSnapshot=100, **settings))
    measured = [line for line in lines(tmp_path) if "eval/loss" in line]
    assert [line["updates"] for line in measured] == [70, 140, 210]
    assert measured[-1]["eval/loss"] > measured[-1]["loss/loss"] + 1
    assert {path.stem for path in tmp_path.glob("Snapshots/policy_[0-9]*")} == {
        f"policy_{n}" for n in (100, 200, 210)
    }


def test_flow_matching_finds_both_modes_where_cloning_gives_their_mean(tmp_path):
    rng = np.random.default_rng(0)
    seen = courier(2000)[0]
    done = 3000 + 500 * rng.choice([-1, 1], (2000, 1)) + rng.normal(0, 20, (2000, 2))
    flow = trained(
        tmp_path / "flow", job(seen, done, method=Method.FLOW, IterationNum=1200, LearningRate=0.005)
    )
    sides = (sample_flow(flow.networks, seen, rng).mean(1) - 3000) / 500
    assert min(np.mean(abs(sides - side) < 0.35) for side in (-1, 1)) > 0.35
    assert np.mean(abs(sides) < 0.5) < 0.1
    assert read_checkpoint(tmp_path / "flow").snapshots == flow.snapshots
    cloned = trained(tmp_path / "cloned", job(seen, done, IterationNum=200))
    assert np.mean(abs(means(cloned.networks, seen).mean(1) - 3000) < 250) > 0.9


def test_a_chunk_goes_leaf_by_leaf_and_stays_in_its_episode():
    action = actions.And({"A": actions.Continuous(1), "B": actions.Continuous(1)})
    done = np.float32([[1, 10], [2, 20], [3, 30], [4, 40]])
    work = job(done, done, PLACE, action, method=Method.FLOW, lengths=[3, 1], chunk_size=3)
    learner = studying(
        FlowMatching, replace(start(), config=work.config, snapshots=work.snapshots), work.recording
    )
    assert learner.batch(np.array([1, 3])).actions.tolist() == [[2, 3, 3, 20, 30, 30], [4, 4, 4, 40, 40, 40]]


def test_chunks_are_learnt_in_the_games_units(tmp_path):
    steps = np.tile(np.arange(20.0), 50)[:, None]
    seen, done = 5000 + steps * [10, -10], [2000, -700] + steps * [100, 3]
    work = job(
        seen, done, method=Method.FLOW, lengths=[20] * 50, chunk_size=2, IterationNum=500, LearningRate=0.005
    )
    chunks = sample_flow(trained(tmp_path, work).networks, seen[[5] * 200], np.random.default_rng(0)).mean(0)
    assert (chunks[chunk_columns(PUSH, 2)] - done[5:7]) / [100, 3] == pytest.approx(np.zeros((2, 2)), abs=0.4)


def test_latents_can_start_from_the_targets_own_gaussian():
    done = np.random.default_rng(0).normal([5, -3], [2, 0.5], (4000, 2))
    work = job(done, done, PLACE, actions.Continuous(2), method=Method.FLOW, NormalizeLatents=True)
    learner = studying(
        FlowMatching, replace(start(), config=work.config, snapshots=work.snapshots), work.recording
    )
    assert [*learner._noise_mean[None].ravel(), *learner._noise_std] == pytest.approx(
        [5, -3, 2, 0.5], rel=0.05
    )
