"""What is generated from an export: a JSON Schema for the config, and a Wireshark dissector."""

from importlib.resources import files
from typing import Any

from lakit.codec.describe.export import Export
from lakit.codec.describe.keys import SOCKET_DOCUMENT
from lakit.codec.errors import DEFAULT_LIMITS

Schema = dict[str, Any]

_KEYWORDS = {"least": "minimum", "most": "maximum", "choices": "enum", "default": "default"}
_I32 = {"minimum": -(2**31), "maximum": 2**31 - 1}
_SIZE = {"type": "integer", **_I32, "minimum": 0}
_METHOD_KEY = "TrainerMethod"


def config_json_schema(export: Export, document: str = SOCKET_DOCUMENT) -> Schema:
    """The schema of the socket's config, or of one of the export's `config_files`."""
    if document not in (documents := [SOCKET_DOCUMENT, *export["config_files"]]):
        release = export["release"]["name"]
        raise ValueError(f"{release} has no config document {document!r}; choose from {', '.join(documents)}")
    root: Schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"Learning Agents {export['release']['name']}: the {document} config",
        **_object({}),
    }
    placed = [
        (path.split("."), key)
        for key in export["config_keys"].values()
        for path in key["places"].get(document, ())
    ]
    for (*parents, name), key in sorted(placed, key=lambda entry: len(entry[0])):
        parent = root
        for step in parents:
            if step not in parent["properties"]:
                parent["properties"][step] = _object({})
                parent["required"].append(step)
            parent = parent["properties"][step]
        parent["properties"][name] = _value(key, name)
        if methods := key.get("methods", [key["method"]] if "method" in key else []):
            # A document that does not name the method cannot be asked for a method's keys.
            for path in export["config_keys"][_METHOD_KEY]["places"].get(document, ()):
                rule = {
                    "if": _having(path.split("."), {"enum": methods}),
                    "then": _having([*parents, name], {}),
                }
                root.setdefault("allOf", []).append(rule)
        else:
            parent["required"].append(name)
    if "Schemas" in root["properties"]:
        root["$defs"] = {family: _node(family, nodes) for family, nodes in export["schema_nodes"].items()}
    return root


def _having(path: list[str], value: Schema) -> Schema:
    for name in reversed(path):
        value = {"properties": {name: value}, "required": [name]}
    return value


def _object(keys: dict[str, Any], owner: str = "") -> Schema:
    return {
        "type": "object",
        "properties": {name: _value(key, name, owner) for name, key in keys.items()},
        "required": [name for name, key in keys.items() if not key.get("optional")],
    }


def _value(key: dict[str, Any], name: str, owner: str = "") -> Schema:
    """`owner` is the key that holds this one, which for a schema node says which kind it is."""
    if key["type"] == "node":
        return {"$ref": f"#/$defs/{owner}"}
    schema: Schema = {"type": key["type"], **(_I32 if key["type"] == "integer" else {})}
    if key["type"] == "object":
        schema = _object(key.get("keys", {}), name)
    elif "items" in key:
        schema["items"] = _object(key["keys"], name) if "keys" in key else {"type": key["items"]}
    return schema | {word: key[own] for own, word in _KEYWORDS.items() if key.get(own) is not None}


def _node(family: str, nodes: dict[str, Any]) -> Schema:
    node = {"$ref": f"#/$defs/{family}"}
    indexed = {**node, "properties": {"Index": _SIZE}, "required": ["Index"]}
    values: dict[str, Schema] = {
        "integer": _SIZE,
        "node": node,
        "named nodes": {"type": "object", "additionalProperties": indexed},
        "strings": {"type": "array", "items": {"type": "string"}},
    }

    def members(keys: dict[str, Any]) -> Schema:
        return {
            "properties": {
                n: values.get(k["type"], {"type": k["type"].split(" or ")})
                | ({"enum": k["choices"]} if "choices" in k else {})
                for n, k in keys.items()
            },
            "required": [name for name, key in keys.items() if not key.get("optional")],
        }

    common = members(nodes["common"])
    return {
        "type": "object",
        "properties": {"Type": {"enum": list(nodes["types"])}, **common["properties"]},
        "required": ["Type", *common["required"]],
        "allOf": [
            {"if": {"properties": {"Type": {"const": name}}, "required": ["Type"]}, "then": members(keys)}
            for name, keys in nodes["types"].items()
            if keys
        ],
    }


_PLACEHOLDER = "nil --[[ the release's layouts ]]"


def wireshark_dissector(export: Export) -> str:
    """The text of a Lua plugin."""
    protocol = {
        "release": export["release"]["name"],
        "port": export["default_address"]["port"],
        "limits": vars(DEFAULT_LIMITS),
        "messages": [
            {**message, "name": name, "signal": export["signals"][message["signal"]]}
            for name, message in export["messages"].items()
        ],
    }
    program = files("lakit.codec.describe").joinpath("dissector.lua").read_text("utf-8")
    return program.replace(_PLACEHOLDER, _lua(protocol, ""), 1)


def _lua(node: object, indent: str) -> str:
    if isinstance(node, str):
        plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03}" for b in node.encode())
        return '"' + "".join(plain) + '"'
    inner = indent + "    "
    if isinstance(node, dict):
        members = [f"{key} = {_lua(value, inner)}" for key, value in node.items()]
    elif isinstance(node, list):
        members = [_lua(value, inner) for value in node]
    else:
        return str(node).lower()
    flat = "{" + ", ".join(members) + "}"
    if "\n" not in flat and len(flat) < 200:
        return flat
    return "{\n" + "".join(f"{inner}{member},\n" for member in members) + indent + "}"
