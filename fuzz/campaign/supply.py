"""An endless, seeded supply of conversations, the most novel first."""

import itertools
from collections.abc import Iterator
from random import Random

import hypothesis
from hypothesis import strategies as st

from lakit.fuzz.campaign.traits import traits
from lakit.fuzz.conversation import Conversation

_DRAWN, _KEPT = 48, 24
_BYTES_PER_DRAW = 8192


def supply(strategy: st.SearchStrategy[Conversation], seed: int) -> Iterator[Conversation]:
    """A launch costs far more than a draw, so of each batch only those go out that add the most new
    pairs: of two traits together, or of one without another."""
    covered: set[tuple[str, ...]] = set()
    for batch in itertools.count():
        drawn = _draw(strategy, f"{seed} {batch}")
        keys = [_keys(conversation) for conversation in drawn]
        # The rare ones, such as single settings, would crowd out the kinds of fault that are common.
        common = {key for key in set().union(*keys) if sum(key in own for own in keys) > len(drawn) // 8}
        pairs = [_pairs(own, common) for own in keys]
        for _ in range(min(_KEPT, len(drawn))):
            best = max(range(len(drawn)), key=lambda index: len(pairs[index] - covered))
            covered |= pairs.pop(best)
            yield drawn.pop(best)


def _keys(conversation: Conversation) -> set[str]:
    alignments = {f"alignment {len(buffer.lengths) % 4}" for buffer in conversation.buffers}
    return alignments | {trait.key for trait in traits(conversation)}


def _pairs(own: set[str], common: set[str]) -> set[tuple[str, ...]]:
    pairs = {(a, b, str(b in own)) for a in own & common for b in common}
    return {*pairs, *((key,) for key in own)}


def _draw(strategy: st.SearchStrategy[Conversation], seed: str) -> list[Conversation]:
    """From our own bytes. Left to itself, Hypothesis mixes in constants from whatever modules are loaded,
    so a seed would draw other conversations in another program."""
    drawn: list[Conversation] = []

    @hypothesis.settings(database=None)
    @hypothesis.given(strategy)
    def collect(conversation: Conversation) -> None:
        drawn.append(conversation)

    random = Random(seed)
    for _ in range(_DRAWN):
        collect.hypothesis.fuzz_one_input(random.randbytes(_BYTES_PER_DRAW))  # type: ignore[attr-defined]
    return drawn
