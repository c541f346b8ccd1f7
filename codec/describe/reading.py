"""Reads a stored export, and checks everything in it that the diff's rules rely on."""

import json
import math
from importlib.resources import files
from typing import Any

from lakit.codec.describe.export import FORMAT, REVISION, Export, describe
from lakit.codec.errors import ProtocolError
from lakit.codec.keys import JSON_WORDS, key_path, load_json, walk_json
from lakit.codec.releases import DEFAULT_RELEASE, RELEASES
from lakit.codec.text import quoted

LARGEST_EXPORT = 4 << 20
_DEEPEST = 50
_MOST_FIELDS = 1000
_ABSENT = object()


# A shape is a type or a tuple of them, [the shape of each entry], or an object. There "*" stands for every
# member, and a name that ends in "?" may be absent.
_NUMBER = (int, float)
_FIELDS = [{"name": str, "type": str, "shape?": [(str, int)]}]
_KEY: dict[str, Any] = {
    "type": str,
    "least?": _NUMBER,
    "most?": _NUMBER,
    "choices?": list,
    "places?": {"*": [str]},
}
_KEY["keys?"] = {"*": _KEY}
_NODE_KEYS = {"*": {"type": str}}
_EXPORT = {
    "release": {"name": str},
    "byte_order": str,
    "default_address": dict,
    "signals": {"*": int},
    "messages": {"*": {"sender": str, "signal": str, "fields": _FIELDS}},
    "completion_modes": {"*": int},
    "networks": {"*": [str]},
    "order": {"*": {"*": {"*": str}}},
    "controls": {"*": int},
    "regions": {"*": dict},
    "config_files": {"*": str},
    "config_keys": {"*": _KEY},
    "schema_nodes": {"*": {"common": _NODE_KEYS, "types": {"*": _NODE_KEYS}}},
    "snapshot": {"*": _FIELDS},
    "layer_kinds": {"*": {"number": int, "fields": _FIELDS}},
    "launch": {"command_lines": {"*": [str]}},
    "timing": {
        "turn_s": _NUMBER,
        "socket_poll_s": _NUMBER,
        "default_timeout_s": _NUMBER,
        "signal_timeout_s": (*_NUMBER, type(None)),
    },
}


def parse_export(data: bytes) -> Export:
    """Read an export in UTF-8, or in the UTF-16 that PowerShell's `>` writes."""
    if len(data) > LARGEST_EXPORT:
        raise ProtocolError(f"it is larger than {LARGEST_EXPORT >> 20} MiB")
    export = load_json(
        data, "the file", object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite
    )
    if not isinstance(export, dict) or "format" not in export:
        raise ProtocolError("it has no `format`; `lakit spec export` writes an export")
    if type(export["format"]) is not int or export["format"] != FORMAT:
        raise ProtocolError(f"its format is {quoted(export['format'])}, and this lakit reads format {FORMAT}")
    for node, depth in walk_json(export):
        if depth >= _DEEPEST:
            raise ProtocolError("it is nested too deeply")
        if isinstance(node, list) and len(node) > _MOST_FIELDS:
            raise ProtocolError(f"a list has more than {_MOST_FIELDS} entries")
    _check(export, _EXPORT, "")
    for name, message in export["messages"].items():
        if message["signal"] not in export["signals"]:
            raise ProtocolError(f"{quoted(message['signal'])} is not in `signals`", path=f"messages.{name}")
    return export if export.get("revision") == REVISION else _corrected(export)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    node: dict[str, Any] = {}
    for name, value in pairs:
        if name in node:
            raise ProtocolError(f"an object has the key {quoted(name)} twice")
        node[name] = value
    return node


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ProtocolError(f"{quoted(text)} is not a finite number")
    return number


def _check(node: Any, shape: Any, path: str) -> None:
    kinds = shape if isinstance(shape, tuple) else (shape if isinstance(shape, type) else type(shape),)
    if type(node) not in kinds:
        wanted = "a number" if float in kinds else " or ".join(JSON_WORDS[kind] for kind in kinds)
        raise ProtocolError(f"expected {wanted}, found {quoted(node)}", path=path)
    if isinstance(shape, list):
        for index, entry in enumerate(node):
            _check(entry, shape[0], f"{path}[{index}]")
        if shape is _FIELDS and len({field["name"] for field in node}) < len(node):
            raise ProtocolError("two fields have the same name", path=path)
    elif isinstance(shape, dict):
        for wanted, inner in shape.items():
            for name in node if wanted == "*" else [wanted.removesuffix("?")]:
                if name in node:
                    _check(node[name], inner, key_path(path, name))
                elif not wanted.endswith("?"):
                    raise ProtocolError(f"`{name}` is missing", path=path or None)


def _corrected(export: Export) -> Export:
    """An export from an earlier lakit, as this one would write it.

    What lakit has since learnt about a stock release is no change of the user's protocol. So wherever the
    export agrees with what lakit then said about its base release, it gets what lakit says now.
    """
    base = str(export["release"].get("base"))
    now = describe(RELEASES.get(base, DEFAULT_RELEASE))
    if export.get("revision") == 2:
        return export | {key: now[key] for key in ("revision", "config_forms")}
    if "revision" in export or base not in RELEASES:
        return export
    then = json.loads(files(__package__).joinpath("revision-1.json").read_bytes())[base]
    merged: Export = _merged(export, then, now)
    return merged


def _merged(own: Any, then: Any, now: Any) -> Any:
    if own == then:
        return now
    if not all(isinstance(node, dict) for node in (own, then, now)):
        return own
    members = {key: _merged(*(node.get(key, _ABSENT) for node in (own, then, now))) for key in own | now}
    return {key: value for key, value in members.items() if value is not _ABSENT}
