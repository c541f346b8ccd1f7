"""Networks as a project has them: assets, under any names and in any order."""

import itertools
import json
import shutil
import struct
import sys
from pathlib import Path

import pytest

from lakit.artifacts.loading import load_networks
from lakit.cli import run
from lakit.codec import FitError, ProtocolError, build_snapshot
from lakit.codec.schemas import actions, observations
from lakit.codec.snapshot.files import read_network
from lakit.engine.agents import prepare
from lakit.engine.networks.building import build_networks
from tests.paths import ROOT


def networks(observation=8, action=2, memory=4):
    schemas = observations.Continuous(observation), actions.Continuous(action)
    return build_networks(*schemas, hidden_size=4, memory_size=memory)._asdict()


def package(names, body=b"", version=1013):
    table = b"".join(struct.pack("<i", len(n) + 1) + n.encode() + b"\0hash" for n in names)
    return struct.pack("<Iiiii", 0x9E2A83C1, -8, 864, 522, version) + table + body


def asset(network, **properties):
    names = sorted(["ArrayProperty", "FileData", "IntProperty", "None", *properties])
    kind, model = names.index("IntProperty"), build_snapshot(network)[24:]
    tags = (struct.pack("<6IBI", names.index(n), 0, kind, 0, 0, 4, 0, v) for n, v in properties.items())
    return package(names, b"".join(tags) + struct.pack("<i", len(model)) + model)


def test_an_asset_gives_its_own_hash():
    decoder = networks()["decoder"]
    found = read_network(asset(decoder, InputSize=4, CompatibilityHash=0xF00A0D01, OutputSize=4))
    assert found.compatibility_hash == 0xF00A0D01
    assert read_network(asset(decoder, InputSize=4, OutputSize=4)).compatibility_hash == 0


_NOTES_HASHES = """import pathlib, sys
from lakit.codec import parse_snapshot
from lakit.transport import Session
file = pathlib.Path(sys.argv.pop(1))
with Session(sys.argv[1:]) as session:
    snapshots = session.start().snapshots
    file.write_text(str([parse_snapshot(each).compatibility_hash for each in snapshots]))
    for version, _ in enumerate(session):
        session.publish(snapshots, version)
"""


@pytest.mark.slow
def test_play_sends_each_assets_own_hash(tmp_path):
    agents, hashes = prepare("cartpole", memory=2), [11, 22, 33, 44]
    files = [tmp_path / f"{role}.uasset" for role in agents.config.roles]
    for file, network, own in zip(files, agents.game.networks.values(), hashes, strict=True):
        file.write_bytes(asset(network, CompatibilityHash=own))
    game = ["play", "cartpole", "--networks", *map(str, files), "--steps=20", "--agents=1", "--iterations=1"]
    assert run([*game, "--", sys.executable, "-c", _NOTES_HASHES, str(tmp_path / "hashes")]) == 0
    assert (tmp_path / "hashes").read_text() == str(hashes)


@pytest.mark.parametrize(
    ("name", "version", "words"),
    [
        ("LearningAgentsNeuralNetwork", 1009, "5.3 or earlier"),
        ("LearningAgentsNeuralNetwork", 1013, "after it has been set up"),
    ],
)
def test_an_asset_without_a_model_is_told_apart(name, version, words):
    with pytest.raises(ProtocolError, match=words):
        read_network(package([name], version=version))


def roles_found(folder, files):
    for name, network in files.items():
        (folder / name).write_bytes(build_snapshot(network))
    found = load_networks([folder / name for name in files]).by_role
    return {role: network.compatibility_hash for role, network in found.items()}


def hashes(named):
    return {role: network.compatibility_hash for role, network in named.items()}


@pytest.mark.parametrize("left_out", ["", "critic"])
def test_roles_come_from_sizes_in_any_order(tmp_path, left_out):
    given = {role: network for role, network in networks().items() if role != left_out}
    for order in itertools.permutations(given.values()):
        assert roles_found(tmp_path, dict(zip("abcd", order, strict=False))) == hashes(given)


def test_where_sizes_cannot_tell_names_do_and_then_the_order(tmp_path):
    given = {role: network for role, network in networks(4, 2, 0).items() if role != "critic"}
    assert roles_found(tmp_path, dict(sorted(given.items()))) == hashes(given)
    assert roles_found(tmp_path, dict(zip("abc", given.values(), strict=True))) == hashes(given)


def test_what_nothing_can_tell_is_not_guessed(tmp_path):
    given = networks(4, 2, 0)
    with pytest.raises(FitError, match="give them as policy, critic, encoder, decoder"):
        roles_found(tmp_path, dict(zip("abcd", map(given.get, sorted(given)), strict=True)))


def test_a_real_set_shows_its_hash(field_files, capsys):
    path = field_files / "ue55-set" / "DA_FSMDecoder2.uasset"
    assert run(["inspect", str(path)]) == run(["inspect", "--json", str(path)]) == 0
    text, brace, rest = capsys.readouterr().out.partition("{")
    assert "Compatibility hash 0x27C6E42C" in text
    assert json.loads(brace + rest)["files"][0]["compatibility_hash"] == 0x27C6E42C


def test_real_assets_of_5_3_are_not_called_empty(field_files, capsys):
    assert run(["inspect", *sorted(map(str, (field_files / "ue53-imitation").iterdir()))]) == 2
    network, recording = capsys.readouterr().err.splitlines()
    assert "engine 5.3 or earlier" in network and "a recording asset" in recording


@pytest.mark.slow
def test_a_real_set_is_exported_as_a_shell_lists_it(field_files, tmp_path):
    pytest.importorskip("onnxruntime")
    files = sorted(map(str, (field_files / "ue55-set").iterdir()))
    assert run(["export", *files, "-o", str(tmp_path / "agent.onnx")]) == 0
    assert Path(tmp_path / "agent.onnx").stat().st_size > 500_000


def test_a_runs_best_snapshots_come_with_the_runs_config(tmp_path):
    shutil.copy(min(ROOT.glob("tests/**/checkpoint-1.zip")), tmp_path / "checkpoint.zip")
    saved = load_networks([tmp_path])
    (tmp_path / "BestSnapshots").mkdir()
    for role, network in saved.by_role.items():
        (tmp_path / f"BestSnapshots/{role}_best.bin").write_bytes(build_snapshot(network))
    assert saved.config and load_networks([tmp_path / "BestSnapshots"]) == saved


def test_real_assets_are_found_in_their_folder(field_files):
    assert load_networks([field_files / "ue55-set"]).by_role["policy"].input_size == 196
