"""Reads a stored export, and checks everything in it that the diff's rules rely on."""

import json
import math
from importlib.resources import files
from typing import Any

from lakit.codec.describe.export import FORMAT, REVISION, Export, describe
from lakit.codec.errors import ProtocolError
from lakit.codec.releases import DEFAULT_RELEASE, RELEASES
from lakit.codec.text import quoted

LARGEST_EXPORT = 4 << 20
_DEEPEST = 50
_MOST_FIELDS = 1000
_ABSENT = object()


class ExportError(ProtocolError):
    """A file that is not a whole export."""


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
_WORDS = {dict: "an object", list: "a list", str: "a string", int: "a whole number"}


def parse_export(data: bytes) -> Export:
    """Read an export in UTF-8, or in the UTF-16 that PowerShell's `>` writes."""
    if len(data) > LARGEST_EXPORT:
        raise ExportError(f"it is larger than {LARGEST_EXPORT >> 20} MiB")
    try:
        export = json.loads(data, object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
    except json.JSONDecodeError as error:
        raise ExportError(
            f"it is not JSON: {error.msg}", path=f"line {error.lineno}, column {error.colno}"
        ) from None
    except RecursionError:
        raise ExportError("it is nested too deeply") from None
    except ValueError:
        raise ExportError("it is not JSON text") from None
    if not isinstance(export, dict) or "format" not in export:
        raise ExportError("it has no `format`; `lakit spec export` writes an export")
    if type(export["format"]) is not int or export["format"] != FORMAT:
        raise ExportError(f"its format is {quoted(export['format'])}, and this lakit reads format {FORMAT}")
    _check_size(export, 0)
    _check(export, _EXPORT, "")
    for name, message in export["messages"].items():
        if message["signal"] not in export["signals"]:
            raise ExportError(f"{quoted(message['signal'])} is not in `signals`", path=f"messages.{name}")
    return export if export.get("revision") == REVISION else _corrected(export)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    node: dict[str, Any] = {}
    for name, value in pairs:
        if name in node:
            raise ExportError(f"an object has the key {quoted(name)} twice")
        node[name] = value
    return node


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ExportError(f"{quoted(text)} is not a finite number")
    return number


def _check_size(node: Any, depth: int) -> None:
    if depth > _DEEPEST:
        raise ExportError("it is nested too deeply")
    if isinstance(node, list) and len(node) > _MOST_FIELDS:
        raise ExportError(f"a list has more than {_MOST_FIELDS} entries")
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _check_size(inner, depth + 1)


def _check(node: Any, shape: Any, path: str) -> None:
    kinds = shape if isinstance(shape, tuple) else (shape if isinstance(shape, type) else type(shape),)
    if type(node) not in kinds:
        wanted = "a number" if float in kinds else " or ".join(_WORDS[kind] for kind in kinds)
        raise ExportError(f"expected {wanted}, found {quoted(node)}", path=path)
    if isinstance(shape, list):
        for index, entry in enumerate(node):
            _check(entry, shape[0], f"{path}[{index}]")
        if shape is _FIELDS and len({field["name"] for field in node}) < len(node):
            raise ExportError("two fields have the same name", path=path)
    elif isinstance(shape, dict):
        for wanted, inner in shape.items():
            for name in node if wanted == "*" else [wanted.removesuffix("?")]:
                if name in node:
                    _check(node[name], inner, f"{path}.{name}" if path else name)
                elif not wanted.endswith("?"):
                    raise ExportError(f"`{name}` is missing", path=path or None)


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
