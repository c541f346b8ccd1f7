"""Turns a release's layouts and tables into an export: plain JSON data that describes its protocol."""

import json
import typing
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, asdict, replace
from typing import Any

from lakit.codec import stored, wire
from lakit.codec.config import NetworkEntry, ReplayBufferEntry, standard_config
from lakit.codec.config_json import FLAT_KEYS, REGIONS_KEY, Document, config_document, config_file_documents
from lakit.codec.keys import MODELS, SETTINGS, Key, RunOptions, keys_of
from lakit.codec.order import ORDER
from lakit.codec.regions import plan_regions, regions_document
from lakit.codec.releases import ConfigShape, Release
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import ACTIVATIONS, Node, Normalization, json_key
from lakit.codec.snapshot import LayerKind, kinds
from lakit.codec.snapshot.files import (
    FORMAT_VERSION,
    KIND,
    MODEL_HEADER,
    MODEL_MAGIC,
    SNAPSHOT_HEADER,
    SNAPSHOT_MAGIC,
)
from lakit.codec.snapshot.kinds import schema_of
from lakit.codec.wire import Blob, Count, Experience, Field, Id, Scalar, Streams, Tensor
from lakit.codec.words import DEFAULT_HOST, DEFAULT_PORT, ROLES, CompletionMode, Method, Signal

FORMAT = 1
REVISION = 3
"""Counts the corrections of what lakit says about the stock releases. `spec diff` leaves those out."""
Export = dict[str, Any]
SOCKET_DOCUMENT = "socket"
"""The config message, among the documents. The others are the keys of `ConfigShape.files`."""

_STREAM_WIDTH = "VectorDimensionNum"
_LINE_WIDTH = 110
_JSON_TYPES: Mapping[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    dict: "object",
    list: "array",
    type(None): "null",
}
_NODE_CHOICES: Mapping[str, dict[str, Any]] = {
    "Normalization": {"choices": tuple(Normalization)},
    "ActivationFunction": {"choices": ACTIVATIONS},
}
_RECORDS: Mapping[str, type] = {
    "Networks": NetworkEntry,
    "ReplayBuffers": ReplayBufferEntry,
    **dict(SETTINGS.values()),
    **dict(MODELS.values()),
}


def describe(release: Release) -> Export:
    """Everything that a peer of this release has to agree with, in plain JSON types."""
    signals, messages = _messages(release)
    export = {
        "format": FORMAT,
        "revision": REVISION,
        "release": {"name": release.name, "base": release.base},
        "byte_order": "little",
        "default_address": {"host": DEFAULT_HOST, "port": DEFAULT_PORT},
        "signals": signals,
        "messages": messages,
        "completion_modes": {mode.name: mode for mode in CompletionMode},
        "networks": {method: ROLES[method] for method in release.methods},
        "order": {method: ORDER[method] for method in release.methods},
        "memory_cells": {cell: {} for cell in release.memory_cells},
        "controls": {word.name: index for index, word in enumerate(release.controls_layout.subcons)},
        "regions": _regions(release),
        "config_files": dict(release.config.files),
        "config_keys": _config_keys(release),
        "config_forms": {"flat": FLAT_KEYS} if release.config.has_flat_form else {},
        "schema_nodes": _schema_nodes(release),
        "export_files": dict(release.config.export_files),
        "stored": _stored(release),
        "snapshot": _snapshot(),
        "layer_kinds": {
            kind.name: _layer_kind(kind)
            for kind in (*LayerKind, *release.added_layer_kinds)
            if release.has_layer_kind(kind)
        },
        "launch": {
            "command_lines": dict(release.command_lines),
            "hook_arguments": release.hook_arguments,
            "work_folder": release.work_folder,
        },
        "timing": asdict(release.timing),
    }
    plain: Export = json.loads(json.dumps(export))  # enums and tuples become what a reader of the file sees
    return plain


def format_json(node: object) -> str:
    """ASCII JSON with each short object on one line, so that a line diff shows one field a line."""
    return _lines(node, "", 0) + "\n"


def _lines(node: object, indent: str, taken: int) -> str:
    flat, inner = json.dumps(node), indent + "  "
    if not node or not isinstance(node, dict | list) or len(inner) + taken + len(flat) <= _LINE_WIDTH:
        return flat
    if isinstance(node, dict):
        members = [f"{json.dumps(key)}: {_lines(value, inner, len(key) + 3)}" for key, value in node.items()]
    else:
        members = [_lines(value, inner, 0) for value in node]
    return f"{flat[0]}\n{inner}" + f",\n{inner}".join(members) + f"\n{indent}{flat[-1]}"


def _messages(release: Release) -> tuple[dict[str, int], dict[str, Any]]:
    stock_names = {layout.message: Signal(layout.signal).name for layout in wire.LAYOUTS}
    signals: dict[str, int] = {}
    messages = {}
    for layout in release.layouts:
        # A signal keeps its name when a fork renumbers it. One that a fork adds is named after its message.
        name = stock_names.get(layout.message, layout.name)
        if signals.get(name, layout.signal) != layout.signal:
            name = layout.name
        signals[name] = layout.signal
        fields = [_field(*entry) for entry in layout.fields.items()]
        messages[layout.name] = {"sender": layout.sender, "signal": name, "fields": fields}
        places = {"before": layout.before, "answers": layout.answers}
        messages[layout.name] |= {key: message.__name__ for key, message in places.items() if message}
    return dict(sorted(signals.items(), key=lambda entry: entry[1])), messages


def _field(name: str, field: Field) -> dict[str, Any]:
    shape: list[str | int] = []
    details: dict[str, Any] = {}
    if isinstance(field, Tensor):
        shape = [field.length]
        details = {"when": field.when, "region": field.region, "opaque": isinstance(field, Blob)}
    elif isinstance(field, Scalar):
        details = {
            "control": None if field.control is None else getattr(field.control, "name", field.control)
        }
    else:
        raise ValueError(f"{name} is a {type(field).__name__}; only a Scalar or a Tensor can be described")
    if isinstance(field, Streams):
        shape.append(_STREAM_WIDTH)
        details["each"] = field.of
    elif isinstance(field, stored.Matrix):
        shape.append(field.width)
    elif isinstance(field, stored.Same):
        details["value"] = field.value
    elif isinstance(field, Id):
        details["selects"] = field.among
    elif isinstance(field, Count):
        details |= {"most": field.most, "limit": field.limit}
    return {"name": name, "type": field.type, "shape": shape} | {k: v for k, v in details.items() if v}


def _regions(release: Release) -> dict[str, Any]:
    """Each region under the key that lists its name. A count in a shape gives way to its bound."""
    fields = [_field(*entry) for entry in release.layout(Experience).fields.items()]
    bounds = {field["name"]: field["most"] for field in fields if "most" in field}
    network = next(_field(*e) for e in wire.INITIAL_NETWORK.fields.items() if isinstance(e[1], Blob))
    return {
        field["region"]: {
            "holds": field["name"],
            "type": field["type"],
            "shape": [bounds.get(side, side) for side in field["shape"]],
        }
        | {key: field[key] for key in ("when", "each") if key in field}
        for field in [network | {"region": "NetworkGuids", "each": "Networks"}, *fields]
        if "region" in field
    }


def _stored(release: Release) -> dict[str, Any]:
    layouts = {"record_file": stored.RECORD_FILE, "record": stored.RECORD}
    layouts |= {"replay_file": stored.REPLAY_FILE} if release.config.export_files else {}
    return {
        name: [
            {key: value for key, value in _field(*entry).items() if key not in ("control", "region")}
            for entry in wire.fields_of(layout).items()
        ]
        for name, layout in layouts.items()
    }


def _snapshot() -> dict[str, Any]:
    def header(layout: Any, magic: int) -> list[dict[str, Any]]:
        constants = {"magic": {"value": magic}, "version": {"value": FORMAT_VERSION}}
        return [
            {"name": member.name, "type": f"u{8 * member.sizeof()}", **constants.get(member.name, {})}
            for member in layout.subcons
        ]

    return {
        "header": header(SNAPSHOT_HEADER, SNAPSHOT_MAGIC),
        "model_header": header(MODEL_HEADER, MODEL_MAGIC),
        "layer_header": [{"name": "kind", "type": _type_of(KIND), "alignment": KIND.alignment}],
    }


def _layer_kind(kind: LayerKind) -> dict[str, Any]:
    schema = schema_of(kind)
    return {
        "number": kind,
        "fields": [_layer_field(field) for field in schema.fields],
        "takes": schema.takes.text,
        "gives": schema.gives.text,
        "rules": [rule.text for rule in schema.rules],
    }


def _layer_field(field: kinds.Field | kinds.Child) -> dict[str, Any]:
    if isinstance(field, kinds.Child):
        node: dict[str, Any] = {"name": field.name, "type": "layer"}
        node["shape"] = [field.count.text] if field.count else []
        node |= {key: str(width) for key, width in (("takes", field.takes), ("gives", field.gives)) if width}
        return node | ({"chained": True} if field.chained else {})
    shape = [side.text for side in field.shape]
    node = {"name": field.name, "type": _type_of(field), "shape": shape, "alignment": field.alignment}
    if isinstance(field, kinds.Size):
        node |= {"least": field.least, "most": field.most}
    return node


def _type_of(field: kinds.Field) -> str:
    return f"{field.dtype.kind}{8 * field.dtype.itemsize}"


def _config_keys(release: Release) -> dict[str, Any]:
    """Each key of the config, as data.

    The config writer alone knows where a release puts a key. So this has it write every document for every
    method, and notes what comes out. The dataclasses add each key's type, default and bounds.

    A top-level key of the result keeps its name from release to release, and `places` gives its paths in each
    document. The keys inside it are under `keys`, and move with it.
    """
    values: dict[str, list[Any]] = defaultdict(list)
    methods: dict[str, set[Method]] = defaultdict(set)
    places: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for method in release.methods:
        for document, node in _documents(release, method).items():
            for name, path, value in _top_keys(release.config, document, node):
                values[name].append(value)
                methods[name].add(method)
                if path not in places[name][document]:
                    places[name][document].append(path)
    constants = {**release.config.constants, **release.config.shared_memory_constants}
    keys: dict[str, Any] = {}
    for name, samples in values.items():
        key = _key(name, samples, keys_of(RunOptions).get(name), _RECORDS.get(name))
        if len(methods[name]) == 1:
            key["method"] = methods[name].pop()
        elif len(methods[name]) < len(release.methods):
            key["methods"] = sorted(methods[name])
        if name in constants:
            key["default"] = constants[name]
        if samples[0] in list(Method):
            key["choices"] = list(release.methods)
        inner = {"keys": key.pop("keys")} if "keys" in key else {}
        keys[name] = key | {"places": places[name]} | inner
    for name, default in release.config.cloning_defaults.items():
        keys[SETTINGS[Method.CLONING][0]]["keys"].get(name, {})["default"] = default
    return keys


def _schema_nodes(release: Release) -> dict[str, Any]:
    """For each list of `Schemas`: the keys that all its nodes have, and the further keys of each `Type`."""

    def family(name: str, base: type[Node], types: Mapping[str, type[Node] | None]) -> dict[str, Any]:
        sizes = [key for key in map(json_key, base.SIZES) if key not in release.config.absent_keys]
        return {
            "common": {key: {"type": "integer"} for key in sizes},
            "types": {
                type_name: (_node_keys(kind) if kind else {})
                | {
                    key: {"type": _JSON_TYPES[hint], "optional": True} | _NODE_CHOICES.get(key, {})
                    for key, hint in release.extra_node_keys.get((name, type_name), {}).items()
                }
                for type_name, kind in types.items()
            },
        }

    seen = {name: observations.TYPES.get(name) for name in sorted(release.schema_types)}
    done = {
        name: kind for name, kind in sorted(actions.TYPES.items()) if name not in release.absent_action_types
    }
    return {
        "Observations": family("Observations", observations.ObservationSchema, seen),
        "Actions": family("Actions", actions.ActionSchema, done),
    }


def _node_keys(kind: type[Node]) -> dict[str, Any]:
    hints, keys = typing.get_type_hints(kind), {}
    for name in kind.wire_fields():
        hint, origin = hints[name], typing.get_origin(hints[name])
        if origin is Mapping:
            type_name = "named nodes"
        elif origin is Sequence:
            type_name = "strings"
        elif origin is None and issubclass(hint, Node):
            type_name = "node"
        else:
            type_name = " or ".join(_JSON_TYPES[option] for option in typing.get_args(hint) or (hint,))
        keys[json_key(name)] = {"type": type_name}
    return keys


def _documents(release: Release, method: Method) -> dict[str, Document]:
    seen, done, sizes = observations.Continuous(1), actions.Continuous(1), [1] * len(ROLES[method])
    config = standard_config(seen, done, sizes, memory_size=1, method=method, release=release)
    regions = regions_document(config, plan_regions(config, lambda: "name"))
    return {SOCKET_DOCUMENT: config_document(config), **config_file_documents(config, regions, "")}


def _top_keys(shape: ConfigShape, document: str, node: Document) -> Iterator[tuple[str, str, Any]]:
    """The lasting name, the path and the value of each key that a release can move about."""
    options = keys_of(RunOptions)
    for key, value in node.items():
        if document == "regions":
            yield f"{REGIONS_KEY}.{key}", key, value
        elif key in (REGIONS_KEY, shape.trainer_key):
            inside = _top_keys(
                replace(shape, trainer_key=None), "regions" if key == REGIONS_KEY else "", value
            )
            yield from ((name, f"{key}.{path}", inner) for name, path, inner in inside)
        elif key in dict(SETTINGS.values()):
            yield key, key, {name: inner for name, inner in value.items() if name not in options}
            yield from ((name, f"{key}.{name}", inner) for name, inner in value.items() if name in options)
        else:
            yield (ConfigShape.directory_key if key == shape.directory_key else key), key, value


def _key(name: str, samples: list[Any], declared: Key | None, record: type | None = None) -> dict[str, Any]:
    """One key, given every value that was written for it."""
    key: dict[str, Any] = {"type": _JSON_TYPES.get(type(samples[0]), "object")}
    if declared:
        record = declared.type if declared.is_list else None
        bounds = {"least": declared.least, "most": declared.most, "choices": declared.choices or None}
        if declared.default is not MISSING:
            key["default"] = declared.default
        key |= {word: bound for word, bound in bounds.items() if bound is not None}
    if key["type"] == "array":
        samples = [entry for sample in samples for entry in sample]
        if not samples:
            return key
        key["items"] = _JSON_TYPES.get(type(samples[0]), "object")
    if name == "Schema":
        return {"type": "node"}
    objects = [sample for sample in samples if isinstance(sample, dict)]
    if objects:
        known = keys_of(record) if record else {}
        key["keys"] = {
            inner: _key(inner, [o[inner] for o in objects if inner in o], known.get(inner))
            | ({} if all(inner in o for o in objects) else {"optional": True})
            for inner in dict.fromkeys(inner for o in objects for inner in o)
        }
    return key
