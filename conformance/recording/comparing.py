"""How far a replayed set is from the recorded one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lakit.codec import Config, ProtocolError, parse_snapshot
from lakit.codec.snapshot.layers import structure_difference, walk_arrays


@dataclass(frozen=True)
class Distance:
    value: float
    """The largest |replayed - recorded| / max(1, |recorded|) of any weight. Infinite if none can be given."""
    place: str = ""


def distance(config: Config, recorded: Sequence[bytes], replayed: Sequence[bytes]) -> Distance:
    found = [
        _between(f"the {role}", old, new)
        for role, old, new in zip(config.roles, recorded, replayed, strict=True)
        if old != new
    ]
    return max(found, key=lambda each: each.value, default=Distance(0.0))


def _between(name: str, recorded: bytes, replayed: bytes) -> Distance:
    try:
        old, new = parse_snapshot(recorded), parse_snapshot(replayed)
    except ProtocolError as error:
        return Distance(np.inf, f"one version of {name} does not parse: {error}")
    if difference := structure_difference(old, new):
        return Distance(np.inf, f"in {name}, {difference}")
    if old.compatibility_hash != new.compatibility_hash:
        return Distance(np.inf, f"{name} has another compatibility hash")
    worst = Distance(0.0)
    for (path, was), (_, now) in zip(walk_arrays(old), walk_arrays(new), strict=True):
        with np.errstate(invalid="ignore"):
            a, b = was.astype(np.float64).ravel(), now.astype(np.float64).ravel()
            errors = np.abs(b - a) / np.maximum(1, np.abs(a))
        errors[np.isnan(errors)] = np.inf
        errors[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
        if errors.size and errors[at := int(errors.argmax())] > worst.value:
            place = f"value {at} of {name}'s {path} is {b[at]:.9g}, and was {a[at]:.9g}"
            worst = Distance(float(errors[at]), place)
    return worst
