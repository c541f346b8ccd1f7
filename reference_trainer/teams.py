"""A `PolicyRun` for each team that joins the session. No torch."""

import logging
import time
from collections.abc import Iterator, Sequence

from lakit.artifacts.runs import CheckpointError
from lakit.codec import ProtocolError
from lakit.codec.text import quoted
from lakit.reference_trainer.console import Console
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.places import Places, UndecidedError
from lakit.reference_trainer.results import Callback
from lakit.reference_trainer.run import PolicyRun
from lakit.reference_trainer.self_play import can_stand_in
from lakit.transport import Ending, Session, Team

log = logging.getLogger("lakit.train")

SETTLING_S = 1.0
"""Teams mostly begin in one tick, so all have joined their trainers this long after any has sent a buffer.
Three times as long after a team joins, its buffer is no longer waited for."""


class TeamRuns:
    def __init__(
        self,
        session: Session,
        places: Places,
        options: Options,
        callbacks: Sequence[Callback],
        console: Console | None,
    ) -> None:
        self._session, self._places, self._options = session, places, options
        self._callbacks, self._console = callbacks, console
        self._runs: list[PolicyRun] = []
        self.opponents: dict[Team, PolicyRun] = {}
        """The teams that do not learn, and the run whose earlier policies each plays with."""
        self._noticed = 0
        self._unclaimed: list[Team] = []
        self._waiting: dict[Team, float] = {}
        """The teams that have no run yet, and when the wait for other teams ends."""

    def __iter__(self) -> Iterator[PolicyRun]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    @property
    def are_all_begun(self) -> bool:
        """Whether every team that has joined so far has its run, or was refused."""
        return not self._waiting and self._noticed == len(self._session.teams)

    def update(self) -> None:
        """Begin the run of each team that has joined, as soon as it is known which stored run is its own."""
        for team in self._session.teams[self._noticed :]:
            self._noticed += 1
            self._unclaimed.append(team)
        self._unclaimed = [team for team in self._unclaimed if not self._claim(team)]
        for team in list(self._waiting):
            if team.tally.received:
                self._waiting[team] = min(self._waiting[team], time.perf_counter() + SETTLING_S)
            has_waited = time.perf_counter() >= self._waiting[team] and not self._session.is_undecided
            self._begin(team, is_settled=has_waited or self._session.ending is not None)
        for run in self._runs:
            if self._places.better_place(run.team):
                with self._places.turn(), run.speaking():
                    run.move_to(self._places.better_place(run.team) or run.folder)

    def close(self, ending: Ending, *, failed: bool) -> str | None:
        """Save every run. Returns why any has failed."""
        failures = []
        for run in self._runs:
            with run.speaking():
                if failure := run.close(ending, failed=failed):
                    failures.append(f"{run.label}: {failure}" if run.label else failure)
        return "; ".join(failures) or None

    def _claim(self, team: Team) -> bool:
        """Makes the team an opponent, or has it wait for a run. False while another team decides that."""
        learners = [run for run in self._runs if run.self_play]
        if learner := next((run for run in learners if can_stand_in(run.team.run, team.run)), None):
            self.opponents[team] = learner
            with learner.speaking():
                log.info(
                    "%s does not learn: it is sent the opponents of %s",
                    quoted(team.name),
                    quoted(learner.team.name),
                )
            return True
        may_self_play = any(origin.self_play for origin in self._places.origins)
        if may_self_play and any(can_stand_in(other.run, team.run) for other in self._waiting):
            return False
        if may_self_play and (self._runs or self._waiting):
            log.warning(
                "%s cannot be an opponent for --self-play, as its schemas or networks differ; it learns",
                quoted(team.name),
            )
        self._places.claim(team)
        self._waiting[team] = time.perf_counter() + 3 * SETTLING_S
        return True

    def _begin(self, team: Team, *, is_settled: bool) -> None:
        with self._places.turn():
            try:
                origin, output = self._places.choose(team, is_settled=is_settled)
            except UndecidedError:
                return
            except CheckpointError:
                raise
            except ProtocolError as error:
                self._places.give_up(team)
                self._session.refuse(team, str(error))
            else:
                run = PolicyRun(
                    origin, team, output, self._session, self._options, self._callbacks, self._console
                )
                self._runs.append(run)
                if output.path != self._places.path:
                    log.info("%s has its run in %s", quoted(team.name), output.path)
        del self._waiting[team]
