"""Training without an editor: the File communicator's exports, and `.record` files.

An export's replay buffer is used where it lies, through a memory map. Episodes from several places are
copied into one buffer, and the pages of their files are given back along the way.
"""

import mmap
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lakit.codec import (
    Config,
    Experience,
    FitError,
    LimitError,
    Limits,
    Method,
    ProtocolError,
    Release,
    parse_snapshot,
)
from lakit.codec.config_json import build_config_file, export_documents, parse_config_files, parse_document
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.fit import check_episodes, check_fit, config_misfits
from lakit.codec.releases import UE_5_8
from lakit.codec.stored import RECORD_START, Record, build_replay_file, parse_records, parse_replay_file
from lakit.codec.text import printable
from lakit.files import read_file, replacing, write_file

# Files are found by name alone, since 5.7's subfolders are not known.
_NAMES = {part: Path(name).name for part, name in UE_5_8.config.export_files.items()}
_FIRST = {part: name.format(id=0) for part, name in _NAMES.items()}
_RELEASE_AFTER_BYTES = 16 << 20


@dataclass(frozen=True)
class OfflineJob:
    """What a game would have sent. The parts fit together."""

    config: Config
    snapshots: tuple[bytes, ...]
    recording: Experience
    """Its arrays may be read-only."""
    files: tuple[Path, ...] = ()
    """What it was read from."""


def open_job(
    paths: Sequence[Path],
    *,
    config: Config | None = None,
    snapshots: Sequence[bytes] | Callable[[Config], Sequence[bytes]] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    release: Release | None = None,
) -> OfflineJob:
    """Each path is an export, a folder of exports or `.record` files, or one of their files.

    Within a path the newest of each part is taken. Between paths the last one's configs and networks
    count, and the recordings of all. `config` and `snapshots` take the place of an export's own, but a
    function for `snapshots` is called only if there are none. Raises ProtocolError, which names the file.
    """
    found = [find_parts(path) for path in paths]
    parts = {part: file for own, _ in found for part, file in own.items()}
    used: list[Path] = []
    if config is None:
        used += _config_files(parts, paths)
        config = _read_config(used, limits, release)
    if config.method is Method.PPO:
        raise FitError(
            "this config is for PPO, which needs a running game; files serve cloning and flow matching"
        )
    if problems := config_misfits(config):
        raise FitError("; ".join(problems))
    if "network" in parts and (snapshots is None or callable(snapshots)):
        files = [parts["network"].with_name(_NAMES["network"].format(id=n.id)) for n in config.networks]
        snapshots = [_read_snapshot(file, limits) for file in files]
        used += files
    elif snapshots is None:
        raise _missing("network", paths)
    elif callable(snapshots):
        snapshots = snapshots(config)
        sized = zip(config.networks, snapshots, strict=True)
        config = replace(config, networks=tuple(replace(entry, size=len(data)) for entry, data in sized))
    check_fit(config, [parse_snapshot(data, limits) for data in snapshots])

    buffers = list(dict.fromkeys(own["buffer"] for own, _ in found if "buffer" in own))
    records = list(dict.fromkeys(file for _, files in found for file in files))
    if not buffers and not records:
        raise _missing("buffer", paths)
    for own, _ in found:
        _check_schemas(own, config, limits)
    recording = _read_recording(buffers, records, config, limits)
    first = replace(
        config.replay_buffers[0], max_episodes=recording.episode_count, max_steps=recording.step_count
    )
    if records or len(buffers) > 1:
        first = replace(first, observations=first.observations[:1], actions=first.actions[:1])
    config = replace(config, replay_buffers=(first, *config.replay_buffers[1:]))
    return OfflineJob(config, tuple(snapshots), recording, (*used, *buffers, *records))


def write_export(folder: Path, job: OfflineJob) -> None:
    """What the File communicator of the config's release would write."""
    config, names = job.config, job.config.release.config.export_files
    if not names or config.method is Method.PPO:
        raise ValueError("only cloning and flow matching are exported, and only from engine 5.7 on")
    for part, document in export_documents(config, folder.absolute().parent.as_posix()).items():
        write_file(folder / names[part], build_config_file(document))
    for network_id, snapshot in enumerate(job.snapshots):
        write_file(folder / names["network"].format(id=network_id), snapshot)
    with replacing(folder / names["buffer"].format(id=job.recording.buffer_id)) as file:
        file.writelines(build_replay_file(job.recording, config))


def find_parts(path: Path) -> tuple[dict[str, Path], list[Path]]:
    """The newest file of each part of an export, and all `.record` files. Exports are named by their time."""
    with _naming(path):
        path.stat()
        if not path.is_dir():
            if part := next((part for part, name in _FIRST.items() if name == path.name), None):
                return {part: path}, []
            return {}, [path]
        files = sorted(Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    parts = {part: file for file in files for part, name in _FIRST.items() if file.name == name}
    # macOS leaves a file that starts with ._ beside each one on another system's disk.
    records = [file for file in files if file.suffix.lower() == ".record" and not file.name.startswith("._")]
    return parts, [] if "buffer" in parts else records


def read_records(path: Path) -> Iterator[Record]:
    """Each record's arrays are views of the file."""
    with _naming(path):
        data, held = _map(path), 0
        for record in parse_records(memoryview(data)):
            yield record
            held += record.observations.nbytes + record.actions.nbytes + len(RECORD_START)
            if held > _RELEASE_AFTER_BYTES:
                _release(data)
                held = 0


def read_episodes(path: Path, config: Config) -> Iterator[Record]:
    """The same for an export's replay buffer, with the first stream of each kind."""
    experience, data = _read_buffer(path, config)
    for start, length in zip(experience.starts.tolist(), experience.lengths.tolist(), strict=True):
        rows = slice(start, start + length)
        yield Record(experience.observations[0][rows], experience.actions[0][rows])
        _release(data)


def _config_files(parts: dict[str, Path], paths: Sequence[Path]) -> list[Path]:
    for part in ("data", "trainer"):
        if part not in parts:
            raise _missing(part, paths)
    return [parts[part] for part in ("data", "model", "trainer") if part in parts]


def _read_config(files: Sequence[Path], limits: Limits, release: Release | None) -> Config:
    contents = [_read(file, limits.config_bytes) for file in files]
    for file, content in zip(files, contents, strict=True):
        with _naming(file):
            parse_document(content, limits)
    with _naming(*files):
        return parse_config_files(contents, limits, release)


def _read_snapshot(file: Path, limits: Limits) -> bytes:
    data = _read(file, limits.snapshot_bytes)
    with _naming(file):
        parse_snapshot(data, limits)
    return data


def _check_schemas(parts: dict[str, Path], config: Config, limits: Limits) -> None:
    """A replay buffer does not say what its columns are, but the data config that came with it does."""
    if "buffer" in parts and "data" in parts:
        content = _read(parts["data"], limits.config_bytes)
        with _naming(parts["data"]):
            own = parse_config_files([content, '{"Networks": []}'], limits, config.release)
            if (own.observation_schema, own.action_schema) != (
                config.observation_schema,
                config.action_schema,
            ):
                raise FitError("this recording's schemas are not those of the config that is trained")


def _read_recording(buffers: list[Path], records: list[Path], config: Config, limits: Limits) -> Experience:
    if len(buffers) == 1 and not records:
        recording = _read_buffer(buffers[0], config)[0]
    else:
        recording = _joined(lambda: _episodes(buffers, records, config), config, limits)
    if not recording.step_count:
        with _naming(*buffers, *records):
            raise FitError("the recording has no steps")
    return recording


def _read_buffer(file: Path, config: Config) -> tuple[Experience, mmap.mmap | bytes]:
    # The config's counts are those of one export, and this may be another.
    roomy = replace(config.replay_buffers[0], max_episodes=2**31 - 1, max_steps=2**31 - 1)
    with _naming(file):
        data = _map(file)
        experience = parse_replay_file(memoryview(data), replace(config, replay_buffers=(roomy,)))
        check_episodes(experience)
    return experience, data


def _episodes(buffers: list[Path], records: list[Path], config: Config) -> Iterator[Record]:
    for file in buffers:
        yield from read_episodes(file, config)
    wanted, hashes = (config.observation_schema.vector_size, config.action_schema.vector_size), None
    for file in records:
        for number, record in enumerate(read_records(file), 1):
            widths = record.observations.shape[1], record.actions.shape[1]
            hashes = hashes or (record.observation_hash, record.action_hash)
            with _naming(file):
                if widths != wanted:
                    sizes = "{} observations and {} actions a step; the config has {} and {}"
                    raise FitError(f"record {number} has {sizes.format(*widths, *wanted)}")
                if hashes != (record.observation_hash, record.action_hash):
                    raise FitError(
                        f"record {number} has other schema hashes than the first in {records[0].name}"
                    )
            yield record


def _joined(episodes: Callable[[], Iterable[Record]], config: Config, limits: Limits) -> Experience:
    """Two passes, so that the result is all that is ever held."""
    lengths = np.array([len(episode.actions) for episode in episodes() if len(episode.actions)], np.int64)
    widths, steps = (
        (config.observation_schema.vector_size, config.action_schema.vector_size),
        int(lengths.sum()),
    )
    if (size := 4 * steps * max(1, sum(widths))) > limits.buffer_bytes or steps >= 2**31:
        raise LimitError(f"the {steps} recorded steps have {size} bytes; the limit is {limits.buffer_bytes}")
    seen, done = (np.empty((steps, width), np.float32) for width in widths)
    start = 0
    for episode in episodes():
        rows = slice(start, start := start + len(episode.actions))
        seen[rows], done[rows] = episode.observations, episode.actions
    starts = (np.cumsum(lengths) - lengths).astype(np.int32)
    return Experience(
        step_count=steps,
        starts=starts,
        lengths=lengths.astype(np.int32),
        observations=(seen,),
        actions=(done,),
    )


def _read(file: Path, limit: int) -> bytes:
    with _naming(file):
        return read_file(file, limit)


def _map(path: Path) -> mmap.mmap | bytes:
    """The map stays open for as long as a view of it lives."""
    if not path.stat().st_size:  # which cannot be mapped. A pipe or a device has no size either
        return b""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _release(data: mmap.mmap | bytes) -> None:
    """Mapped pages count as ours until they are given back. Windows trims them by itself."""
    if sys.platform != "win32" and isinstance(data, mmap.mmap):
        data.madvise(mmap.MADV_DONTNEED)


def _missing(part: str, paths: Sequence[Path]) -> ProtocolError:
    cure = {
        "buffer": "export the replay buffers too, or add .record files",
        "network": "export the networks too, or add the folder of an export that has them",
    }.get(part, "add the folder of an export that has it, or give a config")
    return ProtocolError(f"there is no {_FIRST[part]} in {printable(', '.join(map(str, paths)))}; {cure}")


@contextmanager
def _naming(*files: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ProtocolError) as error:
        names = printable(", ".join(map(str, files)))
        if isinstance(error, OSError):
            raise ProtocolError(f"cannot read {names}: {error.strerror}") from None
        error.problem = f"{names}: {error.problem}"
        raise
