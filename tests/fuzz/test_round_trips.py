"""Values to bytes and back, for everything that travels."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakit.codec import (
    RELEASES,
    Decoder,
    Experience,
    InitialNetwork,
    Party,
    Scalar,
    ShortExperience,
    Tensor,
    build_snapshot,
    decode,
    encode,
    parse_action_schema,
    parse_config,
    parse_observation_schema,
    parse_snapshot,
)
from lakit.codec.config_json import build_config, build_config_file, config_file_documents, parse_config_files
from lakit.codec.regions import (
    plan_regions,
    read_experience,
    read_regions,
    regions_document,
    write_experience,
)
from lakit.codec.schemas.nodes import schema_to_json
from lakit.codec.snapshot import LayerKind
from lakit.codec.words import NO_VERSION
from lakit.fuzz import strategies as fuzz
from tests.codec.describe.forks import STUDIO

FORK = STUDIO.with_layout(
    STUDIO.layout(InitialNetwork).adding("scale" / Scalar("f32")).adding("tag" / Tensor("u16", 3))
)
RELEASES_AND_FORK = st.sampled_from([*RELEASES.values(), FORK])
few = settings(max_examples=max(settings().max_examples // 12, 1))


def wire(messages, config):
    return b"".join(piece for message in messages for piece in encode(message, config))


@given(fuzz.configs(), st.sampled_from(["\n", "\r\n"]))
def test_a_config_survives_the_socket(config, newline):
    data = build_config(config, newline)
    parsed = parse_config(data, release=config.release)
    assert parsed == config
    # 5.8 shows only in some schemas, and otherwise reads as 5.7.
    assert parse_config(data).release.name in (config.release.name, config.release.name.replace("8", "7"))


@pytest.mark.slow
@given(fuzz.configs(), fuzz.names(), st.sampled_from(["win32", "darwin"]), st.randoms())
def test_a_config_and_its_regions_survive_the_files(config, folder, platform, random):
    regions = plan_regions(config)
    documents = config_file_documents(config, regions_document(config, regions, platform), folder)
    files = [build_config_file(document) for document in documents.values()]
    random.shuffle(files)
    parsed = parse_config_files(files, release=config.release)
    assert parsed == replace(config, temp_directory=folder)
    assert read_regions(parsed) == regions


@given(st.data(), fuzz.releases())
def test_schemas_survive_sorted_keys(data, release):
    for schemas, parse in (
        (fuzz.observation_schemas, parse_observation_schema),
        (fuzz.action_schemas, parse_action_schema),
    ):
        schema = data.draw(schemas(release, wide=True))
        assert parse(json.loads(json.dumps(schema_to_json(schema), sort_keys=True))) == schema


@pytest.mark.slow
@given(st.data(), RELEASES_AND_FORK.flatmap(fuzz.configs), st.sampled_from(Party))
def test_a_stream_parses_the_same_however_it_is_split(data, config, sender):
    messages = data.draw(fuzz.streams(config, sender))
    stream = wire(messages, config)
    whole = decode(stream, sender, config, release=config.release)
    assert whole == messages
    assert wire(whole, config) == stream
    decoder = Decoder(sender, config, release=config.release)
    assert [
        message for piece in data.draw(fuzz.splits(stream)) for message in decoder.feed(piece)
    ] == messages
    decoder.finish()


@pytest.mark.slow
@given(st.data(), RELEASES_AND_FORK.flatmap(lambda release: fuzz.configs(release, least=1)))
def test_construct_reads_and_writes_each_layout_as_the_stream_does(data, config):
    for layout in config.release.layouts:
        message = data.draw(fuzz.messages(config, layout.message))
        body = wire([message], config)[1:]
        assert layout.body.build(layout.unpack(message), config=config) == body
        parsed = layout.body.parse(body, config=config)
        assert layout.pack({name: parsed[name] for name in layout.fields}) == message
        if layout.message is ShortExperience:
            decoder = Decoder(Party.ENGINE, config, short_experience=True)
            assert list(decoder.feed(wire([message], config))) == [message]


@pytest.mark.slow
@given(st.data(), RELEASES_AND_FORK.flatmap(lambda release: fuzz.configs(release, least=1)))
def test_a_buffer_arrives_the_same_over_both_transports(data, config):
    regions = plan_regions(config)
    arrays = functools.cache(lambda region: np.zeros(region.slot.shape, region.slot.dtype))
    for _ in range(2):  # the second lies over the rows of the first
        sent = data.draw(fuzz.messages(config, Experience))
        (by_socket,) = decode(wire([sent], config), Party.ENGINE, config)
        controls = write_experience(config, regions, arrays, sent)
        carried = {name: value for name, value in by_socket.extras.items() if name != "level_id"}
        by_memory = read_experience(config, regions, arrays, controls.__getitem__)
        assert by_memory == replace(by_socket, version=NO_VERSION, extras=carried)


@pytest.mark.parametrize("kind", LayerKind, ids=lambda kind: kind.name)
@few
@given(data=st.data())
def test_a_snapshot_keeps_every_bit(kind, data):
    snapshot = data.draw(fuzz.snapshots(kind=kind, finite=False))
    written = build_snapshot(snapshot)
    assert parse_snapshot(written) == snapshot
    assert build_snapshot(parse_snapshot(written)) == written
