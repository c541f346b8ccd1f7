"""The engine's end on a real socket or real regions."""

from collections.abc import Sequence
from typing import Any

from lakit.codec import Config
from lakit.conformance.launching.launch import TrainerLaunch
from lakit.engine.stand_in.end import EngineEnd
from lakit.engine.stand_in.shm_end import SharedMemoryEnd
from lakit.engine.stand_in.socket_end import SocketEnd
from lakit.engine.stand_in.wire import SocketWire


def open_end(
    launch: TrainerLaunch,
    config: Config,
    snapshots: Sequence[bytes],
    *,
    timeout_s: float | None = None,
    **options: Any,
) -> EngineEnd:
    """Connects, over a socket, and may raise NoConnection. `options` are those of `EngineEnd`."""
    timeout_s = config.release.timing.default_timeout_s if timeout_s is None else timeout_s
    options = {"process": launch.process, "timeout_s": timeout_s, **options}
    if launch.controls:
        return SharedMemoryEnd(
            launch.controls, launch.create_regions, launch.free_regions, config, snapshots, **options
        )
    return SocketEnd(SocketWire(launch.connect(timeout_s)), config, snapshots, **options)
