"""The vectors against the codec, and against readers that share no code with it."""

import json
import struct

import numpy as np
import pytest

from lakit import codec
from lakit.codec import RELEASES, Control, Party, ProtocolError, stored, wire
from lakit.codec.config_json import parse_config_files
from lakit.codec.regions import read_experience, read_regions
from lakit.spec import golden

VECTORS = golden.vectors()
STREAMS = ["Observations", "Actions", "ActionModifiers", "MemoryStates", "Rewards"]
CONTROLS = (
    "ExperienceEpisodeNum ExperienceStepNum ExperienceSignal ConfigSignal NetworkSignal "
    "CompleteSignal StopSignal PingSignal NetworkId ReplayBufferId"
)


def each(*kinds, valid=True):
    chosen = [v for v in VECTORS if (not kinds or v.kind in kinds) and (v.meaning is not None) == valid]
    return pytest.mark.parametrize("vector", chosen, ids=lambda vector: vector.id)


def plain(value):
    if isinstance(value, tuple):
        return [plain(part) for part in value]
    return value.hex() if isinstance(value, bytes) else value.tolist() if hasattr(value, "tolist") else value


def fields_of(message, release):
    fields = {
        name: plain(value) for name, value in RELEASES[release].layout(type(message)).unpack(message).items()
    }
    return fields | ({"json": message.json.decode()} if "json" in fields else {})


def config_files(vector):
    return [data for part, data in vector.files.items() if part in RELEASES[vector.release].config.files]


def read_message(vector):
    config = codec.parse_config(vector.files["config"]) if "config" in vector.files else None
    decoder = codec.Decoder(Party(vector.sender), config, short_experience=vector.name == "short-experience")
    messages = list(decoder.feed(vector.files["message"]))
    decoder.finish()
    [message] = messages
    return {"message": type(message).__name__, "fields": fields_of(message, vector.release)}


def read_config(vector):
    socket = vector.files.get("socket")
    config = codec.parse_config(socket) if socket else parse_config_files(config_files(vector))
    meaning = {
        "release": config.release.name,
        "method": config.method,
        "device": config.options.device,
        "memory_size": config.memory_size,
        "networks": [{"name": network.name, "size": network.size} for network in config.networks],
        "replay_buffers": [
            {"max_episodes": buffer.max_episodes, "max_steps": buffer.max_steps}
            | {name: [s.width for s in value] for name, value in vars(buffer).items() if type(value) is tuple}
            for buffer in config.replay_buffers
        ],
    }
    if not socket:
        names = [region.name for region in read_regions(config) if region.name]
        meaning |= {"temp_directory": config.temp_directory, "regions": names}
    return meaning


def read_memory(vector):
    config = parse_config_files(config_files(vector))
    regions = read_regions(config)
    words = config.release.controls_layout.parse(vector.files["controls"])
    if words.NetworkSignal:
        message = codec.TrainedNetwork(words.NetworkId, vector.files[regions.networks[words.NetworkId].name])
    else:
        message = read_experience(
            config, regions, lambda r: r.slot.view(vector.files[r.name]), lambda control: words[control.name]
        )
    fields = {name: value for name, value in fields_of(message, vector.release).items() if name != "version"}
    controls = {control.name: words[control.name] for control in Control}
    return {"controls": controls, "message": type(message).__name__, "fields": fields}


def read_snapshot(vector):
    snapshot = codec.parse_snapshot(vector.files["snapshot"])
    header = {name: value for name, value in vars(snapshot).items() if name != "root"}
    fields = {name: plain(value) for name, value in snapshot.root.fields.items()}
    return header | {"kind": snapshot.root.kind.name, "fields": fields}


def read_record(vector):
    records = stored.parse_records(vector.files["record"])
    return {"records": [{name: plain(value) for name, value in vars(record).items()} for record in records]}


def read_replay_file(vector):
    buffer = stored.parse_replay_file(vector.files["buffer"], codec.parse_config(vector.files["config"]))
    return {name: plain(getattr(buffer, name)) for name in wire.fields_of(stored.REPLAY_FILE)}


def read_teams(vector):
    engine = codec.Decoder(Party.ENGINE)
    sent = {"sent": list(engine.feed(vector.files["sent"]))}
    sent["answered"] = codec.decode(vector.files["answered"], Party.TRAINER, engine.teams)
    regions = read_regions(parse_config_files(config_files(vector)))
    return {
        party: [{"message": type(m).__name__, "fields": fields_of(m, vector.release)} for m in messages]
        for party, messages in sent.items()
    } | {"regions": [region.name for region in regions if region.name]}


READERS = {
    "teams": read_teams,
    "record": read_record,
    "replay-file": read_replay_file,
    "message": read_message,
    "config": read_config,
    "shared-memory": read_memory,
    "snapshot": read_snapshot,
}


@each()
def test_the_codec_reads_the_meaning(vector):
    assert READERS[vector.kind](vector) == vector.meaning


@each(valid=False)
def test_the_codec_refuses_it_and_says_where(vector):
    with pytest.raises(ProtocolError) as refusal:
        READERS[vector.kind](vector)
    assert vector.error in str(refusal.value)
    assert ("stream ends" in str(refusal.value)) == (vector.kind == "message" and "cut-short" in vector.name)


@pytest.mark.parametrize("release", RELEASES)
def test_every_message_and_config_file_has_a_vector(release):
    own = golden.vectors(release)
    assert {v.meaning["message"] for v in own if v.kind == "message" and v.meaning} == {
        layout.name for layout in RELEASES[release].layouts
    }
    assert {part for v in own if v.kind == "config" for part in v.files} == {
        "socket",
        *RELEASES[release].config.files,
    }
    assert len({v.name for v in own}) == len(own)


def pack(code, values):
    flat = np.ravel(values).tolist()
    return struct.pack(f"<{len(flat)}{code}", *flat)


def floats(fields, *names):
    return b"".join(pack("f", array) for name in names for array in fields[name])


@each("message")
def test_struct_builds_the_same_message(vector):
    name, f = vector.meaning["message"], vector.meaning["fields"]
    old = vector.release == "5.5"
    version = b"" if old or name not in ("Experience", "TrainedNetwork") else pack("i", f["version"])
    if name == "ConfigMessage":
        data = b"\1" + pack("i", len(f["json"].encode())) + f["json"].encode()
    elif name.endswith("Network"):
        signal = b"\4" if name == "InitialNetwork" else b"\3"
        data = signal + pack("i", f["network_id"]) + version + bytes.fromhex(f["snapshot"])
    elif name.endswith("Experience"):
        episodes = pack("i", [f["episode_count"], f["step_count"], *f["starts"], *f["lengths"]])
        if name == "ShortExperience":
            data = b"\2" + episodes + floats(f, "observations", "actions")
        else:
            data = b"\2" + version + pack("i", f["buffer_id"]) + episodes + bytes(f["completion_modes"] or [])
            data += floats(f, "final_observations", "final_memory_states", "observations", "actions")
            data += floats(f, *([] if old else ["action_modifiers"]), "memory_states", "rewards")
    else:
        data = {"Complete": b"\5", "Stop": b"\6", "Ping": b"\7"}[name]
    assert data == vector.files["message"]
    assert vector.sender == ("trainer" if data[0] in (3, 5, 7) else "engine")


@each("shared-memory")
def test_struct_finds_the_same_in_shared_memory(vector):
    files, f = vector.files, vector.meaning["fields"]
    words = struct.unpack("<10i", files["controls"])
    assert dict(zip(CONTROLS.split(), words, strict=True)) == vector.meaning["controls"]
    names = json.loads(files["whole"])["SharedMemory"] if "whole" in files else json.loads(files["regions"])
    if "snapshot" in f:
        assert files[names["NetworkGuids"][words[8]]["Guid"]].hex() == f["snapshot"]
        return
    assert (words[0], words[1], words[9]) == (f["episode_count"], f["step_count"], f["buffer_id"])
    regions = names["ReplayBuffers"][0]
    for field, rows in f.items():
        if isinstance(rows, list):
            word = field.title().replace("_", "")
            if word in STREAMS:
                guid, code, rows, most = regions[f"{word}Guids"][0], "f", rows[0], 4
            elif word.startswith("Final"):
                guid, code, rows, most = regions[f"Episode{word}Guids"][0], "f", rows[0], 3
            else:
                guid, code, most = regions[f"Episode{word}Guid"], "B" if "Modes" in word else "i", 3
            assert files[guid].startswith(pack(code, rows))
            assert len(files[guid]) == most * len(pack(code, rows[0]))


@each("snapshot")
def test_struct_builds_the_same_snapshot(vector):
    meaning, f = vector.meaning, vector.meaning["fields"]
    model = pack("I", [0x0BA51C01, 1])
    if meaning["kind"] == "Copy":
        model += pack("I", [12, f["Size"]])
    else:
        model += pack("I", [4, f["InputSize"], f["OutputSize"]])
        for name in ("Biases", "Weights"):
            model += bytes(-len(model) % 64) + pack("f", f[name])
    sizes = [meaning["input_size"], meaning["output_size"], meaning["compatibility_hash"], len(model)]
    assert pack("I", [0x1E9B0C80, 1, *sizes]) + model == vector.files["snapshot"]


@each("config")
def test_a_config_is_in_the_engines_encoding(vector):
    for part, data in vector.files.items():
        utf16 = vector.name == "files-utf16" and part in ("trainer", "whole")
        assert data.startswith(b"\xff\xfe{\0" if utf16 else b"{")
        document = json.loads(data)
        if "Networks" in document:
            networks = [{"name": n["Name"], "size": n["MaxByteNum"]} for n in document["Networks"]]
            assert networks == vector.meaning["networks"]
            assert ("ActionModifiers" in document["ReplayBuffers"][0]) == (vector.release != "5.5")
