"""What a run starts from: a resumed run and its edited settings, another run's weights, and passwords."""

import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from lakit import cli
from lakit.artifacts.settings import read_settings, without_secrets
from lakit.codec import Method, ProtocolError
from lakit.reference_trainer import Options, SetupError, Trainer, read_checkpoint, trackers
from lakit.reference_trainer.checkpoint import build_checkpoint
from tests.paths import VECTORS
from tests.reference_trainer.support import Running, lines, play_through, start

SAMPLES = Path(__file__).with_name("samples")
SECRET_ADDRESS, ADDRESS = "http://ann:secret@127.0.0.1:1", "http://127.0.0.1:1"


def edit(folder, encoding="utf-8", **values):
    text = (folder / "settings.toml").read_text()
    for key, value in values.items():
        text, count = re.subn(f"(?m)^{key} = .*", f"{key} = {json.dumps(value)}", text)
        assert count == 1
    (folder / "settings.toml").write_text(text, encoding)


def go_on(folder, state=None, **options):
    return play_through(folder, state or start(), [], continue_run=True, **options)[1].checkpoint


def test_a_stored_run_keeps_its_preset_and_settings_and_inspect_reads_it(tmp_path, capsys):
    """run-2 is as the release with checkpoints of format 2 wrote it, when `standard` was the default."""
    folder = shutil.copytree(SAMPLES / "run-2", tmp_path / "run")
    assert cli.run(["inspect", str(folder), "--json"]) == 0
    (found,) = json.loads(text := capsys.readouterr().out)["files"]
    assert (found["updates"], found["settings"]["--async"], len(found["observations"])) == (2, True, 2)
    assert "secret" not in text

    stored = read_checkpoint(folder)
    state = play_through(folder, stored, [1], continue_run=True)[1].checkpoint
    assert (state.updates, state.preset, state.normalize) == (4, "standard", True)
    assert "goes on standardising" in (folder / "train.log").read_text()
    assert state.overrides == {"GaeLambda": "0.5", "MLflowTrackingUri": ADDRESS}


def test_resuming_a_project_goes_on_with_its_newest_run(tmp_path):
    (tmp_path / "Game.uproject").write_text("{}")
    for name, seconds in (("a", 2e9), ("b", 1e9)):
        run = shutil.copytree(SAMPLES / "run-2", tmp_path / "lakit-runs" / name)
        os.utime(run / "checkpoint.zip", (seconds, seconds))
    for path in (tmp_path, tmp_path / "Game.uproject", tmp_path / "lakit-runs"):
        with Trainer(["Task", "Socket", "127.0.0.1:0"], Options(resume=path, quiet=True)) as trainer:
            assert trainer.folder == tmp_path / "lakit-runs/a"
    with pytest.raises(ProtocolError, match="this is a config file, and no checkpoint"):
        Trainer([], Options(resume=VECTORS / "ue58/cloning/config.json"))


def test_a_run_of_the_first_release_keeps_its_preset(tmp_path):
    for name, preset in (("checkpoint-1.zip", "standard"), ("checkpoint-1-fast.zip", "fast")):
        sample = read_checkpoint(SAMPLES / name)
        assert play_through(tmp_path / name, sample, [], resume=SAMPLES / name)[1].checkpoint.preset == preset


@pytest.mark.parametrize("how", ["continue", "resume"])
def test_an_edit_to_the_runs_settings_applies_and_stays(tmp_path, how):
    play_through(tmp_path, start(), [0], preset="standard")
    edit(tmp_path, "utf-8-sig", preset="fast", normalize=True, LearningRatePolicy=0.003, Device="GPU")
    options = {"continue_run": True} if how == "continue" else {"resume": tmp_path}
    for gae_lambda in (0.5, 0.75):  # what was not edited still follows the game
        state = play_through(tmp_path, start(GaeLambda=gae_lambda), [], **options)[1].checkpoint
        assert (state.preset, state.normalize) == ("fast", True)
        assert state.overrides == {"LearningRatePolicy": 0.003, "Device": "GPU"}
        assert state.config.settings.gae_lambda == gae_lambda
        assert read_settings(tmp_path / "settings.toml")["set"]["LearningRatePolicy"] == 0.003


def test_the_present_options_win_over_an_edit(tmp_path):
    play_through(tmp_path, start(), [])
    edit(tmp_path, preset="standard", Seed=5)
    state = go_on(tmp_path, preset="fast", settings={"Seed": 6})
    assert (state.preset, state.config.settings.seed) == ("fast", 6)


@pytest.mark.parametrize(
    ("values", "words"),
    [({"preset": "quick"}, "standard or fast"), ({"normalize": 1}, "true or false"), ({"Seed": [1]}, "Seed")],
)
def test_a_wrong_edit_is_refused_and_left_in_place(tmp_path, values, words):
    play_through(tmp_path, start(), [])
    edit(tmp_path, **values)
    before = (tmp_path / "settings.toml").read_bytes()
    with pytest.raises(SetupError, match=f"settings.toml.*{words}"):
        Running(tmp_path, continue_run=True)
    assert (tmp_path / "settings.toml").read_bytes() == before


def test_an_edit_that_was_saved_as_utf_16_is_not_overlooked(tmp_path, capsys):
    play_through(tmp_path, start(), [])
    edit(tmp_path, "utf-16", Seed=5)
    assert cli.run(["train", "--output", str(tmp_path), "--continue"]) == 2
    assert "save it as UTF-8" in capsys.readouterr().err


def test_a_runs_settings_repeat_it_with_the_keys_beside_the_learning_ones(tmp_path):
    def train(name, *words):
        export = str(VECTORS / "ue58/export")
        assert cli.run(["train", "--output", str(tmp_path / name), *words, "--offline", export]) == 0
        return read_checkpoint(tmp_path / name)

    first = train("first", "--set", "IterationNum=2", "--set", "EmbedNormalizationsInWeights=false")
    assert train("again", "--settings", str(tmp_path / "first/settings.toml")).snapshots == first.snapshots
    assert train("other", "--set", "IterationNum=2").snapshots != first.snapshots


@pytest.mark.parametrize(("given", "preset"), [(None, "standard"), ("fast", "fast")])
def test_a_run_takes_the_preset_of_the_one_that_it_starts_from(tmp_path, given, preset):
    _, result = play_through(tmp_path, start(), [], init_from=SAMPLES / "checkpoint-1.zip", preset=given)
    assert result.checkpoint.preset == preset


def test_a_cloned_run_has_no_preset_to_pass_on(tmp_path):
    (tmp_path / "cloned.zip").write_bytes(build_checkpoint(start(Method.CLONING)))
    _, result = play_through(tmp_path / "out", start(), [], init_from=tmp_path / "cloned.zip")
    assert result.checkpoint.preset == "fast"


def test_a_run_that_goes_on_says_that_init_from_is_unused_and_records_its_real_origin(tmp_path, caplog):
    caplog.set_level("INFO", "lakit")
    for source in (SAMPLES / "checkpoint-1.zip", SAMPLES / "checkpoint-2.zip"):
        assert "goes on" not in caplog.text
        go_on(tmp_path, init_from=source, recorded={"init-from": source.name})
    assert re.search(r"goes on, so --init-from .*checkpoint-2.zip is not used", caplog.text)
    assert read_settings(tmp_path / "settings.toml")["init-from"] == "checkpoint-1.zip"


@pytest.mark.parametrize(
    ("address", "stored"),
    [
        (SECRET_ADDRESS, ADDRESS),
        ("https://token@host/mlflow", "https://host/mlflow"),
        ("postgresql://ann:p@s/s?x@db/runs?sslmode=require", "postgresql://db/runs?sslmode=require"),
        ("mysql://db/runs?user=ann&password=secret", "mysql://db/runs?user=ann"),
        ("ann:secret@host:5000", "host:5000"),
        *(
            (same, same)
            for same in ("sqlite:///C:/me@home/a.db", "C:\\me@home", "file:/a@b", "databricks", "")
        ),
    ],
)
def test_an_address_loses_its_secrets_and_nothing_else(address, stored):
    assert without_secrets(address) == stored


def everything_in(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        assert not zipfile.is_zipfile(path) or b"config.json" in path.read_bytes()  # stored, not compressed
        yield path.read_bytes()


@pytest.mark.parametrize("whose", ["user", "game", "environment"])
def test_a_password_is_used_and_never_stored_or_shown(tmp_path, monkeypatch, caplog, whose):
    used = []

    def mlflow(address, folder, task, config):
        used.append(address)
        assert "secret" not in repr(config)
        raise ConnectionError(f"the request to {address}/api failed")

    monkeypatch.setattr(trackers, "MLflow", mlflow)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", SECRET_ADDRESS if whose == "environment" else "")
    state = start(UseMLflow=True, MLflowTrackingUri=SECRET_ADDRESS if whose == "game" else "")
    settings = {"MLflowTrackingUri": SECRET_ADDRESS} if whose == "user" else {}
    play_through(tmp_path, state, [0, 1], settings=settings, keep=1)
    assert used == [SECRET_ADDRESS]
    assert f"the request to {ADDRESS}/api failed" in caplog.text
    assert not any(b"secret" in data for data in [caplog.text.encode(), *everything_in(tmp_path)])
    assert lines(tmp_path, "end")[0]["cause"] == "stopped"


def test_a_resumed_run_finds_the_password_of_its_stored_address_in_the_environment(tmp_path, monkeypatch):
    used = []
    monkeypatch.setattr(trackers, "MLflow", lambda address, *rest: used.append(address) or 1 / 0)
    go_on(tmp_path, settings={"UseMLflow": True, "MLflowTrackingUri": SECRET_ADDRESS})
    for address in ("http://bob:other@127.0.0.1:2", SECRET_ADDRESS):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        go_on(tmp_path)
    assert used == [SECRET_ADDRESS, ADDRESS, SECRET_ADDRESS]
