"""Which way the networks move, and what the trainer saves. One quick script of these runs in every check.

The action has many values, and a coin decides for each whether it is rewarded for being high or low. The
change in the policy's output, projected on those signs and divided by its length, is its *lean*. A trainer
whose steps ignore the reward has a lean like a standard normal number, whatever its algorithm and step size.
One that follows the reward is soon above 5, and one that opposes it below −5, which chance gives less than
once in a million times.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lakit.codec import Experience, Method, ProtocolError, Snapshot, parse_snapshot
from lakit.codec.schemas import actions
from lakit.codec.snapshot.layers import structure_difference
from lakit.codec.text import counted
from lakit.conformance.cases.case import CLONING, PPO, Catalog, Setup, Turn
from lakit.conformance.cases.catalog.learning.tasks import (
    NETWORKS,
    Episode,
    learn_from,
    movement,
    play,
    states,
)
from lakit.conformance.judge.findings import Broken, Unsupported, breach
from lakit.conformance.judge.weights import misplaced_weights
from lakit.conformance.probe.base import Probe
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import sample_actions

catalog = Catalog()

Networks = Mapping[str, Snapshot]
Signs = Mapping[str, NDArray[np.float64]]
"""For each part of the action, 1 for each value that is rewarded for being high, and −1 for the others."""

_WIDTH = 64
_ACTION = actions.And(
    {
        "Continuous": actions.Continuous(_WIDTH),
        "DiscreteExclusive": actions.DiscreteExclusive(_WIDTH),
        "DiscreteInclusive": actions.DiscreteInclusive(_WIDTH),
    }
)
_PARTS = {part.name: part for part in actions.parts(_ACTION)}
_EPISODES = [Episode([0, 1] * 4)] * 128
_MEAN_REWARD = 2.0
_MOST_BUFFERS = 10
_LEANS, _SURELY_LEANS = 3.5, 5.0
_RUNAWAY = 5
"""How many times its first error a critic must be off by, after it has got worse with every buffer."""

_DISCLAIMER = "learns nothing by design"
"""A skeleton that only speaks the protocol prints this, so that its unchanged networks are no finding."""

_SAVING = {"SaveSnapshots": True, "IterationsPerSnapshot": 16}
# With no decay or penalty, only the reward moves a network.
_UNPENALISED = {"WeightDecay": 0, "ActionRegularizationWeight": 0}
_PPO_SETTINGS = {
    **_UNPENALISED,
    "LearningRatePolicy": 0.001,
    "LearningRateCritic": 0.003,
    "IterationsPerGather": 8,
    "PolicyBatchSize": 256,
    "CriticBatchSize": 128,
    "DiscountFactor": 0.1,
}
_SETUP = Setup(
    lambda release: (states(2), _ACTION),
    max_episodes=len(_EPISODES),
    max_steps=2048,
    recording=[len(episode.states) for episode in _EPISODES],
    settings={
        Method.PPO: {**_PPO_SETTINGS, **_SAVING},
        Method.CLONING: {**_UNPENALISED, **_SAVING, "BatchSize": 64},
    },
    networks=NETWORKS,
)


def _toss(rng: np.random.Generator) -> Signs:
    return {name: rng.permutation(np.resize([1.0, -1.0], _WIDTH)) for name in _PARTS}


def _rewarded(probe: Probe, signs: Signs) -> Experience:
    """Each part of the action adds the same variance to a step's reward."""
    experience = play(probe, _EPISODES)
    earned = [experience.actions[0][:, part.action] @ signs[name] for name, part in _PARTS.items()]
    spread = sum((part - part.mean()) / (part.std() or 1) for part in earned)
    experience.rewards[0][:, 0] = _MEAN_REWARD + spread / math.sqrt(len(earned))
    return experience


def _demonstrated(probe: Probe, signs: Signs) -> Experience:
    recording = play(probe, _EPISODES)
    expert = np.zeros((recording.step_count, _ACTION.distribution_size))
    for name, part in _PARTS.items():
        expert[:, part.distribution][:, :_WIDTH] = 2 * signs[name]
    return replace(recording, actions=(sample_actions(_ACTION, expert, None, probe.rng),))


def _output(networks: Networks, role: str = "policy") -> NDArray[np.float32]:
    """The policy's distribution, or the critic's value, on an episode's first step."""
    encoded = evaluate(networks["encoder"], [1, 0])
    output = evaluate(networks[role], np.pad(encoded, (0, networks[role].input_size - len(encoded))))
    return evaluate(networks["decoder"], output[: _ACTION.encoded_size]) if role == "policy" else output


def _leans(before: Networks, after: Networks, signs: Signs) -> dict[str, float]:
    """For each part of the action. Its first `_WIDTH` parameters are its means or its logits."""
    change, leans = _output(after).astype(np.float64) - _output(before), {}
    for name, part in _PARTS.items():
        own = change[part.distribution][:_WIDTH]
        own = own - own.mean()
        leans[name] = float(own @ signs[name] / (np.linalg.norm(own) or 1))
    return leans


def _pooled(leans: Sequence[float]) -> float:
    """Leans towards independent coins, as one."""
    return sum(leans) / math.sqrt(len(leans))


def _critic_error(networks: Networks) -> float:
    return abs(float(_output(networks, "critic")[0]) - _MEAN_REWARD)


def _answers(probe: Probe, signs: Signs) -> Iterator[Networks]:
    if probe.config.method is Method.PPO:
        for _ in range(_MOST_BUFFERS):
            learn_from(probe, _rewarded(probe, signs))
            yield probe.by_role
        return
    learn_from(probe, _demonstrated(probe, signs))
    yield probe.by_role
    while probe.await_answer():
        yield probe.by_role


@catalog.script(_SETUP, turn=Turn.ANY, methods=PPO + CLONING, known_task=True, seconds=1)
def first_steps(probe: Probe) -> None:
    signs = _toss(probe.rng)
    history: list[Networks] = [probe.by_role]
    for networks in _answers(probe, signs):
        history.append(networks)
        if wrong_way := _wrong_way(probe, history, signs):
            raise Broken(breach("LEARN-DIRECTION", "steps towards the reward", wrong_way))
        # A trainer may save only after it has answered, so it gets a second buffer in any case.
        if not (idle := _lack_of_progress(probe, history, signs)) and len(history) > 2:
            break
    probe.confirmed.add("LEARN-DIRECTION")
    _judge_saved_snapshots(probe, [probe.game.networks, *history])
    if idle:
        if not _moved(probe) and _has_said(probe, _DISCLAIMER):
            raise Unsupported(f'the trainer says that it "{_DISCLAIMER}"')
        probe.judge.record(breach("LEARN-PROGRESS", "networks that all learn", idle))
    probe.confirmed.add("LEARN-PROGRESS")
    if probe.launch.process and "LEARN-SNAPSHOTS" not in probe.confirmed:
        raise Unsupported("the trainer has saved no snapshot that is named after a role in its folder")


_COINS = "rewards, or an expert, that favour a random half of an action's values"
first_steps.case("learning.direction", "LEARN-DIRECTION", _COINS)
first_steps.case("learning.progress", "LEARN-PROGRESS", _COINS)
first_steps.case("learning.snapshots", "LEARN-SNAPSHOTS", "SaveSnapshots turned on", needs_process=True)


def _wrong_way(probe: Probe, history: Sequence[Networks], signs: Signs) -> str | None:
    when, leans = _when(probe, history), _leans(history[0], history[-1], signs)
    if opposed := [name for name, lean in leans.items() if lean < -_SURELY_LEANS]:
        return f"{when}, the {_praise(probe)} actions have become less likely ({', '.join(opposed)})"
    if _pooled(list(leans.values())) < -_SURELY_LEANS:
        return f"{when}, the {_praise(probe)} actions have become less likely"
    if "critic" in history[0] and len(history) > _MOST_BUFFERS // 2:
        errors = [_critic_error(networks) for networks in history]
        if all(a < b for a, b in itertools.pairwise(errors)) and errors[-1] > _RUNAWAY * _MEAN_REWARD:
            return f"{when}, the critic is {errors[-1]:.3g} from a return of about 2, and further each time"
    return None


def _lack_of_progress(probe: Probe, history: Sequence[Networks], signs: Signs) -> str | None:
    when, moved = _when(probe, history), _moved(probe)
    if not moved:
        return f"{when}, every network is unchanged"
    if still := [role for role in probe.config.roles if role not in moved]:
        return f"{when}, the {' and the '.join(still)} {'is' if len(still) == 1 else 'are'} unchanged"
    if flat := [name for name, lean in _leans(history[0], history[-1], signs).items() if not lean > _LEANS]:
        return f"{when}, the {_praise(probe)} actions have become no likelier ({', '.join(flat)})"
    if "critic" in moved and not (error := _critic_error(history[-1])) < _MEAN_REWARD / 2:
        return f"{when}, the critic is still {error:.3g} from a return of about 2"
    return None


def _has_said(probe: Probe, words: str) -> bool:
    process = probe.launch.process
    return process is not None and probe.wait_until(lambda: words in process.output_tail(), 0.5)


def _moved(probe: Probe) -> list[str]:
    return [role for role in probe.config.roles if movement(probe, role)]


def _when(probe: Probe, history: Sequence[Networks]) -> str:
    return "after " + counted(len(history) - 1, "buffer" if probe.config.method is Method.PPO else "set")


def _praise(probe: Probe) -> str:
    return "rewarded" if probe.config.method is Method.PPO else "recorded"


def _judge_saved_snapshots(probe: Probe, history: Sequence[Networks]) -> None:
    for path, role, network in saved_snapshots(probe.launch.temp_dir, probe.config.roles):
        probe.confirmed.add("LEARN-SNAPSHOTS")
        if problem := _not_the_network(network, role, history):
            probe.judge.record(breach("LEARN-SNAPSHOTS", f"the {role}", f"{path.name} {problem}"))


def saved_snapshots(folder: Path, roles: Sequence[str]) -> Iterator[tuple[Path, str, Snapshot]]:
    for path in sorted(folder.rglob("*.bin")):
        named = [role for role in roles if role in re.split("[^a-z]+", path.stem.lower())]
        try:
            if len(named) == 1:
                yield path, named[0], parse_snapshot(path.read_bytes())
        except (OSError, ProtocolError):
            continue  # it is being written, or is in a format of the trainer's own


def _not_the_network(saved: Snapshot, role: str, history: Sequence[Networks]) -> str | None:
    """A file is compared with every set, since which one it holds is the trainer's choice."""
    sent = history[0]
    if difference := structure_difference(sent[role], saved):
        others = [other for other in sent if not structure_difference(sent[other], saved)]
        return f"holds the {others[0]}" if others else f"holds another network: {difference}"
    if saved.compatibility_hash != sent[role].compatibility_hash:
        return "has another compatibility hash than the network that the game sent"
    for networks in history:
        if not structure_difference(networks[role], saved) and (
            how := misplaced_weights(saved, role, networks)
        ):
            return f"has {how}"
    return None


_LAG_BUFFERS = 16


@catalog.case(
    "learning.up-to-date",
    "LEARN-UP-TO-DATE",
    "buffers that each favour other values of the action, with one update for each",
    replace(_SETUP, settings={Method.PPO: {**_PPO_SETTINGS, "IterationsPerGather": 1}}),
    methods=PPO,
    learning=True,
    seconds=1,
)
def up_to_date(probe: Probe) -> None:
    """Each buffer has new signs, so a network's change shows which buffer it has been learnt from."""
    history, tosses = [probe.by_role], list[Signs]()

    def lean(role: str, lag: int) -> float:
        """Of this network's changes alone, towards the signs of the buffers `lag` before them."""
        changes = itertools.pairwise(history[lag:])
        leans = [
            own
            for (before, after), signs in zip(changes, tosses, strict=False)
            for own in _leans(before, {**before, role: after[role]}, signs).values()
        ]
        return _pooled(leans)

    for _ in range(_LAG_BUFFERS):
        tosses.append(_toss(probe.rng))
        learn_from(probe, _rewarded(probe, tosses[-1]))
        history.append(probe.by_role)
        if not (behind := [role for role in ("policy", "decoder") if not lean(role, 0) > _SURELY_LEANS]):
            return
    for role, lag in itertools.product(behind, (1, 2, 3)):
        if lean(role, lag) > 2 * _SURELY_LEANS:
            got = f"what a buffer teaches the {role} shows only in the answer to a later buffer"
            probe.judge.record(breach("LEARN-UP-TO-DATE", "networks that have learnt from the buffer", got))
            return
    if "policy" in behind:
        raise Unsupported("the policy has not followed the reward, so its age cannot be told")
