"""A job from files, in the place of a game: it joins, sends its recording, and takes Complete."""

import selectors
from collections.abc import Mapping
from dataclasses import dataclass

from lakit.codec import Config, Experience
from lakit.transport.hub import Hub
from lakit.transport.link import TRAINING_COMPLETE, Ending, Peer, Run


@dataclass(frozen=True)
class OfflineJob:
    """What a game would have sent. The parts fit together. `lakit.artifacts.offline` reads one."""

    config: Config
    snapshots: tuple[bytes, ...]
    recording: Experience
    """Its arrays may be read-only."""


class OfflineLink:
    """Also its own listener."""

    name = place = "the recording"
    is_game, is_remote, sending = True, False, False
    peer = Peer()

    def __init__(self, job: OfflineJob) -> None:
        self.game_switches: list[list[str]] = []
        self._events: list[Run | Experience | Ending] = [Run(job.config, job.snapshots), job.recording]
        self._admitted = False

    def admit(self, hub: Hub) -> None:
        if not self._admitted:
            self._admitted = True
            hub.add(self)

    def watch(self, selector: selectors.BaseSelector) -> float | None:
        return None

    def poll(self, take_experience: bool) -> Run | Experience | Ending | None:
        return self._events.pop(0) if self._events else None

    def send_set(self, snapshots: Mapping[int, bytes], version: int) -> None:
        """The output folder has them."""

    def send_ping(self) -> None:
        """Nobody waits."""

    def send_complete(self, times: int) -> None:
        self._events = [TRAINING_COMPLETE]

    def close(self) -> None:
        self._events.clear()
