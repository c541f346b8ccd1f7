"""`lakit play`."""

import contextlib
import functools
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn
from threadpoolctl import threadpool_limits

from lakit.artifacts.offline import write_export
from lakit.cli import BadInput, Failed
from lakit.cli.evaluate import GIVEN_NETWORKS, evaluate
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
from lakit.cli.trainer_options import TRAINER_NAMING, show_outcome, trainer_options
from lakit.codec import Limits, Method, Release, Transport
from lakit.codec.text import counted, printable
from lakit.codec.words import MemoryCell
from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.playing import START_S, Arrangement, Iteration, PlayResult, load_agents, play
from lakit.conformance.probe.base import MAX_WAIT_S
from lakit.conformance.target import MINIMAL_TRAINER, Target
from lakit.engine.agents import AGENTS, MEMORY, Agents
from lakit.engine.stand_in import EngineCrash
from lakit.files import check_writable, write_file
from lakit.transport.link import OfflineJob

_KEPT = Path("lakit-output/play")
_SCRIPTED = "scripted"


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
@heading("A game with two sides")
@click.option(
    "--arrangement",
    type=click.Choice([each.value for each in Arrangement], case_sensitive=False),
    callback=lambda _context, _parameter, letter: letter and Arrangement(letter),
    help="A trainer for each team (C), a communicator for each (D), or one for both (E).  [default: E]",
)
@click.option(
    "--opponent",
    metavar="scripted|PATH",
    help="Who plays the second side without training: the script, or networks that are read again after each "
    "buffer.  [default: a second team, or with --evaluate the script]",
)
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
    arrangement: Arrangement | None,
    opponent: str | None,
    network_files: tuple[Path, ...] | None,
    timeout: float | None,
    max_wait: float,
    json_file: Path | None,
    strict: bool,
    export_folder: Path | None,
    evaluated: str | None,
    limits: Limits,
    **choices: Any,
) -> None:
    """Be the game: play ENV against a trainer, and show the return.

    ENV is cartpole, pendulum, memory, skirmish, courier, slalom, random, the two-sided sumo, or a Gymnasium
    id. With no trainer named, it is the reference trainer, or without torch the minimal one.

    Exits with 1 if the trainer breaks a MUST or fails.
    """
    if json_file:
        check_writable(json_file, make_folders=False)
    look_in_working_folder(env)
    if evaluated is not None and export_folder:
        raise BadInput("choose one of --evaluate and --export")
    alone = "--export" if export_folder else None if evaluated is None else "--evaluate"
    if alone and any(map(click.get_current_context().params.get, TRAINER_NAMING)):
        raise BadInput(f"{alone} starts no trainer, so name none")
    if evaluated is not None and (evaluated == GIVEN_NETWORKS) == (network_files is None):
        raise BadInput("--evaluate needs either a run, a checkpoint or a folder of snapshots, or --networks")
    load = functools.partial(load_agents, env, tell=say, release=if_given("release", release), limits=limits)
    agents, has_config = load(
        config_files,
        network_files or ([] if evaluated is None else [Path(evaluated)]),
        method=if_given("method", method),
        is_scored=evaluated is not None,
        **choices,
    )
    rival = None if opponent is None or opponent == _SCRIPTED else Path(opponent)

    def face_rival() -> None:
        if rival:
            agents.face(load([], [rival], is_scored=True)[0].game)

    # The networks are tiny, and idle BLAS threads would spin on the trainer's cores.
    with contextlib.closing(agents.environment), threadpool_limits(1), _failing_on_a_crash():
        arrangement = _arrange(env, agents, arrangement, opponent, alone)
        # A rival's files may be missing until the first answer, as a trainer needs a game to write them.
        if alone or (rival and os.path.lexists(rival)):
            face_rival()
        if evaluated is not None:
            against = f" against {opponent if rival else 'the script'}" if len(agents.sides) > 1 else ""
            rounds = if_given("iterations", iterations) or 1
            evaluate(env + against, agents, rounds, json_file, has_config=has_config)
            return
        if export_folder:
            _export(agents, export_folder)
            return
        title = f"{env}, {agents.config.method}, engine {agents.config.release.name}, {transports[0]}"
        title += f", arrangement {arrangement}" if arrangement else ""
        click.echo(printable(f"{title}: {target}"))
        if target == MINIMAL_TRAINER:
            click.echo("The minimal trainer learns nothing; the reference trainer needs torch.")
        table = _Table(agents, iterations, face_rival)
        result = PlayResult(table.rows)  # which is what Ctrl-C leaves
        try:
            with table.progress if table.console.is_terminal else contextlib.nullcontext():
                result = play(
                    agents,
                    target,
                    transports[0],
                    arrangement=arrangement,
                    iterations=iterations,
                    timeout_s=timeout,
                    max_wait_s=max_wait,
                    on_iteration=table.add_row,
                    on_activity=table.show_activity,
                    on_end=_keep_files,
                )
        finally:
            if json_file and (result.iterations or result.problem):
                write_file(json_file, json.dumps(result.to_json(), indent=2).encode() + b"\n")
        shares_trainer = arrangement not in (None, Arrangement.OWN_TRAINERS)
        if shares_trainer and result.problem and len(result.iterations) <= 1:
            say("a trainer that serves only one team needs --arrangement C")
        _check_result(result, transports[0], strict)
        click.echo(_summary(agents, result))


@contextlib.contextmanager
def _failing_on_a_crash() -> Iterator[None]:
    """Networks that are scored may give values that are not finite."""
    try:
        yield
    except EngineCrash as error:
        raise Failed(str(error)) from None


def _arrange(
    env: str, agents: Agents, arrangement: Arrangement | None, opponent: str | None, alone: str | None
) -> Arrangement | None:
    """None unless two teams train. `alone` is the option that has lakit start no trainer, if one does."""
    if len(agents.sides) == 1:
        if arrangement or opponent is not None:
            raise BadInput(f"{env} has one side; --arrangement and --opponent are for sumo, which has two")
        return None
    if opponent is None and not alone and agents.config.method is Method.PPO:
        return arrangement or Arrangement.ONE_COMMUNICATOR
    if arrangement:
        cause = alone or ("--opponent" if opponent else f"--method {agents.config.method}")
        raise BadInput(f"--arrangement is for two teams that train with PPO, which {cause} rules out")
    if opponent is not None and alone == "--export":
        raise BadInput("--export records the script against itself, so it takes no --opponent")
    if opponent in (None, _SCRIPTED):
        agents.face(None)
    return None


def _keep_files(launch: TrainerLaunch) -> None:
    try:
        if folder := launch.keep_trainers_files(_KEPT):
            click.echo(printable(f"The trainer's files are in {folder}"))
    except OSError as error:
        say(f"warning: cannot keep the trainer's files in {_KEPT}: {error.strerror}")


def _export(agents: Agents, folder: Path) -> None:
    if agents.config.method is Method.PPO or not agents.config.release.config.export_files:
        raise BadInput("--export needs --method cloning or flow, and engine 5.7 or later")
    if any(folder.glob("*")):
        raise BadInput(f"{folder} is not empty; --export needs a new folder")
    config, recording = agents.record_expert()
    write_export(folder, OfflineJob(config, agents.game.snapshots, recording))
    click.echo(printable(f"Wrote a recording of {recording.step_count:,} steps to {folder}"))


class _Table:
    """A row for each buffer or set, above a progress bar."""

    def __init__(self, agents: Agents, length: int, after_each: Callable[[], object]) -> None:
        self.rows: list[Iteration] = []
        self.console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        columns = SpinnerColumn("line"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        self.progress = Progress(
            *columns, "{task.description}", console=self.console, transient=True, refresh_per_second=4
        )
        self._task = self.progress.add_task("", total=length)
        self._unit, self._mark = _unit(agents), agents.environment.solved_at
        self._after_each, self._began = after_each, time.perf_counter()

    def show_activity(self, activity: str) -> None:
        self.progress.update(self._task, description=activity)

    def add_row(self, row: Iteration) -> None:
        self.rows.append(row)
        returns = row.team_returns or {"mean": row.mean_return}
        cells = {
            f"{self._unit:>9}": len(self.rows),
            **{f"{name} return": f"{value:.2f}" for name, value in returns.items()},
            "mean length": f"{row.mean_length:.1f}",
            "episodes": row.episodes,
            "  steps": row.steps,
            "turnaround": f"{row.turnaround_s:.2f} s",
        }
        if len(self.rows) == 1:
            self.console.print("  ".join(cells), style="bold")
        self.console.print("  ".join(f"{value:>{len(name)}}" for name, value in cells.items()))
        self._after_each()
        self.progress.advance(self._task)
        if self._mark is not None and row.mean_return >= self._mark:
            seconds = time.perf_counter() - self._began
            solved = f"Solved after {seconds:.0f} s: the mean return has reached {self._mark:g}."
            self.console.print(solved, style="bold")
            self._mark = None  # it is said only once


def _check_result(result: PlayResult, transport: Transport, strict: bool) -> None:
    """Shows the warnings and findings. Raises Failed if the run has failed."""
    outcome = result.outcome
    for warning in dict.fromkeys(result.trainer_warnings):
        say(f"the trainer warns: {warning}")
    show_outcome(outcome, transport, strict, err=True)
    if result.problem:
        raise Failed(outcome.trainer_failure or result.problem)
    if broken := [finding.requirement for finding in outcome.failures(strict)]:
        raise Failed(f"the trainer has broken {' and '.join(broken)}")


def _summary(agents: Agents, result: PlayResult) -> str:
    played = result.iterations
    who = "The trainer has completed its" if result.outcome.completed else "The game has ended"
    ending = f"{who} training after {counted(len(played), _unit(agents))}."
    if len(agents.sides) == 1:
        first, last = played[0].mean_return, played[-1].mean_return
        change = f"went from {first:.2f} to {last:.2f}" if len(played) > 1 else f"was {last:.2f}"
        return f"{ending} The mean return {change}."
    # Sides that improve together stay level, so only a fixed opponent shows progress.
    trained = agents.sides if played[0].team_returns else agents.sides[:1]
    scores = " and ".join(f"{agents.against_script(side.networks):.2f} for {side.name}" for side in trained)
    first = agents.against_script(agents.game.networks)
    return f"{ending} Against the script, the mean return went from {first:.2f} to {scores}."


def _unit(agents: Agents) -> str:
    return "buffer" if agents.config.method is Method.PPO else "set"
