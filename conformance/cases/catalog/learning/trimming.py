"""Trimming. One step goes from the start of each episode and two from its end, so a mix-up shows."""

from dataclasses import replace
from functools import partial

from lakit.codec import Method
from lakit.conformance.cases.case import Catalog
from lakit.conformance.cases.catalog.learning.episodes import PADDING, REST, Episode
from lakit.conformance.cases.catalog.learning.lessons import Taught, Worth, lesson_case
from lakit.conformance.cases.catalog.learning.values import VALUES, A, B, C

catalog = Catalog()

_TRIMS = {"TrimEpisodeStartStepNum": 1, "TrimEpisodeEndStepNum": 2}
TRIMMED = replace(VALUES, max_steps=80, settings={Method.PPO: {**VALUES.settings[Method.PPO], **_TRIMS}})
lesson = partial(lesson_case, catalog, TRIMMED)


def _kept(state: int, reward: float) -> Episode:
    """Exactly one step of it is left."""
    return Episode([REST, state, REST, REST], [0, reward, 0, 0])


def _contradicted(sign: int, trimmed: list[Episode], where: str) -> Taught:
    """A earns 3 where it is kept. It earns −3 more often, which moves a median as well as a mean."""
    what = f"a step that earns {3 * sign}, and {-3 * sign} {where},"
    return [*[_kept(A, 3 * sign)] * 3, *trimmed, PADDING, PADDING], [Worth(what, A, 3 * sign)]


@lesson("learning.trim-start", "LEARN-TRIM", "misleading first steps, with TrimEpisodeStartStepNum 1")
def trim_start(sign: int) -> Taught:
    misleading = Episode([A, REST, REST, REST], [-3 * sign, 0, 0, 0])
    return _contradicted(sign, [misleading] * 8, "as the first step, which is trimmed")


@lesson("learning.trim-end", "LEARN-TRIM", "misleading last steps, with TrimEpisodeEndStepNum 2")
def trim_end(sign: int) -> Taught:
    misleading = Episode([REST, B, A, REST], [0, 0, -3 * sign, 0])
    return _contradicted(sign, [misleading] * 8, "as the last step but one, which is trimmed")


@lesson("learning.trim-short", "LEARN-TRIM", "misleading episodes that trimming leaves nothing of")
def trim_short(sign: int) -> Taught:
    misleading = [Episode([A] * length, -3 * sign) for length in (1, 2, 3)]
    return _contradicted(sign, misleading * 6, "in episodes that are trimmed away")


@lesson(
    "learning.trim-successor",
    "LEARN-TRIM-SUCCESSOR",
    "episodes whose first trimmed step is worth 4, and whose final observation is worth 0",
)
def trim_successor(sign: int) -> Taught:
    # The trimmed rewards agree with C's value, so a trainer may also work out returns first and trim then.
    rewards = [0, 0, 4 * sign, 0]
    episodes = [
        _kept(C, 4 * sign),
        Episode([REST, A, C, REST], rewards),
        Episode([REST, B, C, REST], rewards, truncated=True),
    ]
    what = (
        f"the last kept step of a {{}} episode, before a state worth {4 * sign} and with DiscountFactor 0.5,"
    )
    worths = [Worth(what.format("Terminated"), A, 2 * sign), Worth(what.format("Truncated"), B, 2 * sign)]
    return [*episodes * 4, PADDING, PADDING], worths
