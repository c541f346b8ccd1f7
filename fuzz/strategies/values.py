"""Names, schemas, rows, configs, messages and layers, leaning to the values that break things.

They are drawn from the codec's own tables, so that a fork's new field is filled too. They are anything that
the protocol can carry, and need not be trainable.
"""

import dataclasses
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from lakit.codec import (
    RELEASES,
    ActionSchema,
    Config,
    ConfigMessage,
    Count,
    Id,
    Layout,
    Message,
    Method,
    ObservationSchema,
    Party,
    Release,
    Scalar,
    ShortExperience,
    Snapshot,
)
from lakit.codec.config import NetworkEntry, ReplayBufferEntry, SchemaEntry
from lakit.codec.config_json import build_config
from lakit.codec.keys import EMBED_KEY, MEMORY_KEY, MODELS, SETTINGS, Key, RunOptions, keys_of
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import ACTIVATIONS, Node, Normalization
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.snapshot.kinds import LAYER_SCHEMAS, Child, LayerSchema, Size, SizeTable, Tensor
from lakit.codec.wire import Floats, Scope
from lakit.engine.networks import blocks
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


_SPAN = 6
"""How far above its least value a whole number goes. Many of them size arrays."""


def releases() -> st.SearchStrategy[Release]:
    return st.sampled_from(list(RELEASES.values()))


@st.composite
def configs(draw: st.DrawFn, release: Release | None = None, *, least: int = 0) -> Config:
    """A config with `least` to three networks and replay buffers, any streams, and widths down to 0."""
    release = release or draw(releases())
    method = draw(st.sampled_from(release.methods))
    absent = release.config.absent_keys | ({EMBED_KEY} if method is Method.PPO else set())
    model_key, model = MODELS.get(method, ("", None))

    def numbered(entry: st.SearchStrategy[Any], least: int, most: int) -> tuple[Any, ...]:
        entries = draw(st.lists(entry, min_size=least, max_size=max(least, most)))
        return tuple(dataclasses.replace(entry, id=index) for index, entry in enumerate(entries))

    def schemas(schema: st.SearchStrategy[Any]) -> tuple[Any, ...]:
        return numbered(st.builds(SchemaEntry, st.just(0), names(), schema), 0, 2)

    return Config(
        networks=numbered(_records(NetworkEntry, absent), least, 3),
        replay_buffers=numbered(_records(ReplayBufferEntry, absent), least, 3),
        observation_schemas=schemas(observation_schemas(release, depth=1, wide=True)),
        action_schemas=schemas(action_schemas(release, depth=1, wide=True)),
        settings=draw(_records(SETTINGS[method][1], absent)),
        options=draw(_records(RunOptions, absent)),
        release=release,
        timestamp=draw(names()),
        memory_state_num=None if MEMORY_KEY in absent else draw(st.none() | st.integers(0, _SPAN)),
        model=draw(_records(model, absent)) if model and model_key not in absent else None,
    )


@st.composite
def _records(draw: st.DrawFn, record: type, absent: Collection[str]) -> Any:
    keys = [key for key in keys_of(record).values() if key.name not in absent]
    return record(**{key.attribute: draw(_values(key, absent)) for key in keys})


def _values(key: Key, absent: Collection[str]) -> st.SearchStrategy[Any]:
    if key.is_list:
        return st.lists(_records(key.type, absent), max_size=3).map(tuple)
    if key.choices:
        return st.sampled_from(key.choices)
    if key.type is float:
        return st.floats(key.least, key.most, width=32, allow_nan=False, allow_infinity=False)
    if key.type is int:
        numbers = st.integers(int(key.least or 0), int(key.least or 0) + _SPAN)
        return st.none() | numbers if key.default is None else numbers
    return st.booleans() if key.type is bool else names()


_MOST_ROWS = 64


@st.composite
def messages(draw: st.DrawFn, config: Config, kind: type[Message]) -> Message:
    """A well-framed message with any content: episodes need not add up, and floats are any bits."""
    if kind is ConfigMessage:
        return ConfigMessage(build_config(config, draw(st.sampled_from(("\n", "\r\n")))))
    layout, rng = config.release.layout(kind), np.random.default_rng(draw(seeds()))
    values: dict[str, Any] = {}
    scope = Scope(config, values)
    for name, field in layout.fields.items():
        slots = field.slots(name, scope)
        if isinstance(field, Id):
            values[name] = draw(st.integers(0, len(scope[field.among]) - 1))
        elif isinstance(field, Count):
            values[name] = draw(st.integers(0, min(field.bound(scope), _MOST_ROWS)))
        elif isinstance(field, Scalar) and slots[0].dtype.kind == "f":
            values[name] = draw(st.floats(width=32, allow_nan=False))
        else:
            values[name] = field.join([any_bits(slot.dtype, slot.shape, rng) for slot in slots], scope)
    return layout.pack(values)


@st.composite
def streams(draw: st.DrawFn, config: Config, sender: Party) -> list[Message]:
    """All that one side sends, in any order. The engine's begins with its config."""
    kinds = [
        layout.message
        for layout in config.release.layouts
        if layout.sender is sender
        and layout.message not in (ConfigMessage, ShortExperience)  # a second config needs ids of its own
        and _can_be_sent(layout, config)
    ]
    chosen = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=6))
    return [draw(messages(config, kind)) for kind in [ConfigMessage] * (sender is Party.ENGINE) + chosen]


def _can_be_sent(layout: Layout, config: Config) -> bool:
    return all(Scope(config, {})[field.among] for field in layout.fields.values() if isinstance(field, Id))


_SIZES = (2, 1, 3, 4, 0)
_DIVISORS = ("Std", "Epsilon")


@st.composite
def layers(
    draw: st.DrawFn,
    release: Release | None = None,
    *,
    kind: LayerKind | None = None,
    depth: int = 2,
    finite: bool = True,
) -> Layer:
    """A tree of the layer kinds that `release` knows, or of all kinds, with `kind` at its root.

    Unless `finite`, the weights are arbitrary bits.
    """
    kinds = [
        known
        for known, schema in LAYER_SCHEMAS.items()
        if (depth or not schema.children) and (release is None or known <= release.highest_layer_kind)
    ]
    kind = kind or draw(st.sampled_from(kinds))
    schema, rng = LAYER_SCHEMAS[kind], np.random.default_rng(draw(seeds()))
    # All the sizes come first, since a child can depend on one that is stored after it.
    fields: dict[str, Any] = _sizes(draw, schema, rng)
    for entry in schema.fields:
        if isinstance(entry, SizeTable):
            fields[entry.name] = [draw(st.sampled_from(_SIZES)) for _ in range(*entry.shape_in(fields))]
        elif isinstance(entry, Tensor):
            shape = entry.shape_in(fields)
            fields[entry.name] = _tame(entry, shape, rng) if finite else any_bits(entry.dtype, shape, rng)
        elif isinstance(entry, Child):
            inner = layers(release, depth=max(depth - 1, 0), finite=finite)
            children: list[Layer] = []
            for index in range(entry.count(fields) if entry.count else 1):
                scope = {**fields, "i": index}
                takes = entry.takes(scope) if entry.takes else None
                if entry.chained and children:
                    takes = children[-1].output_size
                children.append(_fitted(draw(inner), takes, entry.gives(scope) if entry.gives else None, rng))
            fields[entry.name] = children if entry.count else children[0]
    return Layer(kind, fields)


def snapshots(release: Release | None = None, **options: Any) -> st.SearchStrategy[Snapshot]:
    """`options` are those of `layers`."""
    return st.builds(Snapshot.of, layers(release, **options), seeds())


def _sizes(draw: st.DrawFn, schema: LayerSchema, rng: np.random.Generator) -> dict[str, int]:
    choices = {
        entry.name: [size for size in _SIZES if entry.least <= size <= entry.most]
        for entry in schema.fields
        if isinstance(entry, Size)
    }
    sizes = {name: draw(st.sampled_from(allowed)) for name, allowed in choices.items()}
    # Rules can be equations, which a filter would meet too seldom.
    while broken := [name for rule in schema.rules if not rule(sizes) for name in rule.names]:
        sizes.update({name: int(rng.choice(choices[name])) for name in broken})
    return sizes


def _tame(tensor: Tensor, shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
    """Weights under which rows keep their order of magnitude."""
    if tensor.dtype.kind != "f":
        return any_bits(tensor.dtype, shape, rng)
    if tensor.name in _DIVISORS:
        return rng.uniform(0.5, 1.5, shape)
    return rng.normal(0, 2**-16 if tensor.name == "WeightScales" else 0.5, shape)


def _fitted(layer: Layer, takes: int | None, gives: int | None, rng: np.random.Generator) -> Layer:
    """The layer, with a Linear on any side where its width is not the one that its parent needs."""
    row = [layer]
    if takes is not None and takes != layer.input_size:
        row.insert(0, blocks.linear(rng, takes, layer.input_size, 0.7))
    if gives is not None and gives != layer.output_size:
        row.append(blocks.linear(rng, layer.output_size, gives, 0.7))
    return layer if len(row) == 1 else blocks.sequence(*row)
