"""What is wrong with a game or with its learning, by element name. docs/training/diagnoses.md has each rule.

A rule says what it sees every time that it is asked. `Examiner` says each thing once, and keeps quiet about
what only follows from something that it has said.
"""

from collections.abc import Iterable, Mapping

from lakit.artifacts.diagnosis.actions import ActionWatch
from lakit.artifacts.diagnosis.episodes import EpisodeWatch
from lakit.artifacts.diagnosis.learning import GameWatch, LearningWatch
from lakit.artifacts.diagnosis.observations import ObservationWatch
from lakit.codec import Config, Experience, Method
from lakit.codec.hazards import Diagnosis, find_hazards

_LEAST_STEPS, _LEAST_EPISODES, _PLENTY_OF_STEPS = 500, 3, 5000
"""Buffers are judged together until they hold this much, since a goal may stay put for a whole episode."""
_FEWEST_STEPS = 100
"""A recording that ends before that is still judged if it has this many steps."""

_UNSCALED = {"observation-scale", "auto-unscaled"}
_HOPELESS = _UNSCALED | {"reward-zero", "reward-scale", "episode-one-step", "episode-endless"}
_FOLLOWS_FROM = {
    "action-saturated": _UNSCALED,
    "action-unused": _UNSCALED | {"action-saturated"},
    "action-non-finite": {"observation-glitch"},
    "action-ignored": _HOPELESS | {"action-saturated"},
    "kl-jump": _HOPELESS,
    "entropy-collapse": _HOPELESS | {"kl-jump", "action-saturated"},
    "critic-blind": _HOPELESS | {"kl-jump", "entropy-collapse", "observation-constant"},
    "return-drop": _UNSCALED | {"reward-zero"},
}
"""For each code, the causes after which it is not said."""
_EXPLAINED_BY = {
    "action-unused": "one-option",
    "action-scale": "action-glitch",
    "observation-scale": "observation-glitch",
}
"""Like `_FOLLOWS_FROM`, for a cause in the same element."""


class Examiner:
    def __init__(
        self, config: Config, *, normalized: bool = False, trained: bool = False, least_steps: int = 0
    ) -> None:
        """`normalized` says that the trainer standardises observations and returns.

        `trained` says that the first networks are trained, so they may never fail and never take some option.
        No rule that needs evidence is applied before `least_steps`.
        """
        self._config, self._normalized, self._least_steps = config, normalized, least_steps
        self.observations = ObservationWatch(config.observation_schema, normalized=normalized)
        self._actions = ActionWatch(config, trained=trained)
        self._episodes = EpisodeWatch(config, normalized=normalized, trained=trained)
        self.learning = LearningWatch(config, trained=trained)
        self.games = GameWatch()
        self._said: dict[tuple[str, str | None], Diagnosis] = {}
        self._steps = self._episode_count = 0
        self._has_judged = False
        self._acts_on_raw_values = normalized and not trained
        """Until the first answer brings the statistics, what the networks do says nothing about the game."""

    def take_config(self) -> list[Diagnosis]:
        return self._hazards(None)

    def take(self, experience: Experience, *, played_by_others: bool = False) -> list[Diagnosis]:
        """The new diagnoses of a buffer. Actions by other networks than the run's are not judged."""
        if experience.buffer_id != self._config.buffer_ids[0] or not experience.step_count:
            return []
        found = self._hazards(experience)
        found += self._new([*self.observations.take(experience), *self._episodes.take(experience)])
        if not (self._acts_on_raw_values or played_by_others):
            found += self._new(self._actions.take(experience))
        self._steps += experience.step_count
        self._episode_count += experience.episode_count
        enough = _LEAST_STEPS if self._episode_count >= _LEAST_EPISODES else _PLENTY_OF_STEPS
        return found + (self._judge() if self._steps >= max(enough, self._least_steps) else [])

    def conclude(self) -> list[Diagnosis]:
        """No more will come, so a short recording is judged on what it has."""
        is_enough = self._steps >= _FEWEST_STEPS and self._episode_count >= _LEAST_EPISODES
        return self._judge() if is_enough and not self._has_judged else []

    def take_metrics(self, metrics: Mapping[str, float], *, others_learn: bool = False) -> list[Diagnosis]:
        """After the buffers of the same gather. `others_learn` if an opponent or a partner keeps changing."""
        self._acts_on_raw_values = False
        if self._config.method is not Method.PPO:
            return []
        idle = self._actions.seem_idle
        return self._new(self.learning.take(metrics, actions_seem_idle=idle, others_learn=others_learn))

    def take_returns(self, returns: Iterable[tuple[str, float]], game_count: int) -> list[Diagnosis]:
        """The game and the mean return of each buffer in a gather."""
        return self._new(self.games.take(returns, game_count))

    def _judge(self) -> list[Diagnosis]:
        self._steps, self._episode_count, self._has_judged = 0, 0, True
        return self._new([*self.observations.judge(), *self._episodes.judge(), *self._actions.judge()])

    def _hazards(self, experience: Experience | None) -> list[Diagnosis]:
        return self._new(find_hazards(self._config, experience, standardized=self._normalized))

    def _new(self, found: Iterable[Diagnosis]) -> list[Diagnosis]:
        new = []
        for diagnosis in found:
            code, element = diagnosis.code, diagnosis.element
            # This code alone serves observations and actions, which can share a name.
            key = code, diagnosis.message if code == "auto-unscaled" else element
            follows = any(said in _FOLLOWS_FROM.get(code, ()) for said, _ in self._said)
            is_explained = (_EXPLAINED_BY.get(code), element) in self._said
            if key not in self._said and not follows and not is_explained:
                self._said[key] = diagnosis
                new.append(diagnosis)
        return new
