"""From a check and its results to a report."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lakit.codec import DEFAULT_RELEASE, Method, Transport
from lakit.conformance.cases import Check, Result, Verdict
from lakit.conformance.launching import MINIMAL_TRAINER, REFERENCE_TRAINER
from lakit.conformance.reports.report import Entry, Report
from lakit.conformance.reports.shells import Shell, current_shell, join_command, lakit_program

MOST_TIMEOUT_SCALE = 100_000
"""Days for each reply. Far more would overflow the system's timers."""

_BUNDLED = {
    REFERENCE_TRAINER.command: "the reference trainer",
    MINIMAL_TRAINER.command: "the minimal trainer",
}
_NAMES = {Transport.SOCKET: "The socket", Transport.SHARED_MEMORY: "Shared memory"}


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
            "method": "ppo" if selection.method is Method.PPO else "cloning",
            "transports": [transport.value for transport in selection.transports],
            "only": list(selection.only),
            "skip": list(selection.skip),
            "strict": check.strict,
            "learning": selection.learning,
            "patience": check.timeout_scale,
        }
        entries = [self.entry(result) for result in results]
        return Report("lakit check", self._subject(), entries, settings, self._notes(), seconds)

    def entry(self, result: Result) -> Entry:
        return Entry(
            id=result.case.id,
            requirement=result.case.requirement,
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
            rerun=join_command(self.rerun(result), self.shell),
        )

    def rerun(self, result: Result) -> list[str]:
        """The command that runs this case alone, or after those that it needs in order to fail."""
        check, selection, target = self.check, self.check.selection, self.check.target
        words = [*self.program, "check"]
        for id in (*result.after, result.case.id):
            words += ["--only", id]
        words += ["--transport", result.transport.value]
        if selection.release is not DEFAULT_RELEASE:
            words += ["--engine", self.engine or selection.release.name]
        if selection.method is not Method.PPO:
            words += ["--method", "cloning"]
        if selection.learning:
            words.append("--learning")
        if check.strict:
            words.append("--strict")
        if check.timeout_scale != 1:
            words += ["--timeout-scale", f"{check.timeout_scale:g}"]
        if self.known_failures_file and result.verdict is Verdict.FAIL and not result.finding:
            words += ["--known-failures", self.known_failures_file]  # the list is what fails it
        if target.trainer_path:
            words += ["--trainer-path", str(target.trainer_path)]
        if target.trainer_module:
            words += ["--trainer-module", target.trainer_module]
        return [*words, *(["--", *target.command] if target.command else ["--connect", str(target)])]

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
        return tuple(
            f"{_NAMES[t]} is left out: {reasons[t]}." for t in Transport if t not in target.transports
        )
