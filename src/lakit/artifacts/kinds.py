"""The kinds of file that lakit reads, and the one function that reads any of them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lakit.artifacts import configs, demonstrations, editor_log, folders, networks, recording, runs
from lakit.artifacts.source import Artifact, Source, Unreadable, open_source
from lakit.codec import Limits, ProtocolError, Release
from lakit.codec.errors import DEFAULT_LIMITS

_LFS_POINTER = b"version https://git-lfs"


class FileKind(NamedTuple):
    name: str
    matches: Callable[[Source], bool]
    read: Callable[[Source], Artifact]
    """Raises ProtocolError for a broken file."""


def _in_place(name: str, matches: Callable[[Source], bool], make: type[Artifact]) -> FileKind:
    """A kind that may be huge, and so is read from its path only when it is needed."""
    return FileKind(name, matches, lambda source: make([source.plain_path()], name))


KINDS = (
    _in_place("replay-buffer", demonstrations.is_buffer, demonstrations.BufferFile),
    _in_place("record", demonstrations.is_record_file, demonstrations.RecordFile),
    FileKind("recording-asset", demonstrations.is_recording_asset, demonstrations.read_recording_asset),
    FileKind("conversation", recording.is_conversation, recording.read_conversation_file),
    FileKind("checkpoint", runs.is_checkpoint, runs.read_checkpoint_file),
    _in_place("metrics", runs.is_metrics, runs.MetricsFile),
    FileKind("network", networks.is_network, networks.read_network_file),
    FileKind("log", editor_log.is_log, editor_log.read_log_file),
    FileKind("project", lambda source: source.suffix == ".uproject", folders.read_project_file),
    FileKind("config", configs.is_json, configs.read_config_file),
    FileKind("network", networks.hides_network, networks.read_network_file),
)
"""The first that matches counts. A conversation has snapshots inside it, so it comes before a network."""


def identify(path: Path, limits: Limits = DEFAULT_LIMITS) -> str | None:
    """The name of a file's kind, `run` or `folder`, or None for a file that lakit does not know."""
    if path.is_dir():
        return "run" if runs.is_run(path) else "folder"
    with open_source(path, limits) as source:
        return next((kind.name for kind in KINDS if kind.matches(source)), None)


def read_files(paths: Sequence[Path], limits: Limits, release: Release | None = None) -> list[Artifact]:
    """Reads files and runs, and joins those that make a whole. What cannot be read becomes `Unreadable`.

    `release` is what conversations are read as, in place of the one that their configs show.
    """
    artifacts = recording.pair_streams([_read(path, limits, release) for path in paths])
    demonstrations.give_schemas(artifacts)
    return configs.join_parts(artifacts, limits, release)


def _read(path: Path, limits: Limits, release: Release | None) -> Artifact:
    try:
        if runs.is_run(path):
            return runs.RunFiles([path], "run", limits)
        if path.is_dir():  # which Windows would report as a lack of permission
            raise ProtocolError(
                "this is a folder with no config, run, recording, log or set of networks in it"
            )
        with open_source(path, limits, release) as source:
            if not source.head:
                raise ProtocolError("the file is empty")
            if source.head.startswith(_LFS_POINTER):
                raise ProtocolError("this is a Git LFS pointer; `git lfs pull` fetches the real file")
            for kind in KINDS:
                if kind.matches(source):
                    return kind.read(source)
        raise ProtocolError(
            "this is not a config, a recording, a log, a run, a snapshot, a model or a .uasset with one"
        )
    except (OSError, ProtocolError) as error:
        return Unreadable([path], error)
