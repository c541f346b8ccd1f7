"""Buffers that a game could have played, made without playing anything."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import CompletionMode, Config, Experience, Method, Snapshot
from lakit.codec.config import Stream
from lakit.codec.wire import Floats
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import random_modifiers, random_observations, sample_actions


def random_buffer(
    config: Config, networks: Sequence[Snapshot], lengths: Sequence[int], rng: np.random.Generator
) -> Experience:
    """Episodes of these lengths, with random observations, masks and rewards.

    Memory and actions are what `networks` make of them, so that a sound trainer has no cause to diverge.
    """
    buffer = config.replay_buffers[0]
    counts = np.array(lengths, np.int32)
    starts, steps = (np.cumsum(counts) - counts).astype(np.int32), int(counts.sum())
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

    def streams(declared: Sequence[Stream], first: Floats, present: bool = True) -> tuple[Floats, ...]:
        others = [
            first[::-1].copy()  # which fits the same schema
            if stream.width == first.shape[1]
            else rng.normal(size=(len(first), stream.width)).astype(np.float32)
            for stream in declared[1:]
        ]
        return (first, *others) if declared and present else ()

    modes = rng.choice([CompletionMode.Truncated, CompletionMode.Terminated], len(counts)).astype(np.uint8)
    final_observations = random_observations(config.observation_schema, len(counts), rng)
    return Experience(
        step_count=steps,
        starts=starts,
        lengths=counts,
        completion_modes=modes if buffer.has_completions else None,
        final_observations=streams(buffer.observations, final_observations, buffer.has_final_observations),
        final_memory_states=streams(buffer.memory_states, final_memory, buffer.has_final_memory_states),
        observations=streams(buffer.observations, observations),
        actions=streams(buffer.actions, sample_actions(config.action_schema, distributions, modifiers, rng)),
        action_modifiers=streams(buffer.action_modifiers, modifiers),
        memory_states=streams(buffer.memory_states, memory),
        rewards=streams(buffer.rewards, rng.normal(size=(steps, 1)).astype(np.float32)),
    )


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
