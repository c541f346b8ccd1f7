"""The probe for a launch's transport."""

from typing import Any

from lakit.codec import Transport
from lakit.conformance.launching.launch import TrainerLaunch
from lakit.conformance.probe.base import Probe
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.conformance.probe.socket_probe import SocketProbe
from lakit.engine.game import Game


def open_probe(launch: TrainerLaunch, game: Game, **options: Any) -> Probe:
    """`options` are those of `Probe`."""
    return (SocketProbe if launch.transport is Transport.SOCKET else SharedMemoryProbe)(
        launch, game, **options
    )
