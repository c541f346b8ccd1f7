"""What the codec says of bad schemas and networks: the cause, the values, and the place."""

from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import (
    Limits,
    ProtocolError,
    Snapshot,
    parse_action_schema,
    parse_observation_schema,
    parse_snapshot,
)
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.elements import element_at
from lakit.codec.schemas.nodes import schema_to_json
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.snapshot.files import parse_model, read_network
from lakit.codec.snapshot.layers import structure_difference
from tests.codec.refusing import STRANGE, changed, places, refusal, spelled
from tests.engine.networks.samples import ACTION, OBSERVATION, dense, model, words

CONVOLUTION = observations.Conv1d(7, 2, 3, 4, observations.Continuous(14))
SCHEMAS = [
    pytest.param(parse_observation_schema, schema_to_json(OBSERVATION), id="observation"),
    pytest.param(parse_observation_schema, schema_to_json(CONVOLUTION), id="convolution"),
    pytest.param(parse_action_schema, schema_to_json(actions.Array(2, ACTION)), id="action"),
]


@pytest.mark.parametrize(("parse", "node"), SCHEMAS)
def test_a_value_of_the_wrong_type_is_shown_with_its_node(parse, node):
    for steps in (steps for steps in places(node) if "ElementNames" not in steps[:-1]):
        if steps[-1] in ("Element", "Elements") or steps[-2:-1] == ("Elements",):
            wanted = "an object"
        else:
            others = {"Type": "a string", "ElementNames": "a list"}
            wanted = others.get(steps[-1], "a whole number that fits in 32 bits")
        expected = f"expected {wanted}, found {STRANGE} (at {spelled(('Schema', *steps))})"
        assert refusal(parse, changed(node, steps, STRANGE)) == expected


@pytest.mark.parametrize(("parse", "node"), SCHEMAS[::2])
def test_a_missing_key_is_named_with_its_node(parse, node):
    for steps in places(node):
        if steps[-2:-1] not in (("Elements",), ("ElementNames",)) and steps[-1] != "ModifierSize":
            expected = f"the key {steps[-1]} is missing (at {spelled(('Schema', *steps[:-1]))})"
            assert refusal(parse, changed(node, steps)) == expected


@pytest.mark.parametrize(
    ("steps", "value", "message"),
    [
        (["Type"], "Dance", "'Dance' is not a type of action (at Here.Type)"),
        (["VectorSize"], 1, "VectorSize is 1, but the contents of this OrExclusive make it 6 (at Here)"),
        (["Elements", "Use", "Index"], 3, "Index is 3, but there are only 3 elements (at Here.Elements.Use)"),
        (["Elements", "Use", "Index"], 0, "Index is 0, the same as that of 'Aim' (at Here.Elements.Use)"),
    ],
)
def test_a_bad_action_schema_is_explained(steps, value, message):
    assert refusal(parse_action_schema, changed(schema_to_json(ACTION), steps, value), path="Here") == message


def test_a_schema_beyond_a_limit_is_explained():
    nested = schema_to_json(observations.Array(1, observations.And({"A": observations.Null()})))
    assert parse_observation_schema(nested, Limits(nesting=2)).vector_size == 0
    assert (
        refusal(parse_observation_schema, nested, Limits(nesting=1))
        == "the schema is nested more than 1 deep, which is the limit (at Schema)"
    )
    for _ in range(5000):
        nested = {"Type": "Array", "Num": 1, "Element": nested}
    assert (
        refusal(parse_observation_schema, nested, Limits(nesting=10_000))
        == "the schema is nested more deeply than Python can follow (at Schema)"
    )
    huge = schema_to_json(actions.Array(2**31 - 1, actions.Null()), modifier_sizes=False)
    assert (
        refusal(parse_action_schema, huge) == "this Array has more parts than the engine can hold (at Schema)"
    )
    assert refusal(element_at, ACTION, 6) == "column 6 is outside a vector of 6 values"


COPY = model(LayerKind.Copy, 3)
PACKAGE = words(0x9E2A83C1)


def snapshot(body=COPY, *, magic=0x1E9B0C80, version=1, inputs=3, outputs=3, length=None):
    return words(magic, version, inputs, outputs, 0, len(body) if length is None else length) + body


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"text", "this is not a snapshot, a model or a .uasset that holds one (at offset 0)"),
        (
            snapshot()[:9],
            "the snapshot is cut short: "
            "its header needs 24 bytes and there are 9 (at snapshot header, offset 9)",
        ),
        (
            snapshot(COPY[:5]),
            "the model is cut short: its header needs 8 bytes and there are 5 (at model header, offset 29)",
        ),
        (
            snapshot(magic=1),
            "the snapshot's magic number is 0x00000001, not 0x1E9B0C80 (at snapshot header, offset 0)",
        ),
        (
            snapshot(words(2, 1)),
            "the model's magic number is 0x00000002, not 0x0BA51C01 (at model header, offset 24)",
        ),
        (snapshot(version=2), "the snapshot's format version is 2, not 1 (at snapshot header, offset 4)"),
        (
            snapshot(length=15),
            "the header gives a model of 15 bytes, but 16 follow it (at model length, offset 20)",
        ),
        (
            snapshot(length=17),
            "the header's model length is 17, but the model's is 16 (at model length, offset 20)",
        ),
        (snapshot(inputs=4), "the header's input size is 4, but the model's is 3 (at input size, offset 8)"),
        (
            snapshot(outputs=4),
            "the header's output size is 4, but the model's is 3 (at output size, offset 12)",
        ),
        (snapshot(COPY + b"xy"), "2 bytes are left over after the last layer (at root, offset 40)"),
        (snapshot(model(99)), "unknown layer kind 99: the kinds are 1 to 31 (at root, offset 32)"),
        (COPY[:-1], "the model is cut short: Size needs 4 bytes and 3 are left (at root, offset 12)"),
        (
            model(LayerKind.Copy, 2**31),
            "Size is 2147483648 and has to be at most 2147483647 (at root, offset 12)",
        ),
        (model(LayerKind.Sequence, 0), "N is 0 and has to be at least 1 (at root, offset 12)"),
        (
            model(LayerKind.Sequence, 2, 0, 0, 0),
            "the model is cut short: 2 Layers cannot fit in the 12 bytes that are left (at root, offset 16)",
        ),
        (
            model(LayerKind.Sequence, 2, LayerKind.Copy, 3, 0, 0),
            "unknown layer kind 0: the kinds are 1 to 31 (at root.Layers[1], offset 24)",
        ),
        (
            model(LayerKind.Sequence, 2, LayerKind.Copy, 3, LayerKind.Copy, 4),
            "Layers[1] takes 4 values, but Layers[0] gives 3 (at root, offset 8)",
        ),
        (
            model(LayerKind.Slice, 3, 2, 2),
            "Slice needs SliceOffset + SliceSize <= InputSize, but SliceOffset is 2, "
            "SliceSize is 2, InputSize is 3 (at root, offset 8)",
        ),
        (PACKAGE, "the .uasset holds no model: save the network asset after it has been set up"),
        (
            PACKAGE + words(17) + COPY,
            "the .uasset gives a model of 17 bytes, but 16 follow (at model length, offset 4)",
        ),
        (
            PACKAGE + words(8, 0x0BA51C01, 2),
            "the model's format version is 2, not 1 (at model header, offset 12)",
        ),
    ],
)
def test_a_bad_network_is_explained(data, message):
    assert refusal(read_network, data) == message


@pytest.mark.parametrize(
    ("parse", "data", "what", "size"),
    [
        (parse_snapshot, snapshot(), "snapshot", 40),
        (parse_model, COPY, "model", 16),
        (read_network, PACKAGE + words(16) + COPY, "model", 16),
    ],
)
def test_each_form_is_held_to_the_limit_that_is_given(parse, data, what, size):
    assert parse(data, Limits(snapshot_bytes=size)).input_size == 3
    assert (
        refusal(parse, data, Limits(snapshot_bytes=size - 1))
        == f"the {what} has {size} bytes, and the limit is {size - 1}"
    )


def test_deep_nesting_is_explained_without_its_whole_path():
    with pytest.raises(ProtocolError) as caught:
        parse_snapshot(snapshot(model(*[LayerKind.Sequence, 1] * 5, LayerKind.Copy, 3)), Limits(nesting=4))
    assert caught.value.problem == "the layers are nested more than 4 deep, which is the limit"
    assert (caught.value.path, caught.value.offset) == ("root.Layers[0].Layers[0]...", 72)


def copy(size):
    return Layer(LayerKind.Copy, {"Size": size})


def concat(inputs, outputs, layers):
    return {"N": len(inputs), "InputSizes": inputs, "OutputSizes": outputs, "Layers": layers}


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("Copy", {"Width": 1}, "Copy has the fields ['Size'], not ['Width']"),
        ("Normalize", {"Size": 2, "Mean": [0], "Std": [1, 1]}, "Mean has the shape [1], not [2]"),
        ("Concat", concat([1], [1], []), "Concat has 0 Layers, but N says otherwise"),
        (
            "Concat",
            concat([1, 2], [1, 3], [copy(1), copy(3)]),
            "Layers[1] takes 3 values, but this Concat's InputSizes[1] is 2",
        ),
        (
            "Concat",
            concat([1], [2], [copy(1)]),
            "Layers[0] gives 1 values, but this Concat's OutputSizes[0] is 2",
        ),
        (
            "Concat",
            concat([2**30] * 2, [2**30] * 2, [copy(2**30)] * 2),
            "Concat has rows of 2147483648 values, more than the engine can hold",
        ),
    ],
)
def test_fields_that_do_not_fit_together_are_explained(kind, fields, message):
    assert refusal(Layer, LayerKind[kind], fields) == message


def test_a_difference_in_structure_is_explained():
    first = Snapshot.of(copy(3))
    others = (
        Snapshot.of(dense(np.random.default_rng(0), 3, 3)),
        Snapshot.of(copy(4)),
        replace(first, input_size=5),
        replace(first, output_size=6),
    )
    assert [structure_difference(first, other) for other in others] == [
        "the layer at root is Linear instead of Copy",
        "root (Copy) has Size 4 instead of 3",
        "the header's input size is 5 instead of 3",
        "the header's output size is 6 instead of 3",
    ]
