"""Makes a failing conversation plainer, in a bounded time.

Hypothesis's own shrinker tries hundreds of examples one after another, and here each is a launch and may be
a hang. This one knows what a conversation is made of, tries the boldest cuts first, and several at once.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from lakit.codec.schemas.nodes import children_of
from lakit.fuzz.conversation import PLAIN_LENGTH, Conversation
from lakit.fuzz.traits import LENGTH_TRAITS, Trait, families, nodes_of, traits
from lakit.spec import Level, requirements

T = TypeVar("T")
_Edits = Iterator[tuple[object, Conversation | None]]
"""Edited conversations, each with a label that identifies the edit when it is made again later."""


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
    rejected: set[object] = set()
    offered: list[tuple[object, Conversation]] = []

    def candidates(c: Conversation) -> Iterator[Conversation]:
        # An edit that has lost the failure once seldom keeps it later, so those wait until last.
        for is_again in (False, True):
            for label, candidate in _simpler(c):
                if time.monotonic() >= until:
                    return
                is_new = candidate not in passed and all(candidate != other for _, other in offered)
                if is_new and (label in rejected) == is_again:
                    offered.append((label, candidate))
                    yield candidate

    while failing := first_failing(candidates(conversation)):
        for label, candidate in itertools.takewhile(lambda edit: edit[1] is not failing, offered):
            passed.append(candidate)
            rejected.add(label)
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


def _simpler(c: Conversation) -> Iterator[tuple[object, Conversation]]:
    cost, optional = _cost(c), set(optional_requirements(c))
    for edits in (
        _fewer_buffers(c),
        _plainest_episodes(c),
        _single_families(c),
        _fewer_families(c),
        _single_traits(c),
        _fewer_traits(c),
        _plainer_episodes(c),
        _plainer_values(c),
    ):
        for label, candidate in edits:
            # An edit must not bring in optional input, on which a sound trainer may fail.
            if candidate and _cost(candidate) < cost and set(optional_requirements(candidate)) <= optional:
                yield label, candidate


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


def _chunks(items: Sequence[T]) -> Iterator[tuple[int, int]]:
    """The whole, then halves, then quarters, down to single items."""
    size = len(items)
    while size:
        yield from ((start, start + size) for start in range(0, len(items), size))
        size = (size + 1) // 2 if size > 1 else 0


def _fewer_buffers(c: Conversation) -> _Edits:
    # A fault shows in the buffer that causes it, or as a stream out of step in the next.
    for start, end in ((-2, -1), (-1, None), (-3, -2), (-3, -1), (-2, None), (0, 1)):
        yield ("keep", start, end), c.with_buffers(c.buffers[start:end])
    if len(c.buffers) > 2:
        for half in (c.buffers[len(c.buffers) // 2 :], c.buffers[: len(c.buffers) // 2]):
            yield ("half", half), c.with_buffers(half)


def _single_families(c: Conversation) -> _Edits:
    """The same buffers in the plainest game, and then in games that keep one group of traits."""
    present = traits(c)
    yield "required", without_optional_input(c)  # first, so that no SHOULD hides a MUST
    for index, family in enumerate([[], *families(c)]):
        kept = {trait.key for trait in family} | LENGTH_TRAITS
        yield ("family", index), without(c, [trait for trait in present if trait.key not in kept])


def _plainest_episodes(c: Conversation) -> _Edits:
    for lengths in ((PLAIN_LENGTH,), (1, PLAIN_LENGTH), (2,)):
        yield ("all", lengths), c.with_buffers(tuple(replace(b, lengths=lengths) for b in c.buffers))


def _fewer_families(c: Conversation) -> _Edits:
    for family in families(c):
        yield frozenset(trait.key for trait in family), without(c, family)


def _single_traits(c: Conversation) -> _Edits:
    present = traits(c)
    for trait in present:
        if trait.requirement:
            kept = {trait.key, trait.within, *LENGTH_TRAITS}
            yield ("only", trait.key), without(c, [other for other in present if other.key not in kept])


def _fewer_traits(c: Conversation) -> _Edits:
    present = traits(c)
    for start, end in _chunks(present):
        yield frozenset(trait.key for trait in present[start:end]), without(c, present[start:end])


def _plainer_episodes(c: Conversation) -> _Edits:
    for index, buffer in enumerate(c.buffers):
        for label, lengths in _plainer_lengths(buffer.lengths):
            # Two buffers of different shapes are seldom both full, so the others may follow suit.
            if len(c.buffers) > 1:
                yield ("all", label), c.with_buffers(tuple(replace(b, lengths=lengths) for b in c.buffers))
            one = (*c.buffers[:index], replace(buffer, lengths=lengths), *c.buffers[index + 1 :])
            yield (index, label), c.with_buffers(one)
        if len(c.buffers) > 4:
            break
    for start, end in _chunks(c.buffers):
        yield ("drop", start, end), c.with_buffers(c.buffers[:start] + c.buffers[end:])
    yield "limits", c.with_buffers(c.buffers)


def _plainer_lengths(lengths: tuple[int, ...]) -> Iterator[tuple[object, tuple[int, ...]]]:
    count, plain = len(lengths), (PLAIN_LENGTH,)
    shapes = [plain * n for n in (1, 2, 3, 4, count // 2, count - 4, count - 1, count) if n > 0]
    if lengths:
        shapes += [(1, *plain), (*plain, 1), (2,), (1,), (max(lengths),), (sum(lengths),)]
    yield from ((shape, shape) for shape in shapes)
    for start, end in list(_chunks(lengths))[:16]:
        before, inside, after = lengths[:start], lengths[start:end], lengths[end:]
        if before or after:
            yield ("fewer", start, end), before + after
        yield ("plain", start, end), before + plain * len(inside) + after
        yield ("halved", start, end), before + tuple((length + 1) // 2 for length in inside) + after
        yield ("shorter", start, end), before + tuple(max(length - 1, 1) for length in inside) + after


def _plainer_values(c: Conversation) -> _Edits:
    for side in ("observation", "action"):
        for index, schema in enumerate(_plainer_schemas(getattr(c, side))):
            yield (side, index), replace(c, **{side: schema})
    for index, role in enumerate(c.role_names[: len(c.names)]):
        yield ("name", index), replace(c, names=(*c.names[:index], role, *c.names[index + 1 :]))
    if c.memory > 1:
        for memory in (1, c.memory // 2, c.memory - 1):
            yield ("memory", memory), replace(c, memory=memory) if c.memory != Conversation.memory else None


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


_PLAIN_SCHEMAS = (Conversation().observation, Conversation().action)
