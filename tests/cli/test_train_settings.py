import shutil

import pytest

from lakit import cli
from lakit.artifacts.settings import build_settings, game_settings
from lakit.cli import train
from lakit.cli.train_settings import resolved_options
from lakit.reference_trainer.project import module_path, read_installation
from tests.paths import VECTORS
from tests.reference_trainer.support import start


def parse(*words):
    return train.command.make_context("lakit train", list(map(str, words)))


@pytest.fixture
def file(tmp_path):
    def file(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return tmp_path / "mine.toml"

    return file


def save(folder, *words):
    (folder / "settings.toml").write_bytes(build_settings(resolved_options(parse(*words)), start().config))
    return folder / "settings.toml"


def test_the_command_line_overrides_the_file(file, tmp_path):
    text = "threads = 2\r\nmax_staleness = 7\r\nasync = true\r\n"
    text += "output = 'run'\r\n[set]\r\nSeed = 1\r\nSaveSnapshots = true"
    given = parse(
        "--threads", 3, "--settings", file(text, "utf-8-sig"), "--set", "Seed=2", "Task", "Socket"
    ).params
    assert (given["threads"], given["max_staleness"], given["asynchronous"]) == (3, 7, True)
    assert given["settings"] == {"Seed": "2", "SaveSnapshots": "true"}
    assert (given["output"], given["arguments"]) == (tmp_path / "run", ("Task", "Socket"))


def test_saved_settings_give_the_same_options_but_not_the_same_folder(tmp_path):
    words = "--normalize --learner a:B --keep 2 --stall-limit inf "
    words += "--allow 10.0.0.0/8 --limit buffer=1G --engine 5.6"
    before, after = (
        parse(*words.split()).params,
        parse("--settings", save(tmp_path, *words.split(), "--output", "x")).params,
    )
    config = start(Seed=5).config.with_settings(after.pop("settings"))
    assert game_settings(config) == game_settings(start().config)
    assert after | {"settings": {}} == before


def test_continue_takes_the_runs_options_but_no_code_and_no_peers(tmp_path):
    save(tmp_path, "--keep", 2, "--threads", 2, "--plain", "--learner", "a:B", "--allow-remote-mlflow")
    given = parse("--output", tmp_path, "--continue", "--threads", 3).params
    assert (given["keep"], given["threads"], given["plain"]) == (2, 3, True)
    assert (given["learner"], given["allow_remote_mlflow"], given["settings"]) == (None, False, {})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("thread = 2", "did you mean threads?"),
        ("LearningRatePolicy = 0.1", "go under [set]"),
        ("threads = 0", "mine.toml: threads"),
        ("threads = [1]", "where one value belongs"),
        ("plain = 'no'", "true or false"),
        ('output = "C:\\Users\\me"', "single quotes"),
        ('output = "a\\u0000b"', "control character"),
        ('resume = "C:\\runs\\test"', "single quotes"),
        ('init-from = "C:\\new"', "single quotes"),
        ('[set]\nMLflowTrackingUri = "D:\\tracking"', "single quotes"),
        ("format = 2", "format 2"),
        ("[set]\nSede = 1", "did you mean Seed?"),
        ("continue = true", "--continue needs --output"),
    ],
)
def test_a_mistake_in_the_file_is_named(file, text, words, capsys):
    assert cli.run(["train", "--settings", str(file(text))]) == 2
    assert words in capsys.readouterr().err


def test_a_file_turns_off_what_the_continued_run_had_on(file, tmp_path):
    save(tmp_path, "--async", "--plain", "--keep-waiting")
    text = "output = '.'\ncontinue = true\nasync = false\nplain = false"
    given = parse("--settings", file(text)).params
    assert [given[name] for name in ("asynchronous", "plain")] == [False] * 2
    assert given["keep_waiting"]


@pytest.mark.parametrize("name", ["output", "resume", "init-from"])
def test_a_tilde_is_the_home_folder(file, tmp_path, monkeypatch, name):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    for words in (["--settings", file(f'{name} = "~/runs"')], [f"--{name}=~/runs"]):
        assert parse(*words).params[name.replace("-", "_")] == tmp_path / "home/runs"


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("a b.record c", ""),
        ("a b.record c --threads 1 Task Socket", "Task Socket"),
        ("a --demonstrations b.record c Task Socket 127.0.0.1:1", "Task Socket 127.0.0.1:1"),
        ("a b.record c Task -p Binaries -l Socket", "Task -p Binaries -l Socket"),
    ],
)
def test_demonstrations_end_where_other_arguments_begin(tmp_path, monkeypatch, words, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c").mkdir()
    given = parse("--demonstrations", *words.split()).params
    assert list(map(str, given["demonstrations"])) == ["a", "b.record", "c"]
    assert list(given["arguments"]) == arguments.split()


def test_demonstrations_in_a_file_or_a_module_do_not_depend_on_the_working_folder(
    file, tmp_path, monkeypatch
):
    paths = (tmp_path / "a", tmp_path / "b")
    assert parse("--settings", file("demonstrations = ['a', 'b']")).params["demonstrations"] == paths
    monkeypatch.chdir(tmp_path)
    for path in paths:
        shutil.copy(VECTORS / "ue58/two-episodes.record", path)
    (tmp_path / "Game.uproject").write_text("{}")
    assert cli.run(["install", ".", "--", "--demonstrations", "a", "b"]) == 0
    options = read_installation(module_path(tmp_path)).options
    assert parse(*options, "Task", "Socket").params["demonstrations"] == paths


def test_a_runs_games_start_from_its_named_settings_file_but_not_from_its_folder(tmp_path, capsys):
    saved = save(tmp_path, "--game", r'"C:\My Game\a.exe" -nullrhi', "--games", 3)
    named = parse("--settings", saved).params
    assert (named["game"], named["games"]) == (r'"C:\My Game\a.exe" -nullrhi', 3)
    continued = parse("--output", tmp_path, "--continue").params
    assert (continued["game"], continued["games"]) == (None, None)
    assert "give --game again" in capsys.readouterr().err
