"""Reading the files that a command is given."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from lakit.cli.exits import BadInput
from lakit.codec import Limits, ProtocolError, Snapshot, read_network

T = TypeVar("T")


def read_file(path: Path, most: int, parse: Callable[[bytes], T]) -> T:
    try:
        if (size := path.stat().st_size) > most:
            raise BadInput(f"{path} has {size} bytes, above the limit of {most}")
        return parse(path.read_bytes())
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except ProtocolError as error:
        raise BadInput(f"{path}: {error}") from None


def read_network_file(path: Path, limits: Limits) -> Snapshot:
    """A snapshot, a bare model or a .uasset."""
    return read_file(path, limits.snapshot_bytes, lambda data: read_network(data, limits))
