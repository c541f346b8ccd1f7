"""The trainer as a process: it listens, gives each team that joins a `PolicyRun`, and ends with its session.

One thread learns for every team, since a game's teams wait together. A sole team is no special case.
"""

import contextlib
import gc
import importlib
import importlib.util
import logging
import signal
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from lakit.artifacts.runs import SNAPSHOTS, CheckpointError
from lakit.codec import Limits, Method, ProtocolError, Transport
from lakit.codec.text import quoted
from lakit.reference_trainer.console import Console, logging_to
from lakit.reference_trainer.games import GameCopies
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.origin import check_weights
from lakit.reference_trainer.places import Places, UndecidedError
from lakit.reference_trainer.results import (
    FAILED_CAUSES,
    Callback,
    Fate,
    SetupError,
    TrainingError,
    TrainingResult,
)
from lakit.reference_trainer.run import PolicyRun
from lakit.reference_trainer.self_play import can_stand_in
from lakit.transport import Cause, Ending, Run, Session, Team
from lakit.transport.launch import Launch, parse_launch

if TYPE_CHECKING:
    from lakit.artifacts.offline import Recordings
    from lakit.reference_trainer.loops import Loop

log = logging.getLogger("lakit.train")

MOST_TEAMS = 64
SETTLING_S = 1.0
"""Teams mostly begin in one tick, so all have joined their trainers this long after any has sent a buffer.
Three times as long after a team joins, its buffer is no longer waited for."""
_POLL_S = 0.1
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
        self._seen: set[Team] = set()
        self._waiting: dict[Team, float] = {}
        """The teams that have no run yet, and when the wait for other teams ends."""
        self._runs: dict[Team, PolicyRun] = {}
        self._opponents: dict[Team, PolicyRun] = {}
        """The teams that do not learn, and the run whose earlier policies each plays with."""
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
        for line in (line for origin in self._places.origins for line in origin.notes):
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
        session = self.session
        try:
            self._load_torch()
            if not session.ending:
                self._serve()
            self._take_in_teams()
        except BaseException as error:
            reason = str(error) or type(error).__name__
            session.interrupt(reason)
            self._close_runs(Ending(Cause.INTERRUPTED, reason), failed=True)
            raise
        ending, runs = session.ending, self._runs.values()
        assert ending
        if self._options.rank and ending.signal is signal.SIGTERM:
            log.warning("torchrun sends SIGTERM when it is stopped, and when another rank was lost")
        if ending.cause in FAILED_CAUSES:  # the result's cause tells the caller so
            self._close_runs(ending, failed=True)
        elif failure := self._close_runs(ending, failed=False):
            raise TrainingError(failure)
        elif not runs:
            if refusal := session.tally.refusal:
                raise TrainingError(f"nothing was learnt: every game was refused: {refusal}")
            log.info("ended before any training: %s", ending.reason)
        teams = {run.output.path: run.checkpoint for run in runs}
        buffers = {fate: sum(run.buffers()[fate] for run in runs) for fate in Fate} if runs else {}
        first = next(iter(teams.values()), None)
        return TrainingResult(ending.cause, ending.reason, self.folder, first, buffers, ending.signal, teams)

    def _load_torch(self) -> None:
        """Returns early if the session ends. The import takes seconds, in which games may come and go."""
        self._take_in_teams()
        if self.session.ending:
            return
        pool = ThreadPoolExecutor(1, "lakit-import")
        loading = pool.submit(_import_torch)
        pool.shutdown(wait=False)
        while not self.session.ending and not wait([loading], 0.02).done:
            self._take_in_teams()
            for run in self._runs.values():
                run.show("loading torch")
        if loading.done() and (error := loading.exception()):
            raise SetupError(f"torch cannot be loaded ({error}); {_INSTALL}") from error

    def _serve(self) -> None:
        """Answer every team's buffers, until the session ends."""
        from lakit.reference_trainer.loops import learning, make_loop

        session = self.session
        loops: dict[Team, Loop] = {}
        with learning(session, self._options) as group:
            while not session.ending:
                self._take_in_teams()
                served = self._runs | self._opponents
                for team, run in served.items():
                    if team is run.team and team not in loops:
                        with run.speaking():
                            loops[team] = make_loop(run, group, self._recordings)
                    # So that the last team's next buffer ends them all.
                    if run.is_complete and (len(self._runs) > 1 or team in self._opponents):
                        session.complete(team)
                busy = [team for team, loop in loops.items() if loop.is_busy]
                deliveries = session.poll(list(served), 0 if busy else _POLL_S)
                all_begun = not self._waiting and len(self._seen) == len(session.teams)
                if self._recordings and deliveries and all_begun:
                    self._recordings.check_all_used()
                for team in [deliveries[0].team] if deliveries else busy:
                    run = served[team]
                    with run.speaking():
                        if team in self._opponents:
                            assert run.self_play
                            session.publish(run.self_play.hand_out(), run.checkpoint.version, team)
                        else:
                            self._look_for_other_learners(run)
                            loops[team].step(deliveries)

    def _look_for_other_learners(self, run: PolicyRun) -> None:
        if run.others_learn or run.checkpoint.config.method is not Method.PPO:
            return
        others = [other for other in self._runs.values() if other is not run]
        if any(other.policy_learning_rate for other in others) or self._places.has_other_trainers():
            run.others_learn = True
            log.info("the return also depends on other teams' learning, so no best networks are kept")

    def _take_in_teams(self) -> None:
        """Begin the run of each team that has joined, as soon as it is known which stored run is its own."""
        for team in list(self.session.teams):
            if team not in self._seen and self._give_role(team):
                self._seen.add(team)
        for team in list(self._waiting):
            if team.tally.received:
                self._waiting[team] = min(self._waiting[team], time.perf_counter() + SETTLING_S)
            has_waited = time.perf_counter() >= self._waiting[team] and not self.session.is_undecided
            with contextlib.suppress(UndecidedError), self._places.turn():
                self._begin_run(team, is_settled=has_waited or self.session.ending is not None)
                del self._waiting[team]
        for team, run in self._runs.items():
            if self._places.better_place(team):
                with self._places.turn(), run.speaking():
                    run.move_to(self._places.better_place(team) or run.output.path)

    def _give_role(self, team: Team) -> bool:
        """Makes the team an opponent, or has it wait for a run. False while another team decides that."""
        for run in self._runs.values():
            if run.self_play and can_stand_in(run.team.run, team.run):
                self._opponents[team] = run
                with run.speaking():
                    names = quoted(team.name), quoted(run.team.name)
                    log.info("%s does not learn: it is sent the opponents of %s", *names)
                return True
        if any(origin.self_play for origin in self._places.origins):
            if any(can_stand_in(other.run, team.run) for other in self._waiting):
                return False
            if self._runs or self._waiting:
                log.warning(
                    "%s cannot be an opponent for --self-play, as its schemas or networks differ; it learns",
                    quoted(team.name),
                )
        self._places.claim(team)
        self._waiting[team] = time.perf_counter() + 3 * SETTLING_S
        return True

    def _begin_run(self, team: Team, *, is_settled: bool) -> None:
        """Refuses a team that does not fit its run. Raises UndecidedError as `Places.origin_of` does."""
        try:
            origin = self._places.origin_of(team, is_settled=is_settled)
            state = origin.admit(team.run, trust_game=not self.session.is_remote)
        except CheckpointError:
            raise
        except ProtocolError as error:
            self._places.give_up(team)
            self.session.refuse(team, str(error))
            return
        output = self._places.folder_of(team, origin)
        self._runs[team] = PolicyRun(
            origin, state, team, output, self.session, self._callbacks, self._console
        )
        if output.path != self.folder:
            log.info("%s has its run in %s", quoted(team.name), output.path)

    def _close_runs(self, ending: Ending, *, failed: bool) -> str:
        """Save every run. Returns why any has failed."""
        failures = []
        for run in self._runs.values():
            with run.speaking():
                if failure := run.close(ending, failed=failed):
                    failures.append(f"{run.output.label}: {failure}" if run.output.label else failure)
        return "; ".join(failures)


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
