"""A shared-memory trainer that follows a script on the virtual clock."""

import functools
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import Arrays, Config, Control, Region, RegionMap, plan_regions
from lakit.engine.stand_in.scripted import Action, VirtualClock
from lakit.transport import reset_controls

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
            if self.regions and 0 <= network_id < len(self.regions.networks):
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
        self.regions = plan_regions(config)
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
