"""The nodes that it adds to pytest's tree."""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import pytest

from lakit.codec import Transport
from lakit.codec.text import printable
from lakit.conformance.cases import Case, Verdict
from lakit.conformance.pytest_plugin.settings import ConformanceWarning, Settings
from lakit.conformance.pytest_plugin.suite import (
    Outcomes,
    SettingsError,
    invocations_from,
    name_of,
    once_among_processes,
    run_tests,
)
from lakit.conformance.reports import Invocation


class Suite(pytest.Collector):
    """One trainer's cases. The first of its tests runs all that are selected, side by side."""

    def __init__(self, *, settings: Settings | Invocation, **node: Any) -> None:
        super().__init__(**node)
        self._settings = settings
        self._outcomes: Outcomes | None = None

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        """With several engines, it holds a suite for each."""
        try:
            given = self._settings
            self._invocation, *others = [given] if isinstance(given, Invocation) else invocations_from(given)
        except SettingsError as error:
            raise self.CollectError(f"lakit: {self.name}: {printable(str(error))}") from None
        if others:
            yield from (
                Suite.from_parent(self, name=i.engine, settings=i) for i in (self._invocation, *others)
            )
            return
        for pair in self._invocation.check.selection.cases():
            yield CaseTest.from_parent(self, name=name_of(*pair), suite=self, pair=pair)

    def outcomes(self, request: pytest.FixtureRequest) -> Outcomes:
        if self._outcomes is None:
            if worker := getattr(self.config, "workerinput", None):  # xdist
                folder = request.getfixturevalue("tmp_path_factory").getbasetemp().parent
                shared = folder / f"lakit-{worker['testrunuid']}.db"
                self._outcomes = once_among_processes(shared, self.nodeid, self._run)
            else:
                self._outcomes = self._run()
        return self._outcomes

    def _run(self) -> Outcomes:
        # Under xdist every worker has all the selected tests here, whichever of them it will be given.
        wanted = [t.pair for t in self.session.items if isinstance(t, CaseTest) and t.suite is self]
        return run_tests(self._invocation, wanted, fail_fast=self.config.getoption("maxfail") == 1)


class CaseTest(pytest.Function):
    """A function and not a bare item, so that the author's fixtures and marks apply to it."""

    def __init__(self, *, suite: Suite, pair: tuple[Case, Transport], **node: Any) -> None:
        super().__init__(callobj=_needs_request, **node)
        self.suite, self.pair = suite, pair
        self.add_marker("lakit")
        self.extra_keyword_matches.update((pair[0].requirement, pair[0].level.value))

    def setup(self) -> None:
        """What is not the trainer's doing fails here, which pytest calls an error."""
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
                warnings.warn_explicit(warning, ConformanceWarning, self.suite.nodeid, 0)
            case Verdict.KNOWN_FAILURE:
                pytest.xfail(message)
            case Verdict.SKIPPED | Verdict.UNSUPPORTED:
                pytest.skip(f"{self._verdict}: {message}")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.suite.name}::{self.name}"


class OptionsModule(pytest.Module):
    """Holds the suite of the command line. Fixtures with a module's scope need a module to belong to."""

    settings: Settings

    @classmethod
    def for_session(cls, session: pytest.Session, settings: Settings) -> Self:
        module = cls.from_parent(session, path=session.path / "lakit", nodeid="lakit")
        module.settings = settings
        return module

    def collect(self) -> Iterator[pytest.Collector]:
        yield Suite.from_parent(self, name="check", settings=self.settings)

    def _getobj(self) -> ModuleType:
        return sys.modules[__name__]


def _needs_request(request: pytest.FixtureRequest) -> None:
    """Never called: pytest reads a test's fixtures from a function's parameters."""
