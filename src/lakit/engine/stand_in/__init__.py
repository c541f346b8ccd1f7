"""The engine stand-in: the game's side of the protocol, quirks included. See docs/protocol/stand-in.md."""

from lakit.engine.stand_in.end import EngineEnd
from lakit.engine.stand_in.loaded import LoadedNetworks
from lakit.engine.stand_in.loading import Load, LoadResult, engine_load_check
from lakit.engine.stand_in.replay_buffer import MAX_EPISODE_STEPS, EpisodeRecorder, ReplayBuffer
from lakit.engine.stand_in.responses import EngineCrash, EngineFreeze
from lakit.engine.stand_in.runs import CloningRun, PPORun, RunState
from lakit.engine.stand_in.scripted import ScriptedSocket, VirtualClock
from lakit.engine.stand_in.scripted_memory import ScriptedMemory
from lakit.engine.stand_in.shm_end import SharedMemoryEnd
from lakit.engine.stand_in.socket_end import SocketEnd
from lakit.engine.stand_in.wire import SocketWire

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
]
