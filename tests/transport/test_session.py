"""The session on real sockets and regions. Whole runs are in the conformance cases."""

import contextlib
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from ipaddress import IPv4Network

import pytest

from lakit.codec import Control, ProtocolError, Transport
from lakit.codec.regions import Region, new_region_name
from lakit.codec.wire import DTYPES, Slot
from lakit.conformance.converse import open_probe
from lakit.conformance.launch import TrainerLaunch
from lakit.engine.stand_in.runs import PPORun, RunState
from lakit.transport import Cause, LaunchError, Session, SessionOptions
from lakit.transport.launch import parse_address
from lakit.transport.memory import SharedArrays, SharedControls, region_exists
from tests.stand_in import open_end
from tests.transport.attaching import LISTEN, attach_arguments, target_of
from tests.transport.scripted import WORLD, buffer

LONG_ENOUGH = 60


@contextlib.contextmanager
def echoing(arguments, **policy):
    def echo():
        if run := session.start():
            for version, _ in enumerate(session):
                session.publish(run.snapshots, version)

    session = Session(arguments, SessionOptions(farewell_limit=0, linger=1, **policy))
    learner = threading.Thread(target=echo)
    learner.start()
    try:
        yield session, learner
    finally:
        session.close()
        learner.join()


@contextlib.contextmanager
def game(session, slot=0):
    target = target_of(session, slot)
    with TrainerLaunch(target, transport=target.transports[0]) as launch:
        yield open_probe(launch, WORLD, timeout_scale=6)


@pytest.mark.parametrize("transport", Transport)
def test_two_games_share_a_gather_and_the_last_stop_ends_it(transport, tmp_path):
    with echoing(attach_arguments(transport, tmp_path, 2), gather_deadline=LONG_ENOUGH) as (session, learner):
        with game(session) as first, game(session, -1) as second:
            for probe in (first, second):
                probe.begin()
            assert first.wait_until(lambda: session.tally.joined == 2, LONG_ENOUGH)
            for probe in (first, second):
                probe.send_experience(probe.buffer())
            for probe in (first, second):
                assert probe.await_answer().snapshots == WORLD.snapshots
                probe.send_stop()
            learner.join(LONG_ENOUGH)
        assert (session.ending.cause, session.tally.gathered) == (Cause.STOPPED, 2)


@pytest.mark.parametrize("transport", Transport)
def test_a_second_game_whose_buffer_is_refused_gets_complete_and_the_first_goes_on(transport, tmp_path):
    with contextlib.ExitStack() as stack:
        session, _ = stack.enter_context(echoing(attach_arguments(transport, tmp_path, 2)))
        runs = []
        for slot in (0, -1):
            launch = TrainerLaunch(target_of(session, slot), WORLD.config.release, transport)
            end = open_end(stack.enter_context(launch), WORLD.config, WORLD.snapshots, timeout_s=LONG_ENOUGH)
            runs.append(PPORun(end))
            assert runs[-1].begin()
        first, second = runs
        assert not second.exchange(replace(buffer(), lengths=buffer().lengths + 1))
        assert second.state is RunState.COMPLETED
        assert first.exchange(buffer())
        first.stop()


@pytest.mark.parametrize("waiting", [False, True])
@pytest.mark.parametrize("transport", Transport)
def test_a_game_that_crashed_can_join_again(transport, waiting, tmp_path):
    with echoing(attach_arguments(transport, tmp_path), keep_waiting=True) as (session, _):
        for _ in range(3):
            with game(session) as probe:
                assert probe.exchange().snapshots == WORLD.snapshots
                if waiting:  # it dies with a set on its way
                    probe.send_experience(probe.buffer())
                    while transport is Transport.SHARED_MEMORY and not probe.controls.read(
                        Control.NetworkSignal
                    ):
                        threading.Event().wait(0.005)
        assert session.tally.joined == 3


def is_dropped(connection):
    connection.settimeout(LONG_ENOUGH)
    with contextlib.suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_strangers_are_limited_in_number():
    with echoing(LISTEN, max_strangers=2) as (session, _), contextlib.ExitStack() as stack:
        strangers = [
            stack.enter_context(socket.create_connection(parse_address(session.place))) for _ in range(3)
        ]
        assert is_dropped(strangers[0])
        with game(session) as probe:
            assert probe.exchange()


def test_a_refused_game_that_stays_connected_counts_as_a_stranger():
    def refuse(run, limits):
        raise ProtocolError("not this one")

    with (
        echoing(LISTEN, admit=refuse, keep_waiting=True, handshake_limit=0.5) as (session, _),
        game(session) as probe,
    ):
        probe.begin()
        deadline = time.monotonic() + LONG_ENOUGH
        while not session.tally.refusal or session._hub.leaving:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_a_handshake_is_limited_in_time():
    with (
        echoing(LISTEN, handshake_limit=0.1) as (session, _),
        socket.create_connection(parse_address(session.place)) as slow,
    ):
        slow.sendall(b"\1\x10")
        assert is_dropped(slow)
        assert session.ending is None


@pytest.mark.parametrize(
    ("address", "allowed"), [("10.1.2.3", True), ("10.2.0.1", False), ("127.0.0.1", True)]
)
def test_the_allow_list(address, allowed):
    assert SessionOptions(allow=(IPv4Network("10.1.0.0/16"),)).allows(address) is allowed
    assert SessionOptions().allows(address)


def test_listening_beyond_loopback_warns(caplog):
    with Session(
        ["Run", "Socket", "0.0.0.0:0"], SessionOptions(allow=(IPv4Network("127.0.0.1"),))
    ) as session:
        assert session.is_remote
    assert "no authentication: 127.0.0.1/32 can feed" in caplog.text


def test_a_busy_port_is_named_by_winsocks_code_too(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(10048, "Unknown error")

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(LaunchError, match="the port is in use"):
        Session(LISTEN)


def test_a_port_in_use_and_missing_controls_are_launch_errors(tmp_path):
    with Session(LISTEN) as session, pytest.raises(LaunchError, match=f"cannot listen on {session.place}"):
        Session(["Run", "Socket", session.place])
    with pytest.raises(LaunchError, match="it does not exist"):
        Session(["Run", "SharedMemory", str(tmp_path), "-g", new_region_name()])


def test_a_missing_config_file_ends_the_session_with_its_name(tmp_path):
    with contextlib.closing(SharedControls(new_region_name(), create=True)) as controls:
        controls.write(Control.ConfigSignal, 1)
        with Session(["Run", "SharedMemory", str(tmp_path), "-g", controls.name]) as session:
            assert session.start() is None
    assert "data-config.json" in session.ending.reason


def test_only_its_creator_removes_a_region():
    region = Region(new_region_name(), Slot("test", DTYPES["u8"], (40,)))
    with SharedArrays([region], create=True) as arrays:
        code = "import sys, lakit.transport.memory as t; t.SharedControls(sys.argv[1]).write(0, 7)"
        subprocess.run([sys.executable, "-c", code, region.name], check=True)
        assert (arrays(region)[0], region_exists(region.name)) == (7, True)
        with pytest.raises(ProtocolError, match="cannot open"):
            SharedArrays([Region(region.name, Slot("larger", DTYPES["u8"], (1 << 20,)))])
    assert not region_exists(region.name)
