"""From a user's options to a report: the one path that `lakit check` and the pytest plugin share."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lakit.artifacts.loading import load_game
from lakit.artifacts.source import fork_of
from lakit.codec import RELEASES, Method, Release, Transport
from lakit.codec.errors import InputError
from lakit.codec.forks import find_release
from lakit.codec.releases import DEFAULT_RELEASE, default_release
from lakit.codec.text import counted, quoted
from lakit.codec.words import METHODS
from lakit.conformance.cases.case import Case
from lakit.conformance.cases.check import Check, Selection, SelectionError, all_cases, left_out
from lakit.conformance.cases.expectations import (
    Baseline,
    EngineBaseline,
    KnownFailures,
    read_baseline,
    read_known_failures,
    result_key,
    write_baseline,
)
from lakit.conformance.cases.runner import run_check
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.options import DEFAULT_JOBS, MOST_TIMEOUT_SCALE, CheckOptions
from lakit.conformance.reports.results import Report, Result
from lakit.conformance.reports.shells import join_command, lakit_command
from lakit.conformance.target import MINIMAL_TRAINER, REFERENCE_TRAINER, Target
from lakit.engine.game import GameError, Origin
from lakit.files import check_writable

_BUNDLED = {
    REFERENCE_TRAINER.command: "the reference trainer",
    MINIMAL_TRAINER.command: "the minimal trainer",
}
_TRANSPORT_NAMES = {Transport.SOCKET: "the socket", Transport.SHARED_MEMORY: "shared memory"}
_METHOD_NAMES = {method: name for name, method in METHODS.items()}


class CheckRun:
    """One trainer, checked against one engine after another, with one report.

    Raises InputError for options that cannot be used, or that leave no case to run.
    """

    def __init__(
        self,
        target: Target,
        transports: tuple[Transport, ...],
        options: CheckOptions,
        *,
        listing: bool = False,
    ) -> None:
        self._target, self._transports, self._options = target, transports, options
        base = _base_check(target, options)
        baseline = _baseline(options)
        selections = _selections(transports, _with_defaults_of(baseline, options), listing)
        self.checks: dict[str, Check] = {}
        """By the engine's name as the user gave it, since a fork's own name does not say where it is."""
        self._idle_engines: list[str] = []
        for engine, selection in selections.items():
            try:
                selection.cases()
                own = _part_for(selection, baseline) if baseline else None
                self.checks[engine] = replace(base, selection=selection, baseline=own)
            except SelectionError:
                self._idle_engines.append(engine)
                if len(self._idle_engines) == len(selections):
                    raise
        self.cases = [pair for check in self.checks.values() for pair in check.selection.cases()]
        self.results: list[Result] = []
        self._began = time.perf_counter()

    def run(self, on_result: Callable[[Result], object] = lambda result: None, **callbacks: Any) -> Report:
        """`callbacks` are those of `Check`."""
        for engine, check in self.checks.items():
            self._run(engine, replace(check, **callbacks), on_result)
        return self.report()

    def write_baseline(self, say: Callable[[str], object]) -> bool:
        """After `run`: runs the numbers again and writes the file, unless the run has judged nothing."""
        report, path = self.report(), Path(self._options.write_baseline or "")
        if report.incomplete or report.verdict is Verdict.ERROR:
            say(f"No baseline is written: {report.incomplete or 'lakit has a fault'}.")
            return False
        engines = {}
        for engine, check in self.checks.items():
            results, again = [result for result in self.results if result.engine in ("", engine)], []
            if ids := tuple(r.case.id for r in results if r.numbers and r.numbers.answers):
                say("Computing the numbers again, to see whether they repeat.")
                again = run_check(replace(check, selection=replace(check.selection, only=ids)))
            engines[check.selection.release.name] = EngineBaseline.of(results, again, say)
        write_baseline(path, Baseline(_METHOD_NAMES[check.selection.method], engines))
        runs = sum(bool(r.numbers) for engine in engines.values() for r in engine.results.values())
        numbers = f"the numbers of {runs} of them" if runs else "no numbers"
        say(f"Wrote {path}, with {counted(len(self.results), 'verdict')} and {numbers}.")
        return True

    def report(self) -> Report:
        """What has been judged so far."""
        check = next(iter(self.checks.values()))
        selection, origin = check.selection, _origin(check)
        settings = {
            "engine": ", ".join(self.checks) if self._is_several else selection.release.name,
            "method": _METHOD_NAMES[selection.method],
            "transports": [transport.value for transport in selection.transports],
            "only": list(selection.only),
            "skip": list(selection.skip),
            "strict": check.strict,
            "learning": selection.learning,
            "quick": selection.quick,
            "soak": selection.soak,
            "baseline": str(self._options.baseline or ""),
            "patience": check.timeout_scale,
            **(origin.files if origin else {}),
        }
        origins = filter(None, map(_origin, self.checks.values()))
        return Report(
            "lakit check",
            self._subject(),
            self.results,
            settings,
            notes=tuple(dict.fromkeys(note for each in origins for note in each.notes)),
            untried=tuple(self._untried(check)),
            seconds=time.perf_counter() - self._began,
        )

    def with_rerun(self, engine: str, result: Result) -> Result:
        """Adds the command that runs this case alone, or after the cases that it needs in order to fail."""
        check = self.checks[engine]
        selection = check.selection
        words = ["check"]
        for id in (*result.after, result.case.id):
            words += ["--only", id]
        words += ["--transport", result.transport.value]
        if origin := _origin(check):
            words += origin.as_arguments()
        if selection.game or selection.release is not DEFAULT_RELEASE:
            words += ["--engine", engine]
        if selection.method is not Method.PPO:
            words += ["--method", _METHOD_NAMES[selection.method]]
        if check.strict:
            words.append("--strict")
        if check.timeout_scale != 1:
            words += ["--timeout-scale", f"{check.timeout_scale:g}"]
        if self._options.known_failures and result.verdict is Verdict.FAIL and not result.finding:
            words += ["--known-failures", str(self._options.known_failures)]  # the list is what fails it
        if self._options.baseline:
            words += ["--baseline", str(self._options.baseline)]
        rerun = lakit_command([*words, *check.target.as_arguments()])
        return replace(result, rerun=rerun, engine=engine if self._is_several else "")

    @property
    def _is_several(self) -> bool:
        return len(self.checks) + len(self._idle_engines) > 1

    def _run(self, engine: str, check: Check, on_result: Callable[[Result], object]) -> None:
        earlier = list(self.results)

        def take(result: Result) -> None:
            self.results.append(self.with_rerun(engine, result))
            on_result(self.results[-1])

        failed = next((r for r in earlier if r.verdict in (Verdict.FAIL, Verdict.ERROR)), None)
        if failed and check.fail_fast:
            for case, transport in check.selection.cases():
                take(Result(case, transport, Verdict.SKIPPED, f"--fail-fast, after {failed.case.id}"))
        else:
            in_order = run_check(check, take)
            self.results = earlier + [self.with_rerun(engine, result) for result in in_order]

    def _subject(self) -> str:
        target = self._target
        if not target.command:
            return f"the trainer that listens on {target}"
        command = join_command(target.command)
        if target.command in _BUNDLED:
            return f"{_BUNDLED[target.command]} ({command})"
        return f"the module {target.trainer_module} behind {command}" if target.trainer_module else command

    def _cases_with(self, **changes: Any) -> list[Case]:
        selections = (replace(check.selection, **changes) for check in self.checks.values())
        return [case for selection in selections for case, _ in selection.cases()]

    def _untried(self, check: Check) -> Iterable[str]:
        if self._target.command in _BUNDLED:
            yield "a trainer of your own (write its command after --)"
        for engine in self._idle_engines:
            yield f"engine {engine}, for which none of the chosen cases holds"
        for transport in Transport:
            if transport not in self._transports:
                yield f"{_TRANSPORT_NAMES[transport]}, {_why_left_out(self._target, transport)}"
        named = self._cases_with(quick=False)
        yield from left_out(named, self._cases_with(quick=False, only=(), skip=()), check.selection.only)
        if slow := set(named) - set(self._cases_with()):
            groups = Counter(sorted(case.id.partition(".")[0] for case in slow))
            count, listed = counted(len(slow), "case"), ", ".join(f"{g} {n}" for g, n in groups.items())
            yield f"{count} that --quick left out, which wait long or need more launches ({listed})"
        if new := sum(
            result_key(*pair) not in each.baseline.results
            for each in self.checks.values()
            if each.baseline
            for pair in each.selection.cases()
        ):
            yield f"a comparison for {counted(new, 'result')} that the baseline lacks"
        if check.timeout_scale != 1:
            yield "the engine's own timeouts, which --timeout-scale has lengthened"
        yield from check.selection.untried_extras()


def _origin(check: Check) -> Origin | None:
    return check.selection.game.origin if check.selection.game else None


def _why_left_out(target: Target, transport: Transport) -> str:
    if transport in target.transports:
        return "which --transport left out"
    if not target.command:
        return "since --connect reaches a trainer only by its socket"
    missing = "neither {address} nor {port}" if transport is Transport.SOCKET else "no {guid}"
    return f"since the command has placeholders, but {missing}"


def _base_check(target: Target, options: CheckOptions) -> Check:
    if not 1 <= options.timeout_scale <= MOST_TIMEOUT_SCALE:
        raise InputError(
            f"the timeout scale is from 1 to {MOST_TIMEOUT_SCALE}, not {options.timeout_scale:g}"
        )
    if options.jobs is not None and options.jobs < 1:
        raise InputError(f"the number of jobs is at least 1, not {options.jobs}")
    known = read_known_failures(Path(options.known_failures)) if options.known_failures else KnownFailures()
    releases = [_release(name, None) or DEFAULT_RELEASE for name in _several(options.engine or "all")]
    known.check_against([case for release in releases for case in all_cases(release)])
    return Check(
        target,
        strict=options.strict,
        known_failures=known,
        jobs=options.jobs or DEFAULT_JOBS,
        fail_fast=options.fail_fast,
        timeout_scale=options.timeout_scale,
        record=Path(options.record) if options.record else None,
    )


def _baseline(options: CheckOptions) -> Baseline | None:
    if "" in (options.baseline, options.write_baseline):
        raise InputError("a baseline needs the name of a file")
    if options.write_baseline:
        if options.baseline or options.fail_fast:
            other = "--baseline" if options.baseline else "--fail-fast"
            raise InputError(f"--write-baseline does not go with {other}")
        check_writable(Path(options.write_baseline))
    return read_baseline(Path(options.baseline)) if options.baseline else None


def _with_defaults_of(baseline: Baseline | None, options: CheckOptions) -> CheckOptions:
    """The baseline's engines and method, unless the user names others. A fork is never imported unasked."""
    if not baseline or options.config or options.networks:
        return options
    engines = options.engine or [name for name in baseline.engines if name in RELEASES]
    return replace(options, engine=engines, method=options.method or baseline.method)


def _part_for(selection: Selection, baseline: Baseline) -> EngineBaseline:
    method, engine = _METHOD_NAMES[selection.method], selection.release.name
    if method != baseline.method or engine not in baseline.engines:
        raise InputError(
            f"the baseline is of {quoted(baseline.method)} on engine {' and '.join(baseline.engines)}, "
            f"and this check is of {quoted(method)} on {engine}; change --method or --engine"
        )
    return baseline.engines[engine]


def _selections(
    transports: tuple[Transport, ...], options: CheckOptions, listing: bool
) -> dict[str, Selection]:
    if options.method is not None and options.method not in METHODS:
        raise InputError(f"the method is ppo, cloning or flow, not {quoted(options.method)}")
    method = METHODS[options.method] if options.method else None
    if options.quick and options.soak:
        raise InputError("--quick leaves out the long waits, so it does not go with --soak")
    base = Selection(
        transports=transports,
        only=_several(options.only),
        skip=_several(options.skip),
        learning=options.learning,
        quick=options.quick,
        soak=options.soak,
        listing=listing,
        baseline=bool(options.baseline or options.write_baseline),
    )
    engines = {name: _release(name, method) for name in _several(options.engine or ())}
    config, networks = (
        [Path(path) for path in _several(paths)] for paths in (options.config, options.networks)
    )
    fork = next(filter(None, map(fork_of, engines.values())), None)
    game = load_game(config, networks, release=fork, method=method) if config or networks else None
    method = game.config.method if game else method or Method.PPO
    usual = game.config.release if game else default_release(method)

    def selection(release: Release) -> Selection:
        return replace(base, release=release, method=method, game=game.as_release(release) if game else None)

    selections = {}
    for name, release in (engines or {usual.name: usual}).items():
        if release:
            selections[name] = selection(release)
            continue
        for stock in (stock for stock in RELEASES.values() if method in stock.methods):
            with contextlib.suppress(GameError):  # "all" means those that can run the game
                selections[stock.name] = selection(stock)
    return selections


def _release(name: str, method: Method | None) -> Release | None:
    """None for "all"."""
    if name == "all":
        return None
    try:
        release = find_release(name)
    except ValueError as error:
        raise InputError(str(error)) from None
    if method and (problem := release.why_not(method)):
        raise InputError(problem)
    return release


def _several(given: object) -> tuple[str, ...]:
    """In Python, an option that can be repeated takes one value or a list."""
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(map(str, values))
