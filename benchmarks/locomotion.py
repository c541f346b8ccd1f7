"""The default preset on MuJoCo, over the wire: `python -m benchmarks.locomotion FOLDER`.

Each run is kept as a file in FOLDER, and one that is there already is not made again.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import click
import psutil

TASKS = ("Hopper-v4", "HalfCheetah-v4", "Walker2d-v4", "InvertedDoublePendulum-v4")
_LAST = 5


def run(task: str, seed: int, file: Path, *, sb3: bool) -> None:
    """Adds the CPU seconds of the game and the trainer together: in all, and for lakit at each buffer."""
    played = file.with_suffix(".part")
    flags = f"--memory 0 --agents 4 --iterations 100 --seed {seed} --set Seed={1234 + seed}".split()
    trainer = [sys.executable, "-m", "lakit", "train"]
    ours = ["lakit", "play", task, *flags, "--json", str(played), "--", *trainer]
    command = [sys.executable, "-m", *(["benchmarks.sb3", task, str(seed), str(played)] if sb3 else ours)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    before, spent = os.times(), []
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            click.echo(line, nl=False, err=True)
            if re.match(r" +\d+ ", line):
                spent.append(sum(sum(p.cpu_times()[:2]) for p in (process, *process.children(True))))
    if process.returncode:
        raise click.ClickException(f"{task} has failed")
    after = os.times()
    result = {
        "trainer": "Stable-Baselines3" if sb3 else "lakit",
        "task": task,
        "returns": [each["mean_return"] for each in json.loads(played.read_bytes())["iterations"]],
        "cpu_s": after.children_user + after.children_system - before.children_user - before.children_system,
        "cpu_s_so_far": spent,
    }
    played.unlink()
    file.write_text(json.dumps(result), encoding="utf-8")


def report(folder: Path, picture: Path | None) -> None:
    groups = defaultdict(list)
    for file in sorted(folder.glob("*.json")):
        result = json.loads(file.read_bytes())
        groups[result["task"], result["trainer"]].append(result)
    click.echo("| Task | Trainer | Final return | Each seed | CPU seconds |\n|---|---|---|---|---|")
    for (task, trainer), results in groups.items():
        finals = [fmean(result["returns"][-_LAST:]) for result in results]
        each, cpu = ", ".join(f"{x:.0f}" for x in finals), fmean(result["cpu_s"] for result in results)
        click.echo(f"| {task} | {trainer} | {fmean(finals):.0f} | {each} | {cpu:.0f} |")
    if picture:
        from matplotlib.figure import Figure

        figure = Figure((12, 3), dpi=90, layout="constrained")
        for axes, name in zip(figure.subplots(1, len(TASKS)), TASKS, strict=True):
            for trainer, colour in (("lakit", "C0"), ("Stable-Baselines3", "C1")):
                for index, result in enumerate(groups.get((name, trainer), ())):
                    axes.plot(result["returns"], colour, linewidth=1, label=None if index else trainer)
            axes.set(title=name.removesuffix("-v4"), xlabel="buffers of 10,000 steps")
        figure.axes[0].set_ylabel("mean return")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        figure.savefig(picture)


@click.command(help=__doc__)
@click.argument("folder", type=Path)
@click.option("--task", "tasks", multiple=True, default=TASKS, show_default=True)
@click.option("--seed", "seeds", type=int, multiple=True, default=(0, 1, 2), show_default=True)
@click.option("--sb3", is_flag=True, help="Run Stable-Baselines3 instead.")
@click.option("--picture", type=Path, help="Draw every run in FOLDER, with matplotlib.")
def main(
    folder: Path, tasks: tuple[str, ...], seeds: tuple[int, ...], sb3: bool, picture: Path | None
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        for task in tasks:
            if not (file := folder / f"{task}-{'sb3' if sb3 else 'lakit'}-{seed}.json").exists():
                run(task, seed, file, sb3=sb3)
    report(folder, picture)


if __name__ == "__main__":
    main()
