"""The hub decides what the trainer sends to each game, and when. It serves any number of games.

Each game is a `Link`, which hides the transport. The hub does no I/O of its own, never blocks and starts no
thread. `Session` calls `step` from its thread, and tests call it with scripted links and a scripted clock.

A PPO run goes like this:

1. A game joins by sending its config and networks. The first game defines the run, and others must match it.
2. Each buffer goes into the inbox, and its game waits. `step` pings the game meanwhile.
3. `gather` hands the inbox to the learner, once every game has sent a buffer or the deadline has passed.
4. `publish` stores the new networks, and the next `step` sends them to the games that wait.

A cloning game sends one buffer, and then gets each set of networks that is published.

The hub keeps these rules:

- Each PPO buffer gets exactly one answer, a whole set or Complete, and nothing is sent unasked.
- A game is pinged only while it waits for that answer, and only while the learner shows progress.
- However the trainer parts from a game, the game gets Complete: see `Farewells`.
- Every buffer that arrives is handed to the learner or counted in the `Tally`.
"""

import logging
import selectors
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from lakit.codec import Config, Experience, Method, ProtocolError
from lakit.codec.fit import check_episodes
from lakit.codec.order import Event, State, completes_needed, next_state
from lakit.codec.text import printable
from lakit.codec.words import NO_VERSION
from lakit.transport.admission import difference
from lakit.transport.clock import Clock
from lakit.transport.link import Cause, Ending, Link, NetworkSet, Run
from lakit.transport.options import SessionOptions

log = logging.getLogger("lakit.transport")

BRIEF_S = 1.0
"""How long to stay for a game that will find its Complete later, or will see the trainer's exit."""


@dataclass(frozen=True, eq=False)
class Delivery:
    """A buffer, and where it came from."""

    game: str
    experience: Experience
    played_by: NetworkSet
    """The networks that played the buffer. For a game's first buffer these are its own, with version -1."""
    age: int
    """How many sets have been published since the game got `played_by`, or since it joined."""


@dataclass
class Tally:
    """Counts of games and buffers. Each buffer that is received is empty, declined, gathered or waiting."""

    joined: int = 0
    left: int = 0
    received: int = 0
    empty: int = 0
    """Buffers with no steps, which got the current networks back."""
    declined: int = 0
    """Buffers that came after training was complete."""
    gathered: int = 0
    refusal: str = ""
    """The reason for the latest refusal of a game, if there was one."""


@dataclass(eq=False)
class _Game:
    link: Link
    idle_limit: float | None
    """The silence after which the game counts as gone. None if something else tells that it has gone."""
    heard_at: float
    config: Config | None = None
    run: Run | None = None
    """None until the game has joined."""
    state: State = State.CONNECTED
    holds: NetworkSet = field(default_factory=lambda: NetworkSet((), NO_VERSION))
    """The networks that the game plays with."""
    holds_since: int = 0
    """How many sets had been published when the game got `holds`."""
    unlearnt: int = 0
    """How many of its buffers have not yet led to new networks."""
    pinged_at: float = 0.0
    late: bool = False
    """It missed the last gather, so the next one does not wait for it."""
    idle: bool = False
    """It has been silent for longer than `idle_limit`."""


@dataclass(frozen=True)
class _Arrival:
    """A buffer in the inbox. `played_by` and `since` are its game's `holds` and `holds_since` on arrival."""

    game: _Game
    experience: Experience
    played_by: NetworkSet
    since: int
    at: float


class Hub:
    def __init__(self, clock: Clock, options: SessionOptions | None = None) -> None:
        self.options = options or SessionOptions()
        self.run: Run | None = None
        """The first game's config and networks."""
        self.ending: Ending | None = None
        self.tally = Tally()
        self.learner_idle = False
        """Set while the learner is blocked, waiting for the games. That is no stall."""
        self.farewells = Farewells(clock)
        """The games that have yet to take Complete. After the end, call `step` until there are none."""
        self._clock = clock
        self._games: list[_Game] = []
        self._inbox: list[_Arrival] = []
        self._learning: list[_Arrival] = []
        self._current = NetworkSet((), 0)
        self._published = 0
        self._completed_at: float | None = None
        self._stall: Ending | None = None
        self._progress_at = self._published_at = clock.now()

    @property
    def game_count(self) -> int:
        return sum(game.link.is_game and not game.idle for game in self._games)

    @property
    def has_timers(self) -> bool:
        """Whether a ping or a deadline is pending, so that `step` must be called even if no bytes come."""
        waiting = any(game.state in (State.WAITING, State.COMPLETED) for game in self._games)
        return waiting or bool(self.farewells) or self._completed_at is not None

    def add(self, link: Link, idle_limit: float | None = None) -> None:
        self._games.append(_Game(link, idle_limit, self._clock.now()))

    def has_joined(self, link: Link) -> bool:
        return any(game.link is link and game.run for game in self._games)

    def drop(self, link: Link, ending: Ending) -> None:
        for game in [game for game in self._games if game.link is link]:
            self._leave(game, ending)
        self.farewells.drop(link)

    def end(self, ending: Ending) -> None:
        self.ending = self.ending or self._stall or ending
        while self._games:
            self._let_go(self._games.pop())
        self.farewells.end()

    def step(self) -> None:
        self.farewells.step(self.options.stall_limit)
        for game in list(self._games):
            while game in self._games:
                event = game.link.poll(take_experience=game.state not in (State.WAITING, State.COMPLETED))
                if event is not None:
                    self._receive(game, event)
                elif not self._serve(game):
                    break
        if self._completed_at is not None:
            overdue = self._clock.now() - self._completed_at > self.options.stall_limit
            if overdue or not self.game_count:
                self.end(Ending(Cause.COMPLETED, "training is complete"))

    def progress(self) -> None:
        self._progress_at = self._clock.now()

    def gather(self) -> list[Delivery]:
        """The buffers of the next gather, or none if it is not due yet."""
        if self.ending or not self._gather_is_due():
            return []
        taken, self._inbox = self._inbox[: self.options.max_batch], self._inbox[self.options.max_batch :]
        for game in self._games:
            game.late = game.run is not None and not game.unlearnt
        self._learning += taken
        self.tally.gathered += len(taken)
        self.progress()
        return [
            Delivery(a.game.link.name, a.experience, a.played_by, self._published - a.since) for a in taken
        ]

    def publish(self, snapshots: Sequence[bytes], version: int) -> None:
        """Make these the current networks. They answer the buffers gathered so far."""
        if self.run is None:
            raise ValueError("no game has joined yet, so there are no networks to replace")
        sizes, wanted = [len(snapshot) for snapshot in snapshots], [n.size for n in self.run.config.networks]
        if sizes != wanted:
            raise ValueError(f"the snapshots have {sizes} bytes; the game's networks have {wanted}")
        self._current = NetworkSet(tuple(map(bytes, snapshots)), version % 2**31)
        self._published += 1
        for arrival in self._learning:
            arrival.game.unlearnt -= 1
        self._learning.clear()
        self._progress_at = self._published_at = self._clock.now()

    def complete(self) -> None:
        """Answer each game with Complete, once it has had the last networks."""
        self._completed_at = self._clock.now()
        self.tally.declined += len(self._inbox)
        self._inbox.clear()

    def _receive(self, game: _Game, event: Run | Experience | Ending) -> None:
        game.heard_at, game.idle = self._clock.now(), False
        try:
            if isinstance(event, Run):
                self._join(game, event)
            elif isinstance(event, Experience):
                self._deliver(game, event)
            else:
                self._leave(game, event)
        except ProtocolError as error:
            self._leave(game, Ending(Cause.REFUSED, str(error)))

    def _join(self, game: _Game, run: Run) -> None:
        game.config = run.config
        if not run.config.has_trainer_config:
            raise ProtocolError("the config has no TrainerMethod or settings")
        if self.run and (found := difference(self.run, run)):
            raise ProtocolError(f"its config differs from that of the run: {found}")
        self.options.admit(run, self.options.limits)
        if self.run is None:
            self.run, self._current = run, NetworkSet(run.snapshots, 0)
            self.progress()
        game.run, game.state = run, State.PLAYING
        game.holds, game.holds_since = NetworkSet(run.snapshots, NO_VERSION), self._published
        self.tally.joined += 1
        log.info("%s joined (engine %s, %s)", game.link.name, run.config.release.name, run.config.method)

    def _deliver(self, game: _Game, experience: Experience) -> None:
        check_episodes(experience)
        self._advance(game, Event.EXPERIENCE)
        game.late, game.pinged_at = False, game.heard_at
        self.tally.received += 1
        if self._completed_at is not None:
            self.tally.declined += 1
        elif experience.step_count == 0 and game.state is State.WAITING:
            self.tally.empty += 1
        else:
            game.unlearnt += 1
            self._inbox.append(_Arrival(game, experience, game.holds, game.holds_since, game.heard_at))

    def _serve(self, game: _Game) -> bool:
        """Answer, ping or give up on one game. Returns whether an answer was sent."""
        now, options = self._clock.now(), self.options
        if game.state is State.COMPLETED:
            # A cloning game polls once a frame, and may be paused.
            polls = game.run is not None and game.run.config.method is not Method.PPO
            if now - game.heard_at > (options.stall_limit if polls else options.linger):
                self._leave(game, Ending(Cause.COMPLETED, "training is complete"))
        elif game.state in (State.WAITING, State.POLLING) and not game.link.sending and self._answer(game):
            game.heard_at, game.idle = now, False
            return True
        elif game.state is State.WAITING:
            self._keep_waiting(game, now)
        elif game.idle_limit is not None and game.link.is_game and not game.idle:
            game.idle = now - game.heard_at > game.idle_limit and (
                game.state is not State.POLLING or game.link.sending
            )
            if game.idle:  # its link stays, since a game that was only paused may come back
                self._gone(game, Ending(Cause.LOST, f"the game has been silent for {game.idle_limit:g} s"))
        return False

    def _answer(self, game: _Game) -> bool:
        if game.state is State.POLLING or self._completed_at is not None:
            send_set = game.holds_since < self._published
        else:
            send_set = game.unlearnt <= self.options.lead or self._batch_is_stuck()
        if send_set:
            self._advance(game, Event.SET)
            game.holds, game.holds_since = self._current, self._published
            game.link.send_set(self._current)
        elif self._completed_at is not None:
            self._advance(game, Event.COMPLETE)
            game.link.send_complete(completes_needed(game.config))
        else:
            return False
        return True

    def _keep_waiting(self, game: _Game, now: float) -> None:
        stuck = not self.learner_idle and now - self._progress_at > self.options.stall_limit
        if stuck and self._completed_at is None:
            self._stall = Ending(
                Cause.STALLED, f"the learner made no progress for {self.options.stall_limit:g} s"
            )
            log.warning("%s, so its games get Complete", self._stall.reason)
            self.complete()
        elif now - game.pinged_at >= self.options.ping_interval and not game.link.sending:
            game.pinged_at = now
            game.link.send_ping()

    def _batch_is_stuck(self) -> bool:
        """Whether a gather lacks buffers that can come only if the waiting games play again."""
        return not self._learning and len(self._inbox) < self.options.min_batch and self._waited_enough()

    def _gather_is_due(self) -> bool:
        count = len(self._inbox)
        if count < self.options.min_batch:
            return False
        return self.options.lead > 0 or count >= self.options.max_batch or self._waited_enough()

    def _waited_enough(self) -> bool:
        if not self._inbox:
            return False
        expected = any(g.run and not (g.unlearnt or g.late or g.idle) for g in self._games)
        began = max(self._inbox[0].at, self._published_at)
        return not expected or self._clock.now() - began >= self.options.gather_deadline

    def _advance(self, game: _Game, event: Event) -> None:
        assert game.run is not None
        game.state = next_state(game.run.config.method, game.state, event)

    def _let_go(self, game: _Game) -> None:
        """Send Complete, and leave the link open for as long as the game may need to take it."""
        if not game.link.is_game:
            game.link.close()
            return
        # Over shared memory only one Complete can wait, and a game that attached never sees the exit.
        needs_us = game.idle_limit is not None and completes_needed(game.config) > 1
        is_reading = game.state in (State.WAITING, State.POLLING) or game.link.sending
        wait_s = self.options.linger if is_reading else self.options.farewell_limit if needs_us else BRIEF_S
        if game.state is not State.COMPLETED:
            game.link.send_complete(completes_needed(game.config))
        self.farewells.add(game.link, BRIEF_S if game.idle else wait_s)

    def _leave(self, game: _Game, ending: Ending) -> None:
        self._games.remove(game)
        if ending.cause is Cause.REFUSED:
            self._let_go(game)
        else:
            game.link.close()
        self.tally.left += game.run is not None
        if game.link.is_game:
            self._gone(game, ending)
        else:
            level = logging.DEBUG if ending.cause is Cause.LOST else logging.WARNING
            log.log(level, "ignored a connection from %s: %s", game.link.name, printable(ending.reason))

    def _gone(self, game: _Game, ending: Ending) -> None:
        """Log that a game has gone, or end the run if it was the last one."""
        ending = Ending(ending.cause, printable(ending.reason))
        if ending.cause is Cause.REFUSED:
            self.tally.refusal = ending.reason
        if self.game_count or self.options.keep_waiting:
            level = logging.INFO if ending.cause in (Cause.STOPPED, Cause.COMPLETED) else logging.WARNING
            log.log(
                level,
                "%s %s: %s",
                game.link.name,
                "was refused" if ending.cause is Cause.REFUSED else "left",
                ending.reason,
            )
        else:
            self.end(ending)


@dataclass(eq=False)
class _Farewell:
    link: Link
    wait_s: float
    since: float


class Farewells:
    """The links that have been sent Complete, and stay open until their games have taken it.

    Closing one sooner can crash an editor that waits on a socket, from 5.6, and freezes any other.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._pending: list[_Farewell] = []
        self._ended_at: float | None = None

    def __len__(self) -> int:
        return len(self._pending)

    def add(self, link: Link, wait_s: float) -> None:
        """Once the run has ended, the trainer stays at most `wait_s` for this link."""
        self._pending.append(_Farewell(link, wait_s, self._clock.now()))

    def end(self) -> None:
        if self._ended_at is None:
            self._ended_at = self._clock.now()

    def hurry(self) -> None:
        for farewell in self._pending:
            farewell.wait_s = min(farewell.wait_s, BRIEF_S)

    def drop(self, link: Link) -> None:
        self._pending = [farewell for farewell in self._pending if farewell.link is not link]
        link.close()

    def step(self, limit_s: float) -> None:
        """While the trainer runs on, a game has `limit_s` to finish its buffer and find Complete."""
        now = self._clock.now()
        for farewell in list(self._pending):
            event = farewell.link.poll(take_experience=True)
            gone = isinstance(event, Ending) and event.cause is not Cause.REFUSED
            deadline = (
                farewell.since + limit_s if self._ended_at is None else self._ended_at + farewell.wait_s
            )
            if gone or now > deadline:
                self.drop(farewell.link)


class Listener(Protocol):
    """Where games come in: a listening socket, or slots of shared memory."""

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
