"""Drawing what a game produces: actions as the engine samples them, and random observations and modifiers.

spec/distributions.md has the rules for actions, and spec/flow-matching.md those for flow matching.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lakit.codec import ActionSchema, ObservationSchema, Snapshot
from lakit.codec.schemas import actions, observations
from lakit.engine.networks.forward import Rows, evaluate

LARGEST_LOG_STD = 10.0


def as_rows(values: ArrayLike, width: int, what: str, count: int | None = None) -> Rows:
    rows = np.asarray(values)
    if rows.ndim != 2 or rows.shape[1] != width or count not in (None, len(rows)):
        raise ValueError(
            f"the {what} need the shape ({'rows' if count is None else count}, {width}), not {rows.shape}"
        )
    return rows


def modifier_rows(schema: ActionSchema, modifiers: ArrayLike | None, count: int) -> Rows:
    """The modifiers as rows. None gives zeros, which modify nothing."""
    if modifiers is None:
        return np.broadcast_to(np.float32(0), (count, schema.modifier_size))
    return as_rows(modifiers, schema.modifier_size, "modifiers", count)


def masked(schema: actions.Continuous | actions.Choice, modifiers: Rows) -> Rows:
    """Which entries are forbidden or pinned. Only the node's own flag decides whether its masks count."""
    result: Rows = (modifiers[:, 1 : 1 + schema.num] == 1) & (modifiers[:, :1] != 0)
    return result


def last_columns(rows: Rows, count: int) -> Rows:
    return rows[:, rows.shape[1] - count :]


def unstacked(rows: Rows, copies: int) -> Rows:
    """Splits each row into `copies` equal pieces, and makes each piece a row."""
    return rows.reshape(len(rows) * copies, rows.shape[1] // copies)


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
    """Which options are on. Logistic noise samples each sigmoid, and Gumbel noise samples the softmax."""
    scores = logits.astype(np.float64)
    if not schema.exclusive:
        on: Rows = (scores + rng.logistic(0, noise, scores.shape) > 0) & ~forbidden
        return on
    scores[forbidden] = -np.inf
    scores -= scores.max(axis=1, keepdims=True)  # or huge equal logits would swallow the noise
    best = (scores + rng.gumbel(0, noise, scores.shape)).argmax(axis=1)
    one_hot: Rows = best[:, None] == np.arange(schema.num)
    return one_hot


def sample_flow(
    networks: Mapping[str, Snapshot], observations: ArrayLike, rng: np.random.Generator, steps: int = 8
) -> NDArray[np.float32]:
    """The decoder's output for each row: a chunk of actions, laid out as `chunk_columns` says.

    `networks` go by role. `steps` is the game's own setting, which no trainer is told.
    """
    encoded = evaluate(networks["encoder"], observations)
    latents = rng.standard_normal((len(encoded), networks["denoiser"].output_size), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(steps):
            time = np.full((len(encoded), 1), step / steps, np.float32)
            latents += evaluate(networks["denoiser"], np.hstack([encoded, latents, time])) / steps
    return evaluate(networks["decoder"], latents)


_CHANCE_OF_MODIFIER = 0.8
_CHANCE_OF_MASK = 0.3


def random_observations(
    schema: ObservationSchema, rows: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Standard normal values, proper one-hots and flags, and zeros wherever a child is absent."""
    result = np.zeros((rows, schema.vector_size), np.float32)
    if not result.size:
        return result
    match schema:
        case observations.DiscreteExclusive() | observations.NamedDiscreteExclusive():
            result[:] = _one_hot(rows, schema.num, rng)
        case observations.DiscreteInclusive() | observations.NamedDiscreteInclusive():
            result[:] = rng.random(result.shape) < 0.5
        case observations.Sparse() | observations.NamedSparse():
            result[:] = np.where(rng.random(result.shape) < 0.3, rng.standard_normal(result.shape), 0)
        case observations.And() | observations.OrExclusive() | observations.OrInclusive():
            _fill_children(schema, result, rng)
        case observations.Array():
            result[:] = random_observations(schema.element, rows * schema.num, rng).reshape(result.shape)
        case observations.Set():
            present = np.arange(schema.max_num) < rng.integers(schema.max_num + 1, size=(rows, 1))
            slots = np.zeros((rows, schema.max_num, schema.element.vector_size), np.float32)
            slots[present] = random_observations(schema.element, int(present.sum()), rng)
            result[:] = np.hstack([slots.reshape(rows, schema.vector_size - schema.max_num), present])
        case observations.Encoding() | observations.Conv1d() | observations.Conv2d() if (
            schema.element.vector_size == schema.vector_size
        ):
            return random_observations(schema.element, rows, rng)
        case _:
            rng.standard_normal(dtype=np.float32, out=result)
    return result


def random_modifiers(schema: ActionSchema, rows: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Modifiers that the engine would accept: an exclusive choice always keeps an option."""
    result = np.zeros((rows, schema.modifier_size), np.float32)
    if isinstance(schema, actions.Null) or not rows:
        return result
    result[:, 0] = 1
    if isinstance(schema, actions.Continuous | actions.Choice) and schema.num:
        masks = rng.random((rows, schema.num)) < _CHANCE_OF_MASK
        if isinstance(schema, actions.Continuous):
            last_columns(result, schema.num)[:] = rng.standard_normal(masks.shape)
        elif schema.exclusive:
            masks &= ~_one_hot(rows, schema.num, rng)
        result[:, 1 : 1 + schema.num] = masks
    if isinstance(schema, actions.Array):
        copies = random_modifiers(schema.element, rows * schema.num, rng)
        result[:, 1:] = copies.reshape(rows, schema.modifier_size - 1)
    for part in actions.parts(schema):
        result[:, part.modifier] = random_modifiers(part.schema, rows, rng)
    result[rng.random(rows) >= _CHANCE_OF_MODIFIER] = 0
    return result


def _fill_children(
    schema: observations.And | observations.OrExclusive | observations.OrInclusive,
    result: Rows,
    rng: np.random.Generator,
) -> None:
    shape = len(result), len(schema.elements)
    shared = isinstance(schema, observations.OrExclusive)
    if isinstance(schema, observations.And):
        present = np.ones(shape, bool)
    else:
        present = _one_hot(*shape, rng) if shared else rng.random(shape) < 0.5
        last_columns(result, shape[1])[:] = present
    start = 0
    for live, child in zip(present.T, schema.elements.values(), strict=True):
        result[live, start : start + child.vector_size] = random_observations(child, int(live.sum()), rng)
        start += 0 if shared else child.vector_size


def _one_hot(rows: int, count: int, rng: np.random.Generator) -> Rows:
    result: Rows = rng.integers(count, size=(rows, 1)) == np.arange(count)
    return result
