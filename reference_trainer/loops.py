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
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lakit.codec import Method, ProtocolError, ShortExperience, Snapshot
from lakit.codec.errors import InputError
from lakit.codec.text import counted
from lakit.codec.words import NO_VERSION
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
from lakit.reference_trainer.algorithms.learner import Learner, NotFiniteError
from lakit.reference_trainer.algorithms.ppo import PPO
from lakit.reference_trainer.algorithms.process_group import ProcessGroup
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.ranks import GlooGroup, RankEndedError
from lakit.reference_trainer.results import FAILED_CAUSES, Fate, GatherReport, SetupError, TrainingError
from lakit.reference_trainer.run import PolicyRun
from lakit.transport import Delivery, Session

if TYPE_CHECKING:
    from lakit.artifacts.offline import Recordings

log = logging.getLogger("lakit.train")

_MOST_FAILURES_IN_A_ROW = 10
"""After this many non-finite buffers, or roll-backs, the next one is unlikely to be different."""
_MOST_PLACES_NAMED = 3
_MOST_SETS_REMEMBERED = 10_000
_ROUND_S = 0.5
"""A cloning game takes one set of networks a frame, so sending them faster would only build a backlog."""


class _SessionEndedError(Exception):
    """Unwinds an update whose result no game is left to take."""


@contextlib.contextmanager
def learning(session: Session, options: Options) -> Iterator[ProcessGroup]:
    """Sets torch up for the loops. A failure of the device, a rank or a user's learner is a TrainingError."""
    use_threads(options.threads)
    try:
        with (
            contextlib.suppress(_SessionEndedError),
            torch.enable_grad(),
            _process_group(session, options) as group,
            _blaming(options.learner),
        ):
            yield group
    except (MemoryError, RuntimeError) as error:
        if cause := device_failure(error):
            raise TrainingError(cause) from error
        raise


def make_loop(run: PolicyRun, group: ProcessGroup, recordings: "Recordings | None") -> "Loop":
    if isinstance(group, GlooGroup):
        run.show("waiting for the other ranks")
        run.advance(group.meet(run.checkpoint))
        run.publish()
    method = run.checkpoint.config.method
    if method is Method.PPO:
        return _PPOLoop(run, group, recordings)
    if recordings:
        log.warning("--demonstrations is not used, since the game asks for %s and not for PPO", method)
    return _ImitationLoop(run, group)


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
def _process_group(session: Session, options: Options) -> Iterator[ProcessGroup]:
    if options.rank is None:
        yield ProcessGroup()
        return

    ranks = GlooGroup(options.rank, options.session.stall_limit, lambda: _keep_alive(session))
    try:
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


class Loop:
    """Answers one team's buffers."""

    _learner: Learner

    def __init__(self, run: PolicyRun, group: ProcessGroup) -> None:
        self._run, self._group, self._config = run, group, run.checkpoint.config
        rank = run.options.rank
        self._device = choose_device(self._config.options.device, rank.local if rank else 0)
        where = describe_device(self._device)
        log.info("training %s with torch %s on %s", self._config.method, torch.__version__, where)
        self._warned_of: set[str] = set()
        self._non_finite_in_a_row = self._roll_backs_in_a_row = 0

    @property
    def is_busy(self) -> bool:
        """Whether there is learning to do even if no buffer comes."""
        return False

    def step(self, deliveries: list[Delivery]) -> None:
        """Take one gather and publish its answer. A busy loop may be given no buffer."""
        raise NotImplementedError

    def _make_learner(self, state: Checkpoint) -> Any:
        run = self._run
        learner = learner_for(state)(state, self._device, plain=run.options.plain)
        shown = weakref.proxy(learner)  # a cycle would keep the ranks' port, and the device's memory

        def heartbeat() -> None:
            _keep_alive(run.session)
            run.show("learning", shown.updates)

        learner.group, learner.heartbeat = self._group, heartbeat
        return learner

    def _prepare(self, delivery: Delivery, report: GatherReport) -> Prepared | None:
        """None, with a warning, if the buffer has nothing to learn from."""
        experience, game = delivery.experience, delivery.game
        if experience.buffer_id != 0:
            reason = f"{game} sent replay buffer {experience.buffer_id}, and only buffer 0 is learnt from"
        elif isinstance(experience, ShortExperience) and self._config.method is Method.PPO:
            reason = f"{game} sent experience without rewards, which PPO cannot learn from"
        else:
            prepared = prepare(experience, self._config, repair=self._learner.repairs_glitches)
            self._note_non_finite(delivery, prepared, report)
            if len(prepared.buffer):
                self._non_finite_in_a_row = 0
                return prepared
            if prepared.non_finite:
                place = prepared.non_finite.most_common(1)[0][0]
                self._non_finite_in_a_row += 1
                self._run.setback = f"the game keeps sending a NaN or an infinity in {place}"
                return None
            reason = (
                f"no step of the {experience.step_count} from {game} is left after trimming; "
                "lower TrimEpisodeStartStepNum or TrimEpisodeEndStepNum"
            )
        log.warning("%s", reason)
        self._run.setback = reason
        return None

    def _note_non_finite(self, delivery: Delivery, prepared: Prepared, report: GatherReport) -> None:
        """Each place gets one warning, and the metric goes on counting."""
        tag = "experience/non_finite_episodes"
        report.metrics[tag] = report.metrics.get(tag, 0) + prepared.non_finite.total()
        places = dict(prepared.non_finite.most_common(_MOST_PLACES_NAMED))
        if not self._warned_of.issuperset(places):
            self._warned_of.update(places)
            log.warning(
                "left out %d of %s from %s for non-finite values: %s",
                prepared.non_finite.total(),
                counted(delivery.experience.episode_count, "episode"),
                delivery.game,
                "; ".join(f"{count} in {place}" for place, count in places.items()),
            )


class _PPOLoop(Loop):
    _learner: Algorithm

    def __init__(self, run: PolicyRun, group: ProcessGroup, recordings: "Recordings | None") -> None:
        super().__init__(run, group)
        self._demonstrations = _demonstrations(run.checkpoint, recordings) if recordings else None
        self._start_from(run.checkpoint)
        learner = self._learner
        run.begin_diagnoses(normalized=learner.normalizer is not None, trained=learner.arrived_trained)
        self._published_at = time.perf_counter()
        run.show("the games are playing")

    def step(self, deliveries: list[Delivery]) -> None:
        run, began = self._run, time.perf_counter()
        if run.is_complete:
            run.fates[Fate.DECLINED] += len(deliveries)
            run.session.complete(run.team)
            return
        for delivery in deliveries:
            if delivery.is_resent and self._group.size == 1:  # ranks have to keep the same networks
                self._adopt(delivery)

        previous = run.checkpoint
        report = GatherReport(replace(previous, gathers=previous.gathers + 1), deliveries, [])
        fates, usable = dict.fromkeys(deliveries, Fate.UNUSABLE), {}
        for delivery in deliveries:
            if self._is_outdated(delivery):
                fates[delivery] = Fate.OUTDATED
            elif prepared := self._prepare(delivery, report):
                usable[delivery] = prepared
        if usable:
            fates |= dict.fromkeys(usable, self._learn_or_roll_back(usable, report))
        report.fates = list(fates.values())
        if problem := self._why_to_give_up():
            run.fates.update(report.fates)
            raise TrainingError(f"{problem}: {run.setback}")
        if run.self_play:
            run.self_play.end_gather(previous, report, began)

        run.advance(report.checkpoint)
        run.publish()
        now, steps = time.perf_counter(), report.checkpoint.steps - previous.steps
        report.metrics["time/steps_per_second"] = steps / (now - self._published_at)
        report.metrics["time/learning_seconds"] = now - began
        self._published_at = now
        run.record(report)
        run.show("the games are playing")
        if run.self_play:
            run.self_play.begin_gather()

    def _start_from(self, state: Checkpoint) -> None:
        self._learner = self._make_learner(state)
        if self._demonstrations:
            self._learner.imitate(self._demonstrations)
        self._recent = deque([hash(state.snapshots)], maxlen=_MOST_SETS_REMEMBERED)

    def _adopt(self, delivery: Delivery) -> None:
        """Go on from the networks that a game has sent, with new optimisers and statistics."""
        before, snapshots = self._run.checkpoint, delivery.played_by.snapshots
        state = replace(before, snapshots=snapshots, arrays={}, optimizer_steps={}, scales={})
        self._start_from(replace(state, updates=0))
        self._learner.updates = before.updates
        self._run.advance(self._learner.commit(state))
        log.info("%s has sent its networks again, and training goes on from those", delivery.game)

    def _is_outdated(self, delivery: Delivery) -> bool:
        run, played_by = self._run, hash(delivery.played_by.snapshots)
        if not (self._learner.updates or run.began_trained):
            return False  # so far, one game's starting weights are as good as another's
        age = self._recent.index(played_by) if played_by in self._recent else None
        # Games that do not wait for each other may each have a gather to themselves.
        turns = max(run.team.game_count, 1) if run.session.options.lead else 1
        if age is not None and age <= run.options.max_staleness * turns:
            return False
        if age is None or delivery.played_by.version == NO_VERSION:  # as after a resume, or in a late game
            log.info(
                "%s now gets the run's networks, and learning starts with its next buffer", delivery.game
            )
        else:
            log.warning(
                "%s played with networks that are %s old, which is more than --max-staleness allows; "
                "it gets the current ones, and that buffer is not used",
                delivery.game,
                counted(age, "gather"),
            )
        return True

    def _why_to_give_up(self) -> str | None:
        if self._non_finite_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            return f"no episode of {self._non_finite_in_a_row} buffers in a row could be learnt from"
        if self._roll_backs_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            return f"nothing was learnt from {self._roll_backs_in_a_row} gathers in a row"
        return None

    def _learn_or_roll_back(self, usable: Mapping[Delivery, Prepared], report: GatherReport) -> Fate:
        run = self._run
        try:
            self._learn(usable, report)
        except NotFiniteError as error:
            log.warning("the gather was rolled back: %s is not finite; the networks stay as they were", error)
            report.checkpoint = self._learner.roll_back(report.checkpoint)
            self._roll_backs_in_a_row += 1
            run.setback = (
                f"{error} was not finite, so learning was rolled back; "
                "lower the learning rates, or look for huge observations or rewards"
            )
            if report.checkpoint.preset == "standard":
                run.setback += ", which --preset fast would standardise"
            return Fate.ROLLED_BACK
        self._roll_backs_in_a_row = 0
        if self._learner.idle:
            run.setback = self._learner.idle
        else:
            run.has_learnt = True
        return Fate.LEARNT

    def _learn(self, usable: Mapping[Delivery, Prepared], report: GatherReport) -> None:
        previous = report.checkpoint
        players: list[tuple[range, dict[str, Snapshot] | None]] = []
        rows = 0
        for delivery, prepared in usable.items():
            player = replace(previous, snapshots=delivery.played_by.snapshots)
            span = range(rows, rows := rows + len(prepared.buffer))
            players.append((span, None if player.snapshots == previous.snapshots else player.networks))
        sums = np.concatenate([prepared.reward_sums for prepared in usable.values()])
        lengths = np.concatenate([prepared.trimmed_lengths for prepared in usable.values()])
        report.metrics |= {
            "experience/avg_reward": float((sums / lengths).mean()),
            "experience/avg_reward_sum": float(sums.mean()),
            "experience/avg_episode_length": float(lengths.mean()),
            "experience/stale_fraction": sum(len(span) for span, networks in players if networks) / rows,
        }
        if (whole := np.concatenate([prepared.whole for prepared in usable.values()])).any():
            report.metrics["experience/episode_return"] = float(sums[whole].mean())
            report.metrics["experience/episode_length"] = float(lengths[whole].mean())
        report.returns = {d: float(p.reward_sums[p.whole].mean()) for d, p in usable.items() if p.whole.any()}
        buffer = join([prepared.buffer for prepared in usable.values()])
        metrics, per_update = self._learner.learn(Rollout(self._learner, buffer, players))
        _, steps = self._group.place(rows)
        checkpoint = self._learner.commit(previous)
        report.checkpoint = replace(checkpoint, steps=previous.steps + steps, version=previous.updates)
        report.metrics |= metrics
        report.per_update = per_update
        self._recent.appendleft(hash(checkpoint.snapshots))


class _ImitationLoop(Loop):
    _learner: Imitation

    def __init__(self, run: PolicyRun, group: ProcessGroup) -> None:
        super().__init__(run, group)
        self._learner = self._make_learner(run.checkpoint)
        self._recordings: list[Buffer] = []
        run.begin_diagnoses(normalized=False)
        self._published_at = time.perf_counter()
        run.show("waiting for the recording")

    @property
    def is_busy(self) -> bool:
        return bool(self._recordings) and not self._run.is_complete

    def step(self, deliveries: list[Delivery]) -> None:
        run = self._run
        if not run.is_complete:
            self._round(deliveries)
        elif deliveries:
            run.fates[Fate.DECLINED] += len(deliveries)
            run.publish()  # REPLY-EACH: a cloning game gets at least one set before Complete
        if run.is_complete:
            run.session.complete(run.team)

    def _round(self, deliveries: list[Delivery]) -> None:
        run, learner, previous = self._run, self._learner, self._run.checkpoint
        report = GatherReport(previous, deliveries, [])
        report.fates = [self._take(delivery, report) for delivery in deliveries]
        if not self._recordings:
            run.fates.update(report.fates)
            raise ProtocolError("the recording has no episode that can be learnt from")
        if Fate.LEARNT in report.fates:
            learner.study(join(self._recordings))
        began = time.perf_counter()
        try:
            per_update = learner.learn(self._is_round_over)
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
            self._roll_backs_in_a_row, run.has_learnt, report.per_update = 0, True, per_update
            seconds = time.perf_counter() - began
            report.metrics["time/updates_per_second"] = (learner.updates - previous.updates) / seconds
            run.advance(report.checkpoint)
            if learner.is_evaluation_due:
                report.metrics |= learner.evaluate()
        run.record(report)
        if run.is_complete or (report.per_update and self._is_time_to_publish()):
            run.publish()
            self._published_at = time.perf_counter()

    def _is_time_to_publish(self) -> bool:
        at_end = self._learner.updates >= self._config.settings.iteration_num
        return at_end or time.perf_counter() - self._published_at >= _ROUND_S

    def _is_round_over(self) -> bool:
        every = self._run.snapshot_interval
        at_snapshot = every is not None and self._learner.updates % every == 0
        return at_snapshot or self._learner.is_evaluation_due or self._is_time_to_publish()

    def _take(self, delivery: Delivery, report: GatherReport) -> Fate:
        if not (prepared := self._prepare(delivery, report)):
            return Fate.UNUSABLE
        new = prepared.buffer
        # A game that is started again sends the same recording again.
        if not any(
            all(map(np.array_equal, vars(new).values(), vars(old).values())) for old in self._recordings
        ):
            self._recordings.append(new)
        return Fate.LEARNT

    def _roll_back(self, previous: Checkpoint, error: NotFiniteError) -> Checkpoint:
        self._roll_backs_in_a_row += 1
        if self._roll_backs_in_a_row == _MOST_FAILURES_IN_A_ROW:
            raise TrainingError(
                f"{error} was not finite in {_MOST_FAILURES_IN_A_ROW} tries in a row; "
                "lower LearningRate, or look for huge values in the recording"
            )
        self._run.setback = f"{error} was not finite, so learning was rolled back; lower LearningRate"
        log.warning("rolled back to update %d: %s is not finite", previous.updates, error)
        return self._learner.roll_back(previous)
