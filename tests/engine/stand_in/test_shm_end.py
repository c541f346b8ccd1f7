import pytest

from lakit.codec import Control
from lakit.codec.regions import read_experience
from lakit.engine.stand_in import EngineCrash
from lakit.engine.stand_in.end import Response
from tests.engine.stand_in.scripts import loaded_versions, one_step, shm_end, snapshot

OK, TIMEOUT = Response.Success, Response.Timeout


def test_a_network_is_written_only_when_asked_for():
    end, memory = shm_end()
    assert memory.read(Control.ConfigSignal)
    memory.trainer_writes(Control.NetworkSignal, 77, at=2.0004)
    assert (end.send_network(1), memory.clock.now()) == (OK, 2.001)
    assert memory.arrays(memory.regions.networks[1]).tobytes() == snapshot(-101)
    assert (memory.read(Control.NetworkId), memory.read(Control.NetworkSignal)) == (1, 0)


def test_experience_waits_for_the_last_buffer_to_be_taken():
    end, memory = shm_end(timeout_s=1)
    assert end.send_experience(one_step(value=1)) is OK
    assert end.send_experience(one_step(value=2)) is TIMEOUT
    assert read_experience(end.config, memory.regions, memory.arrays, memory.read) == one_step(value=1)
    memory.trainer_writes(Control.ExperienceSignal, 0)
    assert end.send_experience(one_step(value=3)) is OK
    assert read_experience(end.config, memory.regions, memory.arrays, memory.read) == one_step(value=3)


def test_a_set_is_taken_with_no_look_for_another():
    end, memory = shm_end()
    for i in range(4):
        memory.trainer_offers(i, snapshot(5), at=i + 1)
    reception = end.receive_networks()
    assert (reception.responses, memory.clock.now()) == ((OK,) * 4, 4)
    assert end.loaded.snapshots == [snapshot(5)] * 4
    assert (memory.read(Control.NetworkId), memory.read(Control.NetworkSignal)) == (-1, 0)


def test_a_ping_restarts_the_configured_timeout():
    end, memory = shm_end(timeout_s=10)
    memory.trainer_writes(Control.PingSignal, 1, at=9)
    assert (end.receive_network(0), memory.clock.now(), end.pings) == (TIMEOUT, 19, 1)
    assert memory.read(Control.PingSignal) == 0


def test_a_ping_in_the_last_turn_is_too_late_but_a_network_is_not():
    end, memory = shm_end()
    memory.trainer_writes(Control.PingSignal, 1, at=9.9995)
    assert (end.receive_network(0), memory.clock.now()) == (TIMEOUT, 10)
    memory.trainer_offers(0, snapshot(0), at=19.9995)
    assert end.receive_network(0) is OK


def test_after_complete_each_other_id_waits_a_whole_timeout():
    end, memory = shm_end()
    memory.trainer_writes(Control.CompleteSignal, 1)
    assert end.is_waiting() and end.is_waiting()
    assert end.receive_networks().responses == (Response.Completed, TIMEOUT, TIMEOUT, TIMEOUT)
    assert (memory.clock.now(), end.is_waiting()) == (30, False)


def test_a_network_goes_before_complete_and_both_before_the_exit():
    end, memory = shm_end()
    memory.trainer_writes(Control.CompleteSignal, 1)
    memory.trainer_offers(0, snapshot(0))
    memory.trainer_exits()
    assert end.receive_networks().responses == (OK, Response.Completed, *[Response.Unexpected] * 2)


def test_complete_is_not_looked_at_while_sending():
    end, memory = shm_end()
    memory.trainer_writes(Control.CompleteSignal, 1)
    assert (end.send_network(0), memory.read(Control.CompleteSignal)) == (TIMEOUT, 1)


def test_a_network_that_is_just_too_late_crashes():
    end, memory = shm_end()
    memory.trainer_offers(0, snapshot(0), at=10.5)
    with pytest.raises(EngineCrash, match="expected network 1 and got 0"):
        end.receive_networks()


def test_the_signal_is_lowered_even_if_loading_fails():
    end, memory = shm_end()
    memory.trainer_offers(0, b"N" * 8)
    assert (end.receive_network(0), end.is_waiting()) == (Response.Unexpected, False)
    assert loaded_versions(end)[0] is None


def test_stop_does_not_wait():
    end, memory = shm_end()
    assert end.send_stop() is OK
    end.terminate()
    assert (memory.read(Control.StopSignal), list(memory.regions), memory.clock.now()) == (1, [], 0)
