"""Whether the engine could have produced given actions, modifiers and observations.

Each walk yields rules as (which rows break it, the node, what is wrong). Children are only
shown the rows in which they are present; an absent child's columns have to be zero.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lakit.codec import ActionSchema, ObservationSchema
from lakit.codec.schemas import actions, observations
from lakit.codec.text import printable
from lakit.engine.networks.forward import Rows
from lakit.engine.networks.sampling import as_rows, last_columns, masked, modifier_rows, unstacked


class _Rule(NamedTuple):
    broken: Rows
    """The numbers of the rows that break the rule."""
    path: str
    problem: str


def action_problem(schema: ActionSchema, taken: ArrayLike, modifiers: ArrayLike | None = None) -> str | None:
    """Why one of the actions cannot have been sampled under its modifier, or None if all can."""
    rows = as_rows(taken, schema.vector_size, "actions")
    rules = _action_rules(schema, rows, modifier_rows(schema, modifiers, len(rows)), np.arange(len(rows)), "")
    return _first(rules, "action")


def modifier_problem(schema: ActionSchema, modifiers: ArrayLike) -> str | None:
    """Why the engine cannot have written one of the modifiers, or None."""
    rows = as_rows(modifiers, schema.modifier_size, "modifiers")
    return _first(_modifier_rules(schema, rows, np.arange(len(rows)), ""), "modifier")


def observation_problem(schema: ObservationSchema, observed: ArrayLike) -> str | None:
    """Why the engine cannot have packed one of the observations, or None."""
    rows = as_rows(observed, schema.vector_size, "observations")
    return _first(_observation_rules(schema, rows, np.arange(len(rows)), ""), "observation")


def _first(rules: Iterator[_Rule], what: str) -> str | None:
    for broken, path, problem in rules:
        if len(broken):
            return printable(f"row {broken[0]}: {path.removeprefix('.') or f'the {what}'} {problem}")
    return None


def _finite(values: Rows, numbers: Rows, path: str) -> _Rule:
    return _Rule(numbers[~np.isfinite(values).all(axis=1)], path, "is not finite")


def _flags(flags: Rows, numbers: Rows, path: str, *, exclusive: bool = False) -> Iterator[_Rule]:
    yield _Rule(
        numbers[((flags != 0) & (flags != 1)).any(axis=1)], path, "has a flag that is neither 0 nor 1"
    )
    if exclusive and flags.shape[1]:
        yield _Rule(numbers[flags.sum(axis=1) != 1], path, "does not pick exactly one option")


def _unused(values: Rows, used: Rows, numbers: Rows, path: str) -> _Rule:
    return _Rule(numbers[((values != 0) & ~used).any(axis=1)], path, "is not zero where nothing is present")


def _action_rules(
    schema: ActionSchema, rows: Rows, modifiers: Rows, numbers: Rows, path: str
) -> Iterator[_Rule]:
    if not rows.size:
        return
    if isinstance(schema, actions.Array):
        copies = unstacked(rows, schema.num), unstacked(modifiers[:, 1:], schema.num)
        yield from _action_rules(schema.element, *copies, numbers.repeat(schema.num), f"{path}[]")
    if isinstance(schema, actions.Continuous):
        yield _finite(rows, numbers, path)
        moved = masked(schema, modifiers) & (rows != last_columns(modifiers, schema.num))
        yield _Rule(numbers[moved.any(axis=1)], path, "differs from the value that its modifier pins")
    used = np.zeros(rows.shape, bool)
    chosen = None
    if isinstance(schema, actions.Choice):
        chosen = last_columns(rows, schema.num) != 0
        last_columns(used, schema.num)[:] = True
        yield from _flags(last_columns(rows, schema.num), numbers, path, exclusive=schema.exclusive)
        yield _Rule(numbers[(chosen & masked(schema, modifiers)).any(axis=1)], path, "picks a masked option")
    for index, part in enumerate(actions.parts(schema)):
        live = slice(None) if chosen is None else chosen[:, index]
        used[live, part.action] = True
        inputs = rows[live, part.action], modifiers[live, part.modifier], numbers[live]
        yield from _action_rules(part.schema, *inputs, f"{path}.{part.name}" if part.name else path)
    if isinstance(schema, actions.Union):
        yield _unused(rows, used, numbers, path)


def _modifier_rules(schema: ActionSchema, rows: Rows, numbers: Rows, path: str) -> Iterator[_Rule]:
    count = schema.num if isinstance(schema, actions.Continuous | actions.Choice) else 0
    yield from _flags(rows[:, : 1 + count], numbers, path)
    yield _Rule(
        numbers[(rows[:, 0] == 0) & (rows != 0).any(axis=1)], path, "is not zero although its flag is 0"
    )
    if isinstance(schema, actions.Continuous):
        yield _finite(np.where(masked(schema, rows), last_columns(rows, count), 0), numbers, path)
    if isinstance(schema, actions.Choice) and schema.exclusive and count:
        yield _Rule(
            numbers[masked(schema, rows).all(axis=1)], path, "masks every option of an exclusive choice"
        )
    if isinstance(schema, actions.Array) and schema.num:
        copies = unstacked(rows[:, 1:], schema.num)
        yield from _modifier_rules(schema.element, copies, numbers.repeat(schema.num), f"{path}[]")
    for part in actions.parts(schema):
        place = f"{path}.{part.name}" if part.name else path
        yield from _modifier_rules(part.schema, rows[:, part.modifier], numbers, place)


def _observation_rules(schema: ObservationSchema, rows: Rows, numbers: Rows, path: str) -> Iterator[_Rule]:
    if not rows.size:
        return
    match schema:
        case observations.DiscreteExclusive() | observations.NamedDiscreteExclusive():
            yield from _flags(rows, numbers, path, exclusive=True)
        case observations.DiscreteInclusive() | observations.NamedDiscreteInclusive():
            yield from _flags(rows, numbers, path)
        case observations.Encoding():
            yield from _observation_rules(schema.element, rows, numbers, path)
        case observations.Array():
            copies = unstacked(rows, schema.num)
            yield from _observation_rules(schema.element, copies, numbers.repeat(schema.num), f"{path}[]")
        case observations.Set():
            flags = last_columns(rows, schema.max_num)
            yield from _flags(flags, numbers, path)
            yield _Rule(numbers[(np.diff(flags) > 0).any(axis=1)], path, "is not filled from the front")
            slots, owners = (
                unstacked(rows[:, : -schema.max_num], schema.max_num),
                numbers.repeat(schema.max_num),
            )
            live = flags.reshape(-1) != 0
            yield from _observation_rules(schema.element, slots[live], owners[live], f"{path}[]")
            yield _unused(slots, live[:, None], owners, path)
        case observations.And() | observations.OrExclusive() | observations.OrInclusive():
            shared = isinstance(schema, observations.OrExclusive)
            used = np.zeros(rows.shape, bool)
            flags = np.ones((len(rows), len(schema.elements)))
            if not isinstance(schema, observations.And):
                flags = last_columns(rows, len(schema.elements))
                last_columns(used, len(schema.elements))[:] = True
                yield from _flags(flags, numbers, path, exclusive=shared)
            start = 0
            for live, (name, child) in zip(flags.T != 0, schema.elements.items(), strict=True):
                columns = slice(start, start + child.vector_size)
                used[live, columns] = True
                yield from _observation_rules(child, rows[live, columns], numbers[live], f"{path}.{name}")
                start += 0 if shared else child.vector_size
            yield _unused(rows, used, numbers, path)
        case _:
            yield _finite(rows, numbers, path)
