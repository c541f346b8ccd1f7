"""Names, numbers, schemas and the rows that fit them, leaning to the values that break things."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from lakit.codec import ActionSchema, ObservationSchema, Release
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import ACTIVATIONS, Node, Normalization
from lakit.codec.wire import Floats
from lakit.engine.networks.sampling import random_modifiers, random_observations, sample_actions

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


def distinct_names(least: int = 0) -> st.SearchStrategy[list[str]]:
    """The engine compares names without regard to case."""
    return st.lists(names(), min_size=least, max_size=3, unique_by=str.casefold)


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


_CONTAINERS = {"element", "elements"}
_MAY_BE_EMPTY = {"And", "Array"}
_NEVER_EMPTY = {"OrExclusive", "Set", "DiscreteExclusive", "NamedDiscreteExclusive"}
"""The engine cannot run or sample one of these that holds nothing."""
_MODES = [mode.value for mode in Normalization]
_KEY_VALUES: Mapping[tuple[str, str], st.SearchStrategy[Any]] = {
    ("Observations", "Normalization"): st.sampled_from(_MODES),
    ("Actions", "Normalization"): st.sampled_from(
        [m for m in _MODES if m != Normalization.AutoDimensionAverage]
    ),
    ("Actions", "EncodingDepth"): st.integers(1, 3),
    ("Actions", "ActivationFunction"): st.sampled_from(ACTIVATIONS),
}


def observation_schemas(
    release: Release = DEFAULT_RELEASE, *, depth: int = 3, wide: bool = False
) -> st.SearchStrategy[ObservationSchema]:
    """`wide` adds leaves of no width."""
    kinds = [kind for name, kind in observations.TYPES.items() if name in release.schema_types]
    return _nodes(kinds, _extra_keys(release, "Observations"), depth, wide)


def action_schemas(
    release: Release = DEFAULT_RELEASE, *, depth: int = 3, wide: bool = False, unions: bool = True
) -> st.SearchStrategy[ActionSchema]:
    kinds = [kind for name, kind in actions.TYPES.items() if name not in release.absent_action_types]
    kinds = [kind for kind in kinds if unions or not issubclass(kind, actions.Union)]
    return _nodes(kinds, _extra_keys(release, "Actions"), depth, wide)


def observation_rows(schema: ObservationSchema, rows: int) -> st.SearchStrategy[Floats]:
    return seeds().map(lambda seed: random_observations(schema, rows, np.random.default_rng(seed)))


class Sampled(NamedTuple):
    """Actions, and the decoder's output and the modifiers that they were drawn under."""

    distribution: Floats
    modifiers: Floats
    actions: Floats


@st.composite
def action_rows(draw: st.DrawFn, schema: ActionSchema, rows: int) -> Sampled:
    rng = np.random.default_rng(draw(seeds()))
    distribution = rng.standard_normal((rows, schema.distribution_size), np.float32)
    modifiers = random_modifiers(schema, rows, rng)
    return Sampled(distribution, modifiers, sample_actions(schema, distribution, modifiers, rng))


def _extra_keys(release: Release, side: str) -> dict[str, dict[str, Any]]:
    return {
        type_name: {key: _KEY_VALUES.get((side, key), st.just(kind(1))) for key, kind in keys.items()}
        for (owner, type_name), keys in release.extra_node_keys.items()
        if owner == side
    }


@st.composite
def _nodes(
    draw: st.DrawFn, kinds: Sequence[type[Node]], extras: Mapping[str, Any], depth: int, wide: bool
) -> Any:
    leaves = [kind for kind in kinds if not _CONTAINERS & set(kind.wire_fields())]
    branches = [kind for kind in kinds if kind not in leaves]
    kind = draw(st.sampled_from(branches if depth and draw(st.integers(0, 2)) else leaves))
    name, child = kind.__name__, _nodes(kinds, extras, depth - 1, wide)
    least = 0 if name in _MAY_BE_EMPTY or (wide and name not in _NEVER_EMPTY) else 1
    values: dict[str, Any] = {}
    for field in kind.wire_fields():
        if field == "element":
            values[field] = draw(child)
        elif field == "elements":
            values[field] = {key: draw(child) for key in draw(distinct_names(least))}
        elif field == "element_names":
            values[field] = tuple(draw(distinct_names(least)))
        else:
            values[field] = draw(st.sampled_from((1, 2, 3, 4, least if field == "num" else 1)))
    if "kernel_size" in values:
        _make_convolvable(values)
    return kind(**values, extra=draw(st.fixed_dictionaries(extras.get(name, {}))))


def _make_convolvable(values: dict[str, Any]) -> None:
    sides = [size for name, size in values.items() if name.startswith("input_")]
    values.update(
        kernel_size=min(values["kernel_size"], *sides),
        padding=values["padding"] % 2,
        padding_mode=0,
        # The engine cannot set up a convolution directly over a leaf.
        element=observations.And(
            {"Image": observations.Continuous(values["in_channels"] * int(np.prod(sides)))}
        ),
    )
