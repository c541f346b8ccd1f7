"""The one way out: every game that the trainer parts from gets Complete, and time to take it.

A close or silence in its place crashes a 5.6 editor that waits on a socket, and freezes any other.
"""

from dataclasses import dataclass

from lakit.transport.clock import Clock
from lakit.transport.link import Cause, Ending, Link

BRIEF_S = 1.0
"""Enough for a game that will find its Complete later, or will see the trainer's exit."""


@dataclass(eq=False)
class _Farewell:
    link: Link
    wait_s: float
    since: float


class Farewells:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._pending: list[_Farewell] = []
        self._ended_at: float | None = None

    def __len__(self) -> int:
        return len(self._pending)

    def add(self, link: Link, wait_s: float) -> None:
        """`link` has been sent Complete. It may keep a trainer that has ended for `wait_s`."""
        self._pending.append(_Farewell(link, wait_s, self._clock.now()))

    def end(self) -> None:
        if self._ended_at is None:
            self._ended_at = self._clock.now()

    def hurry(self) -> None:
        for farewell in self._pending:
            farewell.wait_s = min(farewell.wait_s, BRIEF_S)

    def drop(self, link: Link) -> None:
        self._pending = [farewell for farewell in self._pending if farewell.link is not link]
        link.close()

    def step(self, limit_s: float) -> None:
        """While the trainer runs on, a game has `limit_s` to finish its buffer and find Complete."""
        now = self._clock.now()
        for farewell in list(self._pending):
            event = farewell.link.poll(take_experience=True)
            gone = isinstance(event, Ending) and event.cause is not Cause.REFUSED
            deadline = (
                farewell.since + limit_s if self._ended_at is None else self._ended_at + farewell.wait_s
            )
            if gone or now > deadline:
                self.drop(farewell.link)
