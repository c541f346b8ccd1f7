"""Scripted trainers, in the tokens of tests/vectors/engine. Their bytes are written without the codec."""

import struct

import numpy as np

from lakit.codec import CompletionMode, Method
from lakit.codec.config import standard_config
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.schemas import actions, observations
from lakit.codec.words import ROLES
from lakit.engine.stand_in.loading import Load, LoadResult
from lakit.engine.stand_in.replay_buffer import ReplayBuffer
from lakit.engine.stand_in.scripted import ScriptedMemory, ScriptedSocket, VirtualClock
from lakit.engine.stand_in.shm_end import SharedMemoryEnd
from lakit.engine.stand_in.socket_end import SocketEnd


def snapshot(version):
    return b"Y..." + struct.pack("<i", version)


def tiny_check(data, initial):
    return Load(LoadResult.LOADED) if data.startswith(b"Y") else Load(LoadResult.REFUSED, "it is broken")


def token_bytes(token):
    name, *numbers = token.split(":")
    numbers = list(map(int, numbers))
    match name:
        case "byte":
            return bytes(numbers)
        case "header":
            return struct.pack("<ii", *numbers)
        case "snapshot":
            return snapshot(*numbers)
        case "network":
            return b"\3" + struct.pack("<ii", *numbers) + snapshot(numbers[1])
    return {"ping": b"\7", "complete": b"\5", "signal": b"\3", "broken": b"N" * 8}[name]


def script(*tokens):
    return b"".join(map(token_bytes, tokens))


def whole_set(version, count=4):
    return script(*(f"network:{i}:{version}" for i in range(count)))


def tiny_config(release=DEFAULT_RELEASE, method=Method.PPO, size=8, **options):
    sizes = [size] * len(ROLES[method])
    schemas = observations.Continuous(1), actions.Continuous(1)
    return standard_config(*schemas, sizes, release=release, method=method, **options)


def socket_end(config=None, **options):
    config, wire = config or tiny_config(), ScriptedSocket(VirtualClock())
    options = {"clock": wire.clock, "process": wire, "load_check": tiny_check, **options}
    return SocketEnd(wire, config, [snapshot(-100)] * len(config.networks), **options), wire


def shm_end(config=None, **options):
    config, memory = config or tiny_config(), ScriptedMemory(VirtualClock())
    options = {"clock": memory.clock, "process": memory, "load_check": tiny_check, **options}
    first = [snapshot(-100 - network.id) for network in config.networks]
    end = SharedMemoryEnd(memory, memory.create_regions, memory.free_regions, config, first, **options)
    end.send_config()
    return end, memory


def one_step(config=None, value=1.0):
    buffer = ReplayBuffer((config or tiny_config()).replay_buffers[0])
    buffer.add({"observations": np.full((1, 1), value)}, CompletionMode.Terminated, np.zeros(1), np.zeros(0))
    return buffer.take()
