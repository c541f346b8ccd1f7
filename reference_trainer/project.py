"""An Unreal project: finding its engine, writing lakit's module into it, and reading that back."""

import ast
import contextlib
import itertools
import json
import re
import warnings
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from lakit.codec import RELEASES, Release
from lakit.codec.errors import InputError
from lakit.codec.text import quoted
from lakit.files import read_file, write_files
from lakit.reference_trainer.lakit_trainer import FORMAT

MODULE = "lakit_trainer"
_LARGEST_FILE = 1 << 20
_VALUES = ("FORMAT", "PYTHON", "OPTIONS")
_EXAMPLES = {"PYTHON": '"C:/Envs/lakit/Scripts/python.exe"', "OPTIONS": '["--keep", "3"]'}
_PATH_ADVICE = "write a Windows path with forward slashes"


class InstallError(InputError):
    """The project or its module cannot be used."""


@dataclass(frozen=True)
class Installation:
    """The module's PYTHON and OPTIONS."""

    python: str
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Engine:
    """The engine's Python, release and train.py. Each is None if the project does not reveal it."""

    python: Path | None
    release: Release | None
    script: Path | None


def module_path(project: Path) -> Path:
    """Where the module goes. `project` is a .uproject file or its folder."""
    folder = project.parent if project.suffix.lower() == ".uproject" and project.is_file() else project
    if not folder.is_dir() or not any(file.suffix.lower() == ".uproject" for file in folder.iterdir()):
        raise InstallError(
            f"{project} is not an Unreal project; give its .uproject file, or the folder that has it"
        )
    return folder.absolute() / "Content" / "Python" / f"{MODULE}.py"


def install(path: Path, installation: Installation) -> Path | None:
    """Write the module. If it replaces a different file, return the path of that file's backup."""
    template = (resources.files(__package__) / f"{MODULE}.py").read_text(encoding="utf-8")
    before, between, after = template.replace('PYTHON = ""', "\0").replace("] = []", "\0").split("\0")
    text = f"{before}PYTHON = {installation.python!r}{between}] = {list(installation.options)!r}{after}"
    if not path.exists():
        write_files({path: text.encode()})
        return None
    earlier = read_file(path, _LARGEST_FILE)
    if earlier.splitlines() == text.encode().splitlines():  # source control may have changed the line ends
        return None
    backup = next(p for n in itertools.count(1) if not (p := path.with_suffix(f".py.old{n}")).exists())
    write_files({backup: earlier, path: text.encode()})
    return backup


def read_installation(path: Path) -> Installation | None:
    """Read the module without running it. None if the file is missing, or has neither of the two values.

    Raises InstallError, naming the line, wherever running the module could give other values.
    """
    source = read_file(path, _LARGEST_FILE) if path.exists() else b""
    if b"\0" in source:
        raise InstallError(f"{path} is not in UTF-8, so Python cannot import it")
    if not re.search(b"PYTHON|OPTIONS", source):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # of "C:\Games", which works although \G is no escape
            statements = ast.parse(source).body
    except SyntaxError as error:
        hint = f"; {_PATH_ADVICE}" if "escape" in error.msg else ""
        raise InstallError(f"{path}, line {error.lineno}: {error.msg}{hint}") from None
    values = {}
    for statement in statements:
        if name := _value_touched_by(statement):
            try:
                values[name] = _plain_value(name, statement)
            except InstallError as error:
                raise InstallError(f"{path}, line {statement.lineno}: {error}") from None
    if missing := [name for name in _VALUES if name not in values]:
        raise InstallError(f"{path} does not set {missing[0]}")
    if values["FORMAT"] != FORMAT:
        raise InstallError(f"{path} is not a module of format {FORMAT}, which this lakit writes")
    return Installation(values["PYTHON"], tuple(values["OPTIONS"]))


def _value_touched_by(statement: ast.stmt) -> str | None:
    """Which of the module's values a top-level statement sets or uses. Functions only read them."""
    if isinstance(statement, ast.FunctionDef):
        return None
    names = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
    return next((name for name in names if name in _VALUES), None)


def _plain_value(name: str, statement: ast.stmt) -> Any:
    """The literal that a statement assigns to `name`."""
    value = None
    if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        target = statement.targets[-1] if isinstance(statement, ast.Assign) else statement.target
        with contextlib.suppress(ValueError, TypeError):
            value = ast.literal_eval(statement.value) if isinstance(target, ast.Name) else None
    if name == "FORMAT":
        return value
    texts = value if name == "OPTIONS" else [value]
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise InstallError(f"{name} must be written out, as in {name} = {_EXAMPLES[name]}")
    for text in texts:
        if re.search(r"[\x00-\x1f]", text):  # as in "C:\runs\test"
            raise InstallError(f"a backslash in {quoted(text)} made a control character; {_PATH_ADVICE}")
    return value


def find_engine(project: Path) -> Engine:
    """The engine's Python is a virtual environment, whose `home` lies inside the engine's folder."""
    venv = project / "Intermediate" / "PipInstall"
    python = next((p for p in (venv / "Scripts/python.exe", venv / "bin/python3") if p.exists()), None)
    names = [_json_object(file).get("EngineAssociation") for file in project.glob("*.uproject")]
    scripts: list[Path] = []
    with contextlib.suppress(OSError):
        text = read_file(venv / "pyvenv.cfg", _LARGEST_FILE).decode(errors="replace")
        home = re.search(r"^home\s*=\s*(.*\S)", text, re.MULTILINE)
        for folder in Path(home[1]).parents if home else ():
            if folder.name == "Engine":
                build = _json_object(folder / "Build" / "Build.version")
                names.insert(0, f"{build.get('MajorVersion')}.{build.get('MinorVersion')}")
                for plugin in ("LearningCore", "LearningAgents"):
                    scripts += folder.glob(f"Plugins/*/{plugin}/Content/Python/train.py")
    release = next((RELEASES[name] for name in map(str, names) if name in RELEASES), None)
    return Engine(python, release, next(iter(scripts), None))


def _json_object(path: Path) -> dict[str, object]:
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(read_file(path, _LARGEST_FILE)))
    return {}
