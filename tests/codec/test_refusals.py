"""What the codec says of bad configs and messages: the cause, the values, and the place."""

import json
import struct
from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import (
    RELEASES,
    Decoder,
    Limits,
    Method,
    Party,
    ProtocolError,
    Scalar,
    Snapshot,
    build_snapshot,
    decode,
    encode,
    parse_config,
)
from lakit.codec.config import standard_config
from lakit.codec.config_json import parse_config_files, read_config
from lakit.codec.fit import check_episodes, check_fit, misfits
from lakit.codec.forks import find_release
from lakit.codec.order import Event, State, next_state
from lakit.codec.regions import object_name, read_regions
from lakit.codec.schemas import actions, observations
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.wire import Scope
from lakit.spec.golden import vectors
from tests.codec.refusing import STRANGE, changed, places, refusal, spelled
from tests.codec.samples import EXPERIENCE_BYTES, config, document, experience

SWEPT = (
    "5.5/config-ppo",
    "5.6/config-cloning",
    "5.7/config-two-buffers",
    "5.5/files-ascii",
    "5.7/files-ascii",
)


def merged(name):
    (vector,) = (vector for vector in vectors(name[:3]) if vector.id == name)
    return parse_config_files(list(vector.files.values())).document


def outcome(edited):
    try:
        read = read_config(edited)
        if "SharedMemory" in edited:
            read_regions(read)
    except ProtocolError as error:
        return error
    return None


def outside_schemas(whole):
    """A schema's own keys are swept with the schemas."""
    return [steps for steps in places(whole) if "Schema" not in steps[:-1]]


def region_place(steps):
    """The list of regions has a file to itself, and a list of names is refused as a whole."""
    if steps[1:2] in (("NetworkGuids",), ("ProcessNum",)):
        return steps[1:2] + steps[3:]
    return steps[:4] if steps[:1] == ("SharedMemory",) else steps


@pytest.mark.parametrize("name", SWEPT)
def test_a_value_of_the_wrong_type_is_shown_with_its_place(name):
    whole, unread = merged(name), set()
    for steps in outside_schemas(whole):
        if error := outcome(changed(whole, steps, STRANGE)):
            if "unknown engine release" not in error.problem:
                assert error.problem.startswith("expected ") and error.problem.endswith(f"found {STRANGE}"), (
                    steps
                )
                # The options are read from two objects at once, so the settings' key is left out.
                options = tuple(
                    step for step in steps if step not in ("PPOSettings", "BehaviorCloningSettings")
                )
                assert error.path in (spelled(region_place(steps)), spelled(options))
        else:
            unread.add(steps[-1])
    assert unread <= {"TaskName", "LoggingEnabled"}


@pytest.mark.parametrize("name", SWEPT)
def test_a_missing_key_is_named_with_the_object_that_lacks_it(name):
    whole, required = merged(name), set()
    for steps in outside_schemas(whole):
        if isinstance(steps[-1], str) and len(steps) > 1 and (error := outcome(changed(whole, steps))):
            required.add(steps[-1])
            if "unknown engine release" not in error.problem:
                assert error.problem == f"the key {steps[-1]} is missing"
                at_the_top = steps == ("SharedMemory", "NetworkGuids")  # of its own file
                assert error.path == (None if at_the_top else spelled(region_place(steps[:-1])))
    assert required >= {
        "Id",
        "Name",
        "MaxByteNum",
        "MaxStepNum",
        "HasCompletions",
        "VectorDimensionNum",
        "Schema",
    }


UNKNOWN = "this config is from an unknown engine release, not 5.5 to 5.8: "
ONE_OF_THREE = "the key Networks is missing: if this is one of three config files, give data-config.json too"
OLD = "this config is from engine 5.4, whose protocol lakit does not speak; it needs 5.5 or later"
NO_MODIFIERS = changed(document(), ("ReplayBuffers", 0, "ActionModifiers"))
MIXED = UNKNOWN + "its replay buffer has no ActionModifiers, yet TrainerMethod is not at the top"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (b"[]", "expected an object, found [] (at the top of the config)"),
        (b'{"a": "\xff"}', "the config is neither UTF-8 nor UTF-16 text (at offset 7)"),
        (b'{\n "a" 1}', "the config is not JSON: Expecting ':' delimiter (at line 2, column 6)"),
        pytest.param(b"[" * 100_000, "the config's JSON is nested too deeply", id="deep"),
        pytest.param(b"1" * 5000, "the config holds a number with thousands of digits", id="digits"),
        ({}, UNKNOWN + "it has no Networks"),
        ({"PolicyNetworkByteNum": 1}, OLD),
        *(
            ({key: 1}, ONE_OF_THREE)
            for key in ("TrainerMethod", "NetworkGuids", "TrainerSettings", "SharedMemory")
        ),
        ({**NO_MODIFIERS, "TrainerMethod": "PPO"}, MIXED),
        (changed(NO_MODIFIERS, ["TrainerSettings"]), MIXED),
        (
            changed(document(), ("TrainerSettings", "Device")),
            UNKNOWN + "it has no Device, either in the trainer config or in its settings",
        ),
        (
            changed(document(), ("TrainerSettings", "TrainerMethod"), "SAC"),
            "'SAC' is not PPO or BehaviorCloning or FlowMatching (at TrainerSettings.TrainerMethod)",
        ),
        (
            changed(document(), ("TrainerSettings", "Device"), "tpu"),
            "'tpu' is not CPU or GPU (at TrainerSettings.Device)",
        ),
        (
            changed(document(), ("Networks", 1, "Id"), 7),
            "the ids are [0, 2, 3, 7], but must count up by one (at Networks)",
        ),
        (
            document(MaxStepNum=-1),
            "MaxStepNum is -1, but must be at least 0 (at ReplayBuffers[0].MaxStepNum)",
        ),
        (
            document(MaxStepNum=2**31),
            "expected a whole number that fits in 32 bits, found 2147483648 (at ReplayBuffers[0].MaxStepNum)",
        ),
        (document(MaxStepNum=True), "expected a whole number, found True (at ReplayBuffers[0].MaxStepNum)"),
        (document(HasCompletions=1), "expected true or false, found 1 (at ReplayBuffers[0].HasCompletions)"),
    ],
)
def test_a_bad_config_is_explained(given, message):
    assert refusal(parse_config, given if isinstance(given, bytes) else json.dumps(given)) == message


@pytest.mark.parametrize("parse", [parse_config, lambda text, *rest: parse_config_files([text], *rest)])
def test_a_config_is_held_to_the_limits_and_the_release_that_are_given(parse):
    text = json.dumps(document())
    full = 17 + 4 * (9 + 4 * 5) + 6 * 4 * 10
    for limit, most, message in (
        ("config_bytes", len(text), f"the config has {len(text)} bytes, above the limit of {len(text) - 1}"),
        ("snapshot_bytes", 33, "a snapshot of 33 bytes is above the limit of 32 (at Networks[3].MaxByteNum)"),
        (
            "buffer_bytes",
            full,
            f"a full buffer has {full} bytes, above the limit of {full - 1} (at ReplayBuffers[0])",
        ),
    ):
        assert parse(text, Limits(**{limit: most})) == config()
        assert refusal(parse, text, Limits(**{limit: most - 1})) == message
    assert parse(text, Limits(), RELEASES["5.8"]).release.name == "5.8"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"DiscountFactr": 1}, "PPO has no setting 'DiscountFactr'; did you mean DiscountFactor?"),
        ({"DiscountFactor": "2"}, "DiscountFactor is 2.0, but must be at most 1 (at DiscountFactor)"),
        ({"IterationNum": "many"}, "expected a whole number, found 'many' (at IterationNum)"),
        ({"IterationNum": "TRUE"}, "expected a whole number, found True (at IterationNum)"),
        ({"IterationNum": "False"}, "expected a whole number, found False (at IterationNum)"),
    ],
)
def test_a_bad_setting_is_explained(changes, message):
    assert refusal(config().with_settings, changes) == message


def test_a_setting_that_is_like_no_other_gets_the_whole_list():
    start, _, names = refusal(config().with_settings, {"?": 1}).partition("; there are ")
    assert start == "PPO has no setting '?'"
    assert {"IterationNum", "GaeLambda", "Device"} <= set(names.split(", "))


def test_networks_that_do_not_fit_are_explained():
    schemas = (
        observations.Encoding(observations.Continuous(2), encoding_size=5),
        actions.Encoding(actions.Continuous(3), encoding_size=7),
    )
    wrong = Snapshot.of(Layer(LayerKind.Copy, {"Size": 99}))
    size = len(build_snapshot(wrong))
    declared = standard_config(*schemas, [size, size, size, 1], memory_size=4)
    problems = [
        "the policy takes 99 values; the encoded observation has 5 and the memory 4",
        "the policy gives 99 values; the encoded action has 7 and the memory 4",
        "the critic takes 99 values; the encoded observation has 5 and the memory 4",
        "the critic gives 99 values; the value of a state has 1",
        "the encoder takes 99 values; the Observations stream has 2",
        "the encoder gives 99 values; the observation schema's encoding has 5",
        "the decoder takes 99 values; the action schema's encoding has 7",
        "the decoder gives 99 values; the action schema's distribution has 6",
        f"the decoder's snapshot has {size} bytes; its MaxByteNum is 1",
    ]
    assert refusal(check_fit, declared, [wrong] * 4) == "; ".join(problems)
    assert misfits(declared, [wrong]) == ["1 networks were given; the config declares 4"]
    assert misfits(replace(declared, networks=()), []) == [
        "PPO needs 4 networks (policy, critic, encoder, decoder); the config declares 0"
    ]


@pytest.mark.parametrize(
    ("starts", "lengths", "modes", "message"),
    [
        ([0, 0, 3], [0, 3, -1], [1, 1, 1], "episode 2 has the length -1 (at Experience.lengths)"),
        ([0, 2], [1, 1], [1, 2], "episode 1 starts at 2, but follows 1 steps (at Experience.starts)"),
        ([0, 1], [1, 2], [1, 2], "the episodes have 3 steps; the step count is 2 (at Experience.lengths)"),
        (
            [0, 1],
            [1, 1],
            [1, 3],
            "episode 1 ends in mode 3, "
            "neither Truncated (1) nor Terminated (2) (at Experience.completion_modes)",
        ),
    ],
)
def test_episodes_that_do_not_add_up_are_explained(starts, lengths, modes, message):
    sent = experience(starts=np.int32(starts), lengths=np.int32(lengths), completion_modes=np.uint8(modes))
    assert refusal(check_episodes, sent) == message


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            struct.pack("<B2i", 2, 0, 1),
            "there is no id 1: the config's ReplayBuffers has 1 entries (at Experience.buffer_id, offset 5)",
        ),
        (
            struct.pack("<B3i", 2, 0, 0, -1),
            "the count -1 is negative (at Experience.episode_count, offset 9)",
        ),
        (
            struct.pack("<B4i", 2, 0, 0, 4, 7),
            "the count 7 is above the config's MaxStepNum of 6 (at Experience.step_count, offset 13)",
        ),
        (
            struct.pack("<Bi", 1, 2**24 + 1),
            "16777217 bytes is above the limit of 16777216 (at ConfigMessage.length, offset 1)",
        ),
        (
            EXPERIENCE_BYTES[:-3],
            "the stream ends 3 bytes before the end of this field (at Experience.rewards[0], offset 123)",
        ),
        (
            b"\6\7",
            "the byte 7 starts no message from the engine, who sends 1 (ConfigMessage), "
            "4 (InitialNetwork), 2 (Experience), 6 (Stop) (at signal, offset 1)",
        ),
    ],
)
def test_a_bad_stream_is_explained(data, message):
    assert refusal(decode, data, Party.ENGINE, config()) == message


def test_a_decoder_repeats_its_error_however_it_is_used():
    decoder = Decoder(Party.ENGINE)
    first = refusal(list, decoder.feed(b"\2"))
    assert first.startswith("Experience came before the config, which alone gives its size")
    assert [refusal(decoder.window), refusal(decoder.finish), refusal(list, decoder.feed(b"\6"))] == [
        first
    ] * 3


def test_a_callers_mistakes_are_explained():
    layout = RELEASES["5.7"].layout(type(experience()))
    bare = replace(config(), replay_buffers=())
    assert [
        refusal(encode, experience(rewards=(np.zeros((3, 1)),)), config()),
        refusal(Scalar, "i24"),
        refusal(Scope(None, {}).__getitem__, "MaxStepNum"),
        refusal(Scope(bare, {}).__getitem__, "MaxStepNum"),
        refusal(lambda: layout.adding(Scalar()).fields),
        refusal(object_name, "../x"),
    ] == [
        "rewards has shapes [(3, 1)]; the config asks for [(2, 1)]",
        "a field's type is one of u8, u16, u32, u64, i8, i16, i32, i64, f32, f64, not 'i24'",
        "this message came before the config, which alone gives its size",
        "experience came, but the config declares no replay buffer",
        "each member of Experience must be `'name' / field`, with a field of lakit.codec",
        "'../x' is not the name of a shared-memory region",
    ]


@pytest.mark.parametrize(
    ("steps", "value", "message"),
    [
        (
            ["ProcessNum"],
            2,
            "regions shared by 2 games are not supported; the engine's own classes use 1 (at ProcessNum)",
        ),
        (["NetworkGuids"], [], "0 regions are named where the config needs 4 (at NetworkGuids)"),
        (["ReplayBuffers"], [], "regions are listed for 0 replay buffers; the config has 1"),
        (
            ["ReplayBuffers", 0, "RewardsGuids"],
            ["a", "b"],
            "2 regions are named where the config needs 1 (at SharedMemory.ReplayBuffers[0].RewardsGuids)",
        ),
    ],
)
def test_regions_that_do_not_match_the_config_are_explained(steps, value, message):
    assert str(outcome(changed(merged("5.7/files-ascii"), ["SharedMemory", *steps], value))) == message


def test_a_message_out_of_order_is_explained():
    assert [
        refusal(next_state, Method.PPO, State.CONNECTED, Event.EXPERIENCE),
        refusal(next_state, Method.PPO, State.STOPPED, Event.PING),
    ] == [
        "the engine sent experience where only config or Stop can come",
        "the trainer sent Ping where only nothing can come",
    ]


CHOOSE = "; choose from 5.5, 5.6, 5.7, 5.8, or name a fork as module:NAME"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("5.4", "5.4 has a different protocol, which lakit does not speak" + CHOOSE),
        ("6", "there is no release '6'" + CHOOSE),
        ("math:pi", "math:pi is a float, not a lakit.codec.Release"),
        (
            "math:FORK",
            "cannot load the fork math:FORK: AttributeError: module 'math' has no attribute 'FORK'",
        ),
    ],
)
def test_an_unknown_release_is_explained(name, message):
    assert refusal(find_release, name) == message
