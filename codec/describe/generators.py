"""What is generated from an export: a JSON Schema for the config, and a Wireshark dissector."""

from importlib.resources import files
from typing import Any

from lakit.codec.describe.export import SOCKET_DOCUMENT, Export
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.keys import RunOptions, keys_of

Schema = dict[str, Any]

_KEYWORDS = {"least": "minimum", "most": "maximum", "choices": "enum", "default": "default"}
_I32 = {"minimum": -(2**31), "maximum": 2**31 - 1}
_SIZE = {"type": "integer", **_I32, "minimum": 0}
_METHOD_KEY = "TrainerMethod"


def config_json_schema(export: Export, document: str = SOCKET_DOCUMENT) -> Schema:
    """The schema of the socket's config, or of one of the export's `config_files`.

    It requires every key that the release always writes, and allows unknown ones. It cannot say that sizes
    add up or that ids count from 0: `lakit inspect` checks those.
    """
    if document not in (documents := [SOCKET_DOCUMENT, *export["config_files"]]):
        release = export["release"]["name"]
        raise ValueError(f"{release} has no config document {document!r}; choose from {', '.join(documents)}")
    root: Schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"Learning Agents {export['release']['name']}: the {document} config",
        **_object({}),
    }
    # A document that does not name the method cannot be asked for a method's keys.
    method_paths = [p.split(".") for p in export["config_keys"][_METHOD_KEY]["places"].get(document, ())]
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
            for path in method_paths:
                rule = {"if": _having(path, {"enum": methods}), "then": _having([*parents, name], {})}
                root.setdefault("allOf", []).append(rule)
        else:
            parent["required"].append(name)
    if "flat" in export["config_forms"]:
        for path in method_paths:
            _allow_flat_form(root, path[:-1], export)
    if "Schemas" in root["properties"]:
        root["$defs"] = {family: _node(family, nodes) for family, nodes in export["schema_nodes"].items()}
    return root


def _allow_flat_form(root: Schema, path: list[str], export: Export) -> None:
    """Require the usual keys of the trainer config, which lies at `path`, only if it is not flat."""
    trainer = root
    for step in path:
        trainer = trainer["properties"][step]
    known = export["config_keys"] | export["config_keys"]["PPOSettings"]["keys"]
    flat = _object({name: known[name] for name in export["config_forms"]["flat"] if name in known})
    flat["properties"][_METHOD_KEY] = {"const": "PPO"}
    options = [name for name in trainer["required"] if name in keys_of(RunOptions)]
    trainer["required"] = [name for name in trainer["required"] if name not in options]
    root["if"] = _having(path, {"required": ["IterationNum"], "not": {"required": ["PPOSettings"]}})
    root["then"] = _having(path, flat)
    usual = [_having(path, {"required": [name]}, required=False) for name in options]
    root["else"] = {"allOf": root.pop("allOf") + usual}


def _having(path: list[str], schema: Schema, *, required: bool = True) -> Schema:
    """Holds the value at `path` to `schema`. Unless it is `required`, there need be no such value."""
    for name in reversed(path):
        schema = {"properties": {name: schema}} | ({"required": [name]} if required else {})
    return schema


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
    """A Lua plugin: `dissector.lua`, which walks layouts, with those of one release put in."""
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
