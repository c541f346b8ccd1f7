"""`lakit play --evaluate`: a policy's score, with no noise and no trainer."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist, fmean, pstdev, stdev

import click

from lakit.codec import CompletionMode, Method
from lakit.codec.text import counted, printable
from lakit.engine.agents import Agents
from lakit.engine.buffers import Episode
from lakit.files import write_file

GIVEN_NETWORKS = "-"
"""What `--evaluate` stands for without a path."""

_ENDINGS = {
    CompletionMode.Terminated: "terminated",
    CompletionMode.Truncated: "truncated",
    CompletionMode.Running: "unfinished",
}
_T_OF_FEW = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}
"""The 97.5th percentile of Student's t, by degrees of freedom, where the series for it is too coarse."""


def evaluate(env: str, agents: Agents, rounds: int, json_file: Path | None, *, has_config: bool) -> None:
    """`has_config` says whether a config has shown that the networks were made for these schemas."""
    played = [agents.try_out() for _ in range(rounds)]
    episodes = [episode for own in played for episode in own]
    score, endings = _score(episodes), Counter(_ENDINGS[episode.ending] for episode in episodes)
    noise = "from flow matching's noise" if agents.config.method is Method.FLOW else "without noise"
    click.echo(
        f"{printable(env)}, {counted(len(episodes), 'episode')} {noise}: "
        + "mean return {mean_return:.2f}, deviation {std_return:.2f}, from {min_return:.2f} to "
        "{max_return:.2f}; mean length {mean_length:.1f}".format_map(score)
    )
    if interval := _interval([episode.total_reward for episode in episodes]):
        click.echo(f"The 95% confidence interval of the mean is {interval[0]:.2f} to {interval[1]:.2f}.")
    else:
        click.echo("One episode gives no interval for the mean; raise --agents or --iterations.")
    click.echo(f"Endings: {', '.join(f'{count} {name}' for name, count in endings.most_common())}.")
    if endings["unfinished"]:
        longest = max(episode.length for episode in episodes)
        click.echo(
            f"lakit cut the unfinished episodes off after {longest:,} steps, so their returns are partial."
        )
    if (mark := agents.environment.solved_at) is not None:
        verdict = "reaches" if score["mean_return"] >= mark else "is below"
        click.echo(f"The mean {verdict} {mark:g}, from which the task counts as solved.")
        if interval and interval[0] < mark < interval[1]:
            click.echo("That mark is inside the interval; --iterations plays more episodes.")
    if env == "random":
        click.echo("The rewards of `random` are noise, so this shows only that the networks run.")
    elif not has_config:
        click.echo("Not checked: whether the networks were trained for this game. Only their sizes fit it.")
    if json_file:
        rounds_played = [_score(own) | {"turnaround_s": 0.0} for own in played]
        document = {
            "format": 1,
            "iterations": rounds_played,
            **score,
            "interval": interval,
            "endings": endings,
        }
        write_file(json_file, json.dumps(document, indent=2).encode() + b"\n")


def _interval(returns: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% confidence interval for the mean. One value has none."""
    if not (freedom := len(returns) - 1):
        return None
    z = NormalDist().inv_cdf(0.975)
    terms = (z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96)  # Fisher's series, in 1 / freedom
    t = _T_OF_FEW.get(freedom) or sum(term / freedom**power for power, term in enumerate(terms))
    mean, margin = fmean(returns), t * stdev(returns) / math.sqrt(len(returns))
    return mean - margin, mean + margin


def _score(episodes: Sequence[Episode]) -> dict[str, float]:
    returns = [episode.total_reward for episode in episodes]
    return {
        "episodes": len(returns),
        "mean_length": fmean(episode.length for episode in episodes),
        "mean_return": fmean(returns),
        "std_return": pstdev(returns),
        "min_return": min(returns),
        "max_return": max(returns),
    }
