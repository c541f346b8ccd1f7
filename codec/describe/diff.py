"""Compares two exports, and gives each difference its rule.

The walk covers all of both trees, including parts that it has never heard of, so no edit passes unnoticed.
`rules` only has to sort what is found here.
"""

import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lakit.codec.describe.export import Export
from lakit.codec.describe.rules import RULES, Compatibility, Edit, Kind, Path, Rule
from lakit.codec.text import printable

_WIDTH = 120


@dataclass(frozen=True)
class Change:
    """An edit, with the rule that says what it breaks."""

    rule: Rule
    edit: Edit

    @property
    def breaks(self) -> bool:
        return self.rule.verdict is not Compatibility.COMPATIBLE

    @property
    def path(self) -> str:
        return printable(".".join(self.edit.path))

    @property
    def message(self) -> str:
        edit = self.edit
        if edit.kind is Kind.ADDED:
            return printable(
                f"added{_gist(edit.after)}" + (f", after {edit.follows}" if edit.follows else "")
            )
        if edit.kind is Kind.REMOVED:
            return printable(f"removed{_gist(edit.before)}")
        if edit.kind is Kind.MOVED:
            return f"moved from position {edit.before} to {edit.after}"
        if self.rule.id == "key-moved" and edit.kind is Kind.CHANGED:
            return printable(_move(edit.before, edit.after))
        if edit.path[:-1] == ("launch", "command_lines"):
            return printable(f"`{' '.join(edit.before)}` -> `{' '.join(edit.after)}`")
        return f"{_short(edit.before)} -> {_short(edit.after)}"


def compare(old: Export, new: Export) -> list[Change]:
    """Every change from `old` to `new`, which come from `describe` or `parse_export`."""
    lone = set(old.get("networks", ())) ^ set(new.get("networks", ()))
    found = (edit for edit in _objects((), old, new) if not _belongs_to_method(edit, lone))
    return [Change(next(rule for rule in RULES if rule.matches(edit)), edit) for edit in found]


def _belongs_to_method(edit: Edit, methods: set[str]) -> bool:
    """Whether the edit is part of adding or removing one of `methods`, which counts as one change."""
    if edit.path == ("config_keys", "TrainerMethod", "choices") and edit.kind is Kind.CHANGED:
        return bool(methods) and set(map(str, edit.before)) ^ set(map(str, edit.after)) == methods
    if len(edit.path) != 2 or edit.kind not in (Kind.ADDED, Kind.REMOVED):
        return False
    if edit.path[0] == "config_keys":
        return str((edit.before or edit.after).get("method")) in methods
    return edit.path[0] == "order" and edit.path[1] in methods


def _gist(node: Any) -> str:
    if not isinstance(node, dict):
        return f": {_short(node)}"
    if "number" in node:
        return f": number {_short(node['number'])}"
    if "type" in node:
        return f": {node['type']}" + (_short(node["shape"]).replace('"', "") if node.get("shape") else "")
    return ""


def _move(before: dict[str, list[str]], after: dict[str, list[str]]) -> str:
    """The places that the key left, and those that it came to."""
    old, new = ([f"{p} ({name})" for name, paths in side.items() for p in paths] for side in (before, after))
    left, came = [place for place in old if place not in new], [place for place in new if place not in old]
    return f"{', '.join(left) or 'nowhere'} -> {', '.join(came) or 'nowhere'}"


def _short(node: Any) -> str:
    text = json.dumps(node)
    return text if len(text) <= _WIDTH or isinstance(node, list) else text[: _WIDTH - 3] + "..."


def _values(path: Path, old: Any, new: Any) -> Iterator[Edit]:
    if _are_fields(old) and _are_fields(new) and (old or new):
        yield from _fields(path, old, new)
    elif isinstance(old, dict) and isinstance(new, dict):
        if path[0] == "config_keys" and path[2:] == ("keys",):
            # A key inside another is named by both, so that one rule serves every depth.
            old, new = ({f"{path[1]}.{name}": key for name, key in keys.items()} for keys in (old, new))
            yield from _objects(path[:1], old, new)
        elif path[0] == "config_keys" and path[2:] == ("places",):
            if not _same(old, new):
                yield Edit(Kind.CHANGED, path, old, new)
        else:
            yield from _objects(path, old, new)
    elif not _same(old, new):
        yield Edit(Kind.CHANGED, path, old, new)


def _objects(path: Path, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Edit]:
    for name, value in old.items():
        if name in new:
            yield from _values((*path, name), value, new[name])
        else:
            yield Edit(Kind.REMOVED, (*path, name), before=value)
    for name, value in new.items():
        if name not in old:
            yield Edit(Kind.ADDED, (*path, name), after=value)


def _fields(path: Path, old_list: list[Any], new_list: list[Any]) -> Iterator[Edit]:
    """Fields are paired by name. One that is only pushed along by another has not moved."""
    old, new = ({field["name"]: field for field in fields} for fields in (old_list, new_list))
    was, now = ({name: i for i, name in enumerate(fields)} for fields in (old, new))
    for edit in _objects(path, old, new):
        if edit.kind is Kind.ADDED and edit.path[:-1] == path and (position := now[edit.path[-1]]):
            edit = Edit(edit.kind, edit.path, after=edit.after, follows=new_list[position - 1]["name"])
        yield edit
    before, after = [name for name in old if name in new], [name for name in new if name in old]
    blocks = difflib.SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    in_place = {name for block in blocks for name in before[block.a : block.a + block.size]}
    for name in after:
        if name not in in_place:
            yield Edit(Kind.MOVED, (*path, name), was[name], now[name])


def _are_fields(node: Any) -> bool:
    return (
        isinstance(node, list)
        and all(isinstance(field, dict) and isinstance(field.get("name"), str) for field in node)
        and len({field["name"] for field in node}) == len(node)
    )


def _same(old: Any, new: Any) -> bool:
    """Python takes True for 1, which JSON does not. Both take 10 for 10.0."""
    if type(old) in (int, float) and type(new) in (int, float):
        return bool(old == new)
    return json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True)
