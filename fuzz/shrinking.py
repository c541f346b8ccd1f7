"""Makes a failing conversation plainer, in a bounded time.

Hypothesis's own shrinker tries hundreds of examples one after another, and here each is a launch and may be
a hang. This one knows what a conversation is made of, tries the boldest cuts first, and several at once.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lakit.codec.schemas.nodes import children_of
from lakit.fuzz.conversation import PLAIN_LENGTH, Conversation
from lakit.fuzz.traits import LENGTH_TRAITS, Trait, families, nodes_of, traits
from lakit.spec import Level, requirements

_PLAIN_SCHEMAS = (Conversation().observation, Conversation().action)
_Edits = Iterator[Conversation | None]


def shrink(
    conversation: Conversation,
    first_failing: Callable[[Iterator[Conversation]], Conversation | None],
    *,
    until: float,
) -> tuple[Conversation, bool]:
    """The plainest conversation that fails, and whether that was reached before the time `until`.

    `first_failing` tries candidates in order. `until` is a `time.monotonic()`.
    """
    passed: list[Conversation] = []
    offered: list[Conversation] = []

    def candidates(c: Conversation) -> Iterator[Conversation]:
        for candidate in itertools.takewhile(lambda _: time.monotonic() < until, _simpler(c)):
            if candidate not in passed and candidate not in offered:
                offered.append(candidate)
                yield candidate

    while failing := first_failing(candidates(conversation)):
        passed += offered[: offered.index(failing)]  # the later ones may not have been run to their end
        conversation = failing
        offered.clear()
    return conversation, time.monotonic() < until


def optional_requirements(conversation: Conversation) -> list[str]:
    """The SHOULDs that ask a trainer to cope with traits of this conversation."""
    cited = (trait.requirement for trait in traits(conversation) if trait.requirement)
    return [requirement for requirement in cited if requirements()[requirement].level is not Level.MUST]


def without(conversation: Conversation, unwanted: Sequence[Trait]) -> Conversation:
    for trait in unwanted:
        conversation = trait.remove(conversation) or conversation
    return conversation


def without_optional_input(conversation: Conversation) -> Conversation:
    optional = optional_requirements(conversation)
    return without(conversation, [trait for trait in traits(conversation) if trait.requirement in optional])


def _simpler(c: Conversation) -> Iterator[Conversation]:
    cost, optional = _cost(c), set(optional_requirements(c))
    for edits in (_fewer_buffers, _fewer_traits, _plainer_episodes, _plainer_values):
        for candidate in edits(c):
            # An edit must not bring in optional input, on which a sound trainer may fail.
            if candidate and _cost(candidate) < cost and set(optional_requirements(candidate)) <= optional:
                yield candidate


def _cost(c: Conversation) -> tuple[int, ...]:
    lengths = [length for buffer in c.buffers for length in buffer.lengths]
    nodes = nodes_of(c.observation) + nodes_of(c.action)
    return (
        len(traits(c)),
        len(c.buffers),
        len(lengths),
        sum(length != PLAIN_LENGTH for length in lengths),
        sum(lengths),
        len(nodes),
        c.observation.vector_size + c.action.vector_size + c.memory,
        sum(name != role for name, role in zip(c.names, c.role_names, strict=False)),
        c.max_episodes + c.max_steps,
    )


def _chunks(items: Sequence[object]) -> Iterator[tuple[int, int]]:
    """The whole, then halves, then quarters, down to single items."""
    size = len(items)
    while size:
        yield from ((start, start + size) for start in range(0, len(items), size))
        size = (size + 1) // 2 if size > 1 else 0


def _fewer_buffers(c: Conversation) -> _Edits:
    # A fault shows in the buffer that causes it, or as a stream out of step in the next.
    for start, end in ((-2, -1), (-1, None), (-3, -2), (-3, -1), (-2, None), (0, 1)):
        yield c.with_buffers(c.buffers[start:end])
    if len(c.buffers) > 2:
        yield c.with_buffers(c.buffers[len(c.buffers) // 2 :])
        yield c.with_buffers(c.buffers[: len(c.buffers) // 2])


def _fewer_traits(c: Conversation) -> _Edits:
    present, groups = traits(c), families(c)
    yield without_optional_input(c)  # first, so that no SHOULD hides a MUST
    for family in [[], *groups]:  # the same buffers in the plainest game, and then with one group of traits
        kept = {trait.key for trait in family} | LENGTH_TRAITS
        yield without(c, [trait for trait in present if trait.key not in kept])
    yield from (without(c, family) for family in groups)
    yield from (without(c, present[start:end]) for start, end in _chunks(present))


def _plainer_episodes(c: Conversation) -> _Edits:
    for index, buffer in enumerate(c.buffers if len(c.buffers) <= 4 else c.buffers[:1]):
        for lengths in _plainer_lengths(buffer.lengths):
            # Two buffers of different shapes are seldom both full, so the others may follow suit.
            yield c.with_buffers(tuple(replace(each, lengths=lengths) for each in c.buffers))
            changed = replace(buffer, lengths=lengths)
            yield c.with_buffers((*c.buffers[:index], changed, *c.buffers[index + 1 :]))
    for start, end in _chunks(c.buffers):
        yield c.with_buffers(c.buffers[:start] + c.buffers[end:])
    yield c.with_buffers(c.buffers)  # with the lowest limits that they fill


def _plainer_lengths(lengths: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    count, plain = len(lengths), (PLAIN_LENGTH,)
    yield from (plain * n for n in (1, 2, 3, 4, count // 2, count - 4, count - 1, count) if n > 0)
    if lengths:
        yield from ((1, *plain), (*plain, 1), (2,), (1,), (max(lengths),), (sum(lengths),))
    for start, end in list(_chunks(lengths))[:16]:
        before, inside, after = lengths[:start], lengths[start:end], lengths[end:]
        if before or after:
            yield before + after
        yield before + plain * len(inside) + after
        yield before + tuple((length + 1) // 2 for length in inside) + after
        yield before + tuple(max(length - 1, 1) for length in inside) + after


def _plainer_values(c: Conversation) -> _Edits:
    yield from (replace(c, observation=schema) for schema in _plainer_schemas(c.observation))
    yield from (replace(c, action=schema) for schema in _plainer_schemas(c.action))
    for index, role in enumerate(c.role_names[: len(c.names)]):
        yield replace(c, names=(*c.names[:index], role, *c.names[index + 1 :]))
    if c.memory > 1 and c.memory != Conversation.memory:
        yield from (replace(c, memory=memory) for memory in (1, c.memory // 2, c.memory - 1))


def _plainer_schemas(node: Any) -> Iterator[Any]:
    yield from (child for _, child in children_of(node))
    for name in node.wire_fields():
        value = getattr(node, name)
        if name == "elements":
            for key, child in value.items():
                if len(value) > 1:
                    yield replace(node, elements={k: v for k, v in value.items() if k != key})
                yield from (replace(node, elements={**value, key: s}) for s in _plainer_schemas(child))
        elif name == "element" and "kernel_size" not in node.wire_fields():  # a convolution fixes its child
            yield from (replace(node, element=simpler) for simpler in _plainer_schemas(value))
        elif name == "element_names" and len(value) > 1:
            yield from (replace(node, element_names=(key,)) for key in value)
        elif name in ("num", "max_num") and value > 1 and node not in _PLAIN_SCHEMAS:
            yield replace(node, **{name: 1})
