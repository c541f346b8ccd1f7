"""How the networks move: which way, how soon and how far. Only `first_steps` runs in every check.

Its action has many values, and a coin decides for each whether it is rewarded for being high or low. The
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

import numpy as np
from numpy.typing import NDArray

from lakit.codec import Experience, Method, ProtocolError, Snapshot, parse_snapshot
from lakit.codec.schemas import actions
from lakit.codec.snapshot.layers import structure_difference, walk_arrays
from lakit.codec.text import counted
from lakit.conformance.cases.case import CLONING, PPO, Catalog, Schemas, Setup, Turn
from lakit.conformance.cases.catalog.learning import tasks
from lakit.conformance.cases.catalog.learning.tasks import Episode, Networks, learn_from, play, submit
from lakit.conformance.judge.events import Reading
from lakit.conformance.judge.findings import Broken, Unsupported, breach
from lakit.conformance.judge.weights import misplaced_weights
from lakit.conformance.probe.base import Probe
from lakit.engine.networks.sampling import sample_actions

catalog = Catalog(option="learning", judges_learning=True, methods=PPO, seconds=1)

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
_ONE_BATCH = _EPISODES[:32]
"""As many steps as PolicyBatchSize, which is enough for a buffer that only leads to a snapshot."""
_MEAN_REWARD = 2.0
_MOST_BUFFERS = 10
_LEANS, _SURELY_LEANS = 3.5, 5.0
_RUNAWAY = 5
"""How many times its first error a critic must be off by, after it has got worse with every buffer."""

_UNCHANGED = "every network is unchanged"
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
    Schemas(tasks.states(2), _ACTION),
    max_episodes=len(_EPISODES),
    max_steps=2048,
    recording=[len(episode.states) for episode in _EPISODES],
    ppo={**_PPO_SETTINGS, **_SAVING},
    cloning={**_UNPENALISED, **_SAVING, "BatchSize": 64},
    networks=tasks.NETWORKS,
)


def _toss(rng: np.random.Generator) -> Signs:
    return {name: rng.permutation(np.resize([1.0, -1.0], _WIDTH)) for name in _PARTS}


def _rewarded(probe: Probe, signs: Signs, episodes: Sequence[Episode] = _EPISODES) -> Experience:
    """Each part of the action adds the same variance to a step's reward."""
    experience = play(probe, episodes)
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


def _leans(before: Networks, after: Networks, signs: Signs) -> dict[str, float]:
    """For each part of the action. Its first `_WIDTH` parameters are its means or its logits."""
    old, new = (tasks.distribution(networks, Episode([0])) for networks in (before, after))
    change, leans = new.astype(np.float64) - old, {}
    for name, part in _PARTS.items():
        own = change[part.distribution][:_WIDTH]
        own = own - own.mean()
        leans[name] = float(own @ signs[name] / (np.linalg.norm(own) or 1))
    return leans


def _pooled(leans: Sequence[float]) -> float:
    """Leans towards independent coins, as one."""
    return sum(leans) / math.sqrt(len(leans))


def _critic_error(networks: Networks) -> float:
    return abs(tasks.value(networks, 0) - _MEAN_REWARD)


@catalog.script(_SETUP, turn=Turn.ANY, methods=PPO + CLONING, option="")
def first_steps(probe: Probe) -> None:
    is_ppo, signs = probe.config.method is Method.PPO, _toss(probe.rng)
    unit, praise = ("buffer", "rewarded") if is_ppo else ("set", "recorded")
    history: list[Networks] = [probe.by_role]
    learn_from(probe, _rewarded(probe, signs) if is_ppo else _demonstrated(probe, signs))
    for count in itertools.count(1):
        history.append(probe.by_role)
        when, leans = f"after {counted(count, unit)}", _leans(history[0], history[-1], signs)
        if wrong_way := _wrong_way(history, leans, praise):
            raise Broken(breach("LEARN-DIRECTION", "steps towards the reward", f"{when}, {wrong_way}"))
        idle = _lack_of_progress(probe, leans, praise)
        # A trainer may save only after it has answered, so a second set is awaited in any case.
        if count > 1 and not idle:
            break
        if is_ppo and count < _MOST_BUFFERS:
            learn_from(probe, _rewarded(probe, signs, _EPISODES if idle else _ONE_BATCH))
        elif is_ppo or not probe.await_answer():
            break
    probe.confirmed.add("LEARN-DIRECTION")
    _judge_saved_snapshots(probe, [probe.game.networks, *history])
    if idle:
        if idle == _UNCHANGED and _has_said(probe, _DISCLAIMER):
            raise Unsupported(f'the trainer says that it "{_DISCLAIMER}"')
        probe.judge.record(breach("LEARN-PROGRESS", "networks that all learn", f"{when}, {idle}"))
    probe.confirmed.add("LEARN-PROGRESS")
    if probe.launch.process and "LEARN-SNAPSHOTS" not in probe.confirmed:
        raise Unsupported("the trainer has saved no snapshot that is named after a role in its folder")


_COINS = "rewards, or an expert, that favour a random half of an action's values"
first_steps.case("learning.direction", "LEARN-DIRECTION", _COINS)
first_steps.case("learning.progress", "LEARN-PROGRESS", _COINS)
first_steps.case("learning.snapshots", "LEARN-SNAPSHOTS", "SaveSnapshots turned on", needs_process=True)


def _wrong_way(history: Sequence[Networks], leans: Mapping[str, float], praise: str) -> str | None:
    if opposed := [name for name, lean in leans.items() if lean < -_SURELY_LEANS]:
        return f"the {praise} actions have become less likely ({', '.join(opposed)})"
    if _pooled(list(leans.values())) < -_SURELY_LEANS:
        return f"the {praise} actions have become less likely"
    if "critic" in history[0] and len(history) > _MOST_BUFFERS // 2:
        errors = [_critic_error(networks) for networks in history]
        if all(a < b for a, b in itertools.pairwise(errors)) and errors[-1] > _RUNAWAY * _MEAN_REWARD:
            return f"the critic is {errors[-1]:.3g} from a return of about 2, and further each time"
    return None


def _lack_of_progress(probe: Probe, leans: Mapping[str, float], praise: str) -> str | None:
    roles = probe.config.roles
    if still := [role for role in roles if not _movement(probe, role)]:
        some = f"the {' and the '.join(still)} {'is' if len(still) == 1 else 'are'} unchanged"
        return _UNCHANGED if len(still) == len(roles) else some
    if flat := [name for name, lean in leans.items() if not lean > _LEANS]:
        return f"the {praise} actions have become no likelier ({', '.join(flat)})"
    if "critic" in roles and not (error := _critic_error(probe.by_role)) < _MEAN_REWARD / 2:
        return f"the critic is still {error:.3g} from a return of about 2"
    return None


def _has_said(probe: Probe, words: str) -> bool:
    process = probe.launch.process
    return process is not None and probe.wait_until(lambda: words in process.output_tail(), 0.5)


def _movement(probe: Probe, role: str) -> float:
    """The largest change of a weight since the game sent it. It is infinite for a changed structure."""
    before, after = (
        np.concatenate([array.ravel() for _, array in walk_arrays(networks[role])])
        for networks in (probe.game.networks, probe.by_role)
    )
    return float(np.abs(after - before).max()) if before.shape == after.shape else np.inf


def _judge_saved_snapshots(probe: Probe, history: Sequence[Networks]) -> None:
    for name, role, network in saved_snapshots(probe):
        probe.confirmed.add("LEARN-SNAPSHOTS")
        if problem := _not_the_network(network, role, history):
            probe.judge.record(breach("LEARN-SNAPSHOTS", f"the {role}", f"{name} {problem}"))


def saved_snapshots(probe: Probe) -> Iterator[tuple[str, str, Snapshot]]:
    """The name, the role and the network of each snapshot in the trainer's folder that names one role."""
    for path in sorted(probe.launch.temp_dir.rglob("*.bin")):
        named = [role for role in probe.config.roles if role in re.split("[^a-z]+", path.stem.lower())]
        try:
            if len(named) == 1:
                yield path.name, named[0], parse_snapshot(path.read_bytes())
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
    alike = (networks for networks in history if not structure_difference(networks[role], saved))
    return next((f"has {how}" for each in alike if (how := misplaced_weights(saved, role, each))), None)


_LAG_BUFFERS = 16


@catalog.case(
    "learning.up-to-date",
    "LEARN-UP-TO-DATE",
    "buffers that each favour other values of the action, with one update for each",
    replace(_SETUP, ppo={**_PPO_SETTINGS, "IterationsPerGather": 1}),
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


_FEWEST_BUFFERS, _MOST_BUFFERS_TO_MOVE = 3, 30
_ROUNDING = 1e-6


def submit_frozen(probe: Probe, key: str, roles: Sequence[str]) -> None:
    """Has the judge check that these networks have not moved, with the rate `key` at 0."""
    moved = [
        Reading(f"the largest change in the {r}", _movement(probe, r), "0", high=_ROUNDING) for r in roles
    ]
    submit(probe, "LEARN-RATE", moved, f"with {key} at 0")


def _await_movement(probe: Probe, requirement: str, role: str, when: str) -> None:
    for sent in range(1, _MOST_BUFFERS_TO_MOVE + 1):
        learn_from(probe, probe.buffer())
        moved = Reading(f"the largest change in the {role}", _movement(probe, role), "above 0", low=_ROUNDING)
        if sent >= _FEWEST_BUFFERS and moved.is_right:
            break
    submit(probe, requirement, [moved], f"after {sent} buffers with {when}")


def _rate_at_zero(id: str, key: str, frozen: Sequence[str], moving: str) -> None:
    """Both rates reach the encoder in the stock trainer, but a trainer may leave it to either."""
    rates = {"LearningRatePolicy": 0.01, "LearningRateCritic": 0.01, key: 0}

    @catalog.case(id, "LEARN-RATE", f"buffers with {key} at 0", Setup(ppo=rates))
    def run(probe: Probe) -> None:
        _await_movement(probe, "LEARN-RATE", moving, f"only {key} at 0")
        submit_frozen(probe, key, frozen)


_rate_at_zero("learning.policy-rate", "LearningRatePolicy", frozen=["policy", "decoder"], moving="critic")
_rate_at_zero("learning.critic-rate", "LearningRateCritic", frozen=["critic"], moving="policy")


@catalog.case(
    "learning.decoder",
    "LEARN-DECODER",
    "an action with an Encoding, whose layers are in the decoder, and no weight decay",
    Setup(
        Schemas(tasks.states(3), actions.Encoding(actions.DiscreteExclusive(3), encoding_size=8)),
        ppo={"LearningRatePolicy": 0.01, "WeightDecay": 0},
    ),
)
def decoder(probe: Probe) -> None:
    _await_movement(probe, "LEARN-DECODER", "decoder", "LearningRatePolicy at 0.01")


_OPTIONS, _STEPS = 4, 256
_CLIP, _UPDATES = 0.05, 256
_LARGEST_RATIO = 2.2
"""Far above the clip, because an optimiser's momentum carries on after the gradient has stopped."""
_CLIPPED = {
    "EpsilonClip": _CLIP,
    "IterationsPerGather": _UPDATES,
    "LearningRatePolicy": 0.001,
    "LearningRateCritic": 0,  # or it would move the policy through the encoder
    "ActionRegularizationWeight": 0,
    "PolicyBatchSize": 128,
    "PolicyWindow": 1,
}


@catalog.case(
    "learning.clip",
    "LEARN-CLIP",
    f"one rewarded option of {_OPTIONS}, with {_UPDATES} updates for each buffer and EpsilonClip {_CLIP}",
    Setup(
        Schemas(tasks.states(2), actions.DiscreteExclusive(_OPTIONS)),
        memory=0,
        max_episodes=_STEPS,
        max_steps=2 * _STEPS,
        ppo=_CLIPPED,
        networks=tasks.NETWORKS,
        adjust=tasks.with_plain_policy,
    ),
    seconds=3,
)
def clip(probe: Probe) -> None:
    """A trainer may spend its first buffers on the critic, so this waits for one that moves the policy."""
    probe.thresholds.answer_s *= 4
    episode = Episode([1])

    def chance() -> float:
        logits = tasks.distribution(probe.by_role, episode).astype(np.float64)
        return float(np.exp(logits[0] - np.logaddexp.reduce(logits)))

    for _ in range(_FEWEST_BUFFERS):
        before, experience = chance(), play(probe, [episode] * _STEPS)
        experience.rewards[0][:, 0] = np.where(experience.actions[0][:, 0], 5, -5)
        learn_from(probe, experience)
        if (ratio := chance() / before) > 1 + _CLIP / 2:
            what = "the factor on the chance of the rewarded option"
            reading = Reading(what, ratio, f"near {1 + _CLIP:g}", high=_LARGEST_RATIO)
            probe.evidence.append(f"{what} was {ratio:.2f}")
            submit(probe, "LEARN-CLIP", [reading], f"after one buffer with EpsilonClip at {_CLIP}")
            return
    raise Unsupported("the policy has not followed the reward, so no limit on its steps can be seen")
