"""From a user's options to a report: the one path that `lakit check` and the pytest plugin share."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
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
from lakit.conformance.cases.check import Check, all_cases, left_out, named_cases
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
from lakit.conformance.options import MOST_TIMEOUT_SCALE, CheckOptions
from lakit.conformance.reports.results import FAILED, BaseCase, Report, Result
from lakit.conformance.reports.shells import join_command, lakit_command
from lakit.conformance.target import MINIMAL_TRAINER, REFERENCE_TRAINER, Target
from lakit.engine.game import GameError
from lakit.files import check_writable

_BUNDLED = {
    REFERENCE_TRAINER.command: "the reference trainer",
    MINIMAL_TRAINER.command: "the minimal trainer",
}
_TRANSPORT_NAMES = {Transport.SOCKET: "the socket", Transport.SHARED_MEMORY: "shared memory"}
_METHOD_NAMES = {method: name for name, method in METHODS.items()}
_EXTRAS = {
    "learning": "what the trainer learns, beyond the basics",
    "soak": "thousands of buffers, a pause of minutes, and leaks of memory",
}
"""The options that add cases, each with what those cases try."""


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
        _validate(options)
        self._target, self._transports, self._options = target, transports, options
        self._engines = _check_each_engine(Check(target, options, transports=transports, listing=listing))
        self.checks = {engine: check for engine, check in self._engines.items() if check.cases}
        """By the engine's name as the user gave it, since a fork's own name does not say where it is."""
        self.cases = [pair for check in self.checks.values() for pair in check.cases]
        self._results: dict[tuple[str, BaseCase, Transport], Result] = {}
        self._began = time.perf_counter()

    @property
    def results(self) -> list[Result]:
        """Those that are in, in the order of a report."""
        keys = ((engine, *pair) for engine, check in self.checks.items() for pair in check.cases)
        return [self._results[key] for key in keys if key in self._results]

    def run(self, on_result: Callable[[Result], object] = lambda result: None, **callbacks: Any) -> Report:
        """The callbacks are those of `run_check`."""

        def take(engine: str, result: Result) -> None:
            result = self.with_rerun(engine, result)
            self._results[engine, result.case, result.transport] = result
            on_result(result)

        for engine, check in self.checks.items():
            failed = next((result.case.id for result in self.results if result.verdict in FAILED), None)
            if failed and self._options.fail_fast:
                for case, transport in check.cases:
                    take(engine, Result(case, transport, Verdict.SKIPPED, f"--fail-fast, after {failed}"))
            else:
                run_check(check, partial(take, engine), **callbacks)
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
                again = run_check(check.with_options(only=ids))
            engines[check.release.name] = EngineBaseline.of(results, again, say)
        write_baseline(path, Baseline(_METHOD_NAMES[check.method], engines))
        runs = sum(bool(r.numbers) for engine in engines.values() for r in engine.results.values())
        numbers = f"the numbers of {runs} of them" if runs else "no numbers"
        say(f"Wrote {path}, with {counted(len(self.results), 'verdict')} and {numbers}.")
        return True

    def report(self) -> Report:
        """What has been judged so far."""
        options, first = self._options, next(iter(self.checks.values()))
        origins = [check.game.origin for check in self.checks.values() if check.game and check.game.origin]
        settings = {
            "engine": ", ".join(self.checks) if len(self._engines) > 1 else first.release.name,
            "method": _METHOD_NAMES[first.method],
            "transports": [transport.value for transport in self._transports],
            "only": list(options.only),
            "skip": list(options.skip),
            "strict": options.strict,
            "learning": options.learning,
            "quick": options.quick,
            "soak": options.soak,
            "baseline": str(options.baseline or ""),
            "patience": options.timeout_scale,
            **(origins[0].files if origins else {}),
        }
        return Report(
            "lakit check",
            _subject(self._target),
            self.results,
            settings,
            notes=tuple(dict.fromkeys(note for origin in origins for note in origin.notes)),
            untried=tuple(self._untried()),
            seconds=time.perf_counter() - self._began,
        )

    def with_rerun(self, engine: str, result: Result) -> Result:
        """Adds the command that runs this case alone, or after the cases that it needs in order to fail."""
        check, options = self.checks[engine], self._options
        words = ["check"]
        for id in (*result.after, result.case.id):
            words += ["--only", id]
        words += ["--transport", result.transport.value]
        if check.game and check.game.origin:
            words += check.game.origin.as_arguments()
        if check.game or check.release is not DEFAULT_RELEASE:
            words += ["--engine", engine]
        if check.method is not Method.PPO:
            words += ["--method", _METHOD_NAMES[check.method]]
        if options.strict:
            words.append("--strict")
        if options.timeout_scale != 1:
            words += ["--timeout-scale", f"{options.timeout_scale:g}"]
        if options.known_failures and result.verdict is Verdict.FAIL and not result.finding:
            words += ["--known-failures", str(options.known_failures)]  # the list is what fails it
        if options.baseline:
            words += ["--baseline", str(options.baseline)]
        rerun = lakit_command([*words, *self._target.as_arguments()])
        return replace(result, rerun=rerun, engine=engine if len(self._engines) > 1 else "")

    def _cases_with(self, **changes: Any) -> list[Case]:
        return [case for check in self.checks.values() for case, _ in check.with_options(**changes).cases]

    def _untried(self) -> Iterable[str]:
        options, tried = self._options, {case for case, _ in self.cases}
        if self._target.command in _BUNDLED:
            yield "a trainer of your own (write its command after --)"
        for engine in self._engines:
            if engine not in self.checks:
                yield f"engine {engine}, for which none of the chosen cases holds"
        for transport in Transport:
            if transport not in self._transports:
                yield f"{_TRANSPORT_NAMES[transport]}, {_why_left_out(self._target, transport)}"
        named = self._cases_with(quick=False)
        yield from left_out(named, self._cases_with(quick=False, only=(), skip=()), options.only)
        if slow := set(named) - tried:
            groups = Counter(sorted(case.id.partition(".")[0] for case in slow))
            count, listed = counted(len(slow), "case"), ", ".join(f"{g} {n}" for g, n in groups.items())
            yield f"{count} that --quick left out, which wait long or need more launches ({listed})"
        if new := sum(
            result_key(*pair) not in check.baseline.results
            for check in self.checks.values()
            if check.baseline
            for pair in check.cases
        ):
            yield f"a comparison for {counted(new, 'result')} that the baseline lacks"
        if options.timeout_scale != 1:
            yield "the engine's own timeouts, which --timeout-scale has lengthened"
        for option, words in _EXTRAS.items():
            if not (getattr(options, option) or any(case.script.option == option for case in tried)):
                yield f"{words} (add --{option})"


def _subject(target: Target) -> str:
    if not target.command:
        return f"the trainer that listens on {target}"
    command = join_command(target.command)
    if target.command in _BUNDLED:
        return f"{_BUNDLED[target.command]} ({command})"
    return f"the module {target.trainer_module} behind {command}" if target.trainer_module else command


def _why_left_out(target: Target, transport: Transport) -> str:
    if transport in target.transports:
        return "which --transport left out"
    if not target.command:
        return "since --connect reaches a trainer only by its socket"
    missing = "neither {address} nor {port}" if transport is Transport.SOCKET else "no {guid}"
    return f"since the command has placeholders, but {missing}"


def _validate(options: CheckOptions) -> None:
    if not 1 <= (scale := options.timeout_scale) <= MOST_TIMEOUT_SCALE:
        raise InputError(f"the timeout scale is from 1 to {MOST_TIMEOUT_SCALE}, not {scale:g}")
    if options.jobs is not None and options.jobs < 1:
        raise InputError(f"the number of jobs is at least 1, not {options.jobs}")
    if options.method is not None and options.method not in METHODS:
        raise InputError(f"the method is ppo, cloning or flow, not {quoted(options.method)}")
    if options.quick and options.soak:
        raise InputError("--quick leaves out the long waits, so it does not go with --soak")
    if "" in (options.baseline, options.write_baseline):
        raise InputError("a baseline needs the name of a file")
    if options.write_baseline:
        if options.baseline or options.fail_fast:
            other = "--baseline" if options.baseline else "--fail-fast"
            raise InputError(f"--write-baseline does not go with {other}")
        check_writable(Path(options.write_baseline))


def _check_each_engine(base: Check) -> dict[str, Check]:
    """Reads the files that the options name. At least one of the checks has a case."""
    options = base.options
    known = read_known_failures(Path(options.known_failures)) if options.known_failures else KnownFailures()
    baseline = read_baseline(Path(options.baseline)) if options.baseline else None
    if baseline and not (options.config or options.networks):
        # The baseline's engines and method are the defaults, but a fork is never imported unasked.
        engines = options.engine or tuple(name for name in baseline.engines if name in RELEASES)
        _validate(options := replace(options, engine=engines, method=options.method or baseline.method))
    checks = _with_each_release(replace(base, options=options, known_failures=known))
    cases = [case for check in checks.values() for case in all_cases(check.release)]
    known.check_against(cases)
    named = named_cases(cases, options.only, options.skip)
    if not any(check.cases for check in checks.values()):
        advice = "see --list with the same options, but no --only, --skip or --quick"
        is_for_baseline = named and all(case.script.option == "baseline" for case in named)
        if is_for_baseline and not (baseline or options.write_baseline):
            advice = "these cases need --baseline or --write-baseline"
        raise InputError(f"no case is left to run; {advice}")
    return {engine: _with_part_of(baseline, check) for engine, check in checks.items()}


def _with_each_release(base: Check) -> dict[str, Check]:
    options = base.options
    asked = METHODS[options.method] if options.method else None
    releases = {name: _release(name, asked) for name in options.engine}
    config, networks = [*map(Path, options.config)], [*map(Path, options.networks)]
    fork = next(filter(None, map(fork_of, releases.values())), None)
    game = load_game(config, networks, release=fork, method=asked) if config or networks else None
    method = game.config.method if game else asked or Method.PPO
    usual = game.config.release if game else default_release(method)

    def check(release: Release) -> Check:
        return replace(base, release=release, method=method, game=game.as_release(release) if game else None)

    checks = {}
    for name, release in (releases or {usual.name: usual}).items():
        if release:
            checks[name] = check(release)
            continue
        for stock in (stock for stock in RELEASES.values() if method in stock.methods):
            with contextlib.suppress(GameError):  # "all" means those that can run the game
                checks[stock.name] = check(stock)
    return checks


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


def _with_part_of(baseline: Baseline | None, check: Check) -> Check:
    if not (baseline and check.cases):
        return check
    method, engine = _METHOD_NAMES[check.method], check.release.name
    if method != baseline.method or engine not in baseline.engines:
        raise InputError(
            f"the baseline is of {quoted(baseline.method)} on engine {' and '.join(baseline.engines)}, "
            f"and this check is of {quoted(method)} on {engine}; change --method or --engine"
        )
    return replace(check, baseline=baseline.engines[engine])
