"""The trainer's end as a learner uses it. A thread of its own keeps the games served meanwhile."""

import atexit
import contextlib
import ctypes
import functools
import logging
import math
import selectors
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Self, TypeVar

from lakit.codec import Transport
from lakit.transport.clock import AwakeClock, select
from lakit.transport.hub import BRIEF_S, Hub, Listener
from lakit.transport.launch import Launch, LaunchError, Launchers, parse_launch
from lakit.transport.link import Cause, Ending, OfflineJob, OfflineLink, Run
from lakit.transport.options import SessionOptions
from lakit.transport.shared_memory import SharedMemoryListener
from lakit.transport.sockets import SocketListener
from lakit.transport.teams import Delivery, Tally, Team

log = logging.getLogger("lakit.transport")

T = TypeVar("T")

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_FAREWELL_POLL_S = 0.002
# Ctrl-C cannot break a wait on Windows, and elsewhere a signal that comes just before one goes unseen.
_LEARNER_WAKE_S = 0.25
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP")]
_CTRL_CLOSE_EVENT = 2
"""A Windows console closes. Logging off and shutting down are higher, and Ctrl-C and Ctrl-Break lower."""
_CLOSE_GRACE_S = 5.0


class Session:
    """Serves games for a learner. It listens as soon as it is made, so make it before any slow import.

    with Session(sys.argv[1:]) as session:
        if run := session.start():
            for deliveries in session:
                session.publish(learn(deliveries), version)

    However the block or the process ends, short of a kill, every game is let go with Complete. For that, a
    signal that would end the process on the spot raises SystemExit while the session is open.
    """

    def __init__(
        self,
        launch: Launch | Sequence[str] = (),
        options: SessionOptions | None = None,
        *,
        offline: OfflineJob | None = None,
    ) -> None:
        self.launch = launch = launch if isinstance(launch, Launch) else parse_launch(launch)
        self.options = _with_batch_sizes(options or SessionOptions(), launch)
        self._clock = AwakeClock()
        self._hub = Hub(self._clock, self.options)
        self._launchers = Launchers(launch)
        if offline:
            self._listener = Listener(launch)
            self._hub.add(OfflineLink(offline))
        elif launch.transport is Transport.SOCKET:
            self._listener = SocketListener(launch, self.options)
        else:
            self._listener = SharedMemoryListener(launch, self.options)
        self.place = self._listener.place
        """The address that the session listens on, or the task folder."""
        self.folder = self._listener.folder
        """The task folder for shared memory, and the temp folder, if one was given, for a socket."""
        self.game_switches = self._listener.game_switches
        """The switches that attach a game: one list for a socket, one for each slot of shared memory."""
        self.is_remote = self._listener.is_remote
        """Whether games on other machines can connect."""
        self._changed = threading.Condition()
        self._wake_in, self._wake_out = socket.socketpair()
        self._wake_out.setblocking(False)
        self._interruption: Ending | None = None
        self._fault: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name="lakit-transport", daemon=True)
        self._thread.start()
        self._undo = contextlib.ExitStack()
        self._undo.enter_context(_handling_signals(self._exit_on, only_fatal=True))
        atexit.register(self.close)

    @property
    def ending(self) -> Ending | None:
        """Why the session is over, or None while it runs. A long update can look here to stop early."""
        return self._hub.ending

    @property
    def tally(self) -> Tally:
        with self._changed:
            return self._hub.tally

    @property
    def game_count(self) -> int:
        with self._changed:
            return self._hub.game_count

    @property
    def teams(self) -> Sequence[Team]:
        """The teams that have joined, in that order. There is at most one unless `max_teams` allows more."""
        return self._hub.roster.teams

    @property
    def is_undecided(self) -> bool:
        """Whether a game has joined that may yet turn out to be a new team. `gather` finds that out."""
        return bool(self._hub.roster.undecided)

    def start(self) -> Run | None:
        """Wait for the first game's config and networks. None if the session ends first."""
        return self._wait_for(lambda: self._hub.run)

    def gather(self) -> list[Delivery]:
        """Wait for the next buffers to learn from, which are all one team's. Empty when the session ends."""
        return self._wait_for(self._hub.gather)

    def poll(self, teams: Sequence[Team], seconds: float) -> list[Delivery]:
        """Like `gather`, for these teams only. Empty too after `seconds`, or as soon as a new team joins."""
        count, until = len(self.teams), time.perf_counter() + seconds

        def is_over() -> bool:
            return len(self.teams) > count or time.perf_counter() >= until

        return self._wait_for(lambda: self._hub.gather(teams), is_over, min(seconds, _LEARNER_WAKE_S))

    def __iter__(self) -> Iterator[list[Delivery]]:
        return iter(self.gather, [])

    def publish(self, snapshots: Sequence[bytes], version: int, team: Team | None = None) -> None:
        """Answer a team's gathered buffers with these networks, in id order. Cloning games get them unasked.

        The default team is that of the latest gather.
        """
        with self._changed:
            self._hub.publish(snapshots, version, team)
        self._wake()

    def progress(self) -> None:
        """Show that the learner is not stuck. Needed only where a gather can outlast `stall_limit`."""
        self._hub.progress()

    def complete(self, team: Team | None = None) -> None:
        """Tell every game that training is complete, and wait until they have heard.

        With a `team`, only that one's training is, and this returns at once. The last team ends the session.
        """
        with self._changed:
            self._hub.complete(team)
        self._wake()
        if team is None:
            self._wait_for(lambda: None)

    def refuse(self, team: Team, reason: str) -> None:
        """Let a team's games go with Complete, because the learner cannot train them."""
        with self._changed:
            self._hub.refuse(team, reason)
        self._wake()

    def interrupt(self, reason: str = "interrupted") -> None:
        """End the session from another thread or a signal handler."""
        self.end(Ending(Cause.INTERRUPTED, reason))

    def end(self, ending: Ending) -> None:
        """Like `interrupt`, with any cause. An earlier ending stands."""
        self._interruption = self._interruption or ending
        self._wake()

    def stop_on_signals(self) -> None:
        """Until it is closed, Ctrl-C and SIGTERM only end the session, so that the learner can save.

        A second Ctrl-C raises KeyboardInterrupt, and no longer waits for games that are playing.
        """
        self._undo.enter_context(_handling_signals(self._stop_on, only_fatal=False))

    def close(self) -> None:
        """Let the games go, and wait until they have heard."""
        atexit.unregister(self.close)
        self.interrupt("the trainer closed the session")
        with self._undo, self._wake_in, self._wake_out:
            try:
                while self._thread.is_alive():
                    self._thread.join(_LEARNER_WAKE_S)
            finally:
                self._hub.is_hurried = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _exit_on(self, number: signal.Signals) -> None:
        self.end(Ending(Cause.INTERRUPTED, number.name, number))
        raise SystemExit(128 + number)

    def _stop_on(self, number: signal.Signals) -> None:
        if self._interruption and number == signal.SIGINT:
            self._hub.is_hurried = True
            raise KeyboardInterrupt
        reason = "Ctrl-C" if number == signal.SIGINT else number.name
        self.end(Ending(Cause.INTERRUPTED, reason, number))

    def _wait_for(
        self,
        attempt: Callable[[], T],
        is_over: Callable[[], bool] = lambda: False,
        wake_s: float = _LEARNER_WAKE_S,
    ) -> T:
        with self._changed:
            self._hub.learner_idle = True
            try:
                while not (result := attempt()) and not self._hub.ending and not is_over():
                    self._changed.wait(wake_s)
            finally:
                self._hub.learner_idle = False
                self._hub.progress()
        if self._fault:
            raise RuntimeError("the transport's thread failed") from self._fault
        return result

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            self._wake_out.send(b"\0")

    def _serve(self) -> None:
        try:
            while not self._hub.ending:
                with _Selector() as selector:
                    selector.register(self._wake_in, selectors.EVENT_READ)
                    timeout = self._step(selector)
                    ready = [] if self._hub.ending else select(selector, timeout)
                if any(key.fileobj is self._wake_in for key, _ in ready):
                    self._wake_in.recv(4096)
        except BaseException as error:
            self._fault = error
        finally:
            with self._changed:
                self._hub.end(Ending(Cause.INTERRUPTED, "the transport failed"))
                self._changed.notify_all()
            with contextlib.closing(self._listener):
                self._see_games_off()

    def _see_games_off(self) -> None:
        hub, notice_at = self._hub, self._clock.now() + 2 * BRIEF_S
        while hub.leaving:
            time.sleep(_FAREWELL_POLL_S)
            self._clock.tick()
            self._watch_launchers()
            hub.see_off()
            if self._clock.now() > notice_at:
                notice_at = math.inf
                log.info("waiting for the games to take Complete; Ctrl-C leaves now, which can freeze them")

    def _step(self, selector: selectors.BaseSelector) -> float:
        """Let the hub do what is due, and return the longest time to wait before the next step."""
        self._clock.tick()
        with self._changed:
            self._listener.admit(self._hub)
            self._hub.step()
            self._watch_launchers()
            if self._interruption:
                self._hub.end(self._interruption)
            self._changed.notify_all()
            timer = self.options.ping_interval / 2 if self._hub.has_timers else math.inf
            return min(timer, self._listener.watch(self._hub, selector), AwakeClock.TICK_S)

    def _watch_launchers(self) -> None:
        connection_tells = self.launch.transport is Transport.SOCKET and self._hub.run
        if not (connection_tells or self.options.keep_waiting) and self._launchers.gone():
            self._hub.is_hurried = True
            lost = Ending(Cause.LOST, "the process that launched the trainer has ended")
            self._hub.end(self._interruption or lost)


def _with_batch_sizes(options: SessionOptions, launch: Launch) -> SessionOptions:
    least = launch.min_batch or options.min_batch
    try:
        return replace(options, min_batch=least, max_batch=launch.max_batch or max(options.max_batch, least))
    except ValueError as error:
        raise LaunchError(str(error)) from None


@contextlib.contextmanager
def _handling_signals(handle: Callable[[signal.Signals], None], *, only_fatal: bool) -> Iterator[None]:
    """In the main thread, call `handle` for the signals that ask a trainer to stop, within the block.

    With `only_fatal`, just for the signals that would otherwise end the process on the spot.
    """
    before = {}
    if _in_main_thread():
        _watch_console()
        for number in _STOP_SIGNALS:
            handler = signal.getsignal(number)
            under_nohup = number.name == "SIGHUP" and handler == signal.SIG_IGN
            if handler == signal.SIG_DFL or not (only_fatal or under_nohup):
                before[number] = signal.signal(number, lambda number, frame: handle(signal.Signals(number)))
    try:
        yield
    finally:
        if _in_main_thread():
            for number, handler in before.items():
                signal.signal(number, handler)


def _on_console_event(event: int) -> bool:
    """Turn the closing of a Windows console into SIGBREAK, and give the process time to act on it.

    Windows calls this in a thread of its own, and ends the process when it returns, or after 5 s.
    """
    if event < _CTRL_CLOSE_EVENT:
        return False  # Python's own handler comes next
    signal.raise_signal(signal.Signals["SIGBREAK"])
    time.sleep(_CLOSE_GRACE_S)  # cut short by the process's own exit
    return True


@functools.cache  # which also keeps the callback alive
def _watch_console() -> object:
    """The handler is never removed, because that call would wait for a handler that is running."""
    if sys.platform != "win32":
        return None
    callback = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)(_on_console_event)
    ctypes.windll.kernel32.SetConsoleCtrlHandler(callback, True)
    return callback


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
