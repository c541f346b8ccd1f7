"""That the benchmarks run and count rightly. No time is judged here."""

import subprocess
import sys

import pytest

from tests.paths import ROOT


def table(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.slow
def test_a_trainer_that_learns_nothing_does_not_solve_and_results_add_up(tmp_path):
    minimal = f'"{sys.executable}" -m lakit.conformance.minimal'
    arguments = ["solve", "--other", minimal, "--task=memory", "--cap=2", "--results", tmp_path / "results"]
    table(*arguments, "--seed=0")
    rows = table(*arguments, "--seed=1")
    assert [(row["Seed"], row["Buffers"]) for row in rows] == [("0", "> 2"), ("1", "> 2")]


@pytest.mark.slow
def test_every_buffer_of_several_games_is_accounted_for():
    least = ["--set=IterationsPerGather=1", "--set=PolicyBatchSize=1"]
    (row,) = table("games", "--games=2", "--namespaces=0", "--rounds=1", *least)
    assert (row["Games"], row["Remote"], row["Buffers used"]) == ("2", "0", "100%")
