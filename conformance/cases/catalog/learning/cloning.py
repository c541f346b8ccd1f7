"""A cloned policy does what the recording did."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lakit.codec import Method
from lakit.codec.schemas import actions
from lakit.conformance.cases.case import CLONING, IMITATION, Catalog, Setup
from lakit.conformance.cases.catalog.learning.episodes import Episode, play, states
from lakit.conformance.cases.catalog.learning.goals import SIDES, expert, read_parts
from lakit.conformance.cases.catalog.learning.memory import MEMORY, cued, read_recall
from lakit.conformance.cases.catalog.learning.policies import every_type
from lakit.conformance.cases.catalog.learning.practice import NETWORKS, await_learning
from lakit.conformance.cases.catalog.learning.rates import read_frozen
from lakit.conformance.judge.events import Reading
from lakit.conformance.probe import Probe
from lakit.engine.networks import sample_actions

catalog = Catalog()

_STEPS = 600
_SETTINGS = {Method.CLONING: {"IterationNum": _STEPS, "LearningRate": 0.01, "BatchSize": 32, "Window": 4}}

# The state flips on every step, so an action that is paired with the wrong row is the opposite one.
_FLIPPING = [Episode([*SIDES] * 3), Episode([*reversed(SIDES)] * 2)] * 12
_CUED = [cued(side) for side in SIDES] * 32


def _imitate(
    probe: Probe,
    requirement: str,
    episodes: Sequence[Episode],
    sides: Sequence[int],
    read: Callable[[], Sequence[Reading]],
) -> None:
    """`sides` has the one that is acted on in each row."""
    schema = probe.config.action_schema
    recorded = sample_actions(schema, [expert(schema, side) for side in sides], None, probe.rng)
    await_learning(probe, requirement, replace(play(probe, episodes), actions=(recorded,)), read)


def _lengths(episodes: Sequence[Episode]) -> list[int]:
    return [len(episode.states) for episode in episodes]


@catalog.case(
    "learning.imitation",
    "LEARN-IMITATE",
    "a recording in which each of two states has its own action",
    Setup(
        # The engine cannot record an OrInclusive action with a branch that is off.
        lambda release: (states(3), every_type(release, without="OrInclusive")),
        memory=0,
        recording=_lengths(_FLIPPING),
        settings=_SETTINGS,
        networks=NETWORKS,
    ),
    methods=CLONING,
    learning=True,
    seconds=3,
)
def imitation(probe: Probe) -> None:
    requirements = {part.name: "LEARN-IMITATE" for part in actions.parts(probe.config.action_schema)}
    sides = [state for episode in _FLIPPING for state in episode.states]
    _imitate(
        probe,
        "LEARN-IMITATE",
        _FLIPPING,
        sides,
        lambda: read_parts(probe, requirements, "recorded")["LEARN-IMITATE"],
    )


@catalog.case(
    "learning.imitation-recall",
    "LEARN-UNROLL",
    "a recording in which an action follows a cue from the step before",
    replace(MEMORY, recording=_lengths(_CUED), settings=_SETTINGS),
    methods=CLONING,
    learning=True,
    seconds=3,
)
def imitation_recall(probe: Probe) -> None:
    sides = [episode.states[0] for episode in _CUED for _ in episode.states]
    _imitate(probe, "LEARN-UNROLL", _CUED, sides, lambda: read_recall(probe))


@catalog.case(
    "learning.imitation-rate",
    "LEARN-RATE",
    "a recording, with LearningRate at 0",
    Setup(settings={Method.CLONING: {"LearningRate": 0}}),
    methods=IMITATION,
    learning=True,
)
def imitation_rate(probe: Probe) -> None:
    probe.exchange()
    while probe.await_answer():
        pass
    read_frozen(probe, "LearningRate", probe.config.roles)
