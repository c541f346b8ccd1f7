"""The reference trainer as a whole: from listening, through training, to the last checkpoint."""

import contextlib
import gc
import importlib
import importlib.util
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Self, TypeVar

from lakit.artifacts.archive import FILE_NAME
from lakit.codec import Limits, Transport
from lakit.reference_trainer.admission import check_game, check_learner, check_overrides, starting_state
from lakit.reference_trainer.checkpoint import DEFAULT_PRESET, Checkpoint, read_checkpoint
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.output.console import Console, LineFormatter
from lakit.reference_trainer.output.folder import LOG, SNAPSHOTS, OutputFolder
from lakit.reference_trainer.output.run_log import RunLog
from lakit.reference_trainer.output.status import account
from lakit.reference_trainer.results import Callback, SetupError, TrainingError, TrainingResult
from lakit.reference_trainer.transfer import carry_over
from lakit.transport import Cause, Ending, Run, Session
from lakit.transport.launch import Launch, parse_launch

log = logging.getLogger("lakit.train")

H = TypeVar("H", bound=logging.Handler)

_INSTALL = 'in a clone of lakit, run: pip install -c constraints.txt ".[train]"'


class Trainer:
    """Listens or attaches as soon as it is made. `arguments` are those of the engine's train.py.

    outcome = Trainer(sys.argv[1:], callbacks=[print]).run()

    It raises LaunchError, SetupError or CheckpointError if it cannot begin.
    """

    def __init__(
        self,
        arguments: Launch | Sequence[str] = (),
        options: Options | None = None,
        *,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._options = options = options or Options()
        self._callbacks = callbacks
        if importlib.util.find_spec("torch") is None:
            raise SetupError(f"the reference trainer needs torch; {_INSTALL}")
        resume = _run_to_resume(options)
        self._resumed = read_checkpoint(resume, options.session.limits) if resume else None
        source = None if resume else options.init_from
        self._source = read_checkpoint(source, options.session.limits) if source else None
        self._resumed_file = resume / FILE_NAME if resume and resume.is_dir() else resume
        self._overrides = {**(self._resumed.overrides if self._resumed else {}), **options.settings}
        check_overrides(self._overrides)
        check_learner(options, self._resumed)
        chosen = Path(options.output) if options.output else self._resumed_file and self._resumed_file.parent
        if options.rank:
            arguments = options.rank.launch(
                arguments if isinstance(arguments, Launch) else parse_launch(arguments)
            )
            chosen = chosen and options.rank.folder(chosen)

        with contextlib.ExitStack() as stack:
            self._console = None if options.quiet else stack.enter_context(_logging_to(Console()))
            session_options = replace(options.session, admit=self._admit)
            self.session = stack.enter_context(Session(arguments, session_options, offline=options.offline))
            folder = OutputFolder(
                chosen, self.session.folder, self.session.launch.task, options.session.limits, options.keep
            )
            self._output = stack.enter_context(contextlib.closing(folder))
            self._cleanup = stack.pop_all()

    @property
    def folder(self) -> Path:
        return self._output.folder

    def run(self) -> TrainingResult:
        """Train until the session ends, save, and close. Raises TrainingError if training failed.

        In the main thread it treats Ctrl-C and SIGTERM as a request to save and return.
        """
        with self:
            self.session.stop_on_signals()
            self._announce()
            if run := self.session.start():
                return self._train(run)
            ending = self._ending()
            if ending.cause is not Cause.REFUSED:
                log.info("ended before any training: %s", ending.reason)
            return TrainingResult(ending.cause, ending.reason, self.folder, None, {})

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _admit(self, run: Run, limits: Limits) -> None:
        self._options.session.admit(run, limits)
        check_game(run, limits, self._overrides, self._resumed)
        if self._source:
            carry_over(self._source, Checkpoint(run.config, run.snapshots, limits=limits))

    def _announce(self) -> None:
        session = self.session
        if rank := self._options.rank:
            log.info("rank %d of %d", rank.index, rank.size)
        log.info("output folder: %s", self.folder)
        if self._resumed:
            log.info("resuming from update %d of %s", self._resumed.updates, self._resumed_file)
        if job := self._options.offline:
            log.info(
                "learning from %d steps; the networks go to %s",
                job.recording.step_count,
                self.folder / SNAPSHOTS,
            )
            return
        log.info(
            "ready, %s %s",
            "attached to" if session.launch.transport is Transport.SHARED_MEMORY else "listening on",
            session.place,
        )
        if not session.launch.by_engine:
            for switches in session.game_switches:
                log.info("start a game with: %s", " ".join(map(_quoted_switch, switches)))

    def _train(self, run: Run) -> TrainingResult:
        session, options = self.session, self._options
        state = starting_state(run, options.session.limits, self._overrides, self._resumed)
        state = replace(state, preset=options.preset or (state.preset if self._resumed else DEFAULT_PRESET))
        state = replace(state, normalize=options.normalize or state.normalize, learner=options.learner or "")
        notes: list[str] = []
        if self._source:
            state, notes = carry_over(self._source, state)
        if self._resumed or self._source:
            session.publish(state.snapshots, state.version)
        resumed = self._resumed_file
        if resumed and options.rank:
            resumed = options.rank.folder(resumed.parent) / resumed.name
        continues = resumed is not None and resumed.resolve() == (self.folder / FILE_NAME).resolve()
        self._output.begin(state, _resolved(options, state), continues=continues)
        log_file = self._cleanup.enter_context(_logging_to(_LogFile(self.folder / LOG)))
        for note in notes:
            log.info("from %s, %s", options.init_from, note)
        run_log = RunLog(state, session, self._output, options, self._callbacks, self._console)
        try:
            run_log.show("loading torch", state.updates)
            if self._load_torch():
                from lakit.reference_trainer import loops

                loops.train(session, run_log, options)
            ending = self._ending()
        except BaseException as error:
            reason = str(error) or type(error).__name__
            session.interrupt(reason)
            if run_log.close(Ending(Cause.INTERRUPTED, reason), failed=True):
                log.info("saved update %d in %s", run_log.checkpoint.updates, self.folder)
            log_file.conclude(reason)
            raise
        saved = run_log.close(ending, failed=ending.cause in (Cause.STALLED, Cause.REFUSED))
        buffers, state = run_log.buffers(), run_log.checkpoint
        if not saved:
            raise TrainingError(
                f"{ending.reason}, and update {state.updates} could not be saved whole in {self.folder}"
            )
        log.info("saved update %d in %s; received %s", state.updates, self.folder, account(buffers))
        if ending.cause in (Cause.STALLED, Cause.REFUSED):
            log_file.conclude(ending.reason)
        else:
            log.info("ended: %s", ending.reason)
        if options.rank and ending.reason == "SIGTERM":
            log.warning("torchrun sends SIGTERM when it is stopped, and when another rank was lost")
        return TrainingResult(ending.cause, ending.reason, self.folder, state, buffers)

    def _load_torch(self) -> bool:
        """That takes seconds, in which the game may go. False if it did."""
        if self.session.ending:
            return False
        pool = ThreadPoolExecutor(1, "lakit-import")
        loading = pool.submit(_import_torch)
        pool.shutdown(wait=False)
        while not self.session.ending and not wait([loading], 0.02).done:
            pass
        if loading.done() and (error := loading.exception()):
            raise SetupError(f"torch cannot be loaded ({error}); {_INSTALL}") from error
        return not self.session.ending

    def _ending(self) -> Ending:
        assert self.session.ending
        return self.session.ending


def _run_to_resume(options: Options) -> Path | None:
    if options.continue_run:
        if not options.output:
            raise SetupError("--continue needs --output, the folder that holds the run")
        if os.path.lexists(Path(options.output, FILE_NAME)):
            return Path(options.output)
    return None if options.resume is None else Path(options.resume)


def _resolved(options: Options, state: Checkpoint) -> dict[str, object]:
    """With what a checkpoint has decided in their place."""
    preset = {} if state.learner else {"preset": state.preset}
    return {**options.recorded, **preset, "normalize": state.normalize}


def _import_torch() -> None:
    """The collector would spend a sixth of the time on looking through objects that all stay."""
    pause = gc.isenabled() and "torch" not in sys.modules
    if pause:
        gc.disable()
    try:
        importlib.import_module("torch")
    finally:
        if pause:
            gc.freeze()
            gc.enable()


class _LogFile(logging.Handler):
    """Opens the file for each line, so that it follows a folder that was deleted and made again."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self.setFormatter(LineFormatter("%(asctime)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        # A full disk is reported once, by the checkpoint.
        with contextlib.suppress(OSError), self._path.open("ab") as file:
            file.write(self.format(record).encode(errors="backslashreplace") + b"\n")

    def conclude(self, cause: str) -> None:
        """The log's last line. The caller, who gets the error, is the one to print it."""
        self.handle(logging.makeLogRecord({"msg": f"failed: {cause}", "levelno": logging.ERROR}))


@contextlib.contextmanager
def _logging_to(handler: H) -> Iterator[H]:
    logger = logging.getLogger("lakit")
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(handler)
    try:
        yield handler
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        with contextlib.suppress(OSError):
            handler.close()


def _quoted_switch(switch: str) -> str:
    name, _, value = switch.partition("=")
    return f'{name}="{value}"' if " " in value else switch
