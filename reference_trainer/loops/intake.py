"""Taking in a buffer, and saying what is wrong with it."""

import logging

from lakit.codec import Config, Method, ShortExperience
from lakit.codec.hazards import Hazard, find_hazards
from lakit.codec.text import counted
from lakit.reference_trainer.algorithms.buffer import Prepared, prepare
from lakit.reference_trainer.results import GatherReport
from lakit.transport import Delivery

log = logging.getLogger("lakit.train")

_MOST_PLACES_NAMED = 3


class Intake:
    def __init__(self, config: Config, *, standardized: bool = False) -> None:
        self._config, self._standardized = config, standardized
        self._warned: set[Hazard] = set()
        self.spoilt: list[str] = []
        """For each buffer since the last usable one, where it was not finite."""

    def prepare(self, delivery: Delivery, report: GatherReport) -> Prepared | None:
        """None, with a warning, if there is nothing in it to learn from."""
        experience, game, config = delivery.experience, delivery.game, self._config
        if experience.buffer_id != 0:
            log.warning(
                "%s sent replay buffer %d, and only buffer 0 is learnt from", game, experience.buffer_id
            )
            return None
        if isinstance(experience, ShortExperience) and config.method is Method.PPO:
            log.warning("%s sent experience without rewards, which PPO cannot learn from", game)
            return None
        for hazard in find_hazards(config, experience, standardized=self._standardized):
            if hazard not in self._warned:
                self._warned.add(hazard)
                log.warning("%s", hazard.message)
        prepared = prepare(experience, config)
        tag = "experience/non_finite_episodes"
        report.metrics[tag] = report.metrics.get(tag, 0) + prepared.non_finite.total()
        if prepared.non_finite:
            places = prepared.non_finite.most_common(_MOST_PLACES_NAMED)
            log.warning(
                "left out %d of %s from %s for non-finite values: %s",
                prepared.non_finite.total(),
                counted(experience.episode_count, "episode"),
                game,
                "; ".join(f"{count} in {place}" for place, count in places),
            )
            self.spoilt.append(places[0][0])
        elif not len(prepared.buffer):
            log.warning("no step of the %d from %s is left after trimming", experience.step_count, game)
        if not len(prepared.buffer):
            return None
        self.spoilt.clear()
        return prepared
