"""What the stand-in tells the user, where the engine itself would only return a code."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import RELEASES, Control, Count, Limits, TrainedNetwork, build_snapshot
from lakit.codec.snapshot import LayerKind
from lakit.engine.networks.building import build_critic, build_policy
from lakit.engine.stand_in import EngineCrash, EngineFreeze
from lakit.engine.stand_in.end import Reception, Response
from lakit.engine.stand_in.loading import Load, LoadResult, engine_load_check
from tests.engine.stand_in.scripts import (
    loaded_versions,
    one_step,
    script,
    shm_end,
    snapshot,
    socket_end,
    tiny_config,
    whole_set,
)
from tests.engine.stand_in.test_loading import GOOD, check, patched, smaller

ROOM = len(GOOD) - 24


def raised(kind, function, *arguments):
    with pytest.raises(kind) as caught:
        function(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("tokens", "then", "reason"),
    [
        ((), None, "no ping or network came for 10 s before network 0"),
        ((), "closes", "the trainer closed the connection before network 0"),
        ((), "exits", "the trainer exited before network 0"),
        (("complete",), "exits", "the trainer exited, with its Complete still unread, before network 0"),
        (("network:0:1", "complete"), None, "Complete came in place of network 1"),
        (("byte:9",), None, "the byte 9 came in place of network 0"),
        (
            ("signal", "byte:0"),
            None,
            "the timeout of 10 s ran out after 1 of the 4 bytes of network 0's network_id",
        ),
        (
            ("signal", "header:0:1"),
            "closes",
            "the trainer closed the connection after 0 of the 8 bytes of network 0's snapshot",
        ),
        (("signal", "header:0:1", "broken"), None, "network 0 does not load: it is broken"),
    ],
)
def test_why_a_set_did_not_come_over_a_socket(tokens, then, reason):
    end, trainer = socket_end()
    trainer.trainer_writes(script(*tokens))
    if then:
        getattr(trainer, f"trainer_{then}")()
    assert end.receive_in_turn().reason == reason


def test_why_a_queued_set_did_not_come():
    end, trainer = socket_end()
    trainer.trainer_writes(whole_set(1) + whole_set(2, count=3))
    assert end.receive_networks().reason == "a queued set paused before network 3"


def test_a_whole_set_has_no_reason_and_its_pings_are_counted():
    end, trainer = socket_end()
    for at, data in enumerate((script("ping"), script("ping"), whole_set(1)), 1):
        trainer.trainer_writes(data, at=at * at)
    assert end.receive_in_turn() == Reception((Response.Success,) * 4, "")
    assert end.pings == 2
    trainer.trainer_writes(script("ping", "ping"))
    assert (end.is_waiting(), end.is_waiting(), end.pings) == (False, False, 4)
    assert loaded_versions(end) == [1] * 4


def test_why_a_write_failed():
    end, trainer = socket_end()
    trainer.trainer_closes()
    assert end.send_stop() is Response.Timeout
    assert end.reason == "the trainer closed the connection while the game was sending Stop.signal"


def test_why_the_game_is_frozen():
    frozen = "the trainer has kept the game frozen for over 3 s"
    end, trainer = socket_end(max_wait_s=3)
    for second in range(9):
        trainer.trainer_writes(script("ping"), at=second)
    assert raised(EngineFreeze, end.receive_networks) == frozen
    end, memory = shm_end(max_wait_s=3)
    for second in range(9):
        memory.trainer_writes(Control.PingSignal, 1, at=second)
    assert raised(EngineFreeze, end.receive_networks) == frozen


def test_why_the_game_crashed():
    end, trainer = socket_end()
    trainer.trainer_writes(script("byte:9", "network:0:1"))
    assert raised(EngineCrash, end.receive_networks) == (
        "the engine expected network 1 and got 0, as it read on after this: "
        "the byte 9 came in place of network 0"
    )
    end, trainer = socket_end(
        load_check=lambda data, initial: Load(LoadResult.CRASH, f"it was {initial[:1]}")
    )
    trainer.trainer_writes(whole_set(1))
    assert raised(EngineCrash, end.receive_networks) == "network 0 does not load: it was b'Y'"


def test_a_network_that_shrank_fails_every_later_transfer():
    shrinking = {"load_check": lambda data, initial: Load(LoadResult.SHRUNK)}
    failure = (Response.Unexpected, "network 1 no longer has its size")
    end, trainer = socket_end(**shrinking)
    trainer.trainer_writes(script("network:1:1") * 2)
    assert end.receive_network(1) is Response.Success
    assert (end.send_network(1), end.reason) == failure
    assert raised(EngineCrash, end.receive_network, 1) == failure[1] + ": the last one had a shorter model"
    end, memory = shm_end(**shrinking)
    memory.trainer_offers(1, snapshot(1))
    assert end.receive_network(1) is Response.Success
    memory.trainer_offers(1, snapshot(1))
    assert (end.receive_network(1), end.reason) == failure
    end.reason = ""
    memory.trainer_writes(Control.NetworkSignal, 1)
    assert (end.send_network(1), end.reason) == failure


@pytest.mark.parametrize(
    ("call", "deed"),
    [
        (lambda end: end.send_network(2), "asked for network 2"),
        (lambda end: end.receive_network(2), "sent network 2"),
        (lambda end: end.send_experience(one_step()), "took the last buffer"),
    ],
)
def test_why_a_handshake_failed(call, deed):
    end, memory = shm_end(tiny_config())
    memory.trainer_writes(Control.ExperienceSignal, 1)
    assert (call(end), end.reason) == (Response.Timeout, f"the trainer neither pinged nor {deed} for 10 s")
    memory.trainer_exits()
    assert (call(end), end.reason) == (Response.Unexpected, f"the trainer exited before it {deed}")


def test_pings_are_counted_in_shared_memory():
    end, memory = shm_end()
    for at, control in ((1, Control.PingSignal), (4, Control.PingSignal), (9, Control.CompleteSignal)):
        memory.trainer_writes(control, 1, at=at)
    assert not end.is_waiting()
    assert (end.receive_network(2), end.reason) == (Response.Completed, "Complete came in place of network 2")
    assert end.pings == 2
    for control in (Control.NetworkSignal, Control.CompleteSignal):
        memory.trainer_writes(control, 1)
        assert end.is_waiting()
        memory.trainer_writes(control, 0)


UNUSABLE = ", so the game can no longer evaluate it"
SMALLER_LENGTH = struct.unpack_from("<I", smaller(), 20)[0]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (GOOD[:24], "a snapshot of 24 bytes holds no model"),
        (patched(0, 1), "its magic number is 0x00000001, not 0x1E9B0C80"),
        (patched(4, 2), "its format version is 2, not 1"),
        (patched(20, ROOM + 1), f"its header gives a model of {ROOM + 1} bytes; {ROOM} follow"),
        (
            patched(8, 4),
            "its header's input and output sizes are (4, 1) and its model's are (3, 1)" + UNUSABLE,
        ),
        (
            build_snapshot(build_critic(4, memory_size=0)),
            "its header's input and output sizes are (4, 1) and the game's are (3, 1)" + UNUSABLE,
        ),
        (patched(16, 5), "its compatibility hash has changed, so the game cannot reuse it"),
        (smaller(), f"its model has {SMALLER_LENGTH} bytes where it had {ROOM}, so its next transfer fails"),
        (
            patched(24, 1),
            "its model's magic number or version is wrong, so the game keeps the old weights for good",
        ),
        (patched(32, 0), "unknown layer kind 0: the kinds are 1 to 31 (at root, offset 8)"),
        (
            patched(36, 0),
            "N is 0 and has to be at least 1 (at root, offset 12), so the game crashes or computes nonsense",
        ),
        (
            GOOD[:-4] + np.float32("nan").tobytes(),
            "root.Layers[4].Weights is not finite, which crashes the editor on the next step",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_why_a_snapshot_does_harm(data, reason):
    assert check(data, GOOD).reason == reason


def test_a_loaded_network_keeps_its_hash_and_a_newer_layer_is_named():
    assert check(patched(16, 5), GOOD).snapshot.compatibility_hash == 5
    gru = build_snapshot(build_policy(2, 2, memory_size=2, hidden_size=2, gru=True))
    assert engine_load_check(RELEASES["5.6"])(gru, gru).reason.startswith(
        "engine 5.6 has no GRUCell layer (at root."
    )


def test_receiving_in_turn_stops_at_the_first_failure():
    end, trainer = socket_end()
    trainer.trainer_writes(script("signal", "byte:0"))
    trainer.trainer_writes(script("byte:0"), at=1)
    reception = end.receive_in_turn()
    assert reception.responses == (Response.Timeout,)
    assert "after 2 of the 4 bytes" in reception.reason


def test_a_trainer_that_exits_during_a_write_is_named():
    end, trainer = socket_end()
    trainer.trainer_exits()
    end.send_stop()
    assert end.reason == "the trainer exited while the game was sending Stop.signal"


def test_a_forks_own_count_that_is_out_of_bounds_fails_the_network():
    fork = RELEASES["5.7"].fork("ours")
    fork = fork.with_layout(
        fork.layout(TrainedNetwork).adding("notes" / Count(limit="nesting"), after="version")
    )
    end, trainer = socket_end(tiny_config(fork))
    trainer.trainer_writes(script("signal", "header:0:1") + struct.pack("<i", -1))
    assert (end.receive_network(0), end.reason) == (
        Response.Unexpected,
        "network 0's notes is wrong: the count -1 is negative",
    )


def test_loading_keeps_to_the_limits_and_the_layers_of_the_release():
    assert engine_load_check(RELEASES["5.7"], Limits(nesting=0))(GOOD, GOOD).verdict is LoadResult.HARMFUL
    verdicts = [
        engine_load_check(replace(RELEASES["5.7"], highest_layer_kind=kind))(GOOD, GOOD).verdict
        for kind in (LayerKind.ELU, LayerKind.ELU - 1)
    ]
    assert verdicts == [LoadResult.LOADED, LoadResult.CRASH]
