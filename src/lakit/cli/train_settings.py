"""The options of `lakit train`: those on its command line, in `--settings`, and of the run that is continued.

All become one list of `Given`, by the command's own list of options. A new option needs nothing here.
"""

import difflib
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from lakit.artifacts.runs import team_folders
from lakit.artifacts.settings import GAME_TABLE, WINDOWS_PATH_ADVICE, read_settings, saved_settings
from lakit.cli import BadInput
from lakit.cli.options import count_network_words
from lakit.cli.terminal import say
from lakit.codec.text import quoted
from lakit.transport.launch import ENGINE_OPTIONS

_NOT_IN_A_FILE = {"settings", "help", "h", "offline", "config", "networks"}
_NOT_SAVED = {"output", "resume", "continue", GAME_TABLE}
"""Left out of a run's settings.toml, so that the file repeats the run in a new folder."""
_READ_BY_THE_TRAINER = {GAME_TABLE, "preset", "normalize", "self-play", "init-from", "demonstrations"}
_NOT_FROM_A_FOLDER = {"learner", "engine", "game", "games", "allow", "allow-remote-mlflow"}
"""A run's folder may come from anyone, so it chooses no code and no peers."""


class _UserPath(click.Path):
    """Expands `~`, which neither a settings file nor Windows' shells do."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)  # noqa: PTH111 (never raises)


PATH = _UserPath(readable=False, path_type=Path)


class Given(NamedTuple):
    """One option, as it was typed."""

    name: str
    values: tuple[str, ...] = ()
    has_equals: bool = False

    def words(self) -> list[str]:
        if self.has_equals:
            return [f"{self.name}={self.values[0]}", *self.values[1:]]
        return [self.name, *self.values]


def options_of(context: click.Context) -> dict[str, click.Option]:
    options = (param for param in context.command.get_params(context) if isinstance(param, click.Option))
    return {name: option for option in options for name in option.opts}


def split_options(context: click.Context, words: Sequence[str]) -> tuple[list[Given], list[str]]:
    """lakit's options, and all from the first word that is none of them. That rest belongs to the engine."""
    options, rest = options_of(context), list(words)
    given: list[Given] = []
    while rest:
        name, equals, value = rest[0].partition("=")
        if name in options:
            rest[:1] = [value] if equals else []
        elif not name.startswith("-") and any(each.name == "--offline" for each in given):
            name = "--offline"  # there is no engine, so the other words are paths
        else:
            break
        count = _count_values(name, rest, has_equals=bool(equals), is_flag=options[name].is_flag)
        values, rest = tuple(rest[:count]), rest[count:]
        if name == "--demonstrations" and values:  # a click option takes a fixed number of words
            given += [Given(name, (path,), has_equals=True) for path in values]
        else:
            given.append(Given(name, values, bool(equals) and name != "--offline"))
    return given, rest


def _count_values(name: str, words: Sequence[str], *, has_equals: bool, is_flag: bool) -> int:
    """How many of the words after an option are its values."""
    if name == "--offline":
        return len(_until_an_option(words))
    if name == "--networks" or (name == "--init-from" and count_network_words(words) > 2):
        return count_network_words(words)
    if name == "--demonstrations" and not has_equals:
        more = _until_an_option(words[1:])
        # Where the engine's arguments follow directly, the paths end at a word that is no file or folder.
        if {"Socket", "SharedMemory", *ENGINE_OPTIONS} & set(words[1 : len(more) + 2]):
            more = list(itertools.takewhile(lambda word: os.path.lexists(word) or Path(word).suffix, more))
        return 1 + len(more)
    return 0 if is_flag and not has_equals else 1


def _until_an_option(words: Sequence[str]) -> list[str]:
    return list(itertools.takewhile(lambda word: not word.startswith("-"), words))


def with_settings(context: click.Context, given: list[Given]) -> list[str]:
    """The words for click: the continued run's options, those of `--settings`, and then the `given` ones.

    Where an option comes twice, the later one counts.
    """
    chosen = {}
    if files := _values(given, "--settings"):
        chosen = _read(path := PATH.convert(files[-1], None, context))
        given = [*_from_file(context, path, chosen), *given]
    if Given("--continue") in given and (outputs := _values(given, "--output")):
        folder = PATH.convert(outputs[-1], None, context)
        if path := next(filter(None, map(saved_settings, [folder, *team_folders(folder)])), None):
            saved = _read(path)
            if "game" in saved and not _values(given, "--game"):
                say("the run's games are not started, since a folder runs no command; give --game again")
            # A flag that is false makes no word, so it has to remove the run's here.
            turned_off = {name for name, value in chosen.items() if value is False}
            skipped = _READ_BY_THE_TRAINER | _NOT_FROM_A_FOLDER | turned_off
            given = [*_from_file(context, path, {k: v for k, v in saved.items() if k not in skipped}), *given]
    context.meta[__name__] = given
    return [word for option in map(_with_one_init_from, given) for word in option.words()]


def resolved_options(context: click.Context) -> dict[str, object]:
    """Every option that has a value, as a settings file holds it."""
    resolved: dict[str, object] = {}
    for name, option in _file_options(context).items():
        if name in _NOT_SAVED:
            continue
        value = context.params[str(option.name)]
        if isinstance(value, bool | int | float):
            resolved[name] = value
        elif isinstance(value, Path):
            resolved[name] = os.path.abspath(value)  # noqa: PTH100
        elif typed := _values(context.meta[__name__], f"--{name}"):
            resolved[name] = typed if option.multiple else typed[-1]
    return resolved


def _values(given: Sequence[Given], name: str) -> list[str]:
    return [value for option in given if option.name == name for value in option.values]


def _with_one_init_from(option: Given) -> Given:
    """Joins the networks' files after `--init-from` into one search path, which a settings file can hold."""
    if option.name != "--init-from" or len(option.values) < 2:
        return option
    files = (str(Path(file).absolute()) for file in option.values if file != "-")
    return option._replace(values=(os.pathsep.join(files),))


def _file_options(context: click.Context) -> dict[str, click.Option]:
    """By their keys in a settings file."""
    options = {name.lstrip("-"): option for name, option in options_of(context).items()}
    return {key: option for key, option in options.items() if key not in _NOT_IN_A_FILE}


def _read(path: Path) -> dict[str, Any]:
    return {key.replace("_", "-"): value for key, value in read_settings(path).items()}


def _from_file(context: click.Context, path: Path, document: Mapping[str, Any]) -> Iterator[Given]:
    options = _file_options(context)
    for name, value in document.items():
        if not (option := options.get(name)):
            raise BadInput(f"{path}: there is no option {quoted(name)}; {_hint(name, list(options))}")
        if option.is_flag:
            if not isinstance(value, bool):
                raise BadInput(f"{path}: {name} is {quoted(value)}, but must be true or false")
            if value:
                yield Given(f"--{name}")
            continue
        for text in _texts(path, name, option, value):
            try:
                option.type.convert(text, option, context)
            except click.BadParameter as error:
                raise BadInput(f"{path}: {name}: {error.message}") from None
            yield Given(f"--{name}", (text,), has_equals=True)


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
