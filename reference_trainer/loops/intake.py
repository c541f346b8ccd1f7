"""Taking in a buffer, and saying why any of it is not learnt from."""

import logging

from lakit.codec import Config, Method, ShortExperience
from lakit.codec.text import counted
from lakit.reference_trainer.algorithms.buffer import Prepared, prepare
from lakit.reference_trainer.results import GatherReport
from lakit.transport import Delivery

log = logging.getLogger("lakit.train")

_MOST_PLACES_NAMED = 3


class Intake:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._warned: set[str] = set()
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
        prepared = prepare(experience, config)
        tag = "experience/non_finite_episodes"
        report.metrics[tag] = report.metrics.get(tag, 0) + prepared.non_finite.total()
        if prepared.non_finite:
            places = prepared.non_finite.most_common(_MOST_PLACES_NAMED)
            if not self._warned.issuperset(dict(places)):  # the metric goes on counting
                self._warned.update(dict(places))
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
