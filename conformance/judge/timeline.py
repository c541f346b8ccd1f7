"""What was sent and what came, and when."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lakit.codec import Party

_HEAD, _TAIL = 100, 200


@dataclass(frozen=True)
class Moment:
    at: float
    """Seconds since the launch."""
    party: Party | None
    """None for a finding or a remark."""
    what: str
    size: int = 0
    """In bytes, where that matters."""
    count: int = 1
    """How often it came in a row, the last time at `until`."""
    until: float = 0.0


class Timeline:
    """Keeps the beginning and the end of a long conversation."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._moments: list[Moment] = []
        self._left_out = 0

    def add(self, party: Party | None, what: str, size: int = 0, count: int = 1) -> None:
        at, moments = self._now(), self._moments
        if moments and (moments[-1].party, moments[-1].what) == (party, what):
            moments[-1] = replace(moments[-1], count=moments[-1].count + count, until=at)
            return
        moments.append(Moment(at, party, what, size, count, at))
        if len(moments) > _HEAD + _TAIL:
            del moments[_HEAD]
            self._left_out += 1

    def take(self) -> tuple[Moment, ...]:
        """The moments since the last call."""
        moments, self._moments = self._moments, []
        if self._left_out:
            at = moments[_HEAD].at
            moments.insert(_HEAD, Moment(at, None, f"{self._left_out} more events are left out", until=at))
            self._left_out = 0
        return tuple(moments)
