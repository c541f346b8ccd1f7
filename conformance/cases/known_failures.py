"""A list of cases that are expected to fail. docs/authors/ci.md has the format."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from lakit.codec import Transport
from lakit.codec.errors import InputError
from lakit.codec.text import quoted
from lakit.conformance.cases.case import Case
from lakit.conformance.cases.results import Result
from lakit.conformance.judge.findings import Verdict
from lakit.files import FileError, read_file

FORMAT = 1
_LARGEST = 1 << 20


class KnownFailuresError(InputError):
    """The list cannot be used."""


@dataclass(frozen=True)
class _Entry:
    pattern: str
    transport: Transport | None
    place: str

    def covers(self, case: Case, transport: Transport) -> bool:
        return self.transport in (None, transport) and fnmatchcase(case.id, self.pattern)


@dataclass(frozen=True)
class KnownFailures:
    entries: tuple[_Entry, ...] = ()

    def check_against(self, cases: Iterable[Case]) -> None:
        pairs = [(case, transport) for case in cases for transport in case.transports]
        for entry in self.entries:
            if not any(entry.covers(*pair) for pair in pairs):
                on = f" on {entry.transport}" if entry.transport else ""
                raise KnownFailuresError(f"{entry.place}: {quoted(entry.pattern)} matches no case{on}")

    def apply(self, result: Result) -> Result:
        entry = next((entry for entry in self.entries if entry.covers(result.case, result.transport)), None)
        if entry and result.verdict in (Verdict.FAIL, Verdict.WARN):
            return replace(result, verdict=Verdict.KNOWN_FAILURE)
        if entry and result.verdict is Verdict.PASS:
            message = f"it passes on {result.transport}, but {entry.place} lists it as a known failure"
            return replace(result, verdict=Verdict.FAIL, message=message)
        return result


def read_known_failures(path: Path) -> KnownFailures:
    entries = []
    for number, line in enumerate(_read_text(path).splitlines(), 1):
        place = f"{path.name}, line {number}"
        if (stated := re.fullmatch(r"\s*#\s*format:?\s*(\d+)\s*", line)) and stated[1] != str(FORMAT):
            raise KnownFailuresError(f"{place}: this lakit reads format {FORMAT}, not {stated[1]}")
        words = line.partition("#")[0].split()
        if len(words) > 2 or not set(words[1:]) <= set(Transport):
            raise KnownFailuresError(f"{place}: expected a case's id or a pattern, and perhaps socket or shm")
        if words:
            entries.append(_Entry(words[0], Transport(words[1]) if words[1:] else None, place))
    return KnownFailures(tuple(entries))


def _read_text(path: Path) -> str:
    try:
        data = read_file(path, _LARGEST)
    except FileError as error:
        raise KnownFailuresError(str(error)) from None
    # PowerShell's `>` writes UTF-16. Ids are ASCII, so other text can only be in comments.
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if utf16 else "utf-8-sig", "replace")
