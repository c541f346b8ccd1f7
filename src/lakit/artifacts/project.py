"""A project's `.uproject` file, as far as it names the engine."""

import contextlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from lakit.artifacts.folders import project_files
from lakit.artifacts.source import Artifact, Source, open_source
from lakit.codec import RELEASES, ProtocolError
from lakit.codec.errors import DEFAULT_LIMITS


@dataclass
class Project(Artifact):
    engine: str | None
    """Such as `5.6`. None for a source build, which the file names only by a GUID."""

    @property
    def problem(self) -> str | None:
        """Why lakit cannot work with this project. An engine newer than lakit is given its chance."""
        oldest, *_, newest = RELEASES
        if self.engine and _numbers(self.engine) < _numbers(oldest):
            return f"this is a project of engine {self.engine}, and lakit supports {oldest} to {newest}"
        return None


def project_problem(folder: Path) -> str | None:
    """Why lakit cannot work with the project in this folder. A file that cannot be read is no reason."""
    for file in project_files(folder):
        with contextlib.suppress(OSError, ProtocolError), open_source(file, DEFAULT_LIMITS) as source:
            return read_project_file(source).problem
    return None


def read_project_file(source: Source) -> Project:
    try:
        document = json.loads(source.read(source.limits.config_bytes))
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"the project file is not JSON: {error}") from None
    name = str(document.get("EngineAssociation")) if isinstance(document, dict) else ""
    return Project([source.path], "project", name if re.fullmatch(r"\d\.\d{1,2}", name) else None)


def _numbers(release: str) -> list[int]:
    return [int(number) for number in release.split(".")]
