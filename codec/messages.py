"""The messages, as values. `wire` has their bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec.words import NO_VERSION

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Message:
    """Messages are equal when their bits are, so a NaN equals itself."""

    extras: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False)
    """The fields that a fork of the engine adds, by name."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            _same(getattr(self, f.name), getattr(other, f.name)) for f in fields(self)
        )


@dataclass(frozen=True, eq=False)
class ConfigMessage(Message):
    json: bytes = field(repr=False)

    @property
    def length(self) -> int:
        return len(self.json)


@dataclass(frozen=True, eq=False)
class InitialNetwork(Message):
    """A network that the game starts with."""

    network_id: int
    snapshot: bytes = field(repr=False)


@dataclass(frozen=True, eq=False)
class TrainedNetwork(Message):
    network_id: int
    snapshot: bytes = field(repr=False)
    version: int = NO_VERSION


@dataclass(frozen=True, eq=False, kw_only=True)
class Experience(Message):
    """One buffer. Each tuple has an array for each declared stream, with a row for each step or episode."""

    step_count: int
    starts: NDArray[np.int32]
    lengths: NDArray[np.int32]
    completion_modes: NDArray[np.uint8] | None = None
    final_observations: tuple[Floats, ...] = ()
    final_memory_states: tuple[Floats, ...] = ()
    observations: tuple[Floats, ...] = ()
    actions: tuple[Floats, ...] = ()
    action_modifiers: tuple[Floats, ...] = ()
    memory_states: tuple[Floats, ...] = ()
    rewards: tuple[Floats, ...] = ()
    buffer_id: int = 0
    version: int = NO_VERSION

    @property
    def episode_count(self) -> int:
        return len(self.starts)


class ShortExperience(Experience):
    """Experience without version, buffer id, completions, memory or rewards. No stock game sends it."""


@dataclass(frozen=True, eq=False)
class Complete(Message):
    pass


@dataclass(frozen=True, eq=False)
class Stop(Message):
    pass


@dataclass(frozen=True, eq=False)
class Ping(Message):
    pass


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, np.ndarray | float) or isinstance(b, np.ndarray | float):
        a, b = np.asarray(a), np.asarray(b)
        return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())
    return bool(a == b)
