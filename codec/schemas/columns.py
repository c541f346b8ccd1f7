"""Which element of a schema a column of its vector belongs to."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import Node, child_path, children_of
from lakit.codec.text import printable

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
