"""What is generated and how it shrinks, with a predicate in the trainer's place."""

import itertools
import json
import math
import time
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lakit.codec import RELEASES, ProtocolError, Transport
from lakit.conformance.judge.findings import Finding
from lakit.fuzz import strategies as fuzz
from lakit.fuzz.conversation import Buffer, Conversation
from lakit.fuzz.reproduction import build_reproduction, parse_reproduction
from lakit.fuzz.search import Failure, supply
from lakit.fuzz.shrinking import optional_requirements, shrink
from lakit.fuzz.strategies.games import long_conversation
from lakit.fuzz.traits import in_words, nodes_of, traits
from tests.codec.describe.forks import STUDIO

SAMPLE = Path(__file__).with_name("reproduction-1.json")
ANY_CONVERSATION = st.tuples(fuzz.releases(), st.sampled_from(Transport)).flatmap(
    lambda setting: st.sampled_from(setting[0].methods).flatmap(
        lambda method: fuzz.conversations(*setting, method, wide=True, hostile=True)
    )
)


def has(key):
    return lambda conversation: key in {trait.key for trait in traits(conversation)}


def aligned(remainder):
    return lambda conversation: any(len(buffer.lengths) % 4 == remainder for buffer in conversation.buffers)


def a_set(conversation):
    return any(node.type_name == "Set" for node in nodes_of(conversation.observation))


KINDS = {
    **{f"alignment {remainder}": aligned(remainder) for remainder in range(4)},
    **{key: has(key) for key in ("no memory", "one step", "split pacing", "non-ASCII name", "repeated name")},
}


@pytest.fixture(scope="module")
def supplied():
    return list(itertools.islice(supply(fuzz.conversations(), 1), 160))


def saved(conversation):
    finding = Finding("REPLY-EACH", "an answer", "nothing", "training fails")
    return build_reproduction(Failure(conversation, finding))


def test_every_kind_of_fault_is_met_early_and_with_every_other(supplied):
    assert [name for name, kind in KINDS.items() if not any(map(kind, supplied[:8]))] == []
    pairs = itertools.combinations(KINDS, 2)
    assert [(a, b) for a, b in pairs if not any(KINDS[a](c) and KINDS[b](c) for c in supplied[:24])] == []


def test_a_seed_repeats_and_another_differs(supplied):
    assert list(itertools.islice(supply(fuzz.conversations(), 1), 5)) == supplied[:5]
    assert next(supply(fuzz.conversations(), 2)) not in supplied


def test_without_wide_only_what_a_stock_game_sends_is_drawn(supplied):
    for c in supplied:
        assert c.fills_its_buffers
        assert c.logging and not (c.extra_streams or c.unknown_keys or c.malformed)
        assert all(buffer.lengths and not buffer.non_finite for buffer in c.buffers)
        assert (
            set(optional_requirements(c)) <= {"CONFIG-NEWER", "TEAM-APART"} or not c.observation.vector_size
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda c: c.memory == 0 and aligned(3)(c), "memory width 0, 3 episodes of 8 steps"),
        (has("one step"), "a 1-step episode, 2 episodes of 1+8 steps"),
        (has("short"), "a buffer with no more steps than the window of 4, 1 episode of 2 steps"),
        (has("split pacing"), "a buffer split into pieces, 1 episode of 8 steps"),
        (lambda c: len(c.buffers) > 2, "3 buffers (each 1 episode of 8 steps)"),
        (a_set, "the observation Set(1, "),
    ],
)
def test_a_failure_shrinks_to_its_cause(supplied, fails, words):
    def first_failing(candidates):
        for candidate in candidates:
            assert candidate.fills_its_buffers
            if fails(candidate):
                return candidate
        return None

    smallest, finished = shrink(next(filter(fails, supplied)), first_failing, until=math.inf)
    assert finished
    assert in_words(smallest).startswith(words)


@pytest.mark.parametrize("fails", [has("short"), has("no memory"), has("stop playing"), aligned(3), a_set])
def test_a_failure_with_one_cause_takes_few_launches(supplied, fails):
    launched = []

    def first_failing(candidates):
        return next((c for c in candidates if launched.append(c) or fails(c)), None)

    shrink(next(filter(fails, supplied)), first_failing, until=math.inf)
    assert len(launched) <= 20


@pytest.mark.parametrize("transport", Transport)
def test_a_long_conversation_is_seeded_and_its_buffers_are_full_and_varied(transport):
    plain = Conversation(transport=transport)
    c = long_conversation(plain, Random(1))
    assert c == long_conversation(plain, Random(1))
    assert c.fills_its_buffers and not optional_requirements(c)
    assert len({buffer.seed for buffer in c.buffers}) == len(c.buffers)
    assert len({buffer.lengths for buffer in c.buffers}) > 100
    assert all(aligned(remainder)(c) for remainder in range(4))
    assert has("one step")(c) and has("huge rewards")(c) and has("truncated endings")(c)
    assert has("split pacing")(c) == (transport is Transport.SOCKET)


def test_a_fault_with_one_type_shrinks_alike_whatever_is_inside_it(supplied):
    def smallest(conversation):
        found, _ = shrink(conversation, lambda batch: next(filter(a_set, batch), None), until=math.inf)
        return frozenset(trait.key for trait in traits(found))

    failing = list({c.observation: c for c in filter(a_set, supplied)}.values())[:4]
    assert len({c.observation for c in failing}) > 2
    (keys,) = set(map(smallest, failing))
    assert all(keys <= {trait.key for trait in traits(c)} for c in failing)


@given(ANY_CONVERSATION)
def test_a_type_of_node_can_be_taken_out_and_leaves_a_game(conversation):
    for trait in traits(conversation):
        if " with " in trait.key:
            plainer = trait.remove(conversation)
            assert not has(trait.key)(plainer)
            plainer.game()


def test_shrinking_launches_nothing_once_its_time_is_up(supplied):
    def unwanted(candidates):
        assert not list(candidates)

    assert shrink(supplied[0], unwanted, until=time.monotonic()) == (supplied[0], False)


@given(ANY_CONVERSATION)
def test_a_reproduction_gives_back_its_conversation(conversation):
    read = parse_reproduction(saved(conversation))
    assert read == conversation
    assert read.game() == conversation.game()


def test_the_committed_reproduction_still_reads():
    assert parse_reproduction(SAMPLE.read_bytes()) == Conversation(
        release=RELEASES["5.6"],
        memory=0,
        names=("Política", "Critic", "Encoder", "Decoder"),
        settings={"PolicyWindow": 2},
        max_episodes=3,
        max_steps=17,
        buffers=(Buffer((8, 1, 8), pacing="split", seed=5),),
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_reproduction_reads_as_an_editor_saves_it(encoding):
    text = SAMPLE.read_text(encoding="utf-8").replace("\n", "\r\n")
    assert parse_reproduction(text.encode(encoding)) == parse_reproduction(SAMPLE.read_bytes())


def test_a_fork_has_to_be_named_by_the_user():
    conversation = replace(Conversation(), release=STUDIO)
    with pytest.raises(ProtocolError, match="--engine module:NAME"):
        parse_reproduction(saved(conversation))
    assert parse_reproduction(saved(conversation), STUDIO) == conversation


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"memory": 10**9}, "from 0 to 2048"),
        ({"folder": "../elsewhere"}, "not a plain name"),
        ({"names": ["Only"]}, "no names or 4"),
        ({"buffers": []}, "reach a limit"),
        ({"buffers": [{"lengths": [99]}]}, "reach a limit"),
        ({"buffers": [{"pacing": "slow"}]}, "not one of"),
        ({"settings": {"Windw": 1}}, "no setting"),
        ({"transport": "shm", "malformed": "junk"}, "needs a socket"),
        ({"gru": True}, "cannot be built"),
        ({"colour": 1}, "unknown"),
        ({"action": 3}, "expected an object"),
    ],
)
def test_a_wrong_reproduction_is_refused_with_its_reason(change, problem):
    document = json.loads(SAMPLE.read_bytes())
    document["conversation"].update(change)
    with pytest.raises(ProtocolError, match=problem):
        parse_reproduction(json.dumps(document).encode())
