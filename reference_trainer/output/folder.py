"""The output folder. No name in it comes from a peer, and no file of the user's is touched."""

import contextlib
import itertools
import json
import logging
import os
import re
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from lakit.artifacts import settings
from lakit.artifacts.archive import FILE_NAME, CheckpointError, stored_config
from lakit.artifacts.history import BEST, METRICS, RANGES, Ranges
from lakit.codec import Limits
from lakit.codec.words import ROLES
from lakit.files import PARTIAL_SUFFIX, write_files
from lakit.reference_trainer.checkpoint import Checkpoint, build_checkpoint, portable_config, read_checkpoint
from lakit.reference_trainer.output.lock import FolderLock
from lakit.reference_trainer.results import SetupError

log = logging.getLogger("lakit.train")

LOG, SNAPSHOTS, TENSORBOARD = "train.log", "Snapshots", "TensorBoard"
BEST_SNAPSHOTS = "BestSnapshots"
_CONFIGS = ("config.json", "lakit-config.json")
"""The second is for a folder in which the user has a config.json of their own."""
_SNAPSHOT = re.compile(rf"({'|'.join(set().union(*ROLES.values()))})_(latest|best|[0-9]+)\.bin")
_KEPT = re.compile(r"checkpoint_([0-9]+)\.zip")
_FIRST_METRICS = b'{"format": 1, "event": '


class OutputFolder:
    """Owns the folder until `close`."""

    def __init__(
        self, chosen: Path | None, base: Path | None, task: str, limits: Limits, keep: int = 0
    ) -> None:
        """`chosen` by the user; or else a new folder under the engine's `base`, or under the working one."""
        self._created = chosen is None or not os.path.lexists(chosen)
        self._keep = keep
        self._failing: set[str] = set()
        self._writing = threading.Lock()
        with contextlib.ExitStack() as undo:
            try:
                self.folder = (chosen or _new_folder(base or Path(), task)).absolute()
                self._lock = FolderLock(self.folder)
                undo.callback(self.close)
                self._lock.hold()
                self._earlier = self._find_earlier_run(limits)
            except OSError as error:
                raise SetupError(
                    f"cannot write to the output folder {chosen or error.filename}: {error.strerror}"
                ) from None
            undo.pop_all()

    def begin(self, checkpoint: Checkpoint, options: Mapping[str, object], *, continues: bool) -> None:
        """Unless the run `continues` the one in this folder, that one is moved out of its way."""
        if self._earlier and not continues:
            self._set_aside()
        self._write({self._config: portable_config(checkpoint.config)})
        free = (path for name in settings.NAMES if not os.path.lexists(path := self.folder / name))
        if file := settings.saved_settings(self.folder) or next(free, None):
            self._write({file: settings.build_settings(options, checkpoint.config)})

    def save(self, checkpoint: Checkpoint) -> bool:
        """The checkpoint and the `latest` snapshots. False unless all were written."""
        files = {self.folder / FILE_NAME: build_checkpoint(checkpoint)}
        if not self._config.exists():
            files[self._config] = portable_config(checkpoint.config)
        if not (self._write(files) and self.save_snapshots(checkpoint, "latest")):
            return False
        kept = self.folder / f"checkpoint_{checkpoint.updates}.zip"
        if self._keep and checkpoint.updates and self._write({kept: files[self.folder / FILE_NAME]}):
            with contextlib.suppress(OSError):  # Windows refuses while a reader has one open
                for path in self._kept()[: -self._keep]:
                    path.unlink()
        return True

    def save_best(self, checkpoint: Checkpoint) -> bool:
        return self._write(
            {self.folder / BEST: build_checkpoint(checkpoint), **self._snapshots(checkpoint, "best")}
        )

    def save_ranges(self, ranges: Ranges) -> None:
        text = json.dumps({"format": 1, "observations": ranges}, indent=1)
        with contextlib.suppress(OSError):  # a full disk is reported once, by the checkpoint
            write_files({self.folder / RANGES: text.encode()})

    def save_snapshots(self, checkpoint: Checkpoint, label: int | str) -> list[Path]:
        files = self._snapshots(checkpoint, label)
        return list(files) if self._write(files) else []

    def has(self, checkpoint: Checkpoint) -> bool:
        """Whether what `save` wrote is still there. The editor deletes Intermediate, and so do people."""
        return all(map(os.path.isfile, [self.folder / FILE_NAME, *self._snapshots(checkpoint, "latest")]))

    def close(self) -> None:
        self._lock.release()
        if self._created:
            with contextlib.suppress(OSError):
                self.folder.rmdir()
                if self.folder.parent.name == "lakit-runs":
                    self.folder.parent.rmdir()

    def _kept(self) -> list[Path]:
        """The oldest first."""
        numbered = ((int(m[1]), path) for path in self.folder.iterdir() if (m := _KEPT.fullmatch(path.name)))
        return [path for _, path in sorted(numbered)]

    def _snapshots(self, checkpoint: Checkpoint, label: int | str) -> dict[Path, bytes]:
        pairs = zip(checkpoint.config.roles, checkpoint.snapshots, strict=True)
        folder = self.folder / (BEST_SNAPSHOTS if label == "best" else SNAPSHOTS)
        return {folder / f"{role}_{label}.bin": data for role, data in pairs}

    def _write(self, files: Mapping[Path, bytes]) -> bool:
        first = next(iter(files))  # each kind of file warns once, until it can be written again
        try:
            with self._writing:
                self._lock.hold()
                write_files(files)
        except OSError as error:
            if first.suffix not in self._failing:
                log.warning("cannot write %s: %s; the last good one stays", first, error.strerror or error)
            self._failing.add(first.suffix)
            return False
        self._failing.discard(first.suffix)
        return True

    def _find_earlier_run(self, limits: Limits) -> list[Path]:
        """Its files. What a kill has left half done is mended."""
        folder, checkpoint = self.folder, self.folder / FILE_NAME
        for name in ("", SNAPSHOTS, BEST_SNAPSHOTS):
            for partial in list((folder / name).glob(f"*{PARTIAL_SUFFIX}")):
                partial.unlink()
        found = [
            folder / name for name in (FILE_NAME, LOG, METRICS, RANGES, BEST) if (folder / name).exists()
        ]
        found += self._kept()
        snapshots = (path for name in (SNAPSHOTS, BEST_SNAPSHOTS) for path in folder.glob(f"{name}/*"))
        found += [path for path in snapshots if _SNAPSHOT.fullmatch(path.name)]
        config = stored_config(checkpoint, limits)
        if found and not config and not _begins_with(folder / METRICS, _FIRST_METRICS):
            raise SetupError(f"{found[0]} is not from a run of lakit's, and would be overwritten; move it")
        usual, other = (folder / name for name in _CONFIGS)
        is_ours = not usual.exists() or (config is not None and _holds(usual, config))
        self._config = usual if is_ours else other
        if not found:
            return []
        with contextlib.suppress(CheckpointError):
            self._mend_latest(read_checkpoint(checkpoint, limits))
        return [*found, self._config, folder / TENSORBOARD, *filter(None, [settings.saved_settings(folder)])]

    def _mend_latest(self, checkpoint: Checkpoint) -> None:
        files = self._snapshots(checkpoint, "latest")
        if any(path.exists() and not _holds(path, data) for path, data in files.items()) and self._write(
            files
        ):
            log.warning("the latest snapshots were not all of update %d; they are now", checkpoint.updates)

    def _set_aside(self) -> None:
        try:
            earlier = _first_free(self.folder, "earlier")
            for path in filter(Path.exists, self._earlier):
                moved = earlier / path.relative_to(self.folder)
                moved.parent.mkdir(exist_ok=True)
                path.rename(moved)
        except OSError as error:
            raise SetupError(
                f"cannot move the earlier run in {self.folder} aside: {error.strerror}"
            ) from None
        log.warning(
            "the output folder held an earlier run, which is now in %s; --resume continues one", earlier
        )


def _begins_with(path: Path, data: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(data)) == data


def _holds(path: Path, data: bytes) -> bool:
    return _begins_with(path, data) and path.stat().st_size == len(data)


def _new_folder(base: Path, task: str) -> Path:
    name = re.sub(r"[^\w-]", "_", task)[:40] + time.strftime("_%Y-%m-%d_%H-%M-%S")
    try:
        return _first_free(base / "lakit-runs", name)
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
