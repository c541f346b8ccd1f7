"""The module in an Unreal project."""

import ast
import itertools
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from lakit.codec.errors import InputError
from lakit.files import FileError, read_file, write_files
from lakit.reference_trainer.dropin.lakit_trainer import FORMAT

MODULE = "lakit_trainer"
_LARGEST_MODULE = 1 << 20


class InstallError(InputError):
    """The project or its module cannot be used."""


@dataclass(frozen=True)
class Installation:
    python: str
    options: tuple[str, ...] = ()


def module_path(project: Path) -> Path:
    """Where the module goes. `project` is a .uproject file or its folder."""
    folder = project.parent if project.suffix.lower() == ".uproject" and project.is_file() else project
    if not folder.is_dir() or not any(file.suffix.lower() == ".uproject" for file in folder.iterdir()):
        raise InstallError(
            f"{project} is not an Unreal project; give its .uproject file, or the folder that has it"
        )
    return folder.absolute() / "Content" / "Python" / f"{MODULE}.py"


def install(path: Path, installation: Installation) -> Path | None:
    """Write the module. Returns where an earlier, different one is kept."""
    template = (resources.files(__package__) / f"{MODULE}.py").read_text(encoding="utf-8")
    before, between, after = template.replace('PYTHON = ""', "\0").replace("] = []", "\0").split("\0")
    text = (
        f"{before}PYTHON = {installation.python!r}{between}] = {list(installation.options)!r}{after}".encode()
    )
    try:
        earlier = read_file(path, _LARGEST_MODULE) if path.exists() else None
        if earlier is None or earlier == text:
            write_files({} if earlier else {path: text})
            return None
        backup = next(p for n in itertools.count(1) if not (p := path.with_suffix(f".py.old{n}")).exists())
        write_files({backup: earlier, path: text})
    except FileError as error:
        raise InstallError(str(error)) from None
    return backup


def read_installation(path: Path) -> Installation:
    """The module's two values, without running it."""
    values = {}
    try:
        for statement in ast.parse(read_file(path, _LARGEST_MODULE)).body:
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
                if isinstance(target, ast.Name) and target.id in ("FORMAT", "PYTHON", "OPTIONS"):
                    values[target.id] = ast.literal_eval(statement.value)
    except FileError as error:
        raise InstallError(str(error)) from None
    except (SyntaxError, ValueError, TypeError) as error:
        raise InstallError(f"{path} has a mistake in it: {error}") from None
    python, options = values.get("PYTHON"), values.get("OPTIONS")
    if values.get("FORMAT") != FORMAT:
        raise InstallError(f"{path} is not a module of format {FORMAT}, which this lakit writes")
    if not (
        isinstance(python, str) and isinstance(options, list) and all(isinstance(o, str) for o in options)
    ):
        raise InstallError(f"in {path}, PYTHON must be a string and OPTIONS a list of strings")
    return Installation(python, tuple(options))
