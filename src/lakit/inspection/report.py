"""What `inspect` says about one file, and the tables that it says it in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from lakit.codec.text import printable

Json = dict[str, Any]

_WIDEST_ALIGNED = 60


@dataclass
class Report:
    """What one file holds. A config that is spread over several files has one report for all of them."""

    paths: list[Path]
    kind: str
    details: Json = field(default_factory=dict)
    """This kind's own keys in the JSON."""
    lines: list[str] = field(default_factory=list)
    """The details for people, starting with a summary. Control characters are spelled out later."""
    findings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """What was not looked at, and why."""

    def named(self, text: str) -> str:
        return f"{' + '.join(map(str, self.paths))}: {text}" if self.paths else text


def section(title: str, lines: Iterable[str]) -> list[str]:
    """An empty line, the title and the indented lines, or nothing if there are no lines."""
    indented = [f"  {line}" for line in lines]
    return ["", title, *indented] if indented else []


def diagnosis_lines(diagnoses: Iterable[Mapping[str, Any]], title: str = "Diagnoses") -> list[str]:
    return section(title, (f"{diagnosis['code']}: {diagnosis['message']}" for diagnosis in diagnoses))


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
