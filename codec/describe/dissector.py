"""A Wireshark dissector: `dissector.lua`, which walks layouts, with one release's layouts put in."""

from importlib.resources import files

from lakit.codec.describe.export import Export
from lakit.codec.limits import DEFAULT_LIMITS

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
