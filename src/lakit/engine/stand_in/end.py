"""The calls that a game makes on its communicator: what the transports share, then each of the two.

A timeout counts the turns of a wait loop, and not time. What a call looks at first decides how it fails, so
the order of the checks is the engine's.
"""

import contextlib
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import (
    Complete,
    Config,
    ConfigMessage,
    Control,
    Experience,
    InitialNetwork,
    Layout,
    Message,
    Party,
    Ping,
    ProtocolError,
    Stop,
    TrainedNetwork,
)
from lakit.codec.config import Teams
from lakit.codec.config_json import build_config
from lakit.codec.regions import write_experience
from lakit.codec.stream import encode_fields
from lakit.codec.wire import Scope
from lakit.codec.words import NO_ID, NO_VERSION
from lakit.engine.stand_in import EngineCrash, EngineFreeze
from lakit.engine.stand_in.loading import LoadCheck, LoadedNetworks, LoadResult, engine_load_check
from lakit.engine.stand_in.scripted import FOREVER, ScriptedMemory, ScriptedSocket, ScriptedTrainer

_CHUNK = 1 << 16


class Response(Enum):
    Success = auto()
    Unexpected = auto()
    Completed = auto()
    Timeout = auto()
    NetworkSignalTimeout = auto()


@dataclass(frozen=True)
class Reception:
    """The result of receiving a list of networks."""

    responses: tuple[Response, ...]
    """One for each network that the engine tried to read, in the last list that counted."""
    reason: str
    """What lay behind the first response that is not Success."""

    @property
    def outcome(self) -> Response:
        """The first response that is not Success, which alone decides what the game does next."""
        return next((r for r in self.responses if r is not Response.Success), Response.Success)


@functools.lru_cache(maxsize=256)
def turns_allowed(timeout_s: float, turn_s: float) -> int:
    """The turn in which the counter first exceeds the timeout."""
    with np.errstate(over="ignore"):
        limit = np.float32(timeout_s)
    counter, turns = np.float32(0), 0
    while True:
        steps = np.full(_CHUNK, turn_s, np.float32)
        steps[0] += counter
        counts = np.add.accumulate(steps)  # adds one by one, so it rounds as the engine does
        if counts[-1] > limit:
            return turns + int(np.argmax(counts > limit)) + 1
        if counts[-1] == counter:
            return FOREVER
        counter, turns = counts[-1], turns + _CHUNK


class EngineEnd(ABC):
    """Any call may raise EngineCrash or EngineFreeze.

    `snapshots` are the game's first networks, in id order. The engine notices the exit only of a trainer
    that it has launched. It has no limit on a whole call: `max_wait_s` is ours, so that we do not freeze too.
    """

    def __init__(
        self,
        trainer: ScriptedTrainer,
        config: Config,
        snapshots: Sequence[bytes],
        *,
        is_launched: bool = True,
        timeout_s: float | None = None,
        max_wait_s: float = math.inf,
        load_check: LoadCheck | None = None,
    ) -> None:
        self.trainer = trainer
        self.config = config
        """The config of the team that is making its calls."""
        self.teams = Teams((config,))
        self.timing = config.release.timing
        self.timeout_s = self.timing.default_timeout_s if timeout_s is None else timeout_s
        """The timeout that the user configured."""
        self.loaded = LoadedNetworks(snapshots, load_check or engine_load_check(config.release))
        self.version = NO_VERSION
        """The last version that was read, which the next buffer of any team echoes."""
        self.pings = 0
        self.reason = ""
        """What lay behind the last response that was not Success."""
        self._is_launched, self._max_wait_s = is_launched, max_wait_s
        self._call_began = trainer.clock.now()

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
    def receive_network(self, network_id: int, *, queued: bool = False) -> Response:
        """`queued` says that the engine only looks for a newer set, and does not wait for one."""

    def terminate(self) -> None:
        """Close the socket or free the regions. The trainer's process is left alone."""
        self.trainer.disconnect()

    def receive_in_turn(self) -> Reception:
        """One call for each network, to the first that fails: how cloning and 5.5 receive a set."""
        self._begin_call()
        return self._receive_list(queued=False, read_on=False)

    def receive_networks(self) -> Reception:
        """Receive all the networks, then any newer sets that are queued behind them."""
        self._begin_call()
        read_on = self.timing.reads_on_after_failure
        reception = self._receive_list(queued=False, read_on=read_on)
        while reception.outcome is Response.Success and self._has_queue:
            newer = self._receive_list(queued=True, read_on=read_on)
            if not newer.responses:
                break
            reception = newer
        return reception

    @property
    def _has_queue(self) -> bool:
        return False

    def _receive_list(self, *, queued: bool, read_on: bool) -> Reception:
        """Gives no responses if `queued` and nothing is queued."""
        self.loaded.begin_set(self.config.network_ids)
        responses: list[Response] = []
        reason = ""
        for network_id in self.config.network_ids:
            try:
                response = self.receive_network(network_id, queued=queued)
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
        return Reception(tuple(responses), reason)

    def _check_id(self, expected: int, found: int) -> None:
        if found != expected:
            raise EngineCrash(f"the engine expected network {expected} and got {found}")

    def _load(self, network_id: int, data: bytes) -> Response:
        load = self.loaded.load(network_id, data)
        if load.verdict is LoadResult.REFUSED:
            return self._because(Response.Unexpected, f"network {network_id} does not load: {load.reason}")
        return Response.Success

    def _because(self, response: Response, reason: str) -> Response:
        self.reason = reason
        return response

    def _refuse_shrunk(self, network_id: int) -> Response:
        return self._because(Response.Unexpected, f"network {network_id} no longer has its size")

    @property
    def _trainer_exited(self) -> bool:
        return self._is_launched and not self.trainer.alive

    def _begin_call(self) -> None:
        self._call_began = self.trainer.clock.now()

    def _check_max_wait(self) -> None:
        if self.trainer.clock.now() - self._call_began > self._max_wait_s:
            raise EngineFreeze(f"the trainer has kept the game frozen for over {self._max_wait_s:g} s")


class SocketEnd(EngineEnd):
    """The release's layouts say which fields a message has."""

    trainer: ScriptedSocket

    def send_config(self) -> Response:
        return self.send(ConfigMessage(build_config(self.config)))

    def send_network(self, network_id: int) -> Response:
        if self.loaded.has_shrunk(network_id):
            return self._refuse_shrunk(network_id)
        return self.send(InitialNetwork(network_id, self.loaded.snapshots[network_id]))

    def send_experience(self, experience: Experience) -> Response:
        return self.send(replace(experience, version=self.version))

    def send_stop(self) -> Response:
        return self.send(Stop())

    def send(self, message: Message) -> Response:
        for name, data in encode_fields(message, self.config):
            if self._trainer_exited or not self.trainer.write(data):
                response = Response.Unexpected if self._trainer_exited else Response.Timeout
                place = f"while the game was sending {type(message).__name__}.{name}"
                return self._because(response, f"{self._cause(response, 'the trainer read nothing')} {place}")
        return Response.Success

    def is_waiting(self) -> bool:
        """Takes one ping off the stream. Any byte that starts no message stays there for good."""
        if self._trainer_exited:
            return False
        signal = self.trainer.peek()
        if signal == self._signal(Ping) or signal in self._added:
            self._pass_over(self.trainer.read(1)[0])
        return signal in (self._signal(TrainedNetwork), self._signal(Complete))

    def receive_network(self, network_id: int, *, queued: bool = False) -> Response:
        response = self._read_signal(network_id, queued=queued)
        return self._read_network(network_id) if response is Response.Success else response

    @property
    def _has_queue(self) -> bool:
        return self.timing.drains_queue

    @functools.cached_property
    def _added(self) -> dict[int, Layout]:
        """The messages that a fork's trainer adds, by signal."""
        return {o.signal: o for o in self.config.release.layouts if o.is_added and o.sender is Party.TRAINER}

    def _signal(self, message: type[Message]) -> int:
        return self.config.release.layout(message).signal

    def _read_signal(self, network_id: int, *, queued: bool) -> Response:
        """Success means that a network follows."""
        fixed = self.timing.signal_timeout_s
        timeout_s = 0.0 if queued else self.timeout_s if fixed is None else fixed
        response, signal = self._read(1, timeout_s)
        while signal and (signal[0] == self._signal(Ping) or signal[0] in self._added):
            self._pass_over(signal[0])
            response, signal = self._read(1, timeout_s)
        if response is not Response.Success:
            silent = "a queued set paused" if queued else f"no ping or network came for {timeout_s:g} s"
            reason = f"{self._cause(response, silent)} before network {network_id}"
            if response is Response.Timeout and (queued or fixed is not None):
                response = Response.NetworkSignalTimeout
            return self._because(response, reason)
        if signal[0] == self._signal(TrainedNetwork):
            return Response.Success
        if signal[0] == self._signal(Complete):
            return self._because(Response.Completed, f"Complete came in place of network {network_id}")
        return self._because(
            Response.Unexpected, f"the byte {signal[0]} came in place of network {network_id}"
        )

    def _pass_over(self, signal: int) -> None:
        """Takes a ping, or a message that a fork adds. If that is damaged, the next read meets the damage."""
        if signal not in self._added:
            self.pings += 1
            return
        values: dict[str, Any] = {}
        scope = Scope(self.config, values)
        with contextlib.suppress(ProtocolError, ValueError):
            for name, field in self._added[signal].fields.items():
                slots = field.slots(name, scope)
                arrays = [slot.view(self._read(slot.nbytes, self.timeout_s)[1]) for slot in slots]
                values[name] = field.join(arrays, scope)

    def _read_network(self, network_id: int) -> Response:
        values: dict[str, Any] = {}
        scope = Scope(self.config, values)
        for name, field in self.config.release.layout(TrainedNetwork).fields.items():
            if name == "snapshot" and self.loaded.has_shrunk(network_id):
                raise EngineCrash(
                    f"network {network_id} no longer has its size: the last one had a shorter model"
                )
            arrays = []
            for slot in field.slots(name, scope):
                size = slot.nbytes
                response, data = self._read(size, self.timeout_s)
                if response is not Response.Success:
                    cause = self._cause(response, f"the timeout of {self.timeout_s:g} s ran out")
                    place = f"after {len(data)} of the {size} bytes of network {network_id}'s {name}"
                    return self._because(response, f"{cause} {place}")
                arrays.append(slot.view(data))
            if name == "network_id":
                self._check_id(network_id, arrays[0].item())
            try:
                values[name] = field.join(arrays, scope)
            except ProtocolError as error:  # a fork's own count
                return self._because(Response.Unexpected, f"network {network_id}'s {name} is wrong: {error}")
            if name == "version":
                self.version = values[name]
        return self._load(network_id, values["snapshot"])

    def _read(self, size: int, timeout_s: float) -> tuple[Response, bytes]:
        """One field, or as much of it as comes. To the engine, a closed stream is only a quick timeout."""
        turns, data = turns_allowed(timeout_s, self.timing.turn_s), bytearray()
        while len(data) < size:
            if turns <= 0:
                return Response.Timeout, bytes(data)
            if self._trainer_exited:
                return Response.Unexpected, bytes(data)
            self._check_max_wait()
            turns -= self.trainer.wait_to_read(self.timing.socket_poll_s, turns)
            data += self.trainer.read(size - len(data))
        return Response.Success, bytes(data)

    def _cause(self, response: Response, timeout: str) -> str:
        if response is Response.Unexpected:
            unread = self.trainer.peek() == self._signal(Complete)
            return "the trainer exited, with its Complete still unread," if unread else "the trainer exited"
        return "the trainer closed the connection" if self.trainer.is_closed else timeout


class SharedMemoryEnd(EngineEnd):
    trainer: ScriptedMemory

    def send_config(self) -> Response:
        self.trainer.create_regions(self.config)
        self.trainer.write(Control.ConfigSignal, 1)
        return Response.Success

    def send_network(self, network_id: int) -> Response:
        self._begin_call()
        response = self._wait(Control.NetworkSignal, True, f"asked for network {network_id}")
        if response is not Response.Success:
            return response
        if self.loaded.has_shrunk(network_id):
            return self._refuse_shrunk(network_id)
        self._region(network_id)[:] = np.frombuffer(self.loaded.snapshots[network_id], np.uint8)
        self.trainer.write(Control.NetworkId, network_id)
        self.trainer.write(Control.NetworkSignal, 0)
        return response

    def send_experience(self, experience: Experience) -> Response:
        self._begin_call()
        memory = self.trainer
        response = self._wait(Control.ExperienceSignal, False, "took the last buffer")
        if response is Response.Success:
            words = write_experience(self.config, memory.regions, memory.arrays, experience)
            for control, value in words.items():
                memory.write(control, value)
            memory.write(Control.ExperienceSignal, 1)
        return response

    def send_stop(self) -> Response:
        self.trainer.write(Control.StopSignal, 1)
        return Response.Success

    def is_waiting(self) -> bool:
        return bool(self.trainer.read(Control.NetworkSignal) or self.trainer.read(Control.CompleteSignal))

    def receive_network(self, network_id: int, *, queued: bool = False) -> Response:
        response = self._wait(Control.NetworkSignal, True, f"sent network {network_id}", receiving=True)
        if response is Response.Completed:
            return self._because(response, f"Complete came in place of network {network_id}")
        if response is not Response.Success:
            return response
        self._check_id(network_id, self.trainer.read(Control.NetworkId))
        if self.loaded.has_shrunk(network_id):
            response = self._refuse_shrunk(network_id)
        else:
            response = self._load(network_id, self._region(network_id).tobytes())
        self.trainer.write(Control.NetworkId, NO_ID)
        self.trainer.write(Control.NetworkSignal, 0)
        return response

    def _wait(self, signal: Control, raised: bool, deed: str, *, receiving: bool = False) -> Response:
        """The order matters: signals are looked at before the process, and the counter before a ping."""
        memory = self.trainer
        turns = allowed = turns_allowed(self.timeout_s, self.timing.turn_s)
        while bool(memory.read(signal)) != raised:
            if receiving and memory.read(Control.CompleteSignal):
                memory.write(Control.CompleteSignal, 0)
                return Response.Completed
            if self._trainer_exited:
                return self._because(Response.Unexpected, f"the trainer exited before it {deed}")
            if turns <= 0:
                return self._because(
                    Response.Timeout, f"the trainer neither pinged nor {deed} for {self.timeout_s:g} s"
                )
            if memory.read(Control.PingSignal):
                memory.write(Control.PingSignal, 0)
                self.pings += 1
                turns = allowed
            self._check_max_wait()
            turns -= memory.clock.sleep_turns(self.timing.turn_s, turns)
        return Response.Success

    def _region(self, network_id: int) -> NDArray[Any]:
        return self.trainer.arrays(self.trainer.regions.networks[network_id])
