"""Every command takes the same files, makes the same choices among them, and refuses in the same words."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from lakit.artifacts import kinds
from lakit.artifacts.source import Artifact, FoundConfig
from lakit.cli import run
from lakit.codec import RELEASES, Config, Method, parse_config
from lakit.codec.config_json import build_config
from lakit.codec.schemas import actions, observations
from lakit.engine.agents import prepare
from lakit.engine.game import build_sample_game
from tests.paths import VECTORS

EXPORT, MIXED = VECTORS / "ue58/export", VECTORS / "reports/mixed"
RECORD = VECTORS / "ue58/two-episodes.record"
TRAINER = "-- PYTHON -c exit(9)"

WITH_A_CONFIG = [
    "inspect {}",
    f"check --only reply.each --config {{}} {TRAINER}",
    f"fuzz --seconds 1 --shrink-seconds 0.1 --config {{}} {TRAINER}",
    f"play random --steps 20 --config {{}} {TRAINER}",
    "spec diff {0} {0}",
    "train --offline demos.record --config {} --set BatchSize=0",
]
WITH_NETWORKS = [
    "inspect {}",
    f"check --config config.json --networks {{}} {TRAINER}",
    f"fuzz --config config.json --networks {{}} {TRAINER}",
    f"play cartpole --networks {{}} {TRAINER}",
    "play cartpole --networks {} --evaluate",
    "export {}",
    "train --init-from {}",
    "train --offline demos.record --config config.json --networks {}",
]


@pytest.fixture
def lakit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RECORD, "demos.record")
    shutil.copy(VECTORS / "ue58/cloning/config.json", "config.json")

    def command(words, paths=""):
        code = run([sys.executable if word == "PYTHON" else word for word in words.format(paths).split()])
        return code, "".join(capsys.readouterr())

    return command


def age(folder, seconds):
    for file in Path(folder).rglob("*"):
        os.utime(file, (1e9 - seconds, 1e9 - seconds))


@pytest.mark.parametrize(
    "command", [*WITH_A_CONFIG[:4], WITH_A_CONFIG[5], *WITH_NETWORKS[1:], "replay {}", "train --resume {}"]
)
@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.bin", b"", "the file is empty"),
        ("a.uasset", b"version https://git-lfs.github.com/spec/v1\n", "this is a Git LFS pointer"),
        (
            "a.uasset",
            (VECTORS / "reports/assets/DA_Tuning.uasset").read_bytes(),
            "this asset is a TuningData",
        ),
    ],
    ids=["empty", "pointer", "other-asset"],
)
def test_a_useless_file_is_refused_in_the_same_words(lakit, command, name, data, words):
    Path(name).write_bytes(data)
    code, text = lakit(command, name)
    assert code == 2 and f"{name}: {words}" in text


@pytest.mark.parametrize("command", WITH_A_CONFIG)
def test_the_newest_config_is_the_last_written_whatever_its_name(lakit, command):
    for name, seconds in (("20261231090000", 0), ("old", 60)):
        age(shutil.copytree(EXPORT, f"exports/{name}"), seconds)
    newest = Path("exports/20261231090000/ReplayBuffers/data-config.json")
    assert f"sing the newest of 2 configs: {newest}" in lakit(command, "exports")[1]


@pytest.mark.parametrize("command", [c for c in WITH_NETWORKS if "demos" not in c])
@pytest.mark.parametrize("as_folder", [False, True])
def test_a_file_that_is_named_for_a_role_never_fills_another(lakit, command, as_folder):
    Path("config.json").write_bytes(build_config(prepare("cartpole").config))
    shutil.copytree(MIXED, "mixed")
    code, text = lakit(command, "mixed" if as_folder else " ".join(map(str, Path("mixed").iterdir())))
    assert code == (1 if command.startswith("inspect") else 2)
    assert (
        "needs 6 encoded observations and 4 encoded actions; the encoder gives 4 and the decoder takes 6"
        in text
    )


@pytest.mark.parametrize("command", WITH_A_CONFIG[1:4])
def test_a_release_that_lacks_a_schema_type_is_refused(lakit, command):
    game = build_sample_game(
        observations.DiscreteExclusive(3), actions.Continuous(1), release=RELEASES["5.6"]
    )
    Path("new.json").write_bytes(build_config(game.config))
    code, text = lakit(command.replace("--config", "--engine 5.5 --config"), "new.json")
    assert code == 2 and "engine 5.5 cannot run this game: it has no DiscreteExclusive observation" in text


@dataclass
class StudioFile(Artifact):
    config: Config

    def find_config(self):
        return FoundConfig(self.config, self.name)


@pytest.mark.parametrize(
    ("command", "proof"),
    list(zip(WITH_A_CONFIG, ["Observation schema", *["code 9"] * 3, "", "BatchSize"], strict=True)),
)
def test_a_new_kind_of_file_takes_one_reader(lakit, monkeypatch, command, proof):
    def read(source):
        return StudioFile([source.path], "studio", parse_config(source.read(1 << 20).removeprefix(b"STUDIO")))

    Path("game.studio").write_bytes(b"STUDIO" + Path("config.json").read_bytes())
    assert lakit(command, "game.studio")[0] == 2
    kind = kinds.FileKind("studio", lambda source: source.head.startswith(b"STUDIO"), read)
    monkeypatch.setattr(kinds, "KINDS", (kind, *kinds.KINDS))
    code, text = lakit(command, "game.studio")
    assert proof in text if proof else code == 0


@pytest.fixture
def snapshots(lakit):
    """Two sets for CartPole, of which only the one with the higher number has memory."""
    Path("Snapshots").mkdir()
    for number, memory in ((1000, 2), (200, 0)):
        game = prepare("cartpole", memory=memory).game
        for role, data in zip(game.config.roles, game.snapshots, strict=True):
            Path(f"Snapshots/{role}_{number}.bin").write_bytes(data)


@pytest.mark.parametrize("source", ["Snapshots", ".", "Snapshots/decoder_1000.bin"])
def test_a_folder_of_snapshots_is_evaluated(lakit, snapshots, source):
    files = " ".join(f"Snapshots/{role}_1000.bin" for role in ("decoder", "policy", "encoder"))
    code, text = lakit("play cartpole --evaluate {} --json score.json", source)
    assert (code, text) == lakit("play cartpole --networks {} --evaluate", files)
    assert code == 0 and "is below 475" in text and "Only their sizes fit" in text
    assert json.loads(Path("score.json").read_text())["endings"] == {"terminated": 16}


def test_an_evaluation_refuses_the_networks_of_a_config_for_another_game(lakit):
    game = prepare("pendulum", method=Method.CLONING, memory=0).game
    Path("run").mkdir()
    Path("run/config.json").write_bytes(build_config(game.config))
    for role, data in zip(game.config.roles, game.snapshots, strict=True):
        Path(f"run/{role}_best.bin").write_bytes(data)
    assert "Not checked" not in lakit("play pendulum --evaluate run")[1]
    assert "are noise" in lakit("play random --evaluate run")[1]
    code, text = lakit("play cartpole --evaluate run")
    assert code == 2 and "are not those of that run" in text


def test_a_project_of_5_4_is_named_as_such(lakit):
    shutil.copytree(VECTORS / "reports/Old", "Old")
    for command, expected in (("install Old", 2), ("doctor Old", 1), ("inspect Old/Old.uproject", 1)):
        code, text = lakit(command)
        assert code == expected and "engine 5.4, and lakit supports 5.5 to 5.8" in text
    Path("Old/Old.uproject").write_text('{"EngineAssociation": "{5A4B0000-0000-0000-0000-000000000000}"}')
    assert lakit("inspect Old")[0] == 0
