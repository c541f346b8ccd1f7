"""Every message, as a value and as a layout of bytes.

Shared memory carries the same fields as a socket, in controls and regions.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from construct import Struct
from numpy.typing import NDArray

from lakit.codec.fields import Blob, Count, Field, Id, Scalar, Streams, Tensor
from lakit.codec.words import NO_VERSION, Control, Party, Signal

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


@dataclass(frozen=True)
class Layout:
    """A signal byte, and the fields that follow it."""

    message: type[Message]
    sender: Party
    signal: int
    body: Struct
    before: type[Message] | None = None
    """For a message that a fork's engine adds: the message that it precedes. The default is the config."""
    answers: type[Message] | None = None
    """For a message that a fork's trainer adds: the engine's new message that has to get it as an answer."""

    @property
    def is_added(self) -> bool:
        """Whether only a fork has this message."""
        return self.message.__module__ != __name__

    @property
    def name(self) -> str:
        return self.message.__name__

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        found: dict[str, Field] = {}
        for member in self.body.subcons:
            inner = getattr(member, "subcon", None)
            if not member.name or not isinstance(inner, Field):
                raise ValueError(
                    f"each member of {self.name} must be `'name' / field`, with a field of lakit.codec"
                )
            found[member.name] = inner
        return found

    def without(self, *names: str) -> Self:
        return dataclasses.replace(self, body=Struct(*(m for m in self.body.subcons if m.name not in names)))

    def adding(self, member: Any, *, after: str | None = None) -> Self:
        """This layout with `'name' / field` after the field `after`, or at the end."""
        members = list(self.body.subcons)
        members.insert(list(self.fields).index(after) + 1 if after else len(members), member)
        return dataclasses.replace(self, body=Struct(*members))

    def pack(self, values: Mapping[str, Any]) -> Message:
        """The message that these field values make."""
        own = {f.name for f in dataclasses.fields(self.message)}
        extras = {k: v for k, v in values.items() if k not in own and not hasattr(self.message, k)}
        return self.message(**{k: v for k, v in values.items() if k in own}, extras=extras)

    def unpack(self, message: Message) -> dict[str, Any]:
        """The value of each field. A fork's field that the message does not set is zero."""
        return {
            name: getattr(message, name, message.extras.get(name, 0 if isinstance(kind, Scalar) else None))
            for name, kind in self.fields.items()
        }


CONFIG = Layout(
    ConfigMessage,
    Party.ENGINE,
    Signal.SendConfig,
    Struct("length" / Count(limit="config_bytes"), "json" / Blob("length")),
)

INITIAL_NETWORK = Layout(
    InitialNetwork,
    Party.ENGINE,
    Signal.SendNetwork,
    Struct("network_id" / Id("Networks", control=Control.NetworkId), "snapshot" / Blob("MaxByteNum")),
)

TRAINED_NETWORK = Layout(
    TrainedNetwork,
    Party.TRAINER,
    Signal.RecvNetwork,
    Struct(
        "network_id" / Id("Networks", control=Control.NetworkId),
        "version" / Scalar(),
        "snapshot" / Blob("MaxByteNum"),
    ),
)

_EPISODES, _STEPS = "episode_count", "step_count"

EXPERIENCE = Layout(
    Experience,
    Party.ENGINE,
    Signal.SendExperience,
    Struct(
        "version" / Scalar(),
        "buffer_id" / Id("ReplayBuffers", control=Control.ReplayBufferId),
        _EPISODES / Count("MaxEpisodeNum", control=Control.ExperienceEpisodeNum),
        _STEPS / Count("MaxStepNum", control=Control.ExperienceStepNum),
        "starts" / Tensor("i32", _EPISODES, region="EpisodeStartsGuid"),
        "lengths" / Tensor("i32", _EPISODES, region="EpisodeLengthsGuid"),
        "completion_modes"
        / Tensor("u8", _EPISODES, when="HasCompletions", region="EpisodeCompletionModesGuid"),
        "final_observations"
        / Streams(
            "f32",
            _EPISODES,
            "Observations",
            when="HasFinalObservations",
            region="EpisodeFinalObservationsGuids",
        ),
        "final_memory_states"
        / Streams(
            "f32",
            _EPISODES,
            "MemoryStates",
            when="HasFinalMemoryStates",
            region="EpisodeFinalMemoryStatesGuids",
        ),
        "observations" / Streams("f32", _STEPS, "Observations", region="ObservationsGuids"),
        "actions" / Streams("f32", _STEPS, "Actions", region="ActionsGuids"),
        "action_modifiers" / Streams("f32", _STEPS, "ActionModifiers", region="ActionModifiersGuids"),
        "memory_states" / Streams("f32", _STEPS, "MemoryStates", region="MemoryStatesGuids"),
        "rewards" / Streams("f32", _STEPS, "Rewards", region="RewardsGuids"),
    ),
)

SHORT_EXPERIENCE = dataclasses.replace(EXPERIENCE, message=ShortExperience).without(
    *(set(EXPERIENCE.fields) - {_EPISODES, _STEPS, "starts", "lengths", "observations", "actions"})
)

COMPLETE = Layout(Complete, Party.TRAINER, Signal.RecvComplete, Struct())
STOP = Layout(Stop, Party.ENGINE, Signal.SendStop, Struct())
PING = Layout(Ping, Party.TRAINER, Signal.RecvPing, Struct())

LAYOUTS = (CONFIG, INITIAL_NETWORK, EXPERIENCE, SHORT_EXPERIENCE, STOP, TRAINED_NETWORK, COMPLETE, PING)
