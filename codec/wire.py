"""Every message, as a value and as a layout of bytes, and the constructs that layouts are made of.

A field keeps its type, shape and bound as attributes that name config keys or earlier fields. Given a
`Scope` it turns them into `Slot`s, the runs of bytes that it occupies. Everything else walks slots: the
incremental decoder, the encoder, the shared-memory regions, and construct's own `parse` and `build`
(pass `config=` to those). No array is converted element by element.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self

import construct
import numpy as np
from construct import Struct
from numpy.typing import NDArray

from lakit.codec.errors import DEFAULT_LIMITS, LimitError, Limits, ProtocolError
from lakit.codec.keys import value_of
from lakit.codec.words import NO_VERSION, Control, Party, Signal

if TYPE_CHECKING:  # only its type stubs make the class generic
    Construct = construct.Construct[Any, Any]
else:
    Construct = construct.Construct

Floats = NDArray[np.float32]

DTYPES: Mapping[str, np.dtype[Any]] = {
    name: np.dtype(f"<{name[0]}{int(name[1:]) // 8}")
    for name in ("u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f32", "f64")
}


@dataclass(frozen=True)
class Slot:
    """One array's worth of bytes. A single number has the shape ()."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, data: bytes | memoryview, offset: int = 0) -> NDArray[Any]:
        return np.frombuffer(data, self.dtype, math.prod(self.shape), offset).reshape(self.shape)


class Declarations(Protocol):
    """The part of a `Config`, or of `Teams`, that gives messages their sizes."""

    @property
    def networks(self) -> Sequence[Any]: ...

    @property
    def replay_buffers(self) -> Sequence[Any]: ...


@dataclass(frozen=True)
class Scope:
    """What a field's attributes can name: the fields before it, and keys of the config."""

    config: Declarations | None
    values: Mapping[str, Any]
    limits: Limits = DEFAULT_LIMITS

    def __getitem__(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        if self.config is None:
            raise ProtocolError("this message came before the config, which alone gives its size")
        if name in ("Networks", "ReplayBuffers"):
            return self.config.networks if name == "Networks" else self.config.replay_buffers
        if "network_id" in self.values:
            return value_of(self.entry("Networks", self.values["network_id"]), name)
        if not self.config.replay_buffers:
            raise ProtocolError("experience came, but the config declares no replay buffer")
        buffer_id = self.values.get("buffer_id", self.config.replay_buffers[0].id)
        return value_of(self.entry("ReplayBuffers", buffer_id), name)

    def entry(self, among: str, wanted: int) -> Any:
        """The entry with this id in the config's list `among`."""
        entries = self[among]
        for entry in entries:
            if entry.id == wanted:
                return entry
        first = f", from id {entries[0].id}" if entries and entries[0].id else ""
        problem = f"there is no id {wanted}: the config's {among} has {len(entries)} entries{first}"
        raise ProtocolError(problem)


class Field(Construct):
    """A run of numbers of one type."""

    def __init__(self, type: str) -> None:
        super().__init__()
        if type not in DTYPES:
            raise ValueError(f"a field's type is one of {', '.join(DTYPES)}, not {type!r}")
        self.type = type

    def slots(self, name: str, scope: Scope) -> list[Slot]:
        raise NotImplementedError

    def join(self, arrays: Sequence[NDArray[Any]], scope: Scope) -> Any:
        """The field's value, given what its slots hold."""
        raise NotImplementedError

    def _parts(self, value: Any) -> Sequence[Any]:
        return [value]

    def split(self, name: str, value: Any, scope: Scope) -> list[tuple[Slot, NDArray[Any]]]:
        """What each slot holds, given the field's value. None stands for zeros."""
        slots = self.slots(name, scope)
        if value is None:
            return [(slot, np.zeros(slot.shape, slot.dtype)) for slot in slots]
        arrays = [np.asarray(part, DTYPES[self.type], order="C") for part in self._parts(value)]
        shapes = [array.shape for array in arrays]
        if shapes != [slot.shape for slot in slots]:
            raise ValueError(f"{name} has shapes {shapes}; the config asks for {[s.shape for s in slots]}")
        return list(zip(slots, arrays, strict=True))

    def _parse(self, stream: Any, context: Any, path: str) -> Any:
        scope = _scope_of(context)
        slots = self.slots(path, scope)
        return self.join([s.view(construct.stream_read(stream, s.nbytes, path)) for s in slots], scope)

    def _build(self, obj: Any, stream: Any, context: Any, path: str) -> Any:
        for slot, array in self.split(path, obj, _scope_of(context)):
            construct.stream_write(stream, array.tobytes(), slot.nbytes, path)
        return obj


class Scalar(Field):
    """One number. Over shared memory it travels in `control`, or not at all."""

    def __init__(self, type: str = "i32", *, control: Control | None = None) -> None:
        super().__init__(type)
        self.control = control

    def slots(self, name: str, scope: Scope) -> list[Slot]:
        return [Slot(name, DTYPES[self.type], ())]

    def join(self, arrays: Sequence[NDArray[Any]], scope: Scope) -> Any:
        value = arrays[0].item()
        self.check(value, scope)
        return value

    def check(self, value: int, scope: Scope) -> None:
        """Refuse a value that the fields after it cannot be sized by."""


class Id(Scalar):
    """Picks the entry of the config's list `among` that sizes the fields after it."""

    def __init__(self, among: str, type: str = "i32", *, control: Control | None = None) -> None:
        super().__init__(type, control=control)
        self.among = among

    def check(self, value: int, scope: Scope) -> None:
        scope.entry(self.among, value)


class Count(Scalar):
    """A length, bounded by the config key `most` or by the attribute `limit` of `Limits`."""

    def __init__(
        self, most: str | None = None, type: str = "i32", *, limit: str = "", control: Control | None = None
    ) -> None:
        super().__init__(type, control=control)
        if not (most or limit):
            raise ValueError("a count needs a bound")
        self.most = most
        self.limit = limit

    def bound(self, scope: Scope) -> int:
        return int(scope[self.most] if self.most else getattr(scope.limits, self.limit))

    def check(self, value: int, scope: Scope) -> None:
        if value < 0:
            raise ProtocolError(f"the count {value} is negative")
        if value > (bound := self.bound(scope)):
            if self.most:
                raise ProtocolError(f"the count {value} is above the config's {self.most} of {bound}")
            raise LimitError(f"{value} bytes is above the limit of {bound}")


class Tensor(Field):
    """An array of `length` numbers, present if the config key `when` is true.

    Over shared memory it has a region of its own, whose name stands under the key `region`.
    """

    def __init__(self, type: str, length: str | int, *, when: str = "", region: str = "") -> None:
        super().__init__(type)
        self.length = length
        self.when = when
        self.region = region

    def rows(self, scope: Scope) -> int | None:
        if self.when and not scope[self.when]:
            return None
        return self.length if isinstance(self.length, int) else int(scope[self.length])

    def slots(self, name: str, scope: Scope) -> list[Slot]:
        rows = self.rows(scope)
        return [] if rows is None else [Slot(name, DTYPES[self.type], (rows,))]

    def join(self, arrays: Sequence[NDArray[Any]], scope: Scope) -> Any:
        return arrays[0] if arrays else None


class Blob(Tensor):
    """Bytes that have a format of their own: the config's JSON, or a snapshot."""

    def __init__(self, length: str) -> None:
        super().__init__("u8", length)

    def join(self, arrays: Sequence[NDArray[Any]], scope: Scope) -> Any:
        return arrays[0].tobytes()

    def _parts(self, value: Any) -> Sequence[Any]:
        return [np.frombuffer(value, np.uint8)]


class Streams(Tensor):
    """For each stream in the replay buffer's list `of`, `length` rows of its VectorDimensionNum."""

    def __init__(self, type: str, length: str, of: str, *, when: str = "", region: str = "") -> None:
        super().__init__(type, length, when=when, region=region)
        self.of = of

    def slots(self, name: str, scope: Scope) -> list[Slot]:
        rows = self.rows(scope)
        if rows is None:
            return []
        return [
            Slot(f"{name}[{i}]", DTYPES[self.type], (rows, s.width)) for i, s in enumerate(scope[self.of])
        ]

    def join(self, arrays: Sequence[NDArray[Any]], scope: Scope) -> Any:
        return tuple(arrays)

    def _parts(self, value: Any) -> Sequence[Any]:
        return list(value)


def fields_of(body: Struct, owner: str = "a layout") -> dict[str, Field]:
    members: list[Any] = body.subcons
    if not all(member.name and isinstance(getattr(member, "subcon", None), Field) for member in members):
        raise ValueError(f"each member of {owner} must be `'name' / field`, with a field of lakit.codec")
    return {member.name: member.subcon for member in members}


def field_bytes(fields: Mapping[str, Field], scope: Scope) -> Iterator[tuple[str, memoryview]]:
    """The name and bytes of each slot that is not empty, from the scope's values. No array is copied."""
    for name, part in fields.items():
        for slot, array in part.split(name, scope.values[name], scope):
            if slot.nbytes:
                yield slot.name, bytes_of(array)


def bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _scope_of(context: Any) -> Scope:
    return Scope(context._params.get("config"), context, context._params.get("limits", DEFAULT_LIMITS))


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


class Complete(Message):
    """The trainer has finished training."""


class Stop(Message):
    """The game asks the trainer to end."""


class Ping(Message):
    """The trainer is still at work."""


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
        return fields_of(self.body, self.name)

    def without(self, *names: str) -> Self:
        return replace(self, body=Struct(*(m for m in self.body.subcons if m.name not in names)))

    def keeping(self, *names: str) -> Self:
        return self.without(*(self.fields.keys() - names))

    def adding(self, member: Any, *, after: str | None = None) -> Self:
        """This layout with `'name' / field` after the field `after`, or at the end."""
        members = list(self.body.subcons)
        members.insert(list(self.fields).index(after) + 1 if after else len(members), member)
        return replace(self, body=Struct(*members))

    def pack(self, values: Mapping[str, Any]) -> Message:
        """The message that these field values make."""
        own = {f.name for f in fields(self.message)}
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

PLAY_FIELDS = (_EPISODES, _STEPS, "starts", "lengths", "observations", "actions")
"""What is left of experience without its version, id, completions, masks, memory and rewards."""

LAYOUTS = (
    CONFIG,
    INITIAL_NETWORK,
    EXPERIENCE,
    replace(EXPERIENCE.keeping(*PLAY_FIELDS), message=ShortExperience),
    Layout(Stop, Party.ENGINE, Signal.SendStop, Struct()),
    TRAINED_NETWORK,
    Layout(Complete, Party.TRAINER, Signal.RecvComplete, Struct()),
    Layout(Ping, Party.TRAINER, Signal.RecvPing, Struct()),
)
