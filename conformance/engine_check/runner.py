"""Holds one conversation with a game, and gives a verdict on each case."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from lakit.codec import Transport
from lakit.codec.text import printable, quoted
from lakit.conformance.cases import SelectionError, Verdict
from lakit.conformance.cases.results import Entry
from lakit.conformance.engine_check.cases import EngineCase, all_cases
from lakit.conformance.engine_check.peer import Left, Peer
from lakit.conformance.judge.findings import Broken, Finding, Moment, Unsupported, breach
from lakit.spec import Level


def select_cases(
    transport: Transport, only: Sequence[str] = (), skip: Sequence[str] = ()
) -> list[EngineCase]:
    for pattern in (*only, *skip):
        if not any(fnmatchcase(case.id, pattern) for case in all_cases()):
            raise SelectionError(f"{quoted(pattern)} matches no case; --list shows them")
    chosen = [
        case
        for case in all_cases()
        if transport in case.transports
        and any(fnmatchcase(case.id, pattern) for pattern in only or ["*"])
        and not any(fnmatchcase(case.id, pattern) for pattern in skip)
    ]
    if not chosen:
        raise SelectionError("no case is left to run; see --list with the same --transport")
    return chosen


@dataclass
class EngineCheck:
    peer: Peer
    transport: Transport
    cases: list[EngineCase]
    risky: bool = False
    strict: bool = False
    on_step: Callable[[EngineCase], object] = lambda case: None
    before_ending: Callable[[list[Entry]], object] = lambda entries: None
    """Gets the verdicts so far. A game may kill the trainer that it launched as soon as training ends."""
    cut_short: str | None = field(default=None, init=False)
    """Why the conversation ended before every case had run."""
    _moments: tuple[Moment, ...] = field(default=(), init=False)
    _seconds: dict[EngineCase, float] = field(default_factory=dict, init=False)
    _not_run: dict[EngineCase, tuple[Verdict, str]] = field(default_factory=dict, init=False)

    def run(self) -> list[Entry]:
        """Closes the peer. Cases that do not hold for the game's release or method are left out."""
        try:
            try:
                self._converse()
            except Broken as broken:
                self.peer.judge.findings.pop("ENGINE-STOP", None)  # its leaving is part of that fault
                self.peer.judge.record(broken.finding)
                self.cut_short = broken.finding.got
            self.before_ending(self._entries())
        finally:
            self.peer.close()
        return self._entries()

    def _entries(self) -> list[Entry]:
        self.peer.judge_buffer()
        self._moments += self.peer.seen.timeline.take()
        config, timeline = self.peer.seen.config, self._moments
        entries = []
        for case in self.cases:
            finding = self.peer.judge.findings.get(case.requirement)
            if finding or config is None or case.applies(config):
                verdict, message = self._verdict(case, finding)
                entries.append(
                    Entry(
                        case.id,
                        case.requirement,
                        self.transport.value,
                        verdict,
                        printable(message),
                        self._seconds.get(case, 0.0),
                        case.sends if case.step else "",
                        finding,
                        timeline=timeline if finding else (),
                    )
                )
        return entries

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
                    self.before_ending(self._entries())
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
            return Verdict.FAIL if self.strict or case.level is Level.MUST else Verdict.WARN, str(finding)
        if case in self._not_run:
            return self._not_run[case]
        seen = self.peer.seen
        if case.step:
            was_judged = case in self._seconds
        elif case.needs_buffer:
            was_judged = seen.team.buffers > 0
        else:
            was_judged = seen.has_begun if case.requirement == "ENGINE-NETWORKS" else seen.config is not None
        if was_judged:
            return Verdict.PASS, ""
        return (
            Verdict.SKIPPED,
            f"the conversation broke off first: {self.cut_short or 'the game ended the check'}",
        )
