"""`lakit train --game`: copies of a game that the trainer starts, watches, replaces and finally ends.

The session tells `GameCopies` what each game does, and a thread looks at the copies a few times a
second. A connection belongs to the copy whose process tree holds it, since a packaged game is a launcher
with the real game as its child.

A copy has hung when the trainer has waited for it far longer than for any copy before. Time in which a
copy waits for the trainer does not count.
"""

import logging
import math
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import SimpleQueue

from lakit.artifacts.runs import GAME_LOGS
from lakit.codec import Experience, Method, Transport
from lakit.codec.order import Event
from lakit.codec.words import DEFAULT_HOST
from lakit.processes.child import ChildProcess
from lakit.processes.command import find_program, split_command
from lakit.reference_trainer.options import Options
from lakit.transport import Cause, Ending, LaunchError, Run, Session, SessionOptions
from lakit.transport.clock import AwakeClock
from lakit.transport.launch import Launch
from lakit.transport.link import Link

log = logging.getLogger("lakit.train")

_LOOK_S = 0.2
_EXIT_S = 2.0
"""How long a copy's exit and the end of its connection may lie apart."""
_SLOWNESS = 5
"""A copy may take this many times as long as the slowest one has so far."""
_BUSY_SHARE = 0.005
"""A copy that uses this share of a core is doing something."""
_MINUTE_S = 60.0
_FIRST_TRIES, _LATER_TRIES = 3, 5
"""How many starts in a row may fail, before and after the command has been seen to work."""
_RETRY_S = 1.0
_LAST_LINES = 15
_CLEAN = (Cause.STOPPED, Cause.COMPLETED)


@dataclass(eq=False)
class _Life:
    """One start of a copy."""

    process: ChildProcess
    started_at: float
    due_since: float | None
    """Since when the trainer has waited for a buffer. None while the copy waits for the trainer."""
    links: set[Link] = field(default_factory=set)
    has_joined: bool = False
    is_ppo: bool = True
    buffers: int = 0
    ending: Ending | None = None
    """How its last connection ended, unless it has another."""
    over_since: float = math.inf
    """Since when its processes have been gone, or its connection broken."""
    cpu_seconds: float = 0.0

    @property
    def has_worked(self) -> bool:
        """Whether it got past its start. Only a second buffer shows that a PPO game can take networks."""
        return self.buffers >= (2 if self.is_ppo else 1)


@dataclass(eq=False)
class _Copy:
    name: str
    command: list[str]
    log: Path
    life: _Life | None = None
    starts_at: float = 0.0
    """Infinite once it has finished."""
    failed_starts: list[float] = field(default_factory=list)
    """How long each of the latest starts in a row took to fail."""


class GameCopies:
    """Make the session with `launch` and `session_options`, and then call `start`. Raises LaunchError."""

    def __init__(self, command: str, launch: Launch, options: Options) -> None:
        self._words, self._options = split_command(command), options
        find_program(self._words[0])
        self._takes_address = "{address}" in command or "{port}" in command
        if launch.by_engine or options.offline:
            raise LaunchError("--game is for a trainer that is started by hand, and without --offline")
        if launch.transport is Transport.SHARED_MEMORY:
            if self._takes_address:
                raise LaunchError("shared memory has no {address} or {port}; leave them out of --game")
            if 0 < len(launch.guids) < options.games:
                raise LaunchError(f"--games {options.games} needs as many GUIDs, or -c in place of -g")
            launch = replace(launch, games=max(launch.games, options.games))
        self.launch = launch
        self._copies: list[_Copy] = []
        self._events: SimpleQueue[tuple[_Life, Link, object, float]] = SimpleQueue()
        self._owners: dict[Link, _Life | None] = {}
        """The copy behind each connection, or None if that is not known."""
        self._slowest_start = self._slowest_buffer = 0.0
        self._has_worked = self._has_hinted = False
        self._clock, self._closing = AwakeClock(), threading.Event()
        self._thread = threading.Thread(target=self._supervise, name="lakit-games", daemon=True)

    def session_options(self, options: SessionOptions) -> SessionOptions:
        """The session outlasts its games, which are replaced, and need not wait for those that are killed."""
        return replace(options, watch=self._watch, keep_waiting=True, farewell_limit=_EXIT_S)

    def start(self, session: Session, output: Path) -> None:
        self._session = session
        self._copies = [
            _Copy(f"game {n}", self._command(n), output / GAME_LOGS / f"game-{n}.log")
            for n in range(1, self._options.games + 1)
        ]
        for copy in self._copies:
            log.info("starting %s: %s", copy.name, " ".join(copy.command))
        log.info("the games' logs are in %s", output / GAME_LOGS)
        self._thread.start()

    def _watch(self, link: Link, event: object) -> None:
        """Runs in the session's thread. Gives the link the name of its copy."""
        if link not in self._owners:
            self._owners[link] = self._identify(link)
        if life := self._owners[link]:
            self._events.put((life, link, event, self._clock.now()))
        if isinstance(event, Ending):
            del self._owners[link]

    def close(self) -> None:
        """Gives the copies a moment to take Complete and exit, and then kills them."""
        if not self._copies:
            return
        self._closing.set()
        self._session.interrupt("the trainer closed the session")
        self._thread.join()
        lives = [copy.life for copy in self._copies if copy.life]
        try:
            for life in filter(lambda life: life.has_joined, lives):
                life.process.wait(_EXIT_S / len(lives))
        finally:
            for life in lives:
                life.process.close()

    def _command(self, number: int) -> list[str]:
        host, _, port = self._session.place.replace("0.0.0.0:", f"{DEFAULT_HOST}:").rpartition(":")
        has_port = any("{port}" in word for word in self._words)
        words = [
            word.replace("{index}", str(number))
            .replace("{address}", host if has_port else f"{host}:{port}")
            .replace("{port}", port)
            for word in self._words
        ]
        if self._takes_address:
            return words
        if self.launch.transport is Transport.SHARED_MEMORY:
            return [*words, *self._session.game_switches[number - 1]]
        external, _, port_switch = self._session.game_switches[0]
        return [*words, external, f"-LearningAgentsIpAddress={host}", port_switch]

    def _identify(self, link: Link) -> _Life | None:
        running = [(slot, copy, life) for slot, copy in enumerate(self._copies) if (life := copy.life)]
        # Asking the system takes time, in which no game is served, so the likely copies come first.
        for slot, copy, life in sorted(running, key=lambda each: each[2].has_joined):
            if link.name == f"slot {slot}" or link.name in life.process.local_addresses():
                link.name = copy.name
                return life
        return None

    def _supervise(self) -> None:
        reason = "watching the games has failed"
        try:
            while not (self._closing.is_set() or self._session.ending):
                self._clock.tick()
                while not self._events.empty():
                    self._take(*self._events.get())
                for copy in self._copies:
                    self._look_at(copy)
                self._closing.wait(_LOOK_S)
                all_finished = all(copy.starts_at == math.inf for copy in self._copies)
                if all_finished and not (self._options.session.keep_waiting or self._session.game_count):
                    self._session.end(Ending(Cause.STOPPED, "every game has sent Stop and exited"))
        except _KeepsFailingError as error:
            reason = str(error)
        finally:
            self._session.end(Ending(Cause.CRASHED, reason))  # an earlier ending stands

    def _take(self, life: _Life, link: Link, event: object, now: float) -> None:
        if isinstance(event, Run):
            life.links.add(link)
            life.has_joined, life.is_ppo, life.ending = True, event.config.method is Method.PPO, None
        elif isinstance(event, Experience):
            if not life.buffers:
                self._slowest_start = max(self._slowest_start, now - life.started_at)
            elif life.due_since is not None:
                self._slowest_buffer = max(self._slowest_buffer, now - life.due_since)
            life.buffers, life.due_since = life.buffers + 1, None
            self._has_worked |= life.has_worked
        elif isinstance(event, Ending):
            life.links.discard(link)
            if not life.links:
                life.ending, life.due_since = event, now
        elif event is Event.SET and life.is_ppo:
            life.due_since = now

    def _look_at(self, copy: _Copy) -> None:
        now, life = self._clock.now(), copy.life
        if not life:
            if now >= copy.starts_at:
                self._start(copy, now)
            return
        code, ending = life.process.exit_code, life.ending
        # The engine also sends Stop when its training fails, and then stays open.
        left_cleanly = ending is not None and ending.cause in _CLEAN and life.buffers > 0
        # A launcher may exit with 0 and leave the game running.
        has_exited = code is not None and not life.process.has_processes()
        is_over = has_exited or (ending is not None and not left_cleanly)
        life.over_since = min(life.over_since, now) if is_over else math.inf
        if code == 0 and has_exited and left_cleanly:
            copy.life, copy.starts_at = None, math.inf
            life.process.close()
        elif ending and ending.cause is Cause.REFUSED:
            self._replace(copy, life, f"was refused: {ending.reason}")
        elif code or now - life.over_since > _EXIT_S:
            self._replace(copy, life, _fault_in_words(code, ending))
        elif silence := self._overdue(life, now):
            self._replace(copy, life, f"has sent nothing for {silence:.0f} s")
        elif not (self._owners or life.has_joined or self._has_hinted) and now - life.started_at > _MINUTE_S:
            self._has_hinted = True
            log.warning(
                "%s has not begun training yet; does its first level do so? See %s", copy.name, copy.log
            )

    def _overdue(self, life: _Life, now: float) -> float | None:
        """For how long a copy that has hung has been silent."""
        if life.due_since is None or self._may_be_unrecognised(life):
            return None
        least, slowest = self._options.session.idle_limit, self._slowest_start
        if life.buffers:
            least, slowest = min(least, self._options.hang_limit), self._slowest_buffer or slowest
        if (silence := now - life.due_since) <= max(least, _SLOWNESS * slowest):
            return None
        if not slowest:  # nothing says yet how long this game takes, so a busy one may go on
            before, life.cpu_seconds = life.cpu_seconds, life.process.cpu_seconds()
            if life.cpu_seconds - before > _BUSY_SHARE * silence:
                life.due_since = now
                return None
        return silence

    def _may_be_unrecognised(self, life: _Life) -> bool:
        """A copy in a container or behind a tunnel plays over a connection that none of its processes has."""
        return not life.has_joined and None in list(self._owners.values())

    def _start(self, copy: _Copy, now: float) -> None:
        try:
            copy.life = _Life(ChildProcess(copy.command, log=copy.log), now, now)
        except LaunchError as error:
            self._retry(copy, f"failed: {error}", 0.0, "")

    def _replace(self, copy: _Copy, life: _Life, fault: str) -> None:
        copy.life = None
        life.process.close()
        age = self._clock.now() - life.started_at
        if life.has_worked or (self._may_be_unrecognised(life) and age > _MINUTE_S):
            copy.failed_starts.clear()
            log.warning("%s %s, and is started again", copy.name, fault)
        else:
            self._retry(copy, fault, age, life.process.output_tail(_LAST_LINES))

    def _retry(self, copy: _Copy, fault: str, seconds: float, last_lines: str) -> None:
        """Gives up after a few tries, or after most of them if one more would take it past a minute."""
        copy.failed_starts.append(seconds)
        count, tries = len(copy.failed_starts), _LATER_TRIES if self._has_worked else _FIRST_TRIES
        pause = _RETRY_S * count
        takes_too_long = sum(copy.failed_starts) + seconds + count * pause > _MINUTE_S
        if count < tries and not (takes_too_long and count > tries / 2):
            copy.starts_at = self._clock.now() + pause
            log.warning("at its start, %s %s; it is tried again", copy.name, fault)
            return
        for line in last_lines.splitlines():
            log.warning("%s said: %s", copy.name, line)
        where = f"see {copy.log}" if last_lines else "it printed nothing, as an Unreal game without -stdout"
        raise _KeepsFailingError(
            f"{copy.name} failed at its start {count} times in a row; the last time it {fault}; {where}"
        )


class _KeepsFailingError(Exception):
    pass


def _fault_in_words(code: int | None, ending: Ending | None) -> str:
    if code is None:
        return "stopped training" if ending and ending.cause in _CLEAN else "lost its connection"
    if code < 0:
        return f"was ended by signal {-code}"
    return f"exited with code {code:#x}" if code > 255 else f"exited with code {code}"
