"""Recorded play: a `.record` file, a recording asset, or an export's replay buffer.

The files are read through memory maps, whose pages are given back along the way.
"""

import abc
import contextlib
import mmap
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from lakit.artifacts.assets import RECORDING_CLASS, RecordingAsset, asset_class
from lakit.artifacts.configs import ConfigFile, SchemaFile, job_folder, schema_file
from lakit.artifacts.source import Artifact, Source
from lakit.codec import (
    Config,
    Experience,
    FitError,
    Method,
    ProtocolError,
    Snapshot,
)
from lakit.codec.config import standard_config
from lakit.codec.config_json import parse_document
from lakit.codec.fit import check_episodes
from lakit.codec.releases import UE_5_8
from lakit.codec.schemas.elements import changed_schema
from lakit.codec.schemas.nodes import Node, child_path, children_of
from lakit.codec.stored import RECORD_START, Record, parse_records, parse_replay_file
from lakit.codec.text import hash_text, printable
from lakit.codec.wire import Floats
from lakit.engine.game import with_room
from lakit.files import blamed

EMPTY = "the recording is empty: it has no steps"

Columns = NDArray[np.intp]
_CODERS = ("encoder", "decoder")
_RELEASE_AFTER_BYTES = 16 << 20


@dataclass
class Demonstrations(Artifact, abc.ABC):
    """A file of recorded play, which can be imitated."""

    schemas: SchemaFile | None = None
    """The schemas that it was recorded with, if it has them, or a schema-config.json came with it."""

    @abc.abstractmethod
    def episodes(self, config: Config | None) -> Iterator[Record]: ...

    def has_steps(self) -> bool:
        return any(len(episode.actions) for episode in self.episodes(None))


class RecordFile(Demonstrations):
    """A `.record` file or a recording asset."""

    def episodes(self, config: Config | None) -> Iterator[Record]:
        """With a config, each record has the game's columns, as far as `schemas` tell where they are."""
        data, held = _map(self.paths[0]), 0
        view = memoryview(data)
        narrow = _Narrowing(self.schemas, config) if self.schemas and config else None
        for record in parse_records(view) if self.kind == "record" else RecordingAsset(view).records():
            yield narrow(record) if narrow else record
            held += record.observations.nbytes + record.actions.nbytes + len(RECORD_START)
            if held > _RELEASE_AFTER_BYTES:
                _release(data)
                held = 0


@dataclass
class BufferFile(Demonstrations):
    """An export's replay buffer. Only a config tells where its columns are."""

    exported_with: Config | None = None
    """The data config of its export, if that was read too."""

    def has_steps(self) -> bool:
        """The count of steps is the file's third number, which needs no config to be read."""
        return _map(self.paths[0])[8:12] != bytes(4)

    def check_schemas(self, config: Config) -> None:
        """Raises FitError if the buffer is known to have other schemas than `config`."""
        if self.exported_with and (changed := changed_schema(self.exported_with, config)):
            side, how = changed
            raise FitError(f"it was recorded with other {side}; in the game, {how}")

    def episodes(self, config: Config | None) -> Iterator[Record]:
        if config is None:
            raise ProtocolError("only its config sizes a replay buffer; name the export's folder")
        if config.method is Method.PPO:  # whose own buffers have more streams than a recording
            schemas = config.observation_schema, config.action_schema
            config = self.exported_with or standard_config(
                *schemas, [0] * 3, method=Method.CLONING, release=UE_5_8
            )
        data = _map(self.paths[0])
        experience = _parse_buffer(data, config)
        for start, length in zip(experience.starts.tolist(), experience.lengths.tolist(), strict=True):
            rows = slice(start, start + length)
            yield Record(experience.observations[0][rows], experience.actions[0][rows])
            _release(data)

    def experience(self, config: Config) -> Experience:
        """The whole buffer, with arrays that stay on the disk and outlast any change to the file."""
        if sys.platform == "win32":  # where a file cannot be shortened while it is mapped
            return _parse_buffer(_map(self.paths[0]), config)
        # Elsewhere, reading a page that has been cut off kills the process. The copy has no name.
        with self.paths[0].open("rb") as file, tempfile.TemporaryFile() as copy:
            with blamed("copy the recording to", Path(tempfile.gettempdir())):
                shutil.copyfileobj(file, copy)
                copy.flush()
            return _parse_buffer(_map_open(copy), config)


class SchemaHashes:
    """The schemas' compatibility hashes, on which the networks and every record must agree. 0 is unknown."""

    def __init__(self, networks: Mapping[str, Snapshot] | None) -> None:
        own = {role: networks[role].compatibility_hash for role in _CODERS if networks and role in networks}
        self.known = {role: value for role, value in own.items() if value}
        self._owners = {role: f"the {role}" for role in self.known}

    def check(self, record: Record, number: int, file: Path) -> None:
        for role, value in zip(_CODERS, (record.observation_hash, record.action_hash), strict=True):
            if value:
                self._owners.setdefault(role, f"record {number} of {file.name}")
                if value != self.known.setdefault(role, value):
                    raise FitError(
                        f"record {number} has other schema hashes: {hash_text(record.observation_hash)} for "
                        f"its observations and {hash_text(record.action_hash)} for its actions, where "
                        f"{self._owners[role]} has {hash_text(self.known[role])}"
                    )


def is_buffer(source: Source) -> bool:
    """A replay buffer has no magic number, so its name has to tell."""
    return re.fullmatch(r"replaybuffer_\d+\.bin", source.path.name) is not None


def is_record_file(source: Source) -> bool:
    return source.head.startswith(RECORD_START) or source.suffix == ".record"


def is_recording_asset(source: Source) -> bool:
    return asset_class(source.head) == RECORDING_CLASS


def read_recording_asset(source: Source) -> RecordFile:
    texts = RecordingAsset(memoryview(_map(source.plain_path()))).schema_texts()
    documents = {key: parse_document(text, source.limits) for key, text in texts.items()}
    return RecordFile([source.path], "recording-asset", schema_file(source, documents) if texts else None)


def other_widths(widths: tuple[int, int], wanted: tuple[int, int]) -> str:
    return "{} observations and {} actions a step; the config has {} and {}".format(*widths, *wanted)


def as_experience(lengths: Sequence[int], seen: Floats, done: Floats) -> Experience:
    """The observations and actions of episodes that lie end to end, as a cloning game would send them."""
    ends = np.cumsum([0, *lengths], dtype=np.int32)
    return Experience(
        step_count=len(done), starts=ends[:-1], lengths=np.diff(ends), observations=(seen,), actions=(done,)
    )


def give_schemas(artifacts: list[Artifact]) -> None:
    """Give each recording without schemas the schema-config.json beside it, or else the only one.

    A replay buffer gets the config of its export.
    """
    files = [artifact for artifact in artifacts if isinstance(artifact, SchemaFile)]
    configs = {job_folder(file.paths[0]): file.config for file in artifacts if isinstance(file, ConfigFile)}
    for recording in artifacts:
        if isinstance(recording, BufferFile):
            recording.exported_with = configs.get(job_folder(recording.paths[0]))
        if isinstance(recording, RecordFile) and not recording.schemas:
            beside = [file for file in files if file.paths[0].parent == recording.paths[0].parent]
            recording.schemas = next(iter(beside), files[0] if len(files) == 1 else None)


class _Narrowing:
    """Gives a record the game's columns. A side that was cut gets the hash 0, which means unknown."""

    def __init__(self, recorded: SchemaFile, game: Config) -> None:
        self._pairs = (recorded.observations, game.observation_schema), (recorded.actions, game.action_schema)
        self._columns: dict[int, Columns | slice] = {}

    def __call__(self, record: Record) -> Record:
        rows, hashes = [record.observations, record.actions], [record.observation_hash, record.action_hash]
        for side, (recorded, game) in enumerate(self._pairs):
            if recorded.vector_size == rows[side].shape[1] >= game.vector_size:
                if side not in self._columns:
                    self._columns[side] = _columns_for(recorded, game)
                rows[side] = rows[side][:, self._columns[side]]
                hashes[side] = 0 if recorded.vector_size > game.vector_size else hashes[side]
        return Record(rows[0], rows[1], hashes[0], hashes[1])


def _columns_for(recorded: Node, game: Node) -> Columns | slice:
    """Equal widths are taken as they are, as in the engine, unless the same elements have another order."""
    if recorded.vector_size > game.vector_size:
        return kept_columns(recorded, game)
    with contextlib.suppress(FitError):
        return slice(None) if recorded == game else kept_columns(recorded, game)
    return slice(None)


def kept_columns(recorded: Node, game: Node, path: str = "") -> Columns:
    """For each of the game's columns, the recording's column that holds it. Raises FitError.

    As in 5.8, members and named options are matched by name, and counts and types must agree. 5.8 leaves
    the columns in the recording's order, which is right only if the game's is the same.
    """
    here = printable(path) or "the root"
    if recorded.type_name != game.type_name:
        raise FitError(f"{here} was recorded as {recorded.type_name}, and is {game.type_name} in the game")
    theirs, ours = dict(children_of(recorded)), dict(children_of(game))
    options, wanted = (list(getattr(node, "element_names", ())) for node in (recorded, game))
    if missing := [name for name in (*ours, *wanted) if name not in theirs and name not in options]:
        raise FitError(f"the recording lacks {printable(child_path(path, missing[0]))}, which the game has")
    if recorded == game:
        return np.arange(game.vector_size)
    if wanted and not ours:
        return np.array([options.index(name) for name in wanted], np.intp)
    counts = [getattr(node, "max_num", None) or getattr(node, "num", 1) for node in (recorded, game)]
    if None in ours and counts[0] == counts[1] and game.type_name in ("Array", "Set", "Encoding"):
        inner, width = kept_columns(theirs[None], ours[None], path), theirs[None].vector_size
        flags = np.arange(counts[0] * width, recorded.vector_size)
        return np.concatenate([(width * np.arange(counts[0])[:, None] + inner).ravel(), flags])
    if game.type_name in ("And", "OrInclusive", "OrExclusive"):
        return _kept_members(recorded, game, path)
    if ours or recorded.vector_size != game.vector_size:
        raise FitError(f"{here} has other counts in the recording than in the game")
    return np.arange(game.vector_size)


def _kept_members(recorded: Node, game: Node, path: str) -> Columns:
    theirs, ours = dict(children_of(recorded)), dict(children_of(game))
    inner = {name: kept_columns(theirs[name], child, child_path(path, name)) for name, child in ours.items()}
    first_flag = recorded.vector_size - len(theirs)
    flags = [first_flag + list(theirs).index(name) for name in ours if game.type_name != "And"]
    if game.type_name == "OrExclusive":  # the options share their columns, so all must keep the same ones
        widest = max(inner.values(), key=len, default=np.arange(0))
        if any((columns != widest[: len(columns)]).any() for columns in inner.values()):
            raise FitError(f"the options of {printable(path) or 'the root'} would each need other columns")
        return np.concatenate([widest, flags]).astype(np.intp)
    sizes = [child.vector_size for child in theirs.values()]
    starts = dict(zip(theirs, np.cumsum(sizes) - sizes, strict=True))
    members = [starts[name] + columns for name, columns in inner.items()]
    return np.concatenate([*members, flags]).astype(np.intp)


def _parse_buffer(data: mmap.mmap | bytes, config: Config) -> Experience:
    # The config's counts are those of one export, and this may be another.
    experience = parse_replay_file(memoryview(data), with_room(config, 2**31 - 1, 2**31 - 1))
    check_episodes(experience)
    return experience


def _map(path: Path) -> mmap.mmap | bytes:
    with path.open("rb") as file:
        return _map_open(file)


def _map_open(file: BinaryIO) -> mmap.mmap | bytes:
    """The map stays open for as long as a view of it lives. An empty file cannot be mapped."""
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.seek(0, 2) else b""


def _release(data: mmap.mmap | bytes) -> None:
    """Mapped pages count as ours until they are given back. Windows trims them by itself."""
    if sys.platform != "win32" and isinstance(data, mmap.mmap):
        data.madvise(mmap.MADV_DONTNEED)
