"""A clock on which only waiting takes time, and trainers that follow a script on it."""

import functools
import heapq
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import Config, Control
from lakit.codec.regions import Arrays, Region, RegionMap, plan_regions
from lakit.engine.stand_in.calls import FOREVER, EngineFreeze
from lakit.transport.memory import reset_controls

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


# What a trainer waits for. It never waits for a ping to be taken, which the engine does only when blocked.
_HANDSHAKES = {
    (Control.ConfigSignal, True),
    (Control.NetworkSignal, False),
    (Control.ExperienceSignal, True),
    (Control.CompleteSignal, False),
    (Control.StopSignal, True),
}


@dataclass(frozen=True)
class _Step:
    at: float | None
    action: Action | None = None
    awaits: tuple[Control, bool] | None = None


class ScriptedMemory:
    """`Controls`, regions in plain arrays, and the watched process. `at` is in seconds.

    The `trainer_` calls write the script. To replay a conversation, make them in the order in which things
    happened, with `game_wrote` for the game's part.
    """

    def __init__(self, clock: VirtualClock) -> None:
        self.clock = clock
        self.alive = True
        self.regions: RegionMap | None = None
        """None before the engine has made them, and after it has freed them."""
        self.arrays: Arrays = functools.cache(_zeros)
        self._words: dict[Control, int] = {}
        self._later: deque[_Step] = deque()
        """The steps from the first wait on, which run one after another."""
        self._last_due: float | None = None
        self._lag = 0.0
        self._blocked = False
        reset_controls(self)

    def trainer_writes(self, control: Control, value: int, at: float | None = None) -> None:
        self._add(_Step(at, lambda: self._words.update({control: value})))

    def trainer_fills(self, network_id: int, snapshot: bytes, at: float | None = None) -> None:
        """Writes a network's region, if there is one."""

        def fill() -> None:
            if self.regions and network_id in self.regions.networks:
                self.arrays(self.regions.networks[network_id])[:] = np.frombuffer(snapshot, np.uint8)

        self._add(_Step(at, fill))

    def trainer_offers(self, network_id: int, snapshot: bytes, at: float | None = None) -> None:
        """Fills the region, sets the id and raises the signal, without waiting for it to be low."""
        self.trainer_fills(network_id, snapshot, at)
        self.trainer_writes(Control.NetworkId, network_id, at)
        self.trainer_writes(Control.NetworkSignal, 1, at)

    def trainer_exits(self, at: float | None = None) -> None:
        self._add(_Step(at, lambda: setattr(self, "alive", False)))

    def game_wrote(self, control: Control, value: int, at: float) -> None:
        """The script stands still here until the engine has done the same, and then keeps its pace.

        The recorded game was quicker or slower than the engine, and the trainer took its turns after it.
        Words that no trainer waits for are passed over.
        """
        if (control, bool(value)) in _HANDSHAKES:
            self._add(_Step(at, awaits=(control, bool(value))))

    def read(self, control: Control) -> int:
        return self._words.get(control, 0)

    def write(self, control: Control, value: int) -> None:
        self._words[control] = value
        if self._blocked:
            self._go_on()

    def create_regions(self, config: Config) -> tuple[RegionMap, Arrays]:
        own = plan_regions(config)
        self.regions = self.regions | own if self.regions else own
        return self.regions, self.arrays

    def free_regions(self) -> None:
        self.regions = None

    def _add(self, step: _Step) -> None:
        if step.action and not self._later:
            self.clock.call_at(self._due(step), step.action)
            self._last_due = self._due(step)
            return
        self._later.append(step)
        if len(self._later) == 1:
            self.clock.call_at(self._last_due, self._go_on)

    def _due(self, step: _Step) -> float | None:
        return None if step.at is None else step.at + self._lag

    def _go_on(self) -> None:
        while self._later:
            step, now = self._later[0], self.clock.now()
            if step.awaits:
                control, raised = step.awaits
                self._blocked = bool(self.read(control)) != raised
                if self._blocked:
                    return
                self._lag = now - (step.at or 0.0)
            elif (due := self._due(step)) is not None and due > now + 1e-9:
                self.clock.call_at(due, self._go_on)
                return
            self._later.popleft()
            if step.action:
                step.action()


def _zeros(region: Region) -> NDArray[Any]:
    return np.zeros(region.slot.shape, region.slot.dtype)
