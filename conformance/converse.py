"""Holding a conversation with a trainer, which `check`, `fuzz`, `play` and `replay` all do in the same way.

A script is a function that takes a `Probe` and acts as the game. Everything around the script is here:
starting the trainer, opening the probe, collecting what the judge found, and leaving nothing behind.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lakit.codec import Transport
from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.probe.base import Outcome, Probe
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.conformance.probe.socket_probe import SocketProbe
from lakit.conformance.target import Target
from lakit.engine.game import Game

_RESTART_S = 0.5
"""Time for an attached trainer to exit, so that the next conversation does not reach it as it goes."""


def converse(target: Target, game: Game, script: Callable[[Any], object], **options: Any) -> Outcome:
    """Runs `script` on a launch of its own. `options` are those of `open_conversation`.

    A trainer's faults are in the outcome. One that cannot be started at all raises LaunchError.
    """
    with open_conversation(target, game, **options) as probe:
        return probe.perform(script)


@contextlib.contextmanager
def open_conversation(
    target: Target,
    game: Game,
    *,
    transport: Transport | None = None,
    launch: Mapping[str, Any] | None = None,
    more_follow: bool = False,
    **options: Any,
) -> Iterator[Probe]:
    """The two halves of `converse` around its script, for several scripts that share one launch.

    `launch` has arguments for `TrainerLaunch`, and `options` are those of `Probe`. `more_follow` says that
    the same target gets another conversation after this one.
    """
    release, method, transport = game.config.release, game.config.method, transport or target.transports[0]
    with TrainerLaunch(target, release, transport, method, **(launch or {})) as launched:
        probe = open_probe(launched, game, **options)
        try:
            yield probe
        finally:
            if not (launched.process or launched.closed):
                _release_attached(probe, more_follow)


def _release_attached(probe: Probe, more_follow: bool) -> None:
    """A launched trainer is killed, but an attached one needs Stop, or it may wait for its game for ever."""
    fatal = probe.judge.fatal
    # An editor does not survive a silence on a socket, so there the trainer only sees the connection close.
    has_crashed = probe.seen.on_socket and fatal is not None and fatal.needs_retry
    if not probe.has_finished and (more_follow or not has_crashed):
        probe.send_stop()
    if more_follow:
        time.sleep(_RESTART_S)


def open_probe(launch: TrainerLaunch, game: Game, **options: Any) -> Probe:
    """The probe for a launch's transport. `options` are those of `Probe`."""
    kind = SocketProbe if launch.transport is Transport.SOCKET else SharedMemoryProbe
    return kind(launch, game, **options)
