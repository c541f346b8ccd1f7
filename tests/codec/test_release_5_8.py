"""5.8's configs. The files under vectors/ue58 were made from the engine's formats, without lakit."""

import json
from dataclasses import replace

import pytest

from lakit import codec
from lakit.codec import RELEASES, Method, ProtocolError, parse_config
from lakit.codec.config import standard_config
from lakit.codec.config_json import build_config, config_document, config_file_documents
from lakit.codec.fit import config_misfits, misfits
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.elements import chunk_columns
from lakit.codec.schemas.nodes import Normalization
from lakit.codec.words import ROLES
from tests.paths import VECTORS

UE58 = VECTORS / "ue58"
CLONING = (UE58 / "cloning/config.json").read_bytes()


def standard(release, method=Method.CLONING, memory=4, action=None):
    schemas = observations.Continuous(3), action or actions.Continuous(2)
    sizes = [8] * len(ROLES[method])
    return standard_config(*schemas, sizes, method=method, memory_size=memory, release=RELEASES[release])


def test_cloning_takes_its_memory_from_the_policy_settings():
    config = parse_config(CLONING)
    assert (config.release.name, config.method, config.memory_size) == ("5.8", Method.CLONING, 4)
    assert config.observation_schema.normalization is Normalization.AutoPerDimension
    assert config.action_schema.normalization is Normalization.Manual
    assert config.options.embed_normalizations
    settings = config.settings
    assert (settings.learning_rate_decay_step_size, settings.iterations_per_snapshot) == (100, 50)
    assert settings.observation_noise_scale == 0.1
    networks = [codec.parse_snapshot((UE58 / f"cloning/{role}.bin").read_bytes()) for role in config.roles]
    assert misfits(config, networks) == []


def test_what_is_written_has_the_keys_that_were_read():
    def keys(node):
        if isinstance(node, list):
            return list(map(keys, node))
        return {key: keys(value) for key, value in node.items()} if isinstance(node, dict) else None

    assert keys(config_document(parse_config(CLONING))) == keys(json.loads(CLONING))


def test_flow_matching_is_the_third_method():
    config = parse_config((UE58 / "flow-matching.json").read_bytes())
    assert (config.release.name, config.method, config.chunk_size) == ("5.8", Method.FLOW, 1)
    assert (config.roles, config.memory_size) == (("denoiser", "encoder", "decoder"), 0)
    assert (config.settings.batch_size, config_misfits(config)) == (256, [])


def test_ppo_without_memory():
    config = parse_config((UE58 / "ppo-no-memory.json").read_bytes())
    assert (config.release.name, config.memory_size, config_misfits(config)) == ("5.8", 0, [])


def test_the_model_config_follows_the_data_config():
    document = config_document(standard("5.8"))
    assert list(document) == ["ReplayBuffers", "Schemas", "Networks", "PolicySettings", "TrainerSettings"]
    assert "MemoryStateNum" not in document["TrainerSettings"]
    assert list(document["TrainerSettings"]["BehaviorCloningSettings"])[3] == "LearningRateDecayStepSize"
    assert document["Schemas"]["Actions"][0]["Schema"]["Normalization"] == "Manual"
    files = config_file_documents(standard("5.8"), {}, "Temp")
    assert (list(files), list(files["data"])[-1]) == (["data", "trainer", "regions"], "PolicySettings")


def test_ppo_has_neither_model_config_nor_embedding():
    config = standard("5.8", Method.PPO)
    assert not {b"PolicySettings", b"EmbedNormalizationsInWeights"} & set(build_config(config).split(b'"'))
    with pytest.raises(ProtocolError, match="has no setting"):
        config.with_settings({"EmbedNormalizationsInWeights": True})


@pytest.mark.parametrize("memory", [0, 4])
@pytest.mark.parametrize(("old", "new"), [("5.7", "5.8"), ("5.8", "5.7"), ("5.8", "5.5")])
def test_the_memory_is_written_where_the_release_has_it(old, new, memory):
    text = build_config(replace(standard(old, memory=memory), release=RELEASES[new]))
    config = parse_config(text)
    assert (config.release.name, config.memory_size) == (new, memory)
    assert (b"MemoryStateNum" in text, b"NoMemoryCell" in text) == (new != "5.8", new == "5.8" and not memory)


@pytest.mark.parametrize(("release", "evaluates", "saves"), [("5.7", True, False), ("5.8", False, True)])
def test_each_release_has_its_own_defaults(release, evaluates, saves):
    settings = parse_config(build_config(standard(release))).settings
    assert (settings.run_evaluation, settings.save_snapshots) == (evaluates, saves)


def test_cloning_is_known_as_5_8_without_a_continuous_node():
    schemas = observations.DiscreteExclusive(2), actions.DiscreteExclusive(2)
    config = standard_config(*schemas, [8] * 3, method=Method.CLONING, release=RELEASES["5.8"])
    assert parse_config(build_config(config)).release.name == "5.8"
    data = json.dumps(config_file_documents(config, {}, "")["data"])
    assert parse_config(data).method is Method.CLONING


def test_flow_matching_needs_5_8_and_no_union():
    assert "came with 5.8" in config_misfits(standard("5.7", Method.FLOW))[0]
    union = actions.And({"Use": actions.OrExclusive({"A": actions.Null()})})
    assert "Use is an OrExclusive" in config_misfits(standard("5.8", Method.FLOW, action=union))[0]


def test_a_chunk_lies_leaf_by_leaf():
    schema = actions.And({"A": actions.Continuous(2), "B": actions.Array(2, actions.Continuous(1))})
    assert chunk_columns(schema, 2).tolist() == [[0, 1, 4, 6], [2, 3, 5, 7]]
