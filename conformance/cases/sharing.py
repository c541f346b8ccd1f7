"""Runs the scripts of one transport on shared launches, and finds out which case a failure belongs to.

A launch runs its scripts in turn (see `plan`) until one of them goes wrong. It is then closed, the rest get a
new one, and further launches establish the cause:

1. Another script's Setup may have done it. Each such script runs alone, and if it fails, it takes the blame.
2. The script is retried alone, if it had company or its finding rests on a measured time.
3. A trainer that only died or hung is held against a control, the same conversation without the unusual
   input. If the control works, the requirement about that input is the one that was broken.

The plain conversation goes first. If it breaks off, the other scripts are skipped.
"""

import contextlib
import re
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path

from lakit.codec import Method, Transport
from lakit.codec.text import printable
from lakit.conformance.cases.case import Case, Script, Setup, Turn, ordinary_conversation
from lakit.conformance.cases.catalog.plain import plain
from lakit.conformance.cases.check import Check
from lakit.conformance.cases.measuring import find_misreading
from lakit.conformance.converse import open_conversation
from lakit.conformance.judge import trainer_rules
from lakit.conformance.judge.findings import Finding, Verdict, breach, verdict_on
from lakit.conformance.probe.base import MOMENT_S, Outcome, Probe
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.conformance.recording.writing import save_log
from lakit.conformance.reports.results import Result
from lakit.engine.game import OtherGameNeeded
from lakit.files import FileError
from lakit.processes.registry import Group
from lakit.spec import Level
from lakit.transport import LaunchError


class _Pointless(Exception):
    """A script is skipped, because it could only repeat a finding of the plain conversation."""


class TransportRun:
    """The cases of one transport. Any number of threads may call `start`, each with one launch's scripts."""

    def __init__(
        self,
        check: Check,
        transport: Transport,
        report: Callable[[Result], object],
        on_progress: Callable[[str], object],
    ) -> None:
        self.cases: dict[Script, list[Case]] = {}
        """The chosen cases of each script, which the caller adds before any launch."""
        self.is_stopped = False
        self._on_progress = on_progress
        self._check, self._transport, self._report = check, transport, report
        self._done: dict[Script, list[Result]] = {}
        self._needing_plain, self._independent = Group(), Group()
        """The open launches: those that are skipped if the plain conversation fails, and the others."""
        self._has_refused = False
        self._skipping = ""
        self._excused: set[str] = set()
        """Requirements that the plain conversation broke. They are not reported again for each case."""
        self._controls: dict[Script, Outcome] = {}
        self._plain_probe: Probe | None = None
        self._plain_is_judged = threading.Event()

    def stop(self, reason: str) -> None:
        if self.is_stopped:
            return
        self._skipping, self.is_stopped = reason, True
        self._needing_plain.close()
        self._independent.close()
        self._plain_is_judged.set()

    def start(self, scripts: Sequence[Script], *, early: bool) -> None:
        """Serves the scripts after the plain conversation's verdict or, if `early`, its first answer."""
        if plain not in self.cases:
            self._plain_is_judged.set()
        while plain not in scripts and not self._plain_is_judged.wait(0.02):
            if early and self._plain_probe and self._plain_probe.seen.team.sets:
                break
        self._serve(scripts)

    def _serve(self, scripts: Sequence[Script]) -> None:
        """Runs and reports these scripts, on as few launches as their failures allow."""
        while scripts := [script for script in scripts if script not in self._done]:
            with contextlib.ExitStack() as conversation:
                self._share(conversation, scripts)

    def _share(self, conversation: contextlib.ExitStack, scripts: Sequence[Script]) -> None:
        """Runs scripts on one launch, for as long as it is fit for them."""
        probe: Probe | None = None
        for index, script in enumerate(scripts):
            if probe and not script.can_follow(probe):
                return
            began = time.perf_counter()
            try:
                probe = probe or self._open(conversation, scripts)
                outcome = self._perform(script, probe)
                if script is not plain:
                    self._plain_is_judged.wait()
                    self._raise_if_skipped(script)
                if is_over := bool(outcome.fatal or outcome.unsupported or self._findings(script, outcome)):
                    conversation.close()
                    if not (settled := self._settled(scripts, index, outcome, probe)):
                        return  # the script gets another launch, without the Setup that is to blame
                    outcome, probe = settled
                    results = self._investigate(script, outcome, probe)
                else:
                    results = self._verdicts(script, outcome)
                self._draw_consequences(script, outcome)
            except Exception as error:
                if isinstance(error, LaunchError) and len(scripts) > 1:  # any of their Setups may be why
                    conversation.close()
                    for each in scripts:
                        self._serve([each])
                    return
                is_over, results = True, self._without_outcome(script, error)
            self._record(script, results, time.perf_counter() - began)
            if is_over:
                return

    def _settled(
        self, scripts: Sequence[Script], index: int, outcome: Outcome, probe: Probe
    ) -> tuple[Outcome, Probe] | None:
        """A script's outcome after any retries, or None if a later script's Setup caused its findings."""
        script = scripts[index]
        suspects = _suspects(script, scripts[index + 1 :], probe.config.method)
        if self._findings(script, outcome) and any(map(self._fails_alone, suspects)):
            return None
        if outcome.unsupported and script.refusable and suspects:
            outcome, probe = self._alone(script)  # it may have refused one of their Setups
            suspects = []
        if script.contrast:
            return self._contrasted(script, outcome, probe), probe
        return self._retry(script, outcome, probe, [*scripts[:index], *suspects])

    def _fails_alone(self, script: Script) -> bool:
        """Runs and reports `script` alone. If an attached trainer has gone for good, it has not failed."""
        self._serve([script])
        return not self._skipping and any(result.verdict is not Verdict.PASS for result in self._done[script])

    def _open(self, conversation: contextlib.ExitStack, scripts: Sequence[Script]) -> Probe:
        self._raise_if_skipped(scripts[0])
        check, setup = self._check, reduce(or_, (script.setup for script in scripts))
        method = scripts[0].method(check.method)
        launch = {
            "own_parent": any(script.kills_game for script in scripts),
            "group": self._group(scripts[0]),
            **setup.launch,
        }
        probe = conversation.enter_context(
            open_conversation(
                check.target,
                setup.game(check.release, method, check.game),
                transport=self._transport,
                launch=launch,
                more_follow=True,
                timeout_scale=check.options.timeout_scale,
                keep_log=bool(check.options.record),
            )
        )
        probe.edit, probe.newline = setup.edit, setup.newline
        if scripts[0] is plain:
            self._plain_probe = self._plain_probe or probe
        return probe

    def _perform(self, script: Script, probe: Probe) -> Outcome:
        def run(probe: Probe) -> None:
            script.run(probe)
            if script.turn in (Turn.FIRST, Turn.ANY):
                probe.listen(MOMENT_S)  # so that a byte too many is this script's finding, not the next one's

        place = f"{'the plain conversation' if script is plain else script.cases[0].id} on {self._transport}"
        probe.on_progress = lambda words: self._on_progress(f"{place}: {words}")
        expects_findings = self._check.baseline or self._check.known_failures.lines
        probe.warns_early = script is plain and probe is self._plain_probe and not expects_findings
        if isinstance(probe, SharedMemoryProbe):
            probe.leisure = 0  # an earlier script's slow pace would hold up every buffer of this one
        outcome = probe.perform(run)
        if self._has_refused and "LAUNCH-READY" in outcome.findings and not self._check.target.command:
            self._skip("the trainer did not listen again after refusing an earlier case")
        self._has_refused |= script.refusable and bool(outcome.unsupported)
        return outcome

    def _alone(self, script: Script) -> tuple[Outcome, Probe]:
        with contextlib.ExitStack() as conversation:
            probe = self._open(conversation, [script])
            return self._perform(script, probe), probe

    def _retry(
        self, script: Script, outcome: Outcome, probe: Probe, others: Sequence[Script] = ()
    ) -> tuple[Outcome, Probe]:
        """A finding that rests on time must be seen again, and one on a shared launch is tried alone."""
        counted = self._findings(script, outcome)
        is_in_doubt = counted and (others or any(finding.needs_retry for finding in counted))
        if not is_in_doubt or self._is_skipped(script):
            return outcome, probe
        retry, again = self._alone(script)
        if any(other.optional_input for other in others) and not self._findings(script, retry):
            return retry, again  # it may have tripped over input that it need not cope with
        outcome = replace(outcome, after=tuple(case.id for other in others for case in self.cases[other]))
        return seen_again(outcome, retry, counted), again if retry.fatal else probe

    def _contrasted(self, script: Script, outcome: Outcome, probe: Probe) -> Outcome:
        """The outcome of a script with a contrast, which reports only on its own requirement."""
        requirement = script.cases[0].requirement
        if script.contrast and self._check.target.command and (outcome.fatal or outcome.unsupported):
            older, _ = self._alone(replace(script, run=script.contrast))
            if older.fatal or older.unsupported:
                why = "the trainer does not take this job in its older form either"
                return replace(outcome, findings={}, fatal=None, unsupported=why)
            outcome, _ = self._retry(script, outcome, probe)
            if outcome.fatal or outcome.unsupported:
                fatal = outcome.fatal or breach(requirement, "a set", "the trainer ended without sending one")
                fatal = replace(fatal, requirement=requirement)
                outcome = replace(outcome, findings={requirement: fatal}, fatal=fatal)
        return replace(outcome, findings={r: f for r, f in outcome.findings.items() if r == requirement})

    def _investigate(self, script: Script, outcome: Outcome, probe: Probe) -> list[Result]:
        """The verdicts of a script that went wrong, with the cause and a recording."""
        fatal, cause = outcome.fatal, self._cause(script, outcome)
        if fatal and fatal.requirement in trainer_rules.SYMPTOMS and not self.is_stopped:
            # A fault in how it handles the socket or teams is no misreading, and would spoil the measurement.
            if not cause.startswith(("SOCK-", "TEAM-")) and (
                misreading := find_misreading(probe, self._independent)
            ):
                fatal = replace(fatal, got=f"{fatal.got}; the trainer has lost its place: {misreading}")
            if cause and cause not in [case.requirement for case in self.cases[script]]:
                fatal = replace(fatal, requirement=cause)
            others = {r: f for r, f in outcome.findings.items() if f != outcome.fatal}
            outcome = replace(outcome, findings={**others, fatal.requirement: fatal}, fatal=fatal)
        results = self._verdicts(script, outcome, cause)
        failed = next((result.case.id for result in results if result.finding), None)
        if not (self._check.options.record and failed and outcome.events):
            return results
        release = probe.config.release
        name = f"{failed}.{release.name}.{self._transport}.lakit"
        path = Path(self._check.options.record) / re.sub(r"[^\w.-]", "_", name)
        save_log(path, outcome.events, release, probe.thresholds)
        return [replace(result, recording=str(path)) if result.finding else result for result in results]

    def _cause(self, script: Script, outcome: Outcome) -> str:
        """The requirement on input that the trainer has broken, unless it does the same without it."""
        if script.judges_learning:
            return ""
        unmet = [case for case in self.cases[script] if case.requirement not in outcome.confirmed]
        case = next((c for c in unmet if c.requirement not in trainer_rules.rule), None)
        broke_off = outcome.fatal is not None and outcome.fatal.requirement in trainer_rules.SYMPTOMS
        if case is None or not (broke_off or (script.optional_input and outcome.findings)):
            return ""
        if not self._check.target.command:  # it may not listen again, so there is no control
            return "" if "LAUNCH-READY" in outcome.findings else case.requirement
        usual = self._control(plain)
        if usual.fatal or (not broke_off and (usual.findings.keys() & outcome.findings) - self._excused):
            return ""
        if (
            script.control
            and self._transport in script.control.transports
            and not script.control.script.misfit(self._check.game)
            and self._control(script.control.script).fatal
        ):
            return script.control.requirement
        return case.requirement

    def _control(self, script: Script) -> Outcome:
        if script not in self._controls:
            self._controls[script], _ = self._alone(replace(script, run=ordinary_conversation))
        return self._controls[script]

    def _verdicts(self, script: Script, outcome: Outcome, cause: str = "") -> list[Result]:
        cases, excused, strict = self.cases[script], self._excused, self._check.options.strict
        return list(verdicts(cases, self._transport, outcome, excused=excused, cause=cause, strict=strict))

    def _findings(self, script: Script, outcome: Outcome) -> list[Finding]:
        return [result.finding for result in self._verdicts(script, outcome) if result.finding]

    def _draw_consequences(self, script: Script, outcome: Outcome) -> None:
        if self.is_stopped:
            raise InterruptedError  # what it showed is our own doing
        if script is plain:
            self._controls[script] = outcome
            self._excused = {case.requirement for case in self.cases[script]} & set(outcome.findings)
        if outcome.fatal:
            unreachable = not self._check.target.command and outcome.fatal.requirement == "LAUNCH-READY"
            if script is plain or unreachable:
                self._skip(f"it needs a plain conversation to work, but {outcome.fatal.got}")

    def _record(self, script: Script, results: list[Result], seconds: float) -> None:
        self._done[script] = results
        for result in results:
            self._report(replace(result, seconds=seconds / len(results)))
        if script is plain:
            self._plain_is_judged.set()

    def _skip(self, reason: str) -> None:
        self._skipping = self._skipping or reason
        self._needing_plain.close()

    def _group(self, script: Script) -> Group:
        # A script with a contrast can tell why the plain conversation failed.
        return self._independent if script.contrast and self._check.target.command else self._needing_plain

    def _is_skipped(self, script: Script) -> bool:
        return self.is_stopped or self._group(script).closed

    def _raise_if_skipped(self, script: Script) -> None:
        if self._is_skipped(script):
            raise InterruptedError
        if script.judges_learning and "LEARN-WEIGHTS" in self._excused:
            raise _Pointless("the weights come back misplaced, so nothing that is learnt can be judged")

    def _without_outcome(self, script: Script, error: Exception) -> list[Result]:
        """The verdicts of a script that raised. Ends the run if not even a plain conversation can start."""
        verdict, message, trace = Verdict.SKIPPED, str(error), ""
        if self._is_skipped(script):  # whatever went wrong, its launch was closed under it
            message = self._skipping
        elif isinstance(error, FileError) or (isinstance(error, LaunchError) and script is plain):
            raise error
        elif isinstance(error, LaunchError):
            self._plain_is_judged.wait()
            with contextlib.suppress(InterruptedError):
                self._control(plain)  # which raises if the trainer itself is the problem
            message = f"this machine cannot set it up: {error}"
        elif not isinstance(error, OtherGameNeeded | _Pointless):
            verdict, message, trace = Verdict.ERROR, f"a fault in lakit: {error!r}", traceback.format_exc()
        return [Result(case, self._transport, verdict, message, output=trace) for case in self.cases[script]]


def _suspects(script: Script, later: Sequence[Script], method: Method) -> list[Script]:
    """For each other Setup that has shaped the launch, the first of the later scripts that has it."""
    first: dict[Setup, Script] = {}
    for other in later:
        if other.setup is not script.setup and not other.setup.is_usual(method):
            first.setdefault(other.setup, other)
    return list(first.values())


def seen_again(first: Outcome, retry: Outcome, counted: Collection[Finding]) -> Outcome:
    """Merges a conversation with its retry. A finding that rests on time is kept only if both show it.

    `counted` are the findings of the first conversation that would have given a verdict.
    """
    base = first if any(not f.needs_retry and f.requirement not in retry.findings for f in counted) else retry
    kept = {
        requirement: finding
        for outcome, other in ((first, retry), (retry, first), (base, retry if base is first else first))
        for requirement, finding in outcome.findings.items()
        if not finding.needs_retry or requirement in other.findings or finding is retry.fatal
    }
    doubts = [f"not seen again on a retry: {f.got}" for f in counted if f.requirement not in kept]
    fatal = next((f for f in (base.fatal, retry.fatal) if f and f.requirement in kept), None)
    return replace(base, findings=kept, fatal=fatal, evidence=(*base.evidence, *doubts))


def verdicts(
    cases: Sequence[Case],
    transport: Transport,
    outcome: Outcome,
    *,
    excused: Collection[str] = (),
    cause: str = "",
    strict: bool = False,
) -> Iterator[Result]:
    """A result for each of `cases`, which are the chosen cases of one script.

    A stray finding, one that no case of the script is about, goes to the first case that has not passed for
    good. It decides that case's verdict if it is fatal or a MUST, and is otherwise only listed. If `cause`
    is given, it counts against that requirement. Findings on `excused` requirements are reported elsewhere.
    """
    chosen, own = {case.requirement for case in cases}, {case.requirement for case in cases[0].script.cases}
    fatal = outcome.fatal
    strays = [f for r, f in outcome.findings.items() if r not in own and r not in excused and f != fatal]
    strays.sort(key=lambda finding: finding.level is not Level.MUST)
    confirmed = outcome.confirmed if len(own) > 1 else ()
    host = next((case for case in cases if case.requirement not in confirmed), None)
    if fatal and fatal.requirement not in chosen and (host or fatal.requirement not in own):
        strays.insert(0, fatal)
    for case in cases:
        found = [f for f in [outcome.findings.get(case.requirement)] if f]
        others = strays if case is (host or cases[0]) else []
        found += [f for f in others if f.level is Level.MUST or f == fatal]
        finding = min(found, key=lambda f: f.level is not Level.MUST, default=None)
        broken = finding and (cause if cause and finding in strays else finding.requirement)
        if broken:
            verdict, message = verdict_on(broken, strict=strict), str(finding)
        elif fatal and case.requirement not in confirmed:
            verdict, message = Verdict.SKIPPED, f"the conversation broke off first: {fatal.got}"
        elif outcome.unsupported and case.requirement not in confirmed:
            verdict, message = Verdict.UNSUPPORTED, outcome.unsupported
        else:
            verdict, message = Verdict.PASS, ""
        yield Result(
            case,
            transport,
            verdict,
            printable(message),
            finding=finding,
            evidence=outcome.evidence,
            output=outcome.output if finding else "",
            timeline=outcome.timeline,
            after=outcome.after if finding else (),
            broken=broken or "",
            others=tuple(f for f in dict.fromkeys(found + others) if f != finding),
            numbers=outcome.numbers,
        )
