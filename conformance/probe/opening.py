"""The probe for a stage's transport."""

from lakit.codec import Transport
from lakit.conformance.launching import Stage
from lakit.conformance.probe.base import Probe
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.conformance.probe.socket_probe import SocketProbe
from lakit.conformance.probe.world import World


def open_probe(stage: Stage, world: World, *, patience: float = 1.0, seed: int = 0) -> Probe:
    kind = SocketProbe if stage.transport is Transport.SOCKET else SharedMemoryProbe
    return kind(stage, world, patience=patience, seed=seed)
