"""The training loops: take buffers from the session, learn from them, and give networks back.

PPO answers each gather of buffers with new networks. Cloning and flow matching get one recording, and send
networks unasked as they improve. A gather that goes wrong is rolled back, so the run's state is always sound.
"""

import contextlib
import logging
import pkgutil
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from lakit.codec import Method, ProtocolError, ShortExperience, Snapshot
from lakit.codec.errors import InputError
from lakit.codec.text import counted
from lakit.reference_trainer.algorithms.algorithm import Algorithm
from lakit.reference_trainer.algorithms.buffer import Buffer, Prepared, join, prepare
from lakit.reference_trainer.algorithms.devices import (
    choose_device,
    describe_device,
    device_failure,
    use_threads,
)
from lakit.reference_trainer.algorithms.fast_ppo import FastPPO
from lakit.reference_trainer.algorithms.imitation import Cloning, FlowMatching, Imitation
from lakit.reference_trainer.algorithms.learner import NotFiniteError
from lakit.reference_trainer.algorithms.ppo import PPO
from lakit.reference_trainer.algorithms.process_group import ProcessGroup
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.ranks import GlooGroup, RankEndedError
from lakit.reference_trainer.results import FAILED_CAUSES, Fate, GatherReport, SetupError, TrainingError
from lakit.reference_trainer.run import PolicyRun
from lakit.reference_trainer.teams import TeamRuns
from lakit.transport import Delivery, Session, Team

if TYPE_CHECKING:
    from lakit.artifacts.offline import Recordings

log = logging.getLogger("lakit.train")

_MOST_FAILURES_IN_A_ROW = 10
"""After this many non-finite buffers, or roll-backs, the next one is unlikely to be different."""
_MOST_PLACES_NAMED = 3
_MOST_SETS_REMEMBERED = 10_000
_POLL_S = 0.1
_ROUND_S = 0.5
"""A cloning game takes one set of networks a frame, so sending them faster would only build a backlog."""


class _SessionEndedError(Exception):
    """Unwinds an update whose result no game is left to take."""


class Loop(Protocol):
    """What answers one team."""

    @property
    def is_busy(self) -> bool:
        """Whether it has learning to do even if no buffer comes."""

    def step(self, deliveries: list[Delivery]) -> None:
        """Take one gather and publish its answer. A busy loop may be given none."""


def train(session: Session, runs: TeamRuns, options: Options, recordings: "Recordings | None") -> None:
    """Serves every team on this one thread, as a game's teams wait together. Ends with the session."""
    use_threads(options.threads)
    loops: dict[Team, Loop] = {}
    try:
        with (
            contextlib.suppress(_SessionEndedError),
            torch.enable_grad(),
            _process_group(session, next(iter(runs)), options) as group,
            _blaming(options.learner),
        ):
            while not session.ending:
                runs.update()
                for run in runs:
                    if run.team not in loops:
                        with run.speaking():
                            loops[run.team] = _loop_for(session, run, options, group, recordings)
                    if run.is_complete and len(runs) > 1:  # so that the last team's next buffer ends them all
                        session.complete(run.team)
                for team, run in runs.opponents.items():
                    if team not in loops:
                        loops[team] = _OpponentLoop(session, team, run)
                    if run.is_complete:
                        session.complete(team)
                busy = [team for team, loop in loops.items() if loop.is_busy]
                deliveries = session.poll(list(loops), 0 if busy else _POLL_S)
                if recordings and deliveries and runs.are_all_begun:
                    recordings.check_all_used()
                due = [deliveries[0].team] if deliveries else busy
                speakers = {run.team: run for run in runs} | runs.opponents
                for team in due:
                    with speakers[team].speaking():
                        loops[team].step(deliveries)
    except (MemoryError, RuntimeError) as error:
        if cause := device_failure(error):
            raise TrainingError(cause) from error
        raise


def _loop_for(
    session: Session, run: PolicyRun, options: Options, group: ProcessGroup, recordings: "Recordings | None"
) -> Loop:
    config = run.checkpoint.config
    device = choose_device(config.options.device, options.rank.local if options.rank else 0)
    log.info("training %s with torch %s on %s", config.method, torch.__version__, describe_device(device))
    demonstrations = _demonstrations(run.checkpoint, recordings) if recordings else None

    def make_learner(state: Checkpoint) -> Any:
        learner = learner_for(state)(state, device, plain=options.plain)
        shown = weakref.proxy(learner)  # a cycle would keep the ranks' port, and the device's memory

        def heartbeat() -> None:
            _keep_alive(session)
            run.show("learning", shown.updates)

        learner.group, learner.heartbeat = group, heartbeat
        if demonstrations and isinstance(learner, Algorithm):
            learner.imitate(demonstrations)
        return learner

    if config.method is Method.PPO:
        return _PPOLoop(session, run, make_learner, options.max_staleness)
    return _ImitationLoop(session, run, make_learner(run.checkpoint))


def learner_for(state: Checkpoint) -> type[Algorithm | Cloning | FlowMatching]:
    """The class that learns, by the game's method, the preset, or `--learner`."""
    method, name = state.config.method, state.learner
    if not name:
        ppo = FastPPO if state.preset == "fast" else PPO
        return ppo if method is Method.PPO else Cloning if method is Method.CLONING else FlowMatching
    if method is not Method.PPO:
        raise SetupError(f"--learner takes the place of PPO, and the game asks for {method}")
    try:
        found = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:  # the user's module can fail in any way
        raise SetupError(f"cannot load the learner {name}: {type(error).__name__}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise SetupError(f"{name} is not a subclass of lakit.reference_trainer.Algorithm")
    return found


def _demonstrations(state: Checkpoint, recordings: "Recordings") -> Buffer | None:
    """The recorded steps that this team is to imitate."""
    config = state.config
    if config.method is not Method.PPO:
        log.warning("--demonstrations is not used, since the game asks for %s and not for PPO", config.method)
        return None
    if not (recording := recordings.for_game(config, state.networks)):
        log.info("none of the demonstrations has this team's schemas")
        return None
    prepared = prepare(recording, config, repair=True)
    for place, count in prepared.non_finite.most_common(_MOST_PLACES_NAMED):
        log.warning("left out %s for non-finite values in %s", counted(count, "recorded episode"), place)
    if not prepared.buffer:
        raise ProtocolError("the demonstrations have no episode that can be learnt from")
    episodes = counted(len(prepared.buffer.lengths), "episode")
    log.info("also imitating %d recorded steps, in %s", len(prepared.buffer), episodes)
    return prepared.buffer


def _keep_alive(session: Session) -> None:
    """Tell the session that the learner is not stuck, or stop the learner if the session has ended."""
    if session.ending:
        raise _SessionEndedError
    session.progress()


@contextlib.contextmanager
def _process_group(session: Session, run: PolicyRun, options: Options) -> Iterator[ProcessGroup]:
    if options.rank is None:
        yield ProcessGroup()
        return

    ranks = GlooGroup(options.rank, options.session.stall_limit, lambda: _keep_alive(session))
    try:
        run.show("waiting for the other ranks", run.checkpoint.updates)
        state = ranks.meet(run.checkpoint)
        run.advance(state)
        session.publish(state.snapshots, state.version)
        yield ranks
    except RankEndedError as ended:
        session.interrupt(str(ended))
        while session.gather():
            pass
    except (SetupError, TrainingError, ProtocolError) as error:
        ranks.leave(str(error), failed=True)
        raise
    finally:
        ending = session.ending
        failed = ending is None or ending.cause in FAILED_CAUSES
        ranks.leave(ending.reason if ending else "it failed", failed=failed)


@contextlib.contextmanager
def _blaming(learner: str | None) -> Iterator[None]:
    """With a user's learner, an exception is a failed run and not a fault in lakit."""
    try:
        yield
    except (InputError, SetupError, TrainingError, MemoryError, _SessionEndedError, RankEndedError):
        raise
    except Exception as error:
        if not learner:
            raise
        log.exception("the learner raised an exception")
        raise TrainingError(f"the learner {learner} failed: {type(error).__name__}: {error}") from error


class _Intake:
    """Prepares buffers for learning, and says why any part of one is left out."""

    def __init__(self, run: PolicyRun, *, repair: bool) -> None:
        self._run, self._config, self._repair = run, run.checkpoint.config, repair
        self._warned: set[str] = set()
        self.non_finite_in_a_row = 0
        """How many buffers since the last usable one had no finite episode."""

    def prepare(self, delivery: Delivery, report: GatherReport) -> Prepared | None:
        """None, with a warning, if there is nothing in it to learn from."""
        experience, game, config = delivery.experience, delivery.game, self._config
        if experience.buffer_id != 0:
            self._reject(
                f"{game} sent replay buffer {experience.buffer_id}, and only buffer 0 is learnt from"
            )
            return None
        if isinstance(experience, ShortExperience) and config.method is Method.PPO:
            self._reject(f"{game} sent experience without rewards, which PPO cannot learn from")
            return None
        prepared = prepare(experience, config, repair=self._repair)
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
            if not len(prepared.buffer):
                self.non_finite_in_a_row += 1
                self._run.setback = f"the game keeps sending a NaN or an infinity in {places[0][0]}"
        elif not len(prepared.buffer):
            self._reject(
                f"no step of the {experience.step_count} from {game} is left after trimming; "
                "lower TrimEpisodeStartStepNum or TrimEpisodeEndStepNum"
            )
        if not len(prepared.buffer):
            return None
        self.non_finite_in_a_row = 0
        return prepared

    def _reject(self, reason: str) -> None:
        log.warning("%s", reason)
        self._run.setback = reason


class _PPOLoop:
    is_busy = False

    def __init__(
        self,
        session: Session,
        run: PolicyRun,
        make_learner: Callable[[Checkpoint], Algorithm],
        max_staleness: int,
    ) -> None:
        self._session, self._run, self._make_learner = session, run, make_learner
        self._learner = learner = make_learner(run.checkpoint)
        self._intake = _Intake(run, repair=learner.repairs_glitches)
        run.begin_diagnoses(normalized=learner.normalizer is not None, trained=learner.arrived_trained)
        self._max_staleness = max_staleness
        self._roll_backs = 0
        self._recent = deque([hash(run.checkpoint.snapshots)], maxlen=_MOST_SETS_REMEMBERED)
        self._answered_at = time.perf_counter()
        run.show("the games are playing", learner.updates)

    def step(self, deliveries: list[Delivery]) -> None:
        run, began = self._run, time.perf_counter()
        if run.is_complete:
            run.fates[Fate.DECLINED] += len(deliveries)
            self._session.complete(run.team)
            return
        for delivery in deliveries:
            if delivery.is_resent and self._learner.group.size == 1:  # ranks have to keep the same networks
                self._adopt(delivery)

        fates, usable = [], []
        report = GatherReport(replace(run.checkpoint, gathers=run.checkpoint.gathers + 1), deliveries, [])
        for delivery in deliveries:
            if self._is_outdated(delivery):
                fates.append(Fate.OUTDATED)
            elif prepared := self._intake.prepare(delivery, report):
                fates.append(Fate.LEARNT)
                usable.append((delivery, prepared))
            else:
                fates.append(Fate.UNUSABLE)
        if self._intake.non_finite_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            run.fates.update(fates)
            count = self._intake.non_finite_in_a_row
            raise TrainingError(f"no episode of {count} buffers in a row could be learnt from: {run.setback}")
        if usable and not self._learn_or_roll_back(usable, report):
            fates = [Fate.ROLLED_BACK if fate is Fate.LEARNT else fate for fate in fates]
        if self._roll_backs == _MOST_FAILURES_IN_A_ROW:
            run.fates.update(fates)
            raise TrainingError(f"nothing was learnt from {self._roll_backs} gathers in a row: {run.setback}")
        report.fates = fates
        if run.self_play:
            run.self_play.end_gather(run.checkpoint, report, began)

        steps = report.checkpoint.steps - run.checkpoint.steps
        run.advance(report.checkpoint)
        self._session.publish(report.checkpoint.snapshots, report.checkpoint.version, run.team)
        now = time.perf_counter()
        report.metrics["time/steps_per_second"] = steps / (now - self._answered_at)
        report.metrics["time/learning_seconds"] = now - began
        self._answered_at = now
        run.record(report)
        run.show("the games are playing", self._learner.updates)
        if run.self_play:
            run.self_play.begin_gather()

    def _adopt(self, delivery: Delivery) -> None:
        """Go on from the networks that a game has sent, with new optimisers and statistics."""
        before, snapshots = self._run.checkpoint, delivery.played_by.snapshots
        state = replace(before, snapshots=snapshots, arrays={}, optimizer_steps={}, scales={})
        self._learner = self._make_learner(replace(state, updates=0))
        self._learner.updates = before.updates
        self._run.advance(self._learner.commit(state))
        self._recent = deque([hash(snapshots)], maxlen=_MOST_SETS_REMEMBERED)
        log.info("%s has sent its networks again, and training goes on from those", delivery.game)

    def _is_outdated(self, delivery: Delivery) -> bool:
        if not (self._learner.updates or self._run.began_trained):
            return False  # so far, one game's starting weights are as good as another's
        played_by = hash(delivery.played_by.snapshots)
        if played_by in self._recent:
            # Games that do not wait for each other may each have a gather to themselves.
            turns = max(self._run.team.game_count, 1) if self._session.options.lead else 1
            if (age := self._recent.index(played_by)) <= self._max_staleness * turns:
                return False
            why = f"networks that are {counted(age, 'gather')} old, which is more than --max-staleness allows"
        else:
            why = "other networks than this run's"
        log.warning(
            "%s played with %s; it gets the current ones, and that buffer is not used", delivery.game, why
        )
        return True

    def _learn_or_roll_back(self, usable: Sequence[tuple[Delivery, Prepared]], report: GatherReport) -> bool:
        """False if the gather was rolled back."""
        try:
            self._learn(usable, report)
        except NotFiniteError as error:
            log.warning("the gather was rolled back: %s is not finite; the networks stay as they were", error)
            report.checkpoint = self._learner.roll_back(report.checkpoint)
            self._roll_backs += 1
            self._run.setback = (
                f"{error} was not finite, so learning was rolled back; "
                "lower the learning rates, or look for huge observations or rewards"
            )
            if report.checkpoint.preset == "standard":
                self._run.setback += ", which --preset fast would standardise"
            return False
        self._roll_backs = 0
        if self._learner.idle:
            self._run.setback = self._learner.idle
        else:
            self._run.has_learnt = True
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
        report.returns = {d: float(p.reward_sums[p.whole].mean()) for d, p in usable if p.whole.any()}
        buffer = join([prepared.buffer for _, prepared in usable])
        metrics, per_update = self._learner.learn(Rollout(self._learner, buffer, players))
        _, steps = self._learner.group.place(row)
        checkpoint = self._learner.commit(previous)
        report.checkpoint = replace(checkpoint, steps=previous.steps + steps, version=previous.updates)
        report.metrics |= metrics
        report.per_update = per_update
        self._recent.appendleft(hash(checkpoint.snapshots))


class _OpponentLoop:
    """Answers a team with the opponent that self-play has drawn for another, and learns nothing."""

    is_busy = False

    def __init__(self, session: Session, team: Team, learner: PolicyRun) -> None:
        self._session, self._team, self._learner = session, team, learner

    def step(self, deliveries: list[Delivery]) -> None:
        assert self._learner.self_play
        self._session.publish(
            self._learner.self_play.hand_out(), self._learner.checkpoint.version, self._team
        )


class _ImitationLoop:
    def __init__(self, session: Session, run: PolicyRun, learner: Imitation) -> None:
        self._session, self._run, self._learner = session, run, learner
        self._intake = _Intake(run, repair=learner.repairs_glitches)
        run.begin_diagnoses(normalized=False)
        self._recordings: list[Buffer] = []
        self._roll_backs = 0
        self._published_at = time.perf_counter()
        run.show("waiting for the recording", learner.updates)

    @property
    def is_busy(self) -> bool:
        return bool(self._recordings) and not self._run.is_complete

    def step(self, deliveries: list[Delivery]) -> None:
        if self._run.is_complete:
            self._run.fates[Fate.DECLINED] += len(deliveries)
            if deliveries:  # REPLY-EACH: a cloning game gets at least one set before Complete
                checkpoint = self._run.checkpoint
                self._session.publish(checkpoint.snapshots, checkpoint.version, self._run.team)
        else:
            self._round(deliveries)
        if self._run.is_complete:
            self._session.complete(self._run.team)

    def _round(self, deliveries: list[Delivery]) -> None:
        run, learner, previous = self._run, self._learner, self._run.checkpoint
        report = GatherReport(previous, deliveries, [])
        report.fates = [self._take(delivery, report) for delivery in deliveries]
        if not self._recordings:
            run.fates.update(report.fates)
            raise ProtocolError("the recording has no episode that can be learnt from")
        if Fate.LEARNT in report.fates:
            learner.study(join(self._recordings))
        began, every = time.perf_counter(), run.snapshot_interval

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
            run.advance(report.checkpoint)
        else:
            self._roll_backs, run.has_learnt, report.per_update = 0, True, per_update
            seconds = time.perf_counter() - began
            report.metrics["time/updates_per_second"] = (learner.updates - previous.updates) / seconds
            run.advance(report.checkpoint)
            if learner.is_evaluation_due:
                report.metrics |= learner.evaluate()
        run.record(report)
        if run.is_complete or (report.per_update and is_time_to_publish()):
            self._session.publish(report.checkpoint.snapshots, report.checkpoint.version, run.team)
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
        if self._roll_backs == _MOST_FAILURES_IN_A_ROW:
            raise TrainingError(
                f"{error} was not finite in {self._roll_backs} tries in a row; "
                "lower LearningRate, or look for huge values in the recording"
            )
        self._run.setback = f"{error} was not finite, so learning was rolled back; lower LearningRate"
        log.warning("rolled back to update %d: %s is not finite", previous.updates, error)
        return self._learner.roll_back(previous)
