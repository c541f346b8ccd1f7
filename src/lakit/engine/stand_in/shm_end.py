"""The engine's end of the shared-memory handshakes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lakit.codec import Config, Control, Experience
from lakit.codec.regions import Arrays, RegionMap, write_experience
from lakit.codec.words import NO_ID
from lakit.engine.stand_in.calls import EngineCrash, Response, turns_allowed
from lakit.engine.stand_in.end import EngineEnd
from lakit.transport.memory import Controls

CreateRegions = Callable[[Config], tuple[RegionMap, Arrays]]


class SharedMemoryEnd(EngineEnd):
    """`create` adds a team's regions and writes the config files, and `free` removes the regions.

    The controls must have been reset already. `options` are those of `EngineEnd`.
    """

    def __init__(
        self,
        controls: Controls,
        create: CreateRegions,
        free: Callable[[], None],
        config: Config,
        snapshots: Sequence[bytes],
        **options: Any,
    ) -> None:
        super().__init__(config, snapshots, **options)
        self.controls = controls
        self._create, self._free = create, free
        self._memory: tuple[RegionMap, Arrays] | None = None

    def send_config(self) -> Response:
        self._memory, self.terminated = self._create(self.config), False
        self.controls.write(Control.ConfigSignal, 1)
        return Response.Success

    def send_network(self, network_id: int) -> Response:
        regions, arrays = self._regions()
        self.watch.begin_call()
        response = self._wait(Control.NetworkSignal, True, f"asked for network {network_id}")
        if response is Response.Success:
            if self.loaded.has_shrunk(network_id):
                return self._because(Response.Unexpected, f"network {network_id} no longer has its size")
            arrays(regions.networks[network_id])[:] = np.frombuffer(
                self.loaded.snapshots[network_id], np.uint8
            )
            self.controls.write(Control.NetworkId, network_id)
            self.controls.write(Control.NetworkSignal, 0)
        return response

    def send_experience(self, experience: Experience) -> Response:
        if self.terminated and len(self.teams) > 1:  # another team has ended, and freed every region
            if experience.buffer_id == 0:
                raise EngineCrash("replay buffer 0 is out of range, since another team has ended")
            return self._because(Response.Unexpected, "another team has ended")
        regions, arrays = self._regions()
        self.watch.begin_call()
        response = self._wait(Control.ExperienceSignal, False, "took the last buffer")
        if response is Response.Success:
            for control, value in write_experience(self.config, regions, arrays, experience).items():
                self.controls.write(control, value)
            self.controls.write(Control.ExperienceSignal, 1)
        return response

    def send_stop(self) -> Response:
        self.controls.write(Control.StopSignal, 1)
        return Response.Success

    def is_waiting(self) -> bool:
        return bool(self.controls.read(Control.NetworkSignal) or self.controls.read(Control.CompleteSignal))

    def terminate(self) -> None:
        self._memory, self.terminated = None, True
        self._free()

    def _receive(self, network_id: int, *, queued: bool) -> Response:
        regions, arrays = self._regions()
        response = self._wait(Control.NetworkSignal, True, f"sent network {network_id}", receiving=True)
        if response is Response.Completed:
            return self._because(response, f"Complete came in place of network {network_id}")
        if response is not Response.Success:
            return response
        self._check_id(network_id, self.controls.read(Control.NetworkId))
        if self.loaded.has_shrunk(network_id):
            response = self._because(Response.Unexpected, f"network {network_id} no longer has its size")
        else:
            response = self._load(network_id, arrays(regions.networks[network_id]).tobytes())
        self.controls.write(Control.NetworkId, NO_ID)
        self.controls.write(Control.NetworkSignal, 0)
        return response

    def _wait(self, signal: Control, raised: bool, deed: str, *, receiving: bool = False) -> Response:
        """The order matters: signals are looked at before the process, and the counter before a ping."""
        controls, watch = self.controls, self.watch
        turns = allowed = turns_allowed(self.timeout_s, self.timing.turn_s)
        while bool(controls.read(signal)) != raised:
            if receiving and controls.read(Control.CompleteSignal):
                controls.write(Control.CompleteSignal, 0)
                return Response.Completed
            if watch.trainer_exited:
                return self._because(Response.Unexpected, f"the trainer exited before it {deed}")
            if turns <= 0:
                return self._because(
                    Response.Timeout, f"the trainer neither pinged nor {deed} for {self.timeout_s:g} s"
                )
            if controls.read(Control.PingSignal):
                controls.write(Control.PingSignal, 0)
                self.pings += 1
                turns = allowed
            watch.check_max_wait("the trainer keeps it waiting")
            turns -= watch.clock.sleep_turns(self.timing.turn_s, turns)
        return Response.Success

    def _regions(self) -> tuple[RegionMap, Arrays]:
        if self._memory is None:
            raise ValueError("there are regions only between send_config and terminate")
        return self._memory
