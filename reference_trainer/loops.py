"""The training loops: take buffers from the session, learn, give networks back."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from lakit.codec import Config, Method, ProtocolError, ShortExperience, Snapshot
from lakit.codec.text import counted
from lakit.reference_trainer.algorithms.agent import Heartbeat
from lakit.reference_trainer.algorithms.buffer import Buffer, Prepared, join, prepare
from lakit.reference_trainer.algorithms.cloning import Cloning
from lakit.reference_trainer.algorithms.devices import (
    choose_device,
    describe_device,
    device_failure,
    use_threads,
)
from lakit.reference_trainer.algorithms.fast_ppo import FastPPO
from lakit.reference_trainer.algorithms.learner import Learner, NotFiniteError
from lakit.reference_trainer.algorithms.ppo import PPO
from lakit.reference_trainer.algorithms.process_group import ProcessGroup
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.output.run_log import RunLog
from lakit.reference_trainer.ranks.gloo import GlooGroup, RankEndedError
from lakit.reference_trainer.results import Fate, GatherReport, SetupError, TrainingError
from lakit.transport import Cause, Delivery, Session

log = logging.getLogger("lakit.train")

_CLONING_ROUND_S = 0.5
"""A cloning game takes one set of networks a frame, so sending them faster would only build a backlog."""
_MOST_CLONING_ROLL_BACKS = 10
_MOST_NON_FINITE_BUFFERS = 10
_MOST_PLACES_NAMED = 3
_MOST_SETS_REMEMBERED = 10_000


class _SessionEndedError(Exception):
    """Unwinds an update whose result no game is left to take."""


def train(session: Session, run_log: RunLog, options: Options) -> None:
    """Returns when the session has ended."""
    config = run_log.checkpoint.config
    use_threads(options.threads)
    device = choose_device(config.options.device, options.rank.local if options.rank else 0)
    log.info("training %s with torch %s on %s", config.method, torch.__version__, describe_device(device))
    try:
        with (
            contextlib.suppress(_SessionEndedError),
            torch.enable_grad(),
            _process_group(session, run_log, options) as group,
        ):
            state = run_log.checkpoint
            if config.method is Method.PPO:
                learner = (FastPPO if state.preset == "fast" else PPO)(state, device, plain=options.plain)
                learner.group = group
                _PPOLoop(session, run_log, learner, options.max_staleness).run()
            else:
                _CloningLoop(session, run_log, Cloning(state, device, plain=options.plain)).run()
    except (MemoryError, RuntimeError) as error:
        if cause := device_failure(error):
            raise TrainingError(cause) from error
        raise


@contextlib.contextmanager
def _process_group(session: Session, run_log: RunLog, options: Options) -> Iterator[ProcessGroup]:
    if options.rank is None:
        yield ProcessGroup()
        return

    def heartbeat() -> None:
        if session.ending:
            raise _SessionEndedError
        session.progress()

    ranks = GlooGroup(options.rank, options.policy.stall_limit, heartbeat)
    try:
        run_log.show("waiting for the other ranks", run_log.checkpoint.updates)
        state = ranks.meet(run_log.checkpoint)
        run_log.advance(state)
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
        failed = ending is None or ending.cause in (Cause.STALLED, Cause.REFUSED)
        ranks.leave(ending.reason if ending else "it failed", failed=failed)


class _PPOLoop:
    def __init__(self, session: Session, run_log: RunLog, learner: PPO, max_staleness: int) -> None:
        self._session, self._run_log, self._learner = session, run_log, learner
        self._heartbeat = _heartbeat(session, run_log, learner)
        self._max_staleness = max_staleness
        self._recent = deque([hash(run_log.checkpoint.snapshots)], maxlen=_MOST_SETS_REMEMBERED)
        self._answered_at = time.perf_counter()
        self._non_finite: list[str] = []
        """Why each buffer since the last usable one had no finite episode."""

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
            elif prepared := _prepare(delivery, self._learner.config, report, self._non_finite):
                fates.append(Fate.LEARNT)
                usable.append((delivery, prepared))
            else:
                fates.append(Fate.UNUSABLE)
        if not usable and len(self._non_finite) >= _MOST_NON_FINITE_BUFFERS:
            run_log.fates.update(fates)
            raise TrainingError(
                f"no episode of {len(self._non_finite)} buffers in a row could be learnt from: "
                f"the game keeps sending a NaN or an infinity in {self._non_finite[-1]}"
            )
        if usable:
            self._non_finite.clear()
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
        if not self._learner.updates:  # so far, one game's starting weights are as good as another's
            return False
        played_by = hash(delivery.played_by.snapshots)
        if played_by in self._recent:
            # Games that do not wait for each other may each have a gather to themselves.
            turns = max(self._session.game_count, 1) if self._session.policy.lead else 1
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
        metrics, per_update = self._learner.learn(buffer, players, self._heartbeat)
        _, steps = self._learner.group.place(row)
        checkpoint = self._learner.commit(previous)
        report.checkpoint = replace(checkpoint, steps=previous.steps + steps, version=previous.updates)
        report.metrics |= metrics
        report.per_update = per_update
        self._recent.appendleft(hash(checkpoint.snapshots))


class _CloningLoop:
    def __init__(self, session: Session, run_log: RunLog, learner: Cloning) -> None:
        self._session, self._run_log, self._learner = session, run_log, learner
        self._heartbeat = _heartbeat(session, run_log, learner)
        self._recordings: list[Buffer] = []
        self._roll_backs = 0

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
            deliveries = session.gather() if waiting >= session.policy.min_batch else []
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

        def enough() -> bool:
            at_snapshot = every is not None and learner.updates % every == 0
            at_end = learner.updates >= learner.settings.iteration_num
            return at_snapshot or at_end or time.perf_counter() - began >= _CLONING_ROUND_S

        try:
            per_update = learner.learn(enough, self._heartbeat)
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
            self._session.publish(report.checkpoint.snapshots, report.checkpoint.version)
        run_log.record(report)

    def _take(self, delivery: Delivery, report: GatherReport) -> Fate:
        if not (prepared := _prepare(delivery, self._learner.config, report, [])):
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
        if self._roll_backs == _MOST_CLONING_ROLL_BACKS:  # unlike PPO's, this data will not change
            raise TrainingError(
                f"{error} was not finite in {self._roll_backs} tries in a row; "
                "lower LearningRate, or look for huge values in the recording"
            )
        log.warning("rolled back to update %d: %s is not finite", previous.updates, error)
        return self._learner.roll_back(previous)


def _prepare(delivery: Delivery, config: Config, report: GatherReport, spoilt: list[str]) -> Prepared | None:
    """None, with a warning, if there is nothing in it to learn from."""
    experience, game = delivery.experience, delivery.game
    if experience.buffer_id != 0:
        log.warning("%s sent replay buffer %d, and only buffer 0 is learnt from", game, experience.buffer_id)
        return None
    if isinstance(experience, ShortExperience) and config.method is Method.PPO:
        log.warning("%s sent experience without rewards, which PPO cannot learn from", game)
        return None
    prepared = prepare(experience, config)
    tag = "experience/non_finite_episodes"
    report.metrics[tag] = report.metrics.get(tag, 0) + prepared.non_finite.total()
    if prepared.non_finite:
        places = prepared.non_finite.most_common(_MOST_PLACES_NAMED)
        log.warning(
            "left out %d of %s from %s for non-finite values: %s",
            prepared.non_finite.total(),
            counted(experience.episode_count, "episode"),
            game,
            "; ".join(f"{count} in {place}" for place, count in places),
        )
        spoilt.append(places[0][0])
    elif not len(prepared.buffer):
        log.warning("no step of the %d from %s is left after trimming", experience.step_count, game)
    return prepared if len(prepared.buffer) else None


def _heartbeat(session: Session, run_log: RunLog, learner: Learner) -> Heartbeat:
    def heartbeat() -> None:
        if session.ending:
            raise _SessionEndedError
        session.progress()
        run_log.show("learning", learner.updates)

    return heartbeat
