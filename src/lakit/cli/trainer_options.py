"""What the commands that talk to a trainer share: the options that name it, and showing how it fared."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lakit.cli.options import GroupedCommand, number_option
from lakit.cli.terminal import show_trainer_output
from lakit.codec import Transport
from lakit.conformance.judge.findings import verdict_on
from lakit.conformance.options import MOST_TIMEOUT_SCALE
from lakit.conformance.probe.base import Outcome
from lakit.conformance.reports.results import BaseCase, Result
from lakit.conformance.reports.terminal import Terminal
from lakit.conformance.target import default_target, named_target
from lakit.processes.command import find_program
from lakit.processes.registry import end_everything

Callback = Callable[..., Any]

_NAMING = ("connect", "trainer_path", "trainer_module", "controls_guid", "config_path")
TRAINER_NAMING = ("trainer", *_NAMING)
"""The parameters with which a user names a trainer."""


class VerdictCommand(GroupedCommand):
    """A command that passes or fails a trainer, and so must not judge lakit's own by mistake."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args.count("--") == 1 and args[-1] == "--":  # as in `-- $TRAINER` with the variable unset
            raise click.UsageError("no trainer follows --")
        return super().parse_args(ctx, args)


def timeout_scale_option(callback: Callback) -> Callback:
    option = number_option(
        "--timeout-scale",
        fits=lambda factor: 1 <= factor <= MOST_TIMEOUT_SCALE,
        wanted=f"between 1 and {MOST_TIMEOUT_SCALE}",
        default=1.0,
        metavar="FACTOR",
        help="Multiply every time limit, for a trainer in a debugger or on an emulator.",
    )
    return option(callback)


def show_outcome(outcome: Outcome, transport: Transport, strict: bool, *, err: bool) -> None:
    """Each finding of one conversation, as `check` explains it, and then the trainer's last output."""
    results = [
        Result(
            BaseCase(rule, rule, ""), transport, verdict_on(rule, strict=strict), str(found), finding=found
        )
        for rule, found in outcome.findings.items()
    ]
    Terminal(sys.stderr if err else sys.stdout).explain(results)
    show_trainer_output(outcome.output, err=err)


def trainer_options(*, attach: bool = False) -> Callable[[Callback], Callback]:
    """Gives the command `target` and `transports`: the one chosen, or all that fit, socket first.

    Put it below the command's own arguments. No trainer outlives the command.
    `attach` adds the options for a running trainer's shared memory.
    """
    options = [
        click.argument("trainer", nargs=-1, type=click.UNPROCESSED, metavar="[-- TRAINER...]"),
        click.option("--connect", metavar="HOST:PORT", help="Attach to a trainer that is already listening."),
        click.option(
            "--trainer-path",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            help="The custom trainer folder, among the engine's arguments.",
        ),
        click.option(
            "--trainer-module",
            metavar="NAME",
            help="The module, among the engine's arguments.  [default: the method's, such as train_ppo]",
        ),
        click.option(
            "--transport", type=click.Choice([t.value for t in Transport]), help="Use this transport."
        ),
    ]
    if attach:
        options += [
            click.option(
                "--controls-guid", metavar="GUID", help="Attach to controls that a running trainer created."
            ),
            click.option(
                "--config-path",
                type=click.Path(exists=True, file_okay=False, path_type=Path),
                help="That trainer's Configs folder.",
            ),
        ]

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def with_target(*, trainer: tuple[str, ...], transport: str | None, **arguments: Any) -> Any:
            naming = {name: arguments.pop(name, None) for name in _NAMING}
            if not (trainer or naming["connect"] is not None or naming["controls_guid"]):
                trainer = default_target().command
            try:
                target = named_target(trainer, **naming)
                if trainer:
                    find_program(trainer[0])
                return callback(target=target, transports=target.chosen_transports(transport), **arguments)
            finally:
                end_everything()

        decorated: Callback = with_target
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate
