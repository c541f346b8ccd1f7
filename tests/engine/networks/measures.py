"""Log-probability, entropy and regularisation, one float64 for each row. See spec/distributions.md."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lakit.codec import ActionSchema
from lakit.codec.schemas import actions
from lakit.engine.networks.forward import Rows
from lakit.engine.networks.sampling import (
    LARGEST_LOG_STD,
    as_rows,
    last_columns,
    masked,
    modifier_rows,
    unstacked,
)

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


def log_prob(
    schema: ActionSchema, distribution: ArrayLike, taken: ArrayLike, modifiers: ArrayLike | None = None
) -> NDArray[np.float64]:
    """The log-probability with which the engine draws each of the actions `taken`."""
    rows = _parameters(schema, distribution)
    values = as_rows(taken, schema.vector_size, "actions", len(rows))
    with np.errstate(all="ignore"):
        return _log_prob(schema, rows, values, modifier_rows(schema, modifiers, len(rows)))


def entropy(
    schema: ActionSchema, distribution: ArrayLike, modifiers: ArrayLike | None = None, *, exact: bool = False
) -> NDArray[np.float64]:
    """The stock trainer's entropy bonus, or with `exact` the true entropy. They differ inside unions."""
    rows = _parameters(schema, distribution)
    with np.errstate(all="ignore"):
        return _entropy(schema, rows, modifier_rows(schema, modifiers, len(rows)), exact)


def regularization(schema: ActionSchema, distribution: ArrayLike) -> NDArray[np.float64]:
    total: Rows = np.abs(_parameters(schema, distribution)).sum(axis=1)
    return total


def _parameters(schema: ActionSchema, distribution: ArrayLike) -> Rows:
    return as_rows(distribution, schema.distribution_size, "distribution parameters").astype(np.float64)


def _log_prob(schema: ActionSchema, rows: Rows, taken: Rows, modifiers: Rows) -> Rows:
    total = np.zeros(len(rows))
    if not rows.size:
        return total
    if isinstance(schema, actions.Array):
        copies = [unstacked(vectors, schema.num) for vectors in (rows, taken, modifiers[:, 1:])]
        total += _log_prob(schema.element, *copies).reshape(len(rows), schema.num).sum(axis=1)
    if isinstance(schema, actions.Continuous):
        means, log_stds = _normal(rows)
        distance = np.where(taken == means, 0, (taken - means) * np.exp(-log_stds))
        total += np.sum(
            -0.5 * distance**2 - log_stds - _HALF_LOG_TAU, axis=1, where=~masked(schema, modifiers)
        )
    chosen = None
    if isinstance(schema, actions.Choice):
        chosen = last_columns(taken, schema.num) != 0
        allowed, on, off = _choice(schema, rows, modifiers)
        total += np.where(chosen, on, off).sum(axis=1, where=allowed)
    for index, part in enumerate(actions.parts(schema)):
        live = slice(None) if chosen is None else chosen[:, index]
        total[live] += _log_prob(
            part.schema,
            rows[live, part.distribution],
            taken[live, part.action],
            modifiers[live, part.modifier],
        )
    return total


def _entropy(schema: ActionSchema, rows: Rows, modifiers: Rows, exact: bool) -> Rows:
    total = np.zeros(len(rows))
    if not rows.size:
        return total
    if isinstance(schema, actions.Array):
        copies = unstacked(rows, schema.num), unstacked(modifiers[:, 1:], schema.num)
        total += _entropy(schema.element, *copies, exact).reshape(len(rows), schema.num).sum(axis=1)
    if isinstance(schema, actions.Continuous):
        total += np.sum(0.5 + _HALF_LOG_TAU + _normal(rows)[1], axis=1, where=~masked(schema, modifiers))
    weights = None
    if isinstance(schema, actions.Choice):
        allowed, on, off = _choice(schema, rows, modifiers)
        total -= np.sum(np.exp(on) * on + np.exp(off) * off, axis=1, where=allowed)
        weights = np.where(allowed, np.exp(on) if exact else 1.0, 0.0)
    for index, part in enumerate(actions.parts(schema)):
        child = _entropy(part.schema, rows[:, part.distribution], modifiers[:, part.modifier], exact)
        total += child if weights is None else np.where(weights[:, index] != 0, weights[:, index] * child, 0)
    return total


def _normal(rows: Rows) -> tuple[Any, Any]:
    means, log_stds = np.hsplit(rows, 2)
    return means, np.minimum(log_stds, LARGEST_LOG_STD)


def _choice(schema: actions.Choice, rows: Rows, modifiers: Rows) -> tuple[Rows, Rows, Rows]:
    """Which options are allowed, and what each adds to the log-probability when it is on and when off."""
    logits, allowed = last_columns(rows, schema.num), ~masked(schema, modifiers)
    if not schema.exclusive:
        return allowed, -np.logaddexp(0, -logits), -np.logaddexp(0, logits)
    shifted = logits - logits.max(axis=1, keepdims=True, where=allowed, initial=-np.inf)
    on = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True, where=allowed))
    return allowed, on, np.zeros_like(on)
