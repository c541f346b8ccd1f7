"""PPO with `--demonstrations`: how the weight fades, what is learnt, and which recordings are refused."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch

from lakit.artifacts.offline import Recordings, write_export
from lakit.artifacts.settings import read_settings
from lakit.codec import FitError, Method
from lakit.codec.schemas import actions
from lakit.codec.stored import Record, build_records
from lakit.engine.agents import prepare
from lakit.engine.networks.building import build_networks
from lakit.reference_trainer import Checkpoint, Options, Rollout, SetupError, Trainer, read_checkpoint
from lakit.reference_trainer.algorithms import buffer, demonstrations
from lakit.reference_trainer.fading import ANCHOR_WEIGHT, FACTOR, RESCUE_WEIGHT, Fading, episode_returns
from lakit.reference_trainer.loops import learner_for
from lakit.transport.link import OfflineJob
from tests.reference_trainer.support import (
    TERMINATED,
    TRUNCATED,
    Running,
    experience,
    lines,
    play_through,
    start,
)

NEW = Fading(checksum=0, worst_return=0, cloned_return=0, least_error=0.5)


def faded(fading, *gathers, error=0.5):
    for returns in gathers:
        fading = fading.after(np.array(returns, float), error)
    return fading


def successes(count):
    return [1] * count + [0] * (100 - count)


def test_the_weight_holds_for_as_long_as_no_reward_is_found():
    assert faded(NEW, *[successes(0)] * 200).weight == 1


def test_the_weight_falls_faster_the_more_episodes_find_the_reward():
    rare, some, many = (faded(NEW, successes(count)).weight for count in (1, 8, 50))
    assert 1 > rare > 0.9 > some > many == 1 / FACTOR
    assert faded(NEW, *[successes(50)] * 7).weight == 0


def test_the_fading_does_not_depend_on_the_units_of_the_reward():
    shifted = faded(replace(NEW, worst_return=-7, cloned_return=-7), np.array(successes(8)) * 1000 - 7)
    assert shifted.weight == pytest.approx(faded(NEW, successes(8)).weight)


def test_the_weight_holds_while_the_teacher_is_still_being_learnt():
    assert faded(NEW, successes(50), error=0.3).weight == 1


def test_the_weight_comes_back_when_the_reward_is_lost():
    fading, gone = (faded(NEW, *[successes(50)] * count) for count in (3, 9))
    assert faded(fading, successes(10)).weight == fading.weight * FACTOR
    assert faded(gone, successes(60)).weight == 0
    assert faded(gone, successes(0)).weight == RESCUE_WEIGHT


def test_a_small_weight_stays_while_the_agent_is_behind_the_copy_of_its_teacher():
    behind = faded(NEW, *[successes(50)] * 5, *[successes(40)] * 10)
    assert behind.weight == ANCHOR_WEIGHT
    assert faded(behind, *[successes(60)] * 2).weight == 0


def test_a_cost_for_each_step_tells_episodes_apart_only_if_it_stops():
    config = start().config
    played = experience(config, (9, 4, 4), (TRUNCATED, TRUNCATED, TERMINATED), rewards=[-0.1] * 17)
    long, cut, arrived = episode_returns(buffer.prepare(played, config).buffer, 0.99)
    assert long == cut < arrived


@pytest.mark.parametrize(("gains", "is_kept"), [([0, 0, 0, 1], True), ([1, 1], False)])
def test_a_long_step_is_shortened_only_if_the_episodes_are_alike(gains, is_kept):
    state = start()
    learner = learner_for(state)(state, torch.device("cpu"))
    rollout = Rollout(learner, buffer.prepare(experience(state.config), state.config).buffer)
    values = learner.weights["decoder"].values
    before = values.clone()
    with demonstrations.keeping_the_reward(learner, rollout, np.array(gains, float)):
        values += 0.1
    assert torch.equal(values, before + 0.1) == is_kept


def taught(task, gathers, *, preset="fast", memory=0, steps=400, **settings):
    """The teacher's mean return, and then each buffer's. The networks are narrow, to be quick."""
    teacher = prepare(task, method=Method.CLONING, agents=2, steps=2000, seed=1)
    recording, episodes = teacher.gather(expert=True)
    schemas = teacher.config.observation_schema, teacher.config.action_schema
    networks = build_networks(*schemas, memory_size=memory, hidden_size=32)._asdict()
    small = {
        "CriticWarmupIterations": 1,
        "IterationsPerGather": 4,
        "PolicyBatchSize": 16,
        "CriticBatchSize": 64,
    }
    agents = prepare(task, memory=memory, agents=2, steps=steps, networks=networks, settings=small | settings)
    state = Checkpoint(agents.config, agents.game.snapshots, preset=preset)
    learner = learner_for(state)(state, torch.device("cpu"))
    learner.imitate(buffer.prepare(recording, teacher.config).buffer)
    returns = [fmean(episode.total_reward for episode in episodes)]
    for number in range(gathers + 1):
        played, episodes = agents.gather()
        returns.append(fmean(episode.total_reward for episode in episodes))
        if number < gathers:
            learner.learn(Rollout(learner, buffer.prepare(played, agents.config).buffer))
            agents.sides[0].networks = (state := learner.commit(state)).networks
    return returns, state


@pytest.mark.slow
def test_a_sparse_maze_is_solved_better_than_by_the_teacher():
    pytest.importorskip("gymnasium")
    (teacher, first, *_, last), state = taught("benchmarks.sparse:Maze-v0", 12)
    assert first == 0 < teacher < last - 0.15
    assert state.fading.weight < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "preset", "memory", "least"),
    [("memory", "fast", 8, 0.85), ("skirmish", "fast", 0, 6), ("courier", "standard", 0, 0.6)],
)
def test_memory_masks_and_game_units_are_imitated(task, preset, memory, least):
    (_, first, *_, last), _ = taught(task, 2, preset=preset, memory=memory, steps=200)
    assert first < 0.7 * least < least < last


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(demonstrations, "LEAST_STEPS", 2)


def export(folder, **how):
    state = start(Method.CLONING, **how)
    config = replace(state.config, release=prepare("cartpole", method=Method.CLONING).config.release)
    write_export(folder, OfflineJob(config, state.snapshots, experience(config)))
    return folder


def record_file(path, widths=(3, 4), steps=6):
    seen, taken = (np.eye(steps, width, dtype=np.float32) for width in widths)
    path.write_bytes(b"".join(build_records([Record(seen, taken)])))
    return path


@pytest.mark.parametrize("preset", ["fast", "standard"])
def test_a_resumed_run_keeps_its_recordings_and_repeats_an_unbroken_one(tmp_path, brief, preset):
    paths = [export(tmp_path / "export"), record_file(tmp_path / "play.record")]
    whole, outcome = play_through(tmp_path / "whole", start(), range(4), demonstrations=paths, preset=preset)
    _, half = play_through(tmp_path / "run", start(), range(2), demonstrations=paths, preset=preset)
    rest, _ = play_through(tmp_path / "run", half.checkpoint, range(2, 4), resume=tmp_path / "run")
    assert rest == whole[2:]
    assert read_checkpoint(tmp_path / "run").fading == outcome.checkpoint.fading
    assert read_settings(tmp_path / "run/settings.toml")["demonstrations"] == list(map(str, paths))
    assert lines(tmp_path / "run")[0]["imitation/weight"] == 1
    log = (tmp_path / "run/train.log").read_text()
    assert "imitating 19 recorded steps" in log
    assert "imitation weight 1, imitation loss" in log


def test_other_recordings_start_the_fading_again_and_a_lost_one_is_named(tmp_path, brief):
    run, first = tmp_path / "run", record_file(tmp_path / "first.record")
    state = play_through(run, start(), range(3), demonstrations=[first])[1].checkpoint
    assert state.fading.weight < 1
    first.unlink()
    with pytest.raises(SetupError, match=r"first\.record is gone"):
        Trainer(options=Options(resume=run))
    play_through(run, state, [0], resume=run, demonstrations=[record_file(tmp_path / "new.record", steps=7)])
    assert lines(run)[-1]["imitation/weight"] == 1


def test_a_policy_rate_of_0_stops_imitation_too(tmp_path):
    state, paths = start(LearningRatePolicy=0), [record_file(tmp_path / "play.record")]
    answers, _ = play_through(tmp_path / "run", state, [0], demonstrations=paths)
    assert answers[0][0] == state.snapshots[0]


def test_a_recording_of_another_schema_is_refused_by_name(tmp_path):
    renamed = actions.And({"Turn": actions.Continuous(1), "Gear": actions.DiscreteExclusive(3)})
    paths = [record_file(tmp_path / "good.record"), export(tmp_path / "other", action=renamed)]
    with Running(tmp_path / "run", demonstrations=paths) as running:
        game = running.join(start())
        game.send(experience(game.config))
        with pytest.raises(FitError, match=r"other.*\.bin: .* other actions; in the game, Turn is gone"):
            running.outcome()


def test_each_team_gets_the_recordings_that_fit_it(tmp_path):
    files = [record_file(tmp_path / f"{width}.record", (3, width), steps=width) for width in (4, 2)]
    recordings = Recordings(files)
    first, second, third = (start(action=actions.Continuous(width)) for width in (4, 2, 9))
    assert recordings.for_game(first.config, first.networks).step_count == 4
    assert recordings.for_game(third.config, third.networks) is None
    with pytest.raises(FitError, match=r"2\.record: record 1 has 3 observations and 2 actions"):
        recordings.check_all_used()
    assert recordings.for_game(second.config, second.networks).step_count == 2
    recordings.check_all_used()


def test_an_empty_recording_is_refused_before_any_game_comes(tmp_path):
    with pytest.raises(FitError, match=r"none\.record: the recording is empty"):
        Trainer(options=Options(demonstrations=[record_file(tmp_path / "none.record", steps=0)]))
