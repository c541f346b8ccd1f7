"""Several teams on one communicator. The bytes are packed here by hand, without the codec's layouts."""

import json
import struct
from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import Decoder, Party, ProtocolError, decode, parse_config
from lakit.codec.config import RepeatedId, Teams
from lakit.codec.config_json import build_config, config_file_documents, parse_config_files
from lakit.codec.fit import misfits
from lakit.codec.regions import plan_regions, read_regions, regions_document
from lakit.codec.schemas import actions, observations
from lakit.engine.game import build_sample_game

GAME = build_sample_game(observations.Continuous(3), actions.Continuous(2))
FIRST = GAME.config
SECOND = replace(
    FIRST,
    networks=tuple(replace(network, size=3) for network in FIRST.networks),
    replay_buffers=(
        replace(FIRST.replay_buffers[0], observations=(), action_modifiers=(), memory_states=()),
    ),
).numbered_from(4, 1)
BOTH = Teams((FIRST, SECOND))


def config_message(config):
    text = build_config(config)
    return struct.pack("<Bi", 1, len(text)) + text


def test_a_buffers_id_selects_the_config_that_sizes_it():
    rows = np.arange(2 * SECOND.action_schema.vector_size, dtype="<f4")
    buffer = struct.pack("<B6iB", 2, 7, 1, 1, 2, 0, 2, 1) + rows.tobytes() + struct.pack("<2f", 0.5, 1.5)
    decoder = Decoder(Party.ENGINE)
    *_, network, experience = decoder.feed(
        config_message(FIRST) + config_message(SECOND) + struct.pack("<Bi", 4, 6) + b"abc" + buffer
    )
    assert (network.network_id, network.snapshot) == (6, b"abc")
    assert (experience.version, experience.rewards[0].ravel().tolist()) == (7, [0.5, 1.5])
    assert decoder.teams.index_of(experience) == decoder.teams.index_of(network) == 1
    assert decoder.config.role_of(6) == "encoder"


def test_a_trainers_stream_is_sized_by_every_config():
    (network,) = decode(struct.pack("<Bii", 3, 7, 1) + b"abc", Party.TRAINER, BOTH)
    assert network.snapshot == b"abc"
    with pytest.raises(ProtocolError, match=r"no id 0: .* 4 entries, from id 4"):
        decode(struct.pack("<Bii", 3, 0, 1), Party.TRAINER, SECOND)


def test_a_second_config_cannot_take_ids_again():
    with pytest.raises(RepeatedId, match="Networks has the id 0 again"):
        decode(2 * config_message(FIRST), Party.ENGINE)


def test_the_second_teams_files_list_all_regions_and_give_its_own():
    first, second = plan_regions(FIRST), plan_regions(SECOND)
    listed = regions_document(BOTH, first | second)
    assert [entry["NetworkId"] for entry in listed["NetworkGuids"]] == list(range(8))
    assert ["Id" in entry for entry in listed["ReplayBuffers"]] == [False, False]
    files = config_file_documents(SECOND, listed, "temp").values()
    assert read_regions(parse_config_files([json.dumps(file) for file in files])) == second


def test_extra_networks_fit_whatever_they_hold():
    config = replace(FIRST, networks=(*FIRST.networks, replace(FIRST.networks[0], id=4, size=1)))
    assert misfits(parse_config(build_config(config)), list(GAME.networks.values())) == []
    assert config.role_of(4) is None
