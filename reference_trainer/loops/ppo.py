"""PPO's loop: each gather of buffers is answered with new networks."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lakit.codec import Snapshot
from lakit.codec.text import counted
from lakit.reference_trainer.algorithms.algorithm import Algorithm
from lakit.reference_trainer.algorithms.buffer import Prepared, join
from lakit.reference_trainer.algorithms.learner import NotFiniteError
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.loops.intake import Intake
from lakit.reference_trainer.output.run_log import RunLog
from lakit.reference_trainer.results import Fate, GatherReport, TrainingError
from lakit.transport import Delivery, Session

log = logging.getLogger("lakit.train")

_MOST_NON_FINITE_BUFFERS = 10
_MOST_SETS_REMEMBERED = 10_000


class PPOLoop:
    def __init__(self, session: Session, run_log: RunLog, learner: Algorithm, max_staleness: int) -> None:
        self._session, self._run_log, self._learner = session, run_log, learner
        self._intake = Intake(learner.config)
        run_log.diagnoses.begin(normalized=learner.normalizer is not None)
        self._max_staleness = max_staleness
        self._recent = deque([hash(run_log.checkpoint.snapshots)], maxlen=_MOST_SETS_REMEMBERED)
        self._answered_at = time.perf_counter()

    def run(self) -> None:
        while True:
            self._run_log.show("the games are playing", self._learner.updates)
            if not self._gather(self._session.gather()):
                return

    def _gather(self, deliveries: list[Delivery]) -> bool:
        run_log, began = self._run_log, time.perf_counter()
        if not deliveries:
            return False
        if run_log.is_complete:
            run_log.fates[Fate.DECLINED] += len(deliveries)
            self._session.complete()
            return False

        fates, usable = [], []
        report = GatherReport(
            replace(run_log.checkpoint, gathers=run_log.checkpoint.gathers + 1), deliveries, []
        )
        for delivery in deliveries:
            if self._is_outdated(delivery):
                fates.append(Fate.OUTDATED)
            elif prepared := self._intake.prepare(delivery, report):
                fates.append(Fate.LEARNT)
                usable.append((delivery, prepared))
            else:
                fates.append(Fate.UNUSABLE)
        if len(self._intake.spoilt) >= _MOST_NON_FINITE_BUFFERS:
            run_log.fates.update(fates)
            raise TrainingError(
                f"no episode of {len(self._intake.spoilt)} buffers in a row could be learnt from: "
                f"the game keeps sending a NaN or an infinity in {self._intake.spoilt[-1]}"
            )
        if usable:
            try:
                self._learn(usable, report)
            except NotFiniteError as error:
                log.warning(
                    "the update was rolled back: %s is not finite; the networks stay as they were", error
                )
                report.checkpoint = self._learner.roll_back(report.checkpoint)
                fates = [Fate.ROLLED_BACK if fate is Fate.LEARNT else fate for fate in fates]
        report.fates = fates

        steps = report.checkpoint.steps - run_log.checkpoint.steps
        run_log.advance(report.checkpoint)
        self._session.publish(report.checkpoint.snapshots, report.checkpoint.version)
        now = time.perf_counter()
        report.metrics["time/steps_per_second"] = steps / (now - self._answered_at)
        report.metrics["time/learning_seconds"] = now - began
        self._answered_at = now
        run_log.record(report)
        return True

    def _is_outdated(self, delivery: Delivery) -> bool:
        if not (self._learner.updates or self._run_log.began_trained):
            return False  # so far, one game's starting weights are as good as another's
        played_by = hash(delivery.played_by.snapshots)
        if played_by in self._recent:
            # Games that do not wait for each other may each have a gather to themselves.
            turns = max(self._session.game_count, 1) if self._session.options.lead else 1
            if (age := self._recent.index(played_by)) <= self._max_staleness * turns:
                return False
            why = f"networks that are {counted(age, 'gather')} old, which is more than --max-staleness allows"
        else:
            why = "other networks than this run's"
        log.warning(
            "%s played with %s; it gets the current ones, and that buffer is not used", delivery.game, why
        )
        return True

    def _learn(self, usable: Sequence[tuple[Delivery, Prepared]], report: GatherReport) -> None:
        previous = report.checkpoint
        players: list[tuple[range, dict[str, Snapshot] | None]] = []
        row = 0
        for delivery, prepared in usable:
            played_by = delivery.played_by.snapshots
            networks = (
                None if played_by == previous.snapshots else replace(previous, snapshots=played_by).networks
            )
            players.append((range(row, row := row + len(prepared.buffer)), networks))
        sums = np.concatenate([prepared.reward_sums for _, prepared in usable])
        lengths = np.concatenate([prepared.trimmed_lengths for _, prepared in usable])
        report.metrics |= {
            "experience/avg_reward": float((sums / lengths).mean()),
            "experience/avg_reward_sum": float(sums.mean()),
            "experience/avg_episode_length": float(lengths.mean()),
            "experience/stale_fraction": sum(len(span) for span, networks in players if networks) / row,
        }
        if (whole := np.concatenate([prepared.whole for _, prepared in usable])).any():
            report.metrics["experience/episode_return"] = float(sums[whole].mean())
            report.metrics["experience/episode_length"] = float(lengths[whole].mean())
        buffer = join([prepared.buffer for _, prepared in usable])
        metrics, per_update = self._learner.learn(Rollout(self._learner, buffer, players))
        _, steps = self._learner.group.place(row)
        checkpoint = self._learner.commit(previous)
        report.checkpoint = replace(checkpoint, steps=previous.steps + steps, version=previous.updates)
        report.metrics |= metrics
        report.per_update = per_update
        self._recent.appendleft(hash(checkpoint.snapshots))
