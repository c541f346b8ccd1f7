"""What the rules share: a leaf's values, and the words for an element and a number."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec.hazards import Diagnosis
from lakit.codec.schemas.elements import Leaf
from lakit.codec.text import printable

Rows = NDArray[Any]

LARGE = 30.0
"""A root mean square above this is far out of scale. Speeds in metres and angles in radians stay below."""

_VALUES_AT_ONCE = 1 << 22


def pieces(rows: Rows) -> list[Rows]:
    """The rows in runs of about equal length, since a recording may be a file of gigabytes."""
    return np.array_split(rows, min(rows.size // _VALUES_AT_ONCE + 1, len(rows))) if len(rows) else []


def columns_of(leaf: Leaf, rows: Rows) -> Rows:
    """A leaf's values as a contiguous [width, n], which numpy reduces many times faster than [n, width]."""
    if len(leaf.columns) == 1 and not leaf.flags.size:
        return np.ascontiguousarray(rows[:, leaf.columns[0, 0] : leaf.columns[0, -1] + 1].T)
    return np.ascontiguousarray(leaf.values(rows).T)


def about(code: str, side: str, leaf: Leaf, text: str) -> Diagnosis:
    element = f"{side} {printable(leaf.path)}" if leaf.path else side
    return Diagnosis(code, leaf.path or None, f"the {element} {text}")


def which_value(leaf: Leaf, column: int) -> str:
    return f" at index {column}" if leaf.columns.shape[1] > 1 else ""


def rounded(value: float, digits: int = 2) -> str:
    """To so many significant digits, such as `15,000`."""
    value = float(f"{value:.{digits}g}")
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:g}"
