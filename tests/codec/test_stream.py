import json
import struct
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import (
    RELEASES,
    Complete,
    ConfigMessage,
    Decoder,
    Experience,
    InitialNetwork,
    LimitError,
    Limits,
    Party,
    Ping,
    ProtocolError,
    Scalar,
    ShortExperience,
    Stop,
    Tensor,
    TrainedNetwork,
    decode,
    encode,
    parse_config,
)
from lakit.codec.config import experience_size, message_size
from lakit.codec.stream import encode_fields
from tests.codec import samples
from tests.codec.samples import (
    EXPERIENCE_BYTES,
    config_message,
    decode_every_way,
    experience,
    floats,
    stream,
)

ENGINE, TRAINER = Party.ENGINE, Party.TRAINER
CONFIG = samples.config()


def joined(messages, config=CONFIG):
    return b"".join(piece for message in messages for piece in encode(message, config))


@pytest.mark.parametrize(
    ("name", "versions", "episodes", "ending"),
    [
        ("continuous-memory-complete", [0, 4], [7, 7, 7], Complete),
        ("discrete-stop", [0, 4, 8], [11, 11, 10], Stop),
    ],
)
def test_a_capture_decodes_and_encodes_back(name, versions, episodes, ending):
    sent, answered = (
        (samples.CAPTURES / name / f).read_bytes() for f in ("engine-to-trainer.bin", "trainer-to-engine.bin")
    )
    from_engine = decode_every_way(sent, ENGINE)
    config = parse_config(from_engine[0].json)
    from_trainer = decode_every_way(answered, TRAINER, config)
    assert (joined(from_engine, config), joined(from_trainer, config)) == (sent, answered)
    buffers = [m for m in from_engine if isinstance(m, Experience)]
    assert [(b.version, b.episode_count, b.step_count) for b in buffers] == list(
        zip([-1, 0, 4], episodes, [200] * 3, strict=True)
    )
    networks = [(m.network_id, m.version) for m in from_trainer if isinstance(m, TrainedNetwork)]
    assert networks == [(i, version) for version in versions for i in range(4)]
    assert ending() in (from_engine[-1], from_trainer[-1])


@pytest.mark.parametrize(
    ("sender", "message", "data"),
    [
        (ENGINE, InitialNetwork(1, b"s" * 31), b"\4\1\0\0\0" + b"s" * 31),
        (ENGINE, experience(), EXPERIENCE_BYTES),
        (ENGINE, Stop(), b"\6"),
        (TRAINER, TrainedNetwork(2, b"t" * 32, -2), b"\3\2\0\0\0\xfe\xff\xff\xff" + b"t" * 32),
        (TRAINER, Complete(), b"\5"),
        (TRAINER, Ping(), b"\7"),
    ],
)
def test_each_message_has_these_bytes(sender, message, data):
    assert joined([message]) == data
    assert decode_every_way(data, sender, CONFIG) == [message]


def test_the_config_message_sizes_what_follows():
    text = json.dumps(samples.document()).encode()
    assert joined([ConfigMessage(text)], None) == config_message(text)
    assert decode(config_message(text) + EXPERIENCE_BYTES, ENGINE) == [ConfigMessage(text), experience()]


def test_construct_parses_and_builds_the_same_layout():
    body = CONFIG.release.layout(Experience).body
    parsed = body.parse(EXPERIENCE_BYTES[1:], config=CONFIG)
    assert parsed.rewards[0].tolist() == [[23], [24]]
    assert body.build(parsed, config=CONFIG) == EXPERIENCE_BYTES[1:]


def test_5_5_has_no_version_and_no_modifiers():
    config = replace(CONFIG, release=RELEASES["5.5"])
    data = struct.pack("<B5iB19f", 2, 0, 1, 2, 0, 2, 2, *range(11), *range(17, 25))
    assert joined([experience()], config) == data
    assert decode_every_way(data, ENGINE, config) == [experience(version=-1, action_modifiers=())]
    assert joined([TrainedNetwork(0, bytes(30), 9)], config) == b"\3" + bytes(34)


def test_absent_and_empty_arrays_take_no_bytes():
    flags = dict.fromkeys(("HasCompletions", "HasFinalObservations", "HasFinalMemoryStates"), False)
    config = samples.config(
        **flags, ActionModifiers=[], MemoryStates=[stream("A", 0), stream("B", 1)], Rewards=[]
    )
    data = struct.pack("<B6i8f", 2, 7, 0, 1, 2, 0, 2, *range(5, 13))
    absent = {"final_observations": (), "final_memory_states": (), "action_modifiers": (), "rewards": ()}
    message = experience(**absent, completion_modes=None, memory_states=(floats(0, 2, 0), floats(11, 2, 1)))
    assert decode_every_way(data, ENGINE, config) == [message]
    assert joined([message], config) == data


def test_the_buffer_id_picks_the_layout():
    document = samples.document()
    document["ReplayBuffers"].append(
        {**document["ReplayBuffers"][0], "Id": 1, "Rewards": [stream("Rewards", 2)]}
    )
    config, message = parse_config(json.dumps(document)), experience(buffer_id=1, rewards=(floats(23, 2, 2),))
    data = struct.pack("<B6iB27f", 2, 7, 1, 1, 2, 0, 2, 2, *range(27))
    assert decode_every_way(data, ENGINE, config) == [message]
    assert experience_size(config, 1, 2, buffer_id=1) == len(data)


def test_the_short_form_is_read_when_asked_for():
    data = struct.pack("<B4i6f", 2, 1, 2, 0, 2, *range(5, 11))
    [message] = decode_every_way(data, ENGINE, CONFIG, short_experience=True)
    assert isinstance(message, ShortExperience)
    assert message.actions[0].tolist() == [[9], [10]]
    assert joined([message]) == data


def test_a_forks_fields_travel_as_extras():
    layout = CONFIG.release.layout(Experience).adding("frame" / Scalar("u16"), after="version")
    layout = layout.adding("teams" / Tensor("u8", "episode_count"))
    config = replace(CONFIG, release=CONFIG.release.fork("studio").with_layout(layout))
    message = experience(extras={"frame": 258, "teams": np.array([9], np.uint8)})
    data = EXPERIENCE_BYTES[:5] + b"\2\1" + EXPERIENCE_BYTES[5:] + b"\x09"
    assert joined([message], config) == data
    assert decode_every_way(data, ENGINE, config) == [message]
    assert joined([experience()], config) == data[:5] + b"\0\0" + data[7:-1] + b"\0"


def test_arrays_are_not_copied():
    message = experience()
    assert np.shares_memory(
        np.asarray(dict(encode_fields(message, CONFIG))["observations[0]"]), message.observations[0]
    )
    [decoded] = decode(EXPERIENCE_BYTES, ENGINE, CONFIG)
    assert np.shares_memory(decoded.rewards[0], np.frombuffer(EXPERIENCE_BYTES, np.uint8))


def test_a_buffer_that_the_caller_reuses_is_copied():
    data = bytearray(EXPERIENCE_BYTES)
    [decoded] = Decoder(ENGINE, CONFIG).feed(memoryview(data))
    data[:] = bytes(len(data))
    assert decoded == experience()
    assert decoded.rewards[0].flags.aligned


def test_messages_are_equal_by_their_bits():
    nan = (np.full((2, 1), np.nan, np.float32),)
    assert experience(rewards=nan) == experience(rewards=nan) != experience()
    assert experience(rewards=()) != experience() != experience(extras={"frame": 1})
    assert Ping() != Stop()


@pytest.mark.parametrize(
    ("sender", "data", "words"),
    [
        (ENGINE, b"\6\0", r"byte 0 starts no message from the engine.*\(at signal, offset 1\)"),
        (TRAINER, b"\6", "byte 6 starts no message from the trainer"),
        (
            TRAINER,
            b"\7\3\4\0\0\0",
            r"no id 4.*Networks has 4 entries \(at TrainedNetwork.network_id, offset 2\)",
        ),
        (ENGINE, b"\4\xff\xff\xff\xff", "no id -1"),
        (ENGINE, struct.pack("<B2i", 2, 0, 1), "no id 1: the config's ReplayBuffers has 1"),
        (ENGINE, struct.pack("<B3i", 2, 0, 0, 5), r"5 is above the config's MaxEpisodeNum of 4.*offset 9"),
        (
            ENGINE,
            struct.pack("<B4i", 2, 0, 0, 4, 7),
            r"MaxStepNum of 6 \(at Experience.step_count, offset 13",
        ),
        (ENGINE, struct.pack("<B4i", 2, 0, 0, 0, -1), "-1 is negative"),
        (ENGINE, EXPERIENCE_BYTES[:-3], r"ends 3 bytes before.*Experience.rewards\[0\], offset 123"),
        (ENGINE, config_message(b"{]"), "not JSON.*line 1, column 2"),
        (ENGINE, config_message(b""), "not JSON"),
        (ENGINE, config_message(b'{"a": "\xff"}'), r"neither UTF-8.*ConfigMessage.json, offset 12"),
    ],
)
def test_bad_bytes_are_named_with_their_place(sender, data, words):
    with pytest.raises(ProtocolError, match=words):
        decode(data, sender, CONFIG)


def test_nothing_sized_can_come_before_the_config():
    with pytest.raises(ProtocolError, match="Experience came before the config"):
        decode(EXPERIENCE_BYTES, ENGINE)


def test_a_huge_length_is_refused_before_allocating():
    tracemalloc.start()
    with pytest.raises(LimitError, match="above the limit of 16777216"):
        decode(struct.pack("<Bi", 1, (16 << 20) + 1), ENGINE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    assert list(Decoder(ENGINE, limits=Limits(config_bytes=9)).feed(struct.pack("<Bi", 1, 9))) == []


def test_a_decoder_repeats_its_error():
    decoder = Decoder(TRAINER, CONFIG)
    for attempt in (
        lambda: list(decoder.feed(b"\0")),
        lambda: list(decoder.feed(b"\7")),
        decoder.window,
        decoder.finish,
    ):
        with pytest.raises(ProtocolError, match="byte 0"):
            attempt()


def test_a_message_that_does_not_fit_is_the_callers_mistake():
    with pytest.raises(
        ValueError, match=r"rewards has shapes \[\(2, 2\)\]; the config asks for \[\(2, 1\)\]"
    ):
        encode(experience(rewards=(floats(0, 2, 2),)), CONFIG)


def test_sizes_on_the_wire():
    assert experience_size(CONFIG, 1, 2) == len(EXPERIENCE_BYTES)
    assert message_size(CONFIG, Experience) == 17 + 4 * (9 + 4 * 5) + 6 * 4 * 10
    assert message_size(CONFIG, TrainedNetwork, network_id=3) == 9 + 33
