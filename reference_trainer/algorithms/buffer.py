"""From the experience that games send to the rows that are learnt from, and their advantages. No torch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lakit.artifacts.diagnosis.glitches import Glitch, find_glitches, repaired_rewards
from lakit.codec import CompletionMode, Config, Experience, Method, PPOSettings
from lakit.codec.schemas.elements import element_at, leaves_of
from lakit.codec.wire import Floats
from lakit.reference_trainer.units import Doubles

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Buffer:
    """Episodes laid end to end. The first six arrays have a row for each step, the rest for each episode.

    A recording for cloning has no memories, rewards or successors: those arrays are 0 wide.
    """

    observations: Floats
    actions: Floats
    modifiers: Floats
    memories: Floats
    rewards: Floats
    glitched: NDArray[np.bool_]
    """Whether the step had a glitch that was repaired. Its action then says nothing about the policy."""
    lengths: Indices
    terminal: NDArray[np.bool_]
    """Whether nothing follows the episode. If something does, it is worth the value of its successor."""
    successor_observations: Floats
    successor_memories: Floats

    def __len__(self) -> int:
        return len(self.observations)

    @property
    def next_observations(self) -> Floats:
        """What followed each step."""
        following = np.roll(self.observations, -1, 0)
        following[np.cumsum(self.lengths) - 1] = self.successor_observations
        return following

    @property
    def terminated(self) -> NDArray[np.bool_]:
        """For each step, whether nothing followed it."""
        ended = np.zeros(len(self), np.bool_)
        ended[np.cumsum(self.lengths) - 1] = self.terminal
        return ended


@dataclass(frozen=True, eq=False)
class Prepared:
    buffer: Buffer
    reward_sums: Doubles
    """The return of each usable episode, after trimming."""
    trimmed_lengths: Indices
    whole: NDArray[np.bool_]
    """For each usable episode, False if the engine may have cut it to fit the buffer."""
    non_finite: Counter[str]
    """How many episodes were left out, by the place of their first non-finite value."""


def prepare(experience: Experience, config: Config, *, repair: bool = False) -> Prepared:
    """Trim the episodes, and leave out those that are then empty or hold a non-finite value.

    With `repair`, glitches are first brought into the range of the ordinary values.
    """
    glitched = np.zeros(experience.step_count, np.bool_)
    if repair:
        experience, glitched = _repaired(experience, config)
    settings, steps = config.settings, experience.step_count
    starts = experience.starts.astype(np.int64)
    ends = starts + experience.lengths
    columns = {
        "observations": experience.observations[0],
        "actions": experience.actions[0],
        "modifiers": _first(experience.action_modifiers, steps),
        "memories": _first((), steps),
        "rewards": _first((), steps),
    }
    terminal = np.ones(len(starts), np.bool_)
    successors = {"observations": _first((), len(starts)), "memories": _first((), len(starts))}
    first, stop, learnt_stop = starts, ends, ends
    whole = np.ones(len(starts), np.bool_)

    if isinstance(settings, PPOSettings) and experience.rewards:  # demonstrations have none
        columns["memories"] = _first(experience.memory_states, steps, config.memory_size)
        columns["rewards"] = experience.rewards[0]
        first = np.minimum(starts + settings.trim_episode_start_step_num, ends)
        stop = np.maximum(ends - settings.trim_episode_end_step_num, first)
        learnt_stop = stop.copy()
        terminal = np.asarray(experience.completion_modes == CompletionMode.Terminated)
        # The engine cuts the last episode of a full buffer to fit, yet sends the final state of the whole
        # episode. Nothing says whether it did, so the last row serves as the successor instead.
        if steps and steps == config.replay_buffers[0].max_steps and not terminal[-1]:
            learnt_stop[-1] = max(min(stop[-1], ends[-1] - 1), first[-1])
            whole[-1] = False
        shortened = learnt_stop < ends
        terminal &= ~shortened
        successors = {
            "observations": experience.final_observations[0].copy(),
            "memories": _first(experience.final_memory_states, len(starts), config.memory_size).copy(),
        }
        for name, values in successors.items():
            values[shortened] = columns[name][learnt_stop[shortened]]

    sound = stop > first
    non_finite: Counter[str] = Counter()
    for episode, name, values in _non_finite_rows(columns, successors, first, stop):
        if sound[episode]:
            sound[episode] = False
            non_finite[_place(name, int(np.argmin(np.isfinite(values))), config)] += 1

    trimmed_lengths = (stop - first)[sound]
    rewards = columns["rewards"][_rows(first[sound], stop[sound])]
    reward_sums = np.add.reduceat(
        rewards, np.cumsum(trimmed_lengths) - trimmed_lengths, dtype=np.float64
    ).sum(1)
    kept = sound & (learnt_stop > first)
    rows = _rows(first[kept], learnt_stop[kept])
    buffer = Buffer(
        **{name: values[rows] for name, values in columns.items()},
        glitched=glitched[rows],
        lengths=(learnt_stop - first)[kept],
        terminal=terminal[kept],
        successor_observations=successors["observations"][kept],
        successor_memories=successors["memories"][kept],
    )
    return Prepared(buffer, reward_sums, trimmed_lengths, whole[sound], non_finite)


def join(buffers: Sequence[Buffer]) -> Buffer:
    if len(buffers) == 1:
        return buffers[0]
    return Buffer(**{name: np.concatenate([getattr(b, name) for b in buffers]) for name in vars(buffers[0])})


def advantages(
    buffer: Buffer, values: Doubles, successor_values: Doubles, discount: float, gae_lambda: float
) -> Doubles:
    """Generalised advantage estimates, from the critic's value of each row and each episode's successor."""
    last = np.cumsum(buffer.lengths) - 1
    next_values = np.roll(values, -1).astype(np.float64)
    next_values[last] = np.where(buffer.terminal, 0, successor_values)
    result: Doubles = buffer.rewards[:, 0] + discount * next_values - values
    # A[t] = δ[t] + γλ·A[t + 1] within an episode. Each pass doubles the number of terms in every sum.
    carry = np.full(len(buffer), discount * gae_lambda)
    carry[last] = 0
    span = 1
    while span < buffer.lengths.max():
        result[:-span] += carry[:-span] * result[span:]
        carry[:-span] *= carry[span:]
        span *= 2
    return result


def spans(starts: Indices, lengths: Indices) -> Indices:
    """All of start, start + 1, … for each start and length, joined."""
    offsets = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    rows: Indices = offsets + np.arange(len(offsets))
    return rows


def _repaired(experience: Experience, config: Config) -> tuple[Experience, NDArray[np.bool_]]:
    """The experience without its glitches, and which steps had one in an observation or an action."""
    count, is_ppo = experience.step_count, config.method is Method.PPO and bool(experience.rewards)
    seen, taken = experience.observations[0], experience.actions[0]
    finals = experience.final_observations[0] if is_ppo else seen[:0]
    glitched = np.zeros(count + len(finals), np.bool_)

    def clipped(glitches: list[Glitch], *streams: Floats) -> Floats:
        values = np.concatenate(streams)
        for glitch in glitches:
            values[glitch.places] = values[glitch.places].clip(glitch.low, glitch.high)
            glitched[glitch.places[0]] = True
        return values

    if glitches := list(find_glitches(leaves_of(config.observation_schema), seen, finals)):
        seen, finals = np.split(clipped(glitches, seen, finals), [count])
        # What the networks made of a huge value may have overflowed.
        taken = np.where(glitched[:count, None] & ~np.isfinite(taken), np.float32(0), taken)
    if is_ppo:
        rewards = repaired_rewards(experience, glitched[:count])
        experience = replace(experience, rewards=experience.rewards if rewards is None else (rewards,))
        experience = replace(experience, final_observations=(finals,))
    elif glitches := list(find_glitches(leaves_of(config.action_schema), taken)):
        taken = clipped(glitches, taken)
    return replace(experience, observations=(seen,), actions=(taken,)), glitched[:count]


def _rows(first: Indices, stop: Indices) -> slice | Indices:
    """The rows from each `first` to its `stop`: a slice if they adjoin, so a large buffer is not copied."""
    if len(first) and np.array_equal(first[1:], stop[:-1]):
        return slice(first[0], stop[-1])
    return spans(first, stop - first)


def _first(streams: tuple[Floats, ...], rows: int, width: int = 0) -> Floats:
    return streams[0] if streams else np.zeros((rows, width), np.float32)


def _non_finite_rows(
    columns: dict[str, Floats], successors: dict[str, Floats], first: Indices, stop: Indices
) -> Iterator[tuple[int, str, Floats]]:
    """For each array and episode, the first row that is not finite."""
    for name, values in columns.items():
        if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():  # needs no second array
            bad = np.append(np.flatnonzero(~np.isfinite(values).all(1)), len(values))
            earliest = bad[np.searchsorted(bad, first)]
            for episode in np.flatnonzero(earliest < stop):
                yield int(episode), name, values[earliest[episode]]
    for name, values in successors.items():
        for episode in np.flatnonzero(~np.isfinite(values).all(1)):
            yield int(episode), name, values[episode]


def _place(name: str, column: int, config: Config) -> str:
    if name == "observations":
        return f"the observation, at {element_at(config.observation_schema, column)} (column {column})"
    if name == "actions":
        return f"the action, at {element_at(config.action_schema, column)} (column {column})"
    if name == "modifiers":
        return f"the action modifier (column {column})"
    return "the reward" if name == "rewards" else "the memory"
