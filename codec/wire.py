"""The layout of every message. Shared memory carries the same fields, in controls and regions."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from construct import Struct

from lakit.codec import messages
from lakit.codec.fields import Blob, Count, Field, Id, Scalar, Streams, Tensor
from lakit.codec.words import Control, Party, Signal


@dataclass(frozen=True)
class Layout:
    """A signal byte, and the fields that follow it."""

    message: type[messages.Message]
    sender: Party
    signal: int
    body: Struct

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

    def pack(self, values: Mapping[str, Any]) -> messages.Message:
        """The message that these field values make."""
        own = {f.name for f in dataclasses.fields(self.message)}
        extras = {k: v for k, v in values.items() if k not in own and not hasattr(self.message, k)}
        return self.message(**{k: v for k, v in values.items() if k in own}, extras=extras)

    def unpack(self, message: messages.Message) -> dict[str, Any]:
        """The value of each field. A fork's field that the message does not set is zero."""
        return {
            name: getattr(message, name, message.extras.get(name, 0 if isinstance(field, Scalar) else None))
            for name, field in self.fields.items()
        }


CONFIG = Layout(
    messages.ConfigMessage,
    Party.ENGINE,
    Signal.SendConfig,
    Struct("length" / Count(limit="config_bytes"), "json" / Blob("length")),
)

INITIAL_NETWORK = Layout(
    messages.InitialNetwork,
    Party.ENGINE,
    Signal.SendNetwork,
    Struct("network_id" / Id("Networks", control=Control.NetworkId), "snapshot" / Blob("MaxByteNum")),
)

TRAINED_NETWORK = Layout(
    messages.TrainedNetwork,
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
    messages.Experience,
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

SHORT_EXPERIENCE = dataclasses.replace(EXPERIENCE, message=messages.ShortExperience).without(
    *(set(EXPERIENCE.fields) - {_EPISODES, _STEPS, "starts", "lengths", "observations", "actions"})
)

COMPLETE = Layout(messages.Complete, Party.TRAINER, Signal.RecvComplete, Struct())
STOP = Layout(messages.Stop, Party.ENGINE, Signal.SendStop, Struct())
PING = Layout(messages.Ping, Party.TRAINER, Signal.RecvPing, Struct())

LAYOUTS = (CONFIG, INITIAL_NETWORK, EXPERIENCE, SHORT_EXPERIENCE, STOP, TRAINED_NETWORK, COMPLETE, PING)
