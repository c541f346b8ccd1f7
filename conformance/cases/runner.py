"""Runs cases against a trainer. Launches go side by side, since most of their time is spent waiting."""

import contextlib
import os
import re
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from lakit.aliases.arguments import renamed
from lakit.codec import Transport
from lakit.conformance.cases.case import Case, Script, Turn, converse
from lakit.conformance.cases.catalog.plain import plain
from lakit.conformance.cases.known_failures import KnownFailures
from lakit.conformance.cases.results import Result
from lakit.conformance.cases.selection import Selection, all_cases, plan_launches
from lakit.conformance.cases.verdicts import seen_again, verdicts
from lakit.conformance.games.real import OtherGameNeeded
from lakit.conformance.judge import Finding, Verdict, trainer_rules
from lakit.conformance.judge.findings import breach
from lakit.conformance.launching import Target, TrainerLaunch
from lakit.conformance.probe import Outcome, Probe, open_probe
from lakit.conformance.probe.base import MOMENT_S
from lakit.conformance.probe.measuring import find_misreading
from lakit.conformance.recording.events import save_log
from lakit.files import FileError
from lakit.transport import LaunchError

_RESTART_S = 0.5
"""For an attached trainer to go, so that the next case does not reach it as it exits."""


def default_jobs() -> int:
    return min(max(3 * (os.cpu_count() or 1), 8), 12)


@renamed(patience="timeout_scale")
@dataclass(frozen=True)
class Check:
    target: Target
    selection: Selection = field(default_factory=Selection)
    strict: bool = False
    known_failures: KnownFailures = field(default_factory=KnownFailures)
    jobs: int = field(default_factory=default_jobs)
    """How many trainers run at once."""
    fail_fast: bool = False
    timeout_scale: float = 1.0
    """Multiplies every time limit, for a trainer in a debugger or on an emulator."""
    record: Path | None = None
    """A folder for a recording of each conversation that gives a case a finding."""
    on_progress: Callable[[str], object] = field(default=lambda line: None, compare=False)
    """Gets a line now and then from each case that takes minutes, on that case's thread."""


def run_check(check: Check, on_result: Callable[[Result], object] = lambda result: None) -> list[Result]:
    """One result for each of `check.selection.cases()`, in that order.

    `on_result` gets each as it comes, from one thread at a time. Raises SelectionError, KnownFailuresError,
    or LaunchError for a trainer that cannot be started at all. Nothing is left running, also after Ctrl-C.
    """
    chosen = check.selection.cases()
    check.known_failures.check_against(all_cases())
    run = _Run(check, chosen, on_result)
    # With a real game's networks, idle BLAS threads would spin on the trainers' cores.
    with (
        threadpool_limits(1),
        ThreadPoolExecutor(check.jobs if check.target.command else 1, "lakit-check") as pool,
    ):
        try:
            for prerequisites in (True, False):
                _wait_for([pool.submit(run.serve, *launch) for launch in run.plan(prerequisites)])
        except BaseException:
            run.stop("the run was interrupted")
            raise
    return [run.results[pair] for pair in chosen]


def _wait_for(futures: Sequence[Future[None]]) -> None:
    pending = set(futures)
    while pending:
        done, pending = wait(pending, timeout=0.2)  # on Windows, Ctrl-C cannot break a wait without a timeout
        for future in done:
            future.result()


class _Run:
    def __init__(
        self, check: Check, chosen: list[tuple[Case, Transport]], on_result: Callable[[Result], object]
    ) -> None:
        self.results: dict[tuple[Case, Transport], Result] = {}
        self._check, self._on_result = check, on_result
        self._lock = threading.RLock()
        self._launches: set[TrainerLaunch] = set()
        self._skipping: dict[Transport, str] = {}
        self._stopped = False
        self._excused: dict[Transport, set[str]] = {transport: set() for transport in Transport}
        self._controls: dict[tuple[Script, Transport], Outcome] = {}
        self._cases: dict[tuple[Script, Transport], list[Case]] = {}
        for case, transport in chosen:
            borrowed = case.script.method(check.selection.method) is not check.selection.method
            if misfit := case.script.misfit(check.selection.game):
                self._report(Result(case, transport, Verdict.SKIPPED, misfit))
            elif (case.needs_process or borrowed) and not check.target.command:
                self._report(
                    Result(case, transport, Verdict.UNSUPPORTED, "it needs a trainer that lakit launches")
                )
            else:
                self._cases.setdefault((case.script, transport), []).append(case)

    def plan(self, prerequisites: bool) -> list[tuple[list[Script], Transport]]:
        launches = []
        for transport in self._check.selection.transports:
            scripts = [s for s, t in self._cases if t is transport and s.is_prerequisite == prerequisites]
            launches += [
                (launch, transport) for launch in plan_launches(scripts, self._check.selection.method)
            ]
        return sorted(launches, key=lambda launch: -sum(script.seconds for script in launch[0]))

    def stop(self, reason: str) -> None:
        with self._lock:
            self._stopped, self._skipping = True, dict.fromkeys(Transport, reason)
            launches = list(self._launches)
        for launch in launches:
            launch.close()

    def serve(self, scripts: list[Script], transport: Transport) -> None:
        """After a script that leaves the trainer in doubt, the rest get a new launch."""
        with contextlib.ExitStack() as conversation:
            probe: Probe | None = None
            before: list[str] = []
            for index, script in enumerate(scripts):
                cases, began = self._cases[script, transport], time.perf_counter()
                try:
                    # A script with a contrast can tell why the plain conversation failed.
                    if transport in self._skipping and not (script.contrast and self._check.target.command):
                        raise InterruptedError
                    if probe is None:
                        probe, before = self._open(conversation, scripts[index:], transport), []
                    outcome = replace(_perform(script, probe), after=tuple(before))
                    before += [case.id for case in cases]
                    if outcome.fatal or outcome.unsupported or self._findings(cases, transport, outcome):
                        conversation.close()
                        failed, probe = probe, None
                        outcome = (self._contrasted if script.contrast else self._retry)(
                            script, transport, outcome
                        )
                        results = self._investigate(cases, transport, outcome, failed)
                    else:
                        results = self._verdicts(cases, transport, outcome)
                    self._draw_consequences(script, transport, outcome)
                except Exception as error:
                    conversation.close()
                    probe, results = None, self._without_outcome(cases, transport, error)
                seconds = (time.perf_counter() - began) / len(results)
                for result in results:
                    self._report(replace(result, seconds=seconds))

    def _open(
        self, conversation: contextlib.ExitStack, scripts: Sequence[Script], transport: Transport
    ) -> Probe:
        check, setup = self._check, scripts[0].setup
        release, method = check.selection.release, scripts[0].method(check.selection.method)
        game = setup.game(release, method, check.selection.game)
        kills_game = any(script.kills_game for script in scripts)
        launch = TrainerLaunch(
            check.target,
            release,
            transport,
            method,
            folder=setup.folder,
            logging=setup.logging,
            own_parent=kills_game,
            **setup.launch,
        )
        conversation.callback(self._launches.discard, launch)
        conversation.enter_context(launch)
        with self._lock:
            self._launches.add(launch)
            if self._stopped:
                raise InterruptedError
        probe = open_probe(launch, game, timeout_scale=check.timeout_scale, keep_log=bool(check.record))
        place = f"{scripts[0].cases[0].id} on {transport}"
        probe.on_progress = lambda words: check.on_progress(f"{place}: {words}")
        if launch.process is None:
            conversation.callback(time.sleep, _RESTART_S)
            conversation.callback(probe.send_stop)
        return probe

    def _retry(self, script: Script, transport: Transport, outcome: Outcome) -> Outcome:
        """A finding that rests on time must be seen again, and one on a shared launch is tried alone."""
        counted = self._findings(self._cases[script, transport], transport, outcome)
        if not (counted and (outcome.after or any(finding.needs_retry for finding in counted))):
            return outcome
        return seen_again(outcome, self._alone(script, transport), counted)

    def _contrasted(self, script: Script, transport: Transport, outcome: Outcome) -> Outcome:
        """Such a script reports only on its own requirement. The others have their cases."""
        requirement = script.cases[0].requirement
        if script.contrast and self._check.target.command and (outcome.fatal or outcome.unsupported):
            older = self._alone(replace(script, run=script.contrast), transport)
            if older.fatal or older.unsupported:
                why = "the trainer does not take this job in its older form either"
                return replace(outcome, findings={}, fatal=None, unsupported=why)
            outcome = self._retry(script, transport, outcome)
            if outcome.fatal or outcome.unsupported:
                fatal = outcome.fatal or breach(requirement, "a set", "the trainer ended without sending one")
                fatal = replace(fatal, requirement=requirement)
                outcome = replace(outcome, findings={requirement: fatal}, fatal=fatal)
        return replace(outcome, findings={r: f for r, f in outcome.findings.items() if r == requirement})

    def _alone(self, script: Script, transport: Transport) -> Outcome:
        with contextlib.ExitStack() as conversation:
            return _perform(script, self._open(conversation, [script], transport))

    def _investigate(
        self, cases: list[Case], transport: Transport, outcome: Outcome, probe: Probe
    ) -> list[Result]:
        """The verdicts of a script that went wrong, with the cause and a recording."""
        fatal, cause = outcome.fatal, self._cause(cases, transport, outcome)
        if fatal and fatal.requirement in trainer_rules.SYMPTOMS and not self._stopped:
            # A fault in how it handles the socket is no misreading, and would spoil the measurement.
            if not cause.startswith("SOCK-") and (
                misreading := find_misreading(probe, lambda: self._stopped)
            ):
                fatal = replace(fatal, got=f"{fatal.got}; the trainer has lost its place: {misreading}")
            if cause and cause not in [case.requirement for case in cases]:
                fatal = replace(fatal, requirement=cause)
            others = {r: f for r, f in outcome.findings.items() if f != outcome.fatal}
            outcome = replace(outcome, findings={**others, fatal.requirement: fatal}, fatal=fatal)
        results = self._verdicts(cases, transport, outcome, cause)
        failed = next((result.case.id for result in results if result.finding), None)
        if not (self._check.record and failed and outcome.log):
            return results
        release = probe.config.release
        path = self._check.record / re.sub(r"[^\w.-]", "_", f"{failed}.{release.name}.{transport}.lakit")
        save_log(path, outcome.log, release, probe.thresholds)
        return [replace(result, recording=str(path)) if result.finding else result for result in results]

    def _cause(self, cases: list[Case], transport: Transport, outcome: Outcome) -> str:
        """The requirement on input that the trainer has broken, unless it does the same without it."""
        script, fatal = cases[0].script, outcome.fatal
        unmet = [case for case in cases if case.requirement not in outcome.confirmed]
        case = next((c for c in unmet if c.requirement not in trainer_rules.rule and not c.learning), None)
        broke_off = fatal is not None and fatal.requirement in trainer_rules.SYMPTOMS
        if case is None or not (broke_off or (script.optional_input and outcome.findings)):
            return ""
        if not self._check.target.command:  # it may not listen again, so there is no control
            return "" if "LAUNCH-READY" in outcome.findings else case.requirement
        usual = self._control(plain, transport)
        if usual.fatal or any(
            not broke_off and r not in self._excused[transport]
            for r in usual.findings.keys() & outcome.findings
        ):
            return ""
        if (
            script.control
            and transport in script.control.transports
            and not script.control.script.misfit(self._check.selection.game)
            and self._control(script.control.script, transport).fatal
        ):
            return script.control.requirement
        return case.requirement

    def _control(self, script: Script, transport: Transport) -> Outcome:
        if (script, transport) not in self._controls:
            self._controls[script, transport] = self._alone(replace(script, run=converse), transport)
        return self._controls[script, transport]

    def _verdicts(
        self, cases: list[Case], transport: Transport, outcome: Outcome, cause: str = ""
    ) -> list[Result]:
        excused, strict = self._excused[transport], self._check.strict
        return list(verdicts(cases, transport, outcome, excused=excused, cause=cause, strict=strict))

    def _findings(self, cases: list[Case], transport: Transport, outcome: Outcome) -> list[Finding]:
        return [result.finding for result in self._verdicts(cases, transport, outcome) if result.finding]

    def _draw_consequences(self, script: Script, transport: Transport, outcome: Outcome) -> None:
        if self._stopped:
            raise InterruptedError  # what it showed is our own doing
        if script.is_prerequisite:
            self._controls[script, transport] = outcome
            self._excused[transport] = {c.requirement for c in self._cases[script, transport]} & set(
                outcome.findings
            )
        if outcome.fatal:
            unreachable = not self._check.target.command and outcome.fatal.requirement == "LAUNCH-READY"
            if script.is_prerequisite or unreachable:
                self._skipping.setdefault(
                    transport, f"it needs a plain conversation to work, but {outcome.fatal.got}"
                )

    def _without_outcome(self, cases: list[Case], transport: Transport, error: Exception) -> list[Result]:
        if self._stopped or isinstance(error, InterruptedError):
            return [Result(case, transport, Verdict.SKIPPED, self._skipping[transport]) for case in cases]
        if isinstance(error, OtherGameNeeded):
            return [Result(case, transport, Verdict.SKIPPED, str(error)) for case in cases]
        if isinstance(error, LaunchError | FileError):
            raise error
        message, trace = f"a fault in lakit: {error!r}", traceback.format_exc()
        return [Result(case, transport, Verdict.ERROR, message, output=trace) for case in cases]

    def _report(self, result: Result) -> None:
        result = self._check.known_failures.apply(result)
        with self._lock:
            self.results[result.case, result.transport] = result
            self._on_result(result)
        if self._check.fail_fast and result.verdict in (Verdict.FAIL, Verdict.ERROR) and not self._stopped:
            self.stop(f"--fail-fast, after {result.case.id}")


def _perform(script: Script, probe: Probe) -> Outcome:
    def run(probe: Probe) -> None:
        script.run(probe)
        if script.turn in (Turn.FIRST, Turn.ANY):
            probe.listen(MOMENT_S)  # so that a byte too many is this script's finding, not the next one's

    return probe.perform(run)
