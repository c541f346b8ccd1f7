"""What a fork can describe, and what it is told when its description is wrong."""

import runpy
import sys
import types
from dataclasses import replace

import numpy as np
import pytest
from construct import Struct

from lakit.codec import (
    RELEASES,
    Count,
    Experience,
    Layout,
    Message,
    Party,
    Ping,
    ProtocolError,
    Scalar,
    Snapshot,
    Streams,
    Tensor,
    build_snapshot,
    decode,
    encode,
    parse_snapshot,
)
from lakit.codec.errors import InputError
from lakit.codec.forks import find_release, with_fork_values
from lakit.codec.snapshot import Layer, Size, replace_fields
from tests.codec.describe.forks import STUDIO
from tests.paths import ROOT
from tests.transport.scripted import WORLD, buffer

STOCK = RELEASES["5.7"]
HANDSHAKE = runpy.run_path(str(ROOT / "examples" / "handshake_fork.py"))["STUDIO"]


class Hello(Message):
    pass


def adding(member):
    return STOCK.with_layout(STOCK.layout(Experience).adding(member))


@pytest.mark.parametrize(
    ("fork", "words"),
    [
        (adding("a" / Tensor("f32", "episode_cuont")), "Experience.a names 'episode_cuont'.*episode_count"),
        (adding("a" / Tensor("f32", 2, when="HasRewards")), "'HasRewards'.*HasCompletions"),
        (adding("a" / Streams("f32", "step_count", "Reward")), "'Reward'.*Rewards"),
        (adding("a" / Count("MaxSteps")), "'MaxSteps'.*MaxStepNum"),
        (adding("a" / Count(limit="bytes")), "'bytes'.*config_bytes"),
        (adding("a" / Scalar(control="Level")), "'Level'.*PingSignal"),
        (STUDIO.with_values(level=1), "'level'.*level_id, difficulty"),
        (STOCK.with_layout(Layout(Hello, Party.ENGINE, 1, Struct())), "both have the signal 1"),
        (STOCK.with_layout(Layout(Hello, Party.ENGINE, 8, Struct(), before=Ping)), "'Ping'.*ConfigMessage"),
        (STOCK.with_layout(Layout(Hello, Party.TRAINER, 8, Struct(), answers=Experience)), "`answers`"),
        (replace(STOCK, highest_layer_kind=32), "with_layer_kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_name_that_refers_to_nothing_is_refused_on_loading(monkeypatch, fork, words):
    monkeypatch.setitem(sys.modules, "a_fork", types.SimpleNamespace(FORK=fork))
    with pytest.raises(ValueError, match=words):
        find_release("a_fork:FORK")


@pytest.mark.parametrize("name", ["UE_5_5", "UE_5_6", "UE_5_7", "UE_5_8"])
def test_a_stock_release_passes_the_checks_on_a_fork(name):
    assert find_release(f"lakit.codec.releases:{name}") in RELEASES.values()


def sent_extras(fork, **extras):
    config = replace(WORLD.config, release=fork)
    filled = with_fork_values(replace(buffer(), extras=extras), config, np.random.default_rng(0))
    return decode(b"".join(encode(filled, config)), Party.ENGINE, config)[0].extras


def test_new_fields_get_values_that_differ():
    extras = sent_extras(STUDIO)
    assert len({0, extras["level_id"], *extras["difficulty"]}) == 4


def test_a_fork_gives_its_own_values_and_a_message_keeps_those_that_it_has():
    fork = STUDIO.with_values(level_id=7, difficulty=lambda fields, rng: fields["lengths"] / 2)
    assert (sent_extras(fork)["level_id"], list(sent_extras(fork)["difficulty"])) == (7, [1.5, 1])
    assert sent_extras(fork, level_id=0)["level_id"] == 0


def test_a_value_of_the_wrong_shape_is_the_forks_fault():
    with pytest.raises(InputError, match="no usable difficulty"):
        sent_extras(STUDIO.with_values(difficulty=[1, 2, 3]))


def test_a_forks_layer_is_read_only_with_its_kinds():
    (swish,) = HANDSHAKE.added_layer_kinds
    data = build_snapshot(Snapshot.of(Layer(swish, {"Size": 2, "Beta": [1, 2]})))
    assert data[32:40] == bytes([32, 0, 0, 0, 2, 0, 0, 0])
    read = parse_snapshot(data, added=[swish])
    assert (read.root.kind.name, list(read.root["Beta"]), read.output_size) == ("Swish", [1, 2], 2)
    assert build_snapshot(replace_fields(read, lambda path, layer: {})) == data
    assert HANDSHAKE.has_layer_kind(swish) and not RELEASES["5.8"].has_layer_kind(swish)
    with pytest.raises(ProtocolError, match="unknown layer kind 32"):
        parse_snapshot(data)


def test_a_layer_kind_with_a_misspelt_size_is_refused():
    with pytest.raises(ValueError, match="'Sise'; it can name Size"):
        STOCK.with_layer_kind("Swish", 32, Size("Size"), takes="Sise", gives="Size")
