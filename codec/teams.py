"""The teams that share a communicator. Each sends a config of its own, but ids belong to the communicator."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from lakit.codec.config import Config, NetworkEntry, ReplayBufferEntry
from lakit.codec.errors import ProtocolError
from lakit.codec.releases import DEFAULT_RELEASE, Release
from lakit.codec.wire import Experience, InitialNetwork, Message, TrainedNetwork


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
            if (
                isinstance(message, InitialNetwork | TrainedNetwork)
                and message.network_id in config.network_ids
            ):
                return index
        return len(self) - 1

    def config_of(self, message: Message) -> Config:
        return self.configs[self.index_of(message)]
