import contextlib
import struct
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import Limits, Snapshot, build_snapshot, parse_snapshot
from lakit.codec.errors import LimitError, ProtocolError
from lakit.codec.snapshot import Layer, LayerKind, replace_fields
from lakit.codec.snapshot.files import network_form, parse_model, read_network
from lakit.codec.snapshot.kinds import LAYER_SCHEMAS
from lakit.codec.snapshot.layers import (
    compress_weights,
    expand_weights,
    non_finite_weights,
    parameter_count,
    structure_difference,
    walk_arrays,
    walk_layers,
)
from lakit.engine.networks import blocks
from tests.engine.networks.samples import dense, model, unconfirmed_layers, words
from tests.engine.networks.vectors import NETWORK_CASES, each, network_bytes

LINEAR = network_bytes("linear")
SMALL_CASES = [case for case in NETWORK_CASES if case["group"] == "layer"]


def patched(data, offset, number):
    return data[:offset] + words(number) + data[offset + 4 :]


def refusal(data, parse=parse_snapshot):
    with pytest.raises(ProtocolError) as caught:
        parse(data)
    return caught.value


def asset(bare):
    return words(0x9E2A83C1) + b"/Game/NN\0" + words(len(bare)) + bare + b"None\0"


def test_the_vectors_and_the_formula_tests_cover_every_kind():
    seen = {kind for case in NETWORK_CASES for kind in case["kinds"]}
    assert seen == {kind.name for kind in LAYER_SCHEMAS} - {"GRUCell", "Conv1d", "Conv2d", "Softmax"}
    assert seen | {layer.kind.name for layer in unconfirmed_layers()} == set(LayerKind.__members__)


def test_arrays_are_read_only_views_of_the_input():
    data = bytearray(LINEAR)
    weights = parse_snapshot(data).root["Weights"]
    assert weights.shape == (5, 3)
    assert not weights.flags.writeable
    data[152:156] = struct.pack("<f", 7.5)
    assert weights[0, 0] == 7.5


@pytest.mark.parametrize(
    ("data", "offset", "text"),
    [
        (b"", 0, "cut short"),
        (LINEAR[:24], 24, "cut short"),
        (patched(LINEAR, 0, 5), 0, "snapshot's magic number is 0x00000005"),
        (patched(LINEAR, 4, 2), 4, "snapshot's format version is 2"),
        (patched(LINEAR, 8, 6), 8, "input size is 6, but the model's is 5"),
        (patched(LINEAR, 12, 4), 12, "output size is 4, but the model's is 3"),
        (patched(LINEAR, 20, 189), 20, "model length is 189"),
        (patched(LINEAR, 20, 184), 20, "184 bytes, but 188 follow"),
        (patched(LINEAR, 24, 5), 24, "model's magic number"),
        (patched(LINEAR, 28, 0), 28, "model's format version is 0"),
        (patched(LINEAR, 32, 0), 32, "unknown layer kind 0"),
        (patched(LINEAR, 32, 32), 32, "unknown layer kind 32"),
        (patched(LINEAR, 36, 2**32 - 1), 36, "InputSize is 4294967295"),
        (patched(LINEAR + bytes(4), 20, 192), 212, "4 bytes are left over"),
        (LINEAR[:-1], 100, "Weights needs 112 bytes and 111 are left"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_offset(data, offset, text):
    error = refusal(data)
    assert text in str(error)
    assert error.offset == offset


def test_a_fault_is_named_with_the_path_to_its_layer():
    error = refusal(model(1, 2, 12, 3, 26, 3, 99, 0), parse_model)
    assert (error.path, error.offset) == ("root.Layers[1].SubLayer", 32)


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1, 0), "N is 0 and has to be at least 1"),
        ((1, 2, 12, 3, 12, 4), "Layers[1] takes 4 values, but Layers[0] gives 3"),
        ((26, 3, 12, 4), "SubLayer takes 4 values, but this Residual's Size is 3"),
        ((14, 2, 3, 4, 12, 3), "SubLayer gives 3 values, but this Array's ElementOutputSize is 4"),
        ((25, 4, 3, 2), "Slice needs SliceOffset + SliceSize <= InputSize"),
        ((19, 2, 2, 12, 2, 3, 12, 2, 12, 2, 12, 2), "GatingLayer gives 2 values"),
        ((19, 1, 1, 12, 1, 1, 12, 1), "N is 1 and has to be at least 2"),
        ((27, 1, 1, 1, 1, 1, 1, 12, 1, 12, 1, 12, 1), "ConditionOutputSize == 2 * PrefixOutputSize"),
        ((15, 0), "MaxElementNum is 0"),
        ((16, 0), "N is 0"),
        ((23, 2**20, 2**20), "more than the engine can hold"),
        ((30, 1, 1, 1, 1, 1, 0), "Stride is 0"),
        ((29, 1, 1, 1, 1, 0, 2), "PaddingMode is 2"),
    ],
)
def test_sizes_that_do_not_fit_together_are_refused(numbers, text):
    assert text in str(refusal(model(*numbers), parse_model))


@pytest.mark.parametrize(
    "numbers", [(1, 2**31 - 1), (13, 2**31 - 1), (4, 2**31 - 1, 2**31 - 1), (6, 2**31 - 1, 2**31 - 1, 0)]
)
def test_huge_counts_are_refused_without_allocating(numbers):
    tracemalloc.start()
    try:
        refusal(model(*numbers) + bytes(200), parse_model)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@each(SMALL_CASES)
def test_every_shorter_model_is_refused(case):
    bare = network_bytes(case["name"])[24:]
    for length in [*range(0, len(bare), 53), len(bare) - 1]:
        assert "cut short" in str(refusal(bare[:length], parse_model))


@each(SMALL_CASES)
def test_a_changed_size_raises_nothing_but_protocol_errors(case):
    data = network_bytes(case["name"])
    for offset in range(24, min(len(data) - 3, 100), 4):
        for number in (0, 1, 30, 2**31 - 1):
            with contextlib.suppress(ProtocolError):
                assert len(build_snapshot(parse_snapshot(patched(data, offset, number)))) == len(data)


def test_padding_and_a_foreign_hash_are_accepted():
    snapshot = parse_snapshot(patched(patched(LINEAR, 60, 0xFFFF), 16, 0xF0000000))
    assert snapshot == replace(parse_snapshot(LINEAR), compatibility_hash=-0x10000000)


@pytest.mark.parametrize("bits", [0x7FA00001, 0xFFC12345, 0x7F800000])
@pytest.mark.parametrize(("name", "path"), [("linear", "root.Weights"), ("layer_norm", "root.Epsilon")])
def test_non_finite_weights_are_reported_and_keep_their_bits(name, path, bits):
    clean = network_bytes(name)
    data = patched(clean, len(clean) - 4, bits)
    assert non_finite_weights(parse_snapshot(clean)) == []
    assert non_finite_weights(parse_snapshot(data)) == [path]
    assert parse_snapshot(data) == parse_snapshot(data) != parse_snapshot(clean)
    assert build_snapshot(parse_snapshot(data)) == data


@pytest.mark.parametrize(("bits", "paths"), [(0x7F800000, []), (0x7FC00000, ["root.MaxValues"])])
def test_the_bounds_of_a_clamp_may_be_infinite_but_not_nan(bits, paths):
    clean = network_bytes("clamp")
    assert non_finite_weights(parse_snapshot(patched(clean, len(clean) - 4, bits))) == paths


def test_the_size_limit():
    parse_snapshot(LINEAR, Limits(snapshot_bytes=212))
    with pytest.raises(LimitError, match="212 bytes, and the limit is 211"):
        parse_snapshot(LINEAR, Limits(snapshot_bytes=211))
    for data in (LINEAR[24:], asset(LINEAR[24:])):
        with pytest.raises(LimitError):
            read_network(data, Limits(snapshot_bytes=187))


def test_the_nesting_limit_is_the_only_bound_on_depth():
    def nested(depth):
        return model(*[1, 1] * depth, 12, 3)

    parse_model(nested(100))
    assert isinstance(refusal(nested(101), parse_model), LimitError)
    deep = parse_model(nested(2000), Limits(nesting=2000))
    assert build_snapshot(deep)[24:] == nested(2000)
    assert replace_fields(deep, lambda path, layer: {}) == deep


def test_each_form_gives_the_same_network():
    expected = parse_snapshot(LINEAR).root
    for form, data in {"snapshot": LINEAR, "model": LINEAR[24:], "uasset": asset(LINEAR[24:])}.items():
        assert network_form(data) == form
        assert read_network(data).root == expected
        assert read_network(data).root["Weights"].flags.aligned


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"", "not a snapshot"),
        (b"\x04" + words(0) + LINEAR, "not a snapshot"),
        (patched(LINEAR, 0, 5), "magic number"),
        (words(0x9E2A83C1) + bytes(50), "holds no model"),
        (asset(LINEAR[24:])[:-10], "a model of 188 bytes, but 183 follow"),
        (asset(patched(LINEAR[24:], 8, 77)), "offset 25"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_bytes_are_not_read_as_a_network(data, text):
    assert text in str(refusal(data, read_network))


def test_structure_difference_ignores_weights_and_names_the_first_change():
    def difference(a, b):
        return structure_difference(parse_snapshot(network_bytes(a)), parse_snapshot(network_bytes(b)))

    assert difference("policy_rich", "policy_rich_perturbed") is None
    assert difference("relu", "elu") == "the layer at root is ELU instead of ReLU"
    rng = np.random.default_rng(0)
    narrow, wide = (Snapshot.of(blocks.sequence(dense(rng, 2, n), dense(rng, n, 1))) for n in (3, 4))
    assert structure_difference(narrow, wide) == "root.Layers[0] (Linear) has OutputSize 4 instead of 3"
    assert (
        structure_difference(wide, replace(wide, input_size=9)) == "the header's input size is 9 instead of 2"
    )


def test_walks_and_counts():
    critic = parse_snapshot(network_bytes("critic_default"))
    assert [path for path, _ in walk_layers(critic)] == ["root"] + [f"root.Layers[{i}]" for i in range(5)]
    assert next(walk_arrays(critic))[0] == "root.Layers[0].Biases"
    assert parameter_count(critic) == 73 * 128 + 129 * 128 + 129
    assert parameter_count(parse_snapshot(network_bytes("clamp"))) == 0


def test_a_callers_mistake_is_a_value_error():
    with pytest.raises(ValueError, match=r"Alpha has the shape \[3\], not \[2\]"):
        Layer(LayerKind.PReLU, {"Size": 2, "Alpha": [1, 2, 3]})
    with pytest.raises(ValueError, match="has the fields"):
        Layer(LayerKind.Copy, {})
    with pytest.raises(ValueError, match="has 1 Layers"):
        Layer(LayerKind.Sequence, {"N": 2, "Layers": [blocks.copy(1)]})


def test_compression_works_row_by_row_and_rounds_to_even():
    matrix = np.array([[0, 0.5, 1.5, 65535], [2, 2, 2, 2]], np.float32)
    fields = compress_weights(matrix)
    assert fields["Weights"].tolist() == [[0, 0, 2, 65535], [0, 0, 0, 0]]
    layer = Layer(LayerKind.CompressedLinear, {"InputSize": 2, "OutputSize": 4, "Biases": [0] * 4, **fields})
    assert expand_weights(layer).tolist() == [[0, 0, 2, 65535], [2, 2, 2, 2]]


def test_every_real_network_is_written_back(real_files):
    files = sorted(real_files.glob("*/*.bin"))
    assert files
    for file in files:
        data = file.read_bytes()
        assert build_snapshot(read_network(data))[0 if "snapshot" in file.name else 24 :] == data
