"""A trainer's cases as nodes of pytest's tree. One run of the check serves all of a suite's tests."""

import contextlib
import hashlib
import json
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import pytest
from filelock import FileLock

from lakit.codec.errors import InputError
from lakit.codec.text import printable
from lakit.conformance.cases.check import Pair
from lakit.conformance.cases.expectations import result_key
from lakit.conformance.cases.runner import run_check
from lakit.conformance.checking import CheckRun
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.pytest_plugin import SUMMARY, ConformanceWarning, Settings
from lakit.conformance.reports.terminal import explain
from lakit.conformance.target import named_target
from lakit.files import FileError, write_file
from lakit.processes.command import split_command
from lakit.transport import LaunchError

Outcomes = dict[str, tuple[str, str, str]]
"""The verdict, the message and the explanation, by the test's name. Workers of xdist share them as JSON."""

BAD_SETTINGS = (InputError, FileError)


def plan(settings: Settings) -> CheckRun:
    """Raises one of BAD_SETTINGS. The program is not looked for yet, since a fixture may still build it."""
    path = Path(settings.trainer_path) if settings.trainer_path else None
    trainer = settings.trainer or ()
    if isinstance(trainer, str):
        trainer = split_command(trainer)
    words = [trainer] if isinstance(trainer, os.PathLike) else trainer
    target = named_target([*map(str, words)], settings.connect, path, settings.trainer_module)
    return CheckRun(target, target.chosen_transports(settings.transport), settings)


class Trainer(pytest.Collector):
    """The tests of one `conformance_tests` call or, with several engines, a collector for each engine."""

    def __init__(self, *, settings: Settings, **node: Any) -> None:
        super().__init__(**node)
        self._settings = settings

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        try:
            run = plan(self._settings)
        except BAD_SETTINGS as error:
            raise self.CollectError(f"lakit: {self.name}: {printable(str(error))}") from None
        if self._settings.write_baseline:
            yield BaselineWriting.from_parent(self, name="write-baseline", run=run)
            return
        for engine in run.checks:
            if len(run.checks) == 1:
                yield from Suite(self, run, engine).tests()
            else:
                yield Engine.from_parent(self, name=engine, run=run)


class Engine(pytest.Collector):
    def __init__(self, *, run: CheckRun, **node: Any) -> None:
        super().__init__(**node)
        self._run = run

    def collect(self) -> Iterator[pytest.Item]:
        return Suite(self, self._run, self.name).tests()


class Suite:
    """The cases for one trainer and one engine. The first of its tests runs all that are selected."""

    def __init__(self, node: pytest.Collector, run: CheckRun, engine: str) -> None:
        self.node, self.run, self._engine = node, run, engine
        self._outcomes: Outcomes | None = None

    def tests(self) -> Iterator[pytest.Item]:
        for pair in self.run.checks[self._engine].cases:
            yield CaseTest.from_parent(self.node, name=result_key(*pair), suite=self, pair=pair)

    def outcomes(self, request: pytest.FixtureRequest) -> Outcomes:
        if self._outcomes is None:
            untried = "\n".join(f"{self.node.nodeid}: {line}" for line in self.run.report().limits)
            request.node.user_properties.append((SUMMARY, untried))
            if worker := getattr(self.node.config, "workerinput", None):  # xdist
                folder = request.getfixturevalue("tmp_path_factory").getbasetemp().parent
                key = hashlib.sha256(f"{worker['testrunuid']} {self.node.nodeid}".encode()).hexdigest()
                self._outcomes = _once_among_processes(folder / f"lakit-{key[:16]}.json", self._check)
            else:
                self._outcomes = self._check()
        return self._outcomes

    def _check(self) -> Outcomes:
        # Under xdist every worker has all the selected tests here, whichever of them it will be given.
        tests = [t for t in self.node.session.items if isinstance(t, CaseTest) and t.suite is self]
        check, kept = self.run.checks[self._engine], {test.pair for test in tests}
        if self.node.config.getoption("maxfail") == 1:
            check = check.with_options(fail_fast=True)
        try:
            with _sigterm_as_interrupt():
                results = run_check(check, cases=[pair for pair in check.cases if pair in kept])
        except LaunchError as error:
            return {test.name: (Verdict.ERROR, str(error), "") for test in tests}
        results = [self.run.with_rerun(self._engine, result) for result in results]
        outcomes: Outcomes = {
            result_key(r.case, r.transport): (r.verdict, r.message, explain(r)) for r in results
        }
        if reason := replace(self.run.report(), results=results).incomplete:
            # pytest exits with 0 if every test is skipped.
            verdict, message, _ = outcomes[tests[0].name]
            outcomes[tests[0].name] = Verdict.ERROR, f"{reason}; this one is {verdict}: {message}", ""
        return outcomes


class CaseTest(pytest.Function):
    """A function and not a bare item, so that the author's fixtures and marks apply to it."""

    def __init__(self, *, suite: Suite, pair: Pair, **node: Any) -> None:
        super().__init__(callobj=_needs_request, **node)
        self.suite, self.pair = suite, pair
        self.add_marker("lakit")
        self.extra_keyword_matches.update((pair[0].requirement, pair[0].level.value))

    def setup(self) -> None:
        """A problem that is not the trainer's fails here, which pytest calls an error."""
        super().setup()
        request: Any = self.funcargs["request"]
        self._verdict, self._message, self._text = self.suite.outcomes(request)[self.name]
        if self._verdict == Verdict.ERROR:
            pytest.fail(printable(self._message) + f"\n{self._text}".rstrip(), pytrace=False)

    def runtest(self) -> None:
        message = printable(self._message)
        match self._verdict:
            case Verdict.FAIL:
                pytest.fail(f"{message}\n{self._text}", pytrace=False)
            case Verdict.WARN:
                warning = ConformanceWarning(f"{self.name}: {message}\n{self._text}")
                warnings.warn_explicit(warning, ConformanceWarning, self.suite.node.nodeid, 0)
            case Verdict.KNOWN_FAILURE:
                pytest.xfail(message)
            case Verdict.SKIPPED | Verdict.UNSUPPORTED:
                pytest.skip(f"{self._verdict}: {message}")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.suite.node.name}::{self.name}"


class BaselineWriting(pytest.Function):
    """The only test of a suite that has `write_baseline`. It passes once the file is written."""

    def __init__(self, *, run: CheckRun, **node: Any) -> None:
        super().__init__(callobj=_needs_request, **node)
        self._run = run
        self.add_marker("lakit")

    def runtest(self) -> None:
        lines: list[str] = []
        try:
            with _sigterm_as_interrupt():
                self._run.run()
                is_written = self._run.write_baseline(lines.append)
        except (LaunchError, FileError) as error:
            lines, is_written = [str(error)], False
        text = "\n".join(map(printable, lines))
        if not is_written:
            pytest.fail(text, pytrace=False)
        self.user_properties.append((SUMMARY, text))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class OptionsModule(pytest.Module):
    """Holds the tests that --lakit-trainer asks for. Fixtures with a module's scope need a module."""

    settings: Settings

    @classmethod
    def for_session(cls, session: pytest.Session, settings: Settings) -> Self:
        module = cls.from_parent(session, path=session.path / "lakit", nodeid="lakit")
        module.settings = settings
        return module

    def collect(self) -> Iterator[pytest.Collector]:
        yield Trainer.from_parent(self, name="check", settings=self.settings)

    def _getobj(self) -> ModuleType:
        return sys.modules[__name__]


def _needs_request(request: pytest.FixtureRequest) -> None:
    """Never called: pytest reads a test's fixtures from a function's parameters."""


def _once_among_processes(file: Path, run: Callable[[], Outcomes]) -> Outcomes:
    """The first process to come calls `run`. The others wait, and read its outcomes."""
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            write_file(file, json.dumps(run()).encode())
        return {name: tuple(outcome) for name, outcome in json.loads(file.read_bytes()).items()}


@contextlib.contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """A CI system that cancels the job would otherwise leave trainers and regions behind."""
    in_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as undo:
        if in_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            undo.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield
