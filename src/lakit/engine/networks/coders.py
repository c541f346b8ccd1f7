"""The layers that the engine builds from a schema: an encoder for observations, a decoder for actions."""

import math

import numpy as np

from lakit.codec.schemas import ActionSchema, ObservationSchema, actions, observations
from lakit.codec.schemas.nodes import json_key
from lakit.codec.snapshot import LAYER_SCHEMAS, Layer, LayerKind, Size
from lakit.engine.networks import blocks

_SMALLEST_PRIOR = float(np.finfo(np.float32).tiny)


def encoder_layer(schema: ObservationSchema, rng: np.random.Generator) -> Layer:
    match schema:
        case observations.Null():
            return blocks.copy(0)
        case observations.And():
            return blocks.concat(*[encoder_layer(child, rng) for child in schema.elements.values()])
        case observations.Array():
            return blocks.array(schema.num, encoder_layer(schema.element, rng))
        case observations.Set():
            return _set(schema, encoder_layer(schema.element, rng), rng)
        case observations.OrExclusive() | observations.OrInclusive():
            return _union(schema, [encoder_layer(child, rng) for child in schema.elements.values()], rng)
        case observations.Encoding():
            widths = [schema.element.encoded_size] + [schema.encoding_size] * (schema.layer_num + 1)
            child = encoder_layer(schema.element, rng)
            return blocks.sequence(child, blocks.mlp(rng, widths, schema.activation, activate_last=True))
        case observations.Conv1d() | observations.Conv2d():
            if convolution := _convolution(schema, encoder_layer(schema.element, rng), rng):
                return blocks.sequence(convolution, blocks.activation("ReLU", schema.encoded_size))
    if schema.vector_size == schema.encoded_size:
        return blocks.affine(schema.vector_size)
    # What the engine builds for this node is not known, so any layer of the declared sizes has to do.
    return blocks.linear(rng, schema.vector_size, schema.encoded_size)


def decoder_layer(schema: ActionSchema, rng: np.random.Generator) -> Layer:
    match schema:
        case actions.Continuous():
            return blocks.affine(schema.distribution_size)
        case actions.And() | actions.Union():
            children = [decoder_layer(child, rng) for child in schema.elements.values()]
            return blocks.concat(*children, *([_logits(schema)] if isinstance(schema, actions.Union) else []))
        case actions.Choice():
            return _logits(schema)
        case actions.Array():
            return blocks.array(schema.num, decoder_layer(schema.element, rng))
        case actions.Encoding():
            widths = [schema.encoding_size] * (schema.layer_num + 1) + [schema.element.encoded_size]
            return blocks.sequence(
                blocks.activation(schema.activation, schema.encoding_size),
                blocks.mlp(rng, widths, schema.activation, activate_last=False),
                decoder_layer(schema.element, rng),
            )
    return blocks.copy(0)


def flow_decoder_layer(schema: ActionSchema, chunk_size: int) -> Layer:
    match schema:
        case actions.Union():
            raise ValueError(f"flow matching cannot use an {schema.type_name}")
        case actions.And():
            return blocks.concat(
                *[flow_decoder_layer(child, chunk_size) for child in schema.elements.values()]
            )
        case actions.Array():
            return blocks.array(schema.num, flow_decoder_layer(schema.element, chunk_size))
        case actions.Encoding():
            return flow_decoder_layer(schema.element, chunk_size)
        case actions.Null():
            return blocks.copy(0)
    return blocks.affine(schema.vector_size * chunk_size)


def _logits(schema: actions.Choice) -> Layer:
    default = 1 / (schema.num or 1) if schema.exclusive else 0.5
    priors = np.full(schema.num, default if schema.priors is None else schema.priors, np.float64)
    odds = priors if schema.exclusive else priors / np.maximum(1 - priors, _SMALLEST_PRIOR)
    return blocks.affine(schema.num, np.log(np.maximum(odds, _SMALLEST_PRIOR)))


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
        **{f"{role}Layer": blocks.linear(rng, child.output_size, width) for role, width in widths.items()},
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
            name: [blocks.linear(rng, child.output_size, width) for child in children]
            for name, width in widths.items()
        },
    }
    return Layer(kind, {**fields, **sizes})


def _convolution(
    schema: observations.Conv1d | observations.Conv2d, child: Layer, rng: np.random.Generator
) -> Layer | None:
    """None if the node's numbers do not describe a convolution as lakit understands one."""
    kind = LayerKind[schema.type_name]
    given = {json_key(name): getattr(schema, name) for name in schema.wire_fields()}
    given["PaddingMode"] = int(str(schema.padding_mode).lower() in ("1", "circular"))
    sizes = {entry.name: given[entry.name] for entry in LAYER_SCHEMAS[kind].fields if isinstance(entry, Size)}
    shape = LAYER_SCHEMAS[kind].tensors[0].shape_in(sizes)
    weights = blocks.first_weights(rng, shape, math.prod(shape[1:]))
    try:
        layer = Layer(kind, {**sizes, "Weights": weights, "Biases": np.zeros(shape[0]), "SubLayer": child})
    except ValueError:
        return None
    return (
        layer if (layer.input_size, layer.output_size) == (schema.vector_size, schema.encoded_size) else None
    )
