import itertools
import tracemalloc

import pytest

from lakit import cli
from lakit.artifacts.editor_log import MOST_PLAYS, EditorLog
from lakit.codec.config import standard_config
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.schemas import actions, observations
from lakit.inspection.files import inspect_files
from tests.artifacts.test_configs import game
from tests.inspection.logs import VERSION, output, play, plugin, write_log
from tests.paths import VECTORS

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


@pytest.mark.parametrize(
    ("name", "code", "sentences"),
    [
        ("Crashed/Saved/Logs/Crashed.log", 1, ["nan at index 7, most likely an observation"]),
        ("still-running.log", 1, ["ids 1 and 2 were given out twice", "RegisterComponent"]),
        ("lakit-fatal.log", 1, ["First error, line 9: lakit: there is no checkpoint at Runs/Monday"]),
        ("socket-64.log", 0, ["1 Play,", "64 agents", "2 gathers"]),
        ("falling.log", 0, ["40 gathers; the reward sum fell: the first ten average 41.4", "last ten 20.3"]),
        ("falling.log.gz", 0, ["the reward sum fell"]),
        ("slow-update.log", 1, ["after 3 gathers", "10 s timeout", "7.2, 8.4 and 9.6 s", "raise Timeout"]),
        ("stock-console.log", 0, ["PPO, 4 observations, 2 actions", "was 18.50, 20.00, 23.50"]),
        ("zero-rewards.log", 0, ["3 times", "the game gave no reward", "To do"]),
        ("brackets.log", 0, ["1 Play,"]),
    ],
)
def test_logs_like_those_in_users_reports(capsys, name, code, sentences):
    assert cli.run(["inspect", str(VECTORS / "reports" / name)]) == code
    out = capsys.readouterr().out
    assert [sentence for sentence in sentences if sentence not in out] == []
    assert all(len(p["errors"]) <= 1 for p in plays(VECTORS / "reports" / name) if "Crashed" in name)


@pytest.mark.parametrize(("index", "words"), [(3, "the observation Speed"), (4, "so it was an output")])
def test_a_value_that_is_not_finite_is_named_by_the_plays_config(log, index, words):
    schema = observations.And({"Place": observations.Continuous(3), "Speed": observations.Continuous(1)})
    crash = [
        "LogWindows: Error: Assertion failed: x [File:y]",
        f"Invalid value inf found at flat array index {index}",
    ]
    (found,) = plays(log(*play(standard_config(schema, actions.Continuous(1), [100] * 4)), *crash, *crash))
    (error,) = found["errors"]
    assert words in error["cause"] and error["count"] == 1


def test_any_other_crash_is_a_finding(log):
    crash = "LogWindows: Error: Unhandled Exception: EXCEPTION_ACCESS_VIOLATION reading address 0x0"
    assert "EXCEPTION_ACCESS_VIOLATION" in inspect_files([log(*play(), crash)]).findings[0]


def test_the_reference_trainers_last_line_is_no_error_unless_it_exited(log):
    lines = [
        *play(),
        output("lakit: ready, listening on 127.0.0.1:48491"),
        output("lakit: the game was refused"),
    ]
    assert plays(log(*lines, ENDED))[0]["errors"] == []
    assert plays(log(*lines, TIMEOUT))[0]["errors"][0]["code"] == "timeout"
    gone = plugin("Trainer_0: Error receiving policy: Unexpected communication received.", "Error")
    assert "was refused" in plays(log(*lines, gone))[0]["errors"][0]["text"]


def test_a_cut_compressed_log_is_refused(tmp_path):
    (tmp_path / "a.log.gz").write_bytes((VECTORS / "reports/falling.log.gz").read_bytes()[:-30])
    assert "compressed file is damaged" in inspect_files([tmp_path / "a.log.gz"]).errors[0]


def test_networks_are_compared_with_a_logs_config(field_files, real_files):
    findings = inspect_files(
        [field_files / "ue56-game.log", *(real_files / "ue55-plane").glob("*.bin")]
    ).findings
    assert any("the encoder takes 45 values; the Observations stream has 17" in each for each in findings)


def test_a_log_that_was_copied_from_a_web_page_keeps_its_errors(log):
    assert plays(log(*play(), TIMEOUT.replace(" ", "\xa0")))[0]["errors"][0]["code"] == "timeout"
