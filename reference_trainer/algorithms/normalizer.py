"""Keeping the statistics of PPO's observations and returns in step with what the games send.

New networks see each observation standardised by everything seen so far, so what they do moves a little
with the statistics. Networks that arrive trained must not be moved: the first gather's statistics are
taken out of their layers, and then stay. The critic's output is kept whenever the returns' scale moves.
"""

import logging
from collections.abc import Mapping
from functools import reduce

import numpy as np

from lakit.codec import FitError, PPOSettings
from lakit.codec.schemas import observations
from lakit.codec.wire import Floats
from lakit.reference_trainer.algorithms.learner import Learner
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.units import (
    Doubles,
    Moments,
    Scale,
    Units,
    is_identity,
    moments_of,
    pieces_of,
    running,
    scaled_output,
)

log = logging.getLogger("lakit.train")


class Normalizer:
    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._unfit: set[str] = set()
        self.recorded: Floats | None = None
        """Observations from demonstrations, which count together with each gather's own."""

    def follow(self, rollout: Rollout, settings: PPOSettings, *, arrived_trained: bool) -> None:
        """Take in a gather. A network whose learning rate is 0 is left alone."""
        # The critic steps the encoder too. Statistics do not move a trained policy, and shield it from that.
        encoder_rate = settings.learning_rate_policy or (arrived_trained and settings.learning_rate_critic)
        for what, rate, follow in (
            ("observations", encoder_rate, self._follow_observations),
            ("returns", settings.learning_rate_critic, self._follow_returns),
        ):
            if rate and what not in self._unfit:
                try:
                    follow(rollout, settings)
                except FitError as error:
                    self._unfit.add(what)
                    log.warning("the %s are not standardised: %s", what, error)

    def _follow_observations(self, rollout: Rollout, settings: PPOSettings) -> None:
        learner, units = self._learner, self._learner.units
        leaves, known = units.leaves["encoder"], units.scales.get("encoder", {})
        added = {
            index: Moments.none(leaf.columns.shape[1])
            for index, leaf in enumerate(leaves)
            if isinstance(leaf.node, observations.Continuous) and index not in known
        }
        seen = {index: scale.seen for index, scale in known.items() if scale.seen} | added
        if not seen:
            return
        rows = rollout.buffer.observations
        if self.recorded is not None:
            rows = np.concatenate([rows, self.recorded])
        found = {i: moments_of(pieces_of(leaves[i], rows), seen[i]) for i in sorted(seen)}
        scales = {i: running(seen[i].merged(part)) for i, part in self._of_all_ranks(found).items()}
        if added:
            scales |= self._adopt({index: scales[index] for index in added})
        learner.units = units.with_scales("encoder", dict(sorted({**known, **scales}.items())))
        rollout.standardize()

    def _adopt(self, scales: Mapping[int, Scale]) -> dict[int, Scale]:
        """Take first statistics out of the layers of leaves that are already trained, so they act as before.

        Returns the scales of those leaves, which no longer move.
        """
        learner = self._learner
        networks = learner.snapshots("policy", "encoder", "decoder")
        units = Units(learner.config, {"encoder": scales})
        layers = dict(
            zip(scales, (x for _, x, _ in units.layers("encoder", networks["encoder"])), strict=True)
        )
        if units.are_new(networks):
            return {}
        # An untouched layer beside trained ones belongs to an element that was added to the schema.
        trained = {index: x for index, x in layers.items() if not is_identity(x)}
        if not trained and "encoder" not in learner.units.scales:
            trained = layers
        fixed = {index: _fixed(scales[index], layer["Std"]) for index, layer in trained.items()}
        learner.load(Units(learner.config, {"encoder": fixed}).unfold({"encoder": networks["encoder"]}))
        return fixed

    def _follow_returns(self, rollout: Rollout, settings: PPOSettings) -> None:
        learner, units = self._learner, self._learner.units
        critic = learner.snapshots("critic")
        known = units.scales.get("critic", {}).get(0)
        if is_new := not known and units.are_new(critic):  # its random output would drown small rewards
            learner.load({"critic": scaled_output(critic["critic"], 0, 0)})
        seen = (known and known.seen) or Moments.none(1)
        _, returns = rollout.estimate_in_game_units(settings.discount_factor, settings.gae_lambda)
        moved = units.with_scales("critic", {0: running(seen.merged(moments_of([returns[:, None]], seen)))})
        if not is_new:
            learner.load(moved.unfold(units.fold(critic)))
        learner.units = moved

    def _of_all_ranks(self, own: Mapping[int, Moments]) -> dict[int, Moments]:
        """Merge each leaf's moments with those of the other ranks."""
        packed = [np.r_[moments] for moments in own.values()]
        ends = np.cumsum([len(part) for part in packed])
        everyones = self._learner.group.all_gather(np.concatenate(packed)).reshape(-1, ends[-1])
        return {
            index: reduce(Moments.merged, (Moments(row[0], *row[1:].reshape(2, -1)) for row in rows))
            for index, rows in zip(own, np.split(everyones, ends[:-1], 1), strict=True)
        }


def _fixed(scale: Scale, factors: Doubles) -> Scale:
    """Keep the wider deviation: a layer that divides by more than this gather's has seen a longer run."""
    return Scale(scale.mean, np.maximum(scale.std, 1 / np.where(factors == 0, np.inf, abs(factors))))
