"""The hub decides what the trainer sends to each game, and when. It serves any number of games and teams.

Each game is a `Link`, which hides the transport. The hub does no I/O of its own, never blocks and starts no
thread. `Session` calls `step` from its thread, and tests call it with scripted links and a scripted clock.

A PPO run goes like this:

1. A game joins by sending a config and networks, and the `Roster` gives it a seat in a `Team`.
2. Each buffer goes into the team's inbox, and its game waits. `step` pings the game meanwhile.
3. `gather` hands an inbox to the learner, once all the team's games have sent a buffer or a deadline is past.
4. `publish` stores the team's new networks, and the next `step` sends them to its games that wait.

A cloning game sends one buffer, and then gets each set of networks that is published.

The hub keeps these rules:

- Each PPO buffer gets exactly one answer, its own team's whole set or Complete, and nothing is sent unasked.
- A game is pinged only while it waits for that answer, and only while the learner shows progress.
- Complete ends every team of a communicator, so it is held back until all of them are complete.
- However the trainer parts from a game, the game gets Complete, and its link stays open until it has taken
  that. Closing sooner can crash an editor that waits on a socket, from 5.6, and freezes any other.
- Every buffer that arrives is handed to the learner or counted in the `Tally`.
"""

import logging
import math
import selectors
from collections.abc import Sequence
from dataclasses import replace

from lakit.codec import Experience, InitialNetwork, ProtocolError
from lakit.codec.fit import check_episodes
from lakit.codec.order import Event, State
from lakit.codec.text import printable
from lakit.transport.clock import AwakeClock
from lakit.transport.launch import Launch
from lakit.transport.link import TRAINING_COMPLETE, Cause, Ending, Link, LinkEvent, OfflineLink, Run
from lakit.transport.options import SessionOptions
from lakit.transport.roster import Roster, name_number
from lakit.transport.teams import Delivery, Game, Seat, Tally, Team

log = logging.getLogger("lakit.transport")

BRIEF_S = 1.0
"""How long to stay for a game that will find its Complete later, or will see the trainer's exit."""


class Hub:
    def __init__(self, clock: AwakeClock, options: SessionOptions) -> None:
        self.options = options
        self.roster = Roster(options)
        self.ending: Ending | None = None
        self.learner_idle = False
        """Set while the learner is blocked, waiting for the games. That is no stall."""
        self.leaving: dict[Link, tuple[float, float]] = {}
        """The links that were sent Complete: when, and how long an ended run stays for their games."""
        self.is_hurried = False
        """Set it to stay only `BRIEF_S` for any of them."""
        self.clock = clock
        self._games: list[Game] = []
        self._tally = Tally()
        self._gathered: Team | None = None
        """The team of the latest gather."""
        self._is_all_complete = False
        self._stall: Ending | None = None
        self._progress_at = self._ended_at = clock.now()

    @property
    def run(self) -> Run | None:
        """The first team's config and networks."""
        return self.roster.teams[0].run if self.roster.teams else None

    @property
    def tally(self) -> Tally:
        tallies = [team.tally for team in self.roster.teams]
        return replace(
            self._tally,
            received=sum(tally.received for tally in tallies),
            empty=sum(tally.empty for tally in tallies),
            declined=sum(tally.declined for tally in tallies),
            gathered=sum(tally.gathered for tally in tallies),
        )

    @property
    def game_count(self) -> int:
        return sum(game.link.is_game and not game.idle for game in self._games)

    @property
    def has_timers(self) -> bool:
        """Whether a ping or a deadline is pending, so that `step` must be called even if no bytes come."""
        waiting = any(game.is_in(State.WAITING, State.COMPLETED) for game in self._games)
        return waiting or bool(self.leaving) or self._completed_at() is not None

    def add(self, link: Link, idle_limit: float | None = None) -> None:
        self._games.append(Game(link, idle_limit, self.clock.now()))

    def has_joined(self, link: Link) -> bool:
        return any(game.link is link and game.seats for game in self._games)

    def drop(self, link: Link, reason: str) -> None:
        """Refuse a link, and close it at once."""
        for game in [game for game in self._games if game.link is link]:
            self._leave(game, Ending(Cause.REFUSED, reason))
        self.leaving.pop(link, None)
        link.close()

    def end(self, ending: Ending) -> None:
        """After this, call `see_off` until no link is `leaving`."""
        if not self.ending:
            self.ending, self._ended_at = self._stall or ending, self.clock.now()
        while self._games:
            self._let_go(self._games.pop())

    def step(self) -> None:
        self.see_off()
        for game in list(self._games):
            while game in self._games:
                event = game.link.poll(take_experience=not game.is_in(State.WAITING, State.COMPLETED))
                if event is not None:
                    self._receive(game, event)
                elif not self._serve(game):
                    break
        if (since := self._completed_at()) is not None:
            overdue = self.clock.now() - since > self.options.stall_limit
            if overdue or not self.game_count:
                self.end(TRAINING_COMPLETE)

    def see_off(self) -> None:
        """Close each `leaving` link whose game has taken Complete, or has had its time."""
        for link, (since, wait_s) in list(self.leaving.items()):
            if self.ending:
                deadline = self._ended_at + (min(wait_s, BRIEF_S) if self.is_hurried else wait_s)
            else:  # there is time for the game to finish its buffer and find Complete
                deadline = since + self.options.stall_limit
            event = link.poll(take_experience=True)
            is_gone = isinstance(event, Ending) and event.cause is not Cause.REFUSED
            if is_gone or self.clock.now() > deadline:
                del self.leaving[link]
                link.close()

    def progress(self) -> None:
        self._progress_at = self.clock.now()

    def gather(self, teams: Sequence[Team] | None = None) -> list[Delivery]:
        """The buffers of one team's next gather, or none if no gather of `teams` is due yet."""
        self._decide_teams()
        teams = list(self.roster.teams if teams is None else teams)
        turn = teams.index(self._gathered) + 1 if self._gathered in teams else 0
        for team in teams[turn:] + teams[:turn]:
            if self.ending or any(map(self.roster.is_held, team.seats)):
                continue
            if deliveries := team.gather(self.clock.now(), self.options, self._waiting()):
                self._gathered = team
                self.progress()
                return deliveries
        return []

    def publish(self, snapshots: Sequence[bytes], version: int, team: Team | None = None) -> None:
        """Make these the team's networks. They answer its buffers that were gathered so far."""
        if not self.roster.teams:
            raise ValueError("no game has joined yet, so there are no networks to replace")
        (team or self._gathered or self.roster.teams[0]).publish(snapshots, version, self.clock.now())
        self.progress()
        self._decide_teams()  # a learner of recordings may never gather again

    def complete(self, team: Team | None = None) -> None:
        """Answer the games of this team, or of all, with Complete, once they have had the last networks."""
        self._is_all_complete |= team is None
        for each in [team] if team else self.roster.teams:
            each.complete(self.clock.now())
        if team is None and not self.roster.playing:
            self.end(TRAINING_COMPLETE)

    def refuse(self, team: Team, reason: str) -> None:
        """Let the team's games go, as if they had never joined."""
        self.roster.dissolve(team)
        for game in [game for game in self._games if any(seat.team is team for seat in game.seats)]:
            self._leave(game, Ending(Cause.REFUSED, reason))
        self._tally.refusal = reason = printable(reason)
        if self.ending and not self.roster.playing:  # the game has left before it could be told
            self.ending = self.ending if self.ending.signal else Ending(Cause.REFUSED, reason)

    def _completed_at(self) -> float | None:
        """When the last team became complete. None while any still trains."""
        times = [team.completed_at for team in self.roster.playing]
        if None in times or (self.roster.undecided and not self._is_all_complete):
            return None
        return max((time for time in times if time is not None), default=None)

    def _waiting(self) -> list[Seat]:
        return [seat for game in self._games for seat in game.seats if seat.state is State.WAITING]

    def _decide_teams(self) -> None:
        """The learner asks for this, so that the time in which it loads counts towards the evidence."""
        for seat in sorted(self.roster.undecided, key=lambda seat: name_number(seat.run.config)):
            try:
                if seat.game in self._games:  # a refusal or the end of the run lets games go
                    self.roster.decide(seat, self.clock.now())
            except ProtocolError as error:
                self._leave(seat.game, Ending(Cause.REFUSED, str(error)))
        self.roster.join_copies(self.clock.now())

    def _receive(self, game: Game, event: LinkEvent) -> None:
        game.heard_at, game.idle = self.clock.now(), False
        if not isinstance(event, Ending):
            self.options.watch(game.link, event)
        try:
            if isinstance(event, Run):
                self._join(game, event)
            elif isinstance(event, InitialNetwork):
                seat = next(seat for seat in game.seats if event.network_id in seat.declared.network_ids)
                seat.advance(Event.INITIAL_SET)
                seat.take_network(event.network_id, event.snapshot)
            elif isinstance(event, Experience):
                self._deliver(next(s for s in game.seats if event.buffer_id in s.declared.buffer_ids), event)
            else:
                self._leave(game, event)
        except ProtocolError as error:
            self._leave(game, Ending(Cause.REFUSED, str(error)))

    def _join(self, game: Game, sent: Run) -> None:
        game.seats.append(seat := Seat(game, sent))
        config = sent.config
        if not config.has_trainer_config:
            raise ProtocolError("the config has no TrainerMethod or settings")
        self.options.admit(seat.run, self.options.limits)
        if self.run is None:
            self.progress()
        self.roster.enter(seat, self.clock.now())
        if self._is_all_complete:
            self.complete()
        self._tally.joined += len(game.seats) == 1
        log.info("%s joined (engine %s, %s)", game.link.name, config.release.name, config.method)
        if len(game.seats) > 1 and not all(seat.is_ppo for seat in game.seats):
            log.warning(
                "a team that learns from a recording gets no networks while it shares a communicator, "
                "as another team could read them and crash; load them from its snapshots"
            )

    def _deliver(self, seat: Seat, experience: Experience) -> None:
        check_episodes(experience)
        if seat.is_resent:
            self.options.admit(replace(seat.run, snapshots=seat.holds.snapshots), self.options.limits)
        seat.advance(Event.EXPERIENCE)
        game = seat.game
        game.pinged_at = game.heard_at
        for other in self._waiting() if seat.state is State.WAITING else ():
            game.waited_with.add(other.game)
            other.game.waited_with.add(game)
        experience = replace(experience, buffer_id=experience.buffer_id - seat.declared.buffer_ids[0])
        if seat.team:
            seat.team.take(seat, experience, game.heard_at)
        else:
            seat.first_buffer = experience

    def _serve(self, game: Game) -> bool:
        """Answer, ping or give up on one game. Returns whether an answer was sent."""
        now, options = self.clock.now(), self.options
        if game.is_in(State.COMPLETED):
            # A cloning game polls once a frame, and may be paused.
            polls = not all(seat.is_ppo for seat in game.seats)
            if now - game.heard_at > (options.stall_limit if polls else options.linger):
                self._leave(game, TRAINING_COMPLETE)
        elif not game.link.sending and any(map(self._answer, game.seats)):
            game.heard_at, game.idle = now, False
            options.watch(game.link, Event.SET)
            return True
        elif game.is_in(State.WAITING):
            self._keep_waiting(game, now)
        elif game.idle_limit is not None and game.link.is_game and not game.idle:
            is_due = not game.is_in(State.POLLING) or game.link.sending  # one that polls has nothing to say
            game.idle = is_due and now - game.heard_at > game.idle_limit
            if game.idle:  # its link stays, since a game that was only paused may come back
                self._gone(game, Ending(Cause.LOST, f"the game has been silent for {game.idle_limit:g} s"))
        return False

    def _answer(self, seat: Seat) -> bool:
        team, game = seat.team, seat.game
        if seat.state not in (State.WAITING, State.POLLING):
            return False
        if all(map(self._is_done, game.seats)):
            seat.advance(Event.COMPLETE)
            game.link.send_complete(game.completes_needed)
            return True
        if team is None or not self._is_set_due(seat, team):
            return False
        seat.send_set(team)
        return True

    def _is_set_due(self, seat: Seat, team: Team) -> bool:
        if seat.state is State.POLLING:  # on a shared communicator, another team could read the set
            return len(seat.game.seats) == 1 and seat.holds_since < team.published
        if team.completed_at is not None:
            return True
        if self.roster.is_held(seat):
            return False
        may_play_on = seat.unlearnt <= self.options.lead
        return may_play_on or team.is_stuck(self.clock.now(), self.options, self._waiting())

    def _is_done(self, seat: Seat) -> bool:
        """Whether the seat's team is complete, and the seat has had the last networks that it can get."""
        if seat.team is None or seat.team.completed_at is None:
            return self._is_all_complete
        gets_no_sets = not seat.is_ppo and len(seat.game.seats) > 1
        return gets_no_sets or seat.holds_since == seat.team.published

    def _keep_waiting(self, game: Game, now: float) -> None:
        stuck = not self.learner_idle and now - self._progress_at > self.options.stall_limit
        if stuck and not self._is_all_complete:
            reason = f"the learner made no progress for {self.options.stall_limit:g} s"
            log.warning("%s, so its games get Complete", reason)
            self._stall = Ending(Cause.STALLED, reason)
            self.complete()
        elif now - game.pinged_at >= self.options.ping_interval and not game.link.sending:
            game.pinged_at = now
            game.link.send_ping()

    def _let_go(self, game: Game) -> None:
        """Send Complete, and leave the link open for as long as the game may need to take it."""
        if not game.link.is_game:
            game.link.close()
            return
        # Over shared memory only one Complete can wait, and a game that attached never sees the exit.
        needs_more = game.idle_limit is not None and game.completes_needed > 1
        is_reading = game.is_in(State.WAITING, State.POLLING) or game.link.sending
        wait_s = self.options.linger if is_reading else self.options.farewell_limit if needs_more else BRIEF_S
        if not game.is_in(State.COMPLETED):
            game.link.send_complete(game.completes_needed)
        self.leaving[game.link] = self.clock.now(), BRIEF_S if game.idle else wait_s

    def _leave(self, game: Game, ending: Ending) -> None:
        self._games.remove(game)
        if game.link.is_game:
            self.options.watch(game.link, ending)
        if ending.cause is Cause.REFUSED:
            self._let_go(game)
        else:
            game.link.close()
        self._tally.left += any(seat.team or seat in self.roster.undecided for seat in game.seats)
        for seat in game.seats:
            self.roster.leave(seat)
        if game.link.is_game:
            self._gone(game, ending)
        else:
            level = logging.DEBUG if ending.cause is Cause.LOST else logging.WARNING
            log.log(level, "ignored a connection from %s: %s", game.link.name, printable(ending.reason))

    def _gone(self, game: Game, ending: Ending) -> None:
        """Log that a game has gone, or end the run if it was the last one."""
        ending = Ending(ending.cause, printable(ending.reason))
        if ending.cause is Cause.REFUSED:
            self._tally.refusal = ending.reason
        if self.game_count or self.options.keep_waiting:
            level = logging.INFO if ending.cause in (Cause.STOPPED, Cause.COMPLETED) else logging.WARNING
            verb = "was refused" if ending.cause is Cause.REFUSED else "left"
            log.log(level, "%s %s: %s", game.link.name, verb, ending.reason)
        else:
            self.end(ending)


class Listener:
    """Where games come in. This base class lets none in, as for a job from files.

    `Session` describes the attributes.
    """

    place = OfflineLink.name
    is_remote = False

    def __init__(self, launch: Launch) -> None:
        self.folder = launch.folder
        self.game_switches: list[list[str]] = []

    def admit(self, hub: Hub) -> None:
        """Hand new links to the hub."""

    def watch(self, hub: Hub, selector: selectors.BaseSelector) -> float:
        """Register what can be waited for. Returns how soon to look again in any case."""
        return math.inf

    def close(self) -> None: ...
