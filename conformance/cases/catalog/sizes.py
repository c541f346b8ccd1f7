"""The engine's default settings, the largest of real games, and networks that a game stores compressed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lakit.codec import Experience, Method, PPOSettings, build_snapshot, parse_snapshot
from lakit.codec.keys import keys_of
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.snapshot.compression import compress_weights
from lakit.conformance.cases.case import PPO, Catalog, Setup, Turn, flat
from lakit.conformance.probe import Probe
from lakit.engine.games import SampleGame
from lakit.engine.games.sample import QUICK_SETTINGS
from lakit.engine.networks import declaring

catalog = Catalog()

DEFAULT_SETTINGS = {
    name: getattr(PPOSettings(), key.attribute)
    for name, key in keys_of(PPOSettings).items()
    if name in QUICK_SETTINGS[Method.PPO]
}
LARGEST = Setup(
    flat(1009, 30, 3),
    memory=128,
    max_episodes=1000,
    max_steps=16_384,
    settings={Method.PPO: DEFAULT_SETTINGS},
    networks={"hidden_size": 256, "hidden_layers": 3, "perturbation": 0.0},
)


def repeated(probe: Probe, lengths: Sequence[int], times: int) -> Experience:
    """The same episodes again and again, which is far quicker than playing them all."""
    once = probe.buffer(lengths)
    counts = np.tile(once.lengths, times)
    streams: dict[str, Any] = {
        name: tuple(np.tile(rows, (times, 1)) for rows in value)
        for name, value in vars(once).items()
        if isinstance(value, tuple)
    }
    return replace(
        once,
        step_count=once.step_count * times,
        starts=(np.cumsum(counts) - counts).astype(np.int32),
        lengths=counts,
        completion_modes=None if once.completion_modes is None else np.tile(once.completion_modes, times),
        **streams,
    )


def full_buffer(probe: Probe) -> Experience:
    """Of the largest game, with an episode from each of its agents."""
    return repeated(probe, [51, 51, 51, 51, 52], 64)


@catalog.case(
    "experience.largest-game",
    "EXP-COUNTS",
    "the default settings, 1,009 observations, 3 layers of 256, and 16,384 steps from 320 agents",
    LARGEST,
    methods=PPO,
    turn=Turn.ALONE,
)
def largest_game(probe: Probe) -> None:
    """A real update of this size takes minutes, so this does not wait for the end of one."""
    if probe.sample(full_buffer(probe)):
        probe.sample(probe.buffer())


LONG_EPISODE = 66_000


def one_episode(probe: Probe) -> Experience:
    pieces = probe.buffer([10] * (LONG_EPISODE // 10))  # far quicker to play
    return replace(
        pieces,
        starts=pieces.starts[:1],
        lengths=np.array([LONG_EPISODE], np.int32),
        completion_modes=None if pieces.completion_modes is None else pieces.completion_modes[-1:],
        final_observations=tuple(rows[-1:] for rows in pieces.final_observations),
        final_memory_states=tuple(rows[-1:] for rows in pieces.final_memory_states),
    )


@catalog.case(
    "experience.long-episode",
    "EXP-COUNTS",
    "one episode of 66,000 steps, in a buffer that has room for no other",
    Setup(max_episodes=1, max_steps=LONG_EPISODE),
    methods=PPO,
)
def long_episode(probe: Probe) -> None:
    if probe.sample(one_episode(probe)):
        probe.exchange(probe.buffer([9]))


def _compress(layer: Layer) -> Layer:
    if layer.kind is LayerKind.Linear:
        return Layer(LayerKind.CompressedLinear, {**layer.fields, **compress_weights(layer["Weights"])})
    children = {
        child.name: [*map(_compress, layer[child.name])] if child.count else _compress(layer[child.name])
        for child in layer.schema.children
    }
    return Layer(layer.kind, {**layer.fields, **children})


def _compressed(game: SampleGame) -> SampleGame:
    networks = [replace(n, root=_compress(n.root)) for n in map(parse_snapshot, game.snapshots)]
    return SampleGame(declaring(game.config, networks), tuple(map(build_snapshot, networks)))


catalog.ordinary(
    "config.compressed",
    "CONFIG-COMPRESSED",
    "CompressedLinear layers with odd numbers of weights, so that padding follows them",
    Setup(memory=2, networks={"hidden_size": 7}, adjust=_compressed),
    optional_input=True,
)
