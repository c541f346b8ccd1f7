import numpy as np
import pytest

from lakit.codec import build_snapshot, parse_snapshot
from lakit.codec.schemas.nodes import schema_to_json
from lakit.codec.snapshot.layers import walk_layers
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import sample_actions
from lakit.engine.networks.validity import action_problem, modifier_problem
from tests.engine.networks.measures import entropy, log_prob, regularization
from tests.engine.networks.vectors import (
    ACTION_CASES,
    NETWORK_CASES,
    action_json,
    action_vectors,
    assert_close,
    each,
    network_bytes,
    network_rows,
)


@each(NETWORK_CASES)
def test_snapshot_is_read_and_written_back(case):
    data = network_bytes(case["name"])
    snapshot = parse_snapshot(data)
    for key in ("input_size", "output_size", "compatibility_hash"):
        assert getattr(snapshot, key) == case[key]
    assert {layer.kind.name for _, layer in walk_layers(snapshot)} == set(case["kinds"])
    assert build_snapshot(snapshot) == data


@each(NETWORK_CASES)
def test_numpy_gives_the_engines_outputs(case):
    inputs, outputs = network_rows(case["name"])
    result = evaluate(parse_snapshot(network_bytes(case["name"])), inputs)
    assert result.dtype == np.float32
    assert_close(result, outputs)


@each(NETWORK_CASES)
def test_torch_gives_the_engines_outputs_and_the_same_bytes(case):
    torch = pytest.importorskip("torch")
    from lakit.reference_trainer import Network

    data = network_bytes(case["name"])
    inputs, outputs = network_rows(case["name"])
    network = Network(parse_snapshot(data))
    assert_close(network(torch.from_numpy(inputs)).detach().numpy(), outputs)
    assert build_snapshot(network.snapshot()) == data


@each(ACTION_CASES)
def test_action_schema_is_read_and_written_back(case):
    schema, _ = action_vectors(case["name"])
    assert schema.action_count == case["action_count"]
    assert schema_to_json(schema) == action_json(case["name"])


@each(ACTION_CASES)
def test_numpy_gives_the_expected_measures(case):
    schema, v = action_vectors(case["name"])
    assert_close(log_prob(schema, v["dist"], v["action"], v["modifier"]), v["log_prob"], 1e-4)
    assert_close(entropy(schema, v["dist"], v["modifier"]), v["entropy"], 1e-4)
    assert_close(entropy(schema, v["dist"], v["modifier"], exact=True), v["entropy_exact"], 1e-4)
    assert_close(regularization(schema, v["dist"]), v["regularization"], 1e-4)


@each(ACTION_CASES)
def test_torch_gives_the_expected_measures_with_finite_gradients(case):
    torch = pytest.importorskip("torch")
    from lakit.reference_trainer import ActionDistribution

    schema, v = action_vectors(case["name"])
    parameters = torch.tensor(v["dist"], requires_grad=True)
    for modifiers in [torch.tensor(v["modifier"])] + [None] * (not v["modifier"].any()):
        distribution = ActionDistribution(schema, parameters, modifiers)
        for name, result in {
            "log_prob": distribution.log_prob(torch.tensor(v["action"])),
            "entropy": distribution.entropy(),
            "entropy_exact": distribution.entropy(exact=True),
            "regularization": distribution.regularization(),
        }.items():
            assert_close(result.detach().numpy(), v[name], 1e-4)
            assert torch.autograd.grad(result.sum(), parameters)[0].isfinite().all()


@each(ACTION_CASES)
def test_the_engines_actions_and_modifiers_are_valid_and_so_are_ours(case):
    schema, v = action_vectors(case["name"])
    assert modifier_problem(schema, v["modifier"]) is None
    assert action_problem(schema, v["action"], v["modifier"]) is None
    ours = sample_actions(schema, v["dist"], v["modifier"], np.random.default_rng(0))
    assert action_problem(schema, ours, v["modifier"]) is None
