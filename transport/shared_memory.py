"""The trainer's end over shared memory: a slot for each set of controls, and a link for the game in it."""

import itertools
import selectors
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lakit.codec import Config, Control, Experience, LimitError, ProtocolError
from lakit.codec.config_json import parse_config_files
from lakit.codec.regions import Arrays, RegionMap, new_region_name, read_experience, read_regions
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.words import NO_ID
from lakit.transport.clock import Clock
from lakit.transport.hub import Hub, Listener
from lakit.transport.launch import EXTERNAL, Launch, LaunchError
from lakit.transport.link import Cause, Ending, Peer, Run
from lakit.transport.memory import Controls, SharedArrays, SharedControls
from lakit.transport.options import SessionOptions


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
        *,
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

    def poll(self, take_experience: bool) -> Run | Experience | Ending | None:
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
        return Ending(
            Cause.STOPPED if self._completes_left is None else Cause.COMPLETED, "the game sent Stop"
        )

    def _step(self, take_experience: bool) -> Run | Experience | Ending | None:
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
                    return Ending(
                        Cause.LOST,
                        "another game has taken its place, or a team that needs controls of its own",
                    )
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

    is_remote = False

    def __init__(self, launch: Launch, options: SessionOptions, clock: Clock) -> None:
        assert launch.folder is not None
        self._launch, self._options, self._clock = launch, options, clock
        self._reusable = options.keep_waiting or not launch.by_engine
        self._slots: dict[SharedControls, SharedMemoryLink | None] = {}
        self._failing_since: dict[str, float] = {}
        self._busy_at = clock.now()
        self._seen: object = None
        try:
            for name in launch.guids or [new_region_name() for _ in range(launch.games)]:
                self._slots[
                    SharedControls(name, options.release or DEFAULT_RELEASE, create=launch.create_controls)
                ] = None
            self.folder = (
                new_task_folder(launch.folder, launch.task) if launch.make_task_folder else launch.folder
            )
            if launch.create_controls:
                (self.folder / "Configs").mkdir(parents=True, exist_ok=True)
        except (OSError, ProtocolError) as error:
            self.close()
            raise LaunchError(str(error)) from None
        self.place = str(self.folder)
        path = f"-LearningAgentsConfigPath={(self.folder / 'Configs').absolute()}"
        self.game_switches = [[EXTERNAL, f"-LearningAgentsControlsGuid={c.name}", path] for c in self._slots]

    def admit(self, hub: Hub) -> None:
        for index, (controls, link) in enumerate(self._slots.items()):
            if link is None or (link.closed and self._reusable):
                self._slots[controls] = link = self._new_link(controls, f"slot {index}")
                hub.add(link, None if self._launch.by_engine else self._options.idle_limit)
        seen = (hub.tally.received, [link and (link.is_game, link.sending) for link in self._slots.values()])
        if seen != self._seen:
            self._seen, self._busy_at = seen, self._clock.now()

    def watch(self, selector: selectors.BaseSelector) -> float | None:
        # Quick while a handshake is under way, and next to no CPU while the game plays.
        if any(link and link.sending for link in self._slots.values()):
            return min(
                max((self._clock.now() - self._busy_at) / 200, 0.0005),
                0.001 if self._launch.by_engine else 0.02,
            )
        return min(max((self._clock.now() - self._busy_at) / 20, 0.0005), 0.02)

    def close(self) -> None:
        for controls in self._slots:
            controls.close()

    def _new_link(self, controls: SharedControls, name: str) -> SharedMemoryLink:
        return SharedMemoryLink(controls, lambda: self._attach(controls.name), name, reusable=self._reusable)

    def _attach(self, guid: str) -> Attachment | None:
        try:
            config = parse_config_files(
                list(map(self._read, self._files(guid))), self._options.limits, self._options.release
            )
            regions = read_regions(config)
            attachment = Attachment(config, regions, SharedArrays(regions))
        except ProtocolError:
            # Games that attach share two of the files, so another may be rewriting them just now.
            since = self._failing_since.setdefault(guid, self._clock.now())
            if self._reusable and self._clock.now() - since < 2.0:
                return None
            del self._failing_since[guid]
            raise
        self._failing_since.pop(guid, None)
        return attachment

    def _files(self, guid: str) -> list[Path]:
        if self._launch.config_file:
            return [self._launch.config_file]
        names = (self._options.release or DEFAULT_RELEASE).config.files.values()
        return [self.folder / "Configs" / name.replace("{guid}", guid) for name in names]

    def _read(self, path: Path) -> bytes:
        try:
            if (size := path.stat().st_size) > self._options.limits.config_bytes:
                raise LimitError(
                    f"{path} has {size} bytes, above the limit of {self._options.limits.config_bytes}"
                )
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
