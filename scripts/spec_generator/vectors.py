"""The golden vectors. A meaning is written from the values that went in, never from decoding the bytes."""

import json
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lakit import codec
from lakit.codec import Config, Control, Method, Release, stored, wire
from lakit.codec.config import Teams
from lakit.codec.config_json import build_config, build_config_file, config_document, config_file_documents
from lakit.codec.describe.export import format_json
from lakit.codec.regions import regions_document, write_experience
from lakit.codec.stream import encode_fields
from lakit.codec.words import NO_ID, Signal
from lakit.spec.golden import FORMAT
from spec_generator import samples

Entry = dict[str, Any]


def vector_files() -> dict[str, bytes]:
    """Everything in spec/vectors. Equal bytes are stored once, under the name of their first use."""
    paths: dict[bytes, str] = {}
    files = {}
    for name, release in codec.RELEASES.items():
        entries = [*_configs(release), *_snapshots(), *_messages(release), *_shared_memory(release)]
        entries += [*_stored(release), _teams(release)]
        for entry in entries:
            for number, (part, data) in enumerate(entry["files"].items()):
                label = part if part.isalpha() else f"region-{number}"
                suffix = "" if label == entry["kind"] or len(entry["files"]) == 1 else f"-{label}"
                entry["files"][part] = paths.setdefault(data, f"{name}/{entry['name']}{suffix}.bin")
        files[f"{name}.json"] = format_json({"format": FORMAT, "release": name, "vectors": entries}).encode()
    index = {"format": FORMAT, "releases": {name: f"{name}.json" for name in codec.RELEASES}}
    return {"index.json": format_json(index).encode(), **files} | {path: data for data, path in paths.items()}


def _entry(kind: str, name: str, description: str, files: dict[str, bytes], **rest: Any) -> Entry:
    return {"name": name, "kind": kind, "description": description, "files": dict(files), **rest}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value.hex() if isinstance(value, bytes) else value


def _config_meaning(config: Config) -> Entry:
    streams = ("observations", "actions", "action_modifiers", "memory_states", "rewards")
    return {
        "release": config.release.name,
        "method": config.method.value,
        "device": config.options.device,
        "memory_size": config.memory_size,
        "networks": [{"name": network.name, "size": network.size} for network in config.networks],
        "replay_buffers": [
            {"max_episodes": buffer.max_episodes, "max_steps": buffer.max_steps}
            | {name: [stream.width for stream in getattr(buffer, name)] for name in streams}
            for buffer in config.replay_buffers
        ],
    }


def _config_files(
    config: Config, folder: str = "C:/Game", newline: str = "\r\n", platform: str = samples.PLATFORM
) -> dict[str, bytes]:
    names = regions_document(config, samples.regions(config, platform), platform)
    documents = config_file_documents(config, names, folder)
    return {part: build_config_file(document, newline) for part, document in documents.items()}


def _configs(release: Release) -> Iterator[Entry]:
    ppo, cloning = samples.config(release), samples.config(release, Method.CLONING)
    accented = replace(ppo, networks=(replace(ppo.networks[0], name="Piloté"), *ppo.networks[1:]))
    for name, description, config, newline in (
        ("ppo", "The JSON of a config message.", ppo, "\n"),
        ("cloning", "Behaviour cloning: three networks, and no memory stream.", cloning, "\n"),
        ("two-buffers", "Two buffers, and two streams in one list.", samples.two_buffers(release), "\n"),
        ("accent", "Windows line ends, and a name outside ASCII in UTF-8.", accented, "\r\n"),
    ):
        files = {"socket": build_config(config, newline)}
        yield _entry("config", f"config-{name}", description, files, meaning=_config_meaning(config))
    if Method.FLOW in release.methods:
        flow = samples.config(release, Method.FLOW)
        files, meaning = {"socket": build_config(flow)}, _config_meaning(flow)
        yield _entry("config", "config-flow", "Flow matching, with chunks of two.", files, meaning=meaning)
    for name, description, config, folder, newline, platform in (
        ("ascii", "Shared-memory files on Windows.", ppo, "C:/Game", "\r\n", "win32"),
        ("utf16", "An accent in the path makes its file UTF-16.", ppo, "C:/Zoé", "\r\n", "win32"),
        ("cloning", "No completion modes: their GUID is zeros.", cloning, "C:/Game", "\r\n", "win32"),
        ("macos", "The short region names of macOS.", ppo, "/Game", "\n", "darwin"),
    ):
        if platform != "darwin" or "whole" not in release.config.files:  # 5.5 has no shared memory there
            names = [region.name for region in samples.regions(config, platform) if region.name]
            meaning = _config_meaning(config) | {"temp_directory": folder, "regions": names}
            files = _config_files(config, folder, newline, platform)
            yield _entry("config", f"files-{name}", description, files, meaning=meaning)

    text = json.dumps(config_document(ppo), separators=(",", ":"))
    old = '{"TaskName":"Training","TrainerMethod":"PPO","PolicyNetworkByteNum":376}'
    for name, description, where, damaged in (
        ("cut-short", "The JSON ends early.", "JSON", text[:40]),
        ("5.4", "The flat config of 5.4.", "5.4", old),
        ("no-size", "A network has no size.", "MaxByteNum", text.replace("MaxByteNum", "Bytes", 1)),
        ("negative", "A negative bound.", "MaxStepNum", text.replace('"MaxStepNum":4', '"MaxStepNum":-4')),
        ("sizes", "A node's size is not its contents'.", "VectorSize", text.replace('"Num":3', '"Num":9')),
    ):
        yield _entry("config", f"bad-config-{name}", description, {"socket": damaged.encode()}, error=where)


def _snapshots() -> Iterator[Entry]:
    for role in ("critic", "encoder"):
        layer = samples.LAYERS[role]
        meaning = {
            "input_size": layer.input_size,
            "output_size": layer.output_size,
            "compatibility_hash": samples.HASH,
            "kind": layer.kind.name,
            "fields": {name: _plain(value) for name, value in layer.fields.items()},
        }
        files = {"snapshot": samples.SNAPSHOTS[role]}
        yield _entry("snapshot", f"snapshot-{role}", f"One {layer.kind.name} layer.", files, meaning=meaning)
    good = samples.SNAPSHOTS["critic"]
    for name, description, where, data in (
        ("magic", "The first byte is wrong.", "magic", b"\0" + good[1:]),
        ("kind", "There is no layer kind 99.", "kind", good[:32] + struct.pack("<I", 99) + good[36:]),
        ("cut-short", "The last weight is missing.", "Weights", good[:-4]),
    ):
        yield _entry("snapshot", f"bad-snapshot-{name}", description, {"snapshot": data}, error=where)


def _fields(message: codec.Message, release: Release) -> Entry:
    return {name: _plain(value) for name, value in release.layout(type(message)).unpack(message).items()}


def _meaning(message: codec.Message, release: Release) -> Entry:
    text = {"json": message.json.decode()} if isinstance(message, codec.ConfigMessage) else {}
    return {"message": type(message).__name__, "fields": _fields(message, release) | text}


def _messages(release: Release) -> Iterator[Entry]:
    ppo, cloning = samples.config(release), samples.config(release, Method.CLONING)
    two, batch = samples.two_buffers(release), samples.experience(ppo)
    opening = codec.ConfigMessage(build_config(ppo))
    initial = codec.InitialNetwork(2, samples.SNAPSHOTS["encoder"])
    trained = codec.TrainedNetwork(2, samples.SNAPSHOTS["encoder"], 7)

    def entry(
        name: str, description: str, message: Any, config: Config | None, data: bytes, **rest: Any
    ) -> Entry:
        files = {"message": data} | ({"config": build_config(config)} if config else {})
        sender = release.layout(type(message)).sender.value
        return _entry("message", name, description, files, sender=sender, **rest)

    for name, description, message, config in (
        ("config-message", "The first message.", opening, None),
        ("initial-network", "The encoder, from the engine.", initial, ppo),
        ("experience", "Two episodes. The floats are unaligned.", batch, ppo),
        ("experience-full", "Both counts at their bounds.", samples.experience(ppo, 0, (1, 2, 1)), ppo),
        ("experience-second-buffer", "Two streams, and arrays of no bytes.", samples.experience(two, 1), two),
        ("experience-cloning", "Only observations and actions.", samples.experience(cloning), cloning),
        (
            "short-experience",
            "The reader must be told of this form.",
            codec.ShortExperience(**vars(batch)),
            ppo,
        ),
        ("stop", "One byte.", codec.Stop(), ppo),
        ("trained-network", "The encoder, from the trainer.", trained, ppo),
        ("complete", "One byte.", codec.Complete(), ppo),
        ("ping", "One byte.", codec.Ping(), ppo),
    ):
        data = b"".join(codec.encode(message, config, release))
        yield entry(name, description, message, config, data, meaning=_meaning(message, release))

    # A damaged message ends with the field at fault: a reader has to refuse it without waiting for more.
    for name, description, message, config, where, data in (
        ("signal-zero", "Signal 0 is never sent.", initial, ppo, "signal", b"\0"),
        ("signal-unknown", "There is no signal 200.", trained, ppo, "signal", b"\xc8"),
        ("signal-direction", "Only a trainer pings.", initial, ppo, "signal", bytes([Signal.RecvPing])),
        (
            "no-config",
            "Only a config can size a network.",
            initial,
            None,
            "signal",
            bytes([Signal.SendNetwork]),
        ),
        ("config-length", "A negative length.", opening, None, "length", struct.pack("<i", -1)),
        ("initial-id", "The id one past the last.", initial, ppo, "network_id", struct.pack("<i", 4)),
        ("trained-id", "A negative id.", trained, ppo, "network_id", struct.pack("<i", -1)),
        ("buffer-id", "No such buffer.", batch, ppo, "buffer_id", struct.pack("<i", 1)),
        ("episode-count", "A negative count.", batch, ppo, "episode_count", struct.pack("<i", -1)),
        ("step-count", "One step more than MaxStepNum.", batch, ppo, "step_count", struct.pack("<i", 5)),
        ("experience-cut-short", "The stream ends inside an array.", batch, ppo, "lengths", b"\2\0"),
        ("network-cut-short", "The stream ends inside a snapshot.", trained, ppo, "snapshot", b"\x80"),
    ):
        pieces = dict(encode_fields(message, ppo))
        before = b"".join(list(pieces.values())[: list(pieces).index(where)])
        yield entry(f"bad-{name}", description, message, config, before + data, error=where)


def _shared_memory(release: Release) -> Iterator[Entry]:
    config = samples.config(release)
    regions, batch = samples.regions(config), samples.experience(config)
    # Rows past the counts hold what an earlier buffer left, which is 99 here.
    arrays = {region: np.full(region.slot.shape, 99, region.slot.dtype) for region in regions}
    for region, role in zip(regions.networks.values(), config.roles, strict=True):
        arrays[region] = np.frombuffer(samples.SNAPSHOTS[role], np.uint8)
    rest = {Control.ConfigSignal: 1, Control.NetworkId: NO_ID, Control.ReplayBufferId: NO_ID}
    ready = rest | {Control.ExperienceSignal: 1} | write_experience(config, regions, arrays.get, batch)
    offered = rest | {Control.NetworkSignal: 1, Control.NetworkId: 2}
    memory = {region.name: array.tobytes() for region, array in arrays.items()}

    def words(controls: dict[Control, int]) -> dict[str, int]:
        return {control.name: controls.get(control, 0) for control in release.controls}

    def entry(name: str, description: str, controls: dict[Control, int], **rest: Any) -> Entry:
        files = _config_files(config) | {"controls": release.controls_layout.build(words(controls))} | memory
        return _entry("shared-memory", name, description, files, **rest)

    for name, description, controls, message in (
        ("experience", "A buffer waits for the trainer.", ready, batch),
        (
            "network",
            "The encoder waits for the engine.",
            offered,
            codec.TrainedNetwork(2, samples.SNAPSHOTS["encoder"]),
        ),
    ):
        fields = {field: value for field, value in _fields(message, release).items() if field != "version"}
        meaning = {"controls": words(controls), "message": type(message).__name__, "fields": fields}
        yield entry(f"memory-{name}", description, controls, meaning=meaning)
    for name, description, control, value in (
        ("step-count", "More steps than the regions hold.", Control.ExperienceStepNum, 5),
        ("buffer-id", "The signal is up, but no buffer is named.", Control.ReplayBufferId, -1),
    ):
        yield entry(f"bad-memory-{name}", description, ready | {control: value}, error=control.name)


def _teams(release: Release) -> Entry:
    first, two = samples.config(release), samples.two_buffers(release)
    # The second team's buffers are wider, so that a reader cannot get by with the first config.
    wider = replace(first.replay_buffers[0], observations=two.replay_buffers[1].observations)
    second = replace(first, replay_buffers=(wider,)).numbered_from(4, 1)
    teams = Teams((first, second))

    def networks(config: Config, kind: Any, *version: int) -> list[codec.Message]:
        pairs = zip(config.network_ids, config.roles, strict=True)
        return [kind(network_id, samples.SNAPSHOTS[role], *version) for network_id, role in pairs]

    def opening(config: Config) -> list[codec.Message]:
        return [codec.ConfigMessage(build_config(config)), *networks(config, codec.InitialNetwork)]

    buffers = replace(samples.experience(first), version=-1), samples.experience(second, 1)
    sent = {
        "sent": [*opening(first), buffers[0], *opening(second), buffers[1], codec.Stop()],
        "answered": networks(first, codec.TrainedNetwork, 7) + networks(second, codec.TrainedNetwork, 0),
    }
    own = samples.regions(second, first=100)
    listed = regions_document(teams, samples.regions(first) | own, samples.PLATFORM)
    files = {
        party: b"".join(piece for message in messages for piece in codec.encode(message, teams))
        for party, messages in sent.items()
    } | {part: build_config_file(d) for part, d in config_file_documents(second, listed, "C:/Game").items()}
    meaning = {
        party: [_meaning(message, release) for message in messages] for party, messages in sent.items()
    }
    regions = [region.name for region in own if region.name]
    description = "A second team begins after the first exchange, and echoes the first team's version."
    return _entry("teams", "teams", description, files, meaning={**meaning, "regions": regions})


def _stored(release: Release) -> Iterator[Entry]:
    config = samples.config(release, Method.CLONING)
    batch = samples.experience(config)
    records = [
        stored.Record(batch.observations[0][rows], batch.actions[0][rows], samples.HASH, 22)
        for rows in (slice(0, 2), slice(2, 3))
    ]
    data = b"".join(stored.build_records(records))
    meaning = {"records": [{name: _plain(value) for name, value in vars(r).items()} for r in records]}
    yield _entry("record", "record", "A .record file of two episodes.", {"record": data}, meaning=meaning)
    yield _entry("record", "bad-record", "The last action is cut.", {"record": data[:-1]}, error="actions")
    if release.config.export_files:
        data = b"".join(stored.build_replay_file(batch, config))
        files = {"config": build_config(config), "buffer": data}
        meaning = {name: _plain(getattr(batch, name)) for name in wire.fields_of(stored.REPLAY_FILE)}
        yield _entry("replay-file", "replay-file", "An export's replay buffer.", files, meaning=meaning)
        files["buffer"] = data[:-1]
        yield _entry("replay-file", "bad-replay-file", "The last action is cut.", files, error="actions")
