"""What the engine's vectors leave out: the unconfirmed kinds, absent data, empty batches and depth."""

import itertools
import math

import numpy as np
import pytest

from lakit.codec import Snapshot, build_snapshot, parse_snapshot
from lakit.codec.schemas import observations as obs
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.snapshot.files import parse_model
from lakit.engine.networks import blocks
from lakit.engine.networks.building import build_encoder, perturb
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import random_observations
from tests.engine.networks.samples import OBSERVATION, conv1d, conv2d, gru, model, unconfirmed_layers
from tests.engine.networks.vectors import NETWORK_CASES, assert_close, network_bytes


@pytest.fixture(params=["numpy", "torch"])
def run(request):
    if request.param == "numpy":
        return lambda layer, rows: evaluate(Snapshot.of(layer), rows)
    torch = pytest.importorskip("torch")
    from lakit.reference_trainer import Network

    return lambda layer, rows: (
        Network(Snapshot.of(layer))(torch.tensor(rows, dtype=torch.float32)).detach().numpy()
    )


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def affine(layer, row):
    return [
        bias + sum(x * w for x, w in zip(row, column, strict=True))
        for bias, column in zip(layer["Biases"], layer["Weights"].T, strict=True)
    ]


def test_gru_resets_the_memory_before_the_candidate(run, rng):
    layer, row = gru(rng), [0.3, -1.0, 0.5, 0.9, -0.4]
    inputs, memory = row[:3], row[3:]
    reset, update = (
        [1 / (1 + math.exp(-v)) for v in affine(layer[name], row)] for name in ("ResetLayer", "UpdateLayer")
    )
    candidate = affine(layer["ActivationLayer"], inputs + [reset[i] * memory[i] for i in range(2)])
    new = [(1 - update[i]) * memory[i] + update[i] * math.tanh(candidate[i]) for i in range(2)]
    assert_close(run(layer, [row]), [new + new])


@pytest.mark.parametrize(
    ("length", "kernel", "padding", "mode", "channels"),
    [(5, 3, 0, 0, 2), (5, 2, 2, 0, 2), (5, 3, 1, 1, 2), (2, 4, 5, 1, 1), (3, 2, 0, 0, 0)],
)
def test_conv1d(run, rng, length, kernel, padding, mode, channels):
    layer, row = conv1d(rng, length, kernel, padding, mode, channels), rng.normal(size=4).tolist()
    image, expected = affine(layer["SubLayer"], row), []
    for out, start in itertools.product(range(3), range(-padding, length + padding - kernel + 1)):
        expected.append(float(layer["Biases"][out]))
        for channel, k in itertools.product(range(channels), range(kernel)):
            if mode or 0 <= start + k < length:
                weight = layer["Weights"].flat[(out * channels + channel) * kernel + k]
                expected[-1] += weight * image[channel * length + (start + k) % length]
    assert_close(run(layer, [row]), [expected])


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(2, 1, 0), (3, 2, 1), (2, 3, 0), (4, 1, 0)])
def test_conv2d(run, rng, kernel, stride, padding):
    layer, row = conv2d(rng, kernel, stride, padding), rng.normal(size=4).tolist()
    image, expected = affine(layer["SubLayer"], row), []
    tops, lefts = (range(-padding, side + padding - kernel + 1, stride) for side in (4, 5))
    for out, top, left in itertools.product(range(3), tops, lefts):
        expected.append(float(layer["Biases"][out]))
        for channel, y, x in itertools.product(range(2), range(kernel), range(kernel)):
            if 0 <= top + y < 4 and 0 <= left + x < 5:
                expected[-1] += (
                    layer["Weights"][out, channel, y, x] * image[channel * 20 + (top + y) * 5 + left + x]
                )
    assert_close(run(layer, [row]), [expected])


def test_softmax(run):
    rows = [[0, math.log(3)], [1000, 1000], [-1000, 0]]
    assert_close(run(Layer(LayerKind.Softmax, {"Size": 2}), rows), [[0.25, 0.75], [0.5, 0.5], [0, 1]])


def test_the_stored_order_of_the_unconfirmed_kinds():
    def arrays(*values):
        return (
            b"".join(np.float32(v).tobytes().ljust(64, b"\0") for v in values[:-1])
            + np.float32(values[-1]).tobytes()
        )

    tail = arrays([2, 3], [5]) + model(12, 3)[8:]
    one = parse_model(model(29, 3, 1, 1, 2, 0, 1).ljust(64, b"\0") + tail)
    assert evaluate(one, [1, 10, 100]).tolist() == [37, 325]
    tail = arrays([2], [5]) + model(12, 3)[8:]
    two = parse_model(model(30, 1, 3, 1, 1, 1, 2, 0, 0).ljust(64, b"\0") + tail)
    assert evaluate(two, [1, 10, 100]).tolist() == [7, 205]
    cell = parse_model(model(28, 0, 1, 7, 1, 9, 1, 12, 1)).root
    assert [child.kind.name for _, child in cell.children()] == ["ReLU", "TanH", "Copy"]
    assert parse_model(model(31, 4)).root.kind == LayerKind.Softmax


def test_tied_experts_go_to_the_lowest_indices(run):
    experts = [blocks.affine(4, mean) for mean in (1, 3, 50, 70)]
    fields = {"InputSize": 4, "OutputSize": 4, "GatingLayer": blocks.copy(4), "N": 4, "SubLayers": experts}
    assert_close(run(Layer(LayerKind.SparseMixtureOfExperts, fields), np.zeros((1, 4))), [[2] * 4])


def test_every_kind_takes_a_batch_of_no_rows(run):
    roots = [parse_snapshot(network_bytes(case["name"])).root for case in NETWORK_CASES]
    for layer in roots + unconfirmed_layers():
        assert run(layer, np.zeros((0, layer.input_size))).shape == (0, layer.output_size)


def test_leading_dimensions_are_kept_and_a_wrong_width_is_refused(run, rng):
    layer, rows = gru(rng), rng.normal(size=(2, 3, 5))
    assert_close(run(layer, rows)[1, 2], run(layer, rows[1, 2]))
    with pytest.raises(ValueError, match="rows of 5 values"):
        run(layer, rows[..., :4])


def test_absent_data_does_not_reach_the_output(run, rng):
    encoder = perturb(build_encoder(OBSERVATION), 0.3)
    rows = random_observations(OBSERVATION, 40, rng)
    dirty = rows.copy()
    dirty[rows[:, 25] == 0, 16:23] = np.nan  # the third enemy
    dirty[rows[:, 6] == 1, 4:6] = np.inf  # the first enemy holds nothing
    dirty[rows[:, 31] == 0, 28:30] = np.nan  # nothing is seen
    assert_close(run(encoder.root, dirty), evaluate(encoder, rows))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda child: obs.And({"A": child}),
        lambda child: obs.Array(1, child),
        lambda child: obs.OrExclusive({"A": child}, encoding_size=2),
        lambda child: obs.OrInclusive({"A": child}, attention_head_num=1, value_encoding_size=2),
        lambda child: obs.Set(1, child, attention_head_num=1, value_encoding_size=2),
    ],
)
def test_nesting_100_deep(run, wrap):
    schema = obs.Continuous(1)
    for _ in range(100):
        schema = wrap(schema)
    encoder = parse_snapshot(build_snapshot(build_encoder(schema)))
    rows = np.ones((2, schema.vector_size))
    result = run(encoder.root, rows)
    assert result.any()
    assert_close(result, evaluate(encoder, rows), 1e-3)
