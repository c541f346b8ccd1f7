"""Every difference between two exports, with no view on what it means.

The walk takes in all of both trees, parts that it has never heard of included. That is why no edit can
pass unnoticed: `rules` only has to sort what is found here.
"""

import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from lakit.codec.describe.export import Export

Path = tuple[str, ...]


class Kind(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    MOVED = "moved"
    CHANGED = "changed"


@dataclass(frozen=True)
class Edit:
    """For a moved field, `before` and `after` are its positions. An added one `follows` another."""

    kind: Kind
    path: Path
    before: Any = None
    after: Any = None
    follows: str | None = None


def edits(old: Export, new: Export) -> Iterator[Edit]:
    return _objects((), old, new)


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
