"""A list of cases that are expected to fail. docs/authors/ci.md has the format."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from lakit.codec import Transport
from lakit.codec.errors import InputError
from lakit.codec.text import quoted
from lakit.conformance.cases.case import Case
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.reports.results import BaseCase, Result
from lakit.files import FileError, read_file, text_encoding

FORMAT = 1
_LARGEST = 1 << 20


class KnownFailuresError(InputError):
    """The list cannot be used."""


@dataclass(frozen=True)
class _Line:
    pattern: str
    transport: Transport | None
    place: str

    def covers(self, case: BaseCase, transport: Transport) -> bool:
        return self.transport in (None, transport) and case.matches([self.pattern])


@dataclass(frozen=True)
class KnownFailures:
    lines: tuple[_Line, ...] = ()

    def check_against(self, cases: Iterable[Case]) -> None:
        pairs = [(case, transport) for case in cases for transport in case.transports]
        for line in self.lines:
            if not any(line.covers(*pair) for pair in pairs):
                on = f" on {line.transport}" if line.transport else ""
                raise KnownFailuresError(f"{line.place}: {quoted(line.pattern)} matches no case{on}")

    def apply(self, result: Result) -> Result:
        line = next((line for line in self.lines if line.covers(result.case, result.transport)), None)
        if line and result.verdict in (Verdict.FAIL, Verdict.WARN):
            return replace(result, verdict=Verdict.KNOWN_FAILURE)
        if line and result.verdict is Verdict.PASS:
            message = f"it passes on {result.transport}, but {line.place} lists it as a known failure"
            return replace(result, verdict=Verdict.FAIL, message=message)
        return result


def read_known_failures(path: Path) -> KnownFailures:
    lines = []
    for number, line in enumerate(_read_text(path).splitlines(), 1):
        place = f"{path.name}, line {number}"
        if (stated := re.fullmatch(r"\s*#\s*format:?\s*(\d+)\s*", line)) and stated[1] != str(FORMAT):
            raise KnownFailuresError(f"{place}: this lakit reads format {FORMAT}, not {stated[1]}")
        words = line.partition("#")[0].split()
        if len(words) > 2 or not set(words[1:]) <= set(Transport):
            raise KnownFailuresError(f"{place}: expected a case's id or a pattern, and perhaps socket or shm")
        if words:
            lines.append(_Line(words[0], Transport(words[1]) if words[1:] else None, place))
    return KnownFailures(tuple(lines))


def _read_text(path: Path) -> str:
    try:
        data = read_file(path, _LARGEST)
    except FileError as error:
        raise KnownFailuresError(str(error)) from None
    return data.decode(text_encoding(data), "replace")  # ids are ASCII, so only a comment can suffer
