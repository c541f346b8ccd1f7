import json

import pytest

from lakit.codec import Limits, parse_action_schema, parse_observation_schema
from lakit.codec.errors import LimitError, ProtocolError
from lakit.codec.schemas import actions as act
from lakit.codec.schemas import observations as obs
from lakit.codec.schemas.elements import element_at
from lakit.codec.schemas.nodes import schema_to_json
from tests.engine.networks.samples import ACTION, OBSERVATION

ONE, TWO = obs.Continuous(1), obs.Continuous(2)
ATTENTION = {"attention_encoding_size": 4, "attention_head_num": 2, "value_encoding_size": 8}


@pytest.mark.parametrize(
    ("schema", "engine_text"),
    [
        (obs.Null(), '{"VectorSize":0,"EncodedSize":0,"Type":"Null"}'),
        (obs.DiscreteInclusive(3), '{"VectorSize":3,"EncodedSize":3,"Type":"DiscreteInclusive","Num":3}'),
        (
            obs.NamedDiscreteExclusive(["Idle", "Run"]),
            '{"VectorSize":2,"EncodedSize":2,"Type":"NamedDiscreteExclusive","ElementNames":["Idle","Run"]}',
        ),
        (
            obs.And({"Pos": TWO, "Fuel": ONE}),
            '{"VectorSize":3,"EncodedSize":3,"Type":"And","Elements":{"Pos":{C2,"Index":0},"Fuel":{C1,"Index":1}}}',
        ),
        (
            obs.OrExclusive({"A": ONE, "B": TWO}, encoding_size=16),
            '{"VectorSize":4,"EncodedSize":18,"Type":"OrExclusive","EncodingSize":16,'
            '"Elements":{"A":{C1,"Index":0},"B":{C2,"Index":1}}}',
        ),
        (
            obs.OrInclusive({"A": ONE, "B": TWO}, **ATTENTION),
            '{"VectorSize":5,"EncodedSize":18,"Type":"OrInclusive","AttentionEncodingSize":4,'
            '"AttentionHeadNum":2,"ValueEncodingSize":8,"Elements":{"A":{C1,"Index":0},"B":{C2,"Index":1}}}',
        ),
        (obs.Array(2, TWO), '{"VectorSize":4,"EncodedSize":4,"Type":"Array","Num":2,"Element":{C2}}'),
        (
            obs.Set(3, TWO, **ATTENTION),
            '{"VectorSize":9,"EncodedSize":17,"Type":"Set","MaxNum":3,"AttentionEncodingSize":4,'
            '"AttentionHeadNum":2,"ValueEncodingSize":8,"Element":{C2}}',
        ),
        (
            obs.Encoding(TWO, encoding_size=32),
            '{"VectorSize":2,"EncodedSize":32,"Type":"Encoding","EncodingSize":32,"Element":{C2}}',
        ),
    ],
    ids=lambda value: getattr(value, "type_name", ""),
)
def test_observations_are_written_as_the_engine_writes_them(schema, engine_text):
    for n in (1, 2):
        engine_text = engine_text.replace(
            f"C{n}", f'"VectorSize":{n},"EncodedSize":{n},"Type":"Continuous","Num":{n}'
        )
    assert json.dumps(schema_to_json(schema), separators=(",", ":")) == engine_text
    assert parse_observation_schema(json.loads(engine_text)) == schema


def test_sizes_of_an_exclusive_union():
    sizes = ACTION.vector_size, ACTION.distribution_size, ACTION.modifier_size, ACTION.action_count
    assert sizes == (6, 10, 14, 8)


def test_floats_and_sorted_keys_read_like_the_engines_file():
    text = json.dumps(schema_to_json(OBSERVATION), sort_keys=True)
    schema = parse_observation_schema(json.loads(text, parse_int=float))
    assert json.dumps(schema_to_json(schema)) == json.dumps(schema_to_json(OBSERVATION))


def test_the_order_of_elements_matters_to_equality():
    assert obs.And({"A": ONE, "B": ONE}) != obs.And({"B": ONE, "A": ONE})


def test_a_schema_of_5_5_has_no_modifier_sizes():
    node = schema_to_json(ACTION, modifier_sizes=False)
    assert "ModifierSize" not in json.dumps(node)
    assert parse_action_schema(node).modifier_size == 14


def test_unknown_keys_and_observations_are_kept():
    voxels = {"VectorSize": 7, "EncodedSize": 2, "Type": "Voxels", "Element": [None], "Index": 0}
    speed = schema_to_json(ONE) | {"Normalization": "Manual", "Index": 1}
    node = {"VectorSize": 8, "EncodedSize": 3, "Type": "And", "Elements": {"V": voxels, "S": speed}}
    schema = parse_observation_schema(node)
    assert isinstance(schema.elements["V"], obs.Unknown)
    assert schema_to_json(schema) == node


@pytest.mark.parametrize(
    ("schema", "sizes"),
    [
        (obs.Conv1d(5, 2, 3, 3, obs.Continuous(10), padding=1, padding_mode="Circular"), (10, 15)),
        (obs.Conv2d(5, 7, 1, 2, 3, obs.Continuous(35), stride=2), (35, 12)),
        (obs.Sparse(4), (4, 4)),
        (obs.NamedSparse(("A", "B")), (2, 2)),
    ],
)
def test_later_releases_nodes_are_typed_and_their_declared_sizes_believed(schema, sizes):
    node = schema_to_json(schema)
    assert (node["VectorSize"], node["EncodedSize"]) == sizes
    assert type(parse_observation_schema(node)) is type(schema)
    assert parse_observation_schema(node | {"EncodedSize": 99}).encoded_size == 99


@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("VectorSize", 3, "VectorSize is 3, but the contents of this Continuous make it 2"),
        ("DistributionSize", 2, "DistributionSize is 2"),
        ("EncodedSize", 2, "EncodedSize is 2"),
        ("ModifierSize", 2, "ModifierSize is 2"),
        *[
            ("Num", bad, "expected a whole number")
            for bad in (1.5, True, "2", None, float("nan"), 1e300, 2**31)
        ],
        ("Num", -1, "must be at least 0"),
        ("Num", ..., "the key Num is missing"),
        ("Index", ..., "the key Index is missing"),
        ("Index", 3, "only 3 elements"),
        ("Type", "Set", "'Set' is not a type of action"),
        ("Type", [], "expected a string"),
    ],
)
def test_a_bad_node_is_named(key, value, text):
    node = schema_to_json(ACTION)
    node["Elements"]["Aim"][key] = value
    if value is ...:
        del node["Elements"]["Aim"][key]
    with pytest.raises(ProtocolError, match=text) as caught:
        parse_action_schema(node, path="Actions[0]")
    assert caught.value.path.startswith("Actions[0].Elements.Aim")


def test_bad_containers_are_refused():
    node = schema_to_json(ACTION)
    node["Elements"]["Use"]["Index"] = 0
    named = schema_to_json(act.NamedDiscreteExclusive(["A"])) | {"ElementNames": [1]}
    for bad, text in [(node, "same as that of 'Aim'"), ([], "an object"), (named, "a string, found 1")]:
        with pytest.raises(ProtocolError, match=text):
            parse_action_schema(bad)


def test_the_nesting_limit():
    node = schema_to_json(ONE)
    for depth in range(1, 2001):
        node = {"VectorSize": 1, "EncodedSize": 1, "Type": "And", "Elements": {"A": node | {"Index": 0}}}
        if depth == 100:
            assert schema_to_json(parse_observation_schema(node)) == node
        if depth == 101:
            with pytest.raises(LimitError, match="more than 100 deep"):
                parse_observation_schema(node)
    with pytest.raises(LimitError, match="Python"):
        parse_observation_schema(node, Limits(nesting=5000))


@pytest.mark.parametrize(
    ("schema", "column", "name"),
    [
        (OBSERVATION, 1, "Self"),
        (OBSERVATION, 16, "Enemies[2].Position"),
        (OBSERVATION, 4, "Enemies[0].Held.Sword or Enemies[0].Held.Bow"),
        (OBSERVATION, 5, "Enemies[0].Held.Bow"),
        (OBSERVATION, 6, "the flag of Enemies[0].Held.Null"),
        (OBSERVATION, 24, "the flag of Enemies[1]"),
        (OBSERVATION, 29, "Senses.Seen[1]"),
        (OBSERVATION, 31, "the flag of Senses.Seen"),
        (ACTION, 2, "Use"),
        (TWO, 1, "the Continuous"),
        (obs.And({"a\nb": ONE}), 0, "a\\nb"),
    ],
)
def test_element_at(schema, column, name):
    assert element_at(schema, column) == name


def test_every_real_schema_is_written_back(real_files):
    files = sorted(real_files.glob("*/config*.json"))
    assert files
    for file in files:
        schemas = json.loads(file.read_bytes())["Schemas"]
        for key, parse in (("Observations", parse_observation_schema), ("Actions", parse_action_schema)):
            node = schemas[key][0]["Schema"]
            written = schema_to_json(parse(node), modifier_sizes="ModifierSize" in node)
            assert json.dumps(written) == json.dumps(node)
