"""Compares two exports, and says what each difference breaks.

The walk covers all of both trees, including parts that it has never heard of, so no change passes unnoticed.
A change gets the verdict of the first of `RULES` that matches it.
"""

import difflib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from lakit.codec.describe.export import Export
from lakit.codec.keys import EMBED_KEY, MEMORY_KEY
from lakit.codec.text import printable

Path = tuple[str, ...]


class Kind(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    MOVED = "moved"
    CHANGED = "changed"


@dataclass(frozen=True)
class Change:
    """One difference between two exports, at the keys `steps`.

    For a moved field, `before` and `after` are its positions.
    For an added field, `follows` names the one before it.
    """

    kind: Kind
    steps: Path
    before: Any = None
    after: Any = None
    follows: str | None = None

    @cached_property
    def rule(self) -> "Rule":
        return next(rule for rule in RULES if rule.matches(self))

    @property
    def breaks(self) -> bool:
        return self.rule.verdict is not Compatibility.COMPATIBLE

    @property
    def path(self) -> str:
        return printable(".".join(self.steps))

    @property
    def message(self) -> str:
        return printable(_message(self))


class Compatibility(StrEnum):
    OLD_TRAINERS = "breaks-old-trainers"
    """A trainer that was written for the old protocol can fail with the new engine."""
    OLD_ENGINES = "breaks-old-engines"
    """A trainer that is written for the new protocol can fail with the old engine."""
    BOTH = "breaks-both"
    COMPATIBLE = "compatible"


TRAINERS, ENGINES, BOTH, FINE = Compatibility
ADDED, REMOVED, MOVED, CHANGED = Kind


@dataclass(frozen=True)
class Rule:
    id: str
    verdict: Compatibility
    purpose: str
    where: str
    """Paths in an export, parted by spaces. `*` is any one step, `a|b` either, and a last `...` any rest."""
    kind: Kind | None = None
    only_if: Callable[[Change], bool] = lambda _: True

    def matches(self, change: Change) -> bool:
        return (
            self.kind in (None, change.kind)
            and any(_fits(pattern.split("/"), change.steps) for pattern in self.where.split())
            and self.only_if(change)
        )


def _fits(pattern: list[str], path: tuple[str, ...]) -> bool:
    if pattern[-1] == "...":
        pattern = pattern[:-1]
        path = path[: len(pattern)]
    return len(pattern) == len(path) and all(
        wanted == "*" or step in wanted.split("|") for wanted, step in zip(pattern, path, strict=True)
    )


def _from_engine(change: Change) -> bool:
    return bool((change.after or change.before)["sender"] == "engine")


def _can_be_absent(change: Change) -> bool:
    return "default" in change.after or bool(change.after.get("optional"))


def _only_gains(change: Change) -> bool:
    """Whether the new list holds all of the old one, in order."""
    rest = iter(change.after)
    return all(item in rest for item in change.before)


def _widens(change: Change) -> bool:
    if change.kind is not CHANGED:
        return change.kind is REMOVED
    if change.steps[-1] == "choices":
        return any(choice not in change.before for choice in change.after)
    return bool(change.after < change.before if change.steps[-1] == "least" else change.after > change.before)


def _sooner(change: Change) -> bool:
    # The engine counts turns, so a turn that counts for more brings the limit nearer.
    before, after = change.before, change.after
    return bool(after > before if change.steps[-1] == "turn_s" else after < before)


_FIELD = "messages/*/fields/*"
_KEY = "config_keys/*"
_RANGE = f"{_KEY}/least|most|choices"
_NODE = "schema_nodes/*/types/*"
_NODE_KEY = f"schema_nodes/*/common/* {_NODE}/*"
_TIMEOUT = "timing/turn_s|socket_poll_s|default_timeout_s|signal_timeout_s"
_COMMAND_LINE = "launch/command_lines/*"

# fmt: off
RULES: tuple[Rule, ...] = (
    Rule("release-renamed", FINE, "The name of a release never travels.", "release/... revision"),
    Rule("byte-order-changed", BOTH, "Every number is read wrongly.", "byte_order"),
    Rule("default-address-changed", BOTH, "Peers that are given no address miss each other.",
         "default_address/..."),

    Rule("signal-renumbered", BOTH, "The peer takes the message for another, or for none.",
         "signals/*", CHANGED),
    Rule("signal-listed", FINE, "A number that comes or goes matters only through its message.", "signals/*"),
    Rule("engine-message-added", TRAINERS, "An old trainer cannot skip a message of unknown length.",
         "messages/*", ADDED, _from_engine),
    Rule("answer-added", BOTH, "The new engine waits for it, and an old engine does not know its signal.",
         "messages/*", ADDED, lambda change: "answers" in change.after),
    Rule("trainer-message-added", ENGINES, "An old engine fails on a signal that it does not know.",
         "messages/*", ADDED),
    Rule("engine-message-removed", ENGINES, "An old engine still sends it.",
         "messages/*", REMOVED, _from_engine),
    Rule("trainer-message-removed", TRAINERS, "An old trainer still sends it.", "messages/*", REMOVED),
    Rule("message-rerouted", BOTH, "The message has another signal or another sender.",
         "messages/*/signal|sender"),
    Rule("field-added", BOTH, "Fields have no tags, so everything after a new one is misread.",
         _FIELD, ADDED),
    Rule("field-removed", BOTH, "Fields have no tags, so everything after the gap is misread.",
         _FIELD, REMOVED),
    Rule("field-moved", BOTH, "Only its position tells which field is which.", _FIELD, MOVED),
    Rule("field-retyped", BOTH, "The same bytes mean another number, or the length differs.",
         f"{_FIELD}/type|opaque"),
    Rule("field-reshaped", BOTH, "The two sides work out different lengths.", f"{_FIELD}/shape|each|selects"),
    Rule("field-condition-changed", BOTH, "The two sides disagree on whether the field is there.",
         f"{_FIELD}/when"),
    Rule("field-bound-changed", BOTH, "One side may send a count that the other refuses.",
         f"{_FIELD}/most|limit"),
    Rule("field-relocated", BOTH, "Over shared memory it travels in another control or region.",
         f"{_FIELD}/control|region"),
    Rule("completion-mode-added", TRAINERS, "An old trainer cannot tell how such an episode ended.",
         "completion_modes/*", ADDED),
    Rule("completion-mode-changed", BOTH, "Episodes are taken to have ended in the wrong way.",
         "completion_modes/*"),
    Rule("method-added", TRAINERS, "An old trainer cannot train a game that uses it.", "networks/*", ADDED),
    Rule("method-removed", ENGINES, "An old engine still asks for it.", "networks/*", REMOVED),
    Rule("memory-cell-added", TRAINERS, "An old trainer may count on the policy's former structure.",
         "memory_cells/*", ADDED),
    Rule("memory-cell-removed", ENGINES, "An old engine still builds policies with it.",
         "memory_cells/*", REMOVED),
    Rule("networks-changed", BOTH, "Only its id tells what a network is for.", "networks/..."),
    Rule("order-changed", BOTH, "One side sends what the other does not expect at that point.",
         "order/... messages/*/before|answers"),

    Rule("control-added", ENGINES, "An old engine's controls end before the new word.", "controls/*", ADDED),
    Rule("control-removed", TRAINERS, "An old trainer still uses the word.", "controls/*", REMOVED),
    Rule("control-renumbered", BOTH, "The two sides use different words for it.", "controls/*"),
    Rule("region-added", ENGINES, "An old engine does not create it.", "regions/*", ADDED),
    Rule("region-removed", TRAINERS, "An old trainer still opens it.", "regions/*", REMOVED),
    Rule("region-changed", BOTH, "The two sides view the same memory differently.", "regions/*/..."),
    Rule("config-file-added", ENGINES, "An old engine does not write it.", "config_files/*", ADDED),
    Rule("config-file-removed", TRAINERS, "An old trainer still opens it.", "config_files/*", REMOVED),
    Rule("config-file-renamed", BOTH, "The trainer looks for the file under the other name.",
         "config_files/*"),

    Rule("stored-file-added", FINE, "Only a trainer that reads the engine's files has to know it.",
         "export_files/* stored/*", ADDED),
    Rule("stored-file-changed", BOTH, "A trainer that reads the engine's files misreads this one.",
         "export_files/* stored/*/..."),

    Rule("normalization-added", TRAINERS, "An old trainer ignores it, and fails to learn from raw units.",
         f"config_keys/{EMBED_KEY} {_NODE}/Normalization", ADDED),
    Rule("memory-width-moved", TRAINERS, "An old cloning trainer reads it. PolicySettings now has the width.",
         f"config_keys/{MEMORY_KEY}", REMOVED),
    Rule("config-form-added", TRAINERS, "An old trainer does not find the settings in this form of config.",
         "config_forms/*", ADDED),
    Rule("config-form-removed", ENGINES, "An old engine still sends its config in this form.",
         "config_forms/*", REMOVED),
    Rule("config-form-changed", BOTH, "This form of config has other keys.", "config_forms/*"),
    Rule("key-added", FINE, "Old trainers ignore it, and new ones have a default for it.",
         _KEY, ADDED, _can_be_absent),
    Rule("required-key-added", ENGINES, "An old engine does not write it, and it has no default.",
         _KEY, ADDED),
    Rule("key-removed", TRAINERS, "An old trainer may still read it.", _KEY, REMOVED),
    Rule("key-moved", BOTH, "The trainer looks for it in the other place, file or spelling.",
         f"{_KEY}/places"),
    Rule("key-retyped", BOTH, "The trainer expects another kind of value.", f"{_KEY}/type|items|keys"),
    Rule("key-presence-changed", BOTH, "It is written in other cases, so a trainer may miss it.",
         f"{_KEY}/optional|method|methods"),
    Rule("key-default-changed", FINE, "An engine writes the value out, whatever its default.",
         f"{_KEY}/default"),
    Rule("key-range-widened", TRAINERS, "The new engine may write a value that old trainers refuse.",
         _RANGE, None, _widens),
    Rule("key-range-narrowed", ENGINES, "An old engine may write a value that new trainers refuse.", _RANGE),

    Rule("observation-node-added", FINE, "A trainer needs only the sizes of an observation node.",
         "schema_nodes/Observations/types/*", ADDED),
    Rule("action-node-added", TRAINERS, "An old trainer has no distribution for it.", _NODE, ADDED),
    Rule("node-removed", ENGINES, "An old engine still writes it.", _NODE, REMOVED),
    Rule("node-key-added", FINE, "Old trainers ignore it, and new ones can do without.",
         _NODE_KEY, ADDED, _can_be_absent),
    Rule("required-node-key-added", ENGINES, "An old engine does not write it.", _NODE_KEY, ADDED),
    Rule("node-key-removed", TRAINERS, "An old trainer may still read it.", _NODE_KEY, REMOVED),
    Rule("node-key-changed", BOTH, "The trainer expects another kind of value.",
         f"schema_nodes/*/common/*/... {_NODE}/*/..."),

    Rule("snapshot-header-changed", BOTH, "Neither side can load the other's networks.", "snapshot/..."),
    Rule("layer-kind-added", TRAINERS, "A layer has no length, so an old trainer cannot read past it.",
         "layer_kinds/*", ADDED),
    Rule("layer-kind-removed", ENGINES, "An old engine still builds networks with it.",
         "layer_kinds/*", REMOVED),
    Rule("layer-kind-renumbered", BOTH, "The layer is read as another kind.", "layer_kinds/*/number"),
    Rule("layer-kind-changed", BOTH, "The layer is stored or sized differently.", "layer_kinds/*/..."),

    Rule("argument-added", TRAINERS, "An old trainer refuses an argument that it does not know.",
         _COMMAND_LINE, CHANGED, _only_gains),
    Rule("command-line-changed", BOTH, "The trainer cannot read the other form.", _COMMAND_LINE),
    Rule("hook-changed", BOTH, "A module's `train` is called with other arguments.", "launch/hook_arguments"),
    Rule("work-folder-changed", FINE, "The engine tells the trainer the path.", "launch/work_folder"),

    Rule("timeout-fixed", TRAINERS, "A slow trainer can no longer be given more time by a setting.",
         _TIMEOUT, CHANGED, lambda change: change.before is None),
    Rule("timeout-freed", FINE, "The wait now follows the game's setting.",
         _TIMEOUT, CHANGED, lambda change: change.after is None),
    Rule("timeout-shortened", TRAINERS, "A trainer that was in time can now be late.",
         _TIMEOUT, CHANGED, _sooner),
    Rule("timeout-lengthened", FINE, "Whatever was in time still is.", _TIMEOUT, CHANGED),
    Rule("receiving-changed", BOTH, "Queued sets or Complete have to be sent in another way.",
         "timing/drains_queue|reads_on_after_failure"),

    Rule("unknown-change", BOTH, "No rule knows this part of the export, so the worst is assumed.", "..."),
)
# fmt: on


_WIDTH = 120


def compare(old: Export, new: Export) -> list[Change]:
    """Every change from `old` to `new`, which come from `describe` or `parse_export`."""
    lone = set(old.get("networks", ())) ^ set(new.get("networks", ()))
    return [change for change in _objects((), old, new) if not _belongs_to_method(change, lone)]


def _belongs_to_method(change: Change, methods: set[str]) -> bool:
    """Whether the change is part of adding or removing one of `methods`, which counts as one change."""
    if change.steps == ("config_keys", "TrainerMethod", "choices") and change.kind is CHANGED:
        return bool(methods) and set(map(str, change.before)) ^ set(map(str, change.after)) == methods
    if len(change.steps) != 2 or change.kind not in (ADDED, REMOVED):
        return False
    if change.steps[0] == "config_keys":
        return str((change.before or change.after).get("method")) in methods
    return change.steps[0] == "order" and change.steps[1] in methods


def _message(change: Change) -> str:
    before, after = change.before, change.after
    if change.kind is ADDED:
        return f"added{_gist(after)}" + (f", after {change.follows}" if change.follows else "")
    if change.kind is REMOVED:
        return f"removed{_gist(before)}"
    if change.kind is MOVED:
        return f"moved from position {before} to {after}"
    if change.rule.id == "key-moved":
        return _move(before, after)
    if change.steps[:-1] == ("launch", "command_lines"):
        return f"`{' '.join(before)}` -> `{' '.join(after)}`"
    return f"{_short(before)} -> {_short(after)}"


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


def _values(path: Path, old: Any, new: Any) -> Iterator[Change]:
    is_one_value = path[0] == "config_keys" and path[2:] == ("places",)  # a key moves as a whole
    if _are_fields(old) and _are_fields(new) and (old or new):
        yield from _fields(path, old, new)
    elif isinstance(old, dict) and isinstance(new, dict) and not is_one_value:
        if path[0] == "config_keys" and path[2:] == ("keys",):
            # A key inside another is named by both, so that one rule serves every depth.
            old, new = ({f"{path[1]}.{name}": key for name, key in keys.items()} for keys in (old, new))
            path = path[:1]
        yield from _objects(path, old, new)
    elif not _same(old, new):
        yield Change(CHANGED, path, old, new)


def _objects(path: Path, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Change]:
    for name, value in old.items():
        if name in new:
            yield from _values((*path, name), value, new[name])
        else:
            yield Change(REMOVED, (*path, name), before=value)
    for name, value in new.items():
        if name not in old:
            yield Change(ADDED, (*path, name), after=value)


def _fields(path: Path, old_list: list[Any], new_list: list[Any]) -> Iterator[Change]:
    """Fields are paired by name. One that is only pushed along by another has not moved."""
    old, new = ({field["name"]: field for field in fields} for fields in (old_list, new_list))
    was, now = ({name: i for i, name in enumerate(fields)} for fields in (old, new))
    for change in _objects(path, old, new):
        if change.kind is ADDED and change.steps[:-1] == path and (position := now[change.steps[-1]]):
            change = replace(change, follows=new_list[position - 1]["name"])
        yield change
    before, after = [name for name in old if name in new], [name for name in new if name in old]
    blocks = difflib.SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    in_place = {name for block in blocks for name in before[block.a : block.a + block.size]}
    for name in after:
        if name not in in_place:
            yield Change(MOVED, (*path, name), was[name], now[name])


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
