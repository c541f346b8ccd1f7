"""Examples for mutants of the codec and the stand-in that no other quick test killed."""

import json
import struct

import numpy as np
import pytest

from lakit.codec import (
    RELEASES,
    Blob,
    ConfigMessage,
    Control,
    Count,
    FitError,
    Id,
    LimitError,
    Limits,
    Method,
    ProtocolError,
    ReleaseError,
    Scalar,
    Streams,
    Transport,
    encode,
    parse_observation_schema,
)
from lakit.codec.config import standard_config
from lakit.codec.config_json import build_config, parse_config_files
from lakit.codec.describe.export import describe, format_json
from lakit.codec.describe.generators import config_json_schema
from lakit.codec.fit import check_episodes
from lakit.codec.regions import read_regions
from lakit.codec.releases import _command_lines
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import schema_to_json
from lakit.codec.snapshot.files import MODEL_MAGIC, SNAPSHOT_MAGIC, network_form
from lakit.codec.snapshot.kinds import Child, LayerSchema, Size, SizeTable, Tensor, _same_width
from lakit.codec.snapshot.layers import compress_weights
from lakit.codec.text import printable
from lakit.codec.wire import Scope
from lakit.spec.golden import vectors
from tests.codec.samples import EXPERIENCE_BYTES, config, experience
from tests.paths import ROOT

EXPORTS = ROOT / "spec" / "exports"


def files(release="5.7"):
    (vector,) = (vector for vector in vectors(release) if vector.name == "files-ascii")
    return {part: json.loads(data) for part, data in vector.files.items()}


def parsed(*documents):
    return parse_config_files([json.dumps(document) for document in documents])


def test_the_trainer_config_file_goes_under_its_key():
    parts = files()
    assert parsed(*parts.values()).document["TrainerSettings"] == parts["trainer"]


def test_a_file_of_5_4_is_not_taken_for_a_trainer_config():
    with pytest.raises(ReleaseError, match=r"5\.4"):
        parsed({"TrainerMethod": "PPO", "PolicyNetworkByteNum": 8})


@pytest.mark.parametrize("change", [{"ProcessNum": 2}, {"NetworkGuids": []}])
def test_wrong_regions_are_refused_at_their_key(change):
    parts = files()
    parts["regions"].update(change)
    with pytest.raises(ProtocolError) as error:
        read_regions(parsed(*parts.values()))
    assert {error.value.path} == change.keys()


@pytest.mark.parametrize(
    ("name", "value", "path"),
    [("lengths", -1, "lengths"), ("lengths", 1, "lengths"), ("starts", 1, "starts")],
)
def test_wrong_episodes_are_refused_at_their_field(name, value, path):
    with pytest.raises(FitError) as error:
        check_episodes(experience(**{name: np.array([value], np.int32)}))
    assert error.value.path == f"Experience.{path}"


def test_an_export_is_written_as_it_is_committed():
    assert format_json(describe(RELEASES["5.7"])) == (EXPORTS / "5.7.json").read_text(encoding="utf-8")


def test_a_json_schema_asks_for_an_object_and_a_wrong_document_is_named():
    export = describe(RELEASES["5.7"])
    assert config_json_schema(export)["type"] == "object"
    with pytest.raises(ValueError, match=r"^5\.7 has no config document 'other'; choose from socket, "):
        config_json_schema(export, "other")


def test_construct_keeps_to_the_limits_that_it_is_given_or_the_default():
    body, data = RELEASES["5.7"].layout(ConfigMessage).body, struct.pack("<i", 2) + b"{}"
    assert body.parse(data).json == b"{}"
    with pytest.raises(LimitError):
        body.parse(data, limits=Limits(config_bytes=1))


def test_a_forks_blob_is_sized_by_its_count_which_needs_a_bound():
    (slot,) = Blob("length").slots("note", Scope(None, {"length": 3}))
    assert (slot.dtype, slot.shape) == (np.uint8, (3,))
    with pytest.raises(ValueError, match="needs a bound"):
        Count()


def test_layer_fields_have_the_engines_types_and_alignments():
    fields = SizeTable("Sizes", "N"), Tensor("Weights", "N", "N"), Tensor("Epsilon")
    described = [(field.dtype.str, field.alignment, field.shape_in({"N": 3})) for field in fields]
    assert described == [("<u4", 64, (3,)), ("<f4", 64, (3, 3)), ("<f4", 4, ())]
    schema = _same_width(Tensor("Alpha", "Size"))
    assert [field.name for field in schema.fields] == ["Size", "Alpha"]
    assert (schema.takes({"Size": 5}), schema.gives({"Size": 5})) == (5, 5)


def test_a_command_line_has_its_options_before_the_transport():
    lines = {transport: " ".join(words) for transport, words in _command_lines("-x").items()}
    common = "{task} -p {module_dir} -m {module} {log_flag} -x"
    assert lines == {
        Transport.SOCKET: common + " Socket {address} {temp_dir}",
        Transport.SHARED_MEMORY: common + " SharedMemory {task_dir} -g {guid}",
    }


@pytest.mark.parametrize(("kind", "second"), [(actions.OrExclusive, 0), (actions.OrInclusive, 2)])
def test_the_parts_of_a_union_lie_after_its_masks(kind, second):
    parts = actions.parts(kind({"A": actions.Continuous(2), "B": actions.DiscreteExclusive(3)}))
    assert [(part.name, part.distribution, part.action, part.modifier) for part in parts] == [
        ("A", slice(0, 4), slice(0, 2), slice(3, 8)),
        ("B", slice(4, 7), slice(second, second + 3), slice(8, 12)),
    ]


def test_a_convolution_is_as_wide_as_its_output():
    line = observations.Conv1d(7, 2, 3, 4, observations.Continuous(14), padding=1)
    image = observations.Conv2d(7, 10, 1, 3, 4, observations.Continuous(70), stride=2, padding=3)
    assert (line.vector_size, line.encoded_size) == (14, 3 * 6)
    assert (image.vector_size, image.encoded_size) == (70, 3 * 5 * 7)


def test_a_model_is_an_assets_only_if_a_length_fits_before_it_and_no_snapshot_header_does():
    model = struct.pack("<2I", MODEL_MAGIC, 1)
    wrapped = b"x" + struct.pack("<I20x", SNAPSHOT_MAGIC) + model
    assert [network_form(data) for data in (b"xxx" + model, b"xxxx" + model, wrapped)] == [
        None,
        "uasset",
        None,
    ]


def test_only_what_cannot_be_printed_is_spelled_out():
    assert printable("é\\\x1b") == "é\\\\x1b"


def test_a_json_schema_has_no_keyword_that_a_validator_would_ignore():
    """A misspelt keyword is no error in JSON Schema: it just checks nothing."""
    holds_one = {"items", "additionalProperties", "if", "then", "else", "not"}
    holds_named = {"properties", "$defs"}
    plain = {"$schema", "$ref", "title", "description", "type", "required", "const", "enum", "default"}
    plain |= {"minimum", "maximum"}
    export = describe(RELEASES["5.8"])
    pending = [config_json_schema(export, name) for name in ("socket", *export["config_files"])]
    for schema in pending:
        for keyword, value in schema.items() if isinstance(schema, dict) else ():
            if keyword in holds_one:
                pending.append(value)
            elif keyword in holds_named | {"allOf", "anyOf", "oneOf"}:
                pending += value.values() if keyword in holds_named else value
            else:
                assert keyword in plain


def test_a_layer_kind_is_what_its_declaration_says():
    """The stock kinds are declared on import, before a mutant is switched on."""
    count, weights = Size("N", least=1, most=5), Tensor("W", "N", dtype="<u2", trainable=False)
    child = Child("Layers", "N + 1", "2 * N", count="N", chained=True)
    schema = LayerSchema(count, weights, child, takes="N", gives="max(N, 9)", rules=("N < 4",))
    values = {"N": 3}
    assert (count.name, count.dtype.str, count.alignment, count.least, count.most) == ("N", "<u4", 4, 1, 5)
    assert (Size("M").least, weights.dtype.str, weights.trainable, Tensor("V").trainable) == (
        0,
        "<u2",
        False,
        True,
    )
    assert (child.label(2), child.takes(values), child.gives(values), child.count(values), child.chained) == (
        "Layers[2]",
        4,
        6,
        3,
        True,
    )
    assert vars(Child("Only")) == {
        "name": "Only",
        "takes": None,
        "gives": None,
        "count": None,
        "chained": False,
    }
    assert (schema.tensors, schema.children) == ((weights,), (child,))
    assert (schema.takes(values), schema.gives(values), schema.gives.names) == (3, 9, ("N",))
    assert [(str(rule), rule(values)) for rule in schema.rules] == [("N < 4", 1)]


def test_a_message_field_is_what_its_declaration_says():
    control = Control.NetworkId
    for field in (
        Scalar(control=control),
        Id("Networks", control=control),
        Count("MaxStepNum", control=control),
    ):
        assert (field.type, field.control) == ("i32", control)
    assert (Id("Networks", "u8").type, Id("Networks").among) == ("u8", "Networks")
    assert [(c.type, c.most, c.limit) for c in (Count("Most", "u16"), Count(limit="nesting"))] == [
        ("u16", "Most", ""),
        ("i32", None, "nesting"),
    ]
    given, plain = Streams("f64", "n", "Rewards", when="Has", region="Guids"), Streams("u8", "m", "Actions")
    assert [(s.type, s.length, s.of, s.when, s.region) for s in (given, plain)] == [
        ("f64", "n", "Rewards", "Has", "Guids"),
        ("u8", "m", "Actions", "", ""),
    ]
    assert (Blob("n").when, Blob("n").region) == ("", "")


@pytest.mark.parametrize("method", [Method.PPO, Method.CLONING])
def test_the_standard_config_declares_what_the_engine_does(method):
    ppo = method is Method.PPO
    built = standard_config(observations.Continuous(2), actions.Continuous(3), [8] * (3 + ppo), method=method)
    document = json.loads(build_config(built))
    (buffer,) = document["ReplayBuffers"]
    widths = {"Observations": 2, "Actions": 3, "ActionModifiers": 7, "MemoryStates": 0, "Rewards": 1}
    for place, (name, width) in enumerate(widths.items()):
        entry = {"Id": 0, "Name": name, **({"SchemaId": 0} if place < 3 else {}), "VectorDimensionNum": width}
        assert buffer[name] == [entry] * (ppo or place < 2)
    assert (buffer["MaxEpisodeNum"], buffer["MaxStepNum"]) == (1000, 10_000)
    assert [(s["Id"], s["Name"]) for (s,) in document["Schemas"].values()] == [(0, "Default")] * 2
    assert [(n["Name"], n.get("InputSchemaId"), n.get("OutputSchemaId")) for n in document["Networks"]] == [
        ("Policy", None, None),
        *[("Critic", 0, None)] * ppo,
        ("Encoder", 0, None),
        ("Decoder", None, 0),
    ]


def test_the_third_part_lies_after_both_of_the_others():
    *_, last = actions.parts(actions.And(dict.fromkeys("ABC", actions.Continuous(2))))
    assert (last.distribution, last.action, last.modifier) == (slice(8, 12), slice(4, 6), slice(11, 16))


def test_schemas_are_equal_by_their_json_in_any_order_of_unknown_keys():
    one, other = (observations.Continuous(1, extra=extra) for extra in ({"A": 1, "B": 2}, {"B": 2, "A": 1}))
    assert one == other != observations.Continuous(1)
    read = parse_observation_schema(schema_to_json(observations.And({"Only": one})))
    assert (read.extra, read.elements["Only"].extra) == ({}, one.extra)


def test_compressed_weights_span_sixteen_bits_and_may_be_none():
    fields = compress_weights(np.float32([[-1, 0, 3]]))
    assert (fields["Weights"].dtype.str, fields["Weights"].tolist()) == ("<u2", [[0, 16384, 65535]])
    assert (fields["WeightOffsets"].tolist(), fields["WeightScales"].tolist()) == (
        [-1],
        [pytest.approx(4 / 65535)],
    )
    empty = compress_weights(np.zeros((2, 0), np.float32))
    assert [array.shape for array in empty.values()] == [(2,), (2,), (2, 0)]


def test_an_array_is_sent_in_row_order_however_it_is_stored():
    by_column = np.asfortranarray(experience().observations[0])
    assert b"".join(encode(experience(observations=(by_column,)), config())) == EXPERIENCE_BYTES
