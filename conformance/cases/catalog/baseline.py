"""The runs whose numbers a baseline holds. They only collect: `cases.expectations` compares.

Stored baselines depend on every value here, so a run never changes. Add a new one instead.

Each run adds ingredients to the plain one, and each buffer adds one to the buffer before it, so the first
difference points to its cause. The rates are high enough for a small fault to show within a few updates. The
runs are short, since over many such updates rounding alone would grow as large. Every buffer is played by the
first networks, whatever the trainer has returned.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from lakit.codec import CompletionMode, Experience, Method, Snapshot, build_snapshot
from lakit.codec.schemas import actions as act
from lakit.codec.schemas import observations as obs
from lakit.codec.snapshot import Layer, LayerKind, replace_fields
from lakit.codec.words import MemoryCell
from lakit.conformance.cases.case import IMITATION, PPO, Catalog, Schemas, Setup, Turn, flat
from lakit.conformance.cases.catalog.config import attention
from lakit.conformance.cases.catalog.experience import endings
from lakit.conformance.cases.catalog.learning.steps import saved_snapshots
from lakit.conformance.judge.findings import Broken, Unsupported
from lakit.conformance.judge.numbers import Answer, Numbers, SavedFile
from lakit.conformance.probe.base import Probe
from lakit.engine.game import Game
from lakit.engine.networks import blocks
from lakit.engine.networks.building import declaring, networks_for

catalog = Catalog(option="baseline", turn=Turn.ALONE)

_EPISODES = (23, 1, 17, 9, 30, 2, 12, 19, 5, 14)
_FULL = (450,) * 10
_HIDDEN = 6
_MEAN, _STD = 40.0, 16.0
"""Of the observations that are in the game's own units."""


class _FrozenRandom(np.random.RandomState):
    """numpy promises the same numbers in every version for RandomState, and not for Generator."""

    integers = np.random.RandomState.randint

    def standard_normal(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if out is None:
            return super().standard_normal(size)
        out[...] = super().standard_normal(out.shape)
        return out


def _random(seed: int) -> np.random.Generator:
    return cast(np.random.Generator, _FrozenRandom(seed))


def _with_fixed_weights(game: Game, *, trained: bool = False, activation: str = "ELU") -> Game:
    """New networks, or if `trained`, a policy with biases, statistics and a GRU, and a new critic."""
    config, rng = game.config, _random(0)

    def weights(role: str, path: str, layer: Layer) -> dict[str, Any]:
        if layer.kind is LayerKind.Linear:
            return {
                "Weights": rng.normal(size=layer["Weights"].shape) / math.sqrt(layer.input_size or 1),
                "Biases": rng.normal(0, 0.1, layer.output_size) * (trained and role != "critic"),
            }
        if layer.kind is LayerKind.Denormalize and trained and role == "encoder":
            return {
                "Mean": np.full(layer.input_size, -_MEAN / _STD),
                "Std": np.full(layer.input_size, 1 / _STD),
            }
        return {}

    has_gru = trained and MemoryCell.GRU in config.release.memory_cells
    built = networks_for(config, hidden_size=_HIDDEN, activation=activation, gru=has_gru)
    networks = [replace_fields(network, partial(weights, role)) for role, network in built.items()]
    return Game(declaring(config, networks), tuple(map(build_snapshot, networks)))


@dataclass(frozen=True)
class _Buffer:
    adds: str = ""
    """What the buffer before it did not have, in words."""
    spoil: Callable[[Experience], object] | None = None
    lengths: Sequence[int] = _EPISODES
    fractions: bool = True
    truncation: bool = True
    masks: bool = False
    old_memory: bool = False
    units: float = 0.0
    """0 for standard normal observations, and 1 for ones with `_MEAN` and `_STD`."""

    def played(self, game: Game, seed: int) -> Experience:
        rng, networks = _random(seed), dict(game.networks)
        shift, scale = self.units * _MEAN, 1 + self.units * (_STD - 1)
        if self.units:  # `play` draws standard normal values, and the networks have to act on the scaled ones
            encoder = networks["encoder"].root
            scaling = blocks.affine(encoder.input_size, shift, scale)
            networks["encoder"] = Snapshot.of(blocks.sequence(scaling, encoder))
        played = game.play(list(networks.values()), self.lengths, rng)
        for stream in (*played.observations, *played.final_observations) if self.units else ():
            stream[:] = shift + scale * stream
        if game.config.method is Method.PPO:
            self._fill_in(played, rng)
        if self.spoil:
            self.spoil(played)
        return played

    def _fill_in(self, played: Experience, rng: np.random.Generator) -> None:
        """The endings, rewards, masks and first memories, which only a PPO buffer has."""
        modes = endings(played)
        modes[:] = CompletionMode.Terminated
        if self.truncation:
            modes[1::3] = modes[::3] = CompletionMode.Truncated
        noise = rng.integers(-8, 13, size=played.step_count)
        played.rewards[0][:, 0] = noise / 8 if self.fractions else noise // 4
        for stream in () if self.masks else played.action_modifiers:
            stream[:] = 0
        for stream in played.memory_states if self.old_memory else ():
            stream[played.starts] = rng.normal(0, 0.7, stream[played.starts].shape)


def _collect(probe: Probe, buffers: Sequence[_Buffer]) -> None:
    """Other cases judge the protocol. Here, a conversation that breaks off only has fewer numbers."""
    config, answers, broke_off = probe.config, [], ""
    try:
        for number, buffer in enumerate(buffers if config.method is Method.PPO else buffers[:1], 1):
            probe.send_experience(buffer.played(probe.game, number))
            answer = probe.await_answer()
            while config.method is not Method.PPO and (later := probe.await_answer()):
                answer = later  # the clock decides which sets come before the last
            name = f"buffer {number}, which adds {buffer.adds}" if buffer.adds else "the first buffer"
            networks = dict(zip(config.roles, answer.snapshots, strict=False)) if answer else {}
            answers.append(Answer(name, networks, answer.versions if answer else ()))
            if probe.seen.ending.completes:
                break
        probe.finish(linger_s=0)
        probe.await_exit()  # a trainer may save after it has answered, or as it ends
    except Broken as broken:
        broke_off = broken.finding.got
    probe.judge.findings.clear()
    probe.judge.fatal = None
    saved = [SavedFile(name, role, build_snapshot(network)) for name, role, network in saved_snapshots(probe)]
    probe.numbers = Numbers(answers, saved, broke_off, hides_files=not probe.launch.process)
    if not answers:
        raise Unsupported(f"the trainer gave no answer: {broke_off}")


_NO_WEIGHTS = {"WeightDecay": 0, "ActionRegularizationWeight": 0, "ActionEntropyWeight": 0}
_WEIGHTS = {"WeightDecay": 0.3, "ActionRegularizationWeight": 0.05, "ActionEntropyWeight": 0.1}
_PPO = {
    **_NO_WEIGHTS,
    "ReturnRegularizationWeight": 0,
    "LearningRatePolicy": 0.002,
    "LearningRateCritic": 0.003,
    "IterationsPerGather": 4,
    "CriticWarmupIterations": 0,
    "PolicyBatchSize": 24,
    "CriticBatchSize": 32,
    "PolicyWindow": 4,
    "DiscountFactor": 0.9,
    "GaeLambda": 0.8,
}
_CLONING = {
    **_NO_WEIGHTS,
    "LearningRate": 0.003,
    "IterationNum": 20,
    "BatchSize": 16,
    "Window": 4,
    "SaveSnapshots": False,
    "RunEvaluation": False,
}


def _run(
    id: str,
    sends: str,
    buffers: Sequence[_Buffer],
    ppo: Mapping[str, object],
    cloning: Mapping[str, object] | None = None,
    *,
    seconds: float = 0,
    one_transport: bool = True,
    **changes: Any,
) -> None:
    """`changes` are to the plain run's Setup. Without `cloning`, the run is for PPO only."""
    setup = Setup(
        max_steps=sum(_FULL),
        recording=_EPISODES,
        ppo={**_PPO, **ppo},
        cloning={**_CLONING, **(cloning or {})},
        networks={"hidden_size": _HIDDEN},
        fixed=True,
        **{"schemas": flat(4, 2, 3), "memory": 0, "adjust": _with_fixed_weights, **changes},
    )
    methods = PPO if cloning is None else PPO + IMITATION
    script = catalog.script(setup, methods=methods, seconds=seconds, one_transport=one_transport)
    script(partial(_collect, buffers=buffers)).case(id, "LEARN-BASELINE", sends)


def _glitches(played: Experience) -> None:
    played.observations[0][[30, 90], 1], played.rewards[0][[60, 100], 0] = (2000, -1500), (3000, -2500)


def _equal_rewards(ending: CompletionMode, played: Experience) -> None:
    played.rewards[0][:], endings(played)[:] = 0.5, ending


def _still_columns(played: Experience) -> None:
    for stream in (played.observations[0], played.final_observations[0]):
        stream[:, 2:] = 3, 0
    played.observations[0][40, 3] = 1


def _masks_turned_off(played: Experience) -> None:
    for stream in played.action_modifiers:
        stream[:, [1, 6]] = 0  # the flags of the two parts of the plain action


def _unlikely_actions(played: Experience) -> None:
    played.actions[0][::4, :2] *= 6


def _jump(played: Experience) -> None:
    played.observations[0][:, :2] += 100, -100


def _not_a_number(played: Experience) -> None:
    played.observations[0][30, 1] = np.nan


_KEPT = "what the trainer has kept from the first"
_UNLIKELY = "actions that the policy would hardly take"

_run(
    "baseline.plain",
    "fixed buffers, with plain actions, no memory and no penalties",
    [
        _Buffer(fractions=False, truncation=False),
        _Buffer(_KEPT, fractions=False, truncation=False),
        _Buffer("fractional rewards", truncation=False),
        _Buffer("truncated episodes"),
        _Buffer("masks", masks=True),
        _Buffer("masks whose flag is off", _masks_turned_off, masks=True),
    ],
    ppo={},
    cloning={},
    one_transport=False,
)

_run(
    "baseline.memory",
    "fixed buffers, with memory over a window, trims, a warm-up, snapshots and an IterationNum",
    [
        _Buffer(),
        _Buffer("episodes that begin with a memory", old_memory=True),
        _Buffer("a snapshot's turn", old_memory=True),
        _Buffer("the end of training", old_memory=True),
    ],
    ppo={
        "TrimEpisodeStartStepNum": 1,
        "TrimEpisodeEndStepNum": 2,
        "CriticWarmupIterations": 2,
        "CriticBatchSize": 300,
        "PolicyWindow": 5,
        "IterationNum": 12,
        "SaveSnapshots": True,
        "IterationsPerSnapshot": 8,
        "Seed": 7,
    },
    cloning={"Window": 5, "SaveSnapshots": True, "IterationsPerSnapshot": 10, "Seed": 7},
    memory=3,
    one_transport=False,
)


def _every_kind() -> Schemas:
    pair = {"A": obs.Continuous(2), "B": obs.Continuous(1)}
    senses = {
        "Rays": obs.Encoding(obs.Array(2, obs.Continuous(1)), encoding_size=3, activation="GELU"),
        "Target": obs.OrExclusive(pair, encoding_size=2),
        "Heard": obs.OrInclusive(pair, **attention(2, 2, 2)),
        "Enemies": obs.Set(3, obs.Continuous(2), **attention(2, 2, 2)),
        "Stance": obs.DiscreteExclusive(2),
    }
    hands = act.OrInclusive({"Left": act.Continuous(1), "Right": act.DiscreteInclusive(2)})
    moves = {
        "Move": act.Array(2, act.Continuous(1)),
        "Do": act.OrExclusive({"Aim": act.Continuous(1), "Hands": hands, "Wait": act.Null()}),
        "Legs": act.Encoding(act.DiscreteExclusive(3), encoding_size=3, activation="TanH"),
        "Gear": act.NamedDiscreteExclusive(["Low", "High"]),
        "Lights": act.NamedDiscreteInclusive(["Front", "Rear"]),
    }
    return Schemas(obs.And(senses), act.And(moves))


_run(
    "baseline.losses",
    "fixed buffers, with every kind of action, each loss weight, weight decay and unscaled advantages",
    [_Buffer(), _Buffer("masks", masks=True)],
    ppo={
        **_WEIGHTS,
        "ActionSurrogateWeight": 0.7,
        "ReturnRegularizationWeight": 0.3,
        "AdvantageNormalization": False,
        "AdvantageMax": 1.2,
    },
    cloning={
        **_WEIGHTS,
        "ObservationNoiseScale": 0.2,
        "LearningRateDecay": 0.5,
        "LearningRateDecayStepSize": 8,
        "RunEvaluation": True,
        "EvaluationFrequency": 5,
        "BatchCountPerEvaluation": 1,
    },
    schemas=_every_kind(),
)

_run(
    "baseline.limits",
    "fixed buffers, with a narrow clip, limits on advantages and on gradients, and a high rate",
    [_Buffer(), _Buffer(_KEPT), _Buffer(_UNLIKELY, _unlikely_actions)],
    ppo={
        "EpsilonClip": 0.05,
        "AdvantageMin": -0.6,
        "AdvantageMax": 0.9,
        "UseGradNormMaxClipping": True,
        "GradNormMax": 0.04,
        "LearningRatePolicy": 0.015,
        "IterationsPerGather": 12,
        "PolicyBatchSize": 12,
        "ActionRegularizationWeight": 0.002,
    },
    adjust=partial(_with_fixed_weights, activation="TanH"),
)

_run(
    "baseline.trained",
    "fixed buffers in the game's own units, for a trained policy that has their statistics in its encoder",
    [
        _Buffer(units=1),
        _Buffer("observations that drift", units=1.25),
        _Buffer(_UNLIKELY, _unlikely_actions, units=1.25),
    ],
    ppo={"CriticWarmupIterations": 1, "LearningRatePolicy": 0.04},
    cloning={"EmbedNormalizationsInWeights": True},
    schemas=Schemas(
        obs.And({"Senses": obs.Continuous(4, extra={"Normalization": "AutoPerDimension"})}),
        act.And({"Move": act.Continuous(2, extra={"Normalization": "AutoShared"})}),
    ),
    memory=3,
    adjust=partial(_with_fixed_weights, trained=True),
)

_drifted = partial(_Buffer, units=0.1)
_run(
    "baseline.unusual",
    "fixed buffers that are full or faulty, or have values that never change, at the engine's default rates",
    [
        _Buffer(spoil=_still_columns),
        _drifted("observations that drift"),
        _drifted("a last episode that is cut to fit a full buffer", lengths=_FULL),
        _drifted("equal rewards", partial(_equal_rewards, CompletionMode.Truncated)),
        _drifted("equal rewards that an ending stops", partial(_equal_rewards, CompletionMode.Terminated)),
        _drifted("glitches of both signs in an observation and a reward", _glitches),
        _drifted("observations that jump up and down", _jump),
        _drifted("a NaN", _not_a_number),
    ],
    ppo={"LearningRatePolicy": 0.0001, "LearningRateCritic": 0.001, "PolicyBatchSize": 16},
)

_run(
    "baseline.decay",
    "fixed buffers and over 1,000 updates at a low rate, with a rate that decays and snapshots",
    [_Buffer(), _Buffer(_KEPT), _Buffer("the updates after the first 1,000")],
    ppo={
        "IterationsPerGather": 500,
        "LearningRatePolicy": 0.00001,
        "LearningRateCritic": 0.00002,
        "LearningRateDecay": 0.25,
        "PolicyBatchSize": 8,
        "SaveSnapshots": True,
    },
    cloning={"IterationNum": 1200, "LearningRate": 0.00003, "LearningRateDecay": 0.25, "SaveSnapshots": True},
    seconds=10,
)
