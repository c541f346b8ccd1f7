"""What the vectors leave out: sending, polling, long queues, mixed sets, 5.5 and forks."""

import struct

import numpy as np
import pytest

from lakit.codec import RELEASES, Party, Scalar, TrainedNetwork, decode
from lakit.engine.stand_in import EngineCrash, EngineFreeze
from lakit.engine.stand_in.end import Response, turns_allowed
from lakit.engine.stand_in.scripted import FOREVER
from tests.engine.stand_in.scripts import (
    loaded_versions,
    one_step,
    script,
    snapshot,
    socket_end,
    tiny_config,
    whole_set,
)

OK = Response.Success


@pytest.mark.parametrize("timeout", [0, 0.0005, 0.001, 1, 10, 70.5, 200])
def test_turns_are_those_of_a_float32_counter(timeout):
    counter, turns = np.float32(0), 0
    while not counter > np.float32(timeout):
        counter, turns = counter + np.float32(0.001), turns + 1
    assert turns_allowed(timeout, 0.001) == turns


@pytest.mark.parametrize("closes", [False, True])
def test_a_timeout_beyond_the_counter_never_ends(closes):
    assert turns_allowed(40_000, 0.001) == FOREVER
    end, trainer = socket_end(timeout_s=40_000)
    trainer.trainer_writes(script("signal"))
    if closes:
        trainer.trainer_closes(1)
    with pytest.raises(EngineFreeze, match="for good"):
        end.receive_networks()


@pytest.mark.parametrize(("timeout", "response"), [(0.0065, Response.Timeout), (0.0075, OK)])
def test_a_field_that_trickles_in_uses_up_its_turns(timeout, response):
    end, trainer = socket_end(timeout_s=timeout)
    trainer.trainer_writes(script("signal", "header:0:0"))
    for index, byte in enumerate(snapshot(0)):
        trainer.trainer_writes(bytes([byte]), at=(index + 1) * 1e-6)
    assert end.receive_network(0) is response


def test_a_long_queue_drains_without_recursion():
    end, trainer = socket_end()
    trainer.trainer_writes(b"".join(map(whole_set, range(5000))))
    assert end.receive_networks().outcome is OK
    assert (loaded_versions(end), end.loaded.mixed) == ([4999] * 4, False)


def test_a_set_that_fails_part_way_is_mixed_even_under_one_version():
    end, trainer = socket_end()
    trainer.trainer_writes(whole_set(3) + whole_set(3, count=2))
    reception = end.receive_networks()
    assert end.loaded.mixed
    assert reception.reason == "a queued set paused before network 2"


def test_a_crash_names_the_failure_that_led_to_it():
    end, trainer = socket_end()
    trainer.trainer_writes(whole_set(0), at=12)
    with pytest.raises(EngineCrash, match=r"expected network 1 and got 0.*no ping or network came for 10 s"):
        end.receive_networks()


def test_endless_pings_outlast_our_patience():
    end, trainer = socket_end(max_wait_s=30)
    for second in range(100):
        trainer.trainer_writes(script("ping"), at=second)
    with pytest.raises(EngineFreeze, match="over 30 s"):
        end.receive_networks()
    assert end.pings == 32


def test_asking_takes_one_ping_at_a_time():
    end, trainer = socket_end()
    assert not end.is_waiting()
    trainer.trainer_writes(script("ping", "ping", "complete"))
    assert [end.is_waiting() for _ in range(4)] == [False, False, True, True]
    assert end.pings == 2
    trainer.trainer_exits()
    assert not end.is_waiting()
    assert end.receive_network(0) is Response.Unexpected
    assert "Complete still unread" in end.reason


def test_a_stray_byte_hides_everything_behind_it():
    end, trainer = socket_end()
    trainer.trainer_writes(b"\x09" + whole_set(0))
    assert not any(end.is_waiting() for _ in range(100))


def test_experience_echoes_the_last_version_read():
    end, trainer = socket_end()
    trainer.trainer_writes(whole_set(41))
    assert [end.send_config(), end.send_experience(one_step())] == [OK, OK]
    end.receive_networks()
    end.send_experience(one_step())
    assert [message.version for message in decode(bytes(trainer.sent), Party.ENGINE)[1:]] == [-1, 41]


def test_each_field_is_a_write_of_its_own():
    end, trainer = socket_end()
    ends = []
    trainer.on_sent = lambda: ends.append(len(trainer.sent))
    end.send_network(2)
    assert (bytes(trainer.sent), ends) == (b"\4" + struct.pack("<i", 2) + snapshot(-100), [1, 5, 13])


@pytest.mark.parametrize(
    ("event", "response"), [("closes", Response.Timeout), ("exits", Response.Unexpected)]
)
def test_writing_to_a_trainer_that_has_gone(event, response):
    end, trainer = socket_end()
    getattr(trainer, f"trainer_{event}")()
    assert (end.send_stop(), trainer.clock.now(), trainer.sent) == (response, 0, b"")


def test_5_5_reads_no_version_and_leaves_the_queue():
    end, trainer = socket_end(tiny_config(RELEASES["5.5"]))
    one = b"".join(b"\3" + struct.pack("<i", i) + snapshot(7) for i in range(4))
    trainer.trainer_writes(one * 2)
    reception = end.receive_networks()
    assert (reception.responses, end.version) == ((OK,) * 4, -1)
    assert (end.loaded.snapshots, trainer.unread) == ([snapshot(7)] * 4, len(one))


def test_5_5_waits_a_tenth_of_the_configured_timeout_and_only_once():
    end, trainer = socket_end(tiny_config(RELEASES["5.5"]), timeout_s=30)
    assert end.receive_networks().responses == (Response.Timeout,)
    assert trainer.clock.now() == pytest.approx(3, abs=0.01)


def test_a_forks_extra_field_is_read():
    stock = RELEASES["5.7"]
    layout = stock.layout(TrainedNetwork).adding("loss" / Scalar("f64"), after="version")
    end, trainer = socket_end(tiny_config(stock.fork("studio").with_layout(layout)))
    trainer.trainer_writes(b"".join(b"\3" + struct.pack("<iid", i, 6, 0.5) + snapshot(6) for i in range(4)))
    assert (end.receive_networks().outcome, end.loaded.snapshots) == (OK, [snapshot(6)] * 4)
