"""The names of a run's files, and its metrics.jsonl read back."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lakit.codec import ProtocolError
from lakit.codec.text import quoted
from lakit.files import blamed

METRICS, RANGES, LOG = "metrics.jsonl", "observation-ranges.json", "train.log"
BEST = "checkpoint_best.zip"
SNAPSHOTS, BEST_SNAPSHOTS, TENSORBOARD = "Snapshots", "BestSnapshots", "TensorBoard"
GAME_LOGS = "GameLogs"
METRICS_START = b'{"format": 1, "event": '
"""How every metrics.jsonl begins."""
RETURN = "experience/episode_return"
AGAINST_OLDER, AGAINST_NEWER = "self_play/return_against_older", "self_play/return_against_newer"

Ranges = list[dict[str, Any]]
"""For each observation, its `element`, `min`, `max`, `mean` and `std`."""

_LONGEST_LINE = 1 << 20


def read_events(path: Path) -> Iterator[dict[str, Any]]:
    """A line that a kill has torn is passed over. Raises FileError, or ProtocolError for a newer format."""
    with blamed("read", path), path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in iter(lambda: file.readline(_LONGEST_LINE), ""):
            try:
                event = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(event, dict) and isinstance(event.get("event"), str):
                if event.get("format") != 1:
                    found = quoted(event.get("format"))
                    raise ProtocolError(f"{path.name} has format {found}, and this lakit reads format 1")
                yield event


def figures(event: dict[str, Any]) -> dict[str, float]:
    """The values of an event that are finite numbers."""
    numbers = ((key, value) for key, value in event.items() if type(value) in (int, float))
    return {key: value for key, value in numbers if -1e300 < value < 1e300}
