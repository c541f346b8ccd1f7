"""The output folder. No name in it comes from a peer, and no file of the user's is touched."""

import contextlib
import errno
import itertools
import json
import logging
import math
import os
import re
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from lakit.artifacts import settings
from lakit.artifacts.runs import (
    BEST,
    BEST_SNAPSHOTS,
    FILE_NAME,
    LOG,
    METRICS,
    METRICS_START,
    RANGES,
    SNAPSHOTS,
    TENSORBOARD,
    CheckpointError,
    Ranges,
    opened,
    read_saved_run,
    stored_config,
    team_folders,
)
from lakit.codec import Limits
from lakit.codec.text import printable
from lakit.codec.words import ROLES
from lakit.files import PARTIAL_SUFFIX, WINDOWS_MAX_PATH, write_files
from lakit.reference_trainer.checkpoint import Checkpoint, build_checkpoint, portable_config, read_checkpoint
from lakit.reference_trainer.results import SetupError

log = logging.getLogger("lakit.train")

RUNS = "lakit-runs"
_CONFIGS = ("config.json", "lakit-config.json")
"""The second is for a folder in which the user has a config.json of their own."""
_SNAPSHOT = re.compile(rf"({'|'.join(set().union(*ROLES.values()))})_(latest|best|opponent|[0-9]+)\.bin")
_KEPT = re.compile(r"checkpoint_([0-9]+)\.zip")
_LONGEST_NAME_INSIDE = len("-99/team-9/TensorBoard/events.out.tfevents.1234567890")


class Lock:
    """A lock file. The system releases the locks of a trainer that was killed."""

    def __init__(self, path: Path, owner: Path | None = None) -> None:
        """The owner's name needs a file of its own, since Windows lets nobody read a locked one."""
        import filelock  # imported late, because it loads asyncio and the trainer has to listen first

        self._path, self._owner = path, owner
        self._lock = filelock.FileLock(path, thread_local=False)
        self._held: os.stat_result | None = None

    @classmethod
    def of_folder(cls, folder: Path) -> "Lock":
        """One trainer at a time owns a run's folder."""
        return cls(folder / ".lakit-lock", folder / ".lakit-owner")

    def hold(self, wait_s: float = 0) -> None:
        """Take the lock, again if its folder has been deleted meanwhile. Raises OSError."""
        if self._is_held():
            return
        self._lock.release(force=True)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(wait_s)
        except TimeoutError:
            raise OSError(errno.EBUSY, f"it is in use by {self._other_owner()}") from None
        self._held = self._path.stat()
        if self._owner:
            since = time.strftime("%Y-%m-%d %H:%M:%S")
            self._owner.write_text(f"process {os.getpid()} on {socket.gethostname()}, since {since}", "utf-8")

    def release(self, *, remove: bool = True) -> None:
        """Without `remove` the file stays, which it must while another trainer may be waiting for it."""
        files = [self._owner, self._path] if remove and self._is_held() else []
        self._held = None
        self._lock.release(force=True)
        for path in filter(None, files):
            with contextlib.suppress(OSError):
                path.unlink()

    def is_taken(self) -> bool:
        """Whether somebody else holds it. A lock that a killed trainer has left is removed."""
        try:
            self.hold()
        except OSError as error:
            return error.errno == errno.EBUSY
        self.release()
        return False

    def _is_held(self) -> bool:
        with contextlib.suppress(OSError):
            return self._held is not None and os.path.samestat(self._held, self._path.stat())
        return False

    def _other_owner(self) -> str:
        if self._owner:
            with contextlib.suppress(OSError), self._owner.open(encoding="utf-8", errors="replace") as file:
                return f"another trainer ({printable(file.read(200))})"
        return "another trainer"


class OutputFolder:
    """Owns the folder until `close`."""

    def __init__(self, path: Path, limits: Limits, keep: int = 0) -> None:
        self.path, self._keep, self._limits = path, keep, limits
        self._source: Path | None = None
        self._config: Path
        self._failing: set[str] = set()
        self.write_error = ""
        """Why the latest write that failed did so."""
        self._writing = threading.Lock()
        self._locks = [Lock.of_folder(path)]
        with contextlib.ExitStack() as undo, writing_to(path):
            undo.callback(self.close)
            self._locks[0].hold()
            self._earlier = [*self._find_earlier_run(), *team_folders(self.path)]
            undo.pop_all()

    @property
    def label(self) -> str:
        """What the run is called beside other teams' runs. Empty for a sole team."""
        return self.path.name if re.fullmatch("team-[0-9]+", self.path.name) else ""

    def begin(
        self, checkpoint: Checkpoint, options: Mapping[str, object], source: Path | None, *, continues: bool
    ) -> None:
        """Unless the run `continues` the one in this folder, that one is moved out of its way.

        `source` is the checkpoint that the run starts from. It stays, so that the same command works again.
        """
        self._source = source.resolve() if source else None
        if self._earlier and not continues:
            self._set_aside()
            if self._is_source(self.path / BEST):
                self.save_snapshots(read_checkpoint(self.path / BEST, self._limits), "best")
        self._write({self._config: portable_config(checkpoint.config)})
        free = (path for name in settings.NAMES if not os.path.lexists(path := self.path / name))
        if file := settings.saved_settings(self.path) or next(free, None):
            self._write({file: settings.build_settings(options, checkpoint.config, checkpoint.overrides)})

    def save(self, checkpoint: Checkpoint) -> bool:
        """The checkpoint and the `latest` snapshots. False unless all were written."""
        files = {self.path / FILE_NAME: build_checkpoint(checkpoint)}
        if not self._config.exists():
            files[self._config] = portable_config(checkpoint.config)
        if not (self._write(files) and self.save_snapshots(checkpoint, "latest")):
            return False
        if self._keep and checkpoint.updates:
            self._save_numbered(checkpoint)
        return True

    def saved_updates(self) -> int | None:
        """The count of updates in the checkpoint that is on the disk, if there is one."""
        try:
            return int(read_saved_run(self.path, self._limits).state["updates"])
        except CheckpointError:
            return None

    def save_best(self, checkpoint: Checkpoint) -> bool:
        return self._write(
            {self.path / BEST: build_checkpoint(checkpoint), **self._snapshots(checkpoint, "best")}
        )

    def save_ranges(self, ranges: Ranges) -> None:
        text = json.dumps({"format": 1, "observations": ranges}, indent=1)
        with contextlib.suppress(OSError):  # a full disk is reported once, by the checkpoint
            write_files({self.path / RANGES: text.encode()})

    def save_snapshots(self, checkpoint: Checkpoint, label: int | str) -> list[Path]:
        files = self._snapshots(checkpoint, label)
        return list(files) if self._write(files) else []

    def write_event(self, event: str, fields: Mapping[str, object]) -> None:
        """Add a line to metrics.jsonl."""
        record = {"format": 1, "event": event, "time": round(time.time(), 3), **fields}
        # JSON has no NaN, and a callback may give one.
        record = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
        with self._warning_once(self.path / METRICS), (self.path / METRICS).open("a+b") as file:
            _drop_torn_line(file)
            file.write(json.dumps(record).encode() + b"\n")

    def has(self, checkpoint: Checkpoint) -> bool:
        """Whether what `save` wrote is still there. The editor deletes Intermediate, and so do people."""
        return all(map(os.path.isfile, [self.path / FILE_NAME, *self._snapshots(checkpoint, "latest")]))

    def move_to(self, folder: Path) -> None:
        """Take the run into a subfolder. Raises OSError, with nothing moved, if the checkpoint cannot go."""
        with self._writing, contextlib.ExitStack() as undo:
            (lock := Lock.of_folder(folder)).hold()
            undo.callback(lock.release)
            for path in filter(Path.exists, self._with_companions(self._own_files())):
                try:
                    (moved := folder / path.relative_to(self.path)).parent.mkdir(exist_ok=True)
                    path.replace(moved)
                except OSError as error:
                    if path.name == FILE_NAME:
                        raise
                    log.warning("%s stays where it is: %s", path, error.strerror)
            for name in (SNAPSHOTS, BEST_SNAPSHOTS):
                with contextlib.suppress(OSError):
                    (self.path / name).rmdir()
            self.path, self._config = folder, folder / self._config.name
            self._locks.append(lock)
            undo.pop_all()

    def close(self) -> None:
        for lock in self._locks:
            lock.release()

    def _save_numbered(self, checkpoint: Checkpoint) -> None:
        file = self.path / f"checkpoint_{checkpoint.updates}.zip"
        if self._is_source(file) or (os.path.lexists(file) and not _is_kept(file)):
            return
        if self._write({file: build_checkpoint(checkpoint, _kept_mark(file))}):
            with contextlib.suppress(OSError):  # Windows refuses while a reader has one open
                for path in [path for path in self._kept() if not self._is_source(path)][: -self._keep]:
                    path.unlink()

    def _kept(self) -> list[Path]:
        """The numbered checkpoints that --keep has written, the oldest first."""
        numbered = ((int(m[1]), path) for path in self.path.iterdir() if (m := _KEPT.fullmatch(path.name)))
        return [path for _, path in sorted(numbered) if _is_kept(path)]

    def _is_source(self, path: Path) -> bool:
        return path.resolve() == self._source

    def _snapshots(self, checkpoint: Checkpoint, label: int | str) -> dict[Path, bytes]:
        pairs = zip(checkpoint.config.roles, checkpoint.snapshots, strict=True)
        folder = self.path / (BEST_SNAPSHOTS if label == "best" else SNAPSHOTS)
        return {folder / f"{role}_{label}.bin": data for role, data in pairs}

    def _write(self, files: Mapping[Path, bytes]) -> bool:
        with self._warning_once(next(iter(files))), self._writing:
            self._locks[-1].hold()
            write_files(files)
            return True
        return False

    @contextlib.contextmanager
    def _warning_once(self, path: Path) -> Iterator[None]:
        """An OSError ends the block. Each kind of file warns once, until it can be written again."""
        try:
            yield
            self._failing.discard(path.suffix)
        except OSError as error:
            self.write_error = error.strerror or str(error)
            if path.suffix not in self._failing:
                log.warning("cannot write %s: %s; the last good one stays", path, self.write_error)
            self._failing.add(path.suffix)

    def _find_earlier_run(self) -> list[Path]:
        """The files of the run that is already in the folder. Mends what a kill has left half done."""
        folder, checkpoint = self.path, self.path / FILE_NAME
        for name in ("", SNAPSHOTS, BEST_SNAPSHOTS):
            for partial in list((folder / name).glob(f"*{PARTIAL_SUFFIX}")):
                partial.unlink()
        found = self._own_files()
        config = stored_config(checkpoint, self._limits)
        if found and not config and not _begins_with(folder / METRICS, METRICS_START):
            raise SetupError(f"{found[0]} is not from a run of lakit's, and would be overwritten; move it")
        usual, other = (folder / name for name in _CONFIGS)
        is_ours = not usual.exists() or (config is not None and _holds(usual, config))
        self._config = usual if is_ours else other
        if not found:
            return []
        with contextlib.suppress(CheckpointError):
            self._mend_latest(read_checkpoint(checkpoint, self._limits))
        return self._with_companions(found)

    def _own_files(self) -> list[Path]:
        """The files with names that a run needs, the checkpoint first."""
        fixed = (self.path / name for name in (FILE_NAME, LOG, METRICS, RANGES, BEST))
        snapshots = (path for name in (SNAPSHOTS, BEST_SNAPSHOTS) for path in self.path.glob(f"{name}/*"))
        found = [*filter(Path.exists, fixed), *self._kept()]
        return found + [path for path in snapshots if _SNAPSHOT.fullmatch(path.name)]

    def _with_companions(self, files: list[Path]) -> list[Path]:
        saved = filter(None, [settings.saved_settings(self.path)])
        return [*files, self._config, self.path / TENSORBOARD, *saved]

    def _mend_latest(self, checkpoint: Checkpoint) -> None:
        files = self._snapshots(checkpoint, "latest")
        are_mixed = any(path.exists() and not _holds(path, data) for path, data in files.items())
        if are_mixed and self._write(files):
            log.warning("the latest snapshots were not all of update %d; they are now", checkpoint.updates)

    def _set_aside(self) -> None:
        try:
            earlier = _first_free(self.path, "earlier")
            for path in filter(Path.exists, self._earlier):
                moved = earlier / path.relative_to(self.path)
                moved.parent.mkdir(exist_ok=True)
                if self._is_source(path):
                    shutil.copyfile(path, moved)
                else:
                    path.rename(moved)
        except OSError as error:
            raise SetupError(f"cannot move the earlier run in {self.path} aside: {error.strerror}") from None
        log.warning(
            "the output folder held an earlier run, which is now in %s; --resume continues one", earlier
        )


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot write to the output folder {folder}: {error.strerror}") from None


def _kept_mark(file: Path) -> bytes:
    """The zip comment of a checkpoint that --keep writes. A user's copy has another name or folder."""
    return f"kept as {file.parent.resolve().name}/{file.name}".encode(errors="replace")


def _is_kept(file: Path) -> bool:
    with contextlib.suppress(CheckpointError), opened(file) as archive:
        return archive.comment == _kept_mark(file)
    return False


def _drop_torn_line(file: BinaryIO) -> None:
    """A kill or a full disk can leave half a line, which would spoil the next one too."""
    file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
    if file.read(1) not in (b"", b"\n"):
        file.seek(0)
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))


def _begins_with(path: Path, data: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(data)) == data


def _holds(path: Path, data: bytes) -> bool:
    return _begins_with(path, data) and path.stat().st_size == len(data)


def new_folder(base: Path, task: str) -> Path:
    """Makes the output folder of a run for which the user has named none."""
    name = re.sub(r"[^\w-]", "_", task)[:40] + time.strftime("_%Y-%m-%d_%H-%M-%S")
    # The engine's own files reach about 60 characters below `base`, and ours must fit wherever those do.
    room = WINDOWS_MAX_PATH - len(str(base.absolute() / RUNS)) - 1 - _LONGEST_NAME_INSIDE
    is_long_anyway = len(str(base.absolute())) > WINDOWS_MAX_PATH
    try:
        return _first_free(base / RUNS, name if len(name) <= room or is_long_anyway else "run")
    except OSError as error:
        log.warning("cannot write under %s: %s; using the system's temporary folder", base, error.strerror)
        return Path(tempfile.mkdtemp(prefix=f"lakit-{name}-"))


def _first_free(parent: Path, name: str) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = parent / (name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder
