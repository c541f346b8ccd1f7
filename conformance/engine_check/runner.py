"""Holds one conversation with a game, and gives a verdict on each case."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lakit.codec.text import printable
from lakit.conformance.cases.check import left_out
from lakit.conformance.engine_check.cases import EngineCase, select_cases
from lakit.conformance.engine_check.peers import Left, Peer
from lakit.conformance.judge.findings import Broken, Finding, Moment, Unsupported, Verdict, breach, verdict_on
from lakit.conformance.reports.results import BaseCase, Report, Result

_NEVER_TRIED = "more than a few buffers, and whether the game plays with the networks that it receives"


@dataclass
class EngineCheck:
    peer: Peer
    cases: list[EngineCase]
    risky: bool = False
    strict: bool = False
    on_step: Callable[[EngineCase], object] = lambda case: None
    before_ending: Callable[[Report], object] = lambda report: None
    """Gets the report so far, because a game may kill the trainer that it launched once training ends."""
    only: Sequence[str] = ()
    """The patterns that chose `cases`."""
    cut_short: str | None = field(default=None, init=False)
    """Why the conversation ended before every case had run."""
    _began: float = field(default_factory=time.perf_counter, init=False)
    _moments: tuple[Moment, ...] = field(default=(), init=False)
    _seconds: dict[EngineCase, float] = field(default_factory=dict, init=False)
    _not_run: dict[EngineCase, tuple[Verdict, str]] = field(default_factory=dict, init=False)

    def run(self) -> Report:
        """Closes the peer. Cases that do not hold for the game's release or method are left out."""
        try:
            try:
                self._converse()
            except Broken as broken:
                self.peer.judge.findings.pop("ENGINE-STOP", None)  # its leaving is part of that fault
                self.peer.judge.record(broken.finding)
                self.cut_short = broken.finding.got
            self.before_ending(self._report())
        finally:
            self.peer.close()
        return self._report()

    def _report(self) -> Report:
        self.peer.judge.conclude()
        self._moments += self.peer.seen.timeline.take()
        config, findings = self.peer.seen.config, self.peer.judge.findings

        def holds(case: EngineCase) -> bool:
            return config is None or case.applies(config)

        cases = [case for case in self.cases if holds(case) or case.requirement in findings]
        usual = list(filter(holds, select_cases(self.peer.transport)))
        return Report(
            "lakit check-engine",
            f"the game at {self.peer.place}",
            [self._result(case, findings.get(case.requirement)) for case in cases],
            {
                "engine": config and config.release.name,
                "method": config and config.method.name.lower(),
                "risky": self.risky,
                "strict": self.strict,
            },
            untried=(*left_out(cases, usual, self.only), _NEVER_TRIED),
            cut_short=self.cut_short or "",
            seconds=time.perf_counter() - self._began,
        )

    def _result(self, case: EngineCase, finding: Finding | None) -> Result:
        verdict, message = self._verdict(case, finding)
        return Result(
            case if case.step else BaseCase(case.id, case.requirement, sends=""),  # the others only watch
            self.peer.transport,
            verdict,
            printable(message),
            self._seconds.get(case, 0.0),
            finding,
            timeline=self._moments if finding else (),
        )

    def _converse(self) -> None:
        if not self._open():
            return
        has_ended = False
        for case in self.cases:
            if case.step is None or not case.applies(self.peer.config):
                continue
            if case.risky and not self.risky:
                self._not_run[case] = Verdict.SKIPPED, "it can crash an editor or fail its run; add --risky"
            elif has_ended:
                self._not_run[case] = Verdict.SKIPPED, "a run has one ending; add --skip end.complete"
            else:
                if case.ends:
                    self.before_ending(self._report())
                self._perform(case, case.step)
                has_ended = case.ends
            if self.cut_short:
                return

    def _open(self) -> bool:
        seen = self.peer.seen
        try:
            self.peer.meet()
            self.peer.await_buffer()
        except Left as left:
            self.cut_short = (
                f"{left} before its first buffer" if seen.config and not left.silent else str(left)
            )
            return False
        if not self.peer.config.networks:
            self.cut_short = "the config declares no networks"
        return self.cut_short is None

    def _perform(self, case: EngineCase, step: Callable[[Peer], None]) -> None:
        self.on_step(case)
        began = time.perf_counter()
        try:
            step(self.peer)
        except Unsupported as reason:
            self._not_run[case] = Verdict.UNSUPPORTED, str(reason)
        except Left as left:
            if not (left.stopped and self.peer.is_answered):
                # Leaving is how a game fails to cope with the step's input.
                raise Broken(breach(case.requirement, "a game that trains on", str(left))) from None
            # The protocol has one word for a failure and for a user's wish.
            self.cut_short = (
                f"the game sent Stop after the set of {case.id}, "
                "so it either failed on that set or was not left to run until Complete"
            )
            return
        self._seconds[case] = time.perf_counter() - began

    def _verdict(self, case: EngineCase, finding: Finding | None) -> tuple[Verdict, str]:
        if finding:
            return verdict_on(case.requirement, strict=self.strict), str(finding)
        if case in self._not_run:
            return self._not_run[case]
        seen = self.peer.seen
        if case.step:
            was_judged = case in self._seconds
        elif case.needs_buffer:
            was_judged = seen.buffers > 0
        else:
            was_judged = seen.has_begun if case.requirement == "ENGINE-NETWORKS" else seen.config is not None
        if was_judged:
            return Verdict.PASS, ""
        return (
            Verdict.SKIPPED,
            f"the conversation broke off first: {self.cut_short or 'the game ended the check'}",
        )
