"""Where a project, a `Configs` folder or a run's output has its configs and logs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lakit.artifacts.archive import FILE_NAME
from lakit.codec import Limits
from lakit.codec.releases import UE_5_8
from lakit.files import read_file

_DEEPEST = 4
"""Enough for Intermediate/LearningAgents/Training0/lakit-runs/NAME, and a wrong folder is soon done with."""
_DATA, _TRAINER, _MODEL = (Path(UE_5_8.config.export_files[part]) for part in ("data", "trainer", "model"))


def is_project(folder: Path) -> bool:
    return any(file.suffix.lower() == ".uproject" for file in folder.iterdir())


def configs_in(folder: Path, limits: Limits) -> list[list[Path]]:
    """The files of each config, the newest config first. A run's folder has one: that of its checkpoint."""
    roots = [folder / "Intermediate" / "LearningAgents", folder / "lakit-runs"]
    found = [files for root in (roots if is_project(folder) else [folder]) for files in _walk(root, limits)]
    return sorted(found, key=lambda files: _age(files[0]), reverse=True)


def logs_in(folder: Path) -> list[Path]:
    """The newest first."""
    logs = (folder / "Saved" / "Logs" if is_project(folder) else folder).glob("*.log")
    return sorted(filter(Path.is_file, logs), key=_age, reverse=True)


def _walk(root: Path, limits: Limits) -> Iterator[list[Path]]:
    for place, inner, names in os.walk(root):
        folder = Path(place)
        if FILE_NAME in names or len(folder.relative_to(root).parts) >= _DEEPEST:
            inner.clear()
        if FILE_NAME in names:
            yield [folder / FILE_NAME]
        elif _DATA.name in names:
            others = [folder / _TRAINER.name, folder / _MODEL.name]
            if folder.name == _DATA.parent.name:
                others += [folder.parent / _TRAINER, folder.parent / _MODEL]
            yield [folder / _DATA.name, *filter(Path.is_file, others)]
        else:
            files = (folder / name for name in names if name.lower().endswith(".json"))
            yield from ([file] for file in files if is_config_file(file, limits))


def is_config_file(file: Path, limits: Limits) -> bool:
    """Even a broken one. An exported protocol names the same keys, under `config_keys`."""
    if not file.is_file() or file.stat().st_size > limits.config_bytes:
        return False
    text = read_file(file, limits.config_bytes).replace(b"\0", b"")  # which also reads UTF-16
    return b'"Networks"' in text and b'"ReplayBuffers"' in text and b'"config_keys"' not in text


def _age(file: Path) -> tuple[float, str]:
    """Among files of one time, as after unpacking, Training10 is newer than Training9."""
    return file.stat().st_mtime, re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))
