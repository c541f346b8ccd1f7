import copy
import pickle

import numpy as np
import pytest

from lakit.codec import Snapshot, build_snapshot, parse_snapshot
from lakit.codec.snapshot import LayerKind
from lakit.codec.snapshot.files import parse_model
from lakit.codec.snapshot.layers import non_finite_weights, parameter_count, structure_difference
from lakit.engine.networks.building import build_encoder
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import random_observations
from tests.engine.networks.samples import OBSERVATION, filled, model, unconfirmed_layers
from tests.engine.networks.vectors import NETWORK_CASES, assert_close, network_bytes, network_rows

torch = pytest.importorskip("torch")
from lakit.reference_trainer import Network  # noqa: E402

EXAMPLES = {
    case["name"]: (parse_snapshot(network_bytes(case["name"])), network_rows(case["name"])[0])
    for case in NETWORK_CASES
    if case["byte_num"] < 50_000
} | {
    layer.kind.name: (
        Snapshot.of(layer),
        np.random.default_rng(0).standard_normal((4, layer.input_size), np.float32),
    )
    for layer in unconfirmed_layers()
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_gradients_match_finite_differences(name):
    snapshot, rows = EXAMPLES[name]
    network = Network(snapshot).double()
    generator = torch.Generator().manual_seed(0)
    start = {key: value.detach() for key, value in network.named_parameters()}
    assert sum(value.numel() for value in start.values()) == parameter_count(snapshot)
    step = {key: torch.randn(value.shape, generator=generator) for key, value in start.items()}

    def along(distance):
        moved = {key: value + distance * step[key] for key, value in start.items()}
        return torch.func.functional_call(network, moved, torch.tensor(rows).double()).sin().sum() + distance

    distance = torch.zeros((), dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(along, distance, eps=1e-7, atol=1e-4)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_trained_network_keeps_its_form_and_runs_the_same_in_numpy(name):
    snapshot, rows = EXAMPLES[name]
    network, original = Network(snapshot), build_snapshot(snapshot)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += torch.linspace(0.01, 0.02, parameter.numel()).reshape(parameter.shape)
    data = build_snapshot(network.snapshot())
    assert (len(data), data[:24]) == (len(original), original[:24])
    assert (data != original) == (parameter_count(snapshot) > 0)
    assert structure_difference(snapshot, parse_snapshot(data)) is None
    assert_close(evaluate(parse_snapshot(data), rows), network(torch.tensor(rows)).detach().numpy(), 1e-3)


@pytest.mark.parametrize("name", EXAMPLES)
def test_nothing_depends_on_the_data_or_stays_on_the_cpu(name):
    snapshot, rows = EXAMPLES[name]
    result = Network(snapshot).to("meta")(torch.empty(rows.shape, device="meta"))
    assert (result.device.type, result.shape) == ("meta", (len(rows), snapshot.output_size))


def test_no_memory_is_shared_with_the_bytes_or_with_a_snapshot():
    data = bytearray(network_bytes("layer_norm"))
    network = Network(parse_snapshot(data))
    data[:] = bytes(len(data))
    taken = network.snapshot()
    with torch.no_grad():
        next(network.parameters()).add_(1)
    assert build_snapshot(taken) == network_bytes("layer_norm")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_a_copy_of_a_deep_network_has_weights_of_its_own(duplicate):
    data = model(*[26, 1] * 100, 10, 1).ljust(832, b"\0") + np.float32(0.001).tobytes()
    network = Network(parse_model(data))
    twin = duplicate(network)
    torch.nn.init.zeros_(next(twin.parameters()))
    assert twin(-torch.ones(1)).item() == -100
    assert network(-torch.ones(1)).item() < -100


def test_absent_data_does_not_reach_the_gradients():
    network = Network(build_encoder(OBSERVATION))
    rows = random_observations(OBSERVATION, 40, np.random.default_rng(0))
    rows[rows[:, 25] == 0, 16:23] = np.nan
    rows[rows[:, 31] == 0, 28:30] = np.inf
    network(torch.tensor(rows)).sum().backward()
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)


def test_a_compressed_layer_keeps_unusual_bytes_and_does_not_hide_a_nan():
    layer = filled(
        LayerKind.CompressedLinear, np.random.default_rng(0), InputSize=1, OutputSize=2, Weights=[[5, 9]]
    )
    network = Network(Snapshot.of(layer))
    assert network.snapshot().root == layer
    with torch.no_grad():
        network.root["Weights"][0, 0] = torch.nan
    assert non_finite_weights(network.snapshot())
