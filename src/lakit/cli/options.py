"""Options that several commands share."""

import sys
from pathlib import Path

import click

from lakit.codec import Method, Release, find_release


class ReleaseType(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    name = "5.5|5.6|5.7|5.8|module:NAME"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> Release:
        if isinstance(value, Release):
            return value
        if ":" in str(value) and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))  # `python -m lakit` finds a module here, so `lakit` should too
        try:
            return find_release(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _assignments(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in (text.partition("=") for text in texts)}


engine_option = click.option(
    "--engine",
    "release",
    type=ReleaseType(),
    metavar=ReleaseType.name,
    default="5.7",
    show_default=True,
    help="The engine release, or a fork.",
)

method_option = click.option(
    "--method",
    type=click.Choice(["ppo", "cloning"]),
    default="ppo",
    show_default=True,
    callback=lambda _context, _parameter, name: Method[name.upper()],
    help="The training method.",
)

set_option = click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_assignments,
    help="Change a setting of the config, such as PolicyWindow=1. Repeatable.",
)
