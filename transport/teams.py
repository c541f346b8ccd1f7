"""A team is one policy that is trained. Its seats are the games that play it: one, or several copies.

A game has one seat for each team that shares its communicator. A team collects its seats' buffers into
gathers, and holds the networks that answer them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakSet

from lakit.codec import Experience, Method
from lakit.codec.order import Event, State, completes_needed, next_state
from lakit.codec.words import NO_VERSION
from lakit.transport.link import Link, NetworkSet, Run
from lakit.transport.options import SessionOptions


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


@dataclass(frozen=True, eq=False)
class Delivery:
    """A buffer, and where it came from."""

    game: str
    experience: Experience
    played_by: NetworkSet
    """The networks that played the buffer. For a game's first buffer these are its own, with version -1."""
    age: int
    """How many sets have been published since the game got `played_by`, or since it joined."""
    team: "Team"
    is_resent: bool = False
    """Whether the game has sent `played_by` anew, for training to go on from those networks."""


@dataclass(eq=False)
class Game:
    """One communicator."""

    link: Link
    idle_limit: float | None
    """The silence after which the game counts as gone. None if something else tells that it has gone."""
    heard_at: float
    seats: list["Seat"] = field(default_factory=list)
    pinged_at: float = 0.0
    idle: bool = False
    """It has been silent for longer than `idle_limit`."""
    waited_with: WeakSet["Game"] = field(default_factory=WeakSet)
    """The games that have waited for networks at the same time, which two on one thread cannot do."""
    missed: WeakSet["Game"] = field(default_factory=WeakSet)
    """The games whose buffers it has waited for in vain."""

    def is_in(self, *states: State) -> bool:
        return any(seat.state in states for seat in self.seats)

    @property
    def completes_needed(self) -> int:
        return max((completes_needed(seat.declared) for seat in self.seats), default=completes_needed(None))

    def is_apart_from(self, other: "Game") -> bool:
        """Whether the two are known to run on different threads."""
        return other is not self and (other in self.waited_with or self.is_same_process(other) is False)

    def is_same_process(self, other: "Game") -> bool | None:
        return self.link.peer.is_same_process(other.link.peer)

    def takes_turns_with(self, other: "Game") -> bool:
        """Whether the two have behaved as if on one thread, where neither can send while the other waits."""
        if other is self:
            return True
        if other in self.waited_with or not (other in self.missed or self in other.missed):
            return False
        same_process = self.is_same_process(other)
        return other in self.missed and self in other.missed if same_process is None else same_process


class Seat:
    """A game's place in a team."""

    def __init__(self, game: Game, sent: Run) -> None:
        self.game = game
        self.declared = sent.config
        """The config as the game sent it, with the communicator's ids."""
        count = len(sent.config.roles)
        config = replace(sent.config, networks=sent.config.networks[:count]).numbered_from(0, 0)
        self.run = replace(sent, config=config, snapshots=sent.snapshots[:count])
        """The config and networks as a learner sees them: with ids from 0, and without extra networks."""
        self.extra = list(sent.snapshots[count:])
        self.is_ppo = config.method is Method.PPO
        self.state = State.PLAYING
        self.holds = NetworkSet(self.run.snapshots, NO_VERSION)
        """The networks that the game plays with."""
        self.holds_since = 0
        """How many sets had been published when the game got `holds`."""
        self.is_resent = self.is_answered = False
        self.unlearnt = 0
        """How many of its buffers have not yet led to new networks."""
        self.late = False
        """It missed the last gather, so the next one does not wait for it."""
        self.team: Team | None = None
        """None while it is open whether the game is a copy of another, or a new team."""
        self.first_buffer: Experience | None = None
        """It is kept here until the seat has a team."""
        self.is_like: dict[Team, bool] = {}
        """Whether only names set it apart from each team. Configs can be large, so the answers are kept."""

    def advance(self, event: Event) -> None:
        """Raises ProtocolError if the event is out of order."""
        self.state = next_state(self.declared.method, self.state, event)

    def take_network(self, network_id: int, snapshot: bytes) -> None:
        """The game has sent one of its networks again."""
        snapshots, count = [*self.holds.snapshots, *self.extra], len(self.holds.snapshots)
        snapshots[self.declared.network_ids.index(network_id)] = snapshot
        self.extra = snapshots[count:]
        if (trained := tuple(snapshots[:count])) != self.holds.snapshots:
            self.holds, self.is_resent = replace(self.holds, snapshots=trained), True

    def send_set(self, team: "Team") -> None:
        self.advance(Event.SET)
        networks, self.holds_since = team.networks, team.published
        snapshots = zip(self.declared.network_ids, (*networks.snapshots, *self.extra), strict=True)
        self.game.link.send_set(dict(snapshots), networks.version)
        self.holds, self.is_answered = networks, True

    def is_held_up_by(self, waiting: "Seat") -> bool:
        """Whether this seat may be unable to send a buffer until `waiting` has its networks."""
        if waiting.team is self.team:
            return self.game.takes_turns_with(waiting.game)
        return not self.game.is_apart_from(waiting.game)


class Team:
    """A policy that is trained. A learner reads `run`, `name`, `networks`, `tally` and `game_count`."""

    def __init__(self, run: Run, first_id: int = 0) -> None:
        self.run = run
        """The first game's config and networks, with ids from 0."""
        self.first_id = first_id
        """The id that the game gave its first network."""
        self.networks = NetworkSet(run.snapshots, 0)
        """The latest that were published, or that a game has sent."""
        self.tally = Tally()
        self.seats: list[Seat] = []
        self.published = 0
        self.completed_at: float | None = None
        self._inbox: list[tuple[Seat, Delivery]] = []
        self._learning: list[Seat] = []
        """The sender of each buffer that has been gathered since the last networks were published."""
        self._due_since = 0.0
        """When the wait for the next gather began."""

    @property
    def name(self) -> str:
        """The name of its first network, which is the policy. The game chose it, so it can be anything."""
        return policy_name(self.run)

    @property
    def game_count(self) -> int:
        return sum(not seat.game.idle for seat in self.seats)

    def add(self, seat: Seat, now: float) -> None:
        self.seats = [*self.seats, seat]  # a new list, since a learner's thread may be reading the old one
        seat.team, seat.holds_since, seat.unlearnt = self, self.published, 0
        self.tally.joined += 1
        if (experience := seat.first_buffer) is not None:
            seat.first_buffer = None
            self.take(seat, experience, now)

    def remove(self, seat: Seat) -> None:
        self.seats = [other for other in self.seats if other is not seat]
        self.tally.left += 1

    def take(self, seat: Seat, experience: Experience, now: float) -> None:
        seat.late = False
        self.tally.received += 1
        if seat.is_resent:
            self.networks = replace(self.networks, snapshots=seat.holds.snapshots)
        if self.completed_at is not None:
            self.tally.declined += 1
        elif experience.step_count == 0 and seat.state is State.WAITING:
            self.tally.empty += 1
        else:
            if not self._inbox:
                self._due_since = now
            name, age = seat.game.link.name, self.published - seat.holds_since
            self._inbox.append((seat, Delivery(name, experience, seat.holds, age, self, seat.is_resent)))
            seat.unlearnt, seat.is_resent = seat.unlearnt + 1, False

    def gather(self, now: float, options: SessionOptions, waiting: Sequence[Seat]) -> list[Delivery]:
        """The buffers of the next gather, or none if it is not due yet. `waiting` are of every team."""
        count = len(self._inbox)
        if count < options.min_batch:
            return []
        if not options.lead and count < options.max_batch:
            if not self._waited_enough(now, options, waiting):
                return []
            absent = [seat.game for seat in self._expected(waiting)]
            for seat, _ in self._inbox:
                seat.game.missed.update(absent)
        taken, self._inbox = self._inbox[: options.max_batch], self._inbox[options.max_batch :]
        for seat in self.seats:
            seat.late = not seat.unlearnt
        self._learning += [seat for seat, _ in taken]
        self.tally.gathered += len(taken)
        return [delivery for _, delivery in taken]

    def is_stuck(self, now: float, options: SessionOptions, waiting: Sequence[Seat]) -> bool:
        """Whether a gather lacks buffers that can come only if the waiting games play again."""
        is_short = not self._learning and 0 < len(self._inbox) < options.min_batch
        return is_short and self._waited_enough(now, options, waiting)

    def publish(self, snapshots: Sequence[bytes], version: int, now: float) -> None:
        sizes, wanted = [len(snapshot) for snapshot in snapshots], [n.size for n in self.run.config.networks]
        if sizes != wanted:
            raise ValueError(f"the snapshots have {sizes} bytes; the game's networks have {wanted}")
        self.networks = NetworkSet(tuple(map(bytes, snapshots)), version % 2**31)
        self.published, self._due_since = self.published + 1, now
        self._inbox = [(seat, replace(delivery, age=delivery.age + 1)) for seat, delivery in self._inbox]
        for seat in self._learning:
            seat.unlearnt -= seat.team is self
        self._learning.clear()

    def complete(self, now: float) -> None:
        if self.completed_at is None:
            self.completed_at = now
        self.tally.declined += len(self._inbox)
        self._inbox.clear()

    def _waited_enough(self, now: float, options: SessionOptions, waiting: Sequence[Seat]) -> bool:
        return now - self._due_since >= options.gather_deadline or not self._expected(waiting)

    def _expected(self, waiting: Sequence[Seat]) -> list[Seat]:
        """The seats that the next gather still waits for."""
        playing = (seat for seat in self.seats if not (seat.unlearnt or seat.late or seat.game.idle))
        return [
            seat
            for seat in playing
            if not any(other is not seat and seat.is_held_up_by(other) for other in waiting)
        ]


def policy_name(run: Run) -> str:
    return run.config.networks[0].name if run.config.networks else ""
