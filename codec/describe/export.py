"""Turns a release's layouts and tables into an export: plain JSON data that describes its protocol."""

import dataclasses
import json
from typing import Any

from lakit.codec import stored, wire
from lakit.codec.config_json import FLAT_KEYS
from lakit.codec.describe.keys import describe_keys, describe_nodes
from lakit.codec.fields import Blob, Count, Field, Id, Matrix, Same, Scalar, Streams, Tensor
from lakit.codec.order import ORDER
from lakit.codec.releases import Release
from lakit.codec.snapshot import LayerKind
from lakit.codec.snapshot import fields as layer_fields
from lakit.codec.snapshot.files import (
    FORMAT_VERSION,
    KIND,
    MODEL_HEADER,
    MODEL_MAGIC,
    SNAPSHOT_HEADER,
    SNAPSHOT_MAGIC,
)
from lakit.codec.snapshot.kinds import schema_of
from lakit.codec.wire import Experience
from lakit.codec.words import DEFAULT_HOST, DEFAULT_PORT, ROLES, CompletionMode, Signal

FORMAT = 1
REVISION = 3
"""Counts the corrections of what lakit says about the stock releases. `spec diff` leaves those out."""
Export = dict[str, Any]

_STREAM_WIDTH = "VectorDimensionNum"
_LINE_WIDTH = 110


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
        "config_keys": describe_keys(release),
        "config_forms": {"flat": FLAT_KEYS} if release.config.has_flat_form else {},
        "schema_nodes": describe_nodes(release),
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
        "timing": dataclasses.asdict(release.timing),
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
    elif isinstance(field, Matrix):
        shape.append(field.width)
    elif isinstance(field, Same):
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
            for entry in stored.fields_of(layout).items()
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


def _layer_field(field: layer_fields.Field | layer_fields.Child) -> dict[str, Any]:
    if isinstance(field, layer_fields.Child):
        node: dict[str, Any] = {"name": field.name, "type": "layer"}
        node["shape"] = [field.count.text] if field.count else []
        node |= {key: str(width) for key, width in (("takes", field.takes), ("gives", field.gives)) if width}
        return node | ({"chained": True} if field.chained else {})
    shape = [side.text for side in field.shape]
    node = {"name": field.name, "type": _type_of(field), "shape": shape, "alignment": field.alignment}
    if isinstance(field, layer_fields.Size):
        node |= {"least": field.least, "most": field.most}
    return node


def _type_of(field: layer_fields.Field) -> str:
    return f"{field.dtype.kind}{8 * field.dtype.itemsize}"
