"""The record of a run: its last good state, what became of each buffer, and all that is written or shown."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import fmean

from lakit.artifacts.history import METRICS
from lakit.codec import Method
from lakit.codec.text import counted
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.output.console import Console
from lakit.reference_trainer.output.folder import TENSORBOARD, OutputFolder
from lakit.reference_trainer.output.saver import CheckpointSaver
from lakit.reference_trainer.output.status import Status, account, headlines
from lakit.reference_trainer.output.trackers import Background, JsonLines, MLflow, TensorBoard, scalars
from lakit.reference_trainer.output.watching import BestSoFar, Diagnoses
from lakit.reference_trainer.results import Callback, Fate, GatherReport
from lakit.transport import Ending, Session

log = logging.getLogger("lakit.train")

_CLONING_LINE_S = 5.0
_TREND_LENGTH = 60
_DOING = {Method.CLONING: "cloning", Method.FLOW: "flow matching"}


class RunLog:
    def __init__(
        self,
        checkpoint: Checkpoint,
        session: Session,
        output: OutputFolder,
        options: Options,
        callbacks: Sequence[Callback],
        console: Console | None,
    ) -> None:
        self._finished = False
        self.fates: Counter[Fate] = Counter()
        self._session, self._output, self._options = session, output, options
        self._callbacks, self._console = callbacks, console
        self._status = Status(updates=checkpoint.updates, goal=checkpoint.config.settings.iteration_num)
        self._saver = CheckpointSaver(checkpoint, output, session, options.checkpoint_interval)
        self._numbered = checkpoint.updates
        self._printed_at = -math.inf
        self.began_trained = bool(checkpoint.updates or options.init_from)
        self.diagnoses = Diagnoses(checkpoint.config, output, trained=self.began_trained)
        self._best = BestSoFar(checkpoint, output, options.session.lead)
        self._lines = JsonLines(output.folder / METRICS)
        self._lines.write("start", {"method": checkpoint.config.method, **self._counters()})
        self._trackers = self._open_trackers()

    @property
    def checkpoint(self) -> Checkpoint:
        """The last good state. It is what gets saved, whatever the learner is in the middle of."""
        return self._saver.checkpoint

    @property
    def is_complete(self) -> bool:
        return self._finished or self.checkpoint.updates >= self.checkpoint.config.settings.iteration_num

    @property
    def snapshot_interval(self) -> int | None:
        settings = self.checkpoint.config.settings
        return (settings.save_snapshots and settings.iterations_per_snapshot) or None

    def buffers(self) -> dict[Fate, int]:
        """The counts add up to all that this process has received."""
        tally = self._session.tally
        counts = self.fates + Counter({Fate.EMPTY: tally.empty, Fate.DECLINED: tally.declined})
        counts[Fate.UNFINISHED] = tally.received - counts.total()
        return {fate: counts[fate] for fate in Fate}

    def show(self, activity: str, updates: int) -> None:
        if self._console:
            self._status = replace(self._status, activity=activity, updates=updates)
            self._console.show(self._status)

    def advance(self, checkpoint: Checkpoint) -> None:
        """Call before the networks go out: a game that has them may stop, and kill the trainer, at once."""
        self._saver.advance(checkpoint)
        if self.is_complete:
            self._saver.save()

    def record(self, report: GatherReport) -> None:
        """Call after the networks have gone out, so that the game plays meanwhile."""
        self.fates.update(report.fates)
        report.metrics |= {tag: fmean(values) for tag, values in report.per_update.items()}
        for callback in self._callbacks:
            callback(report)
        report.metrics = {str(tag): float(value) for tag, value in report.metrics.items()}
        if report.finish:
            self._finished = True
            self._saver.save()

        every = self.snapshot_interval
        if self.is_complete or (every and self.checkpoint.updates // every > self._numbered // every):
            self._save_numbered()
        for tracker in self._trackers:
            tracker.write(list(scalars(report)))
        buffers, games = self.buffers(), self._session.game_count
        deliveries = [
            {"game": delivery.game, "steps": delivery.experience.step_count, "fate": fate}
            for delivery, fate in zip(report.deliveries, report.fates, strict=True)
        ]
        fields = {**self._counters(), "games": games, "deliveries": deliveries, "buffers": buffers}
        self._lines.write("gather", fields | {k: v for k, v in report.metrics.items() if k not in fields})
        self._tell(report, games, account(buffers))
        for diagnosis in self.diagnoses.take(report):
            log.warning("%s [%s]", diagnosis.message, diagnosis.code)
            self._lines.write("diagnosis", {**self._counters(), **asdict(diagnosis)})
        self._saver.add(self._best.take(report), self.diagnoses.ranges() if report.deliveries else [])

    def close(self, ending: Ending, *, failed: bool) -> bool:
        """False if the last state could not be saved."""
        saved = self._saver.close()
        self._save_numbered()
        fields = {"cause": "failed" if failed else ending.cause, "reason": ending.reason}
        self._lines.write("end", {**fields, **self._counters(), "buffers": self.buffers()})
        self._status = replace(self._status, games=0, buffers=account(self.buffers()))
        self.show("ended", self.checkpoint.updates)
        for tracker in self._trackers:
            tracker.close(failed)
        return saved

    def _counters(self) -> dict[str, int]:
        return {name: getattr(self.checkpoint, name) for name in ("gathers", "updates", "steps")}

    def _save_numbered(self) -> None:
        if not self.checkpoint.config.settings.save_snapshots or self.checkpoint.updates == self._numbered:
            return
        self._numbered = self.checkpoint.updates
        files = self._output.save_snapshots(self.checkpoint, self._numbered)
        for tracker in self._trackers:
            tracker.write((), files)

    def _tell(self, report: GatherReport, games: int, buffers: str) -> None:
        checkpoint, metrics = self.checkpoint, headlines(report.metrics)
        trend = report.metrics.get("experience/episode_return", report.metrics.get("loss/loss", math.nan))
        self._status = replace(
            self._status,
            games=games,
            buffers=buffers,
            metrics={**self._status.metrics, **metrics},
            trend=(*self._status.trend, *[trend] * math.isfinite(trend))[-_TREND_LENGTH:],
        )
        if checkpoint.config.method is not Method.PPO:
            metrics = dict(self._status.metrics)  # with the last evaluation
        parts = [f"update {checkpoint.updates}", *(f"{label} {value}" for label, value in metrics.items())]
        if checkpoint.config.method is Method.PPO:
            line = f"gather {checkpoint.gathers}: {', '.join(parts)}; {counted(games, 'game')}, {buffers}"
        elif self.is_complete or time.perf_counter() - self._printed_at >= _CLONING_LINE_S:
            line = f"{_DOING[checkpoint.config.method]}: {', '.join(parts)}"
        else:
            return
        self._printed_at = time.perf_counter()
        log.info("%s", line, extra={"routine": True})

    def _open_trackers(self) -> list[Background]:
        config, folder, trackers = self.checkpoint.config, self._output.folder, []
        if config.options.use_tensorboard:
            trackers.append(
                Background("TensorBoard", "tensorboard", lambda: TensorBoard(folder / TENSORBOARD))
            )
        if config.options.use_mlflow:
            address, task = config.options.mlflow_tracking_uri, self._session.launch.task
            trusted = self._options.allow_remote_mlflow or "MLflowTrackingUri" in self.checkpoint.overrides
            if address and self._session.is_remote and not trusted:
                log.warning(
                    "the game's MLflowTrackingUri is ignored, since games on other machines can connect; "
                    "--allow-remote-mlflow uses it"
                )
                address = ""
            trackers.append(Background("MLflow", "mlflow", lambda: MLflow(address, folder, task, config)))
        return trackers
