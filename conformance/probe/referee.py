"""Plays several teams, and finds what only the game can know: whose weights came back, and who had to wait.

The judge cannot decide these from a conversation, since a trainer's user may ask for one team to get
another's networks, as in self-play. `check` and `fuzz` know that nobody has.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lakit.codec import Party, Snapshot, build_snapshot
from lakit.codec.snapshot.layers import structure_difference, walk_arrays
from lakit.conformance.judge.findings import Broken, Unsupported, breach
from lakit.conformance.judge.trainer_rules import SYMPTOMS
from lakit.conformance.launch import NoConnection
from lakit.conformance.probe.base import Player, Probe
from lakit.conformance.probe.socket_probe import SocketProbe
from lakit.engine.game import Game
from lakit.engine.networks.building import perturb

ANOTHER_TEAM = "another team in this way"

_NOISE = 0.05
"""Far more than a few updates move a weight, and little enough to leave a network playable."""
_FEWEST_WEIGHTS = 16
"""Training could carry fewer than these to another network's values by chance."""
_CONNECT_S = 1.0


def named_for(game: Game, team: str) -> Game:
    """The game with assets of that team's own."""
    networks = tuple(replace(network, name=f"{team}{network.name}") for network in game.config.networks)
    return replace(game, config=replace(game.config, networks=networks))


def with_other_weights(game: Game, seed: int) -> Game:
    rng = np.random.default_rng(seed)
    trained = [build_snapshot(perturb(network, _NOISE, rng)) for network in game.networks.values()]
    return replace(game, snapshots=(*trained, *game.snapshots[len(trained) :]))


def taken_from(player: Player, other: Game) -> str | None:
    """The role of a network that has come back far closer to `other`'s than to the one that was sent."""
    for (role, sent), returned in zip(player.game.networks.items(), player.networks, strict=True):
        theirs = other.networks[role]
        if not (structure_difference(sent, theirs) or structure_difference(sent, returned)):
            own, foreign, now = map(_weights, (sent, theirs, returned))
            differ = (own != foreign) & np.isfinite(own)
            to_own, to_foreign = (np.linalg.norm(now[differ] - each[differ]) for each in (own, foreign))
            apart = np.linalg.norm(own[differ] - foreign[differ])
            if differ.sum() >= _FEWEST_WEIGHTS and to_foreign < min(to_own, apart) / 3:
                return role
    return None


def _weights(network: Snapshot) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(array.ravel() for _, array in walk_arrays(network))])


@contextlib.contextmanager
def refusable(probe: Probe, what: str, *, by_silence: bool = False) -> Iterator[None]:
    """Turns a clean refusal in the block into Unsupported. spec/teams.md says what is clean.

    `by_silence` is for an opening, which a trainer may leave unanswered.
    """
    pings = {each: each.seen.traffic.pings for each in probe.communicators}
    known = {each: set(each.judge.findings) for each in probe.communicators}
    try:
        yield
    except (Broken, Unsupported, NoConnection) as error:
        probes = probe.communicators
        has_ended = any(each.seen.ending.completes or each.seen.ending.trainer_left for each in probes)
        # One Ping can be left over from the last answer.
        is_silent = all(each.seen.traffic.pings <= pings.get(each, 0) + 1 for each in probes)
        is_garbled = any(Party.TRAINER in each.seen.losses or each.seen.is_inside_set for each in probes)
        is_clean = not is_garbled and (has_ended or (by_silence and is_silent))
        if isinstance(error, Broken) and not (is_clean and error.finding.requirement in SYMPTOMS):
            raise
        for each in probes:  # how it left is no fault here
            each.judge.fatal = None
            for requirement in each.judge.findings.keys() - known.get(each, ()):
                if requirement in SYMPTOMS or requirement.startswith(("END-", "TIME-")):
                    del each.judge.findings[requirement]
        raise Unsupported(f"the trainer does not take {what}") from None


class Referee:
    """In `exchange`, an answer that takes longer than `patience_s` breaks `requirement`."""

    def __init__(self, probe: Probe, requirement: str = "TEAM-ANSWER", patience_s: float = math.inf) -> None:
        self.probe, self.requirement, self.patience_s = probe, requirement, patience_s
        self.players: list[Player] = [probe]

    def begin(self, game: Game, *, shared: bool) -> Player:
        """Another team sends its config and networks. Raises Unsupported if the trainer refuses it."""
        with refusable(self.probe, ANOTHER_TEAM, by_silence=True):
            player = self.probe.join(game, shared=shared)
            if isinstance(player, SocketProbe):
                assert isinstance(self.probe, SocketProbe)
                self.probe.flush()
                player.attach(self.probe.launch.connect(_CONNECT_S))
            player.begin()
        self.players.append(player)
        return player

    @contextlib.contextmanager
    def turn_of(self, player: Player) -> Iterator[None]:
        """Around a team's exchange. Until every team has had a set, the trainer can still refuse one."""
        if len(self.players) == 1 or all(each.team.sets for each in self.players):
            yield
        else:
            is_opening = bool(self.probe.others) and not player.probe.seen.sets
            with refusable(self.probe, ANOTHER_TEAM, by_silence=is_opening):
                yield
        for number, other in enumerate(self.players, 1):
            if other is not player and (role := taken_from(player, other.game)):
                got = f"team {self.players.index(player) + 1} got team {number}'s {role}"
                requirement = "TEAM-OWN" if other.probe is player.probe else "TEAM-APART"
                self.probe.judge.record(breach(requirement, "the team's own networks", got))

    def exchange(self, player: Player) -> None:
        probe, seen = player.probe, player.probe.seen
        # A team's first answer can take longer, with its warm-up.
        patience_s = self.patience_s if player.team.sets else math.inf
        with self.turn_of(player):
            player.send_experience(player.buffer())
            if not probe.wait_until(
                lambda: not seen.is_waiting or seen.is_inside_set or seen.link.offer, patience_s
            ):
                got = f"team {self.players.index(player) + 1} had no answer for {patience_s:.1f} s"
                raise Broken(breach(self.requirement, "an answer as quick as before", got, timed=True))
            if player.await_answer() is None:
                raise Unsupported("the trainer has completed its training")
