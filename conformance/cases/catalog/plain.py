"""One plain conversation, judged for every habit that shows in any. All other scripts depend on it."""

import time

from lakit.codec import Method
from lakit.conformance.cases.case import PPO, SHARED_MEMORY, SOCKET, Catalog, Turn
from lakit.conformance.probe import Probe, SharedMemoryProbe
from lakit.conformance.probe.findings import FAILS

catalog = Catalog()

ROUNDS = 6
PAUSE_S = 0.03
"""Far above the noise of scheduling, and thirty times what the engine's drain allows."""
_PLAY_S = 0.15
_LAST_PLAY_S = 1.2
_FLOOD_PER_S = 300


@catalog.script(turn=Turn.ALONE, is_prerequisite=True)
def plain(probe: Probe) -> None:
    began = time.perf_counter()
    if isinstance(probe, SharedMemoryProbe):
        probe.leisure = PAUSE_S
    probe.begin()
    probe.evidence.append(f"ready {time.perf_counter() - began:.2f} s after the launch")
    probe.listen(_PLAY_S)
    probe.confirmed.add("SHM-ASK")
    for _ in range(ROUNDS if probe.config.method is Method.PPO else 1):
        probe.exchange()
        probe.listen(_PLAY_S)
    pings = probe.pings
    probe.listen(_LAST_PLAY_S)
    if probe.config.method is Method.PPO and not isinstance(probe, SharedMemoryProbe):
        _judge_pings(probe, probe.pings - pings)
    if isinstance(probe, SharedMemoryProbe):
        probe.await_experience_taken()
    else:
        _judge_pauses(probe)
    if probe.networks_due:
        probe.await_answer()
    probe.evidence.append(f"{len(probe.sets)} sets and {probe.pings} pings for {probe.buffers} buffers")


def _judge_pings(probe: Probe, pings: int) -> None:
    got, expected = f"{pings} pings came in {_LAST_PLAY_S:g} s of play", "no pings while the game plays"
    if pings:
        probe.note(
            "SOCK-PING-WAITING",
            expected,
            got,
            "they lie unread, and can turn Stop into a reset",
            needs_retry=True,
        )
    if pings > _FLOOD_PER_S * _LAST_PLAY_S and probe.config.release.timing.drains_queue:
        probe.note(
            "SOCK-PING-FLOOD",
            expected,
            got,
            "the drain never ends, and the editor stays frozen",
            needs_retry=True,
        )


def _judge_pauses(probe: Probe) -> None:
    pauses = sorted(received.pause for received in probe.sets)
    probe.evidence.append(f"the longest pause inside a set was at least {1000 * pauses[-1]:.1f} ms")
    if (usual := pauses[len(pauses) // 2]) > PAUSE_S:
        got = f"half of the sets have a pause of {1000 * usual:.0f} ms or more between two networks"
        probe.note(
            "SOCK-SET-WHOLE",
            "a set in one piece",
            got,
            "a trainer that dies there leaves a mixed set",
            needs_retry=True,
        )
    queued = max((received.pause for received in probe.sets if received.queued), default=0.0)
    if queued > PAUSE_S and probe.config.release.timing.drains_queue:
        got = f"a queued set has a pause of {1000 * queued:.0f} ms between two networks"
        probe.note(
            "SOCK-QUEUE",
            "no pause above 1 ms",
            got,
            f"if the drain meets it, {FAILS} or the editor crashes",
            needs_retry=True,
        )


_PLAIN = "a small game's config, networks and buffers"

plain.case("launch.ready", "LAUNCH-READY", "a launch with the engine's command line", needs_process=True)
plain.case("shm.ask", "SHM-ASK", "each initial network 30 ms after it is asked for", transports=SHARED_MEMORY)
plain.case("reply.each", "REPLY-EACH", _PLAIN)
plain.case("reply.in-time", "TIME-SILENCE", _PLAIN)
plain.case("reply.order", "REPLY-ORDER", _PLAIN)
plain.case("reply.length", "REPLY-LENGTH", _PLAIN, transports=SOCKET)
plain.case("reply.header", "REPLY-HEADER", _PLAIN)
plain.case("reply.hash", "REPLY-HASH", "networks whose hashes have the top bit set and clear")
plain.case("reply.model", "REPLY-MODEL", _PLAIN)
plain.case("reply.structure", "REPLY-STRUCTURE", _PLAIN)
plain.case("reply.finite", "REPLY-FINITE", _PLAIN)
plain.case("reply.version", "REPLY-VERSION", "buffers that echo the last version", transports=SOCKET)
plain.case("reply.once", "REPLY-ONCE", "buffers, with time to play between them", methods=PPO)
plain.case("shm.take", "SHM-TAKE", _PLAIN, transports=SHARED_MEMORY)
plain.case(
    "shm.offer",
    "SHM-OFFER",
    "buffers, taking each network 30 ms after it is offered",
    transports=SHARED_MEMORY,
)
plain.case("socket.signals", "SOCK-SIGNALS", _PLAIN, transports=SOCKET)
plain.case("socket.set-whole", "SOCK-SET-WHOLE", _PLAIN, transports=SOCKET)
plain.case(
    "socket.queue", "SOCK-QUEUE", "buffers, with time to play between them", transports=SOCKET, methods=PPO
)
plain.case("ping.between", "SOCK-PING-BETWEEN", _PLAIN, transports=SOCKET)
plain.case(
    "ping.waiting", "SOCK-PING-WAITING", "a second of play after a set", transports=SOCKET, methods=PPO
)
plain.case("ping.flood", "SOCK-PING-FLOOD", "a second of play after a set", transports=SOCKET, methods=PPO)
