"""Which team a game plays for: it is a copy of a game that has joined, or it brings a new team.

Teams on one communicator are told by their ids. Between communicators, other schemas, sizes or asset names
mean another team. Networks without assets have generated names, such as `PolicyNetwork_0`, whose number
differs between two teams but also between two editors. There the games' behaviour decides: teams share the
game's thread, so they are in one process and never wait at the same time. Such a game has no team until
its first buffer, or a look-alike's, has waited for the other's for `PATIENCE_S`.
"""

import logging
import re
from dataclasses import replace
from typing import Any

from lakit.codec import Config, ProtocolError
from lakit.codec.config_json import config_document
from lakit.codec.order import State
from lakit.codec.releases import UE_5_8
from lakit.codec.snapshot.files import SNAPSHOT_HEADER_SIZE
from lakit.codec.text import printable, quoted
from lakit.transport.link import Run
from lakit.transport.options import SessionOptions
from lakit.transport.teams import Game, Seat, Team, policy_name

log = logging.getLogger("lakit.transport")

PATIENCE_S = 2.0
"""It is short, since it is spent once and a mistake is mended: see `Roster.join_copies`."""
_GENERATED = re.compile(r"([A-Za-z]*Network_)([0-9]{1,9})")
"""The engine's name for a network that has no asset."""


class Roster:
    def __init__(self, options: SessionOptions) -> None:
        self.teams: list[Team] = []
        """Every team that has joined, in that order."""
        self.playing: list[Team] = []
        """The teams, without those that have turned out to be copies, or were refused."""
        self.undecided: dict[Seat, list[Seat]] = {}
        """The seats without a team, each with the look-alikes that its own process had when it joined."""
        self._options = options
        self._assumed: dict[Seat, tuple[Team, list[Game]]] = {}
        """For a seat that became a team by its timing alone: its look-alike, and that one's games."""

    def enter(self, seat: Seat, now: float) -> None:
        """Raises ProtocolError to refuse the game."""
        same = (team for team in self._open_to(seat) if _names(team.run.config) == _names(seat.run.config))
        if team := next((team for team in same if _is_like(seat, team)), None):
            self._add_copy(seat, team, "its networks have the same names", now)
        elif teams := self._look_alikes(seat):
            members = (other for team in teams for other in team.seats)
            self.undecided[seat] = [other for other in members if seat.game.is_same_process(other.game)]
        else:
            self._add_team(seat, now)

    def leave(self, seat: Seat) -> None:
        self._assumed.pop(seat, None)
        self.undecided.pop(seat, None)
        if seat.team:
            seat.team.remove(seat)

    def dissolve(self, team: Team) -> None:
        self.playing = [other for other in self.playing if other is not team]

    def is_held(self, seat: Seat) -> bool:
        """Whether the seat's first answer has to wait, so that a copy can show itself by waiting too."""
        is_first_wait = seat.state is State.WAITING and not seat.is_answered
        return is_first_wait and any(seat.team in self._look_alikes(each) for each in self.undecided)

    def decide(self, seat: Seat, now: float) -> None:
        """Give an undecided seat its team, if it is time. Raises ProtocolError to refuse the game."""
        teams = self._look_alikes(seat)
        seats = (*self.undecided, *(other for team in teams for other in team.seats))
        with_first_buffer = [s for s in seats if not s.is_answered and s.state is not State.PLAYING]
        if teams and not with_first_buffer:  # until one comes, more teams may be about to begin
            return
        others = [s for s in {*seats, *self.undecided[seat]} if s.team and _may_share_a_thread(seat, s)]
        near = {team: [other.game for other in others if other.team is team] for team in teams}
        if copied := next((team for team in teams if not near[team]), None):
            why = "it runs on another thread" if copied.seats else "the earlier game has left"
            self._add_copy(seat, copied, why, now)
            return
        waits = (now - s.game.heard_at for s in with_first_buffer if s.state is State.WAITING)
        if not teams:
            self._add_team(seat, now)
        elif max(waits, default=PATIENCE_S) < PATIENCE_S:
            return
        elif self._options.one_policy:
            for game in near[teams[0]]:  # so that no gather waits for both
                game.missed.add(seat.game)
                seat.game.missed.add(game)
            self._add_copy(seat, teams[0], "there is to be one policy", now)
        else:
            self._add_team(seat, now)
            if seat.game not in near[teams[0]]:
                self._assumed[seat] = teams[0], near[teams[0]]

    def join_copies(self, now: float) -> None:
        """A game that was taken for a team is a copy after all, once it has waited beside its look-alike."""
        for seat, (team, games) in list(self._assumed.items()):
            if seat.state is State.PLAYING and all(game in seat.game.waited_with for game in games):
                assert seat.team
                former = seat.team
                self.leave(seat)
                if not former.seats:
                    self.dissolve(former)
                self._add_copy(seat, team, "it runs on another thread after all", now)

    def _open_to(self, seat: Seat) -> list[Team]:
        taken = [] if self._options.one_policy else [other.team for other in seat.game.seats]
        return [team for team in self.playing if team not in taken]

    def _look_alikes(self, seat: Seat) -> list[Team]:
        """The teams that the seat could be a copy of, although its networks have other names."""
        teams = self._open_to(seat)
        was_renamed = len(self.playing) == 1 and not self.playing[0].seats
        if not (self._options.one_policy or was_renamed):
            teams = [team for team in teams if asset_names(team.run.config) == asset_names(seat.run.config)]
        alike = [team for team in teams if _is_like(seat, team)]
        return sorted(alike, key=lambda team: name_number(team.run.config))

    def _add_copy(self, seat: Seat, team: Team, why: str, now: float) -> None:
        game, name = seat.game.link.name, quoted(policy_name(seat.run))
        log.info(
            "%s (%s) is taken for a copy of %s, and shares its policy: %s", game, name, quoted(team.name), why
        )
        if not team.seats:
            team.run = seat.run
        self.undecided.pop(seat, None)
        team.add(seat, now)

    def _add_team(self, seat: Seat, now: float) -> None:
        team = Team(seat.run, seat.declared.first_network_id)
        if self.playing:
            why = self._why_a_new_team(seat)
            if len(self.playing) >= (most := self._options.max_teams):
                served = "one team only" if most == 1 else f"at most {most} teams"
                raise ProtocolError(f"it brings a new team, since {why}, and this trainer serves {served}")
            log.info(
                "%s has %s, which is taken for a new team: %s", seat.game.link.name, quoted(team.name), why
            )
        self.teams, self.playing = [*self.teams, team], [*self.playing, team]
        self.undecided.pop(seat, None)
        team.add(seat, now)

    def _why_a_new_team(self, seat: Seat) -> str:
        """Raises ProtocolError if the game is rather a changed copy of one that has joined."""
        run, others = seat.run, self._open_to(seat)
        is_alone = not any(team.seats for team in self.playing)
        for team in others:
            is_same = _names(team.run.config) == _names(run.config) and not proves_two_policies(team.run, run)
            if (found := difference(team.run, run)) and (is_same or is_alone or self._options.one_policy):
                raise ProtocolError(f"its config differs from that of the run: {found}")
        if len(seat.game.seats) > 1:
            return "it has its own ids on a shared communicator"
        if self._look_alikes(seat):
            return "its name has another number, and it takes turns with the other as on one thread"
        if found := difference(others[0].run, run):
            return f"its config differs from that of the run: {found}"
        return "its networks have other names"


def _is_like(seat: Seat, team: Team) -> bool:
    if team not in seat.is_like:
        seat.is_like[team] = difference(team.run, seat.run) is None
    return seat.is_like[team]


def _may_share_a_thread(seat: Seat, other: Seat) -> bool:
    if seat.state is State.POLLING or other.state is State.POLLING:  # neither waits, so timing tells nothing
        return seat.game.is_same_process(other.game) is True
    return not seat.game.is_apart_from(other.game)


def difference(first: Run, other: Run) -> str | None:
    """The first difference between two games. Asset names, the time stamp and the seed do not count."""
    if found := _difference(_comparable(first.config), _comparable(other.config), ""):
        return printable(found)
    for network_id, (ours, theirs) in enumerate(zip(first.snapshots, other.snapshots, strict=True)):
        if ours[:SNAPSHOT_HEADER_SIZE] != theirs[:SNAPSHOT_HEADER_SIZE]:
            return f"network {network_id} has other sizes or another compatibility hash"
    return None


def proves_two_policies(first: Run, other: Run) -> bool:
    """Whether the games differ in more than settings, limits and names."""
    headers = [[snapshot[:SNAPSHOT_HEADER_SIZE] for snapshot in run.snapshots] for run in (first, other)]
    return headers[0] != headers[1] or subject(first.config) != subject(other.config)


def subject(config: Config) -> object:
    """What a policy is trained for, as JSON that is the same in every release: the method and the schemas."""
    return [config.method.value, _comparable(config)["Schemas"]]


def _names(config: Config) -> tuple[str, ...]:
    return tuple(network.name for network in config.networks)


def asset_names(config: Config) -> tuple[str, ...]:
    """The networks' names, without the number of a generated one, which can change from Play to Play."""
    return tuple(match[1] if (match := _GENERATED.fullmatch(name)) else name for name in _names(config))


def name_number(config: Config) -> int:
    """The number in the first generated name, or 0. A game numbers its teams in the order it makes them."""
    return next((int(match[2]) for match in map(_GENERATED.fullmatch, _names(config)) if match), 0)


def _comparable(config: Config) -> dict[str, Any]:
    """The config's JSON as the newest release writes it, since that has a key for everything."""
    networks = tuple(replace(network, name="") for network in config.networks)
    settings = replace(config.settings, seed=0)
    return config_document(
        replace(config, release=UE_5_8, timestamp="", networks=networks, settings=settings, flat=False)
    )


def _difference(ours: Any, theirs: Any, path: str) -> str | None:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        pairs = [(f"{path}.{key}".lstrip("."), ours.get(key), theirs.get(key)) for key in ours | theirs]
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        pairs = [(f"{path}[{i}]", a, b) for i, (a, b) in enumerate(zip(ours, theirs, strict=True))]
    elif ours == theirs:
        return None
    elif path.endswith("MLflowTrackingUri"):
        return f"{path} is different"  # it can hold a password
    else:
        return f"{path} is {quoted(theirs)}, where the run has {quoted(ours)}"
    for inner, a, b in pairs:
        if found := _difference(a, b, inner):
            return found
    return None
