"""The engine's waits, on a virtual clock."""

import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test

from lakit.engine.stand_in.end import Response
from lakit.transport.hub import Hub
from tests.engine.stand_in.scripts import script, socket_end, whole_set
from tests.fuzz.machines.joined import JoinedEnds
from tests.fuzz.machines.timeouts import Crash, NaiveSocketEngine, SharedMemoryTimeouts, SocketTimeouts
from tests.paths import VECTORS

CASES = json.loads((VECTORS / "engine/receive-networks.json").read_text())


def run(machine, times, steps):
    examples = int(times * settings().max_examples)
    run_state_machine_as_test(machine, settings=settings(max_examples=examples, stateful_step_count=steps))


def test_the_naive_model_receives_as_the_engine_does():
    for case in CASES:
        model = NaiveSocketEngine(case["timeout_s"])
        for name in ("closes_at", "exits_at"):
            if case[f"{name}_ms"] is not None:
                setattr(model, name, round(case[f"{name}_ms"] * 1000))
        sent = [
            (round(write["at_ms"] * 1000), byte)
            for write in case["writes"]
            for byte in script(*write["send"])
        ]
        model.arrivals = [arrival for arrival in sent if arrival[0] <= model.closes_at]
        try:
            responses = model.receive_networks()
        except Crash:
            responses = "crash"
        assert {
            "responses": responses,
            "version": model.version,
            "loaded": [snapshot and struct.unpack("<4xi", snapshot)[0] for snapshot in model.loaded],
            "returns_at_ms": pytest.approx(model.now / 1000, abs=1e-3),
            "all_read": not model.arrivals and sent[-1:] <= [(model.closes_at, 255)],
        } == case["expect"], case["name"]


def test_the_stand_in_and_the_naive_model_agree_on_a_socket():
    run(SocketTimeouts, 3, 20)


def test_the_stand_in_and_the_naive_model_agree_in_shared_memory():
    run(SharedMemoryTimeouts, 2, 15)


def test_our_trainers_end_never_makes_the_engine_fail():
    run(JoinedEnds, 1, 6)


def test_the_joined_ends_notice_a_trainer_that_does_not_ping(monkeypatch):
    monkeypatch.setattr(Hub, "_keep_waiting", lambda *arguments: None)
    with pytest.raises(Exception, match=r"ping"):
        run_state_machine_as_test(
            JoinedEnds,
            settings=settings(stateful_step_count=6, phases=["generate"], report_multiple_bugs=False),
        )


@given(st.integers(0, 3), st.lists(st.floats(0, 9.99), max_size=8))
def test_pings_extend_the_wait_for_any_signal(network_id, gaps):
    end, trainer = socket_end(timeout_s=0.5)
    data, at = whole_set(1), 0.0
    trainer.trainer_writes(data[: 17 * network_id])
    for gap in gaps:
        at += gap
        trainer.trainer_writes(script("ping"), at)
    trainer.trainer_writes(data[17 * network_id :], at + 9.99)
    assert end.receive_networks().outcome is Response.Success
    assert end.pings == len(gaps)


@given(st.integers(9, 15), st.floats(0.26, 0.49))
def test_pings_do_not_extend_the_wait_for_a_field(cut, gap):
    end, trainer = socket_end(timeout_s=0.5)
    trainer.trainer_writes(whole_set(1)[:cut])
    for count in range(1, 9):
        trainer.trainer_writes(script("ping"), count * gap)
    assert end.receive_network(0) is Response.Timeout
    assert trainer.clock.now() == pytest.approx(0.5, abs=0.005)
    assert end.pings == 0
