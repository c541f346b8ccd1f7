"""From a check and its results to a report."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from lakit.codec import Method, Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.words import METHODS
from lakit.conformance.cases import Case, Check, Result, SelectionError, Verdict, run_check
from lakit.conformance.cases.results import Entry
from lakit.conformance.launching.target import MINIMAL_TRAINER, REFERENCE_TRAINER
from lakit.conformance.reports.report import Report
from lakit.conformance.reports.shells import Shell, current_shell, join_command, lakit_program

MOST_TIMEOUT_SCALE = 100_000
"""Days for each reply. Far more would overflow the system's timers."""

_BUNDLED = {
    REFERENCE_TRAINER.command: "the reference trainer",
    MINIMAL_TRAINER.command: "the minimal trainer",
}
_NAMES = {Transport.SOCKET: "The socket", Transport.SHARED_MEMORY: "Shared memory"}

_UNTRIED = {
    "soak": "thousands of buffers, a pause of minutes, and leaks of memory (add --soak)",
    "learning": "whether the trainer learns (add --learning)",
}

_METHOD_NAMES = {method: name for name, method in METHODS.items()}


@dataclass(frozen=True)
class Invocation:
    """A check, with what is needed to ask for it again."""

    check: Check
    engine: str = ""
    """As the user named it: a fork's own name does not say where it is."""
    known_failures_file: str = ""
    shell: Shell = field(default_factory=current_shell)
    program: list[str] = field(default_factory=lakit_program)

    def report(self, results: Iterable[Result], seconds: float = 0.0) -> Report:
        check, selection = self.check, self.check.selection
        settings = {
            "engine": selection.release.name,
            "method": _METHOD_NAMES[selection.method],
            "transports": [transport.value for transport in selection.transports],
            "only": list(selection.only),
            "skip": list(selection.skip),
            "strict": check.strict,
            "learning": selection.learning,
            "soak": selection.soak,
            "patience": check.timeout_scale,
        }
        if selection.game and selection.game.origin:
            settings |= selection.game.origin.files
        entries = [self.entry(result) for result in results]
        return Report("lakit check", self._subject(), entries, settings, self._notes(), seconds)

    def entry(self, result: Result) -> Entry:
        return Entry(
            id=result.case.id,
            requirement=result.broken or result.case.requirement,
            transport=result.transport.value,
            verdict=result.verdict,
            message=result.message,
            seconds=result.seconds,
            sent=result.case.sends,
            finding=result.finding,
            evidence=result.evidence,
            output=result.output,
            timeline=result.timeline,
            after=result.after,
            others=result.others,
            recording=result.recording,
            rerun=join_command(self.rerun(result), self.shell),
        )

    def rerun(self, result: Result) -> list[str]:
        """The command that runs this case alone, or after those that it needs in order to fail."""
        check, selection, target = self.check, self.check.selection, self.check.target
        words = [*self.program, "check"]
        for id in (*result.after, result.case.id):
            words += ["--only", id]
        words += ["--transport", result.transport.value]
        if selection.game and selection.game.origin:
            words += selection.game.origin.as_arguments()
        if selection.game or selection.release is not DEFAULT_RELEASE:
            words += ["--engine", self.engine or selection.release.name]
        if selection.method is not Method.PPO:
            words += ["--method", _METHOD_NAMES[selection.method]]
        if selection.learning:
            words.append("--learning")
        if result.case.script.soak:
            words.append("--soak")
        if check.strict:
            words.append("--strict")
        if check.timeout_scale != 1:
            words += ["--timeout-scale", f"{check.timeout_scale:g}"]
        if self.known_failures_file and result.verdict is Verdict.FAIL and not result.finding:
            words += ["--known-failures", self.known_failures_file]  # the list is what fails it
        return [*words, *target.as_arguments()]

    def _subject(self) -> str:
        target = self.check.target
        if not target.command:
            return f"the trainer that listens on {target}"
        command = join_command(target.command, self.shell)
        if target.command in _BUNDLED:
            return f"{_BUNDLED[target.command]} ({command})"
        return f"the module {target.trainer_module} behind {command}" if target.trainer_module else command

    def _notes(self) -> tuple[str, ...]:
        target = self.check.target
        reasons = {
            Transport.SOCKET: "the command has placeholders, but neither {address} nor {port}",
            Transport.SHARED_MEMORY: "the command has placeholders, but no {guid}"
            if target.command
            else "--connect reaches a trainer only by its socket",
        }
        left_out = [t for t in Transport if t not in target.transports]
        game = self.check.selection.game
        notes = [
            *(game.origin.notes if game and game.origin else ()),
            *(f"{_NAMES[t]} is left out: {reasons[t]}." for t in left_out),
        ]
        selection = self.check.selection
        untried = [
            words for flag, words in _UNTRIED.items() if not (getattr(selection, flag) or selection.only)
        ]
        return (*notes, *(f"Not tried: {words}." for words in untried))


class CheckRun:
    """The same check against one release after another, with one report.

    Raises SelectionError if none of them has a case to run.
    """

    def __init__(self, invocations: Sequence[Invocation]) -> None:
        self._is_several = len(invocations) > 1
        notes = dict.fromkeys(note for invocation in invocations for note in invocation.report([]).notes)
        self._heading = replace(invocations[0].report([]), notes=tuple(notes))
        self._planned: list[tuple[Invocation, list[tuple[Case, Transport]]]] = []
        for invocation in invocations:
            try:
                self._planned.append((invocation, invocation.check.selection.cases()))
            except SelectionError:
                if invocation is invocations[-1] and not self._planned:
                    raise
                note = f"Engine {invocation.engine} is left out: none of the chosen cases holds for it."
                self._heading = replace(self._heading, notes=(*self._heading.notes, note))
        if self._is_several:
            names = ", ".join(invocation.engine for invocation, _ in self._planned)
            self._heading = replace(self._heading, settings={**self._heading.settings, "engine": names})
        self.invocations = [invocation for invocation, _ in self._planned]
        self.cases = [pair for _, pairs in self._planned for pair in pairs]
        self._entries: list[Entry] = []
        self._began = time.perf_counter()

    def run(self, on_entry: Callable[[Entry], object]) -> Report:
        for invocation, pairs in self._planned:
            self._run(invocation, pairs, on_entry)
        return self.report()

    def report(self) -> Report:
        """What has been judged so far."""
        return replace(self._heading, entries=self._entries, seconds=time.perf_counter() - self._began)

    def _run(
        self, invocation: Invocation, pairs: list[tuple[Case, Transport]], on_entry: Callable[[Entry], object]
    ) -> None:
        first = len(self._entries)

        def take(result: Result) -> None:
            entry = replace(invocation.entry(result), engine=invocation.engine if self._is_several else "")
            self._entries.append(entry)
            on_entry(entry)

        failed = next((e for e in self._entries if e.verdict in (Verdict.FAIL, Verdict.ERROR)), None)
        if failed and invocation.check.fail_fast:
            for pair in pairs:
                take(Result(*pair, Verdict.SKIPPED, f"--fail-fast, after {failed.id}"))
        else:
            run_check(invocation.check, take)
        order = [(case.id, transport.value) for case, transport in pairs]
        self._entries[first:] = sorted(self._entries[first:], key=lambda e: order.index((e.id, e.transport)))
