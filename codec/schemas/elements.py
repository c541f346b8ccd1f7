"""The named elements of a schema: which columns each one owns, and how they differ between two schemas."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import Node, child_path, children_of, element_path, json_key
from lakit.codec.text import printable, quoted

_MOST_NAMED = 3


def element_at(schema: Node, column: int) -> str:
    """The name of the element at a column of an observation or action, such as `Enemies[2].Position`.

    The options of an exclusive union share their columns, which gives `Held.Sword or Held.Bow`.
    """
    if not 0 <= column < schema.vector_size:
        raise ValueError(f"column {column} is outside a vector of {schema.vector_size} values")
    names = list(islice(_owners(schema, column, ""), _MOST_NAMED + 1))
    return printable(" or ".join(names[:_MOST_NAMED] + ["others"] * (len(names) > _MOST_NAMED)))


def chunk_columns(schema: actions.ActionSchema, steps: int) -> NDArray[np.intp]:
    """Where a flow-matching decoder has each column of each step of a chunk, as [steps, VectorSize].

    Each leaf owns adjacent columns. The engine leaves their order open, and lakit's is step by step.
    """
    if isinstance(schema, actions.Array):
        children = [schema.element] * (schema.num if schema.vector_size else 0)
    elif isinstance(schema, actions.And | actions.Encoding):
        children = [part.schema for part in actions.parts(schema)]
    else:
        return np.arange(steps * schema.vector_size).reshape(steps, schema.vector_size)
    blocks, start = [np.zeros((steps, 0), np.intp)], 0
    for child in children:
        blocks.append(start + chunk_columns(child, steps))
        start += steps * child.vector_size
    return np.hstack(blocks)


def _owners(node: Node, column: int, path: str) -> Iterator[str]:
    children = list(children_of(node))
    here = path or f"the {node.type_name}"
    if not children:
        yield here
    elif isinstance(node, observations.Array | observations.Set | actions.Array):
        width = node.element.vector_size
        count = node.max_num if isinstance(node, observations.Set) else node.num
        if column < count * width:
            yield from _owners(node.element, column % width, f"{path}[{column // width}]")
        else:
            yield f"the flag of {path}[{column - count * width}]"
    else:
        shared = isinstance(node, observations.OrExclusive | actions.OrExclusive)
        is_union = shared or isinstance(node, observations.OrInclusive | actions.OrInclusive)
        flag = column - (node.vector_size - len(children)) if is_union else -1
        if flag >= 0:
            yield f"the flag of {child_path(path, children[flag][0])}"
            return
        start = 0
        for name, child in children:
            if start <= column < start + child.vector_size:
                yield from _owners(child, column - start, child_path(path, name))
            start += 0 if shared else child.vector_size
        if not shared and not is_union and column >= start:
            yield here  # an unconfirmed type that is wider than its child


@dataclass(frozen=True, eq=False)
class Leaf:
    """Where a leaf of a schema has its values in a vector, and in which rows they count."""

    path: str
    node: Node
    """A node without children, or a union of actions, whose own columns are its flags."""
    columns: NDArray[np.intp]
    """[copies, width]. Under an array or a set there are several copies."""
    flags: NDArray[np.intp]
    """[copies, depth]: the columns that must all be set for that copy to be present."""

    def present(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        """Which copies are present in each row, as [rows, copies]."""
        return np.asarray((rows[:, self.flags] != 0).all(2))

    def values(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The values of every copy that is present, as [n, width]."""
        values: NDArray[Any] = rows[:, self.columns][self.present(rows)]
        return values


def leaves_of(schema: Node) -> list[Leaf]:
    """The leaves that have columns, in the order of their Denormalize layers in an encoder or a decoder."""
    return list(_leaves(schema, "", np.zeros(1, np.intp), np.zeros((1, 0), np.intp)))


def _leaves(node: Node, path: str, starts: NDArray[np.intp], flags: NDArray[np.intp]) -> Iterator[Leaf]:
    children = list(children_of(node))
    if not children:
        if node.vector_size:
            yield Leaf(path, node, starts[:, None] + np.arange(node.vector_size), flags)
    elif isinstance(node, observations.Array | observations.Set | actions.Array):
        count = node.max_num if isinstance(node, observations.Set) else node.num
        width, slots = node.element.vector_size, np.arange(count if node.element.vector_size else 0)
        flags = flags.repeat(len(slots), 0)
        if isinstance(node, observations.Set):
            flags = np.column_stack([flags, (starts[:, None] + count * width + slots).ravel()])
        starts = (starts[:, None] + width * slots).ravel()
        yield from _leaves(node.element, element_path(node, path, None), starts, flags)
    else:
        shared = isinstance(node, observations.OrExclusive | actions.OrExclusive)
        is_union = shared or isinstance(node, observations.OrInclusive | actions.OrInclusive)
        own = starts[:, None] + node.vector_size - len(children) + np.arange(len(children))
        for index, (name, child) in enumerate(children):
            needed = np.column_stack([flags, own[:, index]]) if is_union else flags
            yield from _leaves(child, element_path(node, path, name), starts, needed)
            starts = starts if shared else starts + child.vector_size
        if isinstance(node, actions.Union):
            yield Leaf(path, node, own, flags)


class HasSchemas(Protocol):
    @property
    def observation_schema(self) -> Node: ...

    @property
    def action_schema(self) -> Node: ...


def changed_schema(old: HasSchemas, new: HasSchemas, most: int = 5) -> tuple[str, str] | None:
    """The side, "observations" or "actions", whose columns have changed their meaning, and how.

    The second text names up to `most` changes, such as `Target.Speed is gone`.
    """
    for side, before, after in (
        ("observations", old.observation_schema, new.observation_schema),
        ("actions", old.action_schema, new.action_schema),
    ):
        if changes := [sentence for _, _, sentence in islice(element_changes(before, after), most)]:
            return side, "; ".join(changes)
    return None


def element_changes(old: Node, new: Node, path: str = "") -> Iterator[tuple[str, str, str]]:
    """The kind, the element's path and a sentence for each change that gives a column another meaning.

    An element has moved if it has another place among those that stayed, not if others came or went.
    """
    here = printable(path) or "the root"
    if old.type_name != new.type_name:
        yield "changed", path, f"{here} is {printable(new.type_name)} where it was {printable(old.type_name)}"
        return
    before, after = _own_keys(old), _own_keys(new)
    for key in before:
        if before[key] != after[key]:
            kind = "resized" if key in ("Num", "MaxNum") else "changed"
            yield kind, path, f"{here} has {key} {quoted(after[key])} where it had {quoted(before[key])}"
    olds, news = dict(children_of(old)), dict(children_of(new))
    places = {name: place for place, name in enumerate(news)}
    stayed = [name for name in olds if name in news], [name for name in news if name in olds]
    moved = {name for name, other in zip(*stayed, strict=True) if name != other}
    for place, (name, child) in enumerate(olds.items()):
        inner = element_path(old, path, name)
        if name not in news:
            yield "removed", inner, f"{printable(inner)} is gone"
            continue
        if name in moved:
            yield "moved", inner, f"{printable(inner)} has moved from place {place} to {places[name]}"
        yield from element_changes(child, news[name], inner)
    for name in news:
        if name not in olds:
            yield "added", child_path(path, name), f"{printable(child_path(path, name))} is new"


def _own_keys(node: Node) -> dict[str, object]:
    values = {name: getattr(node, name) for name in node.wire_fields() if name not in ("element", "elements")}
    keys = {json_key(name): list(v) if name == "element_names" else v for name, v in values.items()}
    return keys | {"Normalization": node.normalization.value}
