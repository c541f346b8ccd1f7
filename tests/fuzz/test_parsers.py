"""Our parsers under damaged bytes."""

import contextlib
import json
import time
import tracemalloc
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakit.codec import Party, build_snapshot, encode, parse_config
from lakit.codec.config_json import build_config
from lakit.fuzz import strategies as fuzz
from lakit.fuzz.strategies.values import seeds
from tests.fuzz.parsers import LIMITS, PARSERS

MOST_CPU_S = 2.0
"""A thousand times what one input takes, and in CPU time, which the machine's load does not add to."""
MOST_BYTES = 4 * LIMITS.buffer_bytes


@contextlib.contextmanager
def capped():
    began = time.process_time()
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()
    assert time.process_time() - began < MOST_CPU_S


def attack(name, data, random):
    parser = PARSERS[name]
    for _ in range(random.randint(1, 3)):
        data = parser.damage(data, random)
    with capped():
        parser.run(data)


@pytest.fixture(scope="module", autouse=True)
def warm():
    """What is loaded on first use would count against the caps."""
    for parser in PARSERS.values():
        parser.run(next(iter(parser.seeds())))


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_vectors_raise_only_protocol_errors(name):
    corpus, random = list(PARSERS[name].seeds()), Random(0)
    for _ in range(2 * settings().max_examples):
        attack(name, random.choice(corpus), random)


@pytest.mark.parametrize("name", PARSERS)
def test_a_vector_can_be_cut_anywhere(name):
    data = min((seed for seed in PARSERS[name].seeds() if len(seed) > 150), key=len)
    for end in range(0, len(data), 1 + len(data) // 1000 * 8):
        PARSERS[name].run(data[:end])


@given(st.data(), fuzz.configs(), seeds())
def test_damaged_configs_and_streams_raise_only_protocol_errors(data, config, seed):
    messages = data.draw(fuzz.streams(config, Party.ENGINE))
    stream = b"".join(piece for message in messages for piece in encode(message, config))
    attack("configs", build_config(config), Random(seed))
    attack("messages", b"\0\xff" + stream, Random(seed))


@given(fuzz.snapshots(finite=False), seeds())
def test_damaged_snapshots_raise_only_protocol_errors(snapshot, seed):
    attack("snapshots", build_snapshot(snapshot), Random(seed))


def test_a_target_lets_any_other_error_through(monkeypatch):
    def broken(*arguments):
        raise IndexError

    monkeypatch.setattr("tests.fuzz.parsers.parse_snapshot", broken)
    with pytest.raises(IndexError):
        PARSERS["snapshots"].run(b"")


@pytest.mark.parametrize("number", ["1e999", "-1e999", "NaN"])
def test_an_unknown_key_that_is_not_finite_can_be_written_and_read_again(number):
    text = json.dumps(json.loads(next(iter(PARSERS["configs"].seeds()))))
    config = parse_config(text.replace('"Type":', f'"Scale": {number}, "Type":'))
    assert "Scale" in config.action_schema.extra
    assert parse_config(build_config(config)) == config
