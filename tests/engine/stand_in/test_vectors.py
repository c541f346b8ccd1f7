"""The results of the engine's own receive code."""

import json

import pytest

from lakit.codec import CompletionMode, Control
from lakit.engine.buffers import build_experience
from lakit.engine.stand_in import EngineCrash
from tests.engine.stand_in.scripts import loaded_versions, script, shm_end, snapshot, socket_end, tiny_config
from tests.paths import VECTORS

CASES = json.loads((VECTORS / "engine/receive-networks.json").read_text())
MEMORY = json.loads((VECTORS / "engine/shared-memory.json").read_text())


def test_all_the_cases_are_here():
    assert (len(CASES), len(MEMORY["cases"])) == (240, 179)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_receives_as_the_engine_does(case):
    end, trainer = socket_end(timeout_s=case["timeout_s"])
    for write in case["writes"]:
        trainer.trainer_writes(script(*write["send"]), write["at_ms"] / 1000)
    if case["closes_at_ms"] is not None:
        trainer.trainer_closes(case["closes_at_ms"] / 1000)
    if case["exits_at_ms"] is not None:
        trainer.trainer_exits(case["exits_at_ms"] / 1000)
    try:
        responses = [response.name for response in end.receive_networks().responses]
    except EngineCrash:
        responses = "crash"
    assert {
        "responses": responses,
        "version": end.version,
        "loaded": loaded_versions(end),
        "returns_at_ms": pytest.approx(trainer.clock.now() * 1000, abs=1e-3),
        "all_read": trainer.unread == 0,
    } == case["expect"]


def two_episodes():
    return build_experience(tiny_config().replay_buffers[0], [2, 3], [CompletionMode.Terminated] * 2, {})


def make_call(end, call, network):
    match call:
        case "is_waiting":
            return [end.is_waiting()]
        case "receive_networks":
            return [response.name for response in end.receive_networks().responses]
        case "send_experience":
            return [end.send_experience(two_episodes()).name]
    return [getattr(end, call)(*([] if network is None else [network])).name]


@pytest.mark.parametrize("case", MEMORY["cases"], ids=lambda case: case["name"])
def test_shares_memory_as_the_engine_does(case):
    end, trainer = shm_end(timeout_s=case["timeout_s"], is_launched=case["launched"])
    trainer.write(Control.ConfigSignal, 0)
    for step in case["script"]:
        at = step["at_ms"] / 1000
        if "write" in step:
            trainer.trainer_writes(Control[step["write"]], step["value"], at)
        elif "offer" in step:
            trainer.trainer_offers(step["offer"], snapshot(0) if step["loads"] else script("broken"), at)
        else:
            trainer.trainer_exits(at)
    try:
        responses = make_call(end, case["call"], case["network"])
    except EngineCrash:
        responses = "crash"
    assert {
        "responses": responses,
        "returns_at_ms": pytest.approx(trainer.clock.now() * 1000, abs=1e-3),
        "controls": [trainer.read(Control[name]) for name in MEMORY["controls"]],
        "loaded": [version is not None for version in loaded_versions(end)],
    } == {key: value for key, value in case["expect"].items() if key != "log"}
