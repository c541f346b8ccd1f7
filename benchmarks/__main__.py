"""`python -m benchmarks`, from the root of a checkout. docs/measurements.md has the results."""

import importlib.util
import json
import math
import multiprocessing
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import click
from threadpoolctl import threadpool_limits

from benchmarks import demonstrations as teaching
from benchmarks import fuzzing
from benchmarks import solve as solving
from benchmarks.baseline import solve_with_sb3
from benchmarks.checking import BASIC_FAULTS, STALLS, caught_by_quick, checking, first_failure
from benchmarks.games import many_games
from benchmarks.harness import KIT, Contender, other, ours, record, recorded, show_table
from benchmarks.namespaces import places
from benchmarks.operations import diagnosis_seconds, fast_and_plain
from benchmarks.protocol import launch_seconds, receiving
from benchmarks.self_play import self_play
from benchmarks.turnaround import turnarounds
from lakit.cli.options import set_option
from lakit.codec import RELEASES, ProtocolError, Transport
from lakit.codec.words import MemoryCell
from lakit.conformance.launch import NoConnection
from lakit.conformance.target import MINIMAL_TRAINER, REFERENCE_TRAINER, Target
from lakit.fuzz.search import Campaign
from lakit.transport import LaunchError

Settings = Mapping[str, object]
_LEARNERS = ("standard", "fast", "cloning")
_COUNT = click.IntRange(1)
_NO_WARMUP = {"CriticWarmupIterations": 0}

other_option = click.option("--other", "command", metavar='"COMMAND"', help="A trainer to compare with.")
ours_option = click.option(
    "--ours",
    "variants",
    metavar='"FLAGS"',
    multiple=True,
    default=["--preset standard"],
    show_default=True,
    help="Flags for `lakit train`, which gets one thread unless they say otherwise. Repeatable.",
)
kit_option = click.option(
    "--kit", metavar='"COMMAND"', help="The `lakit` of another release, to compare with."
)
engine_option = click.option("--engine", type=click.Choice(list(RELEASES)), default="5.6", show_default=True)
transport_option = click.option(
    "--transport", type=click.Choice([t.value for t in Transport]), default="socket", show_default=True
)


def _contenders(command: str | None, variants: Sequence[str], threads: int = 1) -> list[Contender]:
    return [*([other(command, threads)] if command else []), *(ours(*shlex.split(v)) for v in variants)]


def _kits(command: str | None) -> dict[str, tuple[str, ...]]:
    return {**({"other": other(command).command} if command else {}), "this": KIT}


def _spread(values: Sequence[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def _ratios(first: Sequence[float], second: Sequence[float]) -> str:
    """Of neighbours in time."""
    return _spread([a / b for a, b in zip(first, second, strict=True)])


@click.group()
def main() -> None:
    """Run lakit's trainer beside any other, through the real transports."""
    threadpool_limits(1)


@main.command()
@other_option
@click.option("--other-threads", type=_COUNT, default=1, help="Its OMP_NUM_THREADS.")
@ours_option
@kit_option
@engine_option
@transport_option
@click.option("--memory", type=click.IntRange(0), default=64, show_default=True)
@click.option("--steps", type=_COUNT, multiple=True, default=[10_000], help="In a buffer. Repeatable.")
@click.option("--rounds", type=_COUNT, default=3, show_default=True)
@set_option
def turnaround(
    command: str | None,
    other_threads: int,
    variants: Sequence[str],
    kit: str | None,
    engine: str,
    transport: str,
    memory: int,
    steps: Sequence[int],
    rounds: int,
    settings: Settings,
) -> None:
    """The wait for a Pendulum buffer's answer, without the first gather's warm-up."""
    contenders, rows = _contenders(command, variants, other_threads), []
    if kit:
        standard = (*other(kit).command, "train", "--preset", "standard")
        contenders.append(Contender("other kit --preset standard", standard))
    for count in steps:
        choices = {"release": RELEASES[engine], "memory": memory, "settings": {**_NO_WARMUP, **settings}}
        results = turnarounds(
            contenders, *recorded("pendulum", count, **choices), Transport(transport), rounds
        )
        for contender, result in zip(contenders, results, strict=True):
            times = (_spread(result.seconds), f"{median(result.cpu_seconds):.3g}")
            speed, silence = _ratios(results[0].seconds, result.seconds), f"{result.longest_silence_s:.2f}"
            rows.append([count, contender.name, *times, speed, round(result.peak_megabytes), silence])
    show_table(["Steps", "Trainer", "Seconds", "CPU seconds", "Speed", "Peak MB", "Longest silence, s"], rows)


@main.command()
@other_option
@engine_option
@transport_option
@click.option("--rounds", type=_COUNT, default=20, show_default=True)
def overhead(command: str | None, engine: str, transport: str, rounds: int) -> None:
    """The wait for a buffer of 40 steps and the least possible learning, with the default networks."""
    least = dict.fromkeys(("IterationsPerGather", "PolicyBatchSize", "CriticBatchSize", "PolicyWindow"), 1)
    game = recorded("memory", 40, release=RELEASES[engine], settings=_NO_WARMUP | least)
    with tempfile.TemporaryDirectory() as folder:
        contenders = [*_contenders(command, ()), ours("--output", folder)]
        results = turnarounds(contenders, *game, Transport(transport), rounds)
        lines = map(json.loads, (Path(folder) / "metrics.jsonl").read_text(encoding="utf-8").splitlines())
    learning = [line["time/learning_seconds"] for line in lines if line["event"] == "gather"]
    rows = {"other": results[0].seconds} if command else {}
    rows["lakit"] = whole = results[-1].seconds
    # The trainer is killed at the end, perhaps before it has written its last line.
    rows["lakit, learning aside"] = [a - b for a, b in zip(whole, learning, strict=False)]
    show_table(["Trainer", "ms"], [[name, _spread([1e3 * s for s in row])] for name, row in rows.items()])


@main.command()
@other_option
@engine_option
@click.option("--rounds", type=_COUNT, default=5, show_default=True)
def launch(command: str | None, engine: str, rounds: int) -> None:
    """From launch to listening."""
    contenders = _contenders(command, [""])
    times = [[launch_seconds(c, RELEASES[engine]) for c in contenders] for _ in range(rounds)]
    rows = [[c.name, _spread([row[index] for row in times])] for index, c in enumerate(contenders)]
    show_table(["Trainer", "Seconds"], rows)


@main.command()
@click.option("--steps", type=_COUNT, default=350_000, show_default=True)
@click.option("--rounds", type=_COUNT, default=15, show_default=True)
def receive(steps: int, rounds: int) -> None:
    """Receiving a large buffer, against a bare recv_into."""
    size, results = receiving(steps, rounds)
    rows = [
        [name, _spread([1e3 * s for s in seconds]), _ratios(results["lakit"], seconds)]
        for name, seconds in results.items()
    ]
    show_table([f"{size / 1e6:.0f} MB into", "ms", "lakit's time over this"], rows)


@main.command()
@click.option("--other", "command", metavar='"COMMAND"', help="Run this trainer.")
@click.option("--ours", "variants", metavar='"FLAGS"', multiple=True, help="Run `lakit train FLAGS`.")
@click.option("--sb3", is_flag=True, help="Run Stable-Baselines3's PPO, with its makers' tuned settings.")
@engine_option
@click.option("--memory", type=click.IntRange(0), default=64, show_default=True, help="Of the game's policy.")
@click.option("--task", "tasks", type=click.Choice(list(solving.SOLVED)), multiple=True)
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, default=[0, 1, 2])
@click.option("--cap", type=_COUNT, default=40, show_default=True, help="Buffers in a run, at most.")
@click.option("--after", type=click.IntRange(0), default=2, show_default=True, help="Buffers after solving.")
@click.option("--results", type=Path, help="A file of JSON lines to add to. All that it holds is shown.")
def solve(
    command: str | None,
    variants: Sequence[str],
    sb3: bool,
    engine: str,
    memory: int,
    tasks: Sequence[str],
    seeds: Sequence[int],
    cap: int,
    after: int,
    results: Path | None,
) -> None:
    """From launch until a task is solved."""
    if sb3 and not importlib.util.find_spec("stable_baselines3"):
        raise click.UsageError("--sb3 needs `pip install stable-baselines3`")
    runs = []
    if results and results.exists():
        runs = list(map(json.loads, results.read_text(encoding="utf-8").splitlines()))
    for seed in seeds:
        for task in tasks or solving.SOLVED:
            for contender in _contenders(command, variants):
                runs.append(solving.solve(contender, task, seed, RELEASES[engine], memory, cap, after))
                record(results, runs[-1])
            if sb3:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    runs.append(pool.submit(solve_with_sb3, task, seed, cap, after).result())
                record(results, runs[-1])
    show_table(solving.HEADER, sorted(map(solving.summary, runs), key=lambda row: str(row[:3])))


@main.command("self-play")
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, default=[0, 1, 2])
@click.option("--buffers", type=click.IntRange(2), default=30, show_default=True)
def self_play_in_sumo(seeds: Sequence[int], buffers: int) -> None:
    """The last policy of self-play against a script and its own past. Fails unless it beats them all."""
    runs = [self_play(seed, buffers) for seed in seeds]
    rows = [
        [seed, *(f"{value:.2f}" for value in (script, min(older), max(older))), len(older)]
        for seed, (script, *older) in zip(seeds, (run.values() for run in runs), strict=True)
    ]
    show_table(["Seed", "Script", "Older half, lowest", "Older half, highest", "Policies"], rows)
    if lost := [name for run in runs for name, value in run.items() if value <= 0]:
        raise click.ClickException(f"the last policy did not beat: {', '.join(lost)}")


@main.command()
@click.option("--task", type=click.Choice(list(teaching.TASKS)), default="maze", show_default=True)
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, default=[0, 1, 2])
@click.option("--buffers", type=_COUNT, default=20, show_default=True)
def demonstrations(task: str, seeds: Sequence[int], buffers: int) -> None:
    """A sparse reward, with and without a clumsy teacher's recording. Needs gymnasium."""
    show_table(teaching.HEADER, [teaching.compare(task, seed, buffers) for seed in seeds])


@main.command()
@click.option("--ours", "flags", metavar='"FLAGS"', default="", help="Flags for `lakit train`.")
@click.option("--games", "counts", type=_COUNT, multiple=True, default=[1, 8, 32, 64])
@click.option("--namespaces", type=click.IntRange(0, 64), default=3, show_default=True, help="Needs root.")
@click.option("--rounds", type=_COUNT, default=2, show_default=True, help="Buffers from each game.")
@set_option
def games(flags: str, counts: Sequence[int], namespaces: int, rounds: int, settings: Settings) -> None:
    """One trainer with many games, some of them in other network namespaces."""
    with places(namespaces) as found:
        runs = [
            many_games(ours(*shlex.split(flags)), found, n, rounds, {**_NO_WARMUP, **settings})
            for n in counts
        ]
    rows = []
    for run in runs:
        more, memory = run["games"] - runs[0]["games"], run["peak_megabytes"]
        each = f"{(memory - runs[0]['peak_megabytes']) / more:.1f}" if more else ""
        speed, used = round(run["steps_per_second"]), f"{run['share_used']:.0%}"
        rows.append([run["games"], run["remote"], run["gathers"], speed, used, round(memory), each])
    show_table(["Games", "Remote", "Gathers", "Steps/s", "Buffers used", "Peak MB", "MB a game"], rows)


@main.command()
@other_option
@kit_option
@click.option("--engine", type=click.Choice(list(RELEASES)), default="5.7", show_default=True)
@click.option("--rounds", type=_COUNT, default=1, show_default=True)
def check(command: str | None, kit: str | None, engine: str, rounds: int) -> None:
    """The default `lakit check` of the minimal and the reference trainer by each kit, and then --quick."""
    trainers = {"minimal": MINIMAL_TRAINER.command, "reference": REFERENCE_TRAINER.command}
    trainers |= {"other": other(command).command} if command else {}
    kits, rows = {name: (*each, "check") for name, each in _kits(kit).items()}, []
    kits["this, --quick"] = (*KIT, "check", "--quick")
    for name, trainer in trainers.items():
        runs = [[checking(each, trainer, engine) for each in kits.values()] for _ in range(rounds)]
        for which, own in zip(kits, zip(*runs, strict=True), strict=True):
            seconds, cpu, verdicts = zip(*own, strict=True)
            ratio = _ratios([run[0][0] for run in runs], seconds)
            rows.append(
                [name, which, _spread(seconds), ratio, _spread(cpu), "; ".join(dict.fromkeys(verdicts))]
            )
    show_table(["Trainer", "Kit", "Seconds", "Speed-up", "CPU seconds", "Verdicts"], rows)


@main.command("quick-faults")
def quick_faults() -> None:
    """How many of the tests' faulty trainers `lakit check --quick` catches."""
    caught = caught_by_quick()
    missed = ", ".join(sorted(fault for fault in caught if not caught[fault]))
    show_table(["Faulty trainers", "Caught", "Missed"], [[len(caught), sum(caught.values()), missed]])


@main.command("first-failure")
def first_failures() -> None:
    """How soon after a torch trainer listens `lakit check` shows each of some basic faults."""
    rows = [[fault, *(f"{s:.1f}" for s in first_failure(fault))] for fault in (*BASIC_FAULTS, *STALLS)]
    show_table(["Fault", "First line, s", "Verdict, s"], rows)


@main.command()
@click.option("--seed", "seeds", type=int, multiple=True, default=[1, 2, 3])
@click.option("--fault", "faults", type=click.Choice(fuzzing.FAULTS), multiple=True, default=fuzzing.FAULTS)
def fuzz(seeds: Sequence[int], faults: Sequence[str]) -> None:
    """How long `lakit fuzz` takes over each fault of a trainer that starts quickly."""
    rows = [
        [fault, seed, *row]
        for fault in faults
        for seed in seeds
        for row in fuzzing.shrinking(Campaign(fuzzing.faulty(fault), seed=seed))
    ]
    show_table(["Fault", "Seed", *fuzzing.SHRINKING_HEADER], rows)


@main.command("fuzz-rate")
@click.option("--other", "command", metavar='"COMMAND"', help="A trainer, in place of `lakit train`.")
@kit_option
@engine_option
@click.option("--seconds", type=_COUNT, default=600, show_default=True, help="Of each search.")
@click.option("--rounds", type=_COUNT, default=1, show_default=True, help="Each has its number as the seed.")
def fuzz_rate(command: str | None, kit: str | None, engine: str, seconds: int, rounds: int) -> None:
    """What `lakit fuzz` puts through a trainer in a given time, by each kit in turn."""
    trainer = other(command).command if command else fuzzing.OUR_TRAINER
    kits, rows = _kits(kit), []
    for seed in range(1, rounds + 1):
        runs = [fuzzing.search(each, trainer, engine, seed, seconds) for each in kits.values()]
        for name, run in zip(kits, runs, strict=True):
            rows.append([seed, name, *run, f"{run.buffers / max(runs[0].buffers, 1):.3g}"])
    show_table(["Seed", "Kit", "Conversations", "Buffers", "Seconds", "Verdict", "Buffers, ratio"], rows)


@main.command("fuzz-shrink")
@click.option("--other", "command", metavar='"COMMAND"', required=True, help="A trainer with faults.")
@engine_option
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--conversations", type=_COUNT, default=8, show_default=True)
def fuzz_shrink(command: str, engine: str, seed: int, conversations: int) -> None:
    """How long `lakit fuzz` takes to shrink each failure that it finds in a trainer."""
    target, limits = Target(other(command).command), {"seconds": math.inf, "shrink_seconds": 600}
    campaign = Campaign(target, RELEASES[engine], seed=seed, most=conversations, keep_going=True, **limits)
    show_table(fuzzing.SHRINKING_HEADER, fuzzing.shrinking(campaign))


@main.command()
@click.option("--preset", type=click.Choice(["fast", "standard"]), default="fast", show_default=True)
@click.option("--memory", "memories", type=click.IntRange(0), multiple=True, default=[64, 0])
@click.option("--rounds", type=_COUNT, default=3, show_default=True)
def profile(preset: str, memories: Sequence[int], rounds: int) -> None:
    """A gather's time, against the limit that its multiply-adds set."""
    from benchmarks.limit import profile_gather  # it imports torch

    rows = [profile_gather(preset, memory, rounds) for memory in memories]
    show_table(list(rows[0]), [list(row.values()) for row in rows])


@main.command("fast-path")
@click.option("--learner", "learners", type=click.Choice(_LEARNERS), multiple=True, default=_LEARNERS)
@click.option("--updates", type=_COUNT, default=4, show_default=True, help="In a round.")
@click.option("--rounds", type=_COUNT, default=3, show_default=True)
def fast_path(learners: Sequence[str], updates: int, rounds: int) -> None:
    """The fast path against --plain, for each preset and cloning, and each policy that 5.8 builds."""
    rows = []
    for learner in learners:
        for cell in MemoryCell:
            fast, plain = fast_and_plain(learner, cell, updates, rounds)
            rows.append([learner, cell, f"{median(fast):.3g}", f"{median(plain):.3g}", _ratios(plain, fast)])
    show_table(["Learner", "MemoryCell", "CPU seconds", "With --plain", "Speed"], rows)


@main.command()
@click.argument("env", default="skirmish")
def diagnosis(env: str) -> None:
    """What the diagnoses add to a gather."""
    own, learning = diagnosis_seconds(env)
    click.echo(f"{1e3 * own:.1f} ms, beside {learning:.2f} s of learning: {own / learning:.2%}")


if __name__ == "__main__":
    try:
        main()
    except (LaunchError, NoConnection, ProtocolError) as error:
        raise SystemExit(f"Error: {error}") from None
