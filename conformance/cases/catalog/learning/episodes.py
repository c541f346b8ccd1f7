"""Scripted episodes, and what the newest networks make of them.

An observation is a one-hot of a state. The script fixes the states, and the networks choose the actions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lakit.codec import CompletionMode, Experience, Method, ObservationSchema, Snapshot
from lakit.codec.messages import Floats
from lakit.codec.schemas import observations
from lakit.conformance.probe import Probe
from lakit.engine.networks import evaluate, sample_actions

REST = 0
"""A state that earns nothing and leads nowhere."""


@dataclass(frozen=True)
class Episode:
    states: Sequence[int]
    rewards: Sequence[float] | float = 0.0
    truncated: bool = False
    final: int = REST
    memory: float = 0.0
    """Every value of the memory that it starts with."""
    final_memory: float | None = None
    """What the game overwrites the memory with after the last step."""


PADDING = Episode([REST] * 6)
"""Ends a buffer, so that a trainer that mishandles the last row fails only the case about that."""


def states(count: int) -> ObservationSchema:
    return observations.And({"State": observations.Continuous(count)})


def play(probe: Probe, episodes: Sequence[Episode], modifiers: Floats | None = None) -> Experience:
    """The buffer that a game would record. Its rewards may be filled in afterwards."""
    config, declared = probe.config, probe.config.replay_buffers[0]
    lengths = np.array([len(episode.states) for episode in episodes], np.int32)
    distributions, memory, final_memory = unroll(probe, episodes)
    if modifiers is None:
        modifiers = np.zeros((len(memory), config.action_schema.modifier_size), np.float32)
    recording = Experience(
        step_count=len(memory),
        starts=(np.cumsum(lengths) - lengths).astype(np.int32),
        lengths=lengths,
        observations=(_observe(probe, [state for episode in episodes for state in episode.states]),),
        actions=(sample_actions(config.action_schema, distributions, modifiers, probe.rng),),
    )
    if config.method is not Method.PPO:
        return recording
    rewards = np.zeros((len(memory), 1), np.float32)
    row = 0
    for index, episode in enumerate(episodes):
        rewards[row : row + len(episode.states), 0] = episode.rewards
        row += len(episode.states)
        if episode.final_memory is not None:
            final_memory[index] = episode.final_memory
    modes = [CompletionMode.Truncated if e.truncated else CompletionMode.Terminated for e in episodes]
    return replace(
        recording,
        completion_modes=np.array(modes, np.uint8),
        final_observations=(_observe(probe, [episode.final for episode in episodes]),),
        final_memory_states=(final_memory,),
        action_modifiers=(modifiers,) if declared.action_modifiers else (),
        memory_states=(memory,),
        rewards=(rewards,),
    )


def unroll(probe: Probe, episodes: Sequence[Episode]) -> tuple[Floats, Floats, Floats]:
    """Each row's distribution and the memory that went into it, and each episode's last memory."""
    config = probe.config
    lengths = np.array([len(episode.states) for episode in episodes])
    starts, width = np.cumsum(lengths) - lengths, config.action_schema.encoded_size
    encoded = _encode(probe, [state for episode in episodes for state in episode.states])
    outputs = np.zeros((len(encoded), width), np.float32)
    memory = np.zeros((len(encoded), config.memory_size), np.float32)
    state = _filled(probe, [episode.memory for episode in episodes])
    if not config.memory_size:  # then the rows do not depend on each other
        outputs = evaluate(network(probe, "policy"), encoded)
    for step in range(lengths.max() if config.memory_size else 0):
        live = lengths > step
        rows = starts[live] + step
        memory[rows] = state[live]
        both = evaluate(network(probe, "policy"), np.hstack([encoded[rows], state[live]]))
        outputs[rows], state[live] = both[:, :width], both[:, width:]
    return evaluate(network(probe, "decoder"), outputs), memory, state


def value(probe: Probe, state: int, memory: float = 0.0) -> float:
    inputs = np.hstack([_encode(probe, [state]), _filled(probe, [memory])])
    return float(evaluate(network(probe, "critic"), inputs)[0, 0])


def network(probe: Probe, role: str) -> Snapshot:
    return probe.networks[probe.config.roles.index(role)]


def _observe(probe: Probe, seen: Sequence[int]) -> Floats:
    return np.eye(probe.config.observation_schema.vector_size, dtype=np.float32)[list(seen)]


def _encode(probe: Probe, seen: Sequence[int]) -> Floats:
    return evaluate(network(probe, "encoder"), _observe(probe, seen))


def _filled(probe: Probe, memories: ArrayLike) -> Floats:
    return np.repeat(np.asarray(memories, np.float32)[:, None], probe.config.memory_size, axis=1)
