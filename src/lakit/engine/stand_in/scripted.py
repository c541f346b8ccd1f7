"""A clock on which only waiting takes time, and trainers that follow a script on it."""

import functools
import heapq
import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import Config, Control
from lakit.codec.regions import Arrays, Region, RegionMap, plan_regions
from lakit.engine.stand_in import EngineFreeze
from lakit.transport.memory import reset_controls

Action = Callable[[], object]

FOREVER = 1 << 62
"""The turns of a timeout so long that the engine's counter stops growing before it gets there."""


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
        """Sleep for up to `most` turns, or until something happens. Returns how many, at least 1."""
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


class ScriptedTrainer(ABC):
    """A trainer as the engine meets it. The `trainer_` calls write its script, with `at` in seconds."""

    def __init__(self, clock: VirtualClock) -> None:
        self.clock = clock
        self.alive = True

    @abstractmethod
    def disconnect(self) -> None:
        """The engine closes the socket, or frees the regions."""


class ScriptedSocket(ScriptedTrainer):
    def __init__(self, clock: VirtualClock) -> None:
        super().__init__(clock)
        self.is_closed = False
        self._arrived = bytearray()

    def trainer_writes(self, data: bytes, at: float | None = None) -> None:
        self.clock.call_at(at, lambda: self._arrived.extend(b"" if self.is_closed else data))

    def trainer_closes(self, at: float | None = None) -> None:
        self.clock.call_at(at, lambda: setattr(self, "is_closed", True))

    def trainer_exits(self, at: float | None = None) -> None:
        """Leaves the connection open, as when a child of the trainer holds it."""
        self.clock.call_at(at, lambda: setattr(self, "alive", False))

    def disconnect(self) -> None:
        self.is_closed = True

    def wait_to_read(self, poll_s: float, most: int) -> int:
        """Waits up to `most` turns of `poll_s` for bytes or an exit. Returns how many, at least 1."""
        if self._arrived:
            return 1
        if self.is_closed:
            if most > FOREVER // 2:
                raise EngineFreeze("the game spins for good on a closed connection")
            return most
        was_alive = self.alive
        return self.clock.wait_turns(
            poll_s, most, lambda: self.is_closed or bool(self._arrived), lambda: self.alive != was_alive
        )

    def read(self, most: int) -> bytes:
        data = bytes(self._arrived[:most])
        del self._arrived[:most]
        return data

    def peek(self) -> int | None:
        return self._arrived[0] if self._arrived else None

    def write(self, data: memoryview) -> bool:
        """Whether the trainer takes the bytes. A script reads everything at once, until it has closed."""
        return not self.is_closed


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


class ScriptedMemory(ScriptedTrainer):
    """The controls, and regions in plain arrays.

    The steps of the script run one after another, so write them in the order in which things happened, with
    `game_wrote` for the game's part.
    """

    def __init__(self, clock: VirtualClock) -> None:
        super().__init__(clock)
        self.regions = RegionMap({}, {})
        self.arrays: Arrays = functools.cache(_zeros)
        self._words: dict[Control, int] = {}
        self._steps: deque[_Step] = deque()
        self._lag = 0.0
        """How much later than the recorded game the engine took its last turn."""
        self._blocked = False
        reset_controls(self)

    def trainer_writes(self, control: Control, value: int, at: float | None = None) -> None:
        self._add(_Step(at, lambda: self._words.update({control: value})))

    def trainer_offers(self, network_id: int, snapshot: bytes, at: float | None = None) -> None:
        """Fills the region if there is one, sets the id and raises the signal, whether or not that is low."""

        def fill() -> None:
            if network_id in self.regions.networks:
                self.arrays(self.regions.networks[network_id])[:] = np.frombuffer(snapshot, np.uint8)

        self._add(_Step(at, fill))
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

    def create_regions(self, config: Config) -> None:
        self.regions |= plan_regions(config)

    def disconnect(self) -> None:
        self.regions = RegionMap({}, {})

    def _add(self, step: _Step) -> None:
        self._steps.append(step)
        if len(self._steps) == 1:
            self._go_on()

    def _go_on(self) -> None:
        """Runs the steps up to one that has to wait, for the engine or for its time."""
        while self._steps:
            step, now = self._steps[0], self.clock.now()
            if step.awaits:
                control, raised = step.awaits
                self._blocked = bool(self.read(control)) != raised
                if self._blocked:
                    return
                self._lag = now - (step.at or 0.0)
            elif step.at is not None and step.at + self._lag > now + 1e-9:
                self.clock.call_at(step.at + self._lag, self._go_on)
                return
            self._steps.popleft()
            if step.action:
                step.action()


def _zeros(region: Region) -> NDArray[Any]:
    return np.zeros(region.slot.shape, region.slot.dtype)
