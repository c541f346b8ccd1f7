"""Edits, each with its rule and a sentence."""

import json
from dataclasses import dataclass
from typing import Any

from lakit.codec.describe.export import Export
from lakit.codec.text import printable
from lakit.conformance.diff.edits import Edit, Kind, edits
from lakit.conformance.diff.rules import RULES, Compatibility, Rule

_WIDTH = 120


@dataclass(frozen=True)
class Change:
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
    """Both come from `describe`, `parse_export` or `read_export`."""
    lone = set(old.get("networks", ())) ^ set(new.get("networks", ()))
    found = (edit for edit in edits(old, new) if not _comes_with(edit, lone))
    return [Change(next(rule for rule in RULES if rule.matches(edit)), edit) for edit in found]


def _comes_with(edit: Edit, methods: set[str]) -> bool:
    """A method that only one side has is one change, with its order of messages and its own keys."""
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
