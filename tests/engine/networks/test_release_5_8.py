import numpy as np
import pytest

from lakit import codec
from lakit.codec import Method, Snapshot, build_snapshot
from lakit.codec.config import standard_config
from lakit.codec.schemas import actions, observations
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.snapshot.layers import structure_difference, walk_layers
from lakit.engine.networks.building import build_decoder, build_encoder, build_policy, networks_for
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import sample_flow
from tests.paths import VECTORS


def config_of(name):
    return codec.parse_config((VECTORS / "ue58" / name).read_bytes())


def kinds(network):
    return " ".join(layer.kind.name for _, layer in walk_layers(network))


def test_the_default_networks_have_the_sizes_that_a_real_game_reports():
    networks = networks_for(config_of("ppo-shooter.json")).values()
    assert [len(build_snapshot(network)) for network in networks] == [568408, 197912, 13340, 564]


def test_the_policy_settings_say_what_to_build():
    for role, network in networks_for(config_of("cloning/config.json")).items():
        given = codec.parse_snapshot((VECTORS / f"ue58/cloning/{role}.bin").read_bytes())
        assert structure_difference(given, network) is None


def test_a_policy_without_a_cell_is_one_stack_and_its_scale():
    policy = networks_for(config_of("ppo-no-memory.json"))["policy"]
    assert kinds(policy) == "Sequence Sequence Linear ELU Linear ELU Linear Denormalize"


def test_the_layers_after_a_gru_start_from_its_memory():
    policy = build_policy(3, 2, memory_size=5, hidden_size=8, cell="StandardGRU")
    _, cell, back = policy.root["Layers"]
    assert (cell.kind, cell["InputSize"], back["InputSizes"]) == (LayerKind.GRUCell, 8, (5, 5))


def test_a_convolution_has_its_activation():
    schema = observations.Conv1d(4, 1, 2, 3, element=observations.And({"Rays": observations.Sparse(4)}))
    assert kinds(build_encoder(schema)) == "Sequence Conv1d Concat Denormalize ReLU"


def test_softmax_sums_to_less_than_1_when_all_inputs_are_very_negative():
    softmax = Snapshot.of(Layer(LayerKind.Softmax, {"Size": 2}))
    assert evaluate(softmax, [[-25, -25]]) == pytest.approx(np.full((1, 2), np.exp(-25) / 1e-8))


def test_an_action_encoding_has_the_depth_and_activation_of_its_keys():
    schema = actions.Encoding(actions.Continuous(1), extra={"EncodingDepth": 2, "ActivationFunction": "GELU"})
    assert kinds(build_decoder(schema)) == "Sequence GELU Sequence Linear GELU Linear GELU Linear Denormalize"


def test_flow_networks_are_sized_by_the_action_vector_and_the_chunk():
    action = actions.And(
        {"Aim": actions.Encoding(actions.Continuous(2)), "Fire": actions.Array(3, actions.Continuous(1))}
    )
    config = standard_config(observations.Continuous(4), action, [0] * 3, method=Method.FLOW)
    networks = networks_for(config.with_settings({"ActionChunkSize": 2}))
    assert [(n.input_size, n.output_size) for n in networks.values()] == [(15, 10), (4, 4), (10, 10)]
    assert kinds(networks["denoiser"]) == "Sequence Sequence Linear ELU Linear ELU Linear Denormalize"
    assert kinds(networks["decoder"]) == "Concat Denormalize Array Denormalize"


@pytest.mark.parametrize(("steps", "time_sum"), [(1, 0), (8, 7 / 16)])
def test_the_sampler_takes_euler_steps_from_time_0(steps, time_sum):
    def linear(*weights):
        fields = {
            "InputSize": len(weights),
            "OutputSize": 1,
            "Biases": [0],
            "Weights": [[w] for w in weights],
        }
        return Snapshot.of(Layer(LayerKind.Linear, fields))

    networks = {"encoder": linear(2), "denoiser": linear(1, 0, 100), "decoder": linear(10)}
    noise = np.random.default_rng(0).standard_normal((1, 1), np.float32)
    drawn = sample_flow(networks, [[3]], np.random.default_rng(0), steps)
    assert drawn == pytest.approx(10 * (noise + 6 + 100 * time_sum))
