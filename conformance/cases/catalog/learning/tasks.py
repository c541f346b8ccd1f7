"""What the learning cases are made of: scripted episodes, readings of the networks, and practice.

An observation is a one-hot of a state. A script fixes the states, and the trainer's newest networks choose
the actions. Readings of those networks then show what has been learnt.

Sound trainers differ tenfold in how much they learn from a buffer, and their networks never stand still. So a
requirement is met as soon as its readings have been right for a few buffers running, and broken only if they
are still typically wrong after many. Buffers are counted, never timed.
"""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lakit.codec import CompletionMode, Experience, ObservationSchema, Snapshot, build_snapshot
from lakit.codec.schemas import observations
from lakit.codec.snapshot import Layer
from lakit.codec.wire import Floats
from lakit.conformance.judge.events import Reading
from lakit.conformance.judge.findings import Broken
from lakit.conformance.probe.base import Probe
from lakit.engine.buffers import build_experience, unroll_policy
from lakit.engine.game import Game
from lakit.engine.networks import blocks
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import sample_actions

Networks = Mapping[str, Snapshot]
Readings = Mapping[str, Sequence[Reading]]
"""The readings for each requirement."""

SETTINGS: Mapping[str, object] = {
    "LearningRatePolicy": 0.003,
    "LearningRateCritic": 0.01,
    "IterationsPerGather": 8,
    "CriticWarmupIterations": 1,
    "PolicyBatchSize": 128,
    "CriticBatchSize": 128,
    "PolicyWindow": 4,
    "DiscountFactor": 0.5,
    "GaeLambda": 0.8,
    "ActionEntropyWeight": 0.01,
}
"""Rates at which small networks learn in a few buffers, and a discount far from the default and from λ."""

NETWORKS = {"hidden_size": 24}

_MOST_BUFFERS = 100
_STEADY_BUFFERS = 3
_TYPICAL_OF = 15

REST = 0
"""A state that earns nothing and leads nowhere."""


@dataclass(frozen=True)
class Episode:
    states: Sequence[int]
    rewards: Sequence[float] | float = 0.0
    truncated: bool = False
    final: int = REST
    memory: float = 0.0
    """The value that fills the episode's first memory."""
    final_memory: float | None = None
    """What the game overwrites the memory with after the last step."""


def states(count: int) -> ObservationSchema:
    return observations.And({"State": observations.Continuous(count)})


def play(probe: Probe, episodes: Sequence[Episode], modifiers: Floats | None = None) -> Experience:
    """The buffer that a game would record. Its rewards may be filled in afterwards."""
    config, networks = probe.config, probe.by_role
    seen, lengths, first_memory = _inputs(networks, episodes)
    distributions, memory, final_memory = unroll_policy(networks, seen, lengths, first_memory)
    if modifiers is None:
        modifiers = np.zeros((len(seen), config.action_schema.modifier_size), np.float32)
    for row, episode in zip(final_memory, episodes, strict=True):
        if episode.final_memory is not None:
            row[:] = episode.final_memory
    modes = [CompletionMode.Truncated if e.truncated else CompletionMode.Terminated for e in episodes]
    rows = {
        "observations": seen,
        "actions": sample_actions(config.action_schema, distributions, modifiers, probe.rng),
        "action_modifiers": modifiers,
        "memory_states": memory,
        "rewards": np.concatenate([np.full(len(e.states), e.rewards, np.float32) for e in episodes])[:, None],
        "final_observations": _one_hots(networks, [episode.final for episode in episodes]),
        "final_memory_states": final_memory,
    }
    return build_experience(config.replay_buffers[0], lengths, modes, rows)


def distribution(networks: Networks, episode: Episode, step: int = 0) -> Floats:
    """What the policy and the decoder give on that step of the episode."""
    row: Floats = unroll_policy(networks, *_inputs(networks, [episode]))[0][step]
    return row


def value(networks: Networks, state: int, memory: float = 0.0) -> float:
    """What the critic takes a state to be worth."""
    seen, _, memories = _inputs(networks, [Episode([state], memory=memory)])
    encoded = evaluate(networks["encoder"], seen)
    return float(evaluate(networks["critic"], np.hstack([encoded, memories]))[0, 0])


def _inputs(networks: Networks, episodes: Sequence[Episode]) -> tuple[Floats, NDArray[np.int32], Floats]:
    """The observations, the lengths and the first memories of these episodes."""
    memory_size = networks["policy"].input_size - networks["encoder"].output_size
    return (
        _one_hots(networks, [state for episode in episodes for state in episode.states]),
        np.array([len(episode.states) for episode in episodes], np.int32),
        np.array([[episode.memory] * memory_size for episode in episodes], np.float32),
    )


def _one_hots(networks: Networks, seen: list[int]) -> Floats:
    return np.eye(networks["encoder"].input_size, dtype=np.float32)[seen]


def learn_from(probe: Probe, experience: Experience) -> None:
    """Sends a buffer and waits for a set. Misplaced weights end the script: they spoil every reading."""
    probe.exchange(experience)
    if misplaced := probe.judge.findings.get("LEARN-WEIGHTS"):
        raise Broken(misplaced)


def practise(probe: Probe, buffer: Callable[[], Experience], read: Callable[[], Readings]) -> bool:
    """Sends buffers until every reading is right. Returns whether every requirement has been met."""
    history: list[Readings] = []
    unmet = set(read())
    for sent in range(1, _MOST_BUFFERS + 1):
        learn_from(probe, buffer())
        history.append(read())
        if sent >= _STEADY_BUFFERS:
            recent = history[-_STEADY_BUFFERS:]
            met = {id for id in unmet if all(reading.is_right for past in recent for reading in past[id])}
            probe.confirmed |= met
            unmet -= met
        if not unmet:
            probe.evidence.append(f"learnt in {sent} buffers")
            return True
    for requirement in sorted(unmet):
        series = zip(*(past[requirement] for past in history[-_TYPICAL_OF:]), strict=True)
        typical = [replace(s[-1], value=statistics.median(r.value for r in s)) for s in series]
        if submit(probe, requirement, typical, f"after {_MOST_BUFFERS} buffers"):
            unmet.remove(requirement)
    return not unmet


def submit(probe: Probe, requirement: str, readings: Sequence[Reading], when: str) -> bool:
    """Gives the judge the reading that is furthest off. Returns whether all are right."""
    worst = max(readings, key=lambda reading: (not reading.is_right, reading.miss))
    if probe.seen.team.sets[-1].snapshots == probe.game.snapshots:
        when += ", with the networks still unchanged"
    probe.observe(replace(worst, what=f"{when}, {worst.what}", requirement=requirement))
    return worst.is_right


def with_plain_policy(game: Game) -> Game:
    """The game with a policy of a few plain layers, which is several times cheaper to train.

    Its memory stays 0 unless a gradient comes back from a later step, whereas the default cell holds a trace
    of everything, which a trainer can learn to read without unrolling.
    """
    config, rng = game.config, np.random.default_rng(0)
    old = game.networks["policy"]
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
    return Game(replace(config, networks=networks), (policy, *game.snapshots[1:]))
