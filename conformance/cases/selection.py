"""Which cases run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from lakit.codec import Method, Release, Transport
from lakit.codec.errors import InputError
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.text import quoted
from lakit.conformance.cases.case import Case
from lakit.conformance.cases.catalog import SCRIPTS
from lakit.engine.game import Game


class SelectionError(InputError):
    """The patterns leave nothing to run."""


def all_cases() -> list[Case]:
    return [case for script in SCRIPTS for case in script.cases]


@dataclass(frozen=True)
class Selection:
    release: Release = DEFAULT_RELEASE
    transports: tuple[Transport, ...] = tuple(Transport)
    method: Method = Method.PPO
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    learning: bool = False
    game: Game | None = field(default=None, kw_only=True)
    """A user's own, in place of the made-up ones. It is of this release and method."""
    soak: bool = field(default=False, kw_only=True)

    def cases(self) -> list[tuple[Case, Transport]]:
        """In the order of a report. Raises SelectionError for a pattern that is no use."""
        if self.method not in self.release.methods:
            raise SelectionError(f"engine {self.release.name} has no {self.method}, which came with 5.8")
        for pattern in self.only + self.skip:
            if not any(fnmatchcase(case.id, pattern) for case in all_cases()):
                raise SelectionError(f"{quoted(pattern)} matches no case; --list shows them")
        named = [
            (case, transport)
            for case in all_cases()
            for transport in self.transports
            if case.applies(self.release, transport, self.method)
            and (self.game or not case.script.setup.unchanged)
            and (not self.only or _matches(case, self.only))
            and not _matches(case, self.skip)
        ]
        chosen = [
            (case, transport)
            for case, transport in named
            if (self.learning or not case.learning) and (self.soak or not case.script.soak)
        ]
        if not chosen:
            hint = (
                f"add --{'soak' if named[0][0].script.soak else 'learning'}"
                if named
                else "see --list with the same --engine, --method, --config and --transport"
            )
            raise SelectionError(f"no case is left to run; {hint}")
        return chosen


def _matches(case: Case, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(case.id, pattern) for pattern in patterns)
