"""The `--limit` option, which every command that reads a peer or a file has."""

import dataclasses
import re

import click

from lakit.codec import Limits

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_NAMES = {field.name.removesuffix("_bytes"): field.name for field in dataclasses.fields(Limits)}


def _limits(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Limits:
    changes = {}
    for text in texts:
        match = re.fullmatch(r"(\w+)=(\d{1,15})\s*([KMG]?)(?:i?B)?", text, re.IGNORECASE)
        if not match or match[1] not in _NAMES:
            raise click.BadParameter(f"{text!r} is not NAME=SIZE, with NAME one of {', '.join(_NAMES)}")
        changes[_NAMES[match[1]]] = int(match[2]) * _UNITS[match[3].upper()]
    return Limits(**changes)


limits_option = click.option(
    "--limit",
    "limits",
    metavar="NAME=SIZE",
    multiple=True,
    callback=_limits,
    help="Change a limit on input: config=16M, snapshot=1G, buffer=8G or nesting=100. Repeatable.",
)
