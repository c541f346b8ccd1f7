"""A made-up game: a config, its networks, and buffers that they could have played."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import (
    ActionSchema,
    CompletionMode,
    Config,
    Experience,
    Method,
    ObservationSchema,
    Release,
    Snapshot,
    build_snapshot,
)
from lakit.codec.config import Stream, standard_config
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.wire import Floats
from lakit.codec.words import ROLES
from lakit.engine.networks.building import declaring, networks_for
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import random_modifiers, random_observations, sample_actions

QUICK_SETTINGS: Mapping[Method, Mapping[str, object]] = {
    Method.PPO: {
        "IterationsPerGather": 2,
        "CriticWarmupIterations": 1,
        "PolicyBatchSize": 8,
        "CriticBatchSize": 16,
        "PolicyWindow": 4,
    },
    Method.CLONING: {"IterationNum": 20, "BatchSize": 8, "Window": 4},
    Method.FLOW: {"IterationNum": 20, "BatchSize": 8},
}
"""So little work that a real trainer answers at once."""
_MODEL_KEYS = {
    "hidden_size": "HiddenLayerSize",
    "hidden_layers": "HiddenLayerNum",
    "activation": "ActivationFunction",
}


@dataclass(frozen=True)
class SampleGame:
    config: Config
    snapshots: tuple[bytes, ...] = field(repr=False)

    def fitted(self, lengths: Sequence[int]) -> Sequence[int]:
        """As much of these episodes as a buffer holds. A made-up game is made to hold them all."""
        return lengths

    def play(
        self, networks: Sequence[Snapshot], lengths: Sequence[int], rng: np.random.Generator
    ) -> Experience:
        """Episodes of these lengths, with random observations, masks and rewards.

        Memory and actions are what `networks` make of them, so that a sound trainer has no cause to diverge.
        """
        config, buffer = self.config, self.config.replay_buffers[0]
        counts = np.array(lengths, np.int32)
        starts, steps = (np.cumsum(counts) - counts).astype(np.int32), int(counts.sum())
        observations = random_observations(config.observation_schema, steps, rng)
        modifiers = random_modifiers(config.action_schema, steps, rng)
        if not buffer.action_modifiers:
            modifiers[:] = 0
        distributions, memory, final_memory = self._run(networks, observations, starts, counts)

        def streams(declared: Sequence[Stream], first: Floats, present: bool = True) -> tuple[Floats, ...]:
            others = [
                first[::-1].copy()  # which fits the same schema
                if stream.width == first.shape[1]
                else rng.normal(size=(len(first), stream.width)).astype(np.float32)
                for stream in declared[1:]
            ]
            return (first, *others) if declared and present else ()

        modes = rng.choice([CompletionMode.Truncated, CompletionMode.Terminated], len(counts)).astype(
            np.uint8
        )
        final_observations = random_observations(config.observation_schema, len(counts), rng)
        return Experience(
            step_count=steps,
            starts=starts,
            lengths=counts,
            completion_modes=modes if buffer.has_completions else None,
            final_observations=streams(
                buffer.observations, final_observations, buffer.has_final_observations
            ),
            final_memory_states=streams(buffer.memory_states, final_memory, buffer.has_final_memory_states),
            observations=streams(buffer.observations, observations),
            actions=streams(
                buffer.actions, sample_actions(config.action_schema, distributions, modifiers, rng)
            ),
            action_modifiers=streams(buffer.action_modifiers, modifiers),
            memory_states=streams(buffer.memory_states, memory),
            rewards=streams(buffer.rewards, rng.normal(size=(steps, 1)).astype(np.float32)),
        )

    def _run(
        self,
        networks: Sequence[Snapshot],
        observations: Floats,
        starts: NDArray[np.int32],
        lengths: NDArray[np.int32],
    ) -> tuple[Floats, Floats, Floats]:
        """Each row's distribution and the memory that went into it, and each episode's last memory."""
        if self.config.method is Method.FLOW:  # its recording is an expert's, and there is no policy to ask
            nothing = np.zeros((len(observations), 0), np.float32)
            even = np.zeros((len(observations), self.config.action_schema.distribution_size), np.float32)
            return even, nothing, nothing
        by_role = dict(zip(self.config.roles, networks, strict=False))
        width = self.config.action_schema.encoded_size
        encoded = evaluate(by_role["encoder"], observations)
        outputs = np.zeros((len(observations), width), np.float32)
        memory = np.zeros((len(observations), self.config.memory_size), np.float32)
        state = np.zeros((len(lengths), self.config.memory_size), np.float32)
        for step in range(lengths.max(initial=0)):
            live = lengths > step
            rows = starts[live] + step
            memory[rows] = state[live]
            both = evaluate(by_role["policy"], np.hstack([encoded[rows], state[live]]))
            outputs[rows], state[live] = both[:, :width], both[:, width:]
        return evaluate(by_role["decoder"], outputs), memory, state


def build_sample_game(
    observation: ObservationSchema,
    action: ActionSchema,
    *,
    release: Release = DEFAULT_RELEASE,
    method: Method = Method.PPO,
    memory: int = 0,
    max_episodes: int = 100,
    max_steps: int = 1000,
    settings: Mapping[str, object] | None = None,
    **shape: Any,
) -> SampleGame:
    """With default networks, small and perturbed unless `shape` tells `build_networks` otherwise."""
    config = standard_config(
        observation,
        action,
        [0] * len(ROLES[method]),
        memory_size=memory,
        method=method,
        max_episodes=max_episodes,
        max_steps=max_steps,
        release=release,
    )
    shape = {"hidden_size": 8, "perturbation": 0.02, **shape}
    model = {key: shape[name] for name, key in _MODEL_KEYS.items() if name in shape and config.model}
    config = config.with_settings({**QUICK_SETTINGS[method], **model, **(settings or {})})
    networks = list(networks_for(config, **shape).values())
    # Hashes with the top bit set and without, since the engine's are signed and the stock trainer's are not.
    snapshots = tuple(
        build_snapshot(replace(network, compatibility_hash=0x9E3779B1 * (i + 1) % 2**32))
        for i, network in enumerate(networks)
    )
    return SampleGame(declaring(config, networks), snapshots)
