"""The trainer's end over shared memory: a slot for each set of controls, and a link for the game in it."""

import functools
import itertools
import selectors
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lakit.codec import Config, Control, LimitError, ProtocolError
from lakit.codec.config_json import parse_config_files
from lakit.codec.regions import Arrays, RegionMap, new_region_name, read_experience, read_regions
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.words import NO_ID
from lakit.transport.hub import Hub, Listener
from lakit.transport.launch import EXTERNAL, Launch, LaunchError
from lakit.transport.link import Cause, Ending, LinkEvent, Peer, Run
from lakit.transport.memory import Controls, SharedArrays, SharedControls
from lakit.transport.options import SessionOptions

_REWRITING_S = 2.0


@dataclass(frozen=True)
class Attachment:
    """A team's config, and the regions that it names."""

    config: Config
    regions: RegionMap
    arrays: Arrays


class SharedMemoryLink:
    """The trainer's end of one game's handshakes.

    `attach` reads the config files and opens the regions. It returns None to be asked again later.

    Nobody lowers ConfigSignal in the engine's protocol, and the engine never reads it. This end does, so that
    a raised one means another team, or on `reusable` controls that another game has taken the slot.
    """

    peer = Peer()

    def __init__(
        self,
        controls: Controls,
        attach: Callable[[], Attachment | None],
        name: str = "game",
        reusable: bool = False,
    ) -> None:
        self.name = name
        self.is_game = False
        self.closed = False
        self._controls = controls
        self._attach = attach
        self._reusable = reusable
        self._teams: list[Attachment] = []
        self._joining: Attachment | None = None
        """The team that is being asked for its first networks."""
        self._unsent: deque[tuple[int, bytes]] = deque()
        self._network_offered = False
        self._completes_left: int | None = None

    @property
    def sending(self) -> bool:
        return bool(self._unsent) or self._network_offered or bool(self._completes_left)

    def poll(self, take_experience: bool) -> LinkEvent | None:
        try:
            return self._stopped() or self._step(take_experience)
        except ProtocolError as error:
            # The engine frees the regions right after Stop, so that may be all that went wrong.
            return self._stopped() or Ending(Cause.REFUSED, str(error))

    def send_set(self, snapshots: Mapping[int, bytes], version: int) -> None:
        self._unsent.extend(snapshots.items())

    def send_ping(self) -> None:
        self._controls.write(Control.PingSignal, 1)

    def send_complete(self, times: int) -> None:
        self._completes_left = times

    def close(self) -> None:
        self.closed, self._teams, self._joining = True, [], None

    def _stopped(self) -> Ending | None:
        if not self._controls.read(Control.StopSignal):
            return None
        self.is_game = True
        if self._reusable:
            # The same game may begin again without resetting the controls.
            self._controls.write(Control.NetworkId, NO_ID)
            for signal in (Control.NetworkSignal, Control.ExperienceSignal, Control.CompleteSignal):
                self._controls.write(signal, 0)
        self._controls.write(Control.StopSignal, 0)
        cause = Cause.STOPPED if self._completes_left is None else Cause.COMPLETED
        return Ending(cause, "the game sent Stop")

    def _step(self, take_experience: bool) -> LinkEvent | None:
        controls = self._controls
        if self._completes_left is not None and not self._teams:
            return Ending(Cause.LOST, "a game looks for Complete only once it has sent its networks")
        if self._joining and (run := self._take_networks(self._joining)):
            return run
        is_unread = self.is_game and not (self._teams or self._joining)
        if (is_unread or controls.read(Control.ConfigSignal)) and (ending := self._take_config()):
            return ending
        if self._joining:
            if not (controls.read(Control.NetworkSignal) or self._has_sent_networks(self._joining)):
                controls.write(Control.NetworkSignal, 1)
        elif self._unsent or self._network_offered:
            self._offer_network()
        elif self._completes_left is not None:
            return self._offer_complete(self._completes_left)
        elif take_experience and self._teams and controls.read(Control.ExperienceSignal):
            wanted = controls.read(Control.ReplayBufferId)
            team = next((team for team in self._teams if wanted in team.config.buffer_ids), self._teams[0])
            experience = read_experience(team.config, team.regions, team.arrays, controls.read)
            controls.write(Control.ExperienceSignal, 0)
            return experience
        return None

    def _take_config(self) -> Ending | None:
        """Read the files of the first team, or of a further one, whose ids follow those of the others."""
        known = [*self._teams, *filter(None, [self._joining])]
        self.is_game = True
        if not known:
            self._controls.write(Control.ConfigSignal, 0)
            if self._reusable:
                self._controls.write(Control.CompleteSignal, 0)  # it was meant for the slot's last game
            self._joining = self._attach()
        elif self._completes_left is not None and not self._reusable:
            return None  # the game has taken Complete, and begins again
        elif team := self._attach():
            if set(team.config.network_ids) & {i for other in known for i in other.config.network_ids}:
                if self._reusable:
                    reason = "another game has taken its place, or a team that needs controls of its own"
                    return Ending(Cause.LOST, reason)
                self._controls.write(Control.ConfigSignal, 0)
                raise ProtocolError(
                    "a second communicator uses the same controls, which cannot tell whose turn it is; "
                    "let the teams share one communicator, or give each a trainer of its own"
                )
            if not (self._joining or self._unsent):
                self._controls.write(Control.ConfigSignal, 0)
                self._joining, self._network_offered = team, False
        return None

    def _has_sent_networks(self, team: Attachment) -> bool:
        # Go by the id, not by counting: a signal left raised for a dead game also asks the next one.
        return self._controls.read(Control.NetworkId) == max(team.config.network_ids, default=NO_ID)

    def _take_networks(self, team: Attachment) -> Run | None:
        if self._controls.read(Control.NetworkSignal) or not self._has_sent_networks(team):
            return None
        self._teams.append(team)
        self._joining = None
        return Run(team.config, tuple(team.arrays(r).tobytes() for r in team.regions.networks.values()))

    def _offer_network(self) -> None:
        if self._controls.read(Control.NetworkSignal):
            return
        self._network_offered = bool(self._unsent)
        if self._unsent:
            network_id, snapshot = self._unsent.popleft()
            team = next(team for team in self._teams if network_id in team.regions.networks)
            team.arrays(team.regions.networks[network_id])[:] = np.frombuffer(snapshot, np.uint8)
            self._controls.write(Control.NetworkId, network_id)
            self._controls.write(Control.NetworkSignal, 1)

    def _offer_complete(self, left: int) -> Ending | None:
        """Raise CompleteSignal. Call it only once the last network was taken, as END-TAKEN requires."""
        if self._controls.read(Control.CompleteSignal):
            return None
        self._controls.write(Control.ExperienceSignal, 0)  # or the game's next run would begin with it raised
        if left == 0:
            return Ending(Cause.COMPLETED, "the game took Complete")
        self._controls.write(Control.CompleteSignal, 1)
        self._completes_left = left - 1
        return None


class SharedMemoryListener(Listener):
    """A slot for each set of controls. There is nothing to wait on, so they are polled."""

    def __init__(self, launch: Launch, options: SessionOptions) -> None:
        assert launch.folder is not None
        self._launch, self._options = launch, options
        self._release = options.release or DEFAULT_RELEASE
        self._reusable = options.keep_waiting or not launch.by_engine
        self.slots: list[SharedControls] = []
        self._links: dict[int, SharedMemoryLink] = {}
        self._failing_since: dict[str, float] = {}
        self._activity: object = None
        """It changes whenever a handshake moves on, which last happened at `_busy_at`."""
        self._busy_at = time.perf_counter()
        try:
            for name in launch.guids or [new_region_name() for _ in range(launch.games)]:
                self.slots.append(SharedControls(name, self._release, create=launch.create_controls))
            folder = new_task_folder(launch.folder, launch.task) if launch.make_task_folder else launch.folder
            self._configs = folder / "Configs"
            if launch.create_controls:
                self._configs.mkdir(parents=True, exist_ok=True)
        except (OSError, ProtocolError) as error:
            self.close()
            raise LaunchError(str(error)) from None
        self.folder, self.place = folder, str(folder)
        path = f"-LearningAgentsConfigPath={self._configs.absolute()}"
        self.game_switches = [[EXTERNAL, f"-LearningAgentsControlsGuid={c.name}", path] for c in self.slots]

    def admit(self, hub: Hub) -> None:
        for index, controls in enumerate(self.slots):
            if index not in self._links or (self._links[index].closed and self._reusable):
                attach = functools.partial(self._attach, controls.name)
                self._links[index] = SharedMemoryLink(controls, attach, f"slot {index}", self._reusable)
                hub.add(self._links[index], None if self._launch.by_engine else self._options.idle_limit)

    def watch(self, hub: Hub, selector: selectors.BaseSelector) -> float:
        """Quick while a handshake is under way, and next to no CPU while the game plays."""
        now, links = time.perf_counter(), self._links.values()
        activity = (hub.tally.received, [(link.is_game, link.sending) for link in links])
        if activity != self._activity:
            self._activity, self._busy_at = activity, now
        if any(link.sending for link in links):
            return min(max((now - self._busy_at) / 200, 0.0005), 0.001 if self._launch.by_engine else 0.02)
        return min(max((now - self._busy_at) / 20, 0.0005), 0.02)

    def close(self) -> None:
        for controls in self.slots:
            controls.close()

    def read_config(self, guid: str) -> Config:
        """The config of the game in the slot with this name. Raises ProtocolError."""
        paths = [self._configs / name.replace("{guid}", guid) for name in self._release.config.files.values()]
        files = map(self._read, [self._launch.config_file] if self._launch.config_file else paths)
        return parse_config_files(list(files), self._options.limits, self._options.release)

    def _attach(self, guid: str) -> Attachment | None:
        since = self._failing_since.pop(guid, time.perf_counter())
        try:
            regions = read_regions(config := self.read_config(guid))
            return Attachment(config, regions, SharedArrays(regions))
        except ProtocolError:
            # Games that attach share two of the files, so another may be rewriting them just now.
            if not self._reusable or time.perf_counter() - since >= _REWRITING_S:
                raise
        self._failing_since[guid] = since
        return None

    def _read(self, path: Path) -> bytes:
        try:
            if (size := path.stat().st_size) > (limit := self._options.limits.config_bytes):
                raise LimitError(f"{path} has {size} bytes, above the limit of {limit}")
            return path.read_bytes()
        except OSError as error:
            raise ProtocolError(f"cannot read the config file {path}: {error.strerror}") from None


def new_task_folder(base: Path, task: str) -> Path:
    """Make the first `<base>/<task><N>` that has no Configs folder yet, as the engine does."""
    for number in itertools.count():
        folder = base / f"{task}{number}"
        if not (folder / "Configs").exists():
            break
    (folder / "Configs").mkdir(parents=True)
    return folder
