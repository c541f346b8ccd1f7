"""Recording episodes, and filling a buffer with them as the engine does."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import CompletionMode, Experience
from lakit.codec.config import ReplayBufferEntry, Stream

Floats = NDArray[np.float32]
Steps = Mapping[str, NDArray[Any]]
"""Rows for the first stream of each kind, under the kind's name in `Experience`."""

MAX_EPISODE_STEPS = 512
_KINDS = ("observations", "actions", "action_modifiers", "memory_states", "rewards")


class ReplayBuffer:
    """The engine's buffer. It fills the first stream of each kind, and leaves any others at zero."""

    def __init__(self, entry: ReplayBufferEntry) -> None:
        self.entry = entry
        self._clear()

    @property
    def full(self) -> bool:
        return len(self._lengths) >= self.entry.max_episodes or self.step_count >= self.entry.max_steps

    def add(self, steps: Steps, mode: CompletionMode, final_observation: Floats, final_memory: Floats) -> int:
        """Append an ended episode. Returns how many of its steps there was room for.

        One that is cut to fit becomes Truncated, yet keeps the uncut episode's final observation and memory.
        """
        whole = len(steps["observations"])
        length = 0 if self.full else min(whole, self.entry.max_steps - self.step_count)
        if not length:
            return 0
        for kind, streams in self._steps.items():
            if streams and kind in steps:
                streams[0][self.step_count : self.step_count + length] = steps[kind][:length]
        for streams, row in (
            (self._final_observations, final_observation),
            (self._final_memory, final_memory),
        ):
            if streams:
                streams[0][len(self._lengths)] = row
        self._lengths.append(length)
        self._modes.append(mode if length == whole else CompletionMode.Truncated)
        self.step_count += length
        return length

    def take(self) -> Experience:
        """Empties the buffer, and returns what it held."""
        lengths = np.array(self._lengths, np.int32)
        steps: dict[str, Any] = {
            kind: tuple(rows[: self.step_count] for rows in streams) for kind, streams in self._steps.items()
        }
        experience = Experience(
            buffer_id=self.entry.id,
            step_count=self.step_count,
            starts=np.cumsum(lengths, dtype=np.int32) - lengths,
            lengths=lengths,
            completion_modes=np.array(self._modes, np.uint8) if self.entry.has_completions else None,
            final_observations=tuple(rows[: len(lengths)] for rows in self._final_observations),
            final_memory_states=tuple(rows[: len(lengths)] for rows in self._final_memory),
            **steps,
        )
        self._clear()
        return experience

    def _clear(self) -> None:
        entry = self.entry
        self.step_count = 0
        self._lengths: list[int] = []
        self._modes: list[CompletionMode] = []
        self._steps = {kind: _zeros(getattr(entry, kind), entry.max_steps) for kind in _KINDS}
        episodes = min(entry.max_episodes, entry.max_steps)
        self._final_observations = _zeros(
            entry.observations if entry.has_final_observations else (), episodes
        )
        self._final_memory = _zeros(entry.memory_states if entry.has_final_memory_states else (), episodes)


class EpisodeRecorder:
    """The running episode of each agent."""

    def __init__(self, agents: int, max_steps: int = MAX_EPISODE_STEPS) -> None:
        self.max_steps = max_steps
        self.lengths = np.zeros(agents, np.int64)
        self._steps: dict[str, Floats] = {}

    def record(self, tick: Steps) -> None:
        """One row for each agent. The memory is that from before the policy ran."""
        agents, longest = np.arange(len(self.lengths)), int(self.lengths.max())
        for kind, rows in tick.items():
            store = self._steps.get(kind, np.empty((len(agents), 0, rows.shape[1]), np.float32))
            if store.shape[1] <= longest:  # most games never come near the step limit
                more = min(max(longest, 16), self.max_steps - longest)
                store = self._steps[kind] = np.pad(store, ((0, 0), (0, more), (0, 0)))
            store[agents, self.lengths] = rows
        self.lengths += 1

    def flush(
        self, buffer: ReplayBuffer, modes: NDArray[Any], observations: Floats, memory: Floats
    ) -> list[int]:
        """Move the episodes that the game or the step limit has just ended. Returns their agents.

        An agent at the step limit plays on, and only its recording starts over. Once the buffer is
        full, the later episodes of the tick are lost.
        """
        ended: list[int] = np.flatnonzero(
            (modes != CompletionMode.Running) | (self.lengths >= self.max_steps)
        ).tolist()
        for agent in ended:
            steps = {kind: rows[agent, : self.lengths[agent]] for kind, rows in self._steps.items()}
            mode = CompletionMode(int(modes[agent])) or CompletionMode.Truncated
            buffer.add(steps, mode, observations[agent], memory[agent])
        self.lengths[ended] = 0
        return ended

    def discard(self) -> None:
        """What resetting all agents does to their running episodes."""
        self.lengths[:] = 0


def _zeros(streams: Sequence[Stream], rows: int) -> tuple[Floats, ...]:
    return tuple(np.zeros((rows, stream.width), np.float32) for stream in streams)
