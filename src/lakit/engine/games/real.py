"""A user's own game. Its schemas, sizes and names stay; its settings and what its agents do can vary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from lakit.codec import Experience, Method, Snapshot
from lakit.codec.config import experience_size
from lakit.codec.wire import Floats
from lakit.engine.games.game import GameError
from lakit.engine.games.sample import QUICK_SETTINGS, SampleGame

_LARGEST_BUFFER = 256 << 20
"""A dozen launches may each hold a few of these."""
_MOST_WORK = 10**10
"""Steps times bytes of policy. It takes numpy a few tenths of a second."""

_PLAIN_OPTIONS = {"Device": "CPU", "UseTensorBoard": False}
_PLAIN_PPO = {"IterationNum": 1_000_000, "TrimEpisodeStartStepNum": 0, "TrimEpisodeEndStepNum": 0}
"""Or the trainer could complete in the middle of a case, or have nothing left of its short episodes."""


class OtherGameNeeded(GameError):
    """The game could not send what is asked of it."""


@dataclass(frozen=True)
class RealGame(SampleGame):
    """`lakit.inspection.game_files` reads one."""

    has_own_networks: bool = False
    """False if they were built to fit the config."""
    files: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    """Where it was read from, under `config` and `networks`."""
    notes: tuple[str, ...] = field(default=(), compare=False)

    def as_arguments(self) -> list[str]:
        """What names it on a command line."""
        words = [word for path in self.files.get("config", ()) for word in ("--config", path)]
        return [*words, "--networks", *networks] if (networks := self.files.get("networks")) else words

    def varied(self, settings: Mapping[str, object], recording: Sequence[int]) -> Self:
        """With so little work that a trainer answers at once, and then these settings.

        `recording` has the episode lengths of an imitation game, which declares just as much as it sends.
        """
        config = self.config
        plain = {**_PLAIN_OPTIONS, **(_PLAIN_PPO if config.method is Method.PPO else {})}
        config = config.with_settings({**plain, **QUICK_SETTINGS[config.method], **settings})
        first, *others = config.replay_buffers
        if config.method is not Method.PPO:
            first = replace(first, max_episodes=len(recording), max_steps=sum(recording))
        return replace(self, config=replace(config, replay_buffers=(first, *others)))

    @property
    def most_steps(self) -> int:
        """The most that lakit puts in one buffer, whatever the config allows."""
        return max(1, _LARGEST_BUFFER // experience_size(self.config, 0, 1, 0))

    def misfit(self, lengths: Sequence[int]) -> str:
        """Why no buffer has these episodes, or nothing."""
        limits = self.config.replay_buffers[0]
        if self.config.method is Method.PPO and len(lengths) > limits.max_episodes:
            return f"it needs more episodes than this game's MaxEpisodeNum of {limits.max_episodes}"
        if self.config.method is Method.PPO and sum(lengths) > limits.max_steps:
            return f"it needs more steps than this game's MaxStepNum of {limits.max_steps}"
        if sum(lengths) > self.most_steps:
            return f"with this game its buffer would be above lakit's limit of {_LARGEST_BUFFER >> 20} MiB"
        return ""

    def fitted(self, lengths: Sequence[int]) -> Sequence[int]:
        limits = self.config.replay_buffers[0]
        if self.config.method is not Method.PPO:
            return lengths
        ends = np.unique(np.minimum(np.cumsum(lengths[: limits.max_episodes]), limits.max_steps))
        return [int(length) for length in np.diff(ends, prepend=0)]

    def play(
        self, networks: Sequence[Snapshot], lengths: Sequence[int], rng: np.random.Generator
    ) -> Experience:
        """Raises OtherGameNeeded. If playing would take long, episodes of one length are copies of one."""
        if reason := self.misfit(lengths):
            raise OtherGameNeeded(reason)
        if sum(lengths) * len(self.snapshots[0]) <= _MOST_WORK:
            return super().play(networks, lengths, rng)
        distinct, episodes = np.unique(lengths, return_inverse=True)
        return _with_episodes(super().play(networks, distinct.tolist(), rng), episodes.tolist())


def _with_episodes(played: Experience, episodes: list[int]) -> Experience:
    lengths = played.lengths[episodes]
    starts = (np.cumsum(lengths) - lengths).astype(np.int32)
    rows = np.arange(lengths.sum()) + np.repeat(played.starts[episodes] - starts, lengths)

    def taken(streams: Sequence[Floats], chosen: Any = rows) -> tuple[Floats, ...]:
        return tuple(stream[chosen] for stream in streams)

    return Experience(
        step_count=len(rows),
        starts=starts,
        lengths=lengths,
        completion_modes=None if played.completion_modes is None else played.completion_modes[episodes],
        final_observations=taken(played.final_observations, episodes),
        final_memory_states=taken(played.final_memory_states, episodes),
        observations=taken(played.observations),
        actions=taken(played.actions),
        action_modifiers=taken(played.action_modifiers),
        memory_states=taken(played.memory_states),
        rewards=taken(played.rewards),
    )
