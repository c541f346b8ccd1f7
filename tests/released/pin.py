"""Writes the pin of a release: `PYTHONPATH=<that release>/src python -m tests.released.pin`.

Run it for a new release only. A change that fails against the pin needs an alias, never a new pin.
"""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import sys
import tempfile
import typing
from pathlib import Path

import click

import lakit
from lakit import cli
from lakit.conformance import cases, engine_check, pytest_plugin
from lakit.spec import golden, requirements
from tests.released.outputs import OUTPUTS, SAMPLES

HERE = Path(__file__).parent


def public_modules():
    packages = [found.name for found in pkgutil.walk_packages(lakit.__path__, "lakit.") if found.ispkg]
    modules = map(importlib.import_module, [*packages, pytest_plugin.__name__])
    return [module for module in modules if hasattr(module, "__all__")]


def defined_in(module):
    own = [
        name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
    ]
    return [name for name in own if not name.startswith("_")]


def arguments(function, *, method=False):
    """`(a, b=, *, c=)`, where `=` marks an optional argument. Empty for what has no signature of ours."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[method:]
    except (TypeError, ValueError):
        return ""
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...) for p in parameters
    ]
    # `lakit.aliases.arguments.renamed` lets these go by their released names too.
    renamed = getattr(function.__init__ if inspect.isclass(function) else function, "renamed", {})
    released = {new: old for old, new in renamed.items()}
    bare = [p.replace(name=released.get(p.name, p.name)) for p in bare]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def is_method(owner, name):
    return inspect.isfunction(inspect.getattr_static(owner, name, None))


def members(owner):
    if issubclass(owner, enum.Enum):
        yield from owner.__members__
    ours = [base for base in owner.__mro__ if base.__module__.startswith("lakit")]
    fields = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    names = dict.fromkeys([*fields, *(name for base in ours for name in vars(base))])
    for name in names:
        if not name.startswith("_") and name not in getattr(owner, "__members__", ()):
            value = getattr(owner, name, None)
            routine = inspect.isroutine(value) and callable(value) and name not in fields
            yield name + (arguments(value, method=is_method(owner, name)) if routine else "")


def names(module, exported):
    for name in exported:
        value = getattr(module, name)
        if inspect.ismodule(value) and not hasattr(value, "__all__"):
            yield name
            yield from (f"{name}.{line}" for line in names(value, defined_in(value)))
        elif inspect.isclass(value):
            made = (
                "" if issubclass(value, enum.Enum) or typing.Protocol in value.__bases__ else arguments(value)
            )
            yield "; ".join([name + made, *members(value)])
        else:
            yield name + (arguments(value) if inspect.isfunction(value) else "")


def commands(group=cli.lakit, path="lakit"):
    """Every command, by the words that call it."""
    yield path, group
    for name in group.list_commands(None) if isinstance(group, click.Group) else ():
        yield from commands(group.get_command(None, name), f"{path} {name}")


def flags(command):
    """`--flag`, `--option=`, `--repeatable=...`, and `--option=choice` for each choice."""
    for option in command.params:
        for spelling in (*option.opts, *option.secondary_opts) if isinstance(option, click.Option) else ():
            yield spelling if option.is_flag else f"{spelling}="
            if option.multiple:
                yield f"{spelling}=..."
            yield from (f"{spelling}={choice}" for choice in getattr(option.type, "choices", ()))


def words():
    """The words that users have typed into scripts, by kind."""
    options = []

    class Parser:
        def getgroup(self, *_):
            return self

        def addoption(self, *spellings, **_):
            options.extend(spellings)

    pytest_plugin.pytest_addoption(Parser())
    return {
        **{path: list(flags(command)) for path, command in commands()},
        "pytest": options,
        "requirements": list(requirements()),
        "cases": [case.id for case in cases.all_cases()],
        "engine cases": [case.id for case in engine_check.all_cases()],
    }


def main():
    exported = {module: module.__all__ for module in public_modules()} | {golden: defined_in(golden)}
    lines = [
        line for module in exported for line in (f"[{module.__name__}]", *names(module, exported[module]), "")
    ]
    (HERE / "names.txt").write_text("\n".join(lines), encoding="utf-8")
    lines = [f"{kind}: {' '.join(found)}".strip() + "\n" for kind, found in words().items()]
    (HERE / "words.txt").write_text("".join(lines), encoding="utf-8")
    for name, write in OUTPUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            (SAMPLES / name).write_text(write(Path(folder)).replace(sys.executable, "python"), "utf-8")


if __name__ == "__main__":
    main()
