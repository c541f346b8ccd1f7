import json
import zipfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import pytest

from lakit.artifacts.diagnosis.learning import LearningWatch
from lakit.artifacts.loading import load_networks
from lakit.artifacts.runs import AGAINST_NEWER, AGAINST_OLDER, RETURN, CheckpointError
from lakit.cli import run
from lakit.codec import build_snapshot
from lakit.codec.hazards import Diagnosis
from lakit.conformance.playing import Arrangement, play
from lakit.conformance.target import Target
from lakit.engine.agents import prepare
from lakit.engine.environments.builtin import Sumo
from lakit.engine.networks.building import build_networks
from lakit.reference_trainer import self_play
from lakit.reference_trainer.checkpoint import MOST_IN_POOL, build_checkpoint, read_checkpoint
from lakit.reference_trainer.results import GatherReport
from lakit.transport.launch import parse_address
from tests.reference_trainer.support import PATIENCE, Running, lines, play_through, start

OPTIONS = {"self_play": True, "preset": "standard"}


def opponent_in(folder):
    return tuple((folder / f"Snapshots/{role}_opponent.bin").read_bytes() for role in start().config.roles)


def grown(gathers):
    pool, state = {}, start()
    for count in range(gathers):
        pool = self_play.with_policy(pool, replace(state, gathers=count))
    return pool


def test_the_pool_spans_the_run_at_a_fixed_size_and_is_densest_at_its_end():
    kept = sorted(grown(2000))
    gaps = [b - a for a, b in pairwise(kept)]
    assert (len(kept), kept[0], kept[-1]) == (MOST_IN_POOL, 0, 1999)
    assert max(gaps) < 500 and max(gaps[-3:]) < min(gaps[:3])


def test_large_networks_get_a_smaller_pool(monkeypatch):
    monkeypatch.setattr(self_play, "_POOL_BYTES", 6 * sum(map(len, start().snapshots)))
    assert len(grown(50)) == 6


def test_a_game_that_has_its_answer_finds_a_whole_earlier_policy_on_the_disk(tmp_path):
    with Running(tmp_path, **OPTIONS) as running:
        game = running.join(start())
        sets, drawn = [game.snapshots], []
        for seed in range(12):
            sets.append(game.play(seed=seed))
            drawn.append(sets[:-1].index(opponent_in(tmp_path)))
        game.stop()
        running.outcome()
    assert len(set(drawn)) > 3
    assert read_checkpoint(tmp_path).pool == dict(enumerate(sets[:-1]))
    first, *later = lines(tmp_path)
    assert "self_play/opponent_age" not in first  # that was the game's own opponent
    for count, (line, met) in enumerate(zip(later, drawn, strict=False), 1):
        assert line["self_play/opponent_age"] == count - met
        assert line[AGAINST_OLDER if met < count // 2 else AGAINST_NEWER] == line[RETURN]
    assert not (tmp_path / "checkpoint_best.zip").exists()  # it would be whichever met the weakest opponent
    assert tuple(map(build_snapshot, load_networks([tmp_path / "Snapshots"]).by_role.values())) == sets[-1]


@pytest.mark.parametrize("against_itself", [True, False])
def test_a_fall_in_the_return_is_no_diagnosis_in_self_play(tmp_path, monkeypatch, against_itself):
    monkeypatch.setattr(LearningWatch, "_returns", lambda watch: [Diagnosis("return-drop", None, "it fell")])
    play_through(tmp_path, start(), [0], self_play=against_itself)
    assert ("return-drop" in [line["code"] for line in lines(tmp_path, "diagnosis")]) != against_itself


def test_a_resumed_run_keeps_its_pool_and_draws_as_an_unbroken_one(tmp_path, capsys):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    play_through(whole, start(), range(6), **OPTIONS)
    answers, _ = play_through(parts, start(), range(3), **OPTIONS)
    play_through(None, replace(start(), snapshots=answers[-1]), range(3, 6), resume=parts)
    assert read_checkpoint(parts).pool == read_checkpoint(whole).pool
    assert opponent_in(parts) == opponent_in(whole)
    assert run(["inspect", str(parts)]) == 0
    shown = capsys.readouterr().out
    assert "gathers 0, 1, 2, 3, 4, 5." in shown and "return against newer opponents" in shown
    assert run(["inspect", str(parts), str(whole)]) == 0
    assert "let them play each other" in capsys.readouterr().out

    settings = parts / "settings.toml"
    settings.write_text(settings.read_text().replace("self-play = true", "self-play = false"))
    state = play_through(None, start(), [6, 7], resume=parts)[1].checkpoint
    assert not state.self_play and state.pool == read_checkpoint(whole).pool


def test_the_opponent_stays_whole_while_one_of_its_files_cannot_be_replaced(tmp_path, monkeypatch):
    replace_file = Path.replace

    def refusing(partial, target):
        if target.name == "encoder_opponent.bin":
            raise OSError(13, "it is open")
        return replace_file(partial, target)

    with Running(tmp_path, **OPTIONS) as running:
        game = running.join(start())
        game.play()
        monkeypatch.setattr(Path, "replace", refusing)
        for seed in range(5):
            game.play(seed=seed)
            assert opponent_in(tmp_path) == start().snapshots


@pytest.mark.parametrize(("handed_out_at", "age"), [(1, 4), (99, None)])
def test_a_gather_counts_for_the_opponent_that_played_longest(monkeypatch, handed_out_at, age):
    class Output:
        def save_snapshots(self, state, label):
            return True

    times = iter([0, handed_out_at])
    monkeypatch.setattr(self_play, "perf_counter", lambda: next(times))
    state = replace(start(), gathers=4, pool=grown(1))
    playing, report = self_play.SelfPlay(state, Output()), GatherReport(state, [], [])
    playing.hand_out()
    playing.end_gather(state, report, 100)
    assert report.metrics.get("self_play/opponent_age") == age


@pytest.mark.parametrize(
    ("pool", "problem"),
    [([1], "has no pool/1/policy.bin"), ([9], "not reached"), ("0", "no list"), ([0], "not built like")],
)
def test_a_damaged_pool_is_refused(tmp_path, pool, problem):
    _, critic, encoder, decoder = start().snapshots
    state = replace(start(), gathers=1, pool={0: (critic, critic, encoder, decoder)})
    (tmp_path / "good.zip").write_bytes(build_checkpoint(state))
    with zipfile.ZipFile(tmp_path / "good.zip") as good, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        changed = {"state.json": json.dumps(json.loads(good.read("state.json")) | {"pool": pool})}
        for name in good.namelist():
            bad.writestr(name, changed.get(name) or good.read(name))
    with pytest.raises(CheckpointError, match=problem):
        read_checkpoint(tmp_path / "bad.zip")


def sumo(folder, arrangement, buffers, steps, settings, **options):
    networks = build_networks(Sumo.observation_schema, Sumo.action_schema, memory_size=0, hidden_size=32)
    agents = prepare("sumo", memory=0, agents=32, steps=steps, networks=networks._asdict(), settings=settings)
    with Running(folder, **options) as running:
        target = Target(connect=parse_address(running.trainer.session.place))
        result = play(agents, target, arrangement=arrangement, iterations=buffers, timeout_s=PATIENCE)
        assert not result.problem
        return agents, result, running.outcome()


@pytest.mark.parametrize("arrangement", [Arrangement.OWN_COMMUNICATORS, Arrangement.ONE_COMMUNICATOR])
def test_a_second_team_is_sent_the_opponent_and_completes_with_the_learner(tmp_path, arrangement):
    settings = {"IterationsPerGather": 1, "CriticWarmupIterations": 0, "IterationNum": 4}
    settings |= {"PolicyBatchSize": 8, "CriticBatchSize": 8}
    agents, result, outcome = sumo(tmp_path, arrangement, 9, 200, settings, **OPTIONS)
    assert result.to_json()["ending"] == "completed" and len(result.iterations) == 5
    assert list(outcome.teams) == [tmp_path]
    assert tuple(map(build_snapshot, agents.sides[1].networks.values())) in outcome.checkpoint.pool.values()
    assert tuple(map(build_snapshot, agents.sides[0].networks.values())) == outcome.checkpoint.snapshots


@pytest.mark.slow
def test_the_last_policy_beats_the_early_ones_of_its_pool(tmp_path):
    agents, _, outcome = sumo(tmp_path, Arrangement.ONE_COMMUNICATOR, 8, 2000, {}, self_play=True)
    for gathers in range(3):
        agents.face(replace(agents.game, snapshots=outcome.checkpoint.pool[gathers]))
        assert fmean(episode.total_reward for _ in range(4) for episode in agents.try_out()) > 0.5
