"""Which of several games earns a return unlike the others', although all play the same networks."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from statistics import fmean, median, median_high

import numpy as np

from lakit.codec.hazards import Diagnosis

_GATHERS, _FEWEST_BUFFERS = 20, 5
_SHOWN_GATHERS = 3
_STANDARD_ERRORS = 8
"""High, because the question is asked again after every gather of a long run."""
_LEAST_SHARE = 0.1
"""A smaller gap than this share of the others' return does not matter, however steady it is."""


class GameWatch:
    def __init__(self) -> None:
        self._recent: deque[tuple[str, float]] = deque()

    def take(self, returns: Iterable[tuple[str, float]], game_count: int) -> list[Diagnosis]:
        """`returns` has the game and the mean return of each buffer in a gather."""
        self._recent.extend(pair for pair in returns if math.isfinite(pair[1]))
        while len(self._recent) > _GATHERS * max(game_count, 1):
            self._recent.popleft()
        known = {game: values for game, values in self._by_game().items() if len(values) >= _FEWEST_BUFFERS}
        if len(known) < 2:
            return []
        means = {game: fmean(values) for game, values in known.items()}
        spreads = {game: float(np.std(values, ddof=1)) for game, values in known.items()}
        # Of two middle games the better is the yardstick, so that a broken one does not blame a sound one.
        usual, usual_spread = median_high(means.values()), median(spreads.values())
        found = []
        for game, mean in means.items():
            error = max(spreads[game], usual_spread) / math.sqrt(len(known[game]))
            if abs(mean - usual) > max(_STANDARD_ERRORS * error, _LEAST_SHARE * abs(usual)):
                message = (
                    f"{game} earns a return of {mean:.4g} where the other games earn about {usual:.4g}; "
                    "unless it plays another level on purpose, look at its log"
                )
                found.append(Diagnosis("game-return", game, message))
        return found

    def latest(self, game_count: int) -> dict[str, float]:
        """The last return of each game that has played lately, in the order of their names."""
        fresh = dict(list(self._recent)[-_SHOWN_GATHERS * max(game_count, 1) :])
        return dict(sorted(fresh.items(), key=lambda pair: (len(pair[0]), pair[0])))

    def _by_game(self) -> dict[str, list[float]]:
        by_game = defaultdict(list)
        for game, value in self._recent:
            by_game[game].append(value)
        return by_game
