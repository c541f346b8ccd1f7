"""An endless, seeded supply of conversations, the most novel first."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

import hypothesis
from hypothesis import configuration
from hypothesis import strategies as st

from lakit.fuzz.campaign.traits import traits
from lakit.fuzz.conversation import Conversation

_DRAWN, _KEPT = 48, 24
_CONSTANTS = "hypothesis.internal.conjecture.providers.HypothesisProvider._maybe_draw_constant"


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
    drawn: list[Conversation] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=_DRAWN,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(conversation: Conversation) -> None:
        drawn.append(conversation)

    with ExitStack() as stack:
        # Hypothesis mixes in constants from the source of whatever modules are loaded, so a seed would draw
        # other conversations in another program. It has no setting for that. Older versions do not do it.
        with suppress(AttributeError, ImportError):
            stack.enter_context(mock.patch(_CONSTANTS, lambda *arguments, **options: None))
        collect()
    return drawn


@contextmanager
def caches_elsewhere() -> Iterator[None]:
    """For a command: Hypothesis would leave a `.hypothesis` folder wherever it is run."""
    with tempfile.TemporaryDirectory(prefix="lakit-", ignore_cleanup_errors=True) as folder:
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(None)
