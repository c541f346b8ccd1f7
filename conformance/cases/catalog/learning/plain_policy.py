"""A policy of a few plain layers, as a game may supply in place of the default.

It is several times cheaper to train. And its memory stays 0 unless a gradient comes back from a later step,
whereas the default cell holds a trace of everything, which a trainer can learn to read without unrolling.
"""

from dataclasses import replace

import numpy as np

from lakit.codec import Snapshot, build_snapshot, parse_snapshot
from lakit.codec.snapshot import Layer
from lakit.conformance.cases.catalog.learning.practice import NETWORKS
from lakit.engine.games import SampleGame
from lakit.engine.networks import blocks


def with_plain_policy(game: SampleGame) -> SampleGame:
    config, rng = game.config, np.random.default_rng(0)
    old = parse_snapshot(game.snapshots[0])
    hidden, width, memory = NETWORKS["hidden_size"], config.action_schema.encoded_size, config.memory_size
    last = blocks.linear(rng, hidden, width + memory)
    scale = blocks.affine(width, std=0.1)
    root = blocks.sequence(
        blocks.linear(rng, old.root.input_size, hidden),
        blocks.activation("ELU", hidden),
        Layer(last.kind, {**last.fields, "Weights": last["Weights"] * (np.arange(width + memory) < width)}),
        blocks.concat(scale, blocks.activation("TanH", memory)) if memory else scale,
    )
    policy = build_snapshot(Snapshot.of(root, old.compatibility_hash))
    networks = (replace(config.networks[0], size=len(policy)), *config.networks[1:])
    return SampleGame(replace(config, networks=networks), (policy, *game.snapshots[1:]))
