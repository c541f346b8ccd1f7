"""One plain conversation, with a case for each requirement that any conversation can break.

If it breaks off, the other scripts on its transport are skipped.
"""

from lakit.conformance.cases.case import PPO, SHARED_MEMORY, SOCKET, Catalog
from lakit.conformance.judge.thresholds import FLOOD_WINDOW_S, PAUSE_S
from lakit.conformance.probe.base import Probe
from lakit.conformance.probe.shm_probe import SharedMemoryProbe

catalog = Catalog()

_BUFFERS = 6
_PLAY_S = 0.15


@catalog.script()
def plain(probe: Probe) -> None:
    seen = probe.seen
    if isinstance(probe, SharedMemoryProbe):
        probe.leisure = PAUSE_S
    probe.begin()
    probe.evidence.append(f"ready {probe.now():.2f} s after the launch")
    probe.listen(_PLAY_S)
    probe.confirmed.add("SHM-ASK")
    for _ in range(_BUFFERS if seen.is_ppo else 1):
        probe.exchange()
        probe.listen(_PLAY_S)
    probe.listen(1.2 * FLOOD_WINDOW_S)
    if isinstance(probe, SharedMemoryProbe):
        probe.await_experience_taken()
    else:
        pause = max(received.pause for received in seen.team.sets)
        probe.evidence.append(f"the longest pause inside a set was at least {1000 * pause:.1f} ms")
    sets = len(seen.team.sets)
    probe.wait_until(lambda: len(seen.team.sets) > sets or not seen.is_inside_set, seen.max_wait + 1)
    probe.evidence.append(
        f"{len(seen.team.sets)} sets and {seen.traffic.pings} pings for {seen.team.buffers} buffers"
    )


_PLAIN = "a game's config, networks and buffers"

plain.case("launch.ready", "LAUNCH-READY", "a launch with the engine's command line", needs_process=True)
plain.case("shm.ask", "SHM-ASK", "each initial network 30 ms after it is asked for", transports=SHARED_MEMORY)
plain.case("reply.each", "REPLY-EACH", _PLAIN)
plain.case("reply.in-time", "TIME-SILENCE", _PLAIN)
plain.case("reply.order", "REPLY-ORDER", _PLAIN)
plain.case("reply.length", "REPLY-LENGTH", _PLAIN, transports=SOCKET)
plain.case("reply.header", "REPLY-HEADER", _PLAIN)
plain.case(
    "reply.hash", "REPLY-HASH", "networks whose hashes have the top bit set and clear, or a game's own"
)
plain.case("reply.model", "REPLY-MODEL", _PLAIN)
plain.case("reply.structure", "REPLY-STRUCTURE", _PLAIN)
plain.case("learning.weights", "LEARN-WEIGHTS", _PLAIN)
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
