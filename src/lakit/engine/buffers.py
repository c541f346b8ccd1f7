"""Filling a buffer: tick by tick as the engine does, or at once with what a game could have played."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lakit.codec import CompletionMode, Config, Experience, Method, Snapshot
from lakit.codec.config import ReplayBufferEntry, Stream
from lakit.codec.wire import Floats
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import random_modifiers, random_observations, sample_actions

MAX_EPISODE_STEPS = 512
"""The engine's default limit on a recorded episode."""

_PER_STEP = ("observations", "actions", "action_modifiers", "memory_states", "rewards")


def _zeros(first: Floats, stream: Stream) -> Floats:
    return np.zeros((len(first), stream.width), np.float32)


def build_experience(
    entry: ReplayBufferEntry,
    lengths: ArrayLike,
    modes: ArrayLike,
    rows: Mapping[str, Floats],
    further: Callable[[Floats, Stream], Floats] = _zeros,
) -> Experience:
    """A buffer with the streams that `entry` declares.

    `rows` has the first stream of each kind, under the kind's name in `Experience`, and a kind that it lacks
    is zeros. `further` makes any other stream of a kind from the first.
    """
    counts = np.array(lengths, np.int32)
    steps = int(counts.sum())

    def filled(kind: str, declared: Sequence[Stream], count: int) -> tuple[Floats, ...]:
        if not declared:
            return ()
        first = rows[kind] if kind in rows else np.zeros((count, declared[0].width), np.float32)
        return (first, *(further(first, stream) for stream in declared[1:]))

    observations = entry.observations if entry.has_final_observations else ()
    memory = entry.memory_states if entry.has_final_memory_states else ()
    streams: dict[str, Any] = {kind: filled(kind, getattr(entry, kind), steps) for kind in _PER_STEP}
    return Experience(
        buffer_id=entry.id,
        step_count=steps,
        starts=np.cumsum(counts, dtype=np.int32) - counts,
        lengths=counts,
        completion_modes=np.array(modes, np.uint8) if entry.has_completions else None,
        final_observations=filled("final_observations", observations, len(counts)),
        final_memory_states=filled("final_memory_states", memory, len(counts)),
        **streams,
    )


class Episode(NamedTuple):
    """An episode as it was played, even if the buffer had room for only a part."""

    total_reward: float
    length: int
    ending: CompletionMode
    """Running means that lakit cut the episode off."""


class ReplayBuffer:
    """The engine's buffer for one team, with the running episode of each of its agents."""

    def __init__(self, entry: ReplayBufferEntry, agents: int, step_limit: int = MAX_EPISODE_STEPS) -> None:
        self.episodes: list[Episode] = []
        self._entry, self._step_limit, self._room = entry, step_limit, entry.max_steps
        self._ages, self._totals = np.zeros(agents, np.int64), np.zeros(agents)
        self._running: dict[str, Floats] = {}
        """For each kind of row, an array of agents by steps."""
        self._ended: dict[str, list[Floats]] = defaultdict(list)
        """For each kind of row, an array for each episode."""
        self._modes: list[CompletionMode] = []

    @property
    def full(self) -> bool:
        return len(self.episodes) >= self._entry.max_episodes or not self._room

    def record(self, tick: Mapping[str, Floats], modes: NDArray[Any], finals: Mapping[str, Floats]) -> None:
        """Adds a row of each kind for each agent, and ends the episodes that `modes` or the step limit ends.

        `finals` has the observations and the memory after the tick. An agent at the step limit plays on, and
        only its recording starts over. Once the buffer is full, the later episodes of the tick are lost.
        """
        agents, longest = np.arange(len(modes)), int(self._ages.max())
        for kind, rows in tick.items():
            store = self._running.get(kind, np.empty((len(agents), 0, rows.shape[1]), np.float32))
            if store.shape[1] <= longest:  # most games never come near the step limit
                more = min(max(longest, 16), self._step_limit - longest)
                store = self._running[kind] = np.pad(store, ((0, 0), (0, more), (0, 0)))
            store[agents, self._ages] = rows
        self._ages += 1
        self._totals += tick["rewards"][:, 0]
        ended = np.flatnonzero((modes != CompletionMode.Running) | (self._ages >= self._step_limit))
        for agent in ended.tolist():
            if not self.full:
                self._keep(agent, CompletionMode(int(modes[agent])) or CompletionMode.Truncated, finals)
        self._ages[ended] = self._totals[ended] = 0

    def experience(self) -> Experience:
        rows = {kind: np.concatenate(pieces, dtype=np.float32) for kind, pieces in self._ended.items()}
        return build_experience(self._entry, list(map(len, self._ended["rewards"])), self._modes, rows)

    def _keep(self, agent: int, mode: CompletionMode, finals: Mapping[str, Floats]) -> None:
        """An episode that is cut to fit becomes Truncated, yet keeps the uncut one's final rows."""
        whole = int(self._ages[agent])
        length = min(whole, self._room)
        for kind, store in self._running.items():
            self._ended[kind].append(store[agent, :length].copy())
        for kind, rows in finals.items():
            self._ended[kind].append(rows[[agent]])
        self._modes.append(mode if length == whole else CompletionMode.Truncated)
        self._room -= length
        self.episodes.append(Episode(float(self._totals[agent]), whole, mode))


def random_buffer(
    config: Config, networks: Sequence[Snapshot], lengths: Sequence[int], rng: np.random.Generator
) -> Experience:
    """Episodes of these lengths, with random observations, masks and rewards.

    Memory and actions are what `networks` make of them, so that a sound trainer has no cause to diverge.
    """
    buffer = config.replay_buffers[0]
    counts = np.array(lengths, np.int32)
    steps = int(counts.sum())
    observations = random_observations(config.observation_schema, steps, rng)
    modifiers = random_modifiers(config.action_schema, steps, rng)
    if not buffer.action_modifiers:
        modifiers[:] = 0
    if config.method is Method.FLOW:  # its recording is an expert's, and there is no policy to ask
        distributions = np.zeros((steps, config.action_schema.distribution_size), np.float32)
        memory = final_memory = np.zeros((steps, 0), np.float32)
    else:
        by_role = dict(zip(config.roles, networks, strict=False))
        first_memory = np.zeros((len(counts), config.memory_size), np.float32)
        distributions, memory, final_memory = unroll_policy(by_role, observations, counts, first_memory)

    def further(first: Floats, stream: Stream) -> Floats:
        if stream.width == first.shape[1]:
            return first[::-1].copy()  # which fits the same schema
        return rng.normal(size=(len(first), stream.width)).astype(np.float32)

    modes = rng.choice([CompletionMode.Truncated, CompletionMode.Terminated], len(counts))
    rows = {
        "final_observations": random_observations(config.observation_schema, len(counts), rng),
        "final_memory_states": final_memory,
        "observations": observations,
        "actions": sample_actions(config.action_schema, distributions, modifiers, rng),
        "action_modifiers": modifiers,
        "memory_states": memory,
        "rewards": rng.normal(size=(steps, 1)).astype(np.float32),
    }
    return build_experience(buffer, counts, modes, rows, further)


def unroll_policy(
    networks: Mapping[str, Snapshot], observations: Floats, lengths: NDArray[Any], first_memory: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each row's distribution and the memory that went into it, and each episode's last memory."""
    encoded, width = evaluate(networks["encoder"], observations), networks["decoder"].input_size
    starts, state = np.cumsum(lengths) - lengths, first_memory.copy()
    memory = np.zeros((len(encoded), state.shape[1]), np.float32)
    if not state.shape[1]:  # then the rows do not depend on each other
        return evaluate(networks["decoder"], evaluate(networks["policy"], encoded)), memory, state
    outputs = np.zeros((len(encoded), width), np.float32)
    for step in range(lengths.max(initial=0)):
        live = lengths > step
        rows = starts[live] + step
        memory[rows] = state[live]
        both = evaluate(networks["policy"], np.hstack([encoded[rows], state[live]]))
        outputs[rows], state[live] = both[:, :width], both[:, width:]
    return evaluate(networks["decoder"], outputs), memory, state


def with_episodes(played: Experience, episodes: list[int]) -> Experience:
    """A buffer of the episodes with these indices, which may repeat."""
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
