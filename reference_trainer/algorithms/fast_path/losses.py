"""The two losses of `FastPPO` with their gradients written out, in numpy.

A step has so few rows that starting a torch operation costs more than its arithmetic, and autograd adds
further operations for each. These losses apply only to actions without unions or modifiers, and must equal
`FastPPO.critic_loss` and `FastPPO.policy_terms`. Rows are the last axis of every array here.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lakit.codec import ActionSchema, PPOSettings
from lakit.codec.schemas import actions
from lakit.codec.schemas.elements import leaves_of
from lakit.reference_trainer.algorithms.agent import Agent, Heartbeat, Sums
from lakit.reference_trainer.algorithms.batches import Block
from lakit.reference_trainer.algorithms.fast_path.agent import FastAgent, rows_of
from lakit.reference_trainer.algorithms.fast_path.layers import run_by_hand
from lakit.reference_trainer.algorithms.ppo import (
    DISTANCE,
    LARGEST_KL_LOG_RATIO,
    LARGEST_LOG_RATIO,
    clip_range,
)
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.networks import distributions as limits

Array = NDArray[Any]
Terms = tuple[dict[str, Array], Array]
"""Each row's value under each tag, and the gradient of its loss with respect to the networks' output."""


class Losses(NamedTuple):
    rollout: Rollout
    settings: PPOSettings
    zero_value: float
    """The critic's standardised output for a return of 0."""
    heartbeat: Heartbeat

    @staticmethod
    def apply_to(agent: Agent, rollout: Rollout) -> bool:
        if not (isinstance(agent, FastAgent) and agent.has_fast_policy and agent.schema.vector_size):
            return False
        has_union = any(isinstance(leaf.node, actions.Union) for leaf in leaves_of(agent.schema))
        return not (has_union or rollout.buffer.modifiers.any())

    def accumulate(self, name: str, divisor: float, agent: Agent, blocks: Sequence[Block]) -> Sums:
        """Add the gradients of the loss called `name`, "critic" or "policy", to the agent's own."""
        assert isinstance(agent, FastAgent)
        steps, sums = self.rollout.steps, []
        # What is not finite shows in the sums, and is rolled back.
        with torch.inference_mode(), np.errstate(all="ignore"):
            for block in blocks:
                self.heartbeat()
                rows, weights = block.rows, (block.counts / divisor).astype(np.float32)
                if name == "critic":
                    output, backward = run_by_hand(*agent.critic_on(steps.observations, steps.memories, rows))
                    terms, gradient = self._critic_terms(rows, output.numpy()[:, 0])
                else:
                    memory = rows_of(steps.memories, rows[: block.live[0]])
                    stack, inputs = agent.policy_on(steps.observations, rows, block.live, memory)
                    output, backward = run_by_hand(stack, inputs)
                    terms, gradient = self._policy_terms(rows, agent.schema, output.numpy().T.copy())
                sums.append((np.array([*terms.values(), np.ones_like(weights)]) * weights).sum(1))
                backward(torch.from_numpy((gradient * weights).T.astype(np.float32, order="C")))
        return Sums(list(terms), torch.from_numpy(sum(sums[1:], sums[0])))

    def _critic_terms(self, rows: Array, values: Array) -> Terms:
        cost = self.settings.return_regularization_weight
        errors, sizes = values - self.rollout.returns.numpy()[rows], values - self.zero_value
        terms = {"loss/critic_ret": errors * errors, "loss/critic_reg": cost * abs(sizes)}
        return terms, (2 * errors + cost * np.sign(sizes))[None]

    def _policy_terms(self, rows: Array, schema: ActionSchema, parameters: Array) -> Terms:
        rollout, settings = self.rollout, self.settings
        scores = _scores(schema, parameters, rollout.steps.actions.numpy().take(rows, 0).T)
        advantages = rollout.advantages.numpy()[rows]
        is_used = True if rollout.ignored is None else ~rollout.ignored.numpy()[rows]
        log_ratio = np.where(is_used, scores.log_prob - rollout.old_log_probs.numpy()[rows], 0)
        learnt = log_ratio if rollout.restart is None else log_ratio - rollout.restart.numpy()[rows]

        low, high = clip_range(settings.epsilon_clip)
        clipped = _clamp(log_ratio, low, high)
        lesser = np.where(advantages * (log_ratio - clipped) > 0, clipped, log_ratio)
        lesser = np.minimum(lesser, LARGEST_LOG_RATIO)
        surrogate = -settings.action_surrogate_weight * advantages * np.exp(lesser)
        gradient = np.where((lesser == log_ratio) & is_used, surrogate, 0) * scores.log_prob_gradient
        gradient += settings.action_regularization_weight * np.sign(parameters)
        gradient -= settings.action_entropy_weight * scores.entropy_gradient
        divergence = _kl_divergence(learnt)
        terms = {
            "loss/policy_surr": surrogate,
            "loss/policy_ent": -settings.action_entropy_weight * scores.entropy,
            "loss/policy_reg": settings.action_regularization_weight * abs(parameters).sum(0),
            "policy/kl": divergence,
            "policy/clip_fraction": (learnt < low) | (learnt > high),
            "policy/entropy": scores.entropy,
            DISTANCE: divergence if learnt is log_ratio else _kl_divergence(log_ratio),
        }
        return terms, gradient


def _clamp(values: Array, low: Array | float, high: Array | float) -> Array:
    """`np.clip` takes longer to check its arguments."""
    return np.minimum(np.maximum(values, low), high)


def _kl_divergence(log_ratio: Array) -> Array:
    bounded = _clamp(log_ratio, -LARGEST_KL_LOG_RATIO, LARGEST_KL_LOG_RATIO)
    return np.expm1(bounded) - bounded


class _Scores(NamedTuple):
    """What `ActionDistribution` gives for each row, and its gradients with respect to the parameters."""

    log_prob: Array
    entropy: Array
    log_prob_gradient: Array
    entropy_gradient: Array


def _scores(node: ActionSchema, parameters: Array, taken: Array) -> _Scores:
    """The first axis of `parameters` and `taken` is the node's columns."""
    match node:
        case actions.Continuous():
            return _normal(parameters[: node.num], parameters[node.num :], taken)
        case actions.Choice():
            return (_exclusive if node.exclusive else _inclusive)(parameters, taken != 0)
        case actions.Array():
            stacked = (x.reshape(node.num, -1, *x.shape[1:]).swapaxes(0, 1) for x in (parameters, taken))
            log_prob, entropy, *gradients = _scores(node.element, *stacked)
            unstacked = (x.swapaxes(0, 1).reshape(parameters.shape) for x in gradients)
            return _Scores(log_prob.sum(0), entropy.sum(0), *unstacked)
    parts = [part for part in actions.parts(node) if part.schema.vector_size]
    children = [_scores(part.schema, parameters[part.distribution], taken[part.action]) for part in parts]
    log_probs, entropies, *pieces = zip(*children, strict=True)
    return _Scores(np.add.reduce(log_probs), np.add.reduce(entropies), *map(np.concatenate, pieces))


def _normal(means: Array, raw_log_stds: Array, taken: Array) -> _Scores:
    log_stds = np.minimum(raw_log_stds, limits.LARGEST_LOG_STD)
    precision = np.exp(-np.maximum(log_stds, limits.SMALLEST_LOG_STD))
    reach = np.minimum(np.float32(limits.LARGEST_GRADIENT) / precision, np.float32(limits.LARGEST_DISTANCE))
    raw_distance = (taken - means) * precision
    distance = _clamp(raw_distance, -reach, reach)
    square, is_free = distance * distance, (raw_log_stds == log_stds).astype(np.float32)
    of_means = distance * precision * (distance == raw_distance)
    of_log_stds = (square * (log_stds >= limits.SMALLEST_LOG_STD) - 1) * is_free
    widths = log_stds + limits.HALF_LOG_TAU
    return _Scores(
        (-0.5 * square - widths).sum(0),
        (widths + 0.5).sum(0),
        np.concatenate([of_means, of_log_stds]),
        np.concatenate([np.zeros_like(is_free), is_free]),
    )


def _exclusive(logits: Array, is_on: Array) -> _Scores:
    shifted = np.maximum(logits - logits.max(0), np.float32(limits.SMALLEST_LOG_PROB))
    logs = shifted - np.log(np.exp(shifted).sum(0))
    chances = np.exp(logs)
    entropy = -(chances * logs).sum(0)
    gradient = is_on - chances * is_on.sum(0, np.float32)
    return _Scores((logs * is_on).sum(0), entropy, gradient, -chances * (logs + entropy))


def _inclusive(logits: Array, is_on: Array) -> _Scores:
    """Each option is an exclusive choice between on, with its logit, and off, with 0."""
    pairs = np.stack([logits, np.zeros_like(logits)]), np.stack([is_on, ~is_on])
    log_prob, entropy, *gradients = _exclusive(*pairs)
    return _Scores(log_prob.sum(0), entropy.sum(0), *(gradient[0] for gradient in gradients))
