"""Options that several commands share."""

import dataclasses
import itertools
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from lakit.codec import Limits, Method, Release
from lakit.codec.forks import find_release
from lakit.codec.releases import DEFAULT_RELEASE, default_release
from lakit.codec.words import METHODS

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_MOST_SECONDS = 1e6
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_LIMITS = {field.name.removesuffix("_bytes"): field.name for field in dataclasses.fields(Limits)}


class GroupedCommand(click.Command):
    """A command whose --help lists its options under the headings that `heading` gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_four_networks(args))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                groups.setdefault(getattr(param, "heading", "Other options"), []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


def heading(title: str) -> Callable[[F], F]:
    """Put the options that are written below this decorator, up to the next `heading`, under a title."""

    def decorate(function: F) -> F:
        for param in function.__click_params__:  # type: ignore[attr-defined]
            vars(param).setdefault("heading", title)
        return function

    return decorate


def look_in_working_folder(name: str) -> None:
    """If `name` is a `module:NAME`, let its module be found in the working folder, as `python -m` does."""
    if ":" in name and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


class ReleaseType(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    name = "5.5|5.6|5.7|5.8|module:NAME"

    def convert(
        self, value: object, param: click.Parameter | None = None, ctx: click.Context | None = None
    ) -> Release:
        if isinstance(value, Release):
            return value
        look_in_working_folder(str(value))
        try:
            release = find_release(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if ctx and (problem := release.why_not(ctx.params.get("method", Method.PPO))):
            self.fail(problem, param, ctx)
        return release


def release_option(name: str, destination: str, help: str, **more: Any) -> Callable[[F], F]:
    return click.option(name, destination, type=ReleaseType(), metavar=ReleaseType.name, help=help, **more)


def config_option(purpose: str) -> Callable[[F], F]:
    return click.option(
        "--config",
        "config_files",
        type=Path,
        metavar="PATH",
        multiple=True,
        help=f"{purpose}: its file, a project, a Configs folder, a run's output, a recording or an editor's "
        "log. Repeat it for one that is in several files.",
    )


networks_option = click.option(
    "--networks",
    "network_files",
    type=Path,
    nargs=4,
    metavar="PATH...",
    help="The first networks: their three or four files (snapshots, bare models or .uasset files), or a "
    "folder of snapshots, a run or a checkpoint.",
)


def count_network_words(words: Sequence[str]) -> int:
    """How many of the words after an option name its networks. `-` stands for no critic."""

    def is_network(word: str) -> bool:
        path = Path(word)
        is_file = os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112 (they never raise)
        return (
            word == "-" or path.suffix.lower() in (".bin", ".uasset") or (is_file and path.suffix != ".zip")
        )

    return max(1, len(list(itertools.takewhile(is_network, words[:4]))))


def with_four_networks(words: list[str]) -> list[str]:
    """Fills up the paths after `--networks` with `-`, since a click option takes a fixed number of words."""
    own = words[: words.index("--")] if "--" in words else words
    for place, word in enumerate(own):
        if word.startswith("--networks="):
            return with_four_networks([*words[:place], *word.split("=", 1), *words[place + 1 :]])
    if "--networks" not in own[:-1]:
        return words
    start = own.index("--networks") + 1
    count = count_network_words(own[start:])
    return [*words[: start + count], *"-" * (4 - count), *with_four_networks(words[start + count :])]


def if_given(name: str, value: T) -> T | None:
    """`value` if the user typed the option, and else None, so that a default cannot override a config."""
    source = click.get_current_context().get_parameter_source(name)
    return value if source is ParameterSource.COMMANDLINE else None


def number_option(
    *names: str, fits: Callable[[float], bool], wanted: str, default: float | None, **more: Any
) -> Callable[[F], F]:
    def check(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
        if value is not None and not fits(value):  # click's FloatRange lets nan through
            raise click.BadParameter(f"{value:g} is not {wanted}")
        return value

    return click.option(*names, type=float, default=default, show_default=True, callback=check, **more)


def seconds_option(name: str, default: float | None, help: str) -> Callable[[F], F]:
    return number_option(
        name,
        fits=lambda seconds: 0 < seconds <= _MOST_SECONDS,
        wanted=f"above 0 and at most {_MOST_SECONDS:.0f} seconds",
        default=default,
        metavar="SECONDS",
        help=help,
    )


def _assignments(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in (text.partition("=") for text in texts)}


def _limits(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Limits:
    changes = {}
    for text in texts:
        match = re.fullmatch(r"(\w+)=(\d{1,15})\s*([KMG]?)(?:i?B)?", text, re.IGNORECASE)
        if not match or match[1] not in _LIMITS:
            raise click.BadParameter(f"{text!r} is not NAME=SIZE, with NAME one of {', '.join(_LIMITS)}")
        changes[_LIMITS[match[1]]] = int(match[2]) * _UNITS[match[3].upper()]
    return Limits(**changes)


engine_option = release_option(
    "--engine", "release", "The engine release, or a fork.", default=DEFAULT_RELEASE.name, show_default=True
)

detected_engine_option = release_option(
    "--engine", "release", "The engine release, or a fork.  [default: as the game's config shows]"
)


def _method(context: click.Context, parameter: click.Parameter, name: str) -> Method:
    """If the default release lacks this method, make the default of --engine a release that has it."""
    if (release := default_release(METHODS[name])) is not DEFAULT_RELEASE:
        context.default_map = {**(context.default_map or {}), "release": release.name, "engine": release.name}
    return METHODS[name]


method_option = click.option(
    "--method",
    type=click.Choice(list(METHODS)),
    default="ppo",
    show_default=True,
    is_eager=True,
    callback=_method,
    help="The training method. With flow, the engine is 5.8.",
)

set_option = click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_assignments,
    help="Change a setting of the config, such as PolicyWindow=1. Repeatable.",
)

limits_option = click.option(
    "--limit",
    "limits",
    metavar="NAME=SIZE",
    multiple=True,
    callback=_limits,
    help="Change a limit on input: config=16M, snapshot=1G, buffer=8G or nesting=100. Repeatable.",
)

strict_option = click.option("--strict", is_flag=True, help="A broken SHOULD fails too.")

only_option = click.option(
    "--only", metavar="GLOB", multiple=True, help="Run only the cases whose id matches. Repeatable."
)

skip_option = click.option(
    "--skip", metavar="GLOB", multiple=True, help="Leave out the cases that match. Repeatable."
)
