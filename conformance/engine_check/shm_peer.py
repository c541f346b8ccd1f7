"""The game under test, over shared memory."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lakit.codec import (
    Complete,
    Control,
    Experience,
    InitialNetwork,
    Party,
    Ping,
    ProtocolError,
    TrainedNetwork,
)
from lakit.codec.config_json import parse_config_files
from lakit.codec.order import completes_needed
from lakit.codec.regions import RegionMap, new_region_name, read_experience, read_regions
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.conformance.engine_check.peer import Left, Options, Peer
from lakit.conformance.judge import events
from lakit.transport import LaunchError
from lakit.transport.launch import EXTERNAL, Launch
from lakit.transport.memory import SharedArrays, SharedControls, region_exists
from lakit.transport.shared_memory import new_task_folder

_TURN_S = 0.002
_FAREWELL_S = 5.0


class SharedMemoryPeer(Peer):
    """`abandoned` says whether the game that launched us has died, of which the memory shows nothing."""

    def __init__(
        self, launch: Launch, options: Options, abandoned: Callable[[], bool] = lambda: False
    ) -> None:
        super().__init__(options)
        assert launch.folder
        if launch.games > 1:
            raise LaunchError("one game is checked at a time")
        release, name = (
            options.release or DEFAULT_RELEASE,
            next(iter(launch.guids), None) or new_region_name(),
        )
        if "regions" not in release.config.files and not launch.config_file:
            raise LaunchError(
                f"engine {release.name} cannot attach over shared memory; let it launch this check"
            )
        try:
            folder = new_task_folder(launch.folder, launch.task) if launch.make_task_folder else launch.folder
            configs = (folder / "Configs").absolute()
            if launch.create_controls:
                configs.mkdir(parents=True, exist_ok=True)
            self._controls = SharedControls(name, release, create=launch.create_controls)
        except (OSError, ProtocolError) as error:
            raise LaunchError(str(error)) from None
        names = [file.replace("{guid}", name) for file in release.config.files.values()]
        self._files = [launch.config_file] if launch.config_file else [configs / file for file in names]
        self.place = str(folder)
        self.game_switches = [
            EXTERNAL,
            f"-LearningAgentsControlsGuid={name}",
            f"-LearningAgentsConfigPath={configs}",
        ]
        self._abandoned = abandoned
        self._regions, self._arrays = RegionMap({}, {}), SharedArrays(())
        self._unsent: list[tuple[int, bytes]] = []
        self.observe(events.Started(shared_memory=True, launched=False, undisturbed=True))

    def meet(self) -> None:
        controls = self._controls
        self._await(lambda: controls.read(Control.ConfigSignal), "begin training", self.options.wait_s)
        self._open()
        for network_id, region in self._regions.networks.items():
            controls.write(Control.NetworkSignal, 1)
            self._await(lambda: not controls.read(Control.NetworkSignal), f"send network {network_id}")
            self.observe(events.Word(Party.ENGINE, Control.NetworkId, controls.read(Control.NetworkId)))
            self._check()
            self.observe(
                events.Written(Party.ENGINE, InitialNetwork(network_id, self._arrays(region).tobytes()))
            )

    def ping(self, *, until_taken: bool = False) -> None:
        self.observe(events.Written(Party.TRAINER, Ping()))
        self._controls.write(Control.PingSignal, 1)
        if until_taken:
            self._await(lambda: not self._controls.read(Control.PingSignal), "lower PingSignal")

    def send_set(self, snapshots: Sequence[bytes], version: int, *, pings_between: bool = False) -> None:
        self._unsent = list(enumerate(snapshots))
        while self._unsent:
            if pings_between:
                self.ping(until_taken=True)
            network_id = self._offer()
            self._await(lambda: not self._controls.read(Control.NetworkSignal), f"take network {network_id}")

    def complete(self) -> None:
        self.observe(events.Written(Party.TRAINER, Complete()))
        self._controls.write(Control.CompleteSignal, 1)
        self._await(lambda: not self._controls.read(Control.CompleteSignal), "lower CompleteSignal")
        self._await(
            self._release_game(completes_needed(self.config) - 1),
            "free its regions",
        )
        self._poll(0)
        raise Left("the game freed its regions")

    def close(self) -> None:
        controls, deadline = self._controls, time.monotonic() + _FAREWELL_S
        has_left = self.seen.ending.game_left and events.Abandoned not in self.seen.time.marks
        if self.seen.has_begun and not (has_left or self.seen.ending.completes):
            while self._unsent and time.monotonic() < deadline:
                if not controls.read(Control.NetworkSignal):
                    self._offer()
                time.sleep(_TURN_S)
            controls.write(Control.ExperienceSignal, 0)
            is_done = self._release_game(completes_needed(self.config))
            while time.monotonic() < deadline and not is_done():
                time.sleep(_TURN_S)
        self._arrays.close()
        controls.close()

    def _release_game(self, completes: int) -> Callable[[], bool]:
        """Gives a step that raises Complete while any are left, and says whether the regions are gone."""
        self._arrays.close()  # on Windows our own view would keep them
        name = next((region.name for region in self._regions if region.name), None)

        def step() -> bool:
            nonlocal completes
            if name is None or not region_exists(name):
                return True
            if completes and not any(
                map(self._controls.read, (Control.CompleteSignal, Control.NetworkSignal))
            ):
                self._controls.write(Control.CompleteSignal, 1)
                completes -= 1
            return False

        return step

    def _offer(self) -> int:
        network_id, snapshot = self._unsent.pop(0)
        self._arrays(self._regions.networks[network_id])[:] = np.frombuffer(snapshot, np.uint8)
        self._controls.write(Control.NetworkId, network_id)
        self._controls.write(Control.NetworkSignal, 1)
        self.observe(events.Written(Party.TRAINER, TrainedNetwork(network_id, snapshot)))
        return network_id

    def _open(self) -> None:
        try:
            files = list(map(self._read, self._files))
            self.observe(
                events.Written(
                    Party.ENGINE, parse_config_files(files, self.options.limits, self.options.release)
                )
            )
            self._regions = read_regions(self.config)
            self._arrays = SharedArrays(self._regions)
        except ProtocolError as error:
            if self.seen.config:
                self._poll(0)  # a game that stops frees its regions at once
            self.observe(events.Unreadable(self.seen.config is None, str(error)))
            self._check()

    def _read(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                return file.read(min(path.stat().st_size, self.options.limits.config_bytes + 1))
        except OSError as error:
            raise ProtocolError(f"cannot read {path}: {error.strerror}") from None

    def _await(self, condition: Callable[[], object], deed: str, limit: float | None = None) -> None:
        limit = limit or self.options.reaction_s
        deadline = time.monotonic() + limit
        while True:
            # Seen before the condition, so that what the game does after meeting it is not held against it.
            acted = any(map(self._controls.read, (Control.StopSignal, Control.ExperienceSignal)))
            late = time.monotonic() > deadline
            if condition():
                return
            if acted or (self._abandoned() and not condition()):
                self._poll(0)
            if late:
                self.give_up(f"the game did not {deed} within {limit:g} s")
            time.sleep(_TURN_S)

    def _receive(self, wait: float) -> None:
        controls, gone = self._controls, self._abandoned()
        if controls.read(Control.ExperienceSignal) and self.seen.has_begun:
            self._take_buffer()
        elif controls.read(Control.StopSignal):
            controls.write(Control.StopSignal, 0)
            self.observe(events.Word(Party.ENGINE, Control.StopSignal, 1))
        elif controls.read(Control.ExperienceSignal) and not self.seen.has_begun:
            self.observe(events.Word(Party.ENGINE, Control.ExperienceSignal, 1))
        elif gone:
            self.observe(events.Died())
        else:
            time.sleep(min(wait, 5 * _TURN_S))

    def _take_buffer(self) -> None:
        if self.seen.ending.completes:  # the regions are closed, and only that a buffer came matters
            nothing = np.zeros(0, np.int32)
            self.observe(
                events.Written(Party.ENGINE, Experience(step_count=0, starts=nothing, lengths=nothing))
            )
            return
        try:
            experience = read_experience(self.config, self._regions, self._arrays, self._controls.read)
            self.observe(events.Written(Party.ENGINE, experience))
        except ProtocolError as error:
            self.observe(events.Unreadable(False, str(error)))
        self._controls.write(Control.ExperienceSignal, 0)
