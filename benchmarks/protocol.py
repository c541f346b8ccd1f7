"""The costs that are not learning: starting, and moving a buffer."""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.harness import PATIENCE_S, Contender, pass_on_priority, recorded
from lakit.codec import ConfigMessage, InitialNetwork, Release, encode
from lakit.codec.config_json import build_config
from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.target import Target
from lakit.transport import Session
from lakit.transport.launch import parse_address


def launch_seconds(contender: Contender, release: Release) -> float:
    """From starting the process until a connection is accepted."""
    began = time.perf_counter()
    with TrainerLaunch(Target(contender.command), release, env=contender.environment) as launch:
        assert launch.process is not None
        pass_on_priority(launch.process.pid)
        launch.connect(PATIENCE_S)
        return time.perf_counter() - began


def receiving(steps: int, rounds: int) -> tuple[int, dict[str, list[float]]]:
    """The size of a buffer, and the seconds that a `Session` and a bare `recv_into` loop take, in turns."""
    agents, experience = recorded("pendulum", steps)
    config, snapshots = agents.config, agents.game.snapshots
    payload = b"".join(encode(experience, config))
    answer = sum(map(len, snapshots))
    with (
        Session(["Socket", "127.0.0.1:0"]) as session,
        socket.create_connection(parse_address(session.place)) as game,
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as sender,
        listener.accept()[0] as receiver,
    ):
        opening: Sequence[Any] = [
            ConfigMessage(build_config(config)),
            *map(InitialNetwork, range(4), snapshots),
        ]
        game.sendall(b"".join(piece for message in opening for piece in encode(message, config)))
        session.start()

        def timed(connection: socket.socket, receive: Callable[[], object]) -> float:
            thread = threading.Thread(target=connection.sendall, args=(payload,))
            began = time.perf_counter()
            thread.start()
            kept = receive()  # freeing it is no part of receiving
            seconds = time.perf_counter() - began
            thread.join()
            del kept
            return seconds

        def fresh() -> memoryview:
            return _fill(receiver, np.empty(len(payload), np.uint8).data)

        used = np.ones(len(payload), np.uint8).data
        results: dict[str, list[float]] = {"new array": [], "used array": [], "lakit": []}
        for _ in range(rounds):
            results["new array"].append(timed(sender, fresh))
            results["used array"].append(timed(sender, lambda: _fill(receiver, used)))
            results["lakit"].append(timed(game, session.gather))
            session.publish(snapshots, 0)
            _fill(game, used[:answer])  # the few bytes of framing are left for the next round
    return len(payload), results


def _fill(connection: socket.socket, buffer: memoryview) -> memoryview:
    rest = buffer
    while rest:
        if not (count := connection.recv_into(rest)):
            raise ConnectionError("the sender hung up")
        rest = rest[count:]
    return buffer
