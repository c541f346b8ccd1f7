"""The cases of `lakit check-engine`, in the order in which one conversation runs them.

A case without a step reports on whatever the game sends. A step begins with the game waiting for an answer,
and leaves it waiting for the next: the buffer that follows is the proof that the game has coped.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lakit.codec import Config, Method, Transport
from lakit.codec.errors import InputError
from lakit.conformance.cases.check import named_cases
from lakit.conformance.engine_check.peers import Left, Peer, SocketPeer
from lakit.conformance.judge.findings import Unsupported
from lakit.conformance.reports.results import BaseCase
from lakit.spec import requirements

_SOCKET = (Transport.SOCKET,)
_PPO = (Method.PPO,)
_HOLD_S = 0.3
_STRIDE = 259
"""Between versions. It fills two bytes, and no game that merely counts sets arrives at it."""


@dataclass(frozen=True, eq=False)
class EngineCase(BaseCase):
    step: Callable[[Any], None] | None = field(default=None, repr=False)
    transports: tuple[Transport, ...] = tuple(Transport)
    methods: tuple[Method, ...] = tuple(Method)
    risky: bool = False
    """It can crash a real editor or fail its training, so it runs only when asked for."""
    ends: bool = False
    """It ends the conversation, which only one case can."""
    needs_buffer: bool = True

    def applies(self, config: Config) -> bool:
        return (
            config.release.base in requirements()[self.requirement].releases and config.method in self.methods
        )


def select_cases(
    transport: Transport, only: Sequence[str] = (), skip: Sequence[str] = ()
) -> list[EngineCase]:
    chosen = [case for case in named_cases(CASES, only, skip) if transport in case.transports]
    if not chosen:
        raise InputError("no case is left to run; see --list with the same --transport")
    return chosen


def _answer(peer: Peer, *, pings_between: bool = False) -> None:
    peer.send_set(peer.snapshots, peer.seen.version + _STRIDE, pings_between=pings_between)
    peer.await_buffer()


def _waits(peer: Peer) -> None:
    peer.hold(_HOLD_S)


def _ping(peer: Peer) -> None:
    peer.ping(until_taken=True)
    peer.hold(_HOLD_S, pinging=True)
    _answer(peer, pings_between=True)


def _split(peer: SocketPeer) -> None:
    peer.send_split_set(peer.seen.version + _STRIDE)
    peer.await_buffer()


def _ping_restarts(peer: Peer) -> None:
    peer.hold(1.2 * peer.options.timeout_s, pinging=True)
    _answer(peer)


def _queue(peer: SocketPeer) -> None:
    if "ENGINE-VERSION" in peer.judge.findings:
        raise Unsupported("only the echoed version shows which set the game kept, and that is wrong")
    peer.send_queued_sets([peer.seen.version + _STRIDE, peer.seen.version + 2 * _STRIDE])
    peer.await_buffer()
    if "ENGINE-QUEUE" in peer.judge.findings:
        peer.await_buffer()  # the set that it left in the socket has answered the last one


def _complete(peer: Peer) -> None:
    if not peer.seen.is_ppo:
        peer.send_set(peer.snapshots, 0)
    with contextlib.suppress(Left):
        peer.complete()


def _stop(peer: Peer) -> None:
    # The last network, so that every release has read the whole set before it gives up.
    *sound, last = peer.snapshots
    with contextlib.suppress(Left):
        peer.send_set(
            [*sound, bytes(byte ^ 0xFF for byte in last[:4]) + last[4:]], peer.seen.version + _STRIDE
        )
        peer.await_buffer()


CASES = (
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
