"""The trainer's end over TCP: a listening socket, and a link for each game that connects."""

import contextlib
import errno
import ipaddress
import logging
import math
import selectors
import socket
import sys
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lakit.codec import (
    Complete,
    Config,
    Decoder,
    Experience,
    InitialNetwork,
    Limits,
    Message,
    Party,
    Ping,
    ProtocolError,
    Release,
    Stop,
    TrainedNetwork,
    encode,
)
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.forks import fork_message
from lakit.codec.order import Event, State, next_state
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.text import quoted
from lakit.codec.words import Signal
from lakit.transport.hub import Hub, Listener
from lakit.transport.launch import EXTERNAL, Launch, LaunchError
from lakit.transport.link import Cause, Ending, LinkEvent, Peer, Run
from lakit.transport.options import SessionOptions
from lakit.transport.pinger import BackedSocket

log = logging.getLogger("lakit.transport")

_IN_USE = (errno.EADDRINUSE, 10048)  # Winsock has a number of its own
_SIO_TCP_SET_ACK_FREQUENCY = 0x98000017
_READS_PER_POLL = 256
"""Reads are limited so that one game's large buffer does not hold up another's pings."""


class SocketLink:
    def __init__(
        self,
        stream: BackedSocket,
        name: str = "game",
        peer: Peer | None = None,
        release: Release | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.name, self.peer = name, peer or Peer()
        self.is_game = self.closed = False
        self.reading = True
        """False while a buffer that came early is left in the socket."""
        self.stream = stream
        self._decoder = Decoder(Party.ENGINE, release=release, limits=limits)
        self._initial: list[bytes] | None = None
        """The networks so far of a team that is beginning. None between teams."""
        self._release = release or DEFAULT_RELEASE
        self._added: dict[str, Message] = {}
        """The messages of a fork's own that have come since the last run or buffer was handed on."""
        self._unsent = memoryview(b"")
        self._completed = False
        self._discarded: memoryview | None = None
        """Scratch space for a refused game's bytes. Leaving them unread would block or reset the game."""

    @property
    def sending(self) -> bool:
        return bool(self._unsent)

    @property
    def received(self) -> int:
        return self._decoder.offset

    @property
    def config(self) -> Config | None:
        return self._decoder.config

    def poll(self, take_experience: bool) -> LinkEvent | None:
        self._flush()
        try:
            for _ in range(_READS_PER_POLL):
                if self._discarded is not None:
                    if not self.stream.recv_into(self._discarded):
                        return self._disconnected()
                    continue
                layout = self._decoder.layout
                self.reading = take_experience or layout is None or layout.message is not Experience
                if not self.reading:
                    break
                count = self.stream.recv_into(self._decoder.window())
                if count == 0:
                    return self._disconnected()
                message = self._decoder.advance(count)
                if message is not None and (event := self._take(message)) is not None:
                    return event
        except BlockingIOError:
            pass
        except OSError:
            return self._disconnected()
        except ProtocolError as error:
            # A JSON object in a config message is a game's mistake. Anything less is junk.
            self.is_game |= b"{" in self._decoder.values.get("json", b"")[:8]
            self._discarded = memoryview(bytearray(1 << 16))
            return Ending(Cause.REFUSED, str(error))
        return None

    def send_set(self, snapshots: Mapping[int, bytes], version: int) -> None:
        self._send([TrainedNetwork(i, snapshot, version) for i, snapshot in snapshots.items()])

    def send_ping(self) -> None:
        self._send([Ping()])

    def send_complete(self, times: int) -> None:
        self._completed = True
        self._send([Complete()] * times)

    def close(self) -> None:
        self.closed = True
        self.stream.close()

    def _send(self, messages: list[Message]) -> None:
        release = self.config.release if self.config else self._release
        # Joined, so that a set goes out in one piece and nothing can land inside a message.
        teams = self._decoder.teams or None
        pieces = [piece for message in messages for piece in encode(message, teams, release)]
        self._unsent = memoryview(b"".join([self._unsent, *pieces]))
        self._flush()

    def _flush(self) -> None:
        if not self._unsent:
            return
        try:
            while self._unsent:
                self._unsent = self._unsent[self.stream.send(self._unsent) :]
            if self._completed:
                self.stream.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = memoryview(b"")  # reading tells whether a Stop came first

    def _take(self, message: Message) -> LinkEvent | None:
        config = self._decoder.config
        if isinstance(message, Stop):
            self.is_game = self.is_game or not self._more_follows()
            return Ending(Cause.COMPLETED if self._completed else Cause.STOPPED, "the game sent Stop")
        if self._release.layout(type(message)).is_added:
            self._added[type(message).__name__] = message
            answers, rng = self._release.answers_to(type(message)), np.random.default_rng(self.received)
            self._send([fork_message(layout, self._release, config, rng) for layout in answers])
            return None
        assert config is not None
        if isinstance(message, InitialNetwork):
            if self._initial is None:
                return message
            if message.network_id != (due := config.network_ids[len(self._initial)]):
                raise ProtocolError(f"network {message.network_id} came where network {due} was due")
            self._initial.append(message.snapshot)
        elif self._initial is not None:  # this raises; the hub follows the order once a team has begun
            event = Event.EXPERIENCE if isinstance(message, Experience) else Event.CONFIG
            next_state(config.method, State.CONFIGURED, event)
        elif isinstance(message, Experience):
            return replace(message, extras={**message.extras, **self._take_added()})
        else:
            self.is_game, self._initial = True, []
        if len(self._initial) < len(config.networks):
            return None
        snapshots, self._initial = tuple(self._initial), None
        return Run(config, snapshots, self._take_added())

    def _take_added(self) -> dict[str, Message]:
        added, self._added = self._added, {}
        return added

    def _more_follows(self) -> bool:
        with contextlib.suppress(OSError):
            return self.stream.recv_into(memoryview(bytearray(1))) > 0
        return False

    def _disconnected(self) -> Ending:
        if self._completed:
            return Ending(Cause.COMPLETED, "the game took Complete")
        if self._decoder.layout is None:
            return Ending(Cause.LOST, "the game disconnected")
        where = f"inside {self._decoder.position}, at offset {self.received}"
        return Ending(Cause.LOST, f"the game disconnected {where}")


class _Connection(SocketLink):
    """A link that a listener has accepted."""

    def __init__(self, connection: socket.socket, host: str, port: int, hub: Hub) -> None:
        peer = Peer((host, port), ipaddress.ip_address(host).is_loopback)
        stream = BackedSocket(connection, bytes([Signal.RecvPing]))
        super().__init__(stream, f"{host}:{port}", peer, hub.options.release, hub.options.limits)
        self.socket = connection
        self.since = hub.clock.now()
        """When it connected, and later when it first spoke."""
        self.acknowledged = 0
        self.has_joined = False
        """Until the hub has admitted its game, it counts as a stranger."""


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), backlog=256)
    except OSError as error:
        reason = "the port is in use" if error.errno in _IN_USE else error.strerror or str(error)
    except (UnicodeError, TypeError) as error:  # a name that cannot be encoded
        reason = str(error)
    raise LaunchError(f"cannot listen on {host}:{port}: {reason}")


def game_switches(listener: socket.socket) -> list[str]:
    """The command-line switches that make a game of 5.6 or later attach to `listener`."""
    host, port = listener.getsockname()
    anywhere = ipaddress.ip_address(host).is_unspecified
    where = f"Hostname={socket.gethostname()}" if anywhere else f"IpAddress={host}"
    return [EXTERNAL, f"-LearningAgents{where}", f"-LearningAgentsPort={port}"]


def is_listening_at(listener: socket.socket, host: str, port: int) -> bool:
    """Whether a connection to that address would come back to `listener`."""
    try:
        theirs = ipaddress.ip_address(socket.gethostbyname(host))
    except (OSError, UnicodeError):
        raise LaunchError(f"the host {quoted(host)} has no IPv4 address") from None
    ours = ipaddress.ip_address(listener.getsockname()[0])
    same_host = theirs == ours or theirs.is_unspecified or (ours.is_unspecified and theirs.is_loopback)
    return same_host and port == listener.getsockname()[1]


def exposure(listener: socket.socket) -> str | None:
    """A warning, if other machines can connect."""
    host, port = listener.getsockname()
    if ipaddress.ip_address(host).is_loopback:
        return None
    return f"listening beyond loopback on {host}:{port}, with no authentication"


class SocketListener(Listener):
    def __init__(self, launch: Launch, options: SessionOptions) -> None:
        super().__init__(launch)
        self._listener = listen(launch.host, launch.port)
        self._listener.setblocking(False)
        self._options = options
        self._connections: list[_Connection] = []
        self.place = "{}:{}".format(*self._listener.getsockname())
        self.game_switches = [game_switches(self._listener)]
        if warning := exposure(self._listener):
            self.is_remote = True
            who = ", ".join(map(str, options.allow)) or "anyone who can reach this machine"
            log.warning("%s: %s can feed this trainer", warning, who)

    def admit(self, hub: Hub) -> None:
        self._drop_strangers(hub)
        # Accept only some at a time, so that each can speak before it is dropped to make room.
        for _ in range(self._options.max_strangers // 2 + 1):
            try:
                connection, (host, port) = self._listener.accept()
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            except OSError:
                return
            if self._options.allows(host):
                self._connections.append(link := _Connection(connection, host, port, hub))
                hub.add(link)
            else:
                log.warning("refused a connection from %s, which is not on the allow-list", host)
                connection.close()

    def watch(self, hub: Hub, selector: selectors.BaseSelector) -> float:
        selector.register(self._listener, selectors.EVENT_READ)
        links = self._connections = [link for link in self._connections if not link.closed]
        for link in links:
            if link.acknowledged != link.received:
                link.since = link.since if link.acknowledged else hub.clock.now()
                link.acknowledged = link.received
                _acknowledge_promptly(link.socket)
            if events := selectors.EVENT_READ * link.reading | selectors.EVENT_WRITE * link.sending:
                selector.register(link.socket, events)
            self._back_up_pings(link)
        if any(link.stream.started for link in links):
            return self._options.ping_interval / 2
        return math.inf if all(link.has_joined for link in links) else self._options.handshake_limit / 4

    def close(self) -> None:
        self._listener.close()

    def _back_up_pings(self, link: _Connection) -> None:
        """Start a pinging process for an engine, such as 5.5, that gives up sooner than its timeout says."""
        timing = link.config.release.timing if link.config else None
        if timing and timing.socket_poll_s < timing.turn_s and not link.stream.started:
            try:
                link.stream.start(2 * self._options.ping_interval, self._options.stall_limit)
            except OSError as error:
                log.warning("pings may pause during a slow import, as no process could be started: %s", error)
        if not link.sending:
            link.stream.beat()

    def _drop_strangers(self, hub: Hub) -> None:
        links, options = [link for link in self._connections if not link.closed], self._options
        for link in links:
            link.has_joined = link.has_joined or hub.has_joined(link)
        strangers = [link for link in links if not link.has_joined]
        # Local connections and those that have sent a config are the last to go.
        strangers.sort(key=lambda link: (link.is_game, link.peer.is_local))
        for index, link in enumerate(strangers):
            limit = options.handshake_limit if link.received else options.silence_limit
            exempt = link.peer.is_local and not link.received and len(links) == 1
            if index < len(strangers) - options.max_strangers:
                hub.drop(link, f"more than {options.max_strangers} connections are in their handshake")
            elif hub.clock.now() - link.since > limit and not exempt:
                hub.drop(link, f"it did not finish the handshake in {limit:g} s")


def _acknowledge_promptly(connection: socket.socket) -> None:
    """Turn delayed acknowledgements off. Call it after each read, since Linux soon turns them on again.

    The engine writes a message field by field with Nagle's algorithm on, so the second field waits until the
    first is acknowledged. A delay there adds 40 to 200 ms to every buffer. macOS is left as it is.
    """
    if sys.platform == "win32":
        import ctypes

        every, returned = ctypes.c_int(1), ctypes.c_ulong()
        handle, code = ctypes.c_void_p(connection.fileno()), ctypes.c_ulong(_SIO_TCP_SET_ACK_FREQUENCY)
        ctypes.windll.ws2_32.WSAIoctl(
            handle, code, ctypes.byref(every), 4, None, 0, ctypes.byref(returned), None, None
        )
    elif sys.platform == "linux":
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
