"""Loads the golden vectors and the committed exports. vectors.md describes the files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

FORMAT = 1


@dataclass(frozen=True)
class Vector:
    """Bytes, and either their `meaning` or the `error` for which a reader has to refuse them."""

    release: str
    name: str
    kind: str
    """message, config, shared-memory, teams, snapshot, record or replay-file."""
    description: str
    files: Mapping[str, bytes]
    """The contents of each file, by the part that it plays."""
    sender: str | None = None
    meaning: Mapping[str, Any] | None = None
    error: str | None = None
    """The field, key or control at fault."""

    @property
    def id(self) -> str:
        return f"{self.release}/{self.name}"

    def __repr__(self) -> str:
        return f"<Vector {self.id}>"


def vectors(release: str | None = None) -> list[Vector]:
    """The vectors of one release, or of all releases."""
    lists = _document("vectors", "index.json")["releases"]
    if release is not None and release not in lists:
        raise ValueError(f"there are no vectors for {release!r}; choose from {', '.join(lists)}")
    return [
        Vector(name, **entry | {"files": {part: _read("vectors", p) for part, p in entry["files"].items()}})
        for name, file in lists.items()
        if release in (None, name)
        for entry in _document("vectors", file)["vectors"]
    ]


def export(release: str) -> dict[str, Any]:
    """What `lakit spec export` wrote for a stock release when the files were last updated."""
    return _document("exports", f"{release}.json")


def _document(folder: str, path: str) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(_read(folder, path))
    if document["format"] != FORMAT:
        raise ValueError(f"{folder}/{path} has format {document['format']}, not {FORMAT}")
    return document


def _read(folder: str, path: str) -> bytes:
    return resources.files("lakit.spec").joinpath(folder, *path.split("/")).read_bytes()
