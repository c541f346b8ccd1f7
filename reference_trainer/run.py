"""One policy's run: its last good state, what became of each buffer, and everything that it writes or shows.

A `PolicyRun` knows nothing of the process, and a learner knows nothing of files. The loops join the two: they
call `advance` with each new state before the games get it, and `record` afterwards.
"""

import contextlib
import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

from lakit.artifacts.diagnosis import Examiner
from lakit.artifacts.runs import BEST, METRICS, RETURN, Ranges, figures, read_events, read_saved_run
from lakit.codec import Method, ProtocolError
from lakit.codec.hazards import Diagnosis
from lakit.codec.text import counted, quoted
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.console import SPEAKER, Console, LogFile, Status, headlines, logging_to
from lakit.reference_trainer.folder import OutputFolder
from lakit.reference_trainer.origin import Origin
from lakit.reference_trainer.results import Callback, Fate, GatherReport, describe_fates
from lakit.reference_trainer.self_play import SelfPlay
from lakit.reference_trainer.trackers import Background, open_trackers, scalars
from lakit.transport import Ending, Session, Team

log = logging.getLogger("lakit.train")

_SAVER_POLL_S = 0.25
_IMITATION_LINE_S = 5.0
_TREND_LENGTH = 60
_METHOD_NAMES = {Method.CLONING: "cloning", Method.FLOW: "flow matching"}


class PolicyRun:
    """Begins when its team has joined, and lasts until `close`."""

    def __init__(
        self,
        origin: Origin,
        state: Checkpoint,
        team: Team,
        output: OutputFolder,
        session: Session,
        callbacks: Sequence[Callback],
        console: Console | None,
    ) -> None:
        self.team, self.output, self.session, self.options = team, output, session, origin.options
        self._callbacks, self._console = callbacks, console
        self.fates: Counter[Fate] = Counter()
        self.has_learnt = False
        """Whether the policy has been trained since this start."""
        self.setback: str | None = None
        """Why the latest buffer that did not train the policy failed to."""
        self.began_trained = origin.is_trained
        self._mlflow_address = origin.mlflow_address

        if origin.resumed or origin.is_trained:
            session.publish(state.snapshots, state.version, team)
        output.begin(state, origin.recorded_options(state), origin.file, continues=origin.is_in(output.path))
        self._cleanup = contextlib.ExitStack()
        self._log_file = self._cleanup.enter_context(logging_to(LogFile(output)))
        with self.speaking():
            for change in origin.changes:
                log.info("%s", change)
            self.self_play = SelfPlay(state, output) if state.self_play else None
            if origin.self_play and not state.self_play:
                log.warning("--self-play is for PPO, so it does not apply to %s", state.config.method)
        self.others_learn = state.self_play
        """Whether an opponent or a partner keeps changing. The highest return would then only mark the
        weakest opponent, so no best networks are kept, and no diagnosis rests on the return."""

        self._saver = _Saver(state, output, session, self.options.checkpoint_interval)
        self._best = _BestSoFar(state, output, session.options.lead)
        self._status = Status(updates=state.updates, goal=state.config.settings.iteration_num)
        self._finished_early = False
        self._last_numbered = state.updates
        self._printed_at = -math.inf
        self._write_event("start", method=state.config.method)
        self._trackers: list[Background] | None = None

    @property
    def checkpoint(self) -> Checkpoint:
        """The last good state. It is what gets saved, whatever the learner is in the middle of."""
        return self._saver.checkpoint

    @property
    def is_complete(self) -> bool:
        return self._finished_early or self.checkpoint.updates >= self._status.goal

    @property
    def snapshot_interval(self) -> int | None:
        settings = self.checkpoint.config.settings
        return (settings.save_snapshots and settings.iterations_per_snapshot) or None

    @property
    def policy_learning_rate(self) -> float | None:
        """None unless the method is PPO."""
        return getattr(self.checkpoint.config.settings, "learning_rate_policy", None)

    def buffers(self) -> dict[Fate, int]:
        """How many buffers met each fate. The counts add up to all that came since this start."""
        tally = self.team.tally
        counts = self.fates + Counter({Fate.EMPTY: tally.empty, Fate.DECLINED: tally.declined})
        counts[Fate.UNFINISHED] = tally.received - counts.total()
        return {fate: counts[fate] for fate in Fate}

    @contextlib.contextmanager
    def speaking(self) -> Iterator[None]:
        """Within the block, messages go to this run's train.log alone, and get its label on the console."""
        token = SPEAKER.set(self.output)
        try:
            yield
        finally:
            SPEAKER.reset(token)

    def move_to(self, folder: Path) -> None:
        """If the checkpoint is in a reader's hands, which stops that on Windows, the run stays for now."""
        for tracker in self._trackers or ():
            tracker.close(failed=False)
        self._trackers = None
        with contextlib.suppress(OSError), self._saver.lock:
            self.output.move_to(folder)
            log.info("there are other teams, so %s now has its run in %s", quoted(self.team.name), folder)

    def show(self, activity: str, updates: int | None = None) -> None:
        """`updates` is the learner's count, while that is ahead of the checkpoint's."""
        if self._console:
            updates = updates or self.checkpoint.updates
            self._status = replace(self._status, label=self.output.label, activity=activity, updates=updates)
            self._console.show(self.output, self._status)

    def begin_diagnoses(self, *, normalized: bool, trained: bool = False) -> None:
        """Each start diagnoses afresh, so that silence after a repair means that the repair worked."""
        trained = trained or self.began_trained
        self._examiner = Examiner(self.checkpoint.config, normalized=normalized, trained=trained)
        with contextlib.suppress(OSError, ProtocolError):  # a fall in the return is judged by the whole run
            for event in read_events(self.output.path / METRICS):
                if RETURN in (numbers := figures(event)):
                    self._examiner.learning.take({RETURN: numbers[RETURN]})

    def advance(self, checkpoint: Checkpoint) -> None:
        """Call before the networks go out: a game that has them may stop, and kill the trainer, at once."""
        self._saver.advance(checkpoint)
        if self.is_complete:
            self._saver.save()

    def publish(self) -> None:
        self.session.publish(self.checkpoint.snapshots, self.checkpoint.version, self.team)

    def record(self, report: GatherReport) -> None:
        """Call after the networks have gone out, so that the games play meanwhile."""
        self.fates.update(report.fates)
        report.team = self.team
        report.metrics |= {tag: fmean(values) for tag, values in report.per_update.items()}
        for callback in self._callbacks:
            callback(report)
        report.metrics = {str(tag): float(value) for tag, value in report.metrics.items()}
        if report.finish:
            self._finished_early = True
            self._saver.save()

        every = self.snapshot_interval
        if self.is_complete or (every and self.checkpoint.updates // every > self._last_numbered // every):
            self._save_numbered_snapshots()
        self._write_metrics(report)
        found = self._diagnose(report)
        self._print_progress(report)
        for diagnosis in found:
            log.warning("%s [%s]", diagnosis.message, diagnosis.code)
            self._write_event("diagnosis", **asdict(diagnosis))
        ranges = self._examiner.observations.ranges() if report.deliveries else []
        self._saver.add(None if self.others_learn else self._best.take(report), ranges)

    def close(self, ending: Ending, *, failed: bool) -> str | None:
        """Save, and write the run's last lines. Returns why the run has failed, or None if it has not.

        Beyond an ending that `failed`, a run fails if it could learn nothing or could not be saved.
        """
        with self._cleanup:
            updates, buffers = self.checkpoint.updates, self.buffers()
            is_saved = self._saver.close() & self._save_numbered_snapshots()
            saved_updates = updates if is_saved else self.output.saved_updates()
            failure = ending.reason if failed else self._why_nothing_was_learnt()
            if is_saved:
                received = describe_fates(buffers)
                log.info("saved update %d in %s; received %s", updates, self.output.path, received)
            else:
                on_disk = "no checkpoint" if saved_updates is None else f"update {saved_updates}"
                loss = (
                    f"update {updates} could not be saved whole ({self.output.write_error}); "
                    f"{self.output.path} holds {on_disk}"
                )
                if failed:  # the caller prints only its own error
                    log.warning("%s", loss)
                failure = f"{failure or ending.reason}, and {loss}"

            cause, reason = ("failed", failure) if failure else (ending.cause, ending.reason)
            self._write_event("end", cause=cause, reason=reason, buffers=buffers, saved_updates=saved_updates)
            self._status = replace(self._status, games=0, buffers=describe_fates(buffers))
            self.show("failed" if failure else "ended")
            for tracker in self._open_trackers():
                tracker.close(failed=bool(failure))
            if failure:
                self._log_file.write_failure(failure)
            else:
                log.info("%s", self._last_line(ending))
            return failure

    def _why_nothing_was_learnt(self) -> str | None:
        """None if the policy was trained, or if nobody asked for that.

        A game may stop before it has sent a buffer to learn from, and a learning rate of 0 is a choice.
        """
        if self.has_learnt or self._is_frozen():
            return None
        if self.setback:
            return f"nothing was learnt: {self.setback}"
        if refusal := self.session.tally.refusal:
            return f"nothing was learnt: a game was refused: {refusal}"
        return "nothing was learnt: the game's buffers were empty" if self.team.tally.empty else None

    def _is_frozen(self) -> bool:
        """Whether buffers were learnt from with a policy learning rate of 0."""
        return self.policy_learning_rate == 0 and self.fates[Fate.LEARNT] > 0

    def _last_line(self, ending: Ending) -> str:
        if self._is_frozen():
            return f"ended: {ending.reason}; the policy was not trained, since LearningRatePolicy is 0"
        if self.has_learnt:
            return f"ended: {ending.reason}"
        if self.is_complete:
            return (
                f"ended before any training: the run is at update {self.checkpoint.updates} already; "
                f"raise IterationNum, which is {self._status.goal}, to train it further"
            )
        return f"ended before any training: {ending.reason}"

    def _save_numbered_snapshots(self) -> bool:
        """False if they were due and could not be written."""
        state = self.checkpoint
        if not state.config.settings.save_snapshots or state.updates == self._last_numbered:
            return True
        if files := self.output.save_snapshots(state, state.updates):
            self._last_numbered = state.updates
            for tracker in self._open_trackers():
                tracker.write((), files)
        return bool(files)

    def _open_trackers(self) -> list[Background]:
        """They open with the first figures, by when it is mostly known where the run will stay."""
        if self._trackers is None:
            task = self.session.launch.task
            self._trackers = open_trackers(
                self.checkpoint.config, self.output.path, task, self._mlflow_address
            )
        return self._trackers

    def _write_event(self, event: str, /, **fields: object) -> None:
        state = self.checkpoint
        counters = {"gathers": state.gathers, "updates": state.updates, "steps": state.steps}
        self.output.write_event(event, counters | {k: v for k, v in fields.items() if k not in counters})

    def _write_metrics(self, report: GatherReport) -> None:
        for tracker in self._open_trackers():
            tracker.write(list(scalars(report)))
        deliveries = [
            {"game": d.game, "steps": d.experience.step_count, "fate": fate, "return": report.returns.get(d)}
            for d, fate in zip(report.deliveries, report.fates, strict=True)
        ]
        fields = {"games": self.team.game_count, "deliveries": deliveries, "buffers": self.buffers()}
        self._write_event("gather", **(report.metrics | fields))

    def _print_progress(self, report: GatherReport) -> None:
        state, metrics = self.checkpoint, headlines(report.metrics)
        status = replace(
            self._status,
            games=self.team.game_count,
            buffers=describe_fates(self.buffers()),
            metrics={**self._status.metrics, **metrics},
            returns=self._examiner.games.latest(self.team.game_count),
        )
        if math.isfinite(value := report.metrics.get(RETURN, report.metrics.get("loss/loss", math.nan))):
            status = replace(status, trend=(*status.trend, value)[-_TREND_LENGTH:])
        self._status = status

        is_ppo = state.config.method is Method.PPO
        shown = metrics if is_ppo else status.metrics  # which include the last evaluation
        progress = ", ".join([f"update {state.updates}", *(f"{name} {text}" for name, text in shown.items())])
        if is_ppo:
            line = f"gather {state.gathers}: {progress}; {counted(status.games, 'game')}, {status.buffers}"
            if each := status.returns_in_words():
                line += f"; {each}"
        elif self.is_complete or time.perf_counter() - self._printed_at >= _IMITATION_LINE_S:
            line = f"{_METHOD_NAMES[state.config.method]}: {progress}"
        else:
            return
        self._printed_at = time.perf_counter()
        log.info("%s", line, extra={"routine": True})

    def _diagnose(self, report: GatherReport) -> list[Diagnosis]:
        found = []
        for delivery, fate in zip(report.deliveries, report.fates, strict=True):
            found += self._examiner.take(delivery.experience, played_by_others=fate is Fate.OUTDATED)
        returns = [(delivery.game, value) for delivery, value in report.returns.items()]
        found += self._examiner.take_returns(returns, self.team.game_count)
        return found + self._examiner.take_metrics(report.metrics, others_learn=self.others_learn)


class _Saver:
    """Saves each new state at once, unless one was saved within the interval.

    A state that had to wait is saved by a thread when the interval is over or a game leaves, since the
    learner may by then be waiting for games that never come.
    """

    def __init__(
        self, checkpoint: Checkpoint, output: OutputFolder, session: Session, interval: float
    ) -> None:
        self.checkpoint = checkpoint
        self._output, self._session, self._interval = output, session, interval
        self._saved = checkpoint if output.save(checkpoint) else None
        self._best: Checkpoint | None = None
        self._ranges: Ranges = []
        self._due_at = -math.inf
        self._games_left = 0
        self._is_waiting = False
        self.lock = threading.Lock()
        """Nothing is saved while another thread holds it."""
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._catch_up, name="lakit-checkpoints", daemon=True)
        self._thread.start()

    def advance(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        if self._is_due():
            self.save()
        else:
            self._is_waiting = True

    def add(self, best: Checkpoint | None, ranges: Ranges) -> None:
        """Have the next save write these too. They are known only after a gather has been answered."""
        with self.lock:
            self._best, self._ranges = best or self._best, ranges or self._ranges
        self._is_waiting = True

    def save(self) -> bool:
        """False if the present state, or the best one, could not be written."""
        with self.lock:
            checkpoint, self._games_left = self.checkpoint, self._session.tally.left
            if self._saved is not checkpoint or not self._output.has(checkpoint):
                self._saved = checkpoint if self._output.save(checkpoint) else None
                self._due_at = time.perf_counter() + self._interval
            if self._saved and self._best and self._output.save_best(self._best):
                self._best = None
            if self._saved and self._ranges:
                self._output.save_ranges(self._ranges)
                self._ranges = []
            return self._saved is not None and self._best is None

    def close(self) -> bool:
        self._closed.set()
        self._thread.join()
        return self.save()

    def _is_due(self) -> bool:
        return time.perf_counter() >= self._due_at or self._session.tally.left > self._games_left

    def _catch_up(self) -> None:
        while not self._closed.wait(_SAVER_POLL_S):
            if self._is_waiting and self._is_due():
                self._is_waiting = False
                self.save()


class _BestSoFar:
    """A gather's return is that of the networks that played it, not of those that were learnt from it."""

    def __init__(self, checkpoint: Checkpoint, output: OutputFolder, lead: int) -> None:
        self._recent = deque([checkpoint], maxlen=lead + 1)
        self._score: float | None = None
        with contextlib.suppress(ProtocolError):
            self._score = figures(read_saved_run(output.path / BEST, checkpoint.limits).state).get("score")

    def take(self, report: GatherReport) -> Checkpoint | None:
        """The new best, with its score, if there is one."""
        if report.checkpoint.config.method is Method.PPO:
            played = [delivery.played_by.snapshots for delivery in report.deliveries]
            scored = next((state for state in self._recent if state.snapshots in played), None)
            score, sign = report.metrics.get(RETURN, math.nan), 1
            self._recent.appendleft(report.checkpoint)
        else:
            scored, score, sign = report.checkpoint, report.metrics.get("eval/loss", math.nan), -1
        if not scored or not math.isfinite(score):
            return None
        if self._score is not None and sign * score < sign * self._score:
            return None
        self._score = score
        return replace(scored, score=score)
