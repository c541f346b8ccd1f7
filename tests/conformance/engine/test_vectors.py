"""The results of the engine's own receive code."""

import json
import struct

import pytest

from lakit.conformance.engine import EngineCrash
from tests.conformance.engine.scripts import script, socket_end
from tests.paths import VECTORS

CASES = json.loads((VECTORS / "engine/receive-networks.json").read_text())


def test_all_the_cases_are_here():
    assert len(CASES) == 240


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
    held = zip(end.loaded.snapshots, end.loaded.versions, strict=True)
    assert {
        "responses": responses,
        "version": end.version,
        "loaded": [None if version is None else struct.unpack("<4xi", data)[0] for data, version in held],
        "returns_at_ms": pytest.approx(trainer.clock.now() * 1000, abs=1e-3),
        "all_read": trainer.unread == 0,
    } == case["expect"]
