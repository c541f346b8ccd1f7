import json
import socket
import sys
from statistics import fmean

import numpy as np
import pytest

from lakit.cli import run
from lakit.codec import Transport
from lakit.conformance.target import MINIMAL_TRAINER, REFERENCE_TRAINER
from lakit.engine.agents import prepare

SMALL = ["--steps", "100", "--iterations", "2", "--memory", "0", "--timeout", "120"]


@pytest.fixture
def lakit_play(capsys, tmp_path, monkeypatch):
    def call(*arguments):
        code = run(["play", "--json", "out.json", *map(str, arguments)])
        file, shown = tmp_path / "out.json", capsys.readouterr()
        return code, shown.out + shown.err, json.loads(file.read_text()) if file.exists() else None

    monkeypatch.chdir(tmp_path)
    return call


def saved(folder, **choices):
    game = prepare("sumo", **choices).game
    folder.mkdir()
    for role, snapshot in zip(game.config.roles, game.snapshots, strict=True):
        (folder / f"{role}.bin").write_bytes(snapshot)
    return folder


def test_what_one_side_wins_the_other_loses_and_neither_is_favoured():
    agents = prepare("sumo", memory=2, agents=250, steps=20_000)
    (red, won), (blue, lost) = agents.gather_teams(2)
    assert {episode.total_reward for episode in won} == {-1, 1}
    np.testing.assert_array_equal(red.rewards[0], -blue.rewards[0])
    assert abs(fmean(episode.total_reward for episode in lost)) < 0.1
    assert [side.game.config.networks[0].name for side in agents.sides] == ["RedPolicy", "BluePolicy"]


def test_a_policy_is_scored_against_the_script_or_one_of_another_shape(lakit_play, tmp_path):
    own, other = saved(tmp_path / "own", memory=0), saved(tmp_path / "other", memory=3, seed=1)
    code, shown, score = lakit_play("sumo", "--evaluate", own, "--agents", 200)
    assert code == 0 and "against the script, 200 episodes" in shown and score["mean_return"] < -0.9
    scores = [
        lakit_play("sumo", "--evaluate", a, "--opponent", b, "--agents", 500)[2]["mean_return"]
        for a, b in ((own, other), (other, own))
    ]
    assert abs(sum(scores)) < 0.2 and min(scores) > -0.9


@pytest.mark.parametrize("transport", Transport)
def test_each_team_can_have_a_trainer_that_knows_nothing_of_teams(lakit_play, transport):
    arguments = ["--arrangement", "C", "--transport", transport, *SMALL, "--", *MINIMAL_TRAINER.command]
    code, shown, result = lakit_play("sumo", *arguments)
    assert code == 0 and "Red return  Blue return" in shown
    assert [sum(row["team_returns"].values()) for row in result["iterations"]] == [0, 0]


@pytest.mark.parametrize("arrangement", "DE")
def test_a_trainer_that_turns_the_second_team_away_fails_with_advice(lakit_play, arrangement):
    one_team = """
import sys
from lakit.transport import Session
with Session(sys.argv[1:]) as session:
    run = session.start()
    for _ in session:
        session.publish(run.snapshots, 0)
"""
    code, shown, _ = lakit_play(
        "sumo", "--arrangement", arrangement, *SMALL, "--", sys.executable, "-c", one_team
    )
    assert code == 1 and "needs --arrangement C" in shown


def test_an_opponent_that_is_missing_after_the_first_buffer_is_an_error(lakit_play):
    code, shown, _ = lakit_play("sumo", "--opponent", "nowhere", *SMALL, "--", *MINIMAL_TRAINER.command)
    assert code == 2 and "nowhere" in shown.splitlines()[-1]


@pytest.mark.slow
def test_both_sides_learn_with_no_flags(lakit_play, tmp_path):
    code, shown, _ = lakit_play(
        "sumo", *SMALL, "--", *REFERENCE_TRAINER.command, "--output", tmp_path / "run"
    )
    assert code == 0 and "for Red and" in shown
    assert len({path.read_bytes() for path in tmp_path.glob("run/*/Snapshots/policy_latest.bin")}) == 2


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("cartpole --arrangement D", "cartpole has one side"),
        ("cartpole --opponent scripted", "cartpole has one side"),
        ("sumo --arrangement D --opponent scripted", "which --opponent rules out"),
        ("sumo --arrangement E --method cloning", "rules out"),
        ("sumo --arrangement C --connect {own}", "needs a command"),
        ("sumo --method cloning --export new --opponent scripted", "takes no --opponent"),
        ("cartpole --method cloning --export new -- python", "--export starts no trainer"),
        ("cartpole --evaluate run --connect {own}", "--evaluate starts no trainer"),
    ],
)
def test_options_that_would_be_ignored_are_refused(lakit_play, arguments, problem):
    with socket.create_server(("127.0.0.1", 0)) as own:
        code, shown, _ = lakit_play(*arguments.format(own=f"127.0.0.1:{own.getsockname()[1]}").split())
    assert code == 2 and problem in shown
