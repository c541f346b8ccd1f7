"""A cloned policy does what the recording did, also in the game's own units and with two modes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lakit.codec import Experience, Method
from lakit.codec.config import SchemaEntry
from lakit.codec.keys import EMBED_KEY
from lakit.codec.schemas import actions, observations
from lakit.conformance.cases.case import CLONING, FLOW, IMITATION, Catalog, Schemas, Setup, Turn
from lakit.conformance.cases.catalog.learning import tasks
from lakit.conformance.cases.catalog.learning.policies import (
    CUED,
    EVERY_TYPE,
    MEMORY,
    SIDES,
    expert,
    read_parts,
)
from lakit.conformance.cases.catalog.learning.steps import submit_frozen
from lakit.conformance.cases.catalog.learning.tasks import Episode
from lakit.conformance.judge.events import Reading
from lakit.conformance.probe.base import Probe
from lakit.engine.environments.base import Environment, Rows
from lakit.engine.environments.builtin import Courier, Slalom
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import sample_actions, sample_flow

catalog = Catalog(option="learning", judges_learning=True, methods=CLONING, seconds=3)

_SETTINGS = {"IterationNum": 600, "LearningRate": 0.01, "BatchSize": 32, "Window": 4}

# The state flips on every step, so an action that is paired with the wrong row is the opposite one.
_FLIPPING = [Episode([*SIDES] * 3), Episode([*reversed(SIDES)] * 2)] * 12
_CUED = [*CUED.episodes.values()] * 32
# The engine cannot record an OrInclusive action with a branch that is off.
_RECORDABLE = actions.And({name: part for name, part in EVERY_TYPE.items() if name != "OrInclusive"})


def _imitate(
    probe: Probe, requirement: str, recording: Experience, read: Callable[[], list[Reading]]
) -> None:
    """Sends a recording. The first set that is right meets the requirement, and the last one can break it."""
    probe.thresholds.answer_s *= 4  # a trainer may make all of its steps before it sends anything
    tasks.learn_from(probe, recording)
    while not all(reading.is_right for reading in read()):
        if probe.await_answer() is None:
            tasks.submit(probe, requirement, read(), f"after {probe.config.settings.iteration_num} updates")
            return


def _demonstrated(probe: Probe, episodes: Sequence[Episode], sides: Sequence[int]) -> Experience:
    """A recording of an expert who takes, in each row, the right action for that row of `sides`."""
    schema = probe.config.action_schema
    recorded = sample_actions(schema, [expert(schema, side) for side in sides], None, probe.rng)
    return replace(tasks.play(probe, episodes), actions=(recorded,))


@catalog.case(
    "learning.imitation",
    "LEARN-IMITATE",
    "a recording in which each of two states has its own action",
    Setup(
        Schemas(tasks.states(3), _RECORDABLE),
        memory=0,
        recording=[len(episode.states) for episode in _FLIPPING],
        cloning=_SETTINGS,
        networks=tasks.NETWORKS,
    ),
)
def imitation(probe: Probe) -> None:
    recording = _demonstrated(probe, _FLIPPING, [state for episode in _FLIPPING for state in episode.states])
    _imitate(probe, "LEARN-IMITATE", recording, lambda: [r for _, r in read_parts(probe, "recorded")])


@catalog.case(
    "learning.imitation-recall",
    "LEARN-UNROLL",
    "a recording in which an action follows a cue from the step before",
    replace(MEMORY, recording=[len(episode.states) for episode in _CUED], cloning=_SETTINGS),
)
def imitation_recall(probe: Probe) -> None:
    recording = _demonstrated(probe, _CUED, [episode.states[0] for episode in _CUED for _ in episode.states])
    _imitate(probe, "LEARN-UNROLL", recording, lambda: CUED.read(probe))


@catalog.case(
    "learning.imitation-rate",
    "LEARN-RATE",
    "a recording, with LearningRate at 0",
    Setup(cloning={"LearningRate": 0}),
    methods=IMITATION,
    seconds=0,
)
def imitation_rate(probe: Probe) -> None:
    probe.exchange()
    while probe.await_answer():
        pass
    submit_frozen(probe, "LearningRate", probe.config.roles)


_LENGTHS = (20,) * 100
_TRIALS = 400
_LEAST_R2 = 0.8


def _setup(game: type[Environment], **settings: object) -> Setup:
    return Setup(
        Schemas(game.observation_schema, game.action_schema),
        memory=0,
        recording=_LENGTHS,
        cloning={"IterationNum": 1000, "LearningRate": 0.003, "BatchSize": 128, "Window": 1, **settings},
        networks={"hidden_size": 64, "perturbation": 0},  # a new leaf layer is exactly the identity
    )


def _states(kind: type[Environment], count: int, probe: Probe) -> Environment:
    """In these games one step does not lead to the next, so each agent can stand for a step."""
    game = kind(count, probe.rng)
    game.reset(np.arange(count))
    return game


def _recording(kind: type[Environment], probe: Probe, noise: float = 0.0) -> Experience:
    game = _states(kind, sum(_LENGTHS), probe)
    wanted = np.asarray(game.expert())
    recorded = probe.rng.normal(wanted, noise * wanted.std(axis=0)).astype(np.float32)
    return replace(probe.buffer(_LENGTHS), observations=(game.observe(),), actions=(recorded,))


def _act(probe: Probe, game: Environment) -> Rows:
    networks = probe.by_role
    if probe.config.method is Method.FLOW:
        return sample_flow(networks, game.observe(), probe.rng)
    rows = game.observe()
    for role in ("encoder", "policy", "decoder"):
        rows = evaluate(networks[role], rows)
    return sample_actions(game.action_schema, rows, None, probe.rng, 0.0)


def _in_scaled_units(probe: Probe) -> None:
    """The contrast of `raw_units`: a job as releases before 5.8 send it, with no statistics to embed."""
    seen = observations.And(dict.fromkeys(("Position", "Target"), observations.Continuous(3)))
    done = actions.And({"Velocity": actions.Continuous(3)})
    config = replace(
        probe.config,
        observation_schemas=(SchemaEntry(0, "Default", seen),),
        action_schemas=(SchemaEntry(0, "Default", done),),
    )
    probe.game = replace(probe.game, config=config.with_settings({EMBED_KEY: False, "IterationNum": 20}))
    probe.exchange(probe.buffer(_LENGTHS))


@catalog.case(
    "learning.raw-units",
    "LEARN-UNITS",
    "a recording in centimetres, far from the origin, whose statistics the trainer is to embed",
    _setup(Courier, **{EMBED_KEY: True}),
    methods=tuple(Method),
    turn=Turn.ALONE,
    contrast=_in_scaled_units,
)
def raw_units(probe: Probe) -> None:
    game = _states(Courier, _TRIALS, probe)
    wanted = np.asarray(game.expert(), np.float64)

    def read() -> list[Reading]:
        with np.errstate(all="ignore"):
            worst = (1 - np.mean((_act(probe, game) - wanted) ** 2, axis=0) / wanted.var(axis=0)).min()
        return [Reading("R² of an action on raw values", worst, f"{_LEAST_R2} or more", low=_LEAST_R2)]

    # Without noise the best deviation would be 0, and a sound trainer's loss would run away.
    _imitate(probe, "LEARN-UNITS", _recording(Courier, probe, noise=0.1), read)


@catalog.case(
    "learning.modes",
    "LEARN-MODES",
    "a recording of an expert who passes each pole on either side",
    _setup(Slalom),
    methods=FLOW,
)
def modes(probe: Probe) -> None:
    game = _states(Slalom, _TRIALS, probe)

    def read() -> list[Reading]:
        offsets = _act(probe, game) - game.observe()
        left, right = (float(np.mean(abs(offsets - s * Slalom.OFFSET) < Slalom.LEEWAY)) for s in (-1, 1))
        shares = {
            "on the left": (left, 0.25),
            "on the right": (right, 0.25),
            "on a side": (left + right, 0.7),
        }
        return [
            Reading(f"the share of actions {where}", share, f"{least} or more", low=least)
            for where, (share, least) in shares.items()
        ]

    _imitate(probe, "LEARN-MODES", _recording(Slalom, probe), read)
