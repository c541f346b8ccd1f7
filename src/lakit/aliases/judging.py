"""What a probe had while it judged by itself, in terms of the judge."""

import time
from typing import TYPE_CHECKING, Any, NoReturn

from lakit.codec import Config, InitialNetwork, Party, Snapshot, TrainedNetwork
from lakit.conformance.judge import Broken, Finding, Judge, events, timeline


class Timeline(timeline.Timeline):
    def __init__(self) -> None:
        began = time.perf_counter()
        super().__init__(lambda: time.perf_counter() - began)


def judge_snapshot(
    config: Config, network_id: int, sent: bytes, got: bytes
) -> tuple[Snapshot | None, list[Finding]]:
    judge = Judge([Party.TRAINER], timed=False)
    judge.take(0, events.Written(Party.ENGINE, config))
    judge.take(0, events.Written(Party.ENGINE, InitialNetwork(network_id, sent)))
    judge.take(0, events.Written(Party.TRAINER, TrainedNetwork(network_id, got)))
    return judge.conversation.playable.get(network_id), judge.conclude()


def _seen(name: str) -> Any:
    return property(lambda probe: getattr(probe.judge.conversation, name))


class ReleasedProbe:
    judge: Judge

    if not TYPE_CHECKING:  # so that new code cannot use them
        sets, buffers, pings, completes = map(_seen, ("sets", "buffers", "pings", "completes"))
        timeline, timeout, version, released = map(_seen, ("timeline", "timeout", "version", "is_released"))
        findings = property(lambda self: self.judge.findings)
        networks_due = property(lambda self: -len(self.seen.partial) % len(self.game.snapshots))
        answer_limit = property(
            lambda self: self.thresholds.answer_s, lambda self, s: setattr(self.thresholds, "answer_s", s)
        )

        def gone(self) -> str | None:
            return self.seen.trainer_left or None

        def record(self, finding: Finding) -> None:
            self.judge.record(finding)

        def note(
            self, requirement: str, expected: str, got: str, consequence: str, *, needs_retry: bool = False
        ) -> None:
            self.record(Finding(requirement, expected, got, consequence, needs_retry))

        def fail(
            self, requirement: str, expected: str, got: str, consequence: str, *, needs_retry: bool = False
        ) -> NoReturn:
            raise Broken(Finding(requirement, expected, got, consequence, needs_retry))
