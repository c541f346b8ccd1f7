"""The trainer as a process: it listens, waits for a game, loads torch, and ends with its session.

Everything that belongs to one team's policy is in a `PolicyRun`.
"""

import contextlib
import gc
import importlib
import importlib.util
import logging
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from lakit.artifacts.runs import SNAPSHOTS
from lakit.codec import Limits, Transport
from lakit.reference_trainer.console import Console, logging_to
from lakit.reference_trainer.games import GameCopies
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.origin import check_weights
from lakit.reference_trainer.places import Places
from lakit.reference_trainer.results import (
    FAILED_CAUSES,
    Callback,
    Fate,
    SetupError,
    TrainingError,
    TrainingResult,
)
from lakit.reference_trainer.teams import TeamRuns
from lakit.transport import Cause, Ending, Run, Session
from lakit.transport.launch import Launch, parse_launch

if TYPE_CHECKING:
    from lakit.artifacts.offline import Recordings

log = logging.getLogger("lakit.train")

MOST_TEAMS = 64
_POLL_S = 0.05
_INSTALL = 'in a clone of lakit, run: pip install -c constraints.txt ".[train]"'


class Trainer:
    """Listens or attaches as soon as it is made. `arguments` are those of the engine's train.py.

    result = Trainer(sys.argv[1:], callbacks=[print]).run()

    Raises LaunchError, SetupError or CheckpointError if it cannot begin.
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
        self._places = Places(options)
        # The learner itself is not imported yet, because that would load torch before the trainer listens.
        package = (options.learner or "").partition(":")[0].partition(".")[0]
        if package and package not in sys.modules and not importlib.util.find_spec(package):
            raise SetupError(f"cannot load the learner {options.learner}: there is no module {package}")
        launch = arguments if isinstance(arguments, Launch) else parse_launch(arguments)
        if options.rank:
            launch = options.rank.launch(launch)
        self._copies = None if options.game is None else GameCopies(options.game, launch, options)

        with contextlib.ExitStack() as stack:
            self._console = None if options.quiet else stack.enter_context(logging_to(Console()))
            self._recordings = _read_demonstrations(self._places, options)
            most = 1 if options.rank else MOST_TEAMS
            session_options = replace(options.session, admit=self._admit, max_teams=most)
            if self._copies:
                launch, session_options = self._copies.launch, self._copies.session_options(session_options)
            self.session = stack.enter_context(Session(launch, session_options, offline=options.offline))
            stack.callback(self._places.close)
            self._places.open(self.session.folder, launch.task)
            self._cleanup = stack.pop_all()

    @property
    def folder(self) -> Path:
        return self._places.path

    def run(self) -> TrainingResult:
        """Train until the session ends, save, and close.

        Raises TrainingError if training failed, could learn nothing, or could not be saved. In the main
        thread, Ctrl-C and SIGTERM are a request to save and return.
        """
        with self:
            self.session.stop_on_signals()
            self._announce()
            if self._copies:
                self._cleanup.callback(self._copies.close)
                self._copies.start(self.session, self.folder)
            self.session.start()
            return self._train()

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _admit(self, game: Run, limits: Limits) -> None:
        self._options.session.admit(game, limits)
        check_weights(game, limits)

    def _announce(self) -> None:
        session, options = self.session, self._options
        if options.rank:
            log.info("rank %d of %d", options.rank.index, options.rank.size)
        log.info("output folder: %s", self.folder)
        for line in (line for origin in self._places.origins for line in origin.describe()):
            log.info("%s", line)
        if options.offline:
            steps = options.offline.recording.step_count
            log.info("learning from %d steps; the networks go to %s", steps, self.folder / SNAPSHOTS)
            return
        verb = "attached to" if session.launch.transport is Transport.SHARED_MEMORY else "listening on"
        log.info("ready, %s %s", verb, session.place)
        if not (session.launch.by_engine or self._copies):
            for switches in session.game_switches:
                log.info("start a game with: %s", " ".join(map(_quoted_switch, switches)))
                log.info("or, in the communicator's settings: %s", _communicator_settings(switches))

    def _train(self) -> TrainingResult:
        session, options = self.session, self._options
        runs = TeamRuns(session, self._places, options, self._callbacks, self._console)
        try:
            runs.update()
            self._load_torch(runs)
            while not (runs or session.ending):
                session.poll([], _POLL_S)
                runs.update()
            if not session.ending:
                from lakit.reference_trainer import loops

                loops.train(session, runs, options, self._recordings)
            runs.update()
        except BaseException as error:
            reason = str(error) or type(error).__name__
            session.interrupt(reason)
            runs.close(Ending(Cause.INTERRUPTED, reason), failed=True)
            raise
        ending = session.ending
        assert ending
        if options.rank and ending.signal is signal.SIGTERM:
            log.warning("torchrun sends SIGTERM when it is stopped, and when another rank was lost")
        session_failed = ending.cause in FAILED_CAUSES  # the result's cause tells the caller so
        failure = runs.close(ending, failed=session_failed)
        if not runs and not session_failed:
            if refusal := session.tally.refusal:
                raise TrainingError(f"nothing was learnt: every game was refused: {refusal}")
            log.info("ended before any training: %s", ending.reason)
        if failure and not session_failed:
            raise TrainingError(failure)
        teams = {run.folder: run.checkpoint for run in runs}
        buffers = {fate: sum(run.buffers()[fate] for run in runs) for fate in Fate} if runs else {}
        first = next(iter(teams.values()), None)
        return TrainingResult(ending.cause, ending.reason, self.folder, first, buffers, ending.signal, teams)

    def _load_torch(self, runs: TeamRuns) -> None:
        """Returns early if the session ends. The import takes seconds, in which games may come and go."""
        if self.session.ending:
            return
        pool = ThreadPoolExecutor(1, "lakit-import")
        loading = pool.submit(_import_torch)
        pool.shutdown(wait=False)
        while not self.session.ending and not wait([loading], 0.02).done:
            runs.update()
            for run in runs:
                run.show("loading torch", run.checkpoint.updates)
        if loading.done() and (error := loading.exception()):
            raise SetupError(f"torch cannot be loaded ({error}); {_INSTALL}") from error


def check_inputs(options: Options) -> None:
    """Read the runs and recordings that a trainer would start from, and raise as it would."""
    _read_demonstrations(Places(options), options)


def _read_demonstrations(places: Places, options: Options) -> "Recordings | None":
    if not (paths := [path for origin in places.origins for path in origin.demonstrations]):
        return None
    from lakit.artifacts.offline import Recordings  # only now, since every launch would pay for it

    return Recordings(paths, options.session.limits, options.session.release, log.info)


def _import_torch() -> None:
    """Pauses the garbage collector, which would take a sixth of the time and find nothing to free."""
    pause = gc.isenabled() and "torch" not in sys.modules
    if pause:
        gc.disable()
    try:
        importlib.import_module("torch")
    finally:
        if pause:
            gc.freeze()
            gc.enable()


def _communicator_settings(switches: Sequence[str]) -> str:
    """The settings that attach a game from the editor, as these switches do from a command line."""
    settings = ["bUseExternalTrainingProcess on"]
    for switch in switches[1:]:
        name, _, value = switch.removeprefix("-LearningAgents").partition("=")
        settings.append("IpAddress that of this machine" if name == "Hostname" else f"{name} {value}")
    return ", ".join(settings)


def _quoted_switch(switch: str) -> str:
    name, _, value = switch.partition("=")
    return f'{name}="{value}"' if " " in value else switch
