"""The cases of `lakit check-engine`, in the order in which one conversation runs them.

A case without a step judges whatever the game sends. A step begins with the game waiting for an answer,
and leaves it waiting for the next: the buffer that follows is the proof that the game has coped.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lakit.codec import Config, Method, Transport
from lakit.conformance.engine_check.peer import Left, Peer
from lakit.conformance.engine_check.socket_peer import SocketPeer
from lakit.conformance.probe import Finding, Unsupported
from lakit.spec import Level, requirements

_SOCKET = (Transport.SOCKET,)
_PPO = (Method.PPO,)
_HOLD_S = 0.3
_STRIDE = 259
"""Between versions. It fills two bytes, and no game that merely counts sets arrives at it."""


@dataclass(frozen=True, eq=False)
class EngineCase:
    id: str
    """Never changes."""
    requirement: str
    sends: str
    """What the trainer does, or looks at."""
    step: Callable[[Any], None] | None = field(default=None, repr=False)
    transports: tuple[Transport, ...] = tuple(Transport)
    methods: tuple[Method, ...] = tuple(Method)
    risky: bool = False
    """It can crash a real editor or fail its training, so it runs only when asked for."""
    ends: bool = False
    """It ends the conversation, which only one case can."""
    needs_buffer: bool = True

    @property
    def level(self) -> Level:
        return requirements()[self.requirement].level

    def applies(self, config: Config) -> bool:
        return (
            config.release.base in requirements()[self.requirement].releases and config.method in self.methods
        )


def all_cases() -> list[EngineCase]:
    return list(_CASES)


def _answer(peer: Peer, *, pings_between: bool = False) -> None:
    peer.send_set(peer.snapshots, peer.version + _STRIDE, pings_between=pings_between)
    peer.await_buffer()


def _waits(peer: Peer) -> None:
    peer.hold(_HOLD_S)


def _ping(peer: Peer) -> None:
    peer.ping(until_taken=True)
    peer.hold(_HOLD_S, pinging=True)
    _answer(peer, pings_between=True)


def _split(peer: SocketPeer) -> None:
    peer.send_split_set(peer.version + _STRIDE)
    peer.await_buffer()


def _ping_restarts(peer: Peer) -> None:
    peer.hold(1.2 * peer.options.timeout_s, pinging=True)
    _answer(peer)


def _queue(peer: SocketPeer) -> None:
    if "ENGINE-VERSION" in peer.judge.findings:
        raise Unsupported("only the echoed version shows which set the game kept, and that is wrong")
    older, newer = peer.version + _STRIDE, peer.version + 2 * _STRIDE
    peer.send_queued_sets([older, newer])
    peer.await_buffer(check_echo=False)
    if peer.echoed != newer:
        got = f"after the sets {older} and {newer} in one write, the game echoed version {peer.echoed}"
        peer.judge.record(Finding("ENGINE-QUEUE", f"version {newer}", got, "it plays ever older networks"))
        if peer.echoed == older:
            peer.await_buffer()  # the set that it left in the socket has answered the last one


def _complete(peer: Peer) -> None:
    is_cloning = peer.config.method is Method.CLONING
    if is_cloning:
        peer.send_set(peer.snapshots, 0)
    try:
        peer.complete()
    except Left as left:
        # A cloning game plays on meanwhile, so its user can have stopped it.
        if not left.silent and (is_cloning or not left.stopped):
            return
        got = str(left)
    else:
        got = f"the connection was still open {peer.options.reaction_s:g} s later"
    peer.judge.record(
        Finding(
            "ENGINE-COMPLETE", "a clean end", f"after Complete, {got}", "a finished run looks like a failure"
        )
    )


def _stop(peer: Peer) -> None:
    # The last network, so that every release has read the whole set before it gives up.
    *sound, last = peer.snapshots
    try:
        peer.send_set([*sound, bytes(byte ^ 0xFF for byte in last[:4]) + last[4:]], peer.version + _STRIDE)
        peer.await_buffer()
    except Left as left:
        if left.stopped:
            return
        got = f"{left}, with no Stop"
    else:
        got = "the game played on"
    got = f"after a snapshot with a wrong magic number, {got}"
    peer.judge.record(Finding("ENGINE-STOP", "Stop", got, "the trainer is not told that training has failed"))


_CASES = (
    EngineCase("config.text", "ENGINE-CONFIG", "reads the config", needs_buffer=False),
    EngineCase("config.fit", "ENGINE-CONFIG-FIT", "compares streams with schemas", needs_buffer=False),
    EngineCase("config.networks", "ENGINE-NETWORKS", "parses the initial networks", needs_buffer=False),
    EngineCase("message.order", "ENGINE-ORDER", "follows the order of messages"),
    EngineCase("message.sizes", "ENGINE-SIZES", "reads each message by the config's sizes"),
    EngineCase("buffer.episodes", "ENGINE-EPISODES", "adds up starts and lengths"),
    EngineCase("buffer.completion", "ENGINE-COMPLETION", "reads the completion modes", methods=_PPO),
    EngineCase("buffer.finite", "ENGINE-FINITE", "looks for NaN and infinity"),
    EngineCase("buffer.observations", "ENGINE-OBSERVATIONS", "compares observations with their schema"),
    EngineCase("buffer.actions", "ENGINE-ACTIONS", "compares actions with their schema and modifiers"),
    EngineCase("buffer.modifiers", "ENGINE-MODIFIERS", "compares modifiers with their schema", methods=_PPO),
    EngineCase("buffer.version", "ENGINE-VERSION", "a new version in each set", transports=_SOCKET),
    EngineCase(
        "set.waits", "ENGINE-WAITS", f"nothing for {_HOLD_S:g} s after a buffer", _waits, methods=_PPO
    ),
    EngineCase("set.plain", "ENGINE-RECEIVE", "the game's own networks, as a set", _answer, methods=_PPO),
    EngineCase(
        "ping.skipped", "ENGINE-PING", "pings before a set and between its networks", _ping, methods=_PPO
    ),
    EngineCase("set.split", "ENGINE-SPLIT", "a set with pauses inside its fields", _split, _SOCKET, _PPO),
    EngineCase(
        "ping.restarts",
        "ENGINE-PING-RESTART",
        "pings for longer than the timeout",
        _ping_restarts,
        methods=_PPO,
    ),
    EngineCase("set.queued", "ENGINE-QUEUE", "two sets in one write", _queue, _SOCKET, _PPO, risky=True),
    EngineCase("end.complete", "ENGINE-COMPLETE", "Complete", _complete, ends=True),
    EngineCase(
        "end.stop",
        "ENGINE-STOP",
        "a snapshot with a wrong magic number",
        _stop,
        methods=_PPO,
        risky=True,
        ends=True,
    ),
)
