"""Scripted trainers, in the tokens of tests/vectors/engine. Their bytes are written without the codec."""

import struct

import numpy as np

from lakit.codec import CompletionMode, Method
from lakit.codec.config import standard_config
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.schemas import actions, observations
from lakit.codec.words import ROLES
from lakit.engine.buffers import build_experience
from lakit.engine.stand_in.end import SharedMemoryEnd, SocketEnd
from lakit.engine.stand_in.loading import Load, LoadResult
from lakit.engine.stand_in.scripted import ScriptedMemory, ScriptedSocket, VirtualClock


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


class TappedSocket(ScriptedSocket):
    """Keeps what the engine writes, and counts the scripted bytes that it has not read."""

    def __init__(self, clock):
        super().__init__(clock)
        self.sent, self.on_sent = bytearray(), lambda: None
        self.unread, self.closed_by_engine = 0, False

    def trainer_writes(self, data, at=None):
        self.unread += len(data)
        super().trainer_writes(data, at)

    def read(self, most):
        data = super().read(most)
        self.unread -= len(data)
        return data

    def write(self, data):
        if is_taken := super().write(data):
            self.sent += data
            self.on_sent()
        return is_taken

    def disconnect(self):
        self.closed_by_engine = True


def socket_end(config=None, **options):
    config, wire = config or tiny_config(), TappedSocket(VirtualClock())
    first = [snapshot(-100)] * len(config.networks)
    return SocketEnd(wire, config, first, **{"load_check": tiny_check, **options}), wire


def shm_end(config=None, **options):
    config, memory = config or tiny_config(), ScriptedMemory(VirtualClock())
    first = [snapshot(-100 - network.id) for network in config.networks]
    end = SharedMemoryEnd(memory, config, first, **{"load_check": tiny_check, **options})
    end.send_config()
    return end, memory


def loaded_versions(end):
    """The number in each snapshot that has been loaded, and None for those that are still the game's own."""
    pairs = zip(end.loaded.snapshots, end.loaded.initial, strict=True)
    return [None if data is first else struct.unpack("<4xi", data)[0] for data, first in pairs]


def one_step(config=None, value=1.0):
    entry, rows = (config or tiny_config()).replay_buffers[0], {"observations": np.float32([[value]])}
    return build_experience(entry, [1], [CompletionMode.Terminated], rows)
