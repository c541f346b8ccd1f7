"""Names, numbers and arrays, leaning to the values that break things."""

import itertools
import math
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

ODD_NAMES = ("Política", "速度", "Критик", "🎮", 'a "b" \\ {c}', "Type", "Networks", "two words", "%s")
"""Outside ASCII, outside the basic plane, in need of escapes, or the same as a key of the config."""
_LETTERS = "abXY09_ -./:'<&éß€語𝄞"

# Quiet and signalling NaNs with payloads, the infinities, -0 and the smallest subnormal.
_ODD_FLOAT_BITS = np.array(
    [0x7FC00001, 0x7F800001, 0xFFC12345, 0xFFBFFFFF, 0x7F800000, 0xFF800000, 0x80000000, 1], "<u4"
)


def seeds() -> st.SearchStrategy[int]:
    return st.integers(0, 2**32 - 1)


def names() -> st.SearchStrategy[str]:
    """Printable text, as in the name of an element."""
    # For st.text, Hypothesis would leave a cache folder wherever `lakit fuzz` is run.
    words = st.lists(st.sampled_from(_LETTERS), min_size=1, max_size=8).map("".join)
    return st.sampled_from(("A", "B", "C", *ODD_NAMES)) | words


def distinct_names(least: int = 0, most: int = 3) -> st.SearchStrategy[list[str]]:
    """The engine compares names without regard to case."""
    return st.lists(names(), min_size=least, max_size=most, unique_by=str.casefold)


def any_bits(dtype: np.dtype[Any], shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
    """An array of arbitrary bits. A third of the floats are special ones."""
    array = np.frombuffer(rng.bytes(math.prod(shape) * dtype.itemsize), dtype).copy()
    if dtype == np.float32:
        special = rng.random(len(array)) < 1 / 3
        array.view("<u4")[special] = rng.choice(_ODD_FLOAT_BITS, int(special.sum()))
    return array.reshape(shape)


@st.composite
def splits(draw: st.DrawFn, data: bytes) -> list[bytes]:
    """`data` in pieces: cut at a few places, or at regular intervals down to every byte."""
    cuts = draw(
        st.sets(st.integers(0, len(data)), max_size=12)
        | st.integers(1, 9).map(lambda step: set(range(0, len(data), step)))
    )
    return [data[start:end] for start, end in itertools.pairwise(sorted(cuts | {0, len(data)}))]
