import itertools
import tracemalloc

import pytest

from lakit import cli
from lakit.artifacts.editor_log import MOST_PLAYS, EditorLog
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.inspection.files import inspect_files
from tests.artifacts.test_configs import game
from tests.inspection.logs import VERSION, output, play, plugin, write_log

TIMEOUT = plugin("Trainer_0: Error receiving policy from trainer: Communication timeout.", "Error")
FAILED, ENDED = plugin("Trainer_0: Training has failed.", "Error"), plugin("Terminating Subprocess...")


def plays(path):
    return inspect_files([path]).to_json()["files"][0]["plays"]


@pytest.fixture
def log(tmp_path):
    return lambda *lines, **how: write_log(tmp_path / "Game.log", *lines, **how)


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-8", "\n"), ("utf-8", "\r"), ("utf-16", "\r\n")]
)
def test_each_play_has_its_config_and_progress(log, encoding, ending):
    first = play(game(3), sums=[1.5, -2])
    first.insert(9, "[2026.01.02-03.04.05:678][  1]LogTemp: Error: of no concern")
    found = plays(log(*first, ENDED, *play(game(4)), encoding=encoding, ending=ending))
    assert [
        (p["release"], p["config"]["observation_size"], p["reward_sums"], p["errors"]) for p in found
    ] == [
        ("5.6.1", 3, [1.5, -2], []),
        ("5.6.1", 4, [], []),
    ]


def test_plays_of_a_game_that_launches_no_trainer_are_told_apart(log):
    assert [p["agents"] for p in plays(log(*play(frame=1), *play(frame=90)))] == [1, 1]


def test_the_first_error_is_explained_and_its_aftermath_is_no_new_play(log, capsys):
    assert cli.run(["inspect", str(log(*play(), TIMEOUT, ENDED, *[FAILED] * 50))]) == 1
    out = capsys.readouterr().out
    assert "1 Play," in out and "First error, line 5: Trainer_0: Error receiving policy" in out
    assert "still importing" in out and "raise Timeout" in out and "50 times" in out


def test_a_trainers_traceback_and_an_unknown_error_are_passed_on(log):
    lines = output("ModuleNotFoundError: No module named 'torch'"), plugin("Something new\x1b[2J", "Error")
    inspection = inspect_files([log(*play(), *lines)])
    assert "No module named 'torch'" in inspection.findings[0] and "Something new" in inspection.to_text()
    assert "\x1b" not in inspection.to_text()


def test_the_assertion_is_found_in_another_category(log):
    (found,) = plays(log(*play(), "LogWindows: Error: Assertion failed: MaxIdx != INDEX_NONE [File:x]"))
    assert found["errors"][0]["code"] == "no-option"


def test_the_reference_trainers_own_lines_are_read(log):
    lines = "lakit: gather 1: update 32, return 21.5, length 21.5", "lakit: warning: the reward has been 0"
    (found,) = plays(log(*play(), *map(output, lines)))
    assert (found["reward_sums"], found["warnings"][0]["text"]) == ([21.5], lines[1])


def test_a_config_that_was_cut_short_costs_nothing_else(log):
    cut, whole = plays(log(*play(game(3))[:30], ENDED, *play(game(4), sums=["nan"])))
    assert (cut["config"], whole["config"]["observation_size"], whole["reward_sums"]) == (None, 4, [None])


def test_memory_does_not_grow_with_the_log():
    one = "\n".join([*play(), TIMEOUT, ENDED, ""]).encode()
    endless_line = itertools.repeat(b"x" * 100_000, 200)
    tracemalloc.start()
    try:
        log = EditorLog(
            itertools.chain([VERSION.encode()], endless_line, [b"\n"], [one] * 1000), DEFAULT_LIMITS
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(log.plays), log.plays[-1].number) == (MOST_PLAYS, 1000) and peak < 2 << 20


def test_a_real_packaged_game(field_files):
    (found,) = plays(field_files / "ue56-game.log")
    sums = found["reward_sums"]
    assert (len(sums), round(sums[0], 2), round(sums[-1], 2), found["errors"]) == (7, 211.99, 277.84, [])
    assert [warning["code"] for warning in found["warnings"]] == ["packaged-module-path", "no-gpu"]


def test_a_real_editor_with_many_plays(field_files):
    found = plays(field_files / "ue55-editor.log")
    assert [bool(p["config"]) for p in found] == [p["trained"] for p in found]
    assert (len(found), sum(p["trained"] for p in found), {p["agents"] for p in found}) == (11, 4, {32})
    loads = [(error["code"], error["count"]) for p in found for error in p["errors"]]
    assert loads == [("empty-snapshot-path", 3)] * 3 + [("missing-snapshot", 3)]
