"""Batches of vectors, as the walks over an action schema need them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lakit.codec.schemas import ActionSchema, actions

Rows = NDArray[Any]

LARGEST_LOG_STD = 10.0


def as_rows(values: ArrayLike, width: int, what: str, count: int | None = None) -> Rows:
    rows = np.asarray(values)
    if rows.ndim != 2 or rows.shape[1] != width or count not in (None, len(rows)):
        raise ValueError(
            f"the {what} need the shape ({'rows' if count is None else count}, {width}), not {rows.shape}"
        )
    return rows


def modifier_rows(schema: ActionSchema, modifiers: ArrayLike | None, count: int) -> Rows:
    """No modifiers are the same as modifiers of zeros."""
    if modifiers is None:
        return np.broadcast_to(np.float32(0), (count, schema.modifier_size))
    return as_rows(modifiers, schema.modifier_size, "modifiers", count)


def masked(schema: actions.Continuous | actions.Choice, modifiers: Rows) -> Rows:
    """Which entries are forbidden or pinned. Only the node's own flag decides whether its masks count."""
    result: Rows = (modifiers[:, 1 : 1 + schema.num] == 1) & (modifiers[:, :1] != 0)
    return result


def last_columns(rows: Rows, count: int) -> Rows:
    return rows[:, rows.shape[1] - count :]


def unstacked(rows: Rows, copies: int) -> Rows:
    """Each of a row's equal pieces as a row of its own."""
    return rows.reshape(len(rows) * copies, rows.shape[1] // copies)
