"""`lakit play`."""

import contextlib
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn
from threadpoolctl import threadpool_limits

from lakit.artifacts.loading import load_parts
from lakit.artifacts.offline import write_export
from lakit.cli.evaluate import GIVEN_NETWORKS, evaluate
from lakit.cli.exits import BadInput, ExitCode, Failed
from lakit.cli.options import (
    GroupedCommand,
    config_option,
    engine_option,
    heading,
    if_given,
    limits_option,
    look_in_working_folder,
    method_option,
    networks_option,
    seconds_option,
    set_option,
    strict_option,
)
from lakit.cli.terminal import say
from lakit.cli.trainer_options import show_outcome, trainer_options
from lakit.codec import Limits, Method, Release, Transport
from lakit.codec.text import counted, printable
from lakit.codec.words import MemoryCell, method_of
from lakit.conformance.launching.launch import TrainerLaunch
from lakit.conformance.launching.target import MINIMAL_TRAINER, Target
from lakit.conformance.playing import START_S, Iteration, PlayResult, play
from lakit.conformance.probe.base import MAX_WAIT_S
from lakit.engine.agents import AGENTS, MEMORY, Agents, prepare
from lakit.files import check_writable, write_file
from lakit.transport.offline import OfflineJob

_KEPT = Path("lakit-output/play")
_ROW = "{:>9}  {:>11}  {:>11}  {:>8}  {:>7}  {:>10}"


@click.command(cls=GroupedCommand, short_help="Be the game: play against a trainer and show the return.")
@click.argument("env")
@heading("The trainer")
@trainer_options(attach=True)
@seconds_option(
    "--timeout",
    None,
    "How long to wait for a silent trainer.  "
    f"[default: {START_S:g} until its first networks, then as the engine]",
)
@seconds_option("--max-wait", MAX_WAIT_S, "How long to wait for networks, pings or not.")
@heading("The game")
@engine_option
@method_option
@click.option(
    "--iterations",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    help="Buffers to send; in cloning, sets of networks to take; with --evaluate, episodes for each agent.",
)
@click.option(
    "--agents",
    type=click.IntRange(1, 4096),
    default=AGENTS,
    show_default=True,
    help="Agents that play side by side.",
)
@click.option("--steps", type=click.IntRange(1, 2**31 - 1), help="Steps in a buffer.  [default: 10000]")
@set_option
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Seeds the game, its first networks and its action noise.",
)
@config_option("A real game's config, for `random`")
@limits_option
@heading("The networks")
@networks_option
@click.option(
    "--memory", type=click.IntRange(0, 4096), help=f"The policy's memory width.  [default: {MEMORY}]"
)
@click.option(
    "--memory-cell",
    type=click.Choice([cell.value for cell in MemoryCell]),
    callback=lambda _context, _parameter, name: name and MemoryCell(name),
    help="The policy's memory cell, from 5.7.  [default: LearningAgentsGRU, or none with --memory 0]",
)
@heading("Results")
@click.option(
    "--json", "json_file", type=click.Path(dir_okay=False, path_type=Path), help="Write the results here."
)
@strict_option
@heading("Without a trainer")
@click.option(
    "--export",
    "export_folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Start no trainer: write the job to this new folder, as the engine's File communicator does.",
)
@click.option(
    "--evaluate",
    "evaluated",
    metavar="[PATH]",
    is_flag=False,
    flag_value=GIVEN_NETWORKS,
    help="Start no trainer: score a run, a checkpoint, a folder of snapshots or --networks, without noise.",
)
def command(
    env: str,
    target: Target,
    transports: tuple[Transport, ...],
    release: Release,
    method: Method,
    iterations: int,
    config_files: tuple[Path, ...],
    network_files: tuple[Path, ...] | None,
    timeout: float | None,
    max_wait: float,
    json_file: Path | None,
    strict: bool,
    export_folder: Path | None,
    evaluated: str | None,
    limits: Limits,
    **choices: Any,
) -> ExitCode:
    """Be the game: play ENV against a trainer, and show the return.

    ENV is cartpole, pendulum, memory, skirmish, courier, slalom, random, or a Gymnasium id. With no trainer
    named, it is the reference trainer, or without torch the minimal one.

    Exits with 1 if the trainer breaks a MUST or fails.
    """
    if json_file:
        check_writable(json_file, make_folders=False)
    look_in_working_folder(env)
    if evaluated is not None and export_folder:
        raise BadInput("choose one of --evaluate and --export")
    if evaluated is not None and (evaluated == GIVEN_NETWORKS) == (network_files is None):
        raise BadInput("--evaluate needs either a run, a checkpoint or a folder of snapshots, or --networks")
    network_paths = network_files or ([] if evaluated is None else [Path(evaluated)])
    chosen_release, chosen_method = if_given("release", release), if_given("method", method)
    config, networks = load_parts(config_files, network_paths, limits, release, chosen_method, say)
    # A config that came with the networks is for `random` to play. Any other game must only agree with it.
    trained, config = (None, config) if config_files or env == "random" else (config, None)
    if trained:
        chosen_release = chosen_release or trained.release
    if networks and evaluated is not None:
        chosen_method = method_of(networks)
    agents = prepare(
        env,
        release=chosen_release,
        method=chosen_method,
        config=config,
        networks=networks,
        trained=trained,
        limits=limits,
        **choices,
    )
    if evaluated is not None:
        with contextlib.closing(agents.environment), threadpool_limits(1):
            rounds = if_given("iterations", iterations) or 1
            return evaluate(env, agents, rounds, json_file, has_config=bool(trained or config))
    if export_folder:
        return _export(agents, export_folder)
    result = PlayResult()
    try:
        # The networks are tiny, and idle BLAS threads would spin on the trainer's cores.
        with (
            contextlib.closing(agents.environment),
            threadpool_limits(1),
            _display(env, agents, target, transports[0], iterations, result) as callbacks,
        ):
            result = play(
                agents,
                target,
                transports[0],
                iterations=iterations,
                timeout_s=timeout,
                max_wait_s=max_wait,
                on_end=_keep_files,
                **callbacks,
            )
    finally:
        # Also after Ctrl-C, with the results so far.
        if json_file and (result.iterations or result.failed):
            write_file(json_file, json.dumps(result.to_json(), indent=2).encode() + b"\n")
    return _conclude(result, transports[0], agents.config.method, strict)


def _keep_files(launch: TrainerLaunch) -> None:
    try:
        if folder := launch.keep_trainers_files(_KEPT):
            click.echo(printable(f"The trainer's files are in {folder}"))
    except OSError as error:
        say(f"warning: cannot keep the trainer's files in {_KEPT}: {error.strerror}")


def _export(agents: Agents, folder: Path) -> ExitCode:
    if agents.config.method is Method.PPO or not agents.config.release.config.export_files:
        raise BadInput("--export needs --method cloning or flow, and engine 5.7 or later")
    if any(folder.glob("*")):
        raise BadInput(f"{folder} is not empty; --export needs a new folder")
    with contextlib.closing(agents.environment):
        config, recording = agents.record_expert()
    write_export(folder, OfflineJob(config, agents.game.snapshots, recording))
    click.echo(printable(f"Wrote a recording of {recording.step_count:,} steps to {folder}"))
    return ExitCode.FINE


@contextlib.contextmanager
def _display(
    env: str, agents: Agents, target: Target, transport: Transport, iterations: int, so_far: PlayResult
) -> Iterator[dict[str, Any]]:
    """A row for each buffer or set, above a progress bar if this is a terminal. Gives `play`'s callbacks."""
    console, config = Console(markup=False, emoji=False, highlight=False, soft_wrap=True), agents.config
    console.print(printable(f"{env}, {config.method}, engine {config.release.name}, {transport}: {target}"))
    if target == MINIMAL_TRAINER:
        console.print("The minimal trainer learns nothing; the reference trainer needs torch.")
    columns = (
        SpinnerColumn("line"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        "{task.description}",
    )
    progress = Progress(*columns, console=console, transient=True, refresh_per_second=4)
    task = progress.add_task("", total=iterations)
    began = time.perf_counter()

    def show(it: Iteration) -> None:
        so_far.iterations.append(it)
        if len(so_far.iterations) == 1:
            unit = "buffer" if config.method is Method.PPO else "set"
            console.print(
                _ROW.format(unit, "mean return", "mean length", "episodes", "steps", "turnaround"),
                style="bold",
            )
        figures = (
            f"{it.mean_return:.2f}",
            f"{it.mean_length:.1f}",
            it.episodes,
            it.steps,
            f"{it.turnaround_s:.2f} s",
        )
        console.print(_ROW.format(len(so_far.iterations), *figures))
        progress.advance(task)
        mark, earlier = agents.environment.solved_at, [each.mean_return for each in so_far.iterations[:-1]]
        if mark is not None and max(earlier, default=-math.inf) < mark <= it.mean_return:
            seconds = time.perf_counter() - began
            console.print(
                f"Solved after {seconds:.0f} s: the mean return has reached {mark:g}.", style="bold"
            )

    with progress if console.is_terminal else contextlib.nullcontext():
        yield {"on_iteration": show, "on_activity": lambda text: progress.update(task, description=text)}


def _conclude(result: PlayResult, transport: Transport, method: Method, strict: bool) -> ExitCode:
    outcome = result.outcome
    for warning in dict.fromkeys(result.trainer_warnings):
        say(f"the trainer warns: {warning}")
    show_outcome(outcome, transport, strict, err=True)
    if result.failed:
        raise Failed(outcome.trainer_failure or result.problem)
    if broken := [finding.requirement for finding in outcome.failures(strict)]:
        raise Failed(f"the trainer has broken {' and '.join(broken)}")
    first, last = result.iterations[0].mean_return, result.iterations[-1].mean_return
    played = counted(len(result.iterations), "buffer" if method is Method.PPO else "set")
    ending = "The trainer has completed its training" if outcome.completed else "The game has ended training"
    change = f"went from {first:.2f} to {last:.2f}" if len(result.iterations) > 1 else f"was {last:.2f}"
    click.echo(f"{ending} after {played}. The mean return {change}.")
    return ExitCode.FINE
