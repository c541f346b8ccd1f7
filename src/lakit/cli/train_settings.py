"""`--settings`, and the options that `--continue` takes from its run.

Both become words of the command line, by the command's own list of options. A new option needs nothing here.
"""

import difflib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from lakit.artifacts.settings import GAME_TABLE, read_settings, saved_settings
from lakit.cli.exits import BadInput
from lakit.codec.text import quoted

_NOT_IN_A_FILE = {"settings", "help", "offline", "config", "networks"}
_NOT_SAVED = {"output", "resume", "continue", GAME_TABLE}
"""A copy of the file makes the same run again, and not in the same place."""
_NOT_CONTINUED = {GAME_TABLE, "preset", "init-from", "learner", "engine", "allow", "allow-remote-mlflow"}
"""The checkpoint has the first three. A folder may come from anyone, and chooses neither code nor peers."""


def with_settings(context: click.Context, words: list[str]) -> list[str]:
    """The same command line, after the options that its files stand for. Of two, the later one counts."""
    given = _parsed(context, words)
    if path := given.get("settings"):
        words = [*_words(context, Path(path), read_settings(Path(path))), *words]
        given = _parsed(context, words)
    if given.get("continue") and given.get("output") and (path := saved_settings(Path(given["output"]))):
        saved = {name: value for name, value in read_settings(path).items() if name not in _NOT_CONTINUED}
        words = [*_words(context, path, saved), *words]
    context.meta[__name__] = _parsed(context, words)
    return words


def resolved_options(context: click.Context) -> dict[str, object]:
    """Every option that has a value, as a settings file holds it."""
    resolved: dict[str, object] = {}
    for name, option in _options(context).items():
        value, typed = context.params.get(str(option.name)), context.meta[__name__].get(name)
        if name in _NOT_IN_A_FILE | _NOT_SAVED:
            continue
        if isinstance(value, bool | int | float):
            resolved[name] = value
        elif typed:
            resolved[name] = os.path.abspath(typed) if _is_path(option) else typed  # noqa: PTH100
    return resolved


def _options(context: click.Context) -> dict[str, click.Option]:
    options = (param for param in context.command.get_params(context) if isinstance(param, click.Option))
    return {max(option.opts, key=len).removeprefix("--"): option for option in options}


def _parsed(context: click.Context, words: list[str]) -> dict[str, Any]:
    """As typed, by each option's name."""
    values = context.command.make_parser(context).parse_args(list(words))[0]
    found = {name: values.get(str(option.name)) for name, option in _options(context).items()}
    return {name: value for name, value in found.items() if isinstance(value, str | list | bool)}


def _is_path(option: click.Option) -> bool:
    return isinstance(option.type, click.Path)


def _words(context: click.Context, path: Path, document: Mapping[str, Any]) -> Iterator[str]:
    options = {name: option for name, option in _options(context).items() if name not in _NOT_IN_A_FILE}
    for key, value in document.items():
        if not (option := options.get(name := key.replace("_", "-"))):
            near = difflib.get_close_matches(name, options, 1)
            hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(options)}"
            hint = f"the game's settings go under [{GAME_TABLE}]" if key[:1].isupper() and not near else hint
            raise BadInput(f"{path}: there is no option {quoted(key)}; {hint}")
        if option.is_flag:
            if not isinstance(value, bool):
                raise BadInput(f"{path}: {name} is {quoted(value)}, but must be true or false")
            yield from [f"--{name}"] * value
            continue
        for text in _texts(path, name, option, value):
            try:
                option.type.convert(text, option, context)
            except click.BadParameter as error:
                raise BadInput(f"{path}: {name}: {error.message}") from None
            yield f"--{name}={text}"


def _texts(path: Path, name: str, option: click.Option, value: object) -> list[str]:
    def text(entry: object) -> str:
        if isinstance(entry, dict | list):
            raise BadInput(f"{path}: {name} has {quoted(entry)} where one value belongs")
        return str(entry).lower() if isinstance(entry, bool) else str(entry)

    if option.multiple and isinstance(value, dict):
        return [f"{key}={text(entry)}" for key, entry in value.items()]
    if option.multiple and isinstance(value, list):
        return list(map(text, value))
    return [str(path.parent / text(value)) if _is_path(option) else text(value)]
