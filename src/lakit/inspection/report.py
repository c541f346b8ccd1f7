"""What a kind of file has to provide: a reader that is given a `Source` and returns a `FileReport`."""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from rich.cells import cell_len

from lakit.codec import LimitError
from lakit.codec.text import printable
from lakit.files import read_rest

_HEAD_SIZE = 4096
_WIDEST_ALIGNED = 60


class Source:
    """An open file. Readers decide from `head` whether it is theirs, so that a huge one is not loaded."""

    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self.path = path
        self.head = stream.read(_HEAD_SIZE)
        self.size = os.fstat(stream.fileno()).st_size
        """0 for a pipe."""
        self._stream = stream
        self._data = self.head

    def chunks(self) -> Iterator[bytes]:
        """The whole file, piece by piece, and only once."""
        yield self._data
        yield from iter(lambda: self._stream.read(1 << 20), b"")

    def read(self, limit: int) -> bytes:
        """The whole file, unless it has more than `limit` bytes."""
        try:
            self._data = read_rest(self._stream, limit, self._data)
        except OSError as error:
            if error.errno == errno.EFBIG and self.size:
                raise LimitError(f"{error.strerror}; --limit changes that") from None
            raise
        return self._data


@dataclass
class FileReport:
    """What one file holds. A config that is spread over several files has one report for all of them."""

    paths: list[Path]
    kind: str
    findings: list[str] = field(default_factory=list, kw_only=True)

    def details(self) -> dict[str, Any]:
        """Its own keys in the JSON."""
        raise NotImplementedError

    def lines(self) -> Iterable[str]:
        """The same for people, starting with a summary. Control characters are spelled out later."""
        raise NotImplementedError


@dataclass
class Unreadable(FileReport):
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
