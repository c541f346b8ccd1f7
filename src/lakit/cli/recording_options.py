"""Options of the commands that take their release from a game: record, replay, inspect and check-engine."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from lakit.cli.options import ReleaseType

F = TypeVar("F", bound=Callable[..., Any])

_MOST_SECONDS = 1e6


def release_option(name: str, destination: str, help: str) -> Callable[[F], F]:
    return click.option(name, destination, type=ReleaseType(), metavar=ReleaseType.name, help=help)


detected_engine_option = release_option(
    "--engine", "release", "The engine release, or a fork.  [default: as the game's config shows]"
)

strict_option = click.option("--strict", is_flag=True, help="A broken SHOULD fails too.")


def seconds_option(name: str, default: float | None, help: str) -> Callable[[F], F]:
    def check(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
        if value is not None and not 0 < value <= _MOST_SECONDS:  # click's FloatRange lets nan through
            raise click.BadParameter(f"{value:g} is not above 0 and at most {_MOST_SECONDS:.0f} seconds")
        return value

    return click.option(
        name, type=float, metavar="SECONDS", default=default, show_default=True, callback=check, help=help
    )
