"""The training loops: take buffers from the session, learn, give networks back."""

import contextlib
import logging
import weakref
from collections.abc import Iterator

import torch

from lakit.codec import ProtocolError
from lakit.reference_trainer.algorithms.algorithm import Algorithm
from lakit.reference_trainer.algorithms.devices import (
    choose_device,
    describe_device,
    device_failure,
    use_threads,
)
from lakit.reference_trainer.algorithms.process_group import ProcessGroup
from lakit.reference_trainer.loops.learners import blamed, learner_for
from lakit.reference_trainer.loops.ppo import PPOLoop
from lakit.reference_trainer.loops.recording import RecordingLoop
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.output.run_log import RunLog
from lakit.reference_trainer.ranks.gloo import GlooGroup, RankEndedError
from lakit.reference_trainer.results import SetupError, TrainingError
from lakit.transport import Cause, Session

log = logging.getLogger("lakit.train")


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
            blamed(run_log.checkpoint.learner, (_SessionEndedError, RankEndedError)),
        ):
            learner = learner_for(run_log.checkpoint)(run_log.checkpoint, device, plain=options.plain)
            shown = weakref.proxy(learner)  # a cycle would keep the ranks' port, and the device's memory

            def heartbeat() -> None:
                _go_on(session)
                run_log.show("learning", shown.updates)

            learner.group, learner.heartbeat = group, heartbeat
            if isinstance(learner, Algorithm):
                PPOLoop(session, run_log, learner, options.max_staleness).run()
            else:
                RecordingLoop(session, run_log, learner).run()
    except (MemoryError, RuntimeError) as error:
        if cause := device_failure(error):
            raise TrainingError(cause) from error
        raise


def _go_on(session: Session) -> None:
    if session.ending:
        raise _SessionEndedError
    session.progress()


@contextlib.contextmanager
def _process_group(session: Session, run_log: RunLog, options: Options) -> Iterator[ProcessGroup]:
    if options.rank is None:
        yield ProcessGroup()
        return

    ranks = GlooGroup(options.rank, options.session.stall_limit, lambda: _go_on(session))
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
