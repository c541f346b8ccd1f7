"""A game's config as a value, the teams that share a communicator, and the sizes of their messages."""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from lakit.codec.errors import ProtocolError
from lakit.codec.keys import (
    EMBED_KEY,
    SETTINGS,
    FlowMatchingSettings,
    Model,
    PolicySettings,
    PPOSettings,
    RunOptions,
    Settings,
    key,
    keys_of,
    value_of,
)
from lakit.codec.releases import DEFAULT_RELEASE, Release
from lakit.codec.schemas.actions import ActionSchema
from lakit.codec.schemas.observations import ObservationSchema
from lakit.codec.text import quoted
from lakit.codec.wire import Count, Experience, InitialNetwork, Message, Scope, TrainedNetwork
from lakit.codec.words import ROLES, MemoryCell, Method

S = TypeVar("S")
_Network = InitialNetwork | TrainedNetwork


@dataclass(frozen=True)
class NetworkEntry:
    id: int = key("Id", least=0)
    """Counts up over all the configs of a communicator. The role goes by the position in this list."""
    name: str = key("Name")
    """The asset's name. It can be anything."""
    size: int = key("MaxByteNum", least=0)
    """The exact length of its snapshot."""
    input_schema_id: int | None = key("InputSchemaId", None)
    """An observation schema. The critic and the encoder have one."""
    output_schema_id: int | None = key("OutputSchemaId", None)
    """An action schema. The decoder has one."""


@dataclass(frozen=True, kw_only=True)
class Stream:
    id: int = key("Id")
    """The stream's position in its list."""
    name: str = key("Name")
    """The engine's own trainers use the name of the list."""
    schema_id: int | None = key("SchemaId", None)
    """The schema of its rows. Memory and rewards have none."""
    width: int = key("VectorDimensionNum", least=0)
    """The floats in a row."""


@dataclass(frozen=True)
class ReplayBufferEntry:
    id: int = key("Id", least=0)
    """The `buffer_id` that buffers of this kind carry."""
    max_episodes: int = key("MaxEpisodeNum", least=0)
    """The most episodes in a buffer."""
    max_steps: int = key("MaxStepNum", least=0)
    """The most steps in a buffer."""
    has_completions: bool = key("HasCompletions")
    """Whether each episode has a completion mode."""
    has_final_observations: bool = key("HasFinalObservations")
    """Whether each episode has a last row for each Observations stream."""
    has_final_memory_states: bool = key("HasFinalMemoryStates")
    """Whether each episode has a last row for each MemoryStates stream."""
    observations: tuple[Stream, ...] = key("Observations")
    """What the agent saw."""
    actions: tuple[Stream, ...] = key("Actions")
    """What the agent did."""
    action_modifiers: tuple[Stream, ...] = key("ActionModifiers", ())
    """The masks on the agent's actions."""
    memory_states: tuple[Stream, ...] = key("MemoryStates", ())
    """The memory that went into the policy."""
    rewards: tuple[Stream, ...] = key("Rewards", ())
    """What the agent earned."""


@dataclass(frozen=True)
class SchemaEntry(Generic[S]):
    id: int
    name: str
    schema: S


@dataclass(frozen=True)
class Config:
    """What a game declares before it trains: its networks, buffers, schemas and settings."""

    networks: tuple[NetworkEntry, ...]
    replay_buffers: tuple[ReplayBufferEntry, ...]
    observation_schemas: tuple[SchemaEntry[ObservationSchema], ...]
    action_schemas: tuple[SchemaEntry[ActionSchema], ...]
    settings: Settings = field(default_factory=PPOSettings)
    options: RunOptions = field(default_factory=RunOptions)
    release: Release = field(default=DEFAULT_RELEASE, repr=False)
    timestamp: str = "2000-01-01_00-00-00"
    memory_state_num: int | None = None
    """Cloning's memory width before 5.8, as it has no memory stream. `memory_size` serves every release."""
    temp_directory: str | None = None
    has_trainer_config: bool = True
    """False for a data-config.json on its own: the settings are then only defaults."""
    document: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The JSON that this was read from, unknown keys included."""
    model: Model | None = None
    """How the game built its policy or denoiser. Only 5.8 tells, and not in PPO."""
    flat: bool = field(default=False, compare=False)
    """Whether the PPO settings lie directly in the trainer config, with no PPOSettings around them."""

    @property
    def method(self) -> Method:
        return next(method for method, (_, kind) in SETTINGS.items() if isinstance(self.settings, kind))

    @property
    def roles(self) -> tuple[str, ...]:
        return ROLES[self.method]

    @property
    def network_ids(self) -> tuple[int, ...]:
        """The ids in a set: one for each role, then those of any extra networks."""
        return tuple(network.id for network in self.networks)

    @property
    def first_network_id(self) -> int:
        """Above 0 for a later team of a shared communicator."""
        return min(self.network_ids, default=0)

    @property
    def buffer_ids(self) -> tuple[int, ...]:
        return tuple(buffer.id for buffer in self.replay_buffers)

    def network(self, network_id: int) -> NetworkEntry:
        return self.networks[self.network_ids.index(network_id)]

    def replay_buffer(self, buffer_id: int) -> ReplayBufferEntry:
        return self.replay_buffers[self.buffer_ids.index(buffer_id)]

    def role_of(self, network_id: int) -> str | None:
        """None for an extra network, and for an id that this config lacks."""
        return dict(zip(self.network_ids, self.roles, strict=False)).get(network_id)

    def name_of(self, network_id: int) -> str:
        """What a message calls the network: "the policy", or "network 4" for an extra one."""
        return f"the {role}" if (role := self.role_of(network_id)) else f"network {network_id}"

    def numbered_from(self, network_id: int, buffer_id: int) -> Self:
        """This config with its networks and replay buffers renumbered, from the given first ids."""
        return replace(
            self,
            networks=tuple(replace(n, id=i) for i, n in enumerate(self.networks, network_id)),
            replay_buffers=tuple(replace(b, id=i) for i, b in enumerate(self.replay_buffers, buffer_id)),
        )

    @property
    def observation_schema(self) -> ObservationSchema:
        """The schema of the first observation stream, which is the one that is trained on."""
        return self._schema("Observations", self.observation_schemas)

    @property
    def action_schema(self) -> ActionSchema:
        return self._schema("Actions", self.action_schemas)

    @property
    def memory_size(self) -> int:
        if streams := self._streams("MemoryStates"):
            return streams[0].width
        if self.memory_state_num is None and isinstance(self.model, PolicySettings):
            return 0 if self.model.memory_cell == MemoryCell.NONE else self.model.memory_state_size
        return self.memory_state_num or 0

    @property
    def chunk_size(self) -> int:
        """How many consecutive actions the networks give at once. Only flow matching has more than one."""
        return self.model.action_chunk_size if isinstance(self.model, FlowMatchingSettings) else 1

    @property
    def absent_keys(self) -> frozenset[str]:
        """The keys that this release does not write for this method."""
        return frozenset(
            {*self.release.config.absent_keys, *([EMBED_KEY] if self.method is Method.PPO else [])}
        )

    def with_settings(self, changes: Mapping[str, object]) -> Self:
        """Change settings, options and the model by their JSON keys. Text is read as on a command line."""
        parts: dict[str, Any] = {"settings": self.settings, "options": self.options}
        parts |= {"model": self.model} if self.model else {}
        owners = {
            name: (part, k) for part, record in parts.items() for name, k in keys_of(record.__class__).items()
        }
        if self.method is Method.PPO:
            del owners[EMBED_KEY]
        for name, value in changes.items():
            if name not in owners:
                near = [known for known in owners if name and name in known]
                near = near or difflib.get_close_matches(name, owners, 1)
                hint = f"did you mean {' or '.join(near)}?" if near else f"there are {', '.join(owners)}"
                raise ProtocolError(f"{self.method} has no setting {quoted(name)}; {hint}")
            part, k = owners[name]
            if isinstance(value, str) and k.type is not str:
                value = _typed(value)
            parts[part] = replace(parts[part], **{k.attribute: k.read(value, name)})
        return replace(self, **parts)

    def _streams(self, kind: str) -> Sequence[Stream]:
        return value_of(self.replay_buffers[0], kind) if self.replay_buffers else ()

    def _schema(self, kind: str, schemas: Sequence[SchemaEntry[S]]) -> S:
        if not (streams := self._streams(kind)):
            raise ProtocolError(f"the config declares no {kind} stream")
        wanted = streams[0].schema_id or 0
        for entry in schemas:
            if entry.id == wanted:
                return entry.schema
        raise ProtocolError(f"the {kind} stream names schema {wanted}, which Schemas.{kind} does not have")


def standard_config(
    observations: ObservationSchema,
    actions: ActionSchema,
    network_sizes: Sequence[int],
    *,
    memory_size: int = 0,
    method: Method = Method.PPO,
    max_episodes: int = 1000,
    max_steps: int = 10_000,
    release: Release = DEFAULT_RELEASE,
) -> Config:
    """The config that the engine's own trainer for `method` sends, with default settings on the CPU."""

    def stream(name: str, width: int, schema_id: int | None = None) -> tuple[Stream, ...]:
        if name in release.config.absent_keys:
            return ()
        return (Stream(id=0, name=name, schema_id=schema_id, width=width),)

    ppo = method is Method.PPO
    buffer = ReplayBufferEntry(
        id=0,
        max_episodes=max_episodes,
        max_steps=max_steps,
        has_completions=ppo,
        has_final_observations=ppo,
        has_final_memory_states=ppo,
        observations=stream("Observations", observations.vector_size, 0),
        actions=stream("Actions", actions.vector_size, 0),
        action_modifiers=stream("ActionModifiers", actions.modifier_size, 0) if ppo else (),
        memory_states=stream("MemoryStates", memory_size) if ppo else (),
        rewards=stream("Rewards", 1) if ppo else (),
    )
    networks = tuple(
        NetworkEntry(
            i,
            role.title(),
            size,
            0 if role in ("critic", "encoder") else None,
            0 if role == "decoder" else None,
        )
        for i, (role, size) in enumerate(zip(ROLES[method], network_sizes, strict=True))
    )
    model: Model | None = FlowMatchingSettings() if method is Method.FLOW else None
    if method is Method.CLONING and "PolicySettings" not in release.config.absent_keys:
        model = PolicySettings(
            memory_cell=release.usual_cell(memory_size).value, memory_state_size=memory_size
        )
    config = Config(
        networks,
        (buffer,),
        (SchemaEntry(0, "Default", observations),),
        (SchemaEntry(0, "Default", actions),),
        settings=SETTINGS[method][1](),
        release=release,
        memory_state_num=None if ppo or model else memory_size,
        model=model,
    )
    return config.with_settings(release.config.cloning_defaults if method is Method.CLONING else {})


def _typed(text: str) -> object:
    try:
        return float(text)
    except ValueError:
        return json.loads(text.lower()) if text.lower() in ("true", "false") else text


def message_size(config: Config, message: type[Message], **values: int) -> int:
    """How many bytes a message takes on a socket, with its signal byte.

    `values` are the message's ids and counts. A count that is not given is at its maximum.
    """
    scope = Scope(config, values)
    size = 1
    for name, part in config.release.layout(message).fields.items():
        if isinstance(part, Count):
            values.setdefault(name, part.bound(scope))
        size += sum(slot.nbytes for slot in part.slots(name, scope))
    return size


def experience_size(config: Config, episodes: int, steps: int, buffer_id: int | None = None) -> int:
    """The bytes of one buffer on a socket. The default id is that of the config's first replay buffer."""
    ids = {} if buffer_id is None else {"buffer_id": buffer_id}
    return message_size(config, Experience, **ids, episode_count=episodes, step_count=steps)


class RepeatedId(ProtocolError):
    """A config declares an id that an earlier config of the same communicator has."""


@dataclass(frozen=True)
class Teams:
    """The configs that one communicator has sent, in order. Most games send one."""

    configs: tuple[Config, ...] = ()

    def __iter__(self) -> Iterator[Config]:
        return iter(self.configs)

    def __len__(self) -> int:
        return len(self.configs)

    @property
    def release(self) -> Release:
        return self.configs[0].release if self.configs else DEFAULT_RELEASE

    @cached_property
    def networks(self) -> tuple[NetworkEntry, ...]:
        return tuple(network for config in self for network in config.networks)

    @cached_property
    def replay_buffers(self) -> tuple[ReplayBufferEntry, ...]:
        return tuple(buffer for config in self for buffer in config.replay_buffers)

    def adding(self, config: Config) -> "Teams":
        """These teams and one more. Raises RepeatedId if its ids are taken."""
        for name, old, new in (
            ("Networks", self.networks, config.networks),
            ("ReplayBuffers", self.replay_buffers, config.replay_buffers),
        ):
            if taken := {entry.id for entry in old} & {entry.id for entry in new}:
                raise RepeatedId(f"another config came, whose {name} has the id {min(taken)} again")
        return Teams((*self.configs, config))

    def next_ids(self, config: Config) -> Config:
        """`config` with the ids that the communicator would hand to its next team."""
        return config.numbered_from(len(self.networks), len(self.replay_buffers))

    def index_of(self, message: Message) -> int:
        """The team that a network or a buffer belongs to. Any other message counts as the last team's."""
        for index, config in enumerate(self):
            if isinstance(message, Experience) and message.buffer_id in config.buffer_ids:
                return index
            if isinstance(message, _Network) and message.network_id in config.network_ids:
                return index
        return len(self) - 1

    def config_of(self, message: Message) -> Config:
        return self.configs[self.index_of(message)]
