"""A password in a game's MLflowTrackingUri stays in the file that the user gave."""

import json

import pytest

from lakit.artifacts.loading import load_game
from lakit.cli import run
from lakit.codec.config_json import build_config
from tests.conformance.engine_check.games import small_game
from tests.conformance.recording.support import ENGINE, opening, save

GAME = small_game().varied({"MLflowTrackingUri": "http://ann:hunter2@127.0.0.1:1"}, ())
CONFIG = build_config(GAME.config)


@pytest.fixture(params=["config.json", "trainer-config.json", "console.log", "talk.lakit"])
def file(request, tmp_path):
    path, document = tmp_path / request.param, json.loads(CONFIG)
    if path.suffix == ".lakit":
        save(path, (ENGINE, opening(GAME)))
    elif path.suffix == ".log":
        path.write_text(f"INFO: {json.dumps(document, indent=4)}\n")
    else:
        path.write_text(json.dumps(document if path.stem == "config" else document["TrainerSettings"]))
    assert b"hunter2" in path.read_bytes()
    return path


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_inspect_does_not_show_it(file, options, capsys):
    assert run(["inspect", str(file), *options]) == 0
    assert "hunter2" not in "".join(capsys.readouterr())


def test_a_trainer_under_test_does_not_get_it(tmp_path):
    (tmp_path / "config.json").write_bytes(CONFIG)
    assert b"hunter2" not in build_config(load_game([tmp_path / "config.json"]).config)
