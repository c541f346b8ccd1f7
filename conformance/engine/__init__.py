"""The engine stand-in: the game's side of the protocol, quirks included. See docs/protocol/stand-in.md."""

from lakit.aliases import released_names
from lakit.conformance.engine.end import EngineEnd
from lakit.conformance.engine.loaded import LoadedNetworks
from lakit.conformance.engine.loading import Load, LoadResult, engine_load_check
from lakit.conformance.engine.opening import open_end
from lakit.conformance.engine.replay_buffer import MAX_EPISODE_STEPS, EpisodeRecorder, ReplayBuffer
from lakit.conformance.engine.responses import EngineCrash, EngineFreeze
from lakit.conformance.engine.runs import CloningRun, PPORun, RunState
from lakit.conformance.engine.scripted import ScriptedSocket, VirtualClock
from lakit.conformance.engine.scripted_memory import ScriptedMemory
from lakit.conformance.engine.shm_end import SharedMemoryEnd
from lakit.conformance.engine.socket_end import SocketEnd
from lakit.conformance.engine.wire import SocketWire

__all__ = [
    "MAX_EPISODE_STEPS",
    "CloningRun",
    "EngineCrash",
    "EngineEnd",
    "EngineFreeze",
    "EpisodeRecorder",
    "Load",
    "LoadResult",
    "LoadedNetworks",
    "PPORun",
    "ReplayBuffer",
    "RunState",
    "ScriptedMemory",
    "ScriptedSocket",
    "SharedMemoryEnd",
    "SocketEnd",
    "SocketWire",
    "VirtualClock",
    "engine_load_check",
    "open_end",
]

__getattr__ = released_names(__name__)
