"""Teams from end to end, played by a game that shares no code with lakit."""

import contextlib
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from lakit.artifacts.diagnosis.learning import LearningWatch
from lakit.cli import run
from lakit.codec import Method
from lakit.codec.hazards import Diagnosis
from lakit.reference_trainer import SetupError, TrainingError, read_checkpoint
from lakit.transport import Cause, SessionOptions
from tests.reference_trainer.support import Running, lines, start, until
from tests.team_game import Memory, Socket, Team, linear

pytest.importorskip("torch")

PATIENT = SessionOptions(gather_deadline=1000)
"""A gather that waits for another team never ends, so the test fails without timing anything."""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("lakit.transport.roster.PATIENCE_S", 0.1)
    monkeypatch.setattr("lakit.reference_trainer.trainer.SETTLING_S", 1000)


@contextlib.contextmanager
def playing(how, output, teams, session=PATIENT, **options):
    """Begin the teams, and stop them afterwards. The list that it gives then has each trainer's result."""
    trainers, ends, results = [], [], []

    def have_begun(trainers):
        if len(trainers) > 1:
            return all(r.trainer._places._claims for r in trainers)
        roster = trainers[0].trainer.session._hub.roster
        return len(roster.undecided) + sum(len(team.seats) for team in roster.teams) == len(teams)

    with contextlib.ExitStack() as stack:
        for index in range(len(teams) if "own trainers" in how else 1):
            arguments = ["Socket", "127.0.0.1:0"]
            if "memory" in how:
                ends.append(Memory(output.parent / f"Training{index}"))
                stack.callback(ends[-1].free)
                arguments = ends[-1].arguments
            running = Running(output, arguments=arguments, session=session, threads=1, **options)
            trainers.append(stack.enter_context(running))
            if "socket" in how:
                count = len(teams) if "own communicators" in how else 1
                ends += [Socket(running.trainer.session.place) for _ in range(count)]
        for index, team in enumerate(teams):
            team.end = ends[index % len(ends)]
            team.end.begin(team)
        until(lambda: any(not running._thread.is_alive() for running in trainers) or have_begun(trainers))
        with mock.patch("lakit.reference_trainer.trainer.SETTLING_S", 0):
            yield results
        for end in ends:
            with contextlib.suppress(OSError):
                end.stop()
        results += [running.outcome() for running in trainers]


def take_turns(teams, rounds):
    assert all(team.exchange() for _ in range(rounds) for team in teams)


def runs_in(output):
    """Each team's folder, by the name of its policy."""
    folders = (file.parent for file in output.rglob("checkpoint.zip") if "earlier" not in file.parts)
    return {read_checkpoint(folder).config.networks[0].name: folder for folder in folders}


@pytest.mark.parametrize("names", [("Red", "Blue", "Red", "Blue"), (0, 1, 1, 2)], ids=["assets", "generated"])
@pytest.mark.parametrize(
    "how",
    ["own trainers, socket", "own trainers, memory", "own communicators, socket", "socket", "memory"],
)
def test_opposite_goals_are_learnt_and_each_team_goes_on_in_any_order(tmp_path, how, names):
    output = tmp_path / "out"
    red, blue = Team(names[0], 2), Team(names[1], -2)
    with playing(how, output, [red, blue], continue_run=True):
        take_turns([red, blue, blue], 3)
    assert red.aim > 0.1 and blue.aim < -0.1
    runs = runs_in(output)
    assert sorted(runs.values()) == sorted(output.iterdir()) == [output / "team-1", output / "team-2"]

    again = [Team(names[3], -2), Team(names[2], 2)]
    with playing(how, output, again, continue_run=True):
        take_turns(again, 1)
        assert [team.networks for team in again] == [blue.networks, red.networks]
        take_turns(again, 1)
    assert [read_checkpoint(runs[team.names[0]]).updates for team in (red, blue)] == [32, 56]


@pytest.mark.slow
def test_teams_go_on_after_a_kill(tmp_path):
    options = ["--output", str(tmp_path), "--continue", "--checkpoint-interval", "0", "--threads", "1"]
    command = [sys.executable, "-m", "lakit", "train", *options, "Socket", "127.0.0.1:0"]
    teams = [Team("Red", 2), Team("Blue", -2, width=3)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as trainer:
        try:
            end = Socket(next(line for line in trainer.stdout if "ready" in line).strip())
            take_turns(list(map(end.begin, teams)), 2)
            assert next(line for line in trainer.stdout if "gather" in line).startswith(
                "lakit: team-1: gather 1"
            )
        finally:
            trainer.kill()
    again = [Team("Blue", -2, width=3), Team("Red", 2)]
    with playing("socket", tmp_path, again, continue_run=True):
        take_turns(again, 1)
    assert [team.networks for team in again] == [teams[1].networks, teams[0].networks]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Two teams' output, and the teams."""
    output, teams = tmp_path_factory.mktemp("teams") / "out", [Team("Red", 2), Team("Blue", -2, Seed=5)]
    with playing("socket", output, teams, keep=2, checkpoint_interval=0) as results:
        take_turns([*teams, teams[1]], 1)
    assert list(results[0].teams) == [output / "team-1", output / "team-2"]
    assert results[0].buffers["learnt"] == 3
    return output, teams


def test_each_team_has_its_own_settings_metrics_and_log(stored):
    for folder, seed, gathers in ((stored[0] / "team-1", 1234, 1), (stored[0] / "team-2", 5, 2)):
        assert f"Seed = {seed}" in (folder / "settings.toml").read_text()
        assert len(lines(folder)) == (folder / "train.log").read_text().count(" gather ") == gathers


def test_inspect_shows_every_team_and_export_asks_which(stored, capsys):
    assert run(["inspect", str(stored[0])]) == 0
    shown = capsys.readouterr().out
    assert "team-1" in shown and "team-2" in shown
    assert run(["export", str(stored[0])]) == 2
    assert "team-2 ('BluePolicy')" in capsys.readouterr().err.replace('"', "'")


@pytest.mark.parametrize("option", ["resume", "init_from"])
def test_another_folder_gives_each_team_its_own_weights(tmp_path, stored, option):
    again = [Team("Blue", -2), Team("Green", 0), Team("Red", 2)]
    with playing("socket", tmp_path, again, **{option: stored[0]}):
        take_turns(again, 1)
    assert [again[2].aim, again[0].aim] == pytest.approx([team.aim for team in stored[1]], abs=1e-5)
    assert len(runs_in(tmp_path)) == 3


def test_an_edit_to_one_teams_settings_is_that_teams_alone(tmp_path, stored):
    shutil.copytree(stored[0], output := tmp_path / "out")
    file = output / "team-2/settings.toml"
    file.write_text(file.read_text().replace("IterationsPerGather = 8", "IterationsPerGather = 1"))
    again = [Team("Blue", -2), Team("Red", 2)]
    with playing("socket", output, again, resume=output):
        take_turns(again, 2)
    assert [read_checkpoint(output / name).updates for name in ("team-1", "team-2")] == [16, 17]


def test_one_teams_earlier_checkpoint_is_resumed_beside_the_others_latest(tmp_path, stored):
    shutil.copytree(stored[0], output := tmp_path / "out")
    again = [Team("Red", 2), Team("Blue", -2)]
    with playing("socket", None, again, resume=output / "team-2/checkpoint_8.zip"):
        take_turns(again, 1)
    assert again[0].networks == stored[1][0].networks
    assert tuple(again[1].networks) == read_checkpoint(output / "team-2/checkpoint_8.zip").snapshots
    assert read_checkpoint(output / "team-2").updates == 8
    assert (output / "team-2/earlier").is_dir() and not (output / "team-1/earlier").exists()


@pytest.mark.parametrize(
    ("how", "blue", "judged"),
    [("socket", {}, False), ("own trainers, socket", {}, False), ("socket", {"LearningRatePolicy": 0}, True)],
)
def test_the_return_is_judged_only_if_no_other_team_learns(tmp_path, monkeypatch, how, blue, judged):
    monkeypatch.setattr(LearningWatch, "_returns", lambda watch: [Diagnosis("return-drop", None, "it fell")])
    teams = [Team("Red", 2), Team("Blue", -2, **blue)]
    with playing(how, tmp_path, teams, continue_run=True):
        take_turns(teams, 2)
    red = runs_in(tmp_path)["RedPolicy"]
    assert (red / "checkpoint_best.zip").exists() == judged
    assert ("return-drop" in [line["code"] for line in lines(red, "diagnosis")]) == judged


def test_a_new_run_sets_the_earlier_teams_aside(tmp_path, stored):
    shutil.copytree(stored[0], output := tmp_path / "out")
    with playing("socket", output, [team := Team("Red", 2)]):
        take_turns([team], 1)
    assert runs_in(output) == {"RedPolicy": output}
    assert read_checkpoint(output / "earlier/team-2").updates == 16


def test_a_sole_team_is_the_same_when_renamed_and_moves_when_a_second_comes(tmp_path):
    with playing("socket", tmp_path, [first := Team("Red", 2)], continue_run=True):
        take_turns([first], 1)
    with playing("socket", tmp_path, [renamed := Team("Crimson", 2)], continue_run=True):
        take_turns([renamed], 1)
    assert (renamed.networks, runs_in(tmp_path)) == (first.networks, {"CrimsonPolicy": tmp_path})
    with playing("socket", tmp_path, [Team("Crimson", 2, width=2)], continue_run=True) as results:
        pass
    assert results[0].cause is Cause.REFUSED
    teams = [Team("Blue", -2), Team("Crimson", 2)]
    with playing("socket", tmp_path, teams, continue_run=True):
        take_turns(teams, 1)
    assert teams[1].networks == first.networks and teams[0].aim < 0
    assert runs_in(tmp_path) == {"CrimsonPolicy": tmp_path / "team-1", "BluePolicy": tmp_path / "team-2"}


def test_a_second_trainer_for_one_policy_is_refused(tmp_path):
    with playing("socket", tmp_path, [team := Team("Red", 2)], continue_run=True):
        take_turns([team], 1)
        with (
            pytest.raises(SetupError, match="in use"),
            playing("socket", tmp_path, [Team("Red", 2)], continue_run=True),
        ):
            pass
        with pytest.raises(SetupError, match="in use"):
            Running(tmp_path)
    assert runs_in(tmp_path) == {"RedPolicy": tmp_path}


def test_copies_with_other_generated_names_are_pooled(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("lakit.transport.roster.PATIENCE_S", 1000)
    caplog.set_level("INFO")
    copies = [Team(0, 2), Team(3, 2)]
    with playing("own communicators, socket", tmp_path, copies), ThreadPoolExecutor() as threads:
        list(threads.map(lambda copy: take_turns([copy], 2), copies))
    assert copies[0].networks == copies[1].networks
    assert [len(line["deliveries"]) for line in lines(tmp_path)] == [2, 2]
    assert "is taken for a copy of" in caplog.text


@pytest.mark.parametrize("how", ["socket", "own communicators, socket"])
def test_with_one_policy_both_sides_train_it_and_neither_waits(tmp_path, how):
    teams = [Team("Red", 2), Team("Blue", 2)]
    with playing(how, tmp_path, teams, SessionOptions(gather_deadline=1000, one_policy=True)):
        take_turns(teams, 2)
    assert read_checkpoint(tmp_path).updates == 32


@pytest.mark.parametrize("how", ["socket", "memory"])
def test_complete_is_held_back_until_every_team_is_done(tmp_path, how):
    quick, slow = Team("Red", 2, IterationNum=8), Team("Blue", -2, IterationNum=16)
    with playing(how, tmp_path / "out", [quick, slow]) as results:
        take_turns([quick], 1)
        last = list(quick.networks)
        take_turns([quick, slow, quick, slow], 1)
        assert quick.networks == last and not slow.exchange()
    assert (results[0].cause, results[0].buffers["declined"]) == (Cause.COMPLETED, 3)


def test_a_team_that_learns_nothing_fails_the_run_by_name(tmp_path):
    teams = [Team("Red", 2), Team("Blue", -2, TrimEpisodeStartStepNum=5)]
    with (
        pytest.raises(TrainingError, match=r"^team-2: nothing was learnt"),
        playing("socket", tmp_path, teams),
    ):
        take_turns(teams, 1)
    assert read_checkpoint(tmp_path / "team-1").updates == 8


@pytest.mark.parametrize("how", ["socket", "memory"])
def test_extra_networks_come_back_unchanged(tmp_path, how):
    teams = [Team("Red", 2, extra=[b"not even a snapshot"]), Team("Blue", -2)]
    with playing(how, tmp_path / "out", teams):
        take_turns(teams, 2)
    assert teams[0].aim > 0 > teams[1].aim and teams[0].networks[4] == b"not even a snapshot"


def test_a_cloning_team_learns_beside_a_ppo_team_and_ends_alone(tmp_path):
    with Running(tmp_path, session=PATIENT) as running:
        red = Socket(running.trainer.session.place).begin(Team("Red", 2))
        until(lambda: running.trainer.session.teams)
        cloning = running.join(start(Method.CLONING))
        assert cloning.play() and red.exchange()
        while cloning.receive():
            pass
        assert red.exchange()
    assert [read_checkpoint(tmp_path / name).updates for name in ("team-1", "team-2")] == [16, 13]


def test_networks_that_are_sent_again_are_adopted(tmp_path):
    with playing("socket", tmp_path, [team := Team("Red", 2)]):
        take_turns([team], 2)
        team.networks[0] = linear([[0, 0]], [-5, 0])
        team.end.send_networks(team)
        take_turns([team], 1)
        until(lambda: len(lines(tmp_path)) == 3)
    assert -6 < team.aim < -3
    assert (read_checkpoint(tmp_path).updates, lines(tmp_path)[-1]["deliveries"][0]["fate"]) == (24, "learnt")
