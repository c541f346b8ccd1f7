"""What `inspect` says about one file, and the tables that it says it in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from lakit.codec.text import printable

_WIDEST_ALIGNED = 60


@dataclass
class FileReport:
    """What one file holds. A config that is spread over several files has one report for all of them."""

    paths: list[Path]
    kind: str
    findings: list[str] = field(default_factory=list, kw_only=True)
    unchecked: list[str] = field(default_factory=list, kw_only=True)
    """What was not looked at, and why."""

    def details(self) -> dict[str, Any]:
        """Its own keys in the JSON."""
        return {}

    def lines(self) -> Iterable[str]:
        """The same for people, starting with a summary. Control characters are spelled out later."""
        return [self.kind]


@dataclass
class ErrorReport(FileReport):
    kind: str = field(default="unreadable", init=False)
    error: str

    def details(self) -> dict[str, Any]:
        return {"error": self.error}


def diagnosis_lines(diagnoses: Iterable[Mapping[str, Any]], title: str = "Diagnoses") -> list[str]:
    lines = [f"  {diagnosis['code']}: {diagnosis['message']}" for diagnosis in diagnoses]
    return ["", title, *lines] if lines else []


def table(rows: Sequence[Sequence[object]], align: str) -> Iterator[str]:
    """Indented columns; `align` has a `<` or `>` for each. An overlong cell does not widen the other rows."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), _WIDEST_ALIGNED) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = []
        for cell, side, width in zip(row, align, widths, strict=True):
            gap = " " * (width - cell_len(cell))  # a Japanese letter fills two columns, an accent none
            padded.append(cell + gap if side == "<" else gap + cell)
        yield ("  " + "  ".join(padded)).rstrip()
