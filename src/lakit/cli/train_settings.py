"""`--settings`, and the options that `--continue` takes from its run.

Both become words of the command line, by the command's own list of options. A new option needs nothing here.
"""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from lakit.artifacts.runs import team_folders
from lakit.artifacts.settings import GAME_TABLE, WINDOWS_PATH_ADVICE, read_settings, saved_settings
from lakit.cli import BadInput
from lakit.cli.terminal import say
from lakit.codec.text import quoted

_NOT_IN_A_FILE = {"settings", "help", "offline", "config", "networks"}
_NOT_SAVED = {"output", "resume", "continue", GAME_TABLE}
"""Left out of a run's settings.toml, so that the file repeats the run in a new folder."""
_NOT_CONTINUED = {
    GAME_TABLE,
    "preset",
    "normalize",
    "self-play",
    "init-from",
    "demonstrations",
    "learner",
    "engine",
    "game",
    "games",
    "allow",
    "allow-remote-mlflow",
}
"""The trainer itself reads the first five. A folder may come from anyone, so it chooses no code or peers."""


class _UserPath(click.Path):
    """Expands `~`, which neither a settings file nor Windows' shells do."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)  # noqa: PTH111 (never raises)


PATH = _UserPath(readable=False, path_type=Path)


def with_settings(context: click.Context, words: list[str]) -> list[str]:
    """Put the options from `--settings`, and before those the continued run's, in front of `words`.

    Where an option is given twice, the later one counts.
    """
    given, chosen = _parsed(context, words), {}
    if path := given.get("settings"):
        path = Path(os.path.expanduser(path))  # noqa: PTH111
        chosen = _read(path)
        words = [*_words(context, path, chosen), *words]
        given = _parsed(context, words)
    if given.get("continue") and given.get("output"):
        folder = PATH.convert(given["output"], None, context)
        if path := next(filter(None, map(saved_settings, [folder, *team_folders(folder)])), None):
            # A flag that is false makes no word, so it has to remove the run's here.
            skipped = _NOT_CONTINUED | {name for name, value in chosen.items() if value is False}
            saved = {name: value for name, value in _read(path).items() if name not in skipped}
            words = [*_words(context, path, saved), *words]
            if "game" in _read(path) and "game" not in given:
                say("the run's games are not started, since a folder runs no command; give --game again")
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
        elif isinstance(value, Path):
            resolved[name] = os.path.abspath(value)  # noqa: PTH100
        elif typed:
            resolved[name] = typed
    return resolved


def _options(context: click.Context) -> dict[str, click.Option]:
    options = (param for param in context.command.get_params(context) if isinstance(param, click.Option))
    return {max(option.opts, key=len).removeprefix("--"): option for option in options}


def _parsed(context: click.Context, words: list[str]) -> dict[str, Any]:
    """The value of each option that is among `words`, as it was typed."""
    values = context.command.make_parser(context).parse_args(list(words))[0]
    found = {name: values.get(str(option.name)) for name, option in _options(context).items()}
    return {name: value for name, value in found.items() if isinstance(value, str | list | bool)}


def _read(path: Path) -> dict[str, Any]:
    return {key.replace("_", "-"): value for key, value in read_settings(path).items()}


def _words(context: click.Context, path: Path, document: Mapping[str, Any]) -> Iterator[str]:
    options = {name: option for name, option in _options(context).items() if name not in _NOT_IN_A_FILE}
    for name, value in document.items():
        if not (option := options.get(name)):
            raise BadInput(f"{path}: there is no option {quoted(name)}; {_hint(name, list(options))}")
        if option.is_flag:
            if not isinstance(value, bool):
                raise BadInput(f"{path}: {name} is {quoted(value)}, but must be true or false")
            if value:
                yield f"--{name}"
            continue
        for text in _texts(path, name, option, value):
            try:
                option.type.convert(text, option, context)
            except click.BadParameter as error:
                raise BadInput(f"{path}: {name}: {error.message}") from None
            yield f"--{name}={text}"


def _hint(name: str, known: list[str]) -> str:
    if near := difflib.get_close_matches(name, known, 1):
        return f"did you mean {near[0]}?"
    if name[:1].isupper():
        return f"the game's settings go under [{GAME_TABLE}]"
    return f"there are {', '.join(known)}"


def _texts(path: Path, name: str, option: click.Option, value: object) -> list[str]:
    """An option's value in a file, as it would be typed. A relative path starts at the file's folder."""

    def text(entry: object) -> str:
        if isinstance(entry, dict | list):
            raise BadInput(f"{path}: {name} has {quoted(entry)} where one value belongs")
        if re.search(r"[\x00-\x1f\x7f]", str(entry)):  # such as the \r and \t of "C:\runs\test"
            raise BadInput(
                f"{path}: {name} has a control character in {quoted(entry)}; {WINDOWS_PATH_ADVICE}"
            )
        return str(entry).lower() if isinstance(entry, bool) else str(entry)

    if option.multiple and isinstance(value, dict):
        return [f"{key}={text(entry)}" for key, entry in value.items()]
    texts = list(map(text, value if option.multiple and isinstance(value, list) else [value]))
    if option.type is PATH:
        return [str(path.parent / os.path.expanduser(entry)) for entry in texts]  # noqa: PTH111
    return texts
