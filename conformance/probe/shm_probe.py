"""The probe's end of shared memory."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lakit.codec import Config, Control, Experience, InitialNetwork, Party
from lakit.codec.regions import Region, write_experience
from lakit.codec.words import NO_ID
from lakit.conformance.judge import events
from lakit.conformance.judge.thresholds import PAUSE_S
from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.probe.base import MOMENT_S, Probe
from lakit.engine.game import Game, GameError

_SPINS = 50_000
"""How many reads of a control take about a millisecond."""
_LULL, _LONGEST_SLEEP_S = 50, 0.02
"""The probe sleeps a fiftieth of the time since anything happened, to leave the cores free."""


class SharedMemoryProbe(Probe):
    def __init__(self, launch: TrainerLaunch, game: Game, **options: Any) -> None:
        super().__init__(launch, game, **options)
        if self.slot >= len(launch.slots):
            raise GameError("over shared memory, each communicator needs controls of its own in the launch")
        self.arrays = memory = launch.slots[self.slot]
        self.controls, self.regions = memory.controls, memory.regions
        self.leisure = 0.0
        """How long the game takes to serve NetworkSignal. A delay exposes a trainer that does not wait."""
        self.hold_next_offer = 0.0
        """A delay before the next offered network is taken, as in a game that hitches or is paused."""
        self.looks = 0
        """How many of the next reads spin on NetworkSignal, to see the id the instant that it is raised."""
        self.written: dict[Control, int] = {}
        """The counts and id of the last buffer."""
        self.stale: Callable[[Region], object] | None = None
        """Fills each region of experience before a buffer is written over its first rows."""
        self._taking = False

    def connect(self) -> None:
        """The controls were there before the trainer was."""

    def _write_config(self, config: Config) -> None:
        self._taking = False
        self.regions, _ = self.launch.create_regions(
            config, edit=self.edit, newline=self.newline, slot=self.slot
        )
        self.observe(events.Written(Party.ENGINE, config))
        self.write(Control.ConfigSignal, 1)

    def _write_networks(self, networks: Iterable[InitialNetwork]) -> None:
        for network in networks:
            self._await(lambda: self.controls.read(Control.NetworkSignal))
            self.observe(events.Word(Party.TRAINER, Control.NetworkSignal, 1))
            time.sleep(self.leisure)
            self.arrays(self.regions.networks[network.network_id])[:] = np.frombuffer(
                network.snapshot, np.uint8
            )
            self.controls.write(Control.NetworkId, network.network_id)
            self.observe(events.Written(Party.ENGINE, network))
            self.write(Control.NetworkSignal, 0)
        self._taking = self.seen.has_begun
        self.listen(MOMENT_S * self._taking)  # a request too many would otherwise pass for an answer

    def _write_stop(self) -> None:
        self.write(Control.StopSignal, 1)

    def terminate(self) -> None:
        self._taking = False
        self.launch.free_regions(self.slot)

    def write(self, control: Control, value: int) -> None:
        self.controls.write(control, value)
        self.observe(events.Word(Party.ENGINE, control, value))

    def await_experience_taken(self) -> None:
        self._await(lambda: Control.ExperienceSignal not in self.seen.link.raised)

    def _write_experience(self, experience: Experience) -> None:
        self.await_experience_taken()
        if self.stale:
            for regions in self.regions.buffers[experience.buffer_id].values():
                for region in regions:
                    self.stale(region)
        self.written = write_experience(self.configs, self.regions, self.arrays, experience)
        for control, value in self.written.items():
            self.controls.write(control, value)
        self.observe(events.Written(Party.ENGINE, experience))
        self.write(Control.ExperienceSignal, 1)

    def _read(self, wait: float) -> bool:
        controls, looked_at, first_id = self.controls, self.now(), None
        if spins := self.looks > 0 and self.seen.is_waiting and wait > 0:
            first_id = controls.read_at_signal(Control.NetworkSignal, Control.NetworkId, _SPINS)
            self.looks -= 1
        # In this order, whatever the trainer did before it raised a signal is observed before that.
        complete = self._taking and controls.read(Control.CompleteSignal)
        offered = self._taking and controls.read(Control.NetworkSignal)
        for control in [control for control in self.seen.link.raised if not controls.read(control)]:
            self.observe(events.Word(Party.TRAINER, control, 0))
        if controls.read(Control.PingSignal):
            self._lower(Control.PingSignal)
        if offered:
            self._take_network(first_id)
        elif complete:
            self._lower(Control.CompleteSignal)
        self.observe(events.Quiet(), looked_at)
        if not (offered or complete or spins):
            lull = min(self.seen.time.stalled_s / _LULL, _LONGEST_SLEEP_S) if wait else 0
            time.sleep(wait / 2 if self.seen.reply.partial else max(wait, lull))
        return bool(offered or complete)

    def _lower(self, signal: Control) -> None:
        self.observe(events.Word(Party.TRAINER, signal, 1))
        self.write(signal, 0)

    def _take_network(self, first_id: int | None) -> None:
        self.observe(offer := self._offer(first_id))
        # A wrong id may be one that the trainer has yet to write.
        second_look = PAUSE_S * (offer.network_id != self.seen.due)
        wait, self.hold_next_offer = max(self.leisure, self.hold_next_offer, second_look), 0.0
        if wait:
            time.sleep(wait)
            if self.controls.read(Control.CompleteSignal):
                self.observe(events.Word(Party.TRAINER, Control.CompleteSignal, 1))
            if (again := self._offer()) != offer:
                self.observe(again)
        self.controls.write(Control.NetworkId, NO_ID)
        self.write(Control.NetworkSignal, 0)

    def _offer(self, network_id: int | None = None) -> events.Offered:
        network_id = self.controls.read(Control.NetworkId) if network_id is None else network_id
        region = self.regions.networks.get(network_id)
        return events.Offered(network_id, self.arrays(region).tobytes() if region else b"")
