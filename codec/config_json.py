"""Converts between a `Config` and the JSON of each release."""

import codecs
import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from lakit.codec.config import Config, NetworkEntry, ReplayBufferEntry, SchemaEntry, experience_size
from lakit.codec.errors import DEFAULT_LIMITS, LimitError, Limits, ProtocolError, ReleaseError
from lakit.codec.keys import (
    EMBED_KEY,
    MEMORY_KEY,
    MODELS,
    SETTINGS,
    Model,
    PolicySettings,
    PPOSettings,
    RunOptions,
    Settings,
    expect,
    key_path,
    keys_of,
    load_json,
    member,
    read_object,
    walk_json,
    write_object,
)
from lakit.codec.releases import UE_5_5, UE_5_6, UE_5_7, UE_5_8, Release
from lakit.codec.schemas.actions import parse_action_schema
from lakit.codec.schemas.nodes import schema_to_json
from lakit.codec.schemas.observations import parse_observation_schema
from lakit.codec.text import quoted
from lakit.codec.words import Method

S = TypeVar("S")
Entry = TypeVar("Entry", NetworkEntry, ReplayBufferEntry)
Document = dict[str, Any]
Source = bytes | bytearray | memoryview | str

TRAINER_KEY = "TrainerSettings"
REGIONS_KEY = "SharedMemory"
FLAT_KEYS = (
    *(name for name in keys_of(PPOSettings) if name != "IterationsPerSnapshot"),
    "Device",
    "UseTensorBoard",
)
"""The settings and options that the engine writes in a flat trainer config."""


def parse_config(data: Source, limits: Limits = DEFAULT_LIMITS, release: Release | None = None) -> Config:
    """Read a socket config, a 5.5 file, a data-config.json or the merged form that the stock trainer saves.

    The release is worked out from the config's shape unless it is given.
    """
    return read_config(parse_document(data, limits), limits, release)


def parse_config_files(
    contents: Sequence[Source], limits: Limits = DEFAULT_LIMITS, release: Release | None = None
) -> Config:
    """Read the config files of shared memory or of an export, in any order, as one config."""
    merged: Document = {}
    for content in contents:
        document = parse_document(content, limits)
        if "NetworkGuids" in document:
            merged[REGIONS_KEY] = document
        elif "TrainerMethod" in document and not document.keys() & {"Networks", "PolicyNetworkByteNum"}:
            merged[TRAINER_KEY] = document
        else:
            merged.update(document)
    return read_config(merged, limits, release)


def parse_document(data: Source, limits: Limits = DEFAULT_LIMITS) -> Document:
    if len(data) > limits.config_bytes:
        raise LimitError(f"the config has {len(data)} bytes, above the limit of {limits.config_bytes}")
    text = data.removeprefix("\ufeff") if isinstance(data, str) else bytes(data)
    return expect(load_json(text, "the config", strict=False), dict, "the top of the config")


def read_config(
    document: Document, limits: Limits = DEFAULT_LIMITS, release: Release | None = None
) -> Config:
    release = release or detect_release(document)
    trainer, path = _trainer_config(document, release.config.trainer_key or TRAINER_KEY)
    method = _method(document, trainer, path)
    settings, options = read_settings(trainer, method, path)
    schemas = member(document, "Schemas", dict)

    def optional(name: str, kind: type[S]) -> S | None:
        return member(trainer, name, kind, path) if name in trainer else None

    config = Config(
        networks=_entries(document, "Networks", NetworkEntry),
        replay_buffers=_entries(document, "ReplayBuffers", ReplayBufferEntry),
        observation_schemas=_schemas(schemas, "Observations", parse_observation_schema, limits),
        action_schemas=_schemas(schemas, "Actions", parse_action_schema, limits),
        settings=settings,
        options=options,
        release=release,
        timestamp=optional("TimeStamp", str) or "",
        memory_state_num=optional(MEMORY_KEY, int),
        temp_directory=optional(release.config.directory_key, str),
        has_trainer_config="TrainerMethod" in trainer,
        document=document,
        model=_model(document, method),
        flat=is_flat(trainer),
    )
    _check_limits(config, limits)
    return config


def read_settings(trainer: Document, method: Method, path: str = "") -> tuple[Settings, RunOptions]:
    """The settings and options in a trainer config, wherever its release or its flat form puts them.

    A data config on its own names no method, and gets the defaults.
    """
    key, kind = SETTINGS[method]
    if is_flat(trainer):
        node, place = trainer, path
    elif key in trainer or "TrainerMethod" in trainer:
        node, place = member(trainer, key, dict, path), key_path(path, key)
    else:
        node, place = {}, ""
    return read_object(kind, node, place), read_object(RunOptions, node | trainer, path)


def is_flat(trainer: Mapping[str, Any]) -> bool:
    """Whether a trainer config holds PPO's settings itself, as `PPOTrainer::Train` sends them."""
    return (
        trainer.get("TrainerMethod") == Method.PPO
        and "PPOSettings" not in trainer
        and not trainer.keys().isdisjoint(keys_of(PPOSettings))
    )


def detect_release(document: Mapping[str, Any]) -> Release:
    """The release that writes a config of this shape.

    A PPO config of 5.8 reads as 5.7 unless its schemas show otherwise, and so does a flat config of 5.6.
    All three have the same messages.
    """
    if "Networks" not in document:
        if "PolicyNetworkByteNum" in document:
            raise ReleaseError(
                "this config is from engine 5.4, whose protocol lakit does not speak; it needs 5.5 or later"
            )
        if "ReplayBuffers" in document and "Schemas" in document:
            wanted = "give data-config.json too, or with an export of 5.8 model-config.json"
            raise ProtocolError(f"the key Networks is missing: {wanted}")
        if document.keys() & {"TrainerMethod", "NetworkGuids", TRAINER_KEY, REGIONS_KEY}:
            raise ProtocolError(
                "the key Networks is missing: if this is one of three config files, give data-config.json too"
            )
        raise _unknown("it has no Networks")
    trainer, path = _trainer_config(document, TRAINER_KEY)
    buffers = member(document, "ReplayBuffers", list)
    # 5.5 has no masks. With no buffer to show that, the place of the trainer config tells.
    is_5_5 = "ActionModifiers" not in expect(buffers[0], dict, "ReplayBuffers[0]") if buffers else not path
    if is_5_5:
        if path or "TrainerMethod" not in document:
            raise _unknown("its replay buffer has no ActionModifiers, yet TrainerMethod is not at the top")
        return UE_5_5
    method = _method(document, trainer, path)
    if path or "TrainerMethod" in trainer:
        member(trainer, "TrainerMethod", str, path)
        settings = trainer.get(SETTINGS[method][0])
        if isinstance(settings, dict) and "Device" in settings:
            return UE_5_6
        if "Device" not in trainer:
            raise _unknown("it has no Device, either in the trainer config or in its settings")
    if EMBED_KEY in trainer or method is Method.FLOW or "PolicySettings" in document:
        return UE_5_8
    return UE_5_8 if any(_is_node_of_5_8(node) for node, _ in walk_json(document.get("Schemas"))) else UE_5_7


def _is_node_of_5_8(node: object) -> bool:
    if not isinstance(node, dict) or not isinstance(node.get("Type"), str):
        return False
    is_new_type = node["Type"] in UE_5_8.schema_types - UE_5_7.schema_types
    return is_new_type or "Normalization" in node or "EncodingDepth" in node


def _unknown(reason: str) -> ReleaseError:
    return ReleaseError(f"this config is from an unknown engine release, not 5.5 to 5.8: {reason}")


def _trainer_config(document: Mapping[str, Any], key: str) -> tuple[Document, str]:
    """The trainer config, and its path, which is empty if its keys stand at the top."""
    return (member(document, key, dict), key) if key in document else (dict(document), "")


def _model(document: Document, method: Method) -> Model | None:
    if method not in MODELS:
        return None
    key, kind = MODELS[method]
    return read_object(kind, document.get(key, {}), key) if key in document or method is Method.FLOW else None


def _method(document: Mapping[str, Any], trainer: Document, path: str) -> Method:
    """The value of TrainerMethod. Without a trainer config, the model config tells the method."""
    if "TrainerMethod" not in trainer:
        return next((method for method, (key, _) in MODELS.items() if key in document), Method.PPO)
    if (name := member(trainer, "TrainerMethod", str, path)) not in list(Method):
        problem = f"{quoted(name)} is not {' or '.join(Method)}"
        raise ProtocolError(problem, path=key_path(path, "TrainerMethod"))
    return Method(name)


def _entries(document: Document, name: str, kind: type[Entry]) -> tuple[Entry, ...]:
    entries = [read_object(kind, node, f"{name}[{i}]") for i, node in enumerate(member(document, name, list))]
    entries.sort(key=lambda entry: entry.id)
    ids = [entry.id for entry in entries]
    if ids and ids != list(range(ids[0], ids[0] + len(ids))):  # a later team's do not start at 0
        raise ProtocolError(f"the ids are {quoted(ids)}, but must count up by one", path=name)
    return tuple(entries)


def _schemas(
    schemas: Document, name: str, parse: Callable[[Any, Limits, str], S], limits: Limits
) -> tuple[SchemaEntry[S], ...]:
    entries = []
    for i, node in enumerate(member(schemas, name, list, "Schemas")):
        path = f"Schemas.{name}[{i}]"
        node = expect(node, dict, path)
        schema = parse(member(node, "Schema", dict, path), limits, f"{path}.Schema")
        entries.append(SchemaEntry(member(node, "Id", int, path), member(node, "Name", str, path), schema))
    return tuple(entries)


def _check_limits(config: Config, limits: Limits) -> None:
    """Every later count is bounded by the config, so bounding the config bounds them all."""
    for network in config.networks:
        if network.size > limits.snapshot_bytes:
            problem = f"a snapshot of {network.size} bytes is above the limit of {limits.snapshot_bytes}"
            raise LimitError(problem, path=f"Networks[{network.id}].MaxByteNum")
    for buffer in config.replay_buffers:
        size = experience_size(config, buffer.max_episodes, buffer.max_steps, buffer.id)
        if size > limits.buffer_bytes:
            problem = f"a full buffer has {size} bytes, above the limit of {limits.buffer_bytes}"
            raise LimitError(problem, path=f"ReplayBuffers[{buffer.id}]")


def build_config(config: Config, newline: str = "\n") -> bytes:
    """The JSON of the socket's config message."""
    return format_document(config_document(config), newline).encode(errors="surrogatepass")


def config_document(config: Config) -> Document:
    """The object that the socket's config message holds."""
    shape, trainer = config.release.config, _trainer_document(config)
    placed = {shape.trainer_key: trainer} if shape.trainer_key else trainer
    return {**shape.constants, **_data_document(config), **placed}


def config_file_documents(config: Config, regions: Document, temp_directory: str) -> dict[str, Document]:
    """The object in each shared-memory config file, under the keys of `release.config.files`."""
    shape = config.release.config
    data = {**shape.constants, **_data_document(config)}
    trainer = _trainer_document(config) | {shape.directory_key: temp_directory}
    trainer |= shape.shared_memory_constants
    if "whole" in shape.files:
        return {"whole": {**data, **trainer, REGIONS_KEY: {"ProcessNum": 1, **regions}}}
    return {"data": data, "trainer": trainer, "regions": regions}


def export_documents(config: Config, temp_directory: str) -> dict[str, Document]:
    """The object in each JSON file of an export, under the keys of `release.config.export_files`."""
    shape, data = config.release.config, _data_document(config)
    documents = {"trainer": {**_trainer_document(config), shape.directory_key: temp_directory}, "data": data}
    if "model" in shape.export_files:
        documents["model"] = {key: data.pop(key) for key in ("Networks", *_model_settings(config))}
    return documents


def build_config_file(document: Mapping[str, Any], newline: str = "\n") -> bytes:
    """A file as the engine saves it: ASCII if that will do, otherwise UTF-16 with a byte-order mark."""
    text = format_document(document, newline)
    return (
        text.encode() if text.isascii() else codecs.BOM_UTF16_LE + text.encode("utf-16-le", "surrogatepass")
    )


def format_document(node: object, newline: str = "\n") -> str:
    """Tabs, unescaped non-ASCII, and every number as %.17g, like the engine's writer."""
    inner = newline + "\t"
    if isinstance(node, Mapping) and node:
        members = (f"{format_document(k)}: {format_document(v, inner)}" for k, v in node.items())
        return "{" + inner + f",{inner}".join(members) + newline + "}"
    if isinstance(node, list) and node:
        return "[" + inner + f",{inner}".join(format_document(v, inner) for v in node) + newline + "]"
    # A key that is passed through unread can hold 1e999, and %g spells that in a way that nothing reads.
    if isinstance(node, float) and math.isfinite(node):
        return f"{node:.17g}"
    return json.dumps(node, ensure_ascii=False)


def _data_document(config: Config) -> Document:
    """The keys of the data config, followed by those of the model config if there is one."""
    absent, extra_keys = config.absent_keys, config.release.extra_node_keys.items()

    def schemas(side: str, entries: Sequence[SchemaEntry[Any]]) -> list[Document]:
        later = {key for (owner, _), keys in extra_keys if owner == side for key in keys}
        write = functools.partial(schema_to_json, modifier_sizes="ModifierSize" not in absent, later=later)
        return [{"Id": entry.id, "Name": entry.name, "Schema": write(entry.schema)} for entry in entries]

    networks = {"Networks": [write_object(network, absent) for network in config.networks]}
    data = {
        "ReplayBuffers": [write_object(buffer, absent) for buffer in config.replay_buffers],
        "Schemas": {
            "Observations": schemas("Observations", config.observation_schemas),
            "Actions": schemas("Actions", config.action_schemas),
        },
    }
    model = _model_settings(config)
    return {**data, **networks, **model} if model else {**networks, **data}


def _model_settings(config: Config) -> Document:
    model = config.model
    if config.method is Method.CLONING and config.memory_state_num is not None:  # from another release
        memory = config.memory_state_num
        usual = PolicySettings(memory_cell=config.release.usual_cell(memory).value)
        model = replace(model if isinstance(model, PolicySettings) else usual, memory_state_size=memory)
    if model is None or (key := MODELS[config.method][0]) in config.absent_keys:
        return {}
    return {key: write_object(model)}


def _trainer_document(config: Config) -> Document:
    absent = config.absent_keys
    settings, options = write_object(config.settings, absent), write_object(config.options, absent)
    if config.flat and config.method is Method.PPO and config.release.config.has_flat_form:
        # A setting that the flat form lacks is written only if a user has changed it, so that it is not lost.
        defaults = write_object(PPOSettings()) | write_object(RunOptions())
        values = {k: v for k, v in (settings | options).items() if k in FLAT_KEYS or v != defaults[k]}
        return {"TaskName": "Training", "TrainerMethod": "PPO", "TimeStamp": config.timestamp, **values}
    trainer: Document = {
        "TrainerMethod": config.method.value,
        "TimeStamp": config.timestamp,
        SETTINGS[config.method][0]: settings,
    }
    if EMBED_KEY in options:
        trainer[EMBED_KEY] = options.pop(EMBED_KEY)
    (settings if config.release.config.options_in_settings else trainer).update(options)
    memory = config.memory_size if isinstance(config.model, PolicySettings) else config.memory_state_num
    if memory is not None and MEMORY_KEY not in absent:
        trainer[MEMORY_KEY] = memory
    return trainer
