"""Runs a campaign for a person: shows each failure as it is found, saves it, and sums the run up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lakit.codec import Transport
from lakit.codec.text import counted
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.reports.results import INTERRUPTED, BaseCase, Report, Result
from lakit.conformance.reports.shells import lakit_command
from lakit.conformance.reports.terminal import Terminal
from lakit.files import FileError
from lakit.fuzz.reproduction import build_reproduction, holds_whole, save_reproduction
from lakit.fuzz.search import Campaign, Failure, Progress, run_campaign
from lakit.fuzz.traits import in_words, traits

_LOG_EVERY_S = 10.0


def report_campaign(campaign: Campaign, terminal: Terminal, folder: Path, fork: Sequence[str] = ()) -> Report:
    """After Ctrl-C, the report has what was found until then, and is cut short with `INTERRUPTED`.

    Reproductions go into `folder`. `fork` holds the arguments that name a forked engine, to replay them with.
    """
    reporter = _Reporter(campaign, terminal, folder, fork)
    if campaign.replay:
        terminal.announce(replace(reporter.report(), notes=(in_words(campaign.replay),)), "Replaying to")
    else:
        terminal.announce(reporter.report(), "Fuzzing")
    try:
        with terminal.status() as status:
            run_campaign(campaign, lambda progress: reporter.show(progress, status))
        report = reporter.report()
    except KeyboardInterrupt:
        report = replace(reporter.report(), cut_short=INTERRUPTED)
    terminal.remark(f"Held {reporter.counts()}.")
    terminal.conclude(report)
    return report


class _Reporter:
    def __init__(self, campaign: Campaign, terminal: Terminal, folder: Path, fork: Sequence[str]) -> None:
        self._campaign, self._terminal, self._folder, self._fork = campaign, terminal, folder, fork
        self._progress, self._results = Progress(), list[Result]()
        self._notes_shown, self._logged_at, self._was_shrinking = 0, 0.0, ""

    def show(self, progress: Progress, status: Callable[[str, bool], None]) -> None:
        self._progress = progress
        for failure in progress.failures[len(self._results) :]:
            self._results.append(self._result(failure))
            self._terminal.explain(self._results[-1:])
        for note in progress.notes[self._notes_shown :]:
            self._terminal.remark(f"Note: {note}")
        starts_shrinking = bool(progress.shrinking) and progress.shrinking != self._was_shrinking
        if for_log := starts_shrinking or progress.seconds - self._logged_at >= _LOG_EVERY_S:
            self._logged_at = progress.seconds
        self._notes_shown, self._was_shrinking = len(progress.notes), progress.shrinking
        status(self.counts() + (f"; shrinking {progress.shrinking}" if progress.shrinking else ""), for_log)

    def counts(self) -> str:
        held = counted(self._progress.conversations, "conversation")
        return f"{held} and {counted(self._progress.buffers, 'buffer')}"

    def report(self) -> Report:
        campaign, progress, results = self._campaign, self._progress, self._results
        if progress.conversations and not results:
            search = BaseCase("fuzz.search", "REPLY-EACH", self.counts())
            results = [Result(search, campaign.transport, Verdict.PASS)]
        settings = {
            "engine": campaign.release.name,
            "method": campaign.method.name.lower(),
            "transports": [campaign.transport.value],
            "seed": None if campaign.replay else campaign.seed,
            "strict": campaign.strict,
            "wide": campaign.wide,
            "hostile": campaign.hostile,
            "patience": campaign.timeout_scale,
        }
        return Report(
            "lakit fuzz",
            str(campaign.target),
            results,
            settings,
            notes=tuple(progress.notes),
            untried=() if campaign.replay else tuple(_untried(campaign)),
            cut_short=progress.cut_short,
            seconds=progress.seconds,
        )

    def _result(self, failure: Failure) -> Result:
        return Result(
            BaseCase(f"fuzz.{len(self._results) + 1}", failure.requirement, self._sent(failure)),
            failure.conversation.transport,
            Verdict.FAIL if failure.counts else Verdict.WARN,
            str(failure.finding),
            finding=failure.finding,
            output=failure.output,
            rerun="" if self._campaign.replay else self._save(failure),
        )

    def _sent(self, failure: Failure) -> str:
        if not failure.confirmed:
            return f"{failure.words} (it happened once, and was not seen again)"
        if not (failure.smallest or self._campaign.replay):
            return f"{failure.words} (not shrunk to the end)"
        cited = dict.fromkeys(trait.requirement for trait in traits(failure.conversation))
        related = [id for id in cited if id and id != failure.requirement]
        return f"{failure.words} (see also {', '.join(related)})" if related else failure.words

    def _save(self, failure: Failure) -> str:
        """Returns the command that replays the failure, or "" if it cannot be saved."""
        try:
            path = save_reproduction(failure, self._folder)
        except FileError as error:
            text = " ".join(build_reproduction(failure).decode().split())
            self._terminal.remark(f"The reproduction is not saved: {error}. It would hold: {text}")
            return ""
        campaign, words = self._campaign, ["fuzz", "--replay", str(path), *self._fork]
        if campaign.strict:
            words.append("--strict")
        if campaign.game and campaign.game.origin and not holds_whole(campaign.game):
            words += campaign.game.origin.as_arguments()
        if campaign.timeout_scale != 1:
            words += ["--timeout-scale", f"{campaign.timeout_scale:g}"]
        return lakit_command([*words, *campaign.target.as_arguments()])


def _untried(campaign: Campaign) -> Iterator[str]:
    other = next(transport for transport in Transport if transport is not campaign.transport)
    options = {
        f"--transport {other.value}": other in campaign.target.transports,
        "--wide": not campaign.wide,
        "--hostile": not campaign.hostile,
    }
    if unused := [option for option, is_unused in options.items() if is_unused]:
        yield f"what {', '.join(unused)} would send"
