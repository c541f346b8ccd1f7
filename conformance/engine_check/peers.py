"""The game under test, as the cases see it on either transport.

The peers do not use `transport`'s links. A link sends only whole sets and refuses a faulty game, while a
peer has to split and interleave its messages, and pass every byte and control that it sees to the judge.
"""

import contextlib
import select
import selectors
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from lakit.codec import (
    Complete,
    Config,
    Control,
    Experience,
    InitialNetwork,
    Limits,
    Message,
    Party,
    Ping,
    ProtocolError,
    Release,
    TrainedNetwork,
    encode,
)
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.forks import fork_message
from lakit.codec.order import State, completes_needed
from lakit.codec.regions import RegionMap, read_experience, read_regions
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Broken
from lakit.conformance.judge.judging import Judge
from lakit.transport import LaunchError, SessionOptions, clock
from lakit.transport.launch import Launch, Launchers
from lakit.transport.memory import SharedArrays, region_exists
from lakit.transport.shared_memory import SharedMemoryListener
from lakit.transport.sockets import game_switches, listen

_READ_SIZE = 1 << 20
_MOST_STRANGERS = 32
_GAP_S = 0.01
"""A pause inside a set that is split."""
_STALL_PING_S = 0.5
_TURN_S = 0.002
"""Between two looks at shared memory."""
_SOCKET_FAREWELL_S, _SHM_FAREWELL_S = 2.0, 5.0


@dataclass(frozen=True)
class Options:
    release: Release | None = None
    """None to take the release from the game's config."""
    limits: Limits = DEFAULT_LIMITS
    wait_s: float = 600.0
    """How long the game may take to begin, and to fill each buffer."""
    timeout_s: float = 10.0
    """The game's own timeout."""
    reaction_s: float = 20.0
    """How long the game may take for what it should do at once, such as taking a network."""


class Left(Exception):
    """The game has gone or fallen silent. The message says how."""

    def __init__(self, how: str, *, stopped: bool = False, silent: bool = False) -> None:
        super().__init__(how)
        self.stopped, self.silent = stopped, silent


class Peer(ABC):
    """Any call may raise Left, or Broken for a fault after which the conversation cannot go on."""

    place: str
    """The address or the folder."""
    game_switches: list[str]

    def __init__(self, launch: Launch, options: Options) -> None:
        self.transport, self.options = launch.transport, options
        self._launchers = Launchers(launch)
        self.judge = Judge([Party.ENGINE], options.release, options.limits)
        self.seen = self.judge.conversation
        self.is_answered = False
        """Whether the last buffer has had its whole set, so that the game's user can have ended the run."""
        self._began = time.perf_counter()
        self._taken = 0

    @property
    def config(self) -> Config:
        assert self.seen.config
        return self.seen.config

    @property
    def snapshots(self) -> list[bytes]:
        """The game's own networks. Only these are ever sent back, so that its assets stay as they are."""
        return [snapshot for _, snapshot in sorted(self.seen.team.initial.items())]

    @abstractmethod
    def meet(self) -> None:
        """Wait for the game, its config and its networks."""

    @abstractmethod
    def ping(self, *, until_taken: bool = False) -> None:
        """With `until_taken`, waits for the game to take the Ping, which only shared memory can show."""

    @abstractmethod
    def send_set(self, snapshots: Sequence[bytes], version: int, *, pings_between: bool = False) -> None: ...

    @abstractmethod
    def complete(self) -> None:
        """Send Complete, and wait for the game to leave, which raises Left."""

    @abstractmethod
    def close(self) -> None:
        """A game that is still there gets Complete first, since hanging up on it crashes an editor."""

    @abstractmethod
    def _receive(self, wait: float) -> None:
        """Observe what the game has done, waiting about this long if it has done nothing."""

    def observe(self, event: events.Event) -> None:
        self.judge.take(time.perf_counter() - self._began, event)

    def await_buffer(self) -> None:
        self.is_answered, deadline = True, time.monotonic() + self.options.wait_s
        while self.seen.buffers <= self._taken:
            if time.monotonic() > deadline:
                self.give_up(f"no buffer came for {self.options.wait_s:g} s")
            self._poll(0.05)
        self.is_answered, self._taken = False, self._taken + 1

    def hold(self, seconds: float, *, pinging: bool = False) -> None:
        """Leave the last buffer unanswered for this long."""
        end, ping_at = time.monotonic() + seconds, 0.0
        while True:
            now = time.monotonic()
            if pinging and now >= ping_at:
                self.ping()
                ping_at = now + SessionOptions.ping_interval
            self._poll(0.02)
            if now >= end:
                return

    def give_up(self, how: str) -> NoReturn:
        self.observe(events.Abandoned(how))
        self._check()
        raise Left(how, silent=True)

    def _poll(self, wait: float) -> None:
        self._receive(wait)
        self._check()

    def _check(self) -> None:
        seen = self.seen
        if seen.game.lost_at is not None:
            self._receive(0.1)  # the bytes that follow can show another release's framing
        if seen.game.lost_at is not None or seen.ending.game_left:
            self.judge.conclude()
        if self.judge.fatal:
            raise Broken(self.judge.fatal)
        if seen.ending.game_left:
            raise Left(
                seen.ending.game_left,
                stopped=seen.state is State.STOPPED,
                silent=events.Abandoned in seen.time.marks,
            )


class SocketPeer(Peer):
    def __init__(self, launch: Launch, options: Options) -> None:
        super().__init__(launch, options)
        self.listener = listen(launch.host, launch.port)
        self.place = "{}:{}".format(*self.listener.getsockname())
        self.game_switches = game_switches(self.listener)
        self._connection: socket.socket | None = None
        self._selector = selectors.SelectSelector()
        self._unsent = memoryview(b"")
        self._heard_at = self._pinged_at = 0.0

    def meet(self) -> None:
        self._connection = self._accept()
        self.listener.close()
        self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._selector.register(self._connection, selectors.EVENT_READ)
        self.observe(events.Connected())
        self._heard_at = time.monotonic()
        while not self.seen.has_begun:
            self._poll(0.05)
            if not self.seen.has_begun:
                self._give_up_if_silent()

    def ping(self, *, until_taken: bool = False) -> None:
        self._write(self._encode([Ping()]))

    def send_set(self, snapshots: Sequence[bytes], version: int, *, pings_between: bool = False) -> None:
        networks = self._set(snapshots, version)
        pings: list[Message] = [Ping(), Ping()] if pings_between else []
        self._unsent = memoryview(self._encode([m for network in networks for m in (*pings, network)]))
        if pings_between:  # a Stop before the set is whole can only be a failure
            self._flush(keep=len(self._encode(networks[-1:])))
            self.hold(10 * _GAP_S)
        self._flush()

    def send_split_set(self, version: int) -> None:
        """With pauses inside each id, version and snapshot, but never before a signal byte."""
        parts = [self._encode([network]) for network in self._set(self.snapshots, version)]
        self._unsent = memoryview(b"".join(parts))
        later = len(self._unsent)
        for part in parts:
            for cut in sorted({1, 3, 7, len(part) // 2 | 1, len(part) - 1}):
                self._flush(keep=later - min(cut, len(part) - 1))
                self._poll(_GAP_S)
            later -= len(part)
        self._flush()

    def send_queued_sets(self, versions: Sequence[int]) -> None:
        self._write(self._encode([n for version in versions for n in self._set(self.snapshots, version)]))

    def complete(self) -> None:
        self._write(self._completes())
        self.hold(self.options.reaction_s)
        self.give_up(f"the connection was still open {self.options.reaction_s:g} s later")

    def close(self) -> None:
        self.listener.close()
        if (connection := self._connection) is None:
            return
        with connection, contextlib.suppress(OSError):
            connection.settimeout(_SOCKET_FAREWELL_S)
            completes = b"" if self.seen.ending.completes else self._completes()
            connection.sendall(bytes(self._unsent) + completes)
            # Closing with unread bytes would reset the connection, and Complete could be lost.
            deadline = time.monotonic() + _SOCKET_FAREWELL_S
            while time.monotonic() < deadline and connection.recv(_READ_SIZE):
                pass

    def _accept(self) -> socket.socket:
        """The first connection that speaks. Port probes come and go before it."""
        self.listener.setblocking(False)
        silent: list[socket.socket] = []
        deadline = time.monotonic() + self.options.wait_s
        try:
            while time.monotonic() < deadline and not self._launchers.gone():
                for ready in select.select([self.listener, *silent], [], [], 0.1)[0]:
                    if ready is self.listener:
                        with contextlib.suppress(OSError):
                            silent.append(ready.accept()[0])
                        continue
                    silent.remove(ready)
                    with contextlib.suppress(OSError):
                        if ready.recv(1, socket.MSG_PEEK):
                            ready.setblocking(False)
                            return ready
                    ready.close()
                if len(silent) > _MOST_STRANGERS:
                    silent.pop(0).close()
        finally:
            for connection in silent:
                connection.close()
        raise Left(f"no game began training on {self.place}", silent=True)

    def _set(self, snapshots: Sequence[bytes], version: int) -> list[Message]:
        pairs = zip(self.config.network_ids, snapshots, strict=False)
        return [TrainedNetwork(network_id, snapshot, version) for network_id, snapshot in pairs]

    def _completes(self) -> bytes:
        return self._encode([Complete()] * completes_needed(self.seen.config, self.seen.engine))

    def _encode(self, messages: Sequence[Message]) -> bytes:
        release = self.options.release
        return b"".join(piece for message in messages for piece in encode(message, self.seen.config, release))

    def _write(self, data: bytes) -> None:
        self._unsent = memoryview(data)
        self._flush()

    def _flush(self, keep: int = 0) -> None:
        """What a failure leaves unsent is finished by `close`, so that Complete comes between sets."""
        assert self._connection
        moved_at = time.monotonic()
        while len(self._unsent) > keep:
            try:
                sent = self._connection.send(self._unsent[: len(self._unsent) - keep])
                self.observe(events.Data(Party.TRAINER, bytes(self._unsent[:sent])))
                self._unsent, moved_at = self._unsent[sent:], time.monotonic()
            except BlockingIOError:
                if select.select([self._connection], [self._connection], [], 0.05)[0]:
                    self._poll(0)
                if time.monotonic() - moved_at > self.options.reaction_s:
                    self.give_up(f"the game read nothing for {self.options.reaction_s:g} s")
            except OSError:
                self.hold(self.options.reaction_s)  # reading tells whether a Stop came first
                raise Left("the game closed the connection") from None

    def _receive(self, wait: float) -> None:
        assert self._connection
        if clock.select(self._selector, wait):
            try:
                data = self._connection.recv(_READ_SIZE)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            self._heard_at = time.monotonic()
            self.observe(events.Data(Party.ENGINE, data) if data else events.Closed(Party.ENGINE))
            self._answer_fork_messages()
        elif self.seen.game.decoder.layout and self.seen.is_live:
            self._watch_stall(self._connection)

    def _answer_fork_messages(self) -> None:
        release, counts = self.seen.engine, self.seen.traffic.fork_messages
        for layout in release.layouts:
            if layout.answers and counts[layout.message] < counts[layout.answers] and not self._unsent:
                answer = fork_message(layout, release, self.seen.config, np.random.default_rng(0))
                self._write(self._encode([answer]))

    def _give_up_if_silent(self) -> None:
        if time.monotonic() - self._heard_at > self.options.reaction_s:
            self.give_up(f"nothing came for {self.options.reaction_s:g} s")

    def _watch_stall(self, connection: socket.socket) -> None:
        """A game whose message is too short thinks that it is waiting for us."""
        self._give_up_if_silent()
        now = time.monotonic()
        may_ping = not (self._unsent or self.seen.ending.completes)
        if may_ping and now - max(self._heard_at, self._pinged_at) > _STALL_PING_S:
            self._pinged_at = now
            with contextlib.suppress(OSError):
                connection.send(self._encode([Ping()]))


class SharedMemoryPeer(Peer):
    def __init__(self, launch: Launch, options: Options) -> None:
        super().__init__(launch, options)
        release = options.release or DEFAULT_RELEASE
        if launch.games > 1:
            raise LaunchError("one game is checked at a time")
        if "regions" not in release.config.files and not launch.config_file:
            raise LaunchError(
                f"engine {release.name} cannot attach over shared memory; let it launch this check"
            )
        self._listener = SharedMemoryListener(
            launch, SessionOptions(release=options.release, limits=options.limits)
        )
        self.place, (self.game_switches,) = self._listener.place, self._listener.game_switches
        (self._controls,) = self._listener.slots
        self._regions, self._arrays = RegionMap({}, {}), SharedArrays(())
        self._unsent: list[tuple[int, bytes]] = []
        self._completes_sent = 0
        self.observe(events.Started(shared_memory=True, launched=False, undisturbed=True))

    def meet(self) -> None:
        controls = self._controls
        self._await(lambda: controls.read(Control.ConfigSignal), "begin training", self.options.wait_s)
        self._open()
        for network_id, region in self._regions.networks.items():
            controls.write(Control.NetworkSignal, 1)
            self._await_lowered(Control.NetworkSignal, f"send network {network_id}")
            self.observe(events.Word(Party.ENGINE, Control.NetworkId, controls.read(Control.NetworkId)))
            self._check()
            network = InitialNetwork(network_id, self._arrays(region).tobytes())
            self.observe(events.Written(Party.ENGINE, network))

    def ping(self, *, until_taken: bool = False) -> None:
        self.observe(events.Written(Party.TRAINER, Ping()))
        self._controls.write(Control.PingSignal, 1)
        if until_taken:
            self._await_lowered(Control.PingSignal, "lower PingSignal")

    def send_set(self, snapshots: Sequence[bytes], version: int, *, pings_between: bool = False) -> None:
        self._unsent = list(enumerate(snapshots))
        while self._unsent:
            if pings_between:
                self.ping(until_taken=True)
            network_id = self._offer()
            self._await_lowered(Control.NetworkSignal, f"take network {network_id}")

    def complete(self) -> None:
        self.observe(events.Written(Party.TRAINER, Complete()))
        self._raise_complete()
        self._await_lowered(Control.CompleteSignal, "lower CompleteSignal")
        self._await(self._release_game, "free its regions")
        self._poll(0)
        raise Left("the game freed its regions")

    def close(self) -> None:
        deadline = time.monotonic() + _SHM_FAREWELL_S
        has_left = self.seen.ending.game_left and events.Abandoned not in self.seen.time.marks
        if self.seen.has_begun and not (has_left or self.seen.ending.completes):
            while self._unsent and time.monotonic() < deadline:
                if not self._controls.read(Control.NetworkSignal):
                    self._offer()
                time.sleep(_TURN_S)
            self._controls.write(Control.ExperienceSignal, 0)
            while time.monotonic() < deadline and not self._release_game():
                time.sleep(_TURN_S)
        self._arrays.close()
        self._listener.close()

    def _release_game(self) -> bool:
        """Raises Complete if the game is ready for one more. Returns whether it has freed its regions."""
        self._arrays.close()  # on Windows our own view would keep them
        name = next((region.name for region in self._regions if region.name), None)
        if name is None or not region_exists(name):
            return True
        is_ready = not any(map(self._controls.read, (Control.CompleteSignal, Control.NetworkSignal)))
        if is_ready and self._completes_sent < completes_needed(self.config):
            self._raise_complete()
        return False

    def _raise_complete(self) -> None:
        self._controls.write(Control.CompleteSignal, 1)
        self._completes_sent += 1

    def _offer(self) -> int:
        network_id, snapshot = self._unsent.pop(0)
        self._arrays(self._regions.networks[network_id])[:] = np.frombuffer(snapshot, np.uint8)
        self._controls.write(Control.NetworkId, network_id)
        self._controls.write(Control.NetworkSignal, 1)
        self.observe(events.Written(Party.TRAINER, TrainedNetwork(network_id, snapshot)))
        return network_id

    def _open(self) -> None:
        try:
            self.observe(events.Written(Party.ENGINE, self._listener.read_config(self._controls.name)))
            self._regions = read_regions(self.config)
            self._arrays = SharedArrays(self._regions)
        except ProtocolError as error:
            if self.seen.config:
                self._poll(0)  # a game that stops frees its regions at once
            self.observe(events.Unreadable(self.seen.config is None, str(error)))
            self._check()

    def _await_lowered(self, signal: Control, deed: str) -> None:
        self._await(lambda: not self._controls.read(signal), deed)

    def _await(self, condition: Callable[[], object], deed: str, limit: float | None = None) -> None:
        limit = limit or self.options.reaction_s
        deadline = time.monotonic() + limit
        while True:
            # Seen before the condition, so that what the game does after meeting it is not held against it.
            acted = any(map(self._controls.read, (Control.StopSignal, Control.ExperienceSignal)))
            late = time.monotonic() > deadline
            if condition():
                return
            if acted or (self._launchers.gone() and not condition()):
                self._poll(0)
            if late:
                self.give_up(f"the game did not {deed} within {limit:g} s")
            time.sleep(_TURN_S)

    def _receive(self, wait: float) -> None:
        controls, gone = self._controls, self._launchers.gone()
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
            empty = Experience(step_count=0, starts=nothing, lengths=nothing)
            self.observe(events.Written(Party.ENGINE, empty))
            return
        try:
            experience = read_experience(self.config, self._regions, self._arrays, self._controls.read)
            self.observe(events.Written(Party.ENGINE, experience))
        except ProtocolError as error:
            self.observe(events.Unreadable(False, str(error)))
        self._controls.write(Control.ExperienceSignal, 0)
