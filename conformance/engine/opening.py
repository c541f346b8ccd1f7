"""The engine's end on a real socket or real regions."""

from collections.abc import Sequence
from typing import Any

from lakit.aliases.arguments import renamed
from lakit.codec import Config
from lakit.conformance.engine.end import EngineEnd
from lakit.conformance.engine.shm_end import SharedMemoryEnd
from lakit.conformance.engine.socket_end import SocketEnd
from lakit.conformance.engine.wire import SocketWire
from lakit.conformance.launching import TrainerLaunch


@renamed(stage="launch")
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
