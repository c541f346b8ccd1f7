"""Which files a folder stands for: its newest config, networks and replay buffer, and all its recordings.

A run's output folder counts as one thing, and is not searched. In a project, only the folders that the
engine and lakit write to are searched, and its `.uproject` file is read as far as it names the engine.
"""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lakit.artifacts.assets import RECORDING_CLASS, asset_class
from lakit.artifacts.configs import EXPORT_FILES, SCHEMA_FILE, is_whole_config, job_folder
from lakit.artifacts.networks import EXPORTED_NETWORK, is_network, role_in_name
from lakit.artifacts.runs import FILE_NAME, is_run
from lakit.artifacts.source import Artifact, Source, naming, open_source
from lakit.codec import RELEASES, LimitError, Limits, ProtocolError
from lakit.codec.errors import DEFAULT_LIMITS

Group = list[Path]
"""Files that make one thing, such as a config's parts or a set of networks."""

Tell = Callable[[str], object]
"""Is given a sentence for each choice that was made for the user, such as the newest of several configs."""

_MOST_FILES = 50_000
"""So that a wrong folder, such as a whole disk, is soon refused."""
_IN_A_PROJECT = ("Intermediate/LearningAgents", "Intermediate/LearningCore", "lakit-runs")
_DATA, _MODEL, _TRAINER, _BUFFER = (
    EXPORT_FILES[part].name.format(id=0) for part in ("data", "model", "trainer", "buffer")
)
_LABEL = re.compile(r"(.*?)(\d+|latest|best|opponent)?(\.[^.]*)?", re.DOTALL)
_ENGINE_TIME = re.compile(r"20\d{12}|20\d\d-\d\d-\d\d_\d\d-\d\d-\d\d")


@dataclass
class Folder:
    """What a folder holds. In each list, the newest comes first."""

    configs: list[Group]
    networks: list[Group]
    buffers: list[Group]
    recordings: list[Path]
    """`.record` files, recording assets and their schema-config.json, by name."""
    logs: list[Path]

    def newest_files(self, tell: Tell) -> list[Path]:
        """The newest config, networks and replay buffer, and every recording."""
        return [
            *newest(self.configs, "configs", tell),
            *newest(self.networks, "sets of networks", tell),
            *newest(self.buffers, "replay buffers", tell),
            *self.recordings,
        ]


def newest(groups: Sequence[Group], what: str, tell: Tell) -> Group:
    if len(groups) > 1:
        tell(f"using the newest of {len(groups)} {what}: {groups[0][0]}")
    return groups[0] if groups else []


def folder_at(path: Path, limits: Limits) -> Folder | None:
    """None for a file or a run. A `.uproject` stands for its project."""
    with naming([path]):
        if path.suffix.lower() == ".uproject" and path.is_file():
            return search_folder(path.parent, limits)
        return search_folder(path, limits) if path.is_dir() and not is_run(path) else None


def project_files(folder: Path) -> list[Path]:
    return sorted(file for file in _real_files(folder.iterdir()) if file.suffix.lower() == ".uproject")


def logs_in(folder: Path) -> list[Path]:
    """The newest first."""
    logs = (folder / "Saved" / "Logs" if project_files(folder) else folder).glob("*.log")
    return sorted(_real_files(logs), key=_written, reverse=True)


def search_folder(folder: Path, limits: Limits) -> Folder:
    """Raises OSError, or LimitError for a folder with too many files."""
    files = list(_walk([folder / root for root in _IN_A_PROJECT] if project_files(folder) else [folder]))
    runs = [[file] for file in files if file.name == FILE_NAME]
    assets = {file for file in files if file.suffix.lower() == ".uasset" and _is_recording(file, limits)}
    records = [file for file in files if file.suffix.lower() == ".record" or file.name == SCHEMA_FILE]
    sets = _network_sets(file for file in files if file not in assets) or _unnamed_set(folder, assets, limits)
    return Folder(
        configs=_newest_first([*runs, *_configs(files, limits)], folder),
        networks=_newest_first([*runs, *sets], folder),
        buffers=_newest_first([[file] for file in files if file.name == _BUFFER], folder),
        recordings=sorted([*assets, *records]),
        logs=logs_in(folder),
    )


def _network_sets(files: Iterable[Path]) -> list[Group]:
    """The sets among these files, going by names that differ only in the role.

    Of a series such as `policy_0.bin`, `policy_1000.bin` and `policy_latest.bin`, the last whole set counts.
    """
    exports: dict[Path, int] = {}
    series: defaultdict[object, defaultdict[str, Group]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if numbered := EXPORTED_NETWORK.fullmatch(file.name):
            exports[file.parent] = max(exports.get(file.parent, 3), int(numbered[1]) + 1)
        elif file.suffix.lower() in (".bin", ".uasset") and role_in_name(file):
            stem, label, suffix = _without_role(file)
            series[file.parent, stem, suffix][label].append(file)

    def rank(labelled: tuple[str, Group]) -> tuple[int, bool, int]:
        label, group = labelled
        return len(group), label == "latest", int(label) if label.isdecimal() else -1

    last = (max(labels.items(), key=rank)[1] for labels in series.values())
    # An export that has lost a network still counts, so that the missing file is named.
    exported = [[folder / f"network_{id}.bin" for id in range(count)] for folder, count in exports.items()]
    return [*exported, *(sorted(group) for group in last if len(group) >= 3)]


def set_beside(file: Path) -> Group:
    """The files whose names differ from this one's only in the role."""
    if EXPORTED_NETWORK.fullmatch(file.name):
        return _network_sets(file.parent.glob("network_?.bin"))[0]
    others = (other for other in file.parent.iterdir() if role_in_name(file) and role_in_name(other))
    return sorted(other for other in others if _without_role(other) == _without_role(file)) or [file]


def _without_role(file: Path) -> tuple[str, ...]:
    match = _LABEL.fullmatch(file.name.lower().replace(role_in_name(file) or "", ""))
    assert match
    return match.groups("")


def _unnamed_set(folder: Path, recordings: set[Path], limits: Limits) -> list[Group]:
    """The folder's own networks, if they are as many as one set has."""
    found: Group = []
    for file in sorted({*folder.glob("*.bin"), *folder.glob("*.uasset")} - recordings):
        if file.is_file() and len(found) <= 4:
            with open_source(file, limits) as source:
                found += [file] if is_network(source) else []
    return [found] if len(found) in (3, 4) else []


def _is_recording(file: Path, limits: Limits) -> bool:
    with open_source(file, limits) as source:
        return asset_class(source.head) == RECORDING_CLASS


def _walk(roots: Sequence[Path]) -> Iterator[Path]:
    count = 0
    for place, inner, names in (entry for root in roots for entry in os.walk(root)):
        if FILE_NAME in names:
            inner.clear()
            names = [FILE_NAME]
        if (count := count + 1 + len(names)) > _MOST_FILES:
            raise LimitError(
                f"this folder holds over {_MOST_FILES:,} files; name one that is nearer to yours"
            )
        yield from _real_files(Path(place, name) for name in names)


def _real_files(paths: Iterable[Path]) -> Iterator[Path]:
    """macOS leaves a file that starts with ._ beside each one on another system's disk."""
    return (path for path in paths if not path.name.startswith("._") and path.is_file())


def _configs(files: Sequence[Path], limits: Limits) -> Iterator[Group]:
    jobs: defaultdict[Path, Group] = defaultdict(list)
    tops = {file.parent for file in files if file.name == _TRAINER}
    for file in files:
        if file.name in (_DATA, _MODEL, _TRAINER):
            is_inner = file.parent not in tops and file.parent.parent in tops
            jobs[file.parent.parent if is_inner else job_folder(file)].append(file)
        elif file.suffix.lower() == ".json" and is_whole_config(file, limits):
            yield [file]
    groups = [sorted(group, key=lambda file: file.name) for group in jobs.values()]
    yield from [group for group in groups if group[0].name == _DATA] or groups


def _newest_first(groups: list[Group], folder: Path) -> list[Group]:
    """By the time in their names if the engine has named them all, since copying loses a file's own time."""
    times = {group[0]: _ENGINE_TIME.findall(str(group[0].relative_to(folder))) for group in groups}
    if not all(times.values()):
        return sorted(groups, key=lambda group: _written(group[0]), reverse=True)
    return sorted(groups, key=lambda g: (re.sub(r"\D", "", times[g[0]][-1]), _written(g[0])), reverse=True)


def _written(file: Path) -> tuple[float, str]:
    """Among files of one time, as after unpacking, Training10 is newer than Training9."""
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))
    return (file if file.exists() else file.parent).stat().st_mtime, padded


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
