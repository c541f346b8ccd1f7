"""The values in a recording and in an export get the trainer's diagnoses."""

from dataclasses import replace

import pytest

from lakit.artifacts.offline import write_export
from lakit.codec import RELEASES, ConfigMessage, InitialNetwork, Method, build_snapshot, encode
from lakit.codec.config import standard_config
from lakit.codec.config_json import build_config
from lakit.engine.networks.building import declaring, networks_for
from lakit.inspection.files import inspect_files
from lakit.transport.link import OfflineJob
from tests.artifacts.test_diagnosis import DONE, FAR, SEEN, buffer

EXPECTED = [({}, []), (FAR, [("observation-scale", "Target.Location")])]


def game(**how):
    config = standard_config(SEEN, DONE, [0] * (3 if how else 4), **how)
    networks = list(networks_for(config, hidden_size=4).values())
    return declaring(config, networks), tuple(map(build_snapshot, networks))


def diagnosed(path):
    inspection = inspect_files([path])
    found = [d for file in inspection.to_json()["files"] for d in file.get("diagnoses", ())]
    assert not inspection.errors and all(d["message"] in inspection.to_text() for d in found)
    return [(d["code"], d["element"]) for d in found]


@pytest.mark.parametrize(("planted", "expected"), EXPECTED)
def test_a_conversation(tmp_path, planted, expected):
    config, snapshots = game()
    played = buffer(0, **planted)
    empty, finals = played.rewards[0][:, :0], played.observations[0][:32]
    played = replace(
        played, memory_states=(empty,), final_observations=(finals,), final_memory_states=(empty[:32],)
    )
    messages = [ConfigMessage(build_config(config)), *map(InitialNetwork, range(4), snapshots), played]
    (tmp_path / "game.bin").write_bytes(b"".join(part for m in messages for part in encode(m, config)))
    assert diagnosed(tmp_path / "game.bin") == expected


@pytest.mark.parametrize(("planted", "expected"), EXPECTED)
def test_an_export(tmp_path, planted, expected):
    recorded = replace(buffer(0, **planted), rewards=(), action_modifiers=(), completion_modes=None)
    write_export(tmp_path, OfflineJob(*game(method=Method.CLONING, release=RELEASES["5.8"]), recorded))
    assert diagnosed(tmp_path) == expected
