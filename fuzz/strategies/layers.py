"""Layer trees of every kind in `LAYER_SCHEMAS`, from each kind's own fields and rules."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from lakit.codec import Layer, LayerKind, Release, Snapshot
from lakit.codec.snapshot import LAYER_SCHEMAS, Child, LayerSchema, Size, SizeTable, Tensor
from lakit.engine.networks import blocks
from lakit.fuzz.strategies.values import any_bits, seeds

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
    """`kind` fixes the root. Unless `finite`, the weights are arbitrary bits. No release: all the kinds."""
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
