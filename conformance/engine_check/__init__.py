"""Being the trainer, in order to check a game. See docs/protocol/checking-games.md."""

from lakit.conformance.engine_check.cases import all_cases
from lakit.conformance.engine_check.peer import Options
from lakit.conformance.engine_check.runner import EngineCheck, select_cases
from lakit.conformance.engine_check.shm_peer import SharedMemoryPeer
from lakit.conformance.engine_check.socket_peer import SocketPeer

__all__ = ["EngineCheck", "Options", "SharedMemoryPeer", "SocketPeer", "all_cases", "select_cases"]
