"""A clock on which only waiting takes time, and a trainer that follows a script on it."""

import heapq
import itertools
from collections.abc import Callable

from lakit.engine.stand_in.responses import EngineFreeze
from lakit.engine.stand_in.waiting import FOREVER

Action = Callable[[], object]


def _ns(seconds: float) -> int:
    return round(seconds * 1e9)


class VirtualClock:
    """Starts at 0, and counts whole nanoseconds so that turns add up exactly.

    Long waits jump to the next action, so whatever should happen during one must be given to `call_at`.
    """

    def __init__(self) -> None:
        self._now = 0
        self._actions: list[tuple[int, int, Action]] = []
        self._order = itertools.count()

    def now(self) -> float:
        return self._now / 1e9

    def call_at(self, at: float | None, action: Action) -> None:
        """Actions of one moment run in the order given. One for now, the past or None runs at once."""
        if at is None or (_ns(at) <= self._now and not self._is_due(self._now)):
            action()
        else:
            heapq.heappush(self._actions, (max(_ns(at), self._now), next(self._order), action))

    def sleep(self, seconds: float) -> None:
        self._advance(self._now + _ns(seconds))

    def sleep_turns(self, turn_s: float, most: int) -> int:
        start = self._now
        return self.wait_turns(turn_s, most, lambda: False, lambda: self._now > start)

    def wait_turns(
        self, turn_s: float, most: int, ready: Callable[[], bool], noticed: Callable[[], bool]
    ) -> int:
        """Wait until `ready`, to the end of the turn in which `noticed` comes true, or for `most` turns."""
        start, turn = self._now, _ns(turn_s)
        while not ready():
            if noticed():
                most = self._turns_since(start, turn)
            if not self._is_due(start + most * turn):
                if most > FOREVER // 2:
                    raise EngineFreeze("the game is frozen for good: no timeout ends this wait")
                self._now = start + most * turn
                break
            self._advance(self._actions[0][0])
        return self._turns_since(start, turn)

    def _turns_since(self, start: int, turn: int) -> int:
        return max(1, -((start - self._now) // turn))

    def _is_due(self, by: int) -> bool:
        return bool(self._actions) and self._actions[0][0] <= by

    def _advance(self, to: int) -> None:
        while self._is_due(to):
            self._now, _, action = heapq.heappop(self._actions)
            action()
        self._now = to


class ScriptedSocket:
    """A `Wire`, and the watched process too. The `trainer_` calls write the script; `at` is in seconds."""

    def __init__(self, clock: VirtualClock) -> None:
        self.clock = clock
        self.alive = True
        self.closed_by_engine = False
        self.sent = bytearray()
        """What the engine has written."""
        self.on_sent: Action | None = None
        """Called after each of the engine's writes, for a script that answers."""
        self.room: int | None = None
        """How much more the trainer's side takes before the engine's writes block. None: anything."""
        self.unread = 0
        """How many scripted bytes the engine has not read, those still to come included."""
        self._arrived = bytearray()
        self._closed = False

    def trainer_writes(self, data: bytes, at: float | None = None) -> None:
        self.unread += len(data)
        self.clock.call_at(at, lambda: self._arrived.extend(b"" if self._closed else data))

    def trainer_closes(self, at: float | None = None) -> None:
        self.clock.call_at(at, lambda: setattr(self, "_closed", True))

    def trainer_exits(self, at: float | None = None) -> None:
        """Leaves the connection open, as when a child of the trainer holds it."""
        self.clock.call_at(at, lambda: setattr(self, "alive", False))

    @property
    def ended(self) -> bool:
        return self._closed

    def wait_to_read(self, poll_s: float, most: int) -> int:
        return 1 if self._arrived else self._wait(poll_s, most, lambda: bool(self._arrived))

    def wait_to_write(self, poll_s: float, most: int) -> int:
        return self._wait(poll_s, most, lambda: self.room != 0)

    def read(self, most: int) -> bytes:
        data = bytes(self._arrived[:most])
        del self._arrived[:most]
        self.unread -= len(data)
        return data

    def peek(self) -> int | None:
        return self._arrived[0] if self._arrived else None

    def write(self, data: memoryview) -> int:
        taken = data[: 0 if self._closed else self.room]
        self.sent += taken
        if self.room is not None:
            self.room -= len(taken)
        if taken and self.on_sent:
            self.on_sent()
        return len(taken)

    def close(self) -> None:
        self.closed_by_engine = True

    def _wait(self, poll_s: float, most: int, ready: Callable[[], bool]) -> int:
        if self._closed:
            if most > FOREVER // 2:
                raise EngineFreeze("the game spins for good on a closed connection")
            return most
        was_alive = self.alive
        return self.clock.wait_turns(
            poll_s, most, lambda: self._closed or ready(), lambda: self.alive != was_alive
        )
