"""Options and boundaries of the codec that no round trip depends on."""

import json
from dataclasses import replace

import numpy as np

from lakit.codec import RELEASES, Control, Experience, Limits, Party, decode, parse_config
from lakit.codec.config_json import build_config, format_document
from lakit.codec.fit import check_episodes, config_misfits
from lakit.codec.regions import plan_regions, read_experience, write_experience
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import schema_to_json
from lakit.codec.snapshot import LayerKind, replace_fields
from lakit.codec.snapshot.files import parse_model
from lakit.codec.snapshot.layers import compress_weights
from lakit.codec.text import quoted
from lakit.codec.wire import DTYPES, Slot
from tests.codec.refusing import changed, refusal
from tests.codec.samples import config, config_message, document, experience, stream
from tests.engine.networks.samples import model


def two_buffers():
    whole = document()
    whole["ReplayBuffers"] += document(Id=1, Observations=[stream("Wide", 500)])["ReplayBuffers"]
    return json.dumps(whole)


def test_each_replay_buffer_has_its_own_size_and_regions():
    assert refusal(parse_config, two_buffers(), Limits(buffer_bytes=1000)).endswith("(at ReplayBuffers[1])")
    slots = [
        buffer["observations"][0].slot
        for buffer in plan_regions(parse_config(two_buffers())).buffers.values()
    ]
    assert [(slot.name, slot.shape) for slot in slots] == [
        ("observations[0]", (6, 2)),
        ("observations[0]", (6, 500)),
    ]


def test_experience_in_regions_is_copied():
    regions = plan_regions(config())
    arrays = {region: np.zeros(region.slot.shape, region.slot.dtype) for region in regions}
    controls = write_experience(config(), regions, arrays.get, experience())
    assert controls[Control.ExperienceStepNum] == 2
    read = read_experience(config(), regions, arrays.get, controls.get)
    assert not np.shares_memory(read.rewards[0], arrays[regions.buffers[0]["rewards"][0]])


def test_what_is_odd_but_legal_is_accepted():
    raw_tab = json.dumps(document()).replace('"Net"', '"A\tB"')
    assert parse_config(raw_tab).networks[0].name == "A\tB"
    assert parse_config(json.dumps({**document(), "ReplayBuffers": []})).release.name == "5.7"
    assert config().with_settings({"Seed": -(2**31)}).settings.seed == -(2**31)
    assert config().with_settings({"MLflowTrackingUri": "1"}).options == replace(
        config().options, mlflow_tracking_uri="1"
    )
    assert config_misfits(config(MemoryStates=[stream("MemoryStates", 0)])) == []
    check_episodes(
        experience(starts=np.int32([0, 0]), lengths=np.int32([0, 2]), completion_modes=np.uint8([1, 1]))
    )
    assert actions.OrExclusive({}).vector_size == 0


def test_a_data_config_alone_says_that_it_has_no_settings():
    alone = parse_config(json.dumps(changed(document(), ["TrainerSettings"])))
    assert (config().has_trainer_config, alone.has_trainer_config) == (True, False)


def test_line_ends_and_indents_reach_every_level():
    assert (
        format_document({"A": [{"B": 1}]}, "\r\n")
        == '{\r\n\t"A": [\r\n\t\t{\r\n\t\t\t"B": 1\r\n\t\t}\r\n\t]\r\n}'
    )
    assert build_config(config(), "\r\n") == build_config(config()).replace(b"\n", b"\r\n")


def test_a_decoder_reads_by_the_release_that_it_is_given():
    fork = RELEASES["5.7"].fork("ours")
    fork = fork.with_layout(fork.layout(Experience).without("version"))
    assert (fork.name, fork.base, replace(fork, base="").base) == ("ours", "5.7", "ours")
    data = config_message(json.dumps(document()).encode()) + b"\2" + bytes(12)
    assert decode(data, Party.ENGINE, release=fork)[1].step_count == 0


def test_a_slot_is_viewed_at_its_offset():
    assert Slot("two", DTYPES["u8"], (2,)).view(b"\1\2\3", 1).tolist() == [2, 3]


def test_a_long_value_is_shortened_to_sixty_characters():
    assert (quoted("x" * 58), quoted("x" * 59)) == (repr("x" * 58), "'" + "x" * 56 + "...")


def test_schemas_have_the_sizes_and_json_of_their_parts():
    named = schema_to_json(actions.NamedDiscreteExclusive(("A", "B")))
    assert (named["ElementNames"], named["ModifierSize"]) == (["A", "B"], 3)
    assert actions.Array(3, actions.Continuous(2)).action_count == 6
    assert observations.Conv1d(7, 2, 3, 4, observations.Continuous(14), padding=2).encoded_size == 3 * 8


def test_a_bare_model_has_no_hash_and_its_layers_have_paths():
    network, paths = parse_model(model(LayerKind.Sequence, 1, LayerKind.Copy, 3)), []
    assert (network.compatibility_hash, type(network.root["Layers"])) == (0, tuple)
    replace_fields(network, lambda path, layer: paths.append(path) or {})
    assert paths == ["root", "root.Layers[0]"]


def test_a_narrow_row_of_weights_still_uses_all_sixteen_bits():
    assert compress_weights(np.float32([[0, 0.001]]))["Weights"].tolist() == [[0, 65535]]
