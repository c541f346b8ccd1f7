"""The options that name a trainer, for `check`, `play`, `fuzz` and `replay`."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from lakit.cli.exits import BadInput
from lakit.cli.options import number_option
from lakit.codec import Transport
from lakit.conformance.launching.target import Target, default_target
from lakit.conformance.reports.checks import MOST_TIMEOUT_SCALE
from lakit.processes.child import find_program
from lakit.processes.registry import end_everything
from lakit.transport.launch import parse_address

Callback = Callable[..., Any]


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
        def with_target(*, transport: str | None, **arguments: Any) -> Any:
            try:
                target = _target(**{name: arguments.pop(name, None) for name in _NAMING})
                if transport and transport not in target.transports:
                    raise BadInput(
                        f"the trainer {target} can be reached only with --transport {target.transports[0]}"
                    )
                transports = (Transport(transport),) if transport else target.transports
                return callback(target=target, transports=transports, **arguments)
            finally:
                end_everything()

        decorated: Callback = with_target
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


_NAMING = ("trainer", "connect", "trainer_path", "trainer_module", "controls_guid", "config_path")


def _target(
    trainer: tuple[str, ...],
    connect: str | None,
    trainer_path: Path | None,
    trainer_module: str | None,
    controls_guid: str | None,
    config_path: Path | None,
) -> Target:
    ways = {"a command": trainer or None, "--connect": connect, "--controls-guid": controls_guid or None}
    given = [name for name, value in ways.items() if value is not None]
    if len(given) > 1:
        raise BadInput(f"name the trainer with {given[0]} or with {given[1]}, not both")
    if bool(controls_guid) != bool(config_path):
        raise BadInput("--controls-guid and --config-path go together")
    if connect is not None:
        target = Target(connect=parse_address(connect))
    elif controls_guid:
        target = Target(controls_guid=controls_guid, config_path=config_path)
    else:
        target = Target(trainer) if trainer else default_target()
        find_program(target.command[0])
    if (trainer_path or trainer_module) and (not target.command or target.placeholders):
        raise BadInput(
            "--trainer-path and --trainer-module fill the engine's arguments, "
            "which only a launched command without placeholders gets"
        )
    return replace(target, trainer_path=trainer_path, trainer_module=trainer_module)
