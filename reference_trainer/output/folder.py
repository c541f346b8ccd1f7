"""The output folder. No name in it comes from a peer, and no file in it is ever half written."""

import contextlib
import itertools
import logging
import os
import re
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from lakit.reference_trainer.checkpoint import FILE_NAME, Checkpoint, build_checkpoint, portable_config
from lakit.reference_trainer.results import SetupError

log = logging.getLogger("lakit.train")

CONFIG, LOG, METRICS = "config.json", "train.log", "metrics.jsonl"
SNAPSHOTS, TENSORBOARD = "Snapshots", "TensorBoard"
_PARTIAL = ".lakit-partial"


class OutputFolder:
    def __init__(self, chosen: Path | None, base: Path | None, task: str) -> None:
        """`chosen` by the user; or else a new folder under the engine's `base`, or under the working one."""
        self._created = chosen is None or not os.path.lexists(chosen)
        self._failing: set[str] = set()
        try:
            self.folder = (chosen or _new_folder(base or Path(), task)).absolute()
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise SetupError(
                f"cannot write to the output folder {chosen or error.filename}: {error.strerror}"
            ) from None

    def begin(self, checkpoint: Checkpoint, *, continues: bool) -> None:
        """Unless the run `continues` the one in this folder, that one is moved out of its way."""
        for partial in [*self.folder.glob(f"*{_PARTIAL}"), *self.folder.glob(f"{SNAPSHOTS}/*{_PARTIAL}")]:
            with contextlib.suppress(OSError):
                partial.unlink()
        if not continues:
            self._set_aside()
        self._write({self.folder / CONFIG: portable_config(checkpoint.config)})

    def save(self, checkpoint: Checkpoint) -> bool:
        """The checkpoint and the `latest` snapshots. False if the checkpoint could not be written."""
        saved = self._write({self.folder / FILE_NAME: build_checkpoint(checkpoint)})
        if saved:
            self.save_snapshots(checkpoint, "latest")
        return saved

    def save_snapshots(self, checkpoint: Checkpoint, label: int | str) -> list[Path]:
        paths = [self.folder / SNAPSHOTS / f"{role}_{label}.bin" for role in checkpoint.config.roles]
        return paths if self._write(dict(zip(paths, checkpoint.snapshots, strict=True))) else []

    def remove_if_unused(self) -> None:
        if self._created:
            with contextlib.suppress(OSError):
                self.folder.rmdir()
                if self.folder.parent.name == "lakit-runs":
                    self.folder.parent.rmdir()

    def _write(self, files: Mapping[Path, bytes]) -> bool:
        """All are on the disk before the first replaces its predecessor, so a full disk changes nothing."""
        kind = next(iter(files)).suffix  # each kind of file warns once, until it can be written again
        partials = {path: path.with_name(f"{path.name}.{os.getpid()}{_PARTIAL}") for path in files}
        try:
            for path, data in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                with partials[path].open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            for path, partial in partials.items():
                _replace(partial, path)
        except OSError as error:
            if kind not in self._failing:
                log.warning("cannot write %s: %s; the last good one stays", path, error.strerror or error)
            self._failing.add(kind)
            return False
        finally:
            for partial in partials.values():
                with contextlib.suppress(OSError):
                    partial.unlink()
        self._failing.discard(kind)
        return True

    def _set_aside(self) -> None:
        names = [FILE_NAME, CONFIG, LOG, METRICS, SNAPSHOTS, TENSORBOARD]
        if not (found := [name for name in names if (self.folder / name).exists()]):
            return
        try:
            earlier = _first_free(self.folder, "earlier")
            for name in found:
                with contextlib.suppress(FileNotFoundError):
                    (self.folder / name).rename(earlier / name)
        except OSError as error:
            raise SetupError(
                f"cannot move the earlier run in {self.folder} aside: {error.strerror}"
            ) from None
        log.warning(
            "the output folder held an earlier run, which is now in %s; --resume continues one", earlier
        )


def _replace(partial: Path, path: Path) -> None:
    # Windows refuses while a virus scanner or a reader has the file open.
    for wait in (0.02, 0.1, 0.3):
        with contextlib.suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(wait)
    partial.replace(path)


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
