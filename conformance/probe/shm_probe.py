"""The probe's end of shared memory."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from lakit.aliases.arguments import renamed
from lakit.codec import NO_ID, Control, Experience, Party, Region, RegionMap, write_experience
from lakit.conformance.games.sample import SampleGame
from lakit.conformance.launching import TrainerLaunch
from lakit.conformance.probe.base import Probe
from lakit.conformance.probe.findings import FAILS
from lakit.transport import SharedArrays


@renamed(stage="launch", world="game")
class SharedMemoryProbe(Probe):
    def __init__(self, launch: TrainerLaunch, game: SampleGame, **options: Any) -> None:
        super().__init__(launch, game, **options)
        assert launch.controls
        self.controls = launch.controls
        self.leisure = 0.0
        """How long the game takes to serve NetworkSignal. A trainer that does not wait its turn shows
        then."""
        self.hold_next_offer = 0.0
        """The same, but only once, as for a game that hitches or is paused."""
        self.regions = RegionMap((), ())
        self.arrays = SharedArrays(())
        self.written: dict[Control, int] = {}
        """The counts and id of the last buffer."""
        self.stale: Callable[[Region], object] | None = None
        """Fills each region of experience before a buffer is written over its first rows."""
        self._taking = False

    def connect(self) -> None:
        """The controls were there before the trainer was."""

    def send_config(self) -> None:
        def edit_each(documents: dict[str, dict[str, Any]]) -> None:
            for document in documents.values():
                if self.edit:
                    self.edit(document)

        self.regions, self.arrays = self.launch.create_regions(
            self.config, edit=edit_each, newline=self.newline
        )
        self.timeline.add(Party.ENGINE, "writes the config files and raises ConfigSignal")
        self.controls.write(Control.ConfigSignal, 1)

    def send_networks(self, count: int | None = None) -> None:
        self.begun = True
        for network_id, snapshot in enumerate(self.game.snapshots[:count]):
            ready = "LAUNCH-READY" in self.confirmed
            self._await(
                lambda: self.controls.read(Control.NetworkSignal),
                "SHM-ASK",
                f"asking for network {network_id}",
                ready,
            )
            self.confirmed.add("LAUNCH-READY")
            self.timeline.add(Party.TRAINER, "asks for a network")
            time.sleep(self.leisure)
            self.arrays(self.regions.networks[network_id])[:] = np.frombuffer(snapshot, np.uint8)
            self.controls.write(Control.NetworkId, network_id)
            self.controls.write(Control.NetworkSignal, 0)
            self.timeline.add(Party.ENGINE, f"network {network_id}", len(snapshot))
        self._taking = count is None

    def send_stop(self) -> None:
        self.timeline.add(Party.ENGINE, "Stop")
        self.controls.write(Control.StopSignal, 1)
        self.terminate()

    def terminate(self) -> None:
        self._taking = False
        self.launch.free_regions()

    def await_experience_taken(self) -> None:
        self._await(
            lambda: not self.controls.read(Control.ExperienceSignal), "SHM-TAKE", "lowering ExperienceSignal"
        )

    def _write_experience(self, experience: Experience) -> None:
        self.await_experience_taken()
        if self.stale:
            for regions in self.regions.buffers[experience.buffer_id].values():
                for region in regions:
                    self.stale(region)
        self.written = write_experience(self.config, self.regions, self.arrays, experience)
        for control, value in self.written.items():
            self.controls.write(control, value)
        self.controls.write(Control.ExperienceSignal, 1)

    def _await(
        self, condition: Callable[[], object], requirement: str, deed: str, ready: bool = True
    ) -> None:
        """One of the engine's waits, which a Ping restarts. Until the trainer is `ready`, it is still
        starting."""
        began = self._heard_at = self.clock.now()
        while True:
            gone, now = self.gone(), self.clock.now()
            if condition():
                return
            self._pump()
            if ready := ready or self.pings > 0:
                self.confirmed.add("LAUNCH-READY")
            broken = requirement if ready else "LAUNCH-READY"
            if gone:
                self.fail(broken, f"a trainer {deed}", f"{gone} before {deed}", FAILS)
            if now - self._heard_at > self.timeout and not condition():
                got = f"the trainer was silent for {self.timeout:g} s without {deed}"
                self.fail(
                    broken, f"a trainer {deed}", got, f"the engine times out, and {FAILS}", needs_retry=True
                )
            if now - began > (limit := self.answer_limit * self.timeout_scale):
                got = f"the trainer pinged for {limit:g} s without {deed}"
                self.fail(broken, f"a trainer {deed}", got, "the editor stays frozen", needs_retry=True)

    def _read(self, wait: float) -> None:
        controls = self.controls
        # In this order, a Ping or a network that was raised before Complete is taken before it.
        complete = self._taking and controls.read(Control.CompleteSignal)
        if controls.read(Control.PingSignal):
            controls.write(Control.PingSignal, 0)
            self._heard()
            self._on_ping()
        if self._taking and controls.read(Control.NetworkSignal):
            self._take_network()
        elif complete:
            controls.write(Control.CompleteSignal, 0)
            self._on_complete()
        else:
            time.sleep(wait / 2 if self._partial else wait)

    def _take_network(self) -> None:
        offered = self._offer()
        wait, self.hold_next_offer = max(self.leisure, self.hold_next_offer), 0.0
        if wait:
            time.sleep(wait)
            if self.controls.read(Control.CompleteSignal) and not self.completes:
                self.note(
                    "END-TAKEN",
                    "CompleteSignal only after the last network has been taken",
                    "CompleteSignal was raised while a network was still on offer",
                    "now and then the engine sees Complete first, and the game is left with a mixed set",
                )
            if self._offer() != offered:
                got = "NetworkId or the region changed while NetworkSignal was raised"
                self.fail(
                    "SHM-OFFER",
                    "both written first, then left alone",
                    got,
                    "the editor crashes on the id, or loads half a network",
                )
        network_id, snapshot = offered
        if not self.buffers and network_id != 0:
            got = "NetworkSignal was raised again after the last initial network"
            self.fail(
                "SHM-ASK",
                "one request for each network",
                got,
                "the editor takes it for a reply, and crashes on the id",
            )
        self._check_id(network_id)
        self.controls.write(Control.NetworkId, NO_ID)
        self.controls.write(Control.NetworkSignal, 0)
        self._heard()
        if snapshot:
            self._on_network(network_id, snapshot)

    def _offer(self) -> tuple[int, bytes]:
        network_id, regions = self.controls.read(Control.NetworkId), self.regions.networks
        return network_id, self.arrays(regions[network_id]).tobytes() if 0 <= network_id < len(
            regions
        ) else b""
