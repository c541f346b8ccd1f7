"""The layers of the engine's default networks, with their first weights.

The plain layers come first, and then those that a schema gives: an encoder for observations, and a decoder
for actions.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lakit.codec import ActionSchema, LimitError, Limits, ObservationSchema
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import ACTIVATIONS, json_key
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.snapshot.kinds import LAYER_SCHEMAS, Size


class BoundedWeights(np.random.Generator):
    """A generator for networks whose sizes come from a file. It refuses to draw weights beyond the limits."""

    def __init__(self, seed: int, limits: Limits) -> None:
        super().__init__(np.random.PCG64(seed))
        self._limit, self._drawn = limits.snapshot_bytes, 0

    def standard_normal(self, size: Any = None, *more: Any, **options: Any) -> Any:
        wanted = 4 * math.prod(size)
        self._drawn += wanted
        if wanted > self._limit or self._drawn > 4 * self._limit:
            raise LimitError(
                f"with a layer of {' x '.join(map(str, size))} weights, the networks for these schemas "
                f"are above the limit of {self._limit} bytes for a snapshot"
            )
        return super().standard_normal(size, *more, **options)


def copy(size: int) -> Layer:
    return Layer(LayerKind.Copy, {"Size": size})


def activation(name: str, size: int) -> Layer:
    if name not in ACTIVATIONS:
        raise ValueError(f"the activation is {name!r}; choose one of {', '.join(ACTIVATIONS)}")
    return Layer(LayerKind[name], {"Size": size})


def affine(size: int, mean: ArrayLike = 0.0, std: float = 1.0) -> Layer:
    return Layer(
        LayerKind.Denormalize, {"Size": size, "Mean": np.full(size, mean), "Std": np.full(size, std)}
    )


def first_weights(
    rng: np.random.Generator, shape: Sequence[int], inputs: int, scale: float = 1.0
) -> ArrayLike:
    return rng.standard_normal(shape, np.float32) * (scale * math.sqrt(2 / (inputs or 1)))


def linear(rng: np.random.Generator, inputs: int, outputs: int, scale: float = 1.0) -> Layer:
    weights = first_weights(rng, (inputs, outputs), inputs, scale)
    fields = {"InputSize": inputs, "OutputSize": outputs, "Biases": np.zeros(outputs), "Weights": weights}
    return Layer(LayerKind.Linear, fields)


def sequence(*layers: Layer) -> Layer:
    return Layer(LayerKind.Sequence, {"N": len(layers), "Layers": layers})


def concat(*layers: Layer) -> Layer:
    fields = {
        "N": len(layers),
        "InputSizes": [layer.input_size for layer in layers],
        "OutputSizes": [layer.output_size for layer in layers],
        "Layers": layers,
    }
    return Layer(LayerKind.Concat, fields)


def array(count: int, layer: Layer) -> Layer:
    sizes = {"ElementInputSize": layer.input_size, "ElementOutputSize": layer.output_size}
    return Layer(LayerKind.Array, {"ElementNum": count, **sizes, "SubLayer": layer})


def mlp(rng: np.random.Generator, widths: Sequence[int], function: str, *, activate_last: bool) -> Layer:
    """A Linear layer between each two widths, with the activation in between."""
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [linear(rng, inputs, outputs), activation(function, outputs)]
    return sequence(*(layers if activate_last else layers[:-1]))


_SMALLEST_PRIOR = float(np.finfo(np.float32).tiny)


def encoder_layer(schema: ObservationSchema, rng: np.random.Generator) -> Layer:
    match schema:
        case observations.Null():
            return copy(0)
        case observations.And():
            return concat(*[encoder_layer(child, rng) for child in schema.elements.values()])
        case observations.Array():
            return array(schema.num, encoder_layer(schema.element, rng))
        case observations.Set():
            return _set(schema, encoder_layer(schema.element, rng), rng)
        case observations.OrExclusive() | observations.OrInclusive():
            return _union(schema, [encoder_layer(child, rng) for child in schema.elements.values()], rng)
        case observations.Encoding():
            widths = [schema.element.encoded_size] + [schema.encoding_size] * (schema.layer_num + 1)
            child = encoder_layer(schema.element, rng)
            return sequence(child, mlp(rng, widths, schema.activation, activate_last=True))
        case observations.Conv1d() | observations.Conv2d():
            if convolution := _convolution(schema, encoder_layer(schema.element, rng), rng):
                return sequence(convolution, activation("ReLU", schema.encoded_size))
    if schema.vector_size == schema.encoded_size:
        return affine(schema.vector_size)
    # What the engine builds for this node is not known, so any layer of the declared sizes has to do.
    return linear(rng, schema.vector_size, schema.encoded_size)


def decoder_layer(schema: ActionSchema, rng: np.random.Generator) -> Layer:
    match schema:
        case actions.Continuous():
            return affine(schema.distribution_size)
        case actions.And() | actions.Union():
            children = [decoder_layer(child, rng) for child in schema.elements.values()]
            return concat(*children, *([_logits(schema)] if isinstance(schema, actions.Union) else []))
        case actions.Choice():
            return _logits(schema)
        case actions.Array():
            return array(schema.num, decoder_layer(schema.element, rng))
        case actions.Encoding():
            widths = [schema.encoding_size] * (schema.layer_num + 1) + [schema.element.encoded_size]
            return sequence(
                activation(schema.activation, schema.encoding_size),
                mlp(rng, widths, schema.activation, activate_last=False),
                decoder_layer(schema.element, rng),
            )
    return copy(0)


def flow_decoder_layer(schema: ActionSchema, chunk_size: int) -> Layer:
    match schema:
        case actions.Union():
            raise ValueError(f"flow matching cannot use an {schema.type_name}")
        case actions.And():
            return concat(*[flow_decoder_layer(child, chunk_size) for child in schema.elements.values()])
        case actions.Array():
            return array(schema.num, flow_decoder_layer(schema.element, chunk_size))
        case actions.Encoding():
            return flow_decoder_layer(schema.element, chunk_size)
        case actions.Null():
            return copy(0)
    return affine(schema.vector_size * chunk_size)


def _logits(schema: actions.Choice) -> Layer:
    default = 1 / (schema.num or 1) if schema.exclusive else 0.5
    priors = np.full(schema.num, default if schema.priors is None else schema.priors, np.float64)
    odds = priors if schema.exclusive else priors / np.maximum(1 - priors, _SMALLEST_PRIOR)
    return affine(schema.num, np.log(np.maximum(odds, _SMALLEST_PRIOR)))


def _attention(schema: observations.Set | observations.OrInclusive) -> tuple[dict[str, int], dict[str, int]]:
    """The pooling layer's own sizes, and the output widths of its query, key and value layers."""
    heads, keys, values = (
        schema.attention_head_num,
        schema.attention_encoding_size,
        schema.value_encoding_size,
    )
    sizes = {"OutputEncodingSize": values, "AttentionEncodingSize": keys, "AttentionHeadNum": heads}
    return sizes, {"Query": heads * keys, "Key": heads * keys, "Value": heads * values}


def _set(schema: observations.Set, child: Layer, rng: np.random.Generator) -> Layer:
    sizes, widths = _attention(schema)
    fields = {
        "MaxElementNum": schema.max_num,
        "ElementInputSize": child.input_size,
        "ElementOutputSize": child.output_size,
        "SubLayer": child,
        **{f"{role}Layer": linear(rng, child.output_size, width) for role, width in widths.items()},
    }
    return Layer(LayerKind.AggregateSet, {**fields, **sizes})


def _union(
    schema: observations.OrExclusive | observations.OrInclusive,
    children: list[Layer],
    rng: np.random.Generator,
) -> Layer:
    if isinstance(schema, observations.OrExclusive):
        kind = LayerKind.AggregateOrExclusive
        sizes, widths = {"OutputEncodingSize": schema.encoding_size}, {"Encoders": schema.encoding_size}
    else:
        kind = LayerKind.AggregateOrInclusive
        sizes, roles = _attention(schema)
        widths = {f"{role}Layers": width for role, width in roles.items()}
    fields = {
        "N": len(children),
        "SubLayerInputSizes": [child.input_size for child in children],
        "SubLayerOutputSizes": [child.output_size for child in children],
        "SubLayers": children,
        **{
            name: [linear(rng, child.output_size, width) for child in children]
            for name, width in widths.items()
        },
    }
    return Layer(kind, {**fields, **sizes})


def _convolution(
    schema: observations.Conv1d | observations.Conv2d, child: Layer, rng: np.random.Generator
) -> Layer | None:
    """The node's layer, or None if its numbers do not describe a convolution as lakit understands one."""
    kind = LayerKind[schema.type_name]
    given = {json_key(name): getattr(schema, name) for name in schema.wire_fields()}
    given["PaddingMode"] = int(str(schema.padding_mode).lower() in ("1", "circular"))
    sizes = {entry.name: given[entry.name] for entry in LAYER_SCHEMAS[kind].fields if isinstance(entry, Size)}
    shape = LAYER_SCHEMAS[kind].tensors[0].shape_in(sizes)
    weights = first_weights(rng, shape, math.prod(shape[1:]))
    try:
        layer = Layer(kind, {**sizes, "Weights": weights, "Biases": np.zeros(shape[0]), "SubLayer": child})
    except ValueError:
        return None
    return (
        layer if (layer.input_size, layer.output_size) == (schema.vector_size, schema.encoded_size) else None
    )
