"""Sets that queue up behind the one that the engine is waiting for."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakit.engine.stand_in.end import Response
from tests.engine.stand_in.scripts import loaded_versions, script, socket_end, whole_set
from tests.fuzz.machines.timeouts import FIRST_SNAPSHOT, NaiveSocketEngine, assert_same_reception

VERSIONS = st.lists(st.integers(-(2**31), 2**31 - 1), min_size=1, max_size=12, unique=True)
PLACES = st.integers(0, 60)


def tokens_of(versions):
    return [f"network:{network_id}:{version}" for version in versions for network_id in range(4)]


@given(VERSIONS, st.lists(st.tuples(PLACES, st.floats(0, 0.00099))), st.booleans())
def test_the_last_whole_set_wins_whatever_its_version(versions, pings, complete):
    tokens, (end, trainer), at = [(token, 0) for token in tokens_of(versions)], socket_end(), 0.0
    for place, pause in pings:
        tokens.insert(place, ("ping", pause))
    for token, pause in [*tokens, *[("complete", 0)] * complete]:
        at += pause
        trainer.trainer_writes(script(token), at)
    reception = end.receive_networks()
    assert reception.outcome is (Response.Completed if complete else Response.Success)
    assert end.version == versions[-1]
    assert loaded_versions(end) == [versions[-1]] * 4
    assert not end.loaded.mixed


@given(VERSIONS, st.integers(1, 3), st.sampled_from(["complete", "silence", "broken"]))
def test_a_set_that_breaks_off_is_reported_as_mixed(versions, arrived, cause):
    end, trainer = socket_end()
    trainer.trainer_writes(whole_set(-100) + script(*tokens_of(versions)[: arrived - 4]))
    last = {"complete": ["complete"], "silence": [], "broken": ["signal", f"header:{arrived}:7", "broken"]}
    trainer.trainer_writes(script(*last[cause]))
    reception = end.receive_networks()
    assert reception.responses.index(reception.outcome) == arrived
    assert loaded_versions(end) == [versions[-1]] * arrived + [[-100, *versions][-2]] * (4 - arrived)
    assert end.version == (7 if cause == "broken" else versions[-1])
    assert end.loaded.mixed


@settings(max_examples=3 * settings().max_examples)
@given(
    VERSIONS,
    st.lists(PLACES, max_size=2),
    st.lists(
        st.tuples(PLACES, st.sampled_from(["ping", "complete", 400, 1000, 1001, 2500, 5000])), max_size=5
    ),
)
def test_any_queue_drains_as_in_the_naive_model(versions, broken, others):
    tokens = [[token] for token in tokens_of(versions)]
    for place in {place % len(tokens) for place in broken}:
        tokens[place] = ["signal", tokens[place][0].replace("network", "header"), "broken"]
    tokens = [token for group in tokens for token in group]
    for place, other in others:
        tokens.insert(place, other)
    (end, trainer), model, at = socket_end(), NaiveSocketEngine(), 0
    end.loaded.snapshots = [FIRST_SNAPSHOT] * 4
    for token in tokens:
        if isinstance(token, int):
            at += token
        else:
            trainer.trainer_writes(script(token), at / 1e6)
            model.arrivals += [(at, byte) for byte in script(token)]
    assert_same_reception(end, model)


@pytest.mark.slow
def test_5000_queued_sets_drain_without_the_stack():
    end, trainer = socket_end()
    trainer.trainer_writes(whole_set(1) * 4999 + whole_set(0))
    assert end.receive_networks().outcome is Response.Success
    assert loaded_versions(end) == [0] * 4
