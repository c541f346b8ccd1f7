"""The flags and ids that users have typed into scripts."""

import click

from lakit import cli
from lakit.conformance import pytest_plugin
from lakit.conformance.cases.check import all_cases
from lakit.conformance.engine_check import cases as engine_cases
from lakit.spec import requirements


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
        "cases": [case.id for case in all_cases()],
        "engine cases": [case.id for case in engine_cases.CASES],
    }
