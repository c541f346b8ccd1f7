"""Where each leaf of a schema has its values in a vector, and in which rows they count."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import Node, children_of, element_path


@dataclass(frozen=True, eq=False)
class Leaf:
    path: str
    node: Node
    """A node without children, or a union of actions, whose own columns are its flags."""
    columns: NDArray[np.intp]
    """[copies, width]. Under an array or a set there are several copies."""
    flags: NDArray[np.intp]
    """[copies, depth]: the columns that must all be set for that copy to be present."""

    def present(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        """[rows, copies]."""
        return np.asarray((rows[:, self.flags] != 0).all(2))

    def values(self, rows: NDArray[Any]) -> NDArray[Any]:
        """[n, width]: every copy that is present."""
        values: NDArray[Any] = rows[:, self.columns][self.present(rows)]
        return values


def leaves_of(schema: Node) -> list[Leaf]:
    """Those that have columns, in the order of their Denormalize layers in an encoder or a decoder."""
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
