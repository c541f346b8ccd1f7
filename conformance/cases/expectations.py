"""What a check is told to expect, which turns some findings into known failures and some passes into fails.

A list of known failures is written by hand, and names cases. A baseline is written by an earlier check, and
has each verdict and the numbers that the trainer computed. docs/authors/ci.md describes both.
"""

import base64
import json
import re
import textwrap
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self

from lakit import __version__
from lakit.codec import Transport
from lakit.codec.errors import InputError
from lakit.codec.text import quoted
from lakit.conformance.cases.case import Case
from lakit.conformance.cases.catalog.plain import plain
from lakit.conformance.judge.findings import Verdict, verdict_on
from lakit.conformance.judge.numbers import Answer, Numbers, SavedFile, first_difference, repeated
from lakit.conformance.reports.results import BaseCase, Result
from lakit.files import read_file, text_encoding, write_file

_LIST_FORMAT, _LARGEST_LIST = 1, 1 << 20
_FORMAT = 1
_KIND = "lakit baseline"
_LARGEST = 32 << 20
"""For the file, and for its networks once they are unpacked."""
_INTERMITTENT = ("END-DEATH", "END-NO-SPIN")
"""Whether a trainer notices its game's death can be a race, so what one case has seen is known for all."""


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
                raise InputError(f"{line.place}: {quoted(line.pattern)} matches no case{on}")

    def apply(self, result: Result) -> Result:
        line = next((line for line in self.lines if line.covers(result.case, result.transport)), None)
        if line and result.verdict in (Verdict.FAIL, Verdict.WARN):
            return replace(result, verdict=Verdict.KNOWN_FAILURE)
        if line and result.verdict is Verdict.PASS:
            message = f"it passes on {result.transport}, but {line.place} lists it as a known failure"
            return replace(result, verdict=Verdict.FAIL, message=message)
        return result


def read_known_failures(path: Path) -> KnownFailures:
    """Raises InputError or FileError."""
    data, lines = read_file(path, _LARGEST_LIST), []
    text = data.decode(text_encoding(data), "replace")  # ids are ASCII, so only a comment can suffer
    for number, line in enumerate(text.splitlines(), 1):
        place = f"{path.name}, line {number}"
        if (stated := re.fullmatch(r"\s*#\s*format:?\s*(\d+)\s*", line)) and stated[1] != str(_LIST_FORMAT):
            raise InputError(f"{place}: this lakit reads format {_LIST_FORMAT}, not {stated[1]}")
        words = line.partition("#")[0].split()
        if len(words) > 2 or not set(words[1:]) <= set(Transport):
            raise InputError(f"{place}: expected a case's id or a pattern, and perhaps socket or shm")
        if words:
            lines.append(_Line(words[0], Transport(words[1]) if words[1:] else None, place))
    return KnownFailures(tuple(lines))


@dataclass(frozen=True)
class StoredResult:
    verdict: Verdict
    """Without --strict and without a list of known failures."""
    broken: tuple[str, ...] = ()
    """The requirements of its findings."""
    numbers: Numbers | None = None

    @classmethod
    def of(cls, result: Result) -> Self:
        if result.finding:
            broken = [result.requirement, *(f.requirement for f in (result.finding, *result.others))]
            return cls(verdict_on(result.requirement, strict=False), tuple(dict.fromkeys(broken)))
        if result.verdict in (Verdict.PASS, Verdict.FAIL):  # only a stale list fails with no finding
            return cls(Verdict.PASS, tuple(f.requirement for f in result.others), result.numbers)
        return cls(result.verdict)


def result_key(case: BaseCase, transport: Transport) -> str:
    return f"{case.id}[{transport}]"


@dataclass(frozen=True)
class EngineBaseline:
    """The part of a baseline that is about one engine."""

    results: Mapping[str, StoredResult] = field(default_factory=dict)
    """By `result_key`."""

    @classmethod
    def of(cls, results: Iterable[Result], again: Iterable[Result], say: Callable[[str], object]) -> Self:
        """Keeps only the numbers that repeat in `again`, and says which do not."""
        stored = {result_key(r.case, r.transport): StoredResult.of(r) for r in results}
        unsteady = {}
        for result in again:
            key = result_key(result.case, result.transport)
            if first := stored[key].numbers:
                try:
                    numbers = repeated(first, result.numbers or Numbers([]))
                except ValueError as error:
                    numbers, unsteady[key] = None, error
                stored[key] = replace(stored[key], numbers=numbers)
        if unsteady:
            say(f"The numbers do not repeat in {', '.join(unsteady)}: {next(iter(unsteady.values()))}.")
            say(
                "Only their verdicts are stored. A trainer repeats if it uses the Seed and Device it is sent."
            )
        return cls(stored)

    def apply(self, result: Result) -> Result:
        """A result that got worse fails, and a finding that was there before is a known failure."""
        stored = self.results.get(result_key(result.case, result.transport))
        if result.numbers and not (stored and stored.numbers):
            return replace(result, verdict=Verdict.SKIPPED, message="the baseline has no numbers for it")
        if stored is None or result.verdict is Verdict.ERROR:
            return result
        result = replace(result, before=stored.verdict)
        if result.numbers and stored.numbers:
            if not (finding := first_difference(stored.numbers, result.numbers)):
                return result
            return replace(result, verdict=Verdict.FAIL, finding=finding, message=str(finding))
        if result.finding:
            if result.requirement in (*stored.broken, *self._known_in_any_case(result.transport)):
                return replace(result, verdict=Verdict.KNOWN_FAILURE)
            # After `skipped` nothing is known, and after `fail` a warning is a gain.
            is_worse = stored.verdict not in (Verdict.SKIPPED, Verdict.FAIL)
            return replace(result, verdict=Verdict.FAIL) if is_worse else result
        # A case with no timeline was not run, for example because of --connect.
        if result.verdict is Verdict.UNSUPPORTED and stored.verdict is Verdict.PASS and result.timeline:
            return replace(result, verdict=Verdict.FAIL)
        return result

    def _known_in_any_case(self, transport: Transport) -> list[str]:
        """The intermittent findings, and the plain conversation's: with --only, other cases report those."""
        own = {key: r.broken for key, r in self.results.items() if key.endswith(f"[{transport}]")}
        in_plain = [
            c.requirement for c in plain.cases if c.requirement in own.get(result_key(c, transport), ())
        ]
        return in_plain + [r for broken in own.values() for r in broken if r in _INTERMITTENT]


@dataclass(frozen=True)
class Baseline:
    method: str
    """As --method names it."""
    engines: Mapping[str, EngineBaseline]
    """By the release's name."""


def write_baseline(path: Path, baseline: Baseline) -> None:
    """JSON, with a line for each verdict so that a diff can be read. Each distinct snapshot is there once."""
    places: dict[bytes, int] = {}

    def place(snapshot: bytes) -> int:
        return places.setdefault(snapshot, len(places))

    def numbers_json(numbers: Numbers) -> dict[str, object]:
        answers = [
            {"to": a.buffer, "versions": a.versions, "networks": {r: place(s) for r, s in a.networks.items()}}
            for a in numbers.answers
        ]
        saved = [{"name": f.name, "role": f.role, "network": place(f.snapshot)} for f in numbers.saved]
        return {"answers": answers, "saved": saved}

    engines = {
        name: {
            "verdicts": {key: " ".join([r.verdict, *r.broken]) for key, r in engine.results.items()},
            "numbers": {key: numbers_json(r.numbers) for key, r in engine.results.items() if r.numbers},
        }
        for name, engine in baseline.engines.items()
    }
    packed = base64.b64encode(zlib.compress(b"".join(places), 9)).decode()
    document = {
        "kind": _KIND,
        "format": _FORMAT,
        "lakit": __version__,
        "method": baseline.method,
        "engines": engines,
        "networks": {"sizes": list(map(len, places)), "zlib": textwrap.wrap(packed, 4000)},
    }
    write_file(path, json.dumps(document, indent=1).encode() + b"\n")


def read_baseline(path: Path) -> Baseline:
    """Raises InputError or FileError."""
    try:
        document = json.loads(read_file(path, _LARGEST))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a baseline, or is damaged: {error}") from None
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise InputError(f"{path} is not a baseline; write one with --write-baseline")
    if (format := document.get("format")) != _FORMAT:
        raise InputError(f"{path} is a baseline of format {quoted(format)}, and this lakit reads {_FORMAT}")
    try:
        snapshots = _unpacked(**document["networks"])
        engines = {name: _engine(snapshots=snapshots, **own) for name, own in document["engines"].items()}
        return Baseline(str(document["method"]), engines)
    except (AttributeError, LookupError, TypeError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged ({quoted(str(error))}); write it again") from None


def _unpacked(sizes: Iterable[int], **packed: Iterable[str]) -> list[bytes]:
    unpacker, ends = zlib.decompressobj(), list(accumulate(sizes, initial=0))
    data = unpacker.decompress(base64.b64decode("".join(packed["zlib"])), _LARGEST)
    if not unpacker.eof or len(data) != ends[-1]:
        raise ValueError("its networks are incomplete")
    return [data[begin:end] for begin, end in pairwise(ends)]


def _engine(
    verdicts: Mapping[str, str], numbers: Mapping[str, Any], snapshots: list[bytes]
) -> EngineBaseline:
    def read_numbers(answers: Any, saved: Any) -> Numbers:
        return Numbers(
            [
                Answer(a["to"], {r: snapshots[i] for r, i in a["networks"].items()}, tuple(a["versions"]))
                for a in answers
            ],
            [SavedFile(str(file["name"]), file["role"], snapshots[file["network"]]) for file in saved],
        )

    results = {}
    for key, line in verdicts.items():
        verdict, *broken = line.split()
        own = read_numbers(**numbers[key]) if key in numbers else None
        results[key] = StoredResult(Verdict(verdict), tuple(broken), own)
    return EngineBaseline(results)
