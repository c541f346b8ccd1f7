"""What a run records: its diagnoses, its best networks, and whether it has succeeded."""

import errno
import json
import os

import numpy as np
import pytest

from lakit import cli
from lakit.artifacts.settings import read_settings
from lakit.codec import build_snapshot
from lakit.codec.config import standard_config
from lakit.codec.schemas import observations
from lakit.engine.networks.building import build_networks
from lakit.reference_trainer import Checkpoint, TrainingError, read_checkpoint
from lakit.reference_trainer.results import Fate
from lakit.transport import SessionOptions
from tests.reference_trainer.support import (
    ACTION,
    OBSERVATION,
    SMALL,
    Game,
    Running,
    experience,
    lines,
    play_through,
    start,
    until,
)
from tests.reference_trainer.test_transfer import behaviour, seen_by


def play_rewards(output, rewards, **options):
    """A buffer for each reward. Returns the networks that played each."""
    with Running(output, checkpoint_interval=0, **options) as running:
        game, players = running.join(read_checkpoint(output) if options.get("continue_run") else start()), []
        for reward in rewards:
            players.append(game.snapshots)
            game.play(rewards=[reward] * 13)
        game.stop()
        running.outcome()
    return players


def test_a_diagnosis_is_said_once_in_the_log_and_the_metrics(tmp_path):
    with Running(tmp_path, preset="standard") as running:
        game = running.join(start())
        for seed in range(2):
            far = np.random.default_rng(seed).normal([0, 15_000, 0], 1, (600, 3))
            game.play(lengths=[20] * 30, observations=far)
        game.stop()
        running.outcome()
    (found,) = [line for line in lines(tmp_path, "diagnosis") if line["code"] != "one-option"]
    assert (found["code"], found["element"], found["gathers"]) == ("observation-scale", "Target", 1)
    assert (tmp_path / "train.log").read_text().count(found["message"]) == 1
    assert json.loads((tmp_path / "observation-ranges.json").read_text())["observations"][1]["max"] > 15_000


def test_the_best_networks_are_those_that_played_the_best_gather_of_any_start(tmp_path):
    players = play_rewards(tmp_path, [1, 3, 2])
    play_rewards(tmp_path, [2], continue_run=True)
    assert read_checkpoint(tmp_path / "checkpoint_best.zip").snapshots == players[1]
    assert (tmp_path / "BestSnapshots" / "policy_best.bin").read_bytes() == players[1][0]
    assert read_checkpoint(tmp_path).gathers == 4


@pytest.mark.parametrize("how", ["resume", "init_from"])
def test_a_game_that_begins_with_its_own_networks_is_no_cause_for_a_warning(tmp_path, caplog, how):
    play_through(tmp_path / "old", start(), [0])
    caplog.clear()
    result = play_through(tmp_path / "new", start(), [0, 1], **{how: tmp_path / "old"})[1]
    assert (result.buffers[Fate.OUTDATED], result.buffers[Fate.LEARNT]) == (1, 1)
    assert [r.levelname for r in caplog.records if "networks" in r.getMessage()] == ["INFO"]


def test_keep_leaves_the_last_checkpoints_and_a_new_run_moves_them_aside(tmp_path):
    play_rewards(tmp_path, [1] * 6, keep=2)
    play_rewards(tmp_path, [])
    kept = {path.name for path in (tmp_path / "earlier").glob("checkpoint_*")}
    assert kept == {"checkpoint_10.zip", "checkpoint_12.zip", "checkpoint_best.zip"}
    assert not list(tmp_path.glob("checkpoint_*")) and (tmp_path / "earlier" / "settings.toml").exists()


def test_continue_starts_a_run_where_there_is_none_and_spares_the_users_settings(tmp_path):
    (tmp_path / "settings.toml").write_text("keep = 1")
    play_through(tmp_path, start(), [0], continue_run=True, settings={"Seed": "7"})
    assert (tmp_path / "settings.toml").read_text() == "keep = 1"
    assert read_settings(tmp_path / "lakit-settings.toml")["set"]["Seed"] == 7


def test_a_changed_game_gets_the_old_behaviour_and_learns_on_with_its_statistics(tmp_path):
    source = play_through(tmp_path / "old", start(), [0, 1], normalize=True)[1].checkpoint
    speed, target = OBSERVATION.elements.values()
    seen = observations.And({"Speed": speed, "Fuel": observations.Continuous(1), "Target": target})
    snapshots = tuple(map(build_snapshot, build_networks(seen, ACTION, memory_size=2, hidden_size=8)))
    config = standard_config(seen, ACTION, list(map(len, snapshots)), memory_size=2)
    config = config.with_settings(
        SMALL[config.method] | {"LearningRatePolicy": 1e-7, "LearningRateCritic": 1e-7}
    )
    answers, result = play_through(
        tmp_path / "new", Checkpoint(config, snapshots), [0, 1], init_from=tmp_path / "old"
    )
    rows = seen_by(seen)
    for answer in answers:
        after = behaviour(Checkpoint(config, answer), rows)
        for old, new in zip(behaviour(source, rows[:, [0, 2, 3]]), after, strict=True):
            np.testing.assert_allclose(new, old, atol=1e-3)
    assert (result.buffers[Fate.OUTDATED], result.buffers[Fate.LEARNT]) == (1, 1)
    assert "new observations: Fuel" in (tmp_path / "new" / "train.log").read_text()


def test_a_run_is_scored_only_on_its_own_game(tmp_path, capsys):
    play_through(tmp_path, start(), [0])
    assert cli.run(["play", "cartpole", "--evaluate", str(tmp_path)]) == 2
    assert "not those of that run" in capsys.readouterr().err
    assert cli.run(["play", "random", "--agents", "2", "--evaluate", str(tmp_path)]) == 0
    assert "2 episodes without noise" in capsys.readouterr().out


NEW_NETWORKS = build_networks(OBSERVATION, ACTION, memory_size=2, hidden_size=8)


def last_line(folder):
    return (folder / "train.log").read_text().splitlines()[-1]


def assert_failed_everywhere(running, words, capsys):
    folder = running.trainer.folder
    with pytest.raises(TrainingError, match=words) as raised:
        running.outcome()
    assert last_line(folder).endswith(f"failed: {raised.value}")
    end = lines(folder, "end")[-1]
    assert (end["cause"], end["reason"]) == ("failed", str(raised.value))
    assert cli.run(["inspect", str(folder)]) == 1
    shown = capsys.readouterr().out
    assert f"It failed: {raised.value}" in shown
    return shown


@pytest.mark.parametrize(
    ("settings", "buffer", "words"),
    [
        ({"LearningRatePolicy": 3e38}, {}, "was not finite, so learning was rolled back"),
        ({"TrimEpisodeStartStepNum": 9}, {}, "is left after trimming"),
        ({}, {"rewards": [0] * 13}, "every step earned 0"),
        ({}, {"rewards": [np.nan] * 13}, "a NaN or an infinity in the reward"),
    ],
)
def test_a_run_that_learnt_nothing_has_failed(tmp_path, capsys, settings, buffer, words):
    with Running(tmp_path) as running:
        game = running.join(start(networks=NEW_NETWORKS, **settings))
        game.play(**buffer)
        game.stop()
        assert_failed_everywhere(running, f"nothing was learnt: .*{words}", capsys)


def test_a_run_that_only_rolls_back_does_not_go_on_for_ever(tmp_path, capsys):
    with Running(tmp_path) as running:
        game = running.join(start(LearningRatePolicy=3e38))
        assert [bool(game.play(seed=seed)) for seed in range(10)] == [True] * 9 + [False]
        assert_failed_everywhere(running, "nothing was learnt from 10 gathers in a row", capsys)


def test_a_game_that_stops_before_its_first_buffer_is_no_failure_and_no_training(tmp_path):
    play_through(tmp_path, start(), [])
    assert last_line(tmp_path).endswith("ended before any training: the game sent Stop")


def test_a_learning_rate_of_0_is_a_choice_and_the_last_line_says_what_it_did(tmp_path):
    play_through(tmp_path, start(LearningRatePolicy=0), [0])
    assert last_line(tmp_path).endswith("the policy was not trained, since LearningRatePolicy is 0")


def test_a_run_that_is_complete_already_says_how_to_go_on(tmp_path):
    _, result = play_through(tmp_path, start(IterationNum=2), [0])
    with Running(tmp_path, continue_run=True) as running:
        game = running.join(result.checkpoint)
        assert (game.play(), game.play()) == (result.checkpoint.snapshots, None)
        running.outcome()
    assert "raise IterationNum, which is 2" in last_line(tmp_path)


def test_a_full_disk_leaves_the_last_good_checkpoint_and_fails_the_run(tmp_path, monkeypatch, caplog, capsys):
    def full(descriptor):
        os.ftruncate(descriptor, 100)
        raise OSError(errno.ENOSPC, "No space left on device")

    with Running(tmp_path, checkpoint_interval=0) as running:
        game = running.join(start())
        good = game.play()
        monkeypatch.setattr(os, "fsync", full)
        assert game.play(seed=1) != game.play(seed=2)
        game.stop()
        shown = assert_failed_everywhere(
            running, "update 6 could not be saved .*No space.* holds update 2", capsys
        )
    assert "The checkpoint on the disk is of update 2." in shown
    assert lines(tmp_path, "end")[0]["saved_updates"] == 2
    assert read_checkpoint(tmp_path).snapshots == good
    assert (tmp_path / "Snapshots/policy_latest.bin").read_bytes() == good[0]
    assert caplog.text.count("No space left on device") == 1
    assert not list(tmp_path.rglob("*partial"))


@pytest.mark.parametrize("blocked", ["Snapshots/policy_2.bin", "BestSnapshots/policy_best.bin"])
def test_snapshots_that_could_not_be_written_fail_the_run_too(tmp_path, capsys, blocked):
    with Running(tmp_path) as running:
        (tmp_path / blocked).mkdir(parents=True)
        game = running.join(start(SaveSnapshots=True))
        game.play()
        game.stop()
        assert_failed_everywhere(running, "update 2 could not be saved whole", capsys)


def test_a_game_that_sent_only_empty_buffers_taught_nothing(tmp_path, capsys):
    with Running(tmp_path) as running:
        game = running.join(start())
        game.play(experience(game.config, []))
        game.stop()
        assert_failed_everywhere(running, "nothing was learnt: the game's buffers were empty", capsys)


def test_a_trainer_that_kept_waiting_and_refused_every_game_has_failed(tmp_path):
    with Running(tmp_path, session=SessionOptions(keep_waiting=True)) as running:
        running.games.append(Game(running.trainer.session.place, start(PolicyBatchSize=2**30)))
        until(lambda: running.trainer.session.tally.refusal)
        running.trainer.session.interrupt()
        with pytest.raises(TrainingError, match="every game was refused: PolicyBatchSize"):
            running.outcome()
