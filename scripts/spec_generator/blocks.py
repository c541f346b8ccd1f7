"""The generated blocks of the chapters. Tables are made from the exports, and show the default release."""

import ast
import inspect
import itertools
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import MISSING
from typing import Any

from lakit import codec
from lakit.codec import config as config_module
from lakit.codec import keys as keys_module
from lakit.codec.config_json import build_config, config_document
from lakit.codec.describe.export import Export, describe, format_json
from lakit.codec.keys import FlowMatchingSettings, Key, PolicySettings, keys_of
from lakit.codec.order import Event, State
from lakit.codec.regions import regions_document
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.stream import encode_fields
from lakit.codec.wire import DTYPES
from lakit.spec import requirements
from spec_generator import samples
from spec_generator.markdown import code, fenced, table

_OPENING = re.compile(r"^<!-- generated: (.*?) -->$", re.MULTILINE)
_CLOSING = "<!-- end generated -->"
_DUMP_WIDTH = 12
_OF_5_8 = (PolicySettings, FlowMatchingSettings, codec.FlowMatchingTrainingSettings)

EXPORTS = {name: describe(release) for name, release in codec.RELEASES.items()}
DEFAULT = EXPORTS[DEFAULT_RELEASE.name]
NEWEST = list(EXPORTS.values())[-1]


def fill_blocks(chapter: str) -> str:
    """The chapter with each block made afresh. Raises ValueError for a block that cannot be."""
    filled, *rest = _OPENING.split(chapter)
    if chapter.count("<!-- generated") != len(rest) // 2 or _CLOSING in filled:
        raise ValueError("a marker of a generated block is misspelt, or is not on a line of its own")
    for name, text in zip(rest[::2], rest[1::2], strict=True):
        kind, *arguments = name.split()
        if text.count(_CLOSING) != 1:
            raise ValueError(f"the block {name!r} needs exactly one {_CLOSING}")
        if kind not in BLOCKS:
            raise ValueError(f"there is no block {kind!r}; there are {', '.join(BLOCKS)}")
        block = BLOCKS[kind](*arguments)
        filled += f"<!-- generated: {name} -->\n\n{block}\n\n{text[text.index(_CLOSING) :]}"
    return filled


def _releases(has: Callable[[Export], object]) -> str:
    return _span([name for name, export in EXPORTS.items() if has(export)])


def _span(names: Iterable[str]) -> str:
    names, every = list(names), list(EXPORTS)
    if names == every:
        return "all"
    return f"from {names[0]}" if len(names) > 1 and names == every[-len(names) :] else ", ".join(names)


def _by_release(heading: str, rows: dict[str, Callable[[Export], object]]) -> str:
    return table([heading, *EXPORTS], ([label, *map(cell, EXPORTS.values())] for label, cell in rows.items()))


def _typed(field: dict[str, Any]) -> str:
    return field["type"] + (f"[{', '.join(map(str, field['shape']))}]" if field["shape"] else "")


def _shape(field: dict[str, Any]) -> str:
    sides = " × ".join(code(side) for side in field["shape"])
    return sides + (f", for each of `{field['each']}`" if "each" in field else "")


def _condition(field: dict[str, Any]) -> str:
    return f"if `{field['when']}`" if "when" in field else ""


def _names(export: Export, message: str) -> list[str]:
    return [field["name"] for field in export["messages"][message]["fields"]]


def signals() -> str:
    rows = []
    for name, number in DEFAULT["signals"].items():
        messages = {key: value for key, value in DEFAULT["messages"].items() if value["signal"] == name}
        rows.append([number, name, next(iter(messages.values()))["sender"], ", ".join(messages)])
    return table(["Byte", "Signal", "Sender", "Message"], rows)


def message(name: str) -> str:
    layout = DEFAULT["messages"][name]
    rows = [[0, "signal", "`u8`", "", "", DEFAULT["signals"][layout["signal"]], "all"]]
    offset: int | None = 1
    for field in layout["fields"]:
        values = ""
        if "selects" in field:
            values = f"an `Id` of `{field['selects']}`"
        elif "most" in field:
            values = f"0 to `{field['most']}`"
        elif "limit" in field:
            values = "0 or more"
        present = _releases(lambda export, field=field: field["name"] in _names(export, name))
        cells = [code(field["name"]), code(field["type"]), _shape(field), _condition(field), values, present]
        rows.append([offset or "", *cells])
        offset = offset + DTYPES[field["type"]].itemsize if offset and not field["shape"] else None
    headings = [f"Offset in {DEFAULT['release']['name']}", "Field", "Type", "Shape", "Present", "Value"]
    return table([*headings, "Releases"], rows)


def stored(name: str) -> str:
    return table(
        ["Field", "Type", "Shape", "Value"],
        (
            [code(field["name"]), code(field["type"]), _shape(field), _constant(field.get("value"))]
            for field in NEWEST["stored"][name]
        ),
    )


def _constant(value: int | str | None) -> str:
    return (
        ""
        if value is None
        else code(f"0x{value:08X}" if isinstance(value, int) and value > 9 else str(value))
    )


def hex_dump(name: str) -> str:
    config = samples.config(DEFAULT_RELEASE)
    example = {
        "ConfigMessage": codec.ConfigMessage(build_config(config)),
        "TrainedNetwork": codec.TrainedNetwork(2, samples.SNAPSHOTS["encoder"], 7),
        "Experience": samples.experience(config),
    }[name]
    fields = config.release.layout(type(example)).fields
    lines, offset = ["offset  bytes"], 0
    for label, piece in encode_fields(example, config):
        field, data = fields.get(label.partition("[")[0]), bytes(piece)
        shown = data[:_DUMP_WIDTH]
        if isinstance(field, codec.Blob):
            values = f"{len(data)} bytes"
        else:
            numbers = memoryview(shown).cast(DTYPES[field.type if field else "u8"].char)
            values = " ".join(f"{number:g}" for number in numbers)
            if shown != data:
                values += f" ... ({len(data) // numbers.itemsize} values)"
        lines.append(f"{offset:6}  {shown.hex(' ') + ' ...' * (shown != data):<39}  {label}: {values}")
        offset += len(data)
    return fenced("text", "\n".join([*lines, f"{offset:6}"]))


def controls() -> str:
    carried = {f.get("control"): f["name"] for m in DEFAULT["messages"].values() for f in m["fields"]}
    return table(
        ["Index", "Offset", "Control", "Carries the field"],
        (
            [index, 4 * index, name, code(carried[name]) if name in carried else ""]
            for name, index in DEFAULT["controls"].items()
        ),
    )


def regions() -> str:
    return table(
        ["Named under", "Holds", "Type", "Shape", "Present", "Releases"],
        (
            [
                *(code(word) for word in (key, region["holds"], region["type"])),
                _shape(region),
                _condition(region),
                _releases(lambda export, key=key: key in export["regions"]),
            ]
            for key, region in DEFAULT["regions"].items()
        ),
    )


def region_list_example() -> str:
    config = samples.config(DEFAULT_RELEASE)
    return fenced("json", format_json(regions_document(config, samples.regions(config), samples.PLATFORM)))


def config_example() -> str:
    return fenced("json", format_json(config_document(samples.config(DEFAULT_RELEASE))))


def keys(name: str) -> str:
    record = getattr(config_module, name, None) or getattr(keys_module, name)
    statements = ast.parse(inspect.getsource(record)).body[0].body
    meanings = {
        field.target.id: " ".join(after.value.value.split())
        for field, after in itertools.pairwise(statements)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }
    words = {bool: "boolean", int: "integer", float: "number", str: "string"}
    rows = []
    for key in keys_of(record).values():
        present = _span(n for n, r in codec.RELEASES.items() if key.name not in r.config.absent_keys)
        present = "all" if record in _OF_5_8 else present
        default = "" if key.default is MISSING else "absent" if key.default is None else None
        rows.append(
            [
                code(key.name),
                words.get(key.type, "list of streams"),
                code(json.dumps(key.default)) if default is None else default,
                _range(key),
                "" if present == "all" else present,
                meanings.get(key.attribute, ""),
            ]
        )
    return table(["Key", "Type", "Default", "Range", "Releases", "Meaning"], rows)


def _range(key: Key) -> str:
    if key.least is None:
        return code(*key.choices) if key.most is None else f"≤ {key.most}"
    return f"≥ {key.least}" if key.most is None else f"{key.least} to {key.most}"


def states(method: str) -> str:
    lines = ["stateDiagram-v2", f"    [*] --> {State.CONNECTED}"]
    order = DEFAULT["order"][method]
    for state in (state for state in State if state in order):
        for target in dict.fromkeys(order[state].values()):
            events = [f"{e} ({Event(e).sender})" for e, to in order[state].items() if to == target]
            lines.append(f"    {state} --> {target}: {', '.join(events)}")
    return fenced("mermaid", "\n".join([*lines, f"    {State.STOPPED} --> [*]"]))


def command_lines() -> str:
    return table(
        ["Release", "Transport", "Arguments"],
        (
            [", ".join(names), {"shm": "shared memory"}.get(transport, transport), code(" ".join(words))]
            for lines, group in itertools.groupby(EXPORTS, lambda n: EXPORTS[n]["launch"]["command_lines"])
            for names in [list(group)]
            for transport, words in lines.items()
        ),
    )


def timing() -> str:
    labels = {
        "default_timeout_s": "Default timeout",
        "signal_timeout_s": "Wait for a signal byte",
        "turn_s": "One turn of a wait counts as",
        "socket_poll_s": "One turn waits for the socket up to",
        "drains_queue": "Looks for newer sets after one",
        "reads_on_after_failure": "Reads on after a failure or Complete",
    }

    def spelled(value: float | bool | None) -> str:
        if value is None or isinstance(value, bool):
            return {None: "the timeout", True: "yes", False: "no"}[value]
        return f"{value:g} s" if value >= 1 else f"{value * 1000:g} ms"

    order = sorted(DEFAULT["timing"], key=list(labels).index)  # fails for a new figure with no label
    return _by_release("", {labels[key]: lambda e, key=key: spelled(e["timing"][key]) for key in order})


def releases() -> str:
    def has(message: str, field: str) -> Callable[[Export], str]:
        return lambda export: "yes" if field in _names(export, message) else "no"

    def place(key: str) -> Callable[[Export], str]:
        def cell(export: Export) -> str:
            found = export["config_keys"].get(key)
            return code(next(iter(found["places"].values()))[0]) if found else "absent"

        return cell

    def new_types(family: str) -> Callable[[Export], str]:
        def cell(export: Export) -> str:
            earlier = list(itertools.takewhile(lambda other: other is not export, EXPORTS.values()))
            known = earlier[-1]["schema_nodes"][family]["types"] if earlier else ()
            return code(*(name for name in export["schema_nodes"][family]["types"] if name not in known))

        return cell

    rows = {
        f"`{field}` in {name}": has(name, field)
        for name in NEWEST["messages"]
        for field in _names(NEWEST, name)
        if any(field not in _names(export, name) for export in EXPORTS.values())
    }
    rows |= {f"`{key}`": place(key) for key in ("TaskName", "PPOSettings", "Device", "UseMLflow")}
    rows |= {
        "`IterationsPerSnapshot`": lambda e: (
            "yes" if "IterationsPerSnapshot" in e["config_keys"]["PPOSettings"]["keys"] else "no"
        ),
        "`MemoryStateNum` in cloning": place("MemoryStateNum"),
        "Methods": lambda e: code(*e["networks"]),
        "Memory cells": lambda e: code(*e["memory_cells"]),
        "Files of an export": lambda e: len(e["export_files"]),
        "Key of the working folder": place("TempDirectory"),
        "Shared-memory config files": lambda e: len(e["config_files"]),
        "New observation nodes": new_types("Observations"),
        "New action nodes": new_types("Actions"),
        "Highest layer kind": lambda e: max(kind["number"] for kind in e["layer_kinds"].values()),
        "Arguments of a module's `train`": lambda e: e["launch"]["hook_arguments"],
        "Folder under `Intermediate`": lambda e: code(e["launch"]["work_folder"]),
    }
    return _by_release("", rows)


def layer_kinds() -> str:
    def spelled(field: dict[str, Any]) -> str:
        bounds = f" ≥ {field['least']}" if field.get("least") else ""
        if field.get("most", 2**31 - 1) < 2**31 - 1:
            bounds += f" ≤ {field['most']}"
        if "takes" in field or "gives" in field:
            bounds = f" ({field.get('takes', 'any')} → {field.get('gives', 'any')})"
        return f"`{field['name']}: {_typed(field)}`{bounds}"

    return table(
        ["Number", "Kind", "Fields, in order", "Takes", "Gives", "Rules", "Releases"],
        (
            [
                kind["number"],
                name,
                "<br>".join(map(spelled, kind["fields"])),
                code(kind["takes"]),
                code(kind["gives"]),
                code(*kind["rules"]),
                _releases(lambda export, name=name: name in export["layer_kinds"]),
            ]
            for name, kind in NEWEST["layer_kinds"].items()
        ),
    )


def requirement_index() -> str:
    return table(
        ["Requirement", "Level", "Releases", "Chapter"],
        ([r.id, r.level, _span(r.releases), f"[{r.chapter}]({r.chapter})"] for r in requirements().values()),
    )


BLOCKS: dict[str, Callable[..., str]] = {
    "signals": signals,
    "message": message,
    "stored": stored,
    "hex": hex_dump,
    "controls": controls,
    "regions": regions,
    "region-list-example": region_list_example,
    "config-example": config_example,
    "keys": keys,
    "states": states,
    "command-lines": command_lines,
    "timing": timing,
    "releases": releases,
    "layer-kinds": layer_kinds,
    "requirements": requirement_index,
}
