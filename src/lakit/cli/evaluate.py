"""`lakit play --evaluate`: a policy's score, with no noise and no trainer."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean, pstdev

import click

from lakit.artifacts.archive import read_saved_run
from lakit.cli.exits import BadInput, ExitCode, Failed
from lakit.codec import Config, Limits, Snapshot
from lakit.codec.schemas.elements import schema_differences
from lakit.codec.text import counted, printable
from lakit.codec.words import ROLES
from lakit.engine.agents import Agents
from lakit.engine.stand_in.calls import EngineCrash
from lakit.files import write_file

GIVEN_NETWORKS = "-"
"""What `--evaluate` stands for without a path."""


def evaluate(
    env: str,
    source: str,
    networks: Mapping[str, Snapshot] | None,
    prepare: Callable[..., Agents],
    rounds: int,
    json_file: Path | None,
    limits: Limits,
) -> ExitCode:
    if (source == GIVEN_NETWORKS) == (networks is None):
        raise BadInput("--evaluate needs either a run's folder or checkpoint, or --networks")
    saved = None if networks else read_saved_run(Path(source), limits)
    if saved:
        if env != "random":
            with contextlib.closing((plain := prepare()).environment):
                _check_same_game(env, saved.config, plain.config)
        config = saved.config if env == "random" else None
        agents = prepare(
            networks=saved.networks, method=saved.config.method, release=saved.config.release, config=config
        )
    else:
        agents = prepare(
            networks=networks, method=next(m for m, r in ROLES.items() if {*r} == {*(networks or ())})
        )
    with contextlib.closing(agents.environment):
        try:
            played = [agents.try_out() for _ in range(rounds)]
        except EngineCrash as error:
            raise Failed(str(error)) from None
    score = _score([episode for episodes in played for episode in episodes])
    click.echo(
        f"{printable(env)}, {counted(int(score['episodes']), 'episode')} without noise: "
        + "mean return {mean_return:.2f}, deviation {std_return:.2f}, from {min_return:.2f} to "
        "{max_return:.2f}; mean length {mean_length:.1f}".format_map(score)
    )
    if json_file:
        document = {"format": 1, "iterations": [_score(e) | {"turnaround_s": 0.0} for e in played], **score}
        write_file(json_file, json.dumps(document, indent=2).encode() + b"\n")
    return ExitCode.FINE


def _score(episodes: Sequence[tuple[float, int]]) -> dict[str, float]:
    returns, lengths = zip(*episodes, strict=True)
    measures = {"mean": fmean(returns), "std": pstdev(returns), "min": min(returns), "max": max(returns)}
    return {"episodes": len(returns), "mean_length": fmean(lengths)} | {
        f"{n}_return": v for n, v in measures.items()
    }


def _check_same_game(env: str, trained: Config, played: Config) -> None:
    for side, old, new in (
        ("observations", trained.observation_schema, played.observation_schema),
        ("actions", trained.action_schema, played.action_schema),
    ):
        if changes := list(islice(schema_differences(old, new), 5)):
            raise BadInput(f"the {side} of {env} are not those of that run: {'; '.join(changes)}")
