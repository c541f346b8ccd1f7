"""The trainer's end of one game's shared-memory handshakes."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lakit.codec import NO_ID, Arrays, Config, Control, Experience, ProtocolError, RegionMap, read_experience
from lakit.transport.link import Cause, Ending, NetworkSet, Run
from lakit.transport.memory import Controls


@dataclass(frozen=True)
class Attachment:
    """A game's config, and the regions that it names."""

    config: Config
    regions: RegionMap
    arrays: Arrays


class SharedMemoryLink:
    """`attach` reads the config files and opens the regions. It returns None to be asked again later.

    Nobody lowers ConfigSignal in the engine's protocol, and the engine never reads it. On `reusable`
    controls this end lowers it, so that a raised one means that another game has taken the slot.
    """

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
        self._game: Attachment | None = None
        self._joined = False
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

    def send_set(self, networks: NetworkSet) -> None:
        self._unsent.extend(enumerate(networks.snapshots))

    def send_ping(self) -> None:
        self._controls.write(Control.PingSignal, 1)

    def send_complete(self, times: int) -> None:
        self._completes_left = times

    def close(self) -> None:
        self.closed, self._game = True, None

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
        controls, game = self._controls, self._game
        if self._completes_left is not None and not self._joined:
            return Ending(Cause.LOST, "a game looks for Complete only once it has sent its networks")
        if game is None:
            if not self.is_game and not controls.read(Control.ConfigSignal):
                return None
            if self._reusable:
                controls.write(Control.ConfigSignal, 0)
                controls.write(Control.CompleteSignal, 0)  # it was meant for the slot's last game
            self.is_game = True
            game = self._game = self._attach()
            if game is None:
                return None
        elif self._reusable and controls.read(Control.ConfigSignal):
            return Ending(Cause.LOST, "another game has taken its place")
        if not self._joined:
            return self._ask_for_networks(game)
        if self._unsent or self._network_offered:
            self._offer_network(game)
        elif self._completes_left is not None:
            return self._offer_complete(self._completes_left)
        elif take_experience and controls.read(Control.ExperienceSignal):
            experience = read_experience(game.config, game.regions, game.arrays, controls.read)
            controls.write(Control.ExperienceSignal, 0)
            return experience
        return None

    def _ask_for_networks(self, game: Attachment) -> Run | None:
        if self._controls.read(Control.NetworkSignal):
            return None
        # Go by the id, not by counting: a signal left raised for a dead game also asks the next one.
        if self._controls.read(Control.NetworkId) != len(game.regions.networks) - 1:
            self._controls.write(Control.NetworkSignal, 1)
            return None
        self._joined = True
        return Run(game.config, tuple(game.arrays(region).tobytes() for region in game.regions.networks))

    def _offer_network(self, game: Attachment) -> None:
        if self._controls.read(Control.NetworkSignal):
            return
        self._network_offered = bool(self._unsent)
        if self._unsent:
            network_id, snapshot = self._unsent.popleft()
            game.arrays(game.regions.networks[network_id])[:] = np.frombuffer(snapshot, np.uint8)
            self._controls.write(Control.NetworkId, network_id)
            self._controls.write(Control.NetworkSignal, 1)

    def _offer_complete(self, left: int) -> Ending | None:
        """Only after the last network was taken: the engine looks at the two signals one after the other."""
        if self._controls.read(Control.CompleteSignal):
            return None
        self._controls.write(Control.ExperienceSignal, 0)  # or the game's next run would begin with it raised
        if left == 0:
            return Ending(Cause.COMPLETED, "the game took Complete")
        self._controls.write(Control.CompleteSignal, 1)
        self._completes_left = left - 1
        return None
