"""Random observations and modifiers of the kind that a game can produce."""

import numpy as np
from numpy.typing import NDArray

from lakit.codec.schemas import ActionSchema, ObservationSchema, actions, observations
from lakit.engine.networks.rows import Rows, last_columns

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
