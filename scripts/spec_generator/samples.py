"""The tiny game behind the vectors and the chapters' examples.

Its widths all differ, so that two arrays cannot be mixed up unnoticed. No value is random, and each is exact
as an f32, so the bytes are the same on every platform.
"""

import itertools
import uuid
from dataclasses import replace

import numpy as np

from lakit.codec import Config, Experience, Method, Release, Snapshot, build_snapshot
from lakit.codec.config import Stream, standard_config
from lakit.codec.regions import RegionMap, plan_regions, region_name
from lakit.codec.schemas import actions, observations
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.words import ROLES

OBSERVATION_SIZE, ACTION_SIZE, MEMORY_SIZE, CHUNK_SIZE = 3, 2, 4, 2
HASH = 0x12345678
PLATFORM = "win32"


def ramp(first: float, *shape: int) -> np.ndarray:
    return (first + np.arange(np.prod(shape), dtype=np.float32) / 4).reshape(shape)


def linear(inputs: int, outputs: int) -> Layer:
    weights = {"Biases": ramp(1, outputs), "Weights": ramp(-2, inputs, outputs)}
    return Layer(LayerKind.Linear, {"InputSize": inputs, "OutputSize": outputs, **weights})


LAYERS = {
    "policy": linear(OBSERVATION_SIZE + MEMORY_SIZE, 2 * ACTION_SIZE + MEMORY_SIZE),
    "critic": linear(OBSERVATION_SIZE + MEMORY_SIZE, 1),
    "denoiser": linear(OBSERVATION_SIZE + CHUNK_SIZE * ACTION_SIZE + 1, CHUNK_SIZE * ACTION_SIZE),
    "encoder": Layer(LayerKind.Copy, {"Size": OBSERVATION_SIZE}),
    "decoder": Layer(LayerKind.Copy, {"Size": 2 * ACTION_SIZE}),
}
SNAPSHOTS = {role: build_snapshot(Snapshot.of(layer, HASH)) for role, layer in LAYERS.items()}


def config(release: Release, method: Method = Method.PPO) -> Config:
    plain = standard_config(
        observations.Continuous(OBSERVATION_SIZE),
        actions.Continuous(ACTION_SIZE),
        [len(SNAPSHOTS[role]) for role in ROLES[method]],
        memory_size=MEMORY_SIZE,
        method=method,
        max_episodes=3,
        max_steps=4,
        release=release,
    )
    return plain.with_settings({"ActionChunkSize": CHUNK_SIZE} if method is Method.FLOW else {})


def two_buffers(release: Release) -> Config:
    """Buffer 1 has two observation streams, a memory of no width, and no completion modes."""
    plain = config(release)
    first = plain.replay_buffers[0]
    second = replace(
        first,
        id=1,
        has_completions=False,
        observations=(*first.observations, Stream(id=1, name="More", schema_id=0, width=OBSERVATION_SIZE)),
        memory_states=(replace(first.memory_states[0], width=0),),
    )
    return replace(plain, replay_buffers=(first, second))


def experience(config: Config, buffer_id: int = 0, lengths: tuple[int, ...] = (2, 1)) -> Experience:
    buffer, firsts = config.replay_buffer(buffer_id), itertools.count(10, 10)
    episodes, steps = len(lengths), sum(lengths)

    def arrays(streams: tuple[Stream, ...], rows: int, present: bool = True) -> tuple[np.ndarray, ...]:
        return tuple(ramp(next(firsts), rows, stream.width) for stream in streams if present)

    modifiers = np.zeros((steps, 1 + 2 * ACTION_SIZE), np.float32)
    modifiers[1] = 1, 0, 1, 0, 0.5  # in step 1, the second value of the action is pinned to 0.5
    return Experience(
        version=7,
        buffer_id=buffer_id,
        step_count=steps,
        starts=np.cumsum((0, *lengths[:-1]), dtype=np.int32),
        lengths=np.array(lengths, np.int32),
        completion_modes=np.array([2, 1, 1][:episodes], np.uint8) if buffer.has_completions else None,
        final_observations=arrays(buffer.observations, episodes, buffer.has_final_observations),
        final_memory_states=arrays(buffer.memory_states, episodes, buffer.has_final_memory_states),
        observations=arrays(buffer.observations, steps),
        actions=arrays(buffer.actions, steps),
        memory_states=arrays(buffer.memory_states, steps),
        rewards=arrays(buffer.rewards, steps),
        action_modifiers=tuple(modifiers for _ in buffer.action_modifiers),
    )


def regions(config: Config, platform: str = PLATFORM, first: int = 1) -> RegionMap:
    numbers = itertools.count(first)
    return plan_regions(config, lambda: region_name(uuid.UUID(int=0xA << 124 | next(numbers)), platform))
