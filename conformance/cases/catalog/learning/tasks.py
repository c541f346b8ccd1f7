"""What the learning cases are made of: scripted episodes, tasks with known answers, and practice on them.

An observation is a one-hot of a state. A script fixes the states, and the trainer's newest networks choose
the actions. A task for the policy has a right action in each of two states, and they are opposites wherever
they can be, so that neither drift nor a policy that ignores the state hits both. A task for the critic, a
lesson, sends the same episodes until the critic knows what their states are worth.

Sound trainers differ tenfold in how much they learn from a buffer, and their networks never stand still. So a
requirement is met as soon as its readings have been right for a few buffers running, and broken only if they
are still typically wrong after many. Buffers are counted, never timed.
"""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lakit.codec import (
    ActionSchema,
    CompletionMode,
    Experience,
    Method,
    ObservationSchema,
    Snapshot,
    build_snapshot,
)
from lakit.codec.schemas import actions, observations
from lakit.codec.snapshot import Layer
from lakit.codec.snapshot.layers import walk_arrays
from lakit.codec.wire import Floats
from lakit.conformance.cases.case import PPO, Case, Catalog, Setup, Turn
from lakit.conformance.judge.events import Reading
from lakit.conformance.judge.findings import Broken
from lakit.conformance.probe.base import Probe
from lakit.engine.game import Game
from lakit.engine.networks import blocks
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import sample_actions
from lakit.engine.random_buffers import unroll_policy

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
    lengths = np.array([len(episode.states) for episode in episodes])
    seen = _observe(probe, [state for episode in episodes for state in episode.states])
    return unroll_policy(probe.by_role, seen, lengths, _filled(probe, [e.memory for e in episodes]))


def value(probe: Probe, state: int, memory: float = 0.0) -> float:
    encoded = evaluate(probe.by_role["encoder"], _observe(probe, [state]))
    return float(evaluate(probe.by_role["critic"], np.hstack([encoded, _filled(probe, [memory])]))[0, 0])


def movement(probe: Probe, role: str) -> float:
    """The largest change of a weight since the game sent it. It is infinite for a changed structure."""
    before, after = (
        np.concatenate([array.ravel() for _, array in walk_arrays(networks[role])])
        for networks in (probe.game.networks, probe.by_role)
    )
    return float(np.abs(after - before).max()) if before.shape == after.shape else np.inf


def learn_from(probe: Probe, experience: Experience) -> None:
    """Sends a buffer and waits for a set. Misplaced weights end the script: they spoil every reading."""
    probe.exchange(experience)
    if misplaced := probe.judge.findings.get("LEARN-WEIGHTS"):
        raise Broken(misplaced)


def _observe(probe: Probe, seen: Sequence[int]) -> Floats:
    return np.eye(probe.config.observation_schema.vector_size, dtype=np.float32)[list(seen)]


def _filled(probe: Probe, memories: ArrayLike) -> Floats:
    return np.repeat(np.asarray(memories, np.float32)[:, None], probe.config.memory_size, axis=1)


# Practice.

_MOST_BUFFERS = 100
_STEADY_BUFFERS = 3
_TYPICAL_OF = 15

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


Readings = Mapping[str, Sequence[Reading]]
"""The readings for each requirement."""


def practise(probe: Probe, buffer: Callable[[], Experience], read: Callable[[], Readings]) -> set[str]:
    """Sends buffers until every reading is right. Returns the requirements that were met."""
    history: list[Readings] = []
    met: set[str] = set()
    for sent in range(1, _MOST_BUFFERS + 1):
        learn_from(probe, buffer())
        history.append(read())
        for requirement in history[-1]:
            recent = [reading for past in history[-_STEADY_BUFFERS:] for reading in past[requirement]]
            if sent >= _STEADY_BUFFERS and all(reading.is_right for reading in recent):
                met.add(requirement)
                probe.confirmed.add(requirement)
        if len(met) == len(history[-1]):
            probe.evidence.append(f"learnt in {sent} buffers")
            return met
    for requirement in history[-1].keys() - met:
        series = zip(*(past[requirement] for past in history[-_TYPICAL_OF:]), strict=True)
        typical = [replace(s[-1], value=statistics.median(r.value for r in s)) for s in series]
        if submit(probe, requirement, typical, f"after {_MOST_BUFFERS} buffers"):
            met.add(requirement)
    return met


def await_learning(
    probe: Probe, requirement: str, recording: Experience, read: Callable[[], Sequence[Reading]]
) -> None:
    """Send a recording. The first set that is right meets the requirement, and the last one can break it."""
    probe.thresholds.answer_s *= 4  # a trainer may make all of its steps before it sends anything
    learn_from(probe, recording)
    while not all(reading.is_right for reading in read()):
        if probe.await_answer() is None:
            submit(probe, requirement, read(), f"after {probe.config.settings.iteration_num} updates")
            return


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


# Tasks for the policy. Each value of the right action that is hit earns 1.

LEFT, RIGHT = SIDES = (1, 2)
"""The two states of a task."""

MASTERED = 0.8
"""The chance of a hit that counts as learnt. An untrained policy has 0.5 or less."""
_DRAWS = 400
_SURE_LOGIT = 10.0
_EXPERT_LOG_STD = -1.5
_NOISE = 0.5


def expert(schema: ActionSchema, side: int) -> list[float]:
    """The distribution vector of a policy that has mastered that state."""
    if isinstance(schema, actions.Array):
        return [x for copy in range(schema.num) for x in expert(schema.element, side + copy)]
    if isinstance(schema, actions.Continuous):
        return [(-1.0) ** (side + i) for i in range(schema.num)] + [_EXPERT_LOG_STD] * schema.num
    vector = [x for part in actions.parts(schema) for x in expert(part.schema, side)]
    if isinstance(schema, actions.Choice):
        period = schema.num if schema.exclusive else 2
        vector += [_SURE_LOGIT if (side + i) % period == 0 else -_SURE_LOGIT for i in range(schema.num)]
    return vector


def right_action(schema: ActionSchema, side: int) -> Floats:
    likeliest = sample_actions(schema, [expert(schema, side)], None, np.random.default_rng(0), noise_scale=0)
    return likeliest.ravel()


def hits(taken: Floats, right: Floats) -> NDArray[np.bool_]:
    """A choice has to match. A continuous value has to be within 1, so it has the right sign."""
    hit: NDArray[np.bool_] = np.abs(taken - right) < 1
    return hit


def reward(probe: Probe, experience: Experience, earned: NDArray[np.floating]) -> Experience:
    """Fills in the rewards, with noise: without it, no step beats a critic that has learnt the median."""
    experience.rewards[0][:, 0] = earned + probe.rng.normal(0, _NOISE, len(earned))
    return experience


def chances(probe: Probe, episode: Episode, side: int, step: int = -1) -> NDArray[np.float64]:
    """How likely each value of the action is to be hit on that step, with nothing masked."""
    schema = probe.config.action_schema
    distributions = np.tile(unroll(probe, [episode])[0][step], (_DRAWS, 1))
    taken = sample_actions(schema, distributions, None, np.random.default_rng(0))
    result: NDArray[np.float64] = hits(taken, right_action(schema, side)).mean(axis=0)
    return result


def mastery(what: str, chance: float) -> Reading:
    return Reading(f"the chance of {what}", chance, f"{MASTERED:g} or more", low=MASTERED)


def read_parts(
    probe: Probe, requirements: Mapping[str, str], praise: str, sides: Sequence[int] = SIDES
) -> dict[str, list[Reading]]:
    """A reading for each part of the action and each state, under the requirement for the part's name."""
    schema = probe.config.action_schema
    readings: dict[str, list[Reading]] = {}
    for side in sides:
        chance, right = chances(probe, Episode([side]), side), right_action(schema, side)
        for part in actions.parts(schema):
            what = f"the {praise} {part.name} action {_shown(right[part.action])}"
            readings.setdefault(requirements[part.name], []).append(mastery(what, chance[part.action].min()))
    return readings


def _shown(values: Floats) -> str:
    return "[" + ", ".join(f"{value:g}" for value in values) + "]"


# Lessons for the critic.


@dataclass(frozen=True)
class Worth:
    """The value that the critic has to learn for a state."""

    what: str
    state: int
    expected: float
    memory: float = 0.0
    tolerance: float = 0.75
    """Half of the least by which the mistake that a lesson looks for is off."""

    def read(self, probe: Probe) -> Reading:
        return Reading(
            f"the value of {self.what}",
            value(probe, self.state, self.memory),
            f"{self.expected:g} ± {self.tolerance:g}",
            self.expected - self.tolerance,
            self.expected + self.tolerance,
        )


Taught = tuple[Sequence[Episode], Sequence[Worth]]
Lesson = Callable[[int], Taught]
"""Takes a sign for the rewards, and gives the episodes to send and the values that they imply."""


def drill(probe: Probe, requirement: str, episodes: Sequence[Episode], worths: Sequence[Worth]) -> bool:
    def read() -> dict[str, list[Reading]]:
        return {requirement: [worth.read(probe) for worth in worths]}

    return bool(practise(probe, lambda: play(probe, episodes), read))


def teach(probe: Probe, requirement: str, lesson: Lesson) -> None:
    """Drills a lesson with both signs, since a value that is never learnt can be right once by chance."""
    for sign in (1, -1):
        if not drill(probe, requirement, *lesson(sign)):
            return


def lesson_case(
    catalog: Catalog, setup: Setup, id: str, requirement: str, sends: str
) -> Callable[[Lesson], Case]:
    """Decorates a lesson as a case. Lessons with the same setup share a launch."""
    add = catalog.case(id, requirement, sends, setup, turn=Turn.ANY, methods=PPO, learning=True, seconds=1)
    return lambda lesson: add(lambda probe: teach(probe, requirement, lesson))
