"""One check: which cases run against which trainer, and how."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from lakit.codec import Method, Release, Transport
from lakit.codec.errors import InputError
from lakit.codec.releases import DEFAULT_RELEASE, ForkCase
from lakit.codec.text import counted, quoted
from lakit.conformance.cases.case import Case, Script, Setup, Turn
from lakit.conformance.cases.catalog import SCRIPTS
from lakit.conformance.cases.expectations import EngineBaseline, KnownFailures
from lakit.conformance.judge.findings import Broken, breach
from lakit.conformance.options import DEFAULT_JOBS
from lakit.conformance.probe.base import Probe
from lakit.conformance.reports.results import BaseCase
from lakit.conformance.target import Target
from lakit.engine.game import Game
from lakit.spec import requirements

C = TypeVar("C", bound=BaseCase)

_EXTRAS = {
    "learning": "what the trainer learns, beyond the basics",
    "soak": "thousands of buffers, a pause of minutes, and leaks of memory",
}
"""The options that add cases, each with what those cases try."""

_QUICK = """
    reply.each  stop.inside-set
    schema.every-type  config.unknown-keys  launch.path-spaces  death.waiting
    launch.empty-argument  launch.task-name  learning.direction  stop.waiting
    socket.coalesced  config.crlf  launch.other-address  stop.signal
        shm.stale-rows  experience.alignment  experience.one-step  experience.short
        experience.uniform  experience.extreme  experience.empty  experience.non-finite
    complete.sent  schema.newer-layers
"""
"""The scripts of --quick, each named by one of its cases. In PPO they share five launches (see `plan`)."""
_QUICK_S = 10
"""A script that an option adds is left out if it takes this long."""


class SelectionError(InputError):
    """The patterns leave nothing to run."""


def all_cases(release: Release = DEFAULT_RELEASE) -> list[Case]:
    """The catalog's cases, and those that `release` adds if it is a fork."""
    return [*(case for script in SCRIPTS for case in script.cases), *map(_fork_case, release.cases)]


@functools.cache
def _fork_case(own: ForkCase) -> Case:
    if own.requirement not in requirements():
        raise SelectionError(
            f"the case {own.id} names {quoted(own.requirement)}, which `lakit spec show` lacks"
        )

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
            raise SelectionError(f"{quoted(pattern)} matches no case; --list shows them")
    return [case for case in cases if case.matches(only or ["*"]) and not case.matches(skip)]


def left_out(chosen: Sequence[BaseCase], usual: Sequence[BaseCase], only: Sequence[str]) -> Iterator[str]:
    """For a report's summary: what --only and --skip have left out, and the patterns that chose nothing."""
    if count := len(set(usual) - set(chosen)):
        yield f"{counted(count, 'case')} that --only or --skip left out"
    for pattern in only:
        if not any(case.matches([pattern]) for case in chosen):
            yield f"{quoted(pattern)}, which matches no case of this run"


@dataclass(frozen=True)
class Selection:
    release: Release = DEFAULT_RELEASE
    transports: tuple[Transport, ...] = tuple(Transport)
    method: Method = Method.PPO
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    learning: bool = False
    game: Game | None = field(default=None, kw_only=True)
    """The user's own game, of this release and method, in place of the made-up ones."""
    soak: bool = field(default=False, kw_only=True)
    baseline: bool = field(default=False, kw_only=True)
    quick: bool = field(default=False, kw_only=True)
    listing: bool = field(default=False, kw_only=True)
    """The cases are only shown, so those of a baseline can be named without one."""

    def cases(self) -> list[tuple[Case, Transport]]:
        """In the order of a report. Raises SelectionError if there are none."""
        if problem := self.release.why_not(self.method):
            raise SelectionError(problem)
        usual = [case for case in all_cases(self.release) if not case.script.option]
        # A pattern such as "soak.*" can only mean cases that an option adds, so it needs no option.
        explicit = [pattern for pattern in self.only if not any(case.matches([pattern]) for case in usual)]
        chosen = [
            (case, transport)
            for case in named_cases(all_cases(self.release), self.only, self.skip)
            for transport in self._transports_for(case)
            if case.applies(self.release, transport, self.method)
            and (self.baseline or self.listing or case.script.option != "baseline")
            and (not self.quick or _is_quick(case))
            and (self.game or not case.script.setup.unchanged)
            and (not case.script.option or getattr(self, case.script.option) or case.matches(explicit))
        ]
        if not chosen:
            advice = "see --list with the same options, but no --only, --skip or --quick"
            if not self.baseline and any(
                c.script.option == "baseline" and c.matches(explicit) for c in all_cases()
            ):
                advice = "these cases need --baseline or --write-baseline"
            raise SelectionError(f"no case is left to run; {advice}")
        return chosen

    def _transports_for(self, case: Case) -> tuple[Transport, ...]:
        # The stock trainer clones only over shared memory, so the first transport may be of no use there.
        is_once = case.script.one_transport and self.method is Method.PPO
        return self.transports[:1] if is_once else self.transports

    def untried_extras(self) -> list[str]:
        tried = {case.script.option for case, _ in self.cases()}
        return [
            f"{words} (add --{option})"
            for option, words in _EXTRAS.items()
            if not (option in tried or getattr(self, option))
        ]


def _is_quick(case: Case) -> bool:
    if case.script.option:  # the user has asked for it
        return case.script.seconds < _QUICK_S
    return any(each.id in _QUICK.split() for each in case.script.cases)


@dataclass(frozen=True)
class Check:
    target: Target
    selection: Selection = field(default_factory=Selection)
    strict: bool = False
    known_failures: KnownFailures = field(default_factory=KnownFailures)
    baseline: EngineBaseline | None = field(default=None, kw_only=True)
    jobs: int = DEFAULT_JOBS
    """How many trainers run at once."""
    fail_fast: bool = False
    timeout_scale: float = 1.0
    """Multiplies every time limit, for a trainer in a debugger or on an emulator."""
    record: Path | None = None
    """A folder for a recording of each conversation that gives a case a finding."""
    on_progress: Callable[[str], object] = field(default=lambda line: None, compare=False)
    """Gets a line now and then in a long case, on that case's thread."""
    on_waiting: Callable[[], object] = field(default=lambda: None, compare=False)
    """Called once if a time comes when only the long waits are left."""
