"""The engine's end of a conversation: what the two transports share, above all the receiving of a list."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from lakit.codec import Config, Experience
from lakit.codec.config import Teams
from lakit.codec.words import NO_VERSION
from lakit.engine.stand_in.calls import Clock, EngineCrash, Reception, Response, Watch, Watched
from lakit.engine.stand_in.loading import LoadCheck, LoadedNetworks, LoadResult, engine_load_check


class EngineEnd(ABC):
    """The calls that a game makes on its communicator.

    Any call may raise EngineCrash or EngineFreeze. `snapshots` are the game's first networks, in id order.
    `process` is the trainer, if the engine launched it.
    """

    def __init__(
        self,
        config: Config,
        snapshots: Sequence[bytes],
        *,
        clock: Clock,
        process: Watched | None = None,
        timeout_s: float | None = None,
        max_wait_s: float = math.inf,
        load_check: LoadCheck | None = None,
    ) -> None:
        self.config = config
        """The config of the team that is making its calls."""
        self.teams = Teams((config,))
        self.timing = config.release.timing
        self.timeout_s = self.timing.default_timeout_s if timeout_s is None else timeout_s
        """The timeout that the user configured."""
        self.watch = Watch(clock, process, max_wait_s)
        self.loaded = LoadedNetworks(snapshots, load_check or engine_load_check(config.release))
        self.version = NO_VERSION
        """The last version that was read, which the next buffer of any team echoes."""
        self.pings = 0
        self.reason = ""
        """What lay behind the last response that was not Success."""
        self.terminated = False

    def add_team(self, config: Config, snapshots: Sequence[bytes]) -> Config:
        """Hands the next ids to another team, and returns its config with those."""
        self.teams = self.teams.adding(self.teams.next_ids(config))
        self.loaded.add(snapshots)
        return self.teams.configs[-1]

    @abstractmethod
    def send_config(self) -> Response: ...

    @abstractmethod
    def send_network(self, network_id: int) -> Response: ...

    @abstractmethod
    def send_experience(self, experience: Experience) -> Response:
        """Sends the buffer with the version that the engine holds, in place of the buffer's own."""

    @abstractmethod
    def send_stop(self) -> Response: ...

    @abstractmethod
    def is_waiting(self) -> bool:
        """Whether a network or Complete is waiting. It never blocks."""

    @abstractmethod
    def terminate(self) -> None:
        """Close the socket or free the regions. The trainer's process is left alone."""

    def receive_network(self, network_id: int) -> Response:
        self.watch.begin_call()
        if network_id == self.config.network_ids[0]:
            self.loaded.begin_set(self.config.network_ids)
        return self._receive(network_id, queued=False)

    def receive_in_turn(self) -> Reception:
        """One call for each network, to the first that fails: how cloning and 5.5 receive a set."""
        self.watch.begin_call()
        responses, reason = self._receive_list(queued=False, read_on=False)
        return Reception(responses, reason, sets=int(_all_succeeded(responses)), depth=1)

    def receive_networks(self) -> Reception:
        """Receive all the networks, then any newer sets that are queued behind them.

        The engine does that by recursion. This loop counts the depth that it would reach.
        """
        self.watch.begin_call()
        read_on = self.timing.reads_on_after_failure
        responses, reason = self._receive_list(queued=False, read_on=read_on)
        sets, depth = 0, 1
        while _all_succeeded(responses):
            sets += 1
            if not self._has_queue:
                break
            depth += 1
            newer, reason = self._receive_list(queued=True, read_on=read_on)
            if not newer:
                break
            responses = newer
        return Reception(responses, reason, sets, depth)

    @property
    def _has_queue(self) -> bool:
        return False

    @abstractmethod
    def _receive(self, network_id: int, *, queued: bool) -> Response: ...

    def _receive_list(self, *, queued: bool, read_on: bool) -> tuple[tuple[Response, ...], str]:
        """The responses and the reason for the first failure. No responses: nothing is queued."""
        self.loaded.begin_set(self.config.network_ids)
        responses: list[Response] = []
        reason = ""
        for network_id in self.config.network_ids:
            try:
                response = self._receive(network_id, queued=queued)
            except EngineCrash as crash:
                if reason:
                    raise EngineCrash(f"{crash}, as it read on after this: {reason}") from None
                raise
            if queued and not responses and response is Response.NetworkSignalTimeout:
                break
            responses.append(response)
            if response is not Response.Success:
                reason = reason or self.reason
                if not read_on:
                    break
        return tuple(responses), reason

    def _check_id(self, expected: int, found: int) -> None:
        if found != expected:
            raise EngineCrash(f"the engine expected network {expected} and got {found}")

    def _load(self, network_id: int, data: bytes) -> Response:
        load = self.loaded.load(network_id, data, self.version)
        if load.verdict is LoadResult.REFUSED:
            return self._because(Response.Unexpected, f"network {network_id} does not load: {load.reason}")
        return Response.Success

    def _because(self, response: Response, reason: str) -> Response:
        self.reason = reason
        return response


def _all_succeeded(responses: Sequence[Response]) -> bool:
    return all(response is Response.Success for response in responses)
