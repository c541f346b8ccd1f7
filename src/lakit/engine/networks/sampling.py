"""Drawing actions as the engine does. spec/distributions.md has the rules."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lakit.codec.schemas import ActionSchema, actions
from lakit.engine.networks.rows import (
    LARGEST_LOG_STD,
    Rows,
    as_rows,
    last_columns,
    masked,
    modifier_rows,
    unstacked,
)

_NO_NOISE_BELOW = 1e-8


def sample_actions(
    schema: ActionSchema,
    distribution: ArrayLike,
    modifiers: ArrayLike | None,
    rng: np.random.Generator,
    noise_scale: float = 1.0,
) -> NDArray[np.float32]:
    """One action for each row of the decoder's output. A `noise_scale` of 0 gives the likeliest."""
    rows = as_rows(distribution, schema.distribution_size, "distribution parameters")
    noise = noise_scale if noise_scale >= _NO_NOISE_BELOW else 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        return _sample(schema, rows, modifier_rows(schema, modifiers, len(rows)), rng, noise)


def _sample(
    schema: ActionSchema, rows: Rows, modifiers: Rows, rng: np.random.Generator, noise: float
) -> Rows:
    result = np.zeros((len(rows), schema.vector_size), np.float32)
    if not result.size:
        return result
    if isinstance(schema, actions.Array):
        copies = unstacked(rows, schema.num), unstacked(modifiers[:, 1:], schema.num)
        return _sample(schema.element, *copies, rng, noise).reshape(result.shape)
    if isinstance(schema, actions.Continuous):
        values, log_stds = np.hsplit(rows, 2)
        if noise:
            values = values + noise * np.exp(np.minimum(log_stds, LARGEST_LOG_STD)) * rng.standard_normal(
                values.shape
            )
        result[:] = np.where(masked(schema, modifiers), last_columns(modifiers, schema.num), values)
    chosen = None
    if isinstance(schema, actions.Choice):
        chosen = _choose(schema, last_columns(rows, schema.num), masked(schema, modifiers), rng, noise)
        last_columns(result, schema.num)[:] = chosen
    for index, part in enumerate(actions.parts(schema)):
        live = slice(None) if chosen is None else chosen[:, index]
        inputs = rows[live, part.distribution], modifiers[live, part.modifier]
        result[live, part.action] = _sample(part.schema, *inputs, rng, noise)
    return result


def _choose(
    schema: actions.Choice, logits: Rows, forbidden: Rows, rng: np.random.Generator, noise: float
) -> Rows:
    """Logistic noise passes 0 with the sigmoid's odds, and Gumbel noise is largest with the softmax's."""
    scores = logits.astype(np.float64)
    if not schema.exclusive:
        on: Rows = (scores + rng.logistic(0, noise, scores.shape) > 0) & ~forbidden
        return on
    scores[forbidden] = -np.inf
    scores -= scores.max(axis=1, keepdims=True)  # or huge equal logits would swallow the noise
    best = (scores + rng.gumbel(0, noise, scores.shape)).argmax(axis=1)
    one_hot: Rows = best[:, None] == np.arange(schema.num)
    return one_hot
