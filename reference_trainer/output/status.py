"""A run's metrics, in words."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lakit.codec.text import counted
from lakit.reference_trainer.results import Fate

HEADLINES = {
    "experience/episode_return": "return",
    "experience/episode_length": "length",
    "loss/policy": "policy loss",
    "loss/critic": "critic loss",
    "loss/loss": "loss",
    "eval/loss": "held-out loss",
    "policy/kl": "KL",
    "policy/clip_fraction": "clipped",
    "critic/explained_variance": "explained variance",
    "time/steps_per_second": "steps/s",
    "time/updates_per_second": "updates/s",
}


@dataclass(frozen=True)
class Status:
    """What the live display shows."""

    activity: str = "starting"
    updates: int = 0
    goal: int = 0
    games: int = 0
    buffers: str = ""
    metrics: Mapping[str, str] = field(default_factory=dict)
    trend: tuple[float, ...] = ()
    """The recent returns, or for cloning the recent losses."""


def headlines(metrics: Mapping[str, float]) -> dict[str, str]:
    return {label: _number(metrics[tag]) for tag, label in HEADLINES.items() if tag in metrics}


def account(buffers: Mapping[Fate, int]) -> str:
    """Such as `12 buffers (11 learnt, 1 outdated)`."""
    total = sum(buffers.values())
    fates = ", ".join(f"{count} {fate.replace('_', ' ')}" for fate, count in buffers.items() if count)
    return counted(total, "buffer") + (f" ({fates})" if fates else "")


def _number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
