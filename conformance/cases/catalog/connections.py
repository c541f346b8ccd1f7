"""What can happen to bytes, connections and regions on their way."""

import contextlib
import time
from dataclasses import replace
from itertools import pairwise

from lakit.codec import Control, Message, Method, encode
from lakit.codec.regions import read_experience
from lakit.conformance.cases.case import (
    PPO,
    SHARED_MEMORY,
    SOCKET,
    Catalog,
    Setup,
    Turn,
    ordinary_conversation,
)
from lakit.conformance.cases.catalog.config import ONE_ACCENT
from lakit.conformance.cases.catalog.timing import LONG_S, long_wait
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Broken, Unsupported
from lakit.conformance.launch import NoConnection
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.conformance.probe.socket_probe import Pacing, SocketProbe
from lakit.transport.memory import region_exists

catalog = Catalog(transports=SOCKET)

_SETTLE_S = 0.15
_POLL_S = 1.2
"""Longer than a polling trainer sleeps. The stock trainer looks once a second."""
_PIECE_GAP_S = 0.005
_HITCH_S = 3.0
_SECOND_GAME_S = 5.0


@catalog.case(
    "socket.config-in-pieces",
    "SOCK-SPLIT",
    "the config in pieces, cut inside its length and inside a character, "
    "and the networks byte by byte at first",
    Setup(adjust=ONE_ACCENT, any_game=True),
)
def config_in_pieces(probe: SocketProbe) -> None:
    probe.send_config_in_pieces(_POLL_S / 2)  # its length and its text are each cut twice
    probe.pacing = Pacing.DRIBBLE
    probe.send_networks()
    probe.pacing = Pacing.FIELDS
    ordinary_conversation(probe)


@catalog.case(
    "socket.dribbled",
    "SOCK-SPLIT",
    "buffers with every field cut into pieces",
    turn=Turn.ANY,
    seconds=2 * _POLL_S,
)
def dribbled(probe: SocketProbe) -> None:
    probe.begin()
    if probe.config.method is Method.PPO and not probe.seen.team.sets:
        probe.exchange()  # so that the trainer has finished starting up
    _send_held_open(probe, replace(probe.buffer(), version=probe.seen.version))
    probe.await_answer()
    if probe.seen.is_ppo:
        probe.pacing = Pacing.DRIBBLE
        probe.exchange()
        probe.pacing = Pacing.FIELDS


def _send_held_open(probe: SocketProbe, message: Message) -> None:
    """Cuts every field. The first number and the largest array stay cut until a polling trainer gets there.

    Pieces that only come a moment apart have all arrived by the time that such a trainer reads them.
    """
    fields = [field for field in encode(message, probe.config) if len(field)]
    held = next(field for field in fields if len(field) > 1), max(fields, key=len)
    for field in fields:
        first, *rest = sorted({1, len(field) // 2 | 1, max(len(field) - 1, 1), len(field)})
        probe.write([field[:first]], _PIECE_GAP_S)
        if any(field is each for each in held):
            probe.listen(_POLL_S)
        probe.write([field[start:end] for start, end in pairwise([first, *rest])], _PIECE_GAP_S)


@catalog.case("socket.hitch", "SOCK-SPLIT", "a pause of 3 s inside the config, and another inside a buffer")
def hitch(probe: SocketProbe) -> None:
    """A trainer that reads with a short timeout must keep the bytes that it has read so far."""

    def in_halves(message: Message) -> None:
        data = b"".join(encode(message, probe.config))
        probe.write([data[: len(data) // 2]])
        probe.listen(long_wait(probe, _HITCH_S))
        probe.write([data[len(data) // 2 :]])

    in_halves(probe.config_message())
    probe.send_networks()
    in_halves(probe.buffer())
    probe.await_answer()
    if probe.seen.is_ppo:
        probe.exchange()


@catalog.case("socket.coalesced", "SOCK-SPLIT", "the config, the networks and the first buffer in one write")
def coalesced(probe: SocketProbe) -> None:
    probe.pacing = Pacing.JOINED
    ordinary_conversation(probe)
    probe.pacing = Pacing.FIELDS


@catalog.case(
    "reply.slow-game",
    "REPLY-EACH",
    "networks of 23 MB in all, or a game's own, which it is slow to hand over and to take back",
    Setup(memory=64, networks={"hidden_size": 1024, "perturbation": 0.0}, any_game=True),
    transports=SOCKET + SHARED_MEMORY,
)
def slow_game(probe: SocketProbe | SharedMemoryProbe) -> None:
    """Holds up the trainer's write half way, which is when a ping thread cuts in or a short write is lost."""
    if isinstance(probe, SocketProbe):
        probe.begin()
        probe.hold_next_set = 1.5
    else:
        probe.leisure = 0.3
        probe.begin()
        # A cloning game takes networks between frames, so it can be paused with one on offer.
        pause = LONG_S if probe.config.method is not Method.PPO else _HITCH_S
        probe.hold_next_offer = long_wait(probe, pause)
    for _ in range(2 if probe.seen.is_ppo else 1):  # or a script that follows would send a larger second one
        probe.exchange(probe.buffer(probe.game.fitted([5, 5])))
    probe.listen(_SETTLE_S)


@catalog.case(
    "socket.port-probe",
    "SOCK-STRANGERS",
    "a connection that closes at once, before the game's",
    optional_input=True,
)
def port_probe(probe: SocketProbe) -> None:
    probe.open_connection().close()
    probe.seen.timeline.add(None, "a stranger connects and closes")
    time.sleep(_SETTLE_S)
    ordinary_conversation(probe)


@catalog.case(
    "socket.silent-stranger",
    "SOCK-STRANGERS",
    "a connection that stays open and silent, before the game's",
    optional_input=True,
)
def silent_stranger(probe: SocketProbe) -> None:
    with probe.open_connection():
        probe.seen.timeline.add(None, "a stranger connects")
        time.sleep(_SETTLE_S)
        ordinary_conversation(probe)


@catalog.case(
    "socket.second-game",
    "SOCK-GAMES",
    "a second game, while the first plays",
    methods=PPO,
    turn=Turn.LAST,
    optional_input=True,
)
def second_game(probe: SocketProbe) -> None:
    probe.exchange()
    second = SocketProbe(probe.launch, probe.game, timeout_scale=probe.timeout_scale, seed=1)
    with contextlib.suppress(NoConnection, Broken):
        second.attach(probe.launch.connect(0.5))
        probe.seen.timeline.add(None, "a second game connects, and sends its config, networks and a buffer")
        second.send_experience(second.buffer())
        time.sleep(_SETTLE_S)
    probe.exchange()
    with contextlib.suppress(Broken):
        second.wait_until(
            lambda: second.seen.team.sets or not second.connection, _SECOND_GAME_S * probe.timeout_scale
        )
    if not (second.seen.team.sets or second.seen.traffic.pings) or second.seen.ending.completes:
        probe.exchange()
        raise Unsupported("the trainer serves one game at a time")
    second.await_answer()
    for _ in range(2):  # together, since the trainer may wait for a buffer from each
        for game in (probe, second):
            game.send_experience(game.buffer())
        for game in (probe, second):
            game.await_answer()
    for finding in second.judge.conclude():
        probe.judge.record(finding)


@catalog.case(
    "shm.left-alone",
    "SHM-LEAVE",
    "buffers, then Stop, keeping the regions until the trainer has exited",
    transports=SHARED_MEMORY,
    turn=Turn.LAST,
)
def left_alone(probe: SharedMemoryProbe) -> None:
    experience = probe.buffer()
    probe.exchange(experience)
    found = read_experience(probe.config, probe.regions, probe.arrays, probe.written.__getitem__)
    changed = [
        control.name for control, value in probe.written.items() if probe.controls.read(control) != value
    ]
    if found != experience:
        changed.append("the rows of the buffer")
    for name in changed:
        probe.observe(events.Tampered(f"changed {name}"))
    probe.write(Control.StopSignal, 1)
    probe.wait_until(lambda: probe.seen.has_exited, 3 * probe.timeout_scale)
    time.sleep(0.5)  # Python's resource tracker removes regions only after the exit
    names = [probe.controls.name, *(region.name for region in probe.regions if region.name)]
    if missing := [name for name in names if not region_exists(name)]:
        probe.observe(events.Tampered(f"removed {len(missing)} of the game's {len(names)} regions"))
