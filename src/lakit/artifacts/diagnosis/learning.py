"""What the figures of each gather show: PPO's metrics, and the return of each game.

A solved task also has little entropy, and returns too even for a critic to explain. The rules on stagnation
therefore apply only while the return has never risen.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from statistics import fmean, median, median_high

import numpy as np

from lakit.artifacts.diagnosis.values import rounded
from lakit.artifacts.runs import RETURN
from lakit.codec import Config
from lakit.codec.hazards import Diagnosis
from lakit.codec.schemas import actions
from lakit.codec.schemas.nodes import walk_nodes

_ENTROPY, _KL, _EXPLAINED = "policy/entropy", "policy/kl", "critic/explained_variance"
_SMOOTHING, _A_WHILE, _LONG = 5, 10, 30
"""In gathers."""
_LARGE_KL = 1.0
"""The built-in tasks reach 0.6 under the fast preset, and recover."""

_COMPARED_GATHERS, _FEWEST_BUFFERS = 20, 5
_SHOWN_GATHERS = 3
_STANDARD_ERRORS = 8
"""High, because the question is asked again after every gather of a long run."""
_LEAST_SHARE = 0.1
"""A smaller gap than this share of the others' return does not matter, however steady it is."""


class LearningWatch:
    def __init__(self, config: Config, *, trained: bool) -> None:
        leaves = [node for _, node in walk_nodes(config.action_schema)]
        self._is_continuous = any(isinstance(node, actions.Continuous) for node in leaves)
        self._size = max(config.action_schema.action_count, 1) if self._is_continuous else 1
        self._recent: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_LONG))
        self._first: dict[str, float] = {}
        self._has_risen = trained
        self._best = -math.inf
        """The best mean of a few returns in a row, of those that stood clear of the noise."""

    def take(
        self, metrics: Mapping[str, float], *, actions_seem_idle: bool = False, others_learn: bool = False
    ) -> list[Diagnosis]:
        for tag in (RETURN, _ENTROPY, _KL, _EXPLAINED):
            if math.isfinite(value := metrics.get(tag, math.nan)):
                self._recent[tag].append(value)
                self._first.setdefault(tag, value)
        if others_learn:  # the return follows the other side, and the other rules rest on the return
            self._has_risen = True
            return list(self._kl())
        found = [*self._kl(), *self._returns()]
        return found if self._has_risen else [*found, *self._stagnation(actions_seem_idle)]

    def _last(self, tag: str, count: int) -> list[float]:
        """Empty until there are that many."""
        return list(self._recent[tag])[-count:] if len(self._recent[tag]) >= count else []

    def _kl(self) -> Iterator[Diagnosis]:
        # One rare action of a policy that is sure of itself can make a single estimate large.
        large = [kl for kl in list(self._recent[_KL])[-_SMOOTHING:] if kl > _LARGE_KL * self._size]
        if len(large) >= (2 if self._has_risen else 1):
            text = (
                f"one gather moved the policy by a KL of {rounded(large[-1])}, far beyond what its buffer "
                "can vouch for; lower LearningRatePolicy or IterationsPerGather"
            )
            yield Diagnosis("kl-jump", None, text)

    def _returns(self) -> Iterator[Diagnosis]:
        if not (latest := self._last(RETURN, _SMOOTHING)):
            return
        start, level = self._first[RETURN], fmean(latest)
        noise = median(abs(b - a) for a, b in pairwise(self._recent[RETURN]))
        if level - start > max(3 * noise, 0.05 * abs(start)):
            self._has_risen, self._best = True, max(self._best, level)
        lately = self._last(RETURN, _A_WHILE)
        if lately and max(lately) < (start + self._best) / 2 and self._best - max(lately) > 3 * noise:
            text = (
                f"the return reached {self._best:.4g} and has been about {fmean(lately):.4g} for {_A_WHILE} "
                "gathers; unless the game has changed, go back to checkpoint_best.zip with a lower "
                "LearningRatePolicy"
            )
            yield Diagnosis("return-drop", None, text)

    def _stagnation(self, actions_seem_idle: bool) -> Iterator[Diagnosis]:
        if actions_seem_idle and self._last(RETURN, _LONG):
            text = (
                "the actions seem to change nothing: no observation or reward follows them, and the return "
                f"has not risen in {_LONG} gathers; check that PerformAgentAction applies them to the agent"
            )
            yield Diagnosis("action-ignored", None, text)
        if entropies := self._last(_ENTROPY, _A_WHILE):
            first = self._first[_ENTROPY]
            # A normal loses 2.3 when its deviation falls to a tenth. A choice cannot go below 0.
            if max(entropies) < (first - 2.3 * self._size if self._is_continuous else 0.05):
                text = (
                    f"the entropy is down to {entropies[-1]:.2g} and the return has not risen, so the "
                    "agent has stopped exploring; start again with an ActionEntropyWeight of 0.01 or a lower "
                    "LearningRatePolicy"
                )
                yield Diagnosis("entropy-collapse", None, text)
        if (explained := self._last(_EXPLAINED, _LONG)) and median(explained) < 0.05:
            text = (
                f"for {_LONG} gathers the critic has explained nothing and the return has not risen; "
                "give the agent observations of whatever its reward depends on"
            )
            yield Diagnosis("critic-blind", None, text)


class GameWatch:
    """Finds a game that earns a return unlike the others', although all play the same networks."""

    def __init__(self) -> None:
        self._recent: deque[tuple[str, float]] = deque()

    def take(self, returns: Iterable[tuple[str, float]], game_count: int) -> list[Diagnosis]:
        """`returns` has the game and the mean return of each buffer in a gather."""
        self._recent.extend(pair for pair in returns if math.isfinite(pair[1]))
        while len(self._recent) > _COMPARED_GATHERS * max(game_count, 1):
            self._recent.popleft()
        by_game = defaultdict(list)
        for game, value in self._recent:
            by_game[game].append(value)
        known = {game: values for game, values in by_game.items() if len(values) >= _FEWEST_BUFFERS}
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
