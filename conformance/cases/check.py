"""One check: which cases run against which trainer, and how."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from lakit.codec import Method, Release, Transport
from lakit.codec.errors import InputError
from lakit.codec.releases import DEFAULT_RELEASE, ForkCase
from lakit.codec.text import counted, quoted
from lakit.conformance.cases.case import Case, Script, Setup, Turn
from lakit.conformance.cases.catalog import SCRIPTS
from lakit.conformance.cases.expectations import EngineBaseline, KnownFailures
from lakit.conformance.cases.plan import is_quick
from lakit.conformance.judge.findings import Broken, breach
from lakit.conformance.options import CheckOptions
from lakit.conformance.probe.base import Probe
from lakit.conformance.reports.results import BaseCase
from lakit.conformance.target import Target
from lakit.engine.game import Game
from lakit.spec import requirements

C = TypeVar("C", bound=BaseCase)

Pair = tuple[Case, Transport]


@dataclass(frozen=True)
class Check:
    """One trainer against one engine. The fields after `options` are what `checking` has made of them."""

    target: Target
    options: CheckOptions = field(default_factory=CheckOptions)
    release: Release = DEFAULT_RELEASE
    method: Method = Method.PPO
    transports: tuple[Transport, ...] = tuple(Transport)
    game: Game | None = None
    """The user's own game, of this release and method, in place of the made-up ones."""
    known_failures: KnownFailures = field(default_factory=KnownFailures)
    baseline: EngineBaseline | None = None
    listing: bool = False
    """The cases are only shown, so those of a baseline can be named without one."""

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))

    @functools.cached_property
    def cases(self) -> list[Pair]:
        """The chosen cases on each of their transports, in the order of a report."""
        options, cases = self.options, all_cases(self.release)
        usual = [case for case in cases if not case.script.option]
        # A pattern such as "soak.*" can only mean cases that an option adds, so it needs no option.
        explicit = [pattern for pattern in options.only if not any(case.matches([pattern]) for case in usual)]

        def is_asked_for(case: Case) -> bool:
            option, is_named = case.script.option, case.matches(explicit)
            if option == "baseline":
                return bool(options.baseline or options.write_baseline) or (self.listing and is_named)
            return not option or getattr(options, option) or is_named

        return [
            (case, transport)
            for case in cases
            if case.is_chosen(options.only, options.skip) and is_asked_for(case)
            if (is_quick(case.script) or not options.quick) and (self.game or not case.script.setup.unchanged)
            for transport in self._transports_for(case)
            if case.applies(self.release, transport, self.method)
        ]

    def _transports_for(self, case: Case) -> tuple[Transport, ...]:
        # The stock trainer clones only over shared memory, so the first transport may be of no use there.
        is_once = case.script.one_transport and self.method is Method.PPO
        return self.transports[:1] if is_once else self.transports


def all_cases(release: Release = DEFAULT_RELEASE) -> list[Case]:
    """The catalog's cases, and those that `release` adds if it is a fork."""
    return [*(case for script in SCRIPTS for case in script.cases), *map(_fork_case, release.cases)]


@functools.cache
def _fork_case(own: ForkCase) -> Case:
    if own.requirement not in requirements():
        raise InputError(f"the case {own.id} names {quoted(own.requirement)}, which `lakit spec show` lacks")

    def run(probe: Probe) -> None:
        probe.begin()
        try:
            own.run(probe)
        except AssertionError as error:
            raise Broken(
                breach(own.requirement, "the fork's assertions to hold", str(error) or "one failed")
            ) from None

    script = Script(run, Setup(), Turn.ALONE, transports=(Transport.SOCKET,))
    return script.case(own.id, own.requirement, own.sends)


def named_cases(cases: Sequence[C], only: Sequence[str], skip: Sequence[str]) -> list[C]:
    """The cases that --only and --skip leave. A pattern that matches none is probably misspelt."""
    for pattern in (*only, *skip):
        if not any(case.matches([pattern]) for case in cases):
            raise InputError(f"{quoted(pattern)} matches no case; --list shows them")
    return [case for case in cases if case.is_chosen(only, skip)]


def left_out(chosen: Sequence[BaseCase], usual: Sequence[BaseCase], only: Sequence[str]) -> Iterator[str]:
    """For a report's summary: what --only and --skip have left out, and the patterns that chose nothing."""
    if count := len(set(usual) - set(chosen)):
        yield f"{counted(count, 'case')} that --only or --skip left out"
    for pattern in only:
        if not any(case.matches([pattern]) for case in chosen):
            yield f"{quoted(pattern)}, which matches no case of this run"
