"""Where games come in: a listening socket, or slots of shared memory."""

import errno
import ipaddress
import itertools
import logging
import selectors
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from lakit.codec import (
    DEFAULT_RELEASE,
    LimitError,
    ProtocolError,
    Signal,
    new_region_name,
    parse_config_files,
    read_regions,
)
from lakit.transport.clock import Clock
from lakit.transport.hub import Hub
from lakit.transport.launch import Launch, LaunchError
from lakit.transport.link import Cause, Ending
from lakit.transport.memory import SharedArrays, SharedControls
from lakit.transport.options import SessionOptions
from lakit.transport.pinger import BackedSocket
from lakit.transport.quickack import acknowledge_promptly
from lakit.transport.shm_link import Attachment, SharedMemoryLink
from lakit.transport.socket_link import SocketLink

log = logging.getLogger("lakit.transport")

_IN_USE = (errno.EADDRINUSE, 10048)  # Winsock has a number of its own
EXTERNAL = "-LearningAgentsUseExternalTrainingProcess"


class Listener(Protocol):
    place: str
    """The address or folder, for a ready line."""
    game_switches: list[list[str]]
    """What to put on a game's command line: one list for all games, or one for each slot."""
    is_remote: bool
    """Whether peers from other machines can come in."""

    def admit(self, hub: Hub) -> None:
        """Hand new links to the hub."""

    def watch(self, selector: selectors.BaseSelector) -> float | None:
        """Register what can be waited for. Returns how soon to look again in any case."""

    def close(self) -> None: ...


@dataclass
class _Connection:
    link: SocketLink
    socket: socket.socket
    stream: BackedSocket
    is_local: bool
    since: float
    spoke: bool = False
    joined: bool = False
    acknowledged: int = 0


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), backlog=256)
    except OSError as error:
        reason = "the port is in use" if error.errno in _IN_USE else error.strerror or str(error)
    except (UnicodeError, TypeError) as error:  # a name that cannot be encoded
        reason = str(error)
    raise LaunchError(f"cannot listen on {host}:{port}: {reason}")


def game_switches(listener: socket.socket) -> list[str]:
    """What a game is started with, to attach to it."""
    host, port = listener.getsockname()
    anywhere = ipaddress.ip_address(host).is_unspecified
    where = f"Hostname={socket.gethostname()}" if anywhere else f"IpAddress={host}"
    return [EXTERNAL, f"-LearningAgents{where}", f"-LearningAgentsPort={port}"]


class SocketListener:
    def __init__(self, launch: Launch, options: SessionOptions, clock: Clock) -> None:
        self._listener = listen(launch.host, launch.port)
        self._listener.setblocking(False)
        self._options, self._clock = options, clock
        self._connections: list[_Connection] = []
        host, self.port = self._listener.getsockname()
        self.place = f"{host}:{self.port}"
        self.is_remote = not ipaddress.ip_address(host).is_loopback
        self.game_switches = [game_switches(self._listener)]
        if self.is_remote:
            who = ", ".join(map(str, options.allow)) or "anyone who can reach this machine"
            log.warning(
                "listening beyond loopback on %s, with no authentication: %s can feed this trainer",
                self.place,
                who,
            )

    def admit(self, hub: Hub) -> None:
        self._drop_strangers(hub)
        for _ in range(
            self._options.max_strangers // 2 + 1
        ):  # leave new ones a turn to speak before they can be dropped
            try:
                connection, (host, port) = self._listener.accept()
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            except OSError:
                return
            if not self._options.allows(host):
                log.warning("refused a connection from %s, which is not on the allow-list", host)
                connection.close()
                continue
            stream = BackedSocket(connection, bytes([Signal.RecvPing]))
            link = SocketLink(
                stream, f"{host}:{port}", release=self._options.release, limits=self._options.limits
            )
            is_local = ipaddress.ip_address(host).is_loopback
            self._connections.append(_Connection(link, connection, stream, is_local, self._clock.now()))
            hub.add(link)

    def watch(self, selector: selectors.BaseSelector) -> float | None:
        selector.register(self._listener, selectors.EVENT_READ)
        open_ones = [c for c in self._connections if not c.link.closed]
        for c in open_ones:
            if c.acknowledged != c.link.received:
                c.acknowledged = c.link.received
                acknowledge_promptly(c.socket)
            if events := selectors.EVENT_READ * c.link.reading | selectors.EVENT_WRITE * c.link.sending:
                selector.register(c.socket, events)
            self._back_up_pings(c)
        if any(c.stream.started for c in open_ones):
            return self._options.ping_interval / 2
        return None if all(c.joined for c in open_ones) else min(1.0, self._options.handshake_limit / 4)

    def close(self) -> None:
        self._listener.close()

    def _back_up_pings(self, c: _Connection) -> None:
        """Only for an engine whose waits are over sooner than its timeout says."""
        timing = c.link.config.release.timing if c.link.config else None
        if timing and timing.socket_poll_s < timing.turn_s and not c.stream.started:
            try:
                c.stream.start(2 * self._options.ping_interval, self._options.stall_limit)
            except OSError as error:
                log.warning("pings may pause during a slow import, as no process could be started: %s", error)
        if not c.link.sending:
            c.stream.beat()

    def _drop_strangers(self, hub: Hub) -> None:
        now, options = self._clock.now(), self._options
        self._connections = [c for c in self._connections if not c.link.closed]
        for c in self._connections:
            c.joined = c.joined or hub.has_joined(c.link)
            if c.link.received and not c.spoke:
                c.spoke, c.since = True, now
        # Local connections and those that have sent a config are the last to go.
        strangers = sorted(
            (c for c in self._connections if not c.joined), key=lambda c: (c.link.is_game, c.is_local)
        )
        for index, c in enumerate(strangers):
            limit = options.handshake_limit if c.spoke else options.silence_limit
            exempt = c.is_local and not c.spoke and len(self._connections) == 1
            if index < len(strangers) - options.max_strangers:
                hub.drop(
                    c.link,
                    Ending(
                        Cause.REFUSED, f"more than {options.max_strangers} connections are in their handshake"
                    ),
                )
            elif now - c.since > limit and not exempt:
                hub.drop(c.link, Ending(Cause.REFUSED, f"it did not finish the handshake in {limit:g} s"))


class SharedMemoryListener:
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
