"""The loop of the methods that learn from a recording: networks go out unasked, as they improve."""

import logging
import time
from dataclasses import replace

import numpy as np

from lakit.codec import ProtocolError
from lakit.reference_trainer.algorithms.buffer import Buffer, join
from lakit.reference_trainer.algorithms.imitation import Imitation
from lakit.reference_trainer.algorithms.learner import NotFiniteError
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.loops.intake import Intake
from lakit.reference_trainer.output.run_log import RunLog
from lakit.reference_trainer.results import Fate, GatherReport, TrainingError
from lakit.transport import Delivery, Session

log = logging.getLogger("lakit.train")

_ROUND_S = 0.5
"""Such a game takes one set of networks a frame, so sending them faster would only build a backlog."""
_MOST_ROLL_BACKS = 10


class RecordingLoop:
    def __init__(self, session: Session, run_log: RunLog, learner: Imitation) -> None:
        self._session, self._run_log, self._learner = session, run_log, learner
        self._intake = Intake(learner.config)
        run_log.diagnoses.begin(normalized=False)
        self._recordings: list[Buffer] = []
        self._roll_backs = 0
        self._published_at = time.perf_counter()

    def run(self) -> None:
        session, run_log = self._session, self._run_log
        run_log.show("waiting for the recording", self._learner.updates)
        if not (deliveries := session.gather()):
            return
        if run_log.is_complete:
            run_log.fates[Fate.DECLINED] += len(deliveries)
        while not run_log.is_complete:
            self._round(deliveries)
            tally = session.tally
            waiting = tally.received - tally.gathered - tally.empty - tally.declined
            deliveries = session.gather() if waiting >= session.options.min_batch else []
        session.complete()

    def _round(self, deliveries: list[Delivery]) -> None:
        run_log, learner, previous = self._run_log, self._learner, self._run_log.checkpoint
        report = GatherReport(previous, deliveries, [])
        report.fates = [self._take(delivery, report) for delivery in deliveries]
        if not self._recordings:
            run_log.fates.update(report.fates)
            raise ProtocolError("the recording has no episode that can be learnt from")
        if Fate.LEARNT in report.fates:
            learner.study(join(self._recordings))
        began, every = time.perf_counter(), run_log.snapshot_interval

        def is_time_to_publish() -> bool:
            at_end = learner.updates >= learner.settings.iteration_num
            return at_end or time.perf_counter() - self._published_at >= _ROUND_S

        def enough() -> bool:
            at_snapshot = every is not None and learner.updates % every == 0
            return at_snapshot or learner.is_evaluation_due or is_time_to_publish()

        try:
            per_update = learner.learn(enough)
            report.checkpoint = replace(
                learner.commit(previous),
                gathers=previous.gathers + 1,
                steps=sum(map(len, self._recordings)),
                version=learner.updates,
            )
        except NotFiniteError as error:
            report.checkpoint = self._roll_back(previous, error)
            run_log.advance(report.checkpoint)
        else:
            self._roll_backs, report.per_update = 0, per_update
            seconds = time.perf_counter() - began
            report.metrics["time/updates_per_second"] = (learner.updates - previous.updates) / seconds
            run_log.advance(report.checkpoint)
            if learner.is_evaluation_due:
                report.metrics |= learner.evaluate()
        run_log.record(report)
        if run_log.is_complete or (report.per_update and is_time_to_publish()):
            self._session.publish(report.checkpoint.snapshots, report.checkpoint.version)
            self._published_at = time.perf_counter()

    def _take(self, delivery: Delivery, report: GatherReport) -> Fate:
        if not (prepared := self._intake.prepare(delivery, report)):
            return Fate.UNUSABLE
        new = prepared.buffer
        # A game that is started again sends the same recording again.
        if not any(
            all(map(np.array_equal, vars(new).values(), vars(old).values())) for old in self._recordings
        ):
            self._recordings.append(new)
        return Fate.LEARNT

    def _roll_back(self, previous: Checkpoint, error: NotFiniteError) -> Checkpoint:
        self._roll_backs += 1
        if self._roll_backs == _MOST_ROLL_BACKS:  # unlike PPO's, this data will not change
            raise TrainingError(
                f"{error} was not finite in {self._roll_backs} tries in a row; "
                "lower LearningRate, or look for huge values in the recording"
            )
        log.warning("rolled back to update %d: %s is not finite", previous.updates, error)
        return self._learner.roll_back(previous)
