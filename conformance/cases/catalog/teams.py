"""Several teams in one game, extra networks, and networks that are sent again.

A refusal ends the launch, so each script begins with what a trainer is likeliest to serve.
"""

import contextlib
from dataclasses import replace

from lakit.codec import Control, Method
from lakit.conformance.cases.case import PPO, SHARED_MEMORY, SOCKET, Catalog, Setup, Turn, flat
from lakit.conformance.judge.findings import Broken, Unsupported, breach
from lakit.conformance.probe.base import Player, Probe
from lakit.conformance.probe.referee import (
    ANOTHER_TEAM,
    Referee,
    named_for,
    refusable,
    taken_from,
    with_other_weights,
)
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.engine.game import Game

catalog = Catalog(methods=PPO, turn=Turn.ANY, optional_input=True, refusable=True)

_SLOWER, _GRACE_S, _SETTING_UP_S = 3, 1.5, 2.0
"""With another team there, an answer may take this many times as long and this much more. The first such
answer also gets time for the trainer to set that team up."""


def _referee(probe: Probe, requirement: str) -> Referee:
    """Times the first team on its own."""
    if not probe.team.sets:
        probe.exchange()
    experience, began = probe.buffer(), probe.now()
    probe.exchange(experience)
    return Referee(probe, requirement, _SLOWER * (probe.now() - began) + _GRACE_S * probe.timeout_scale)


def _mirrored(probe: Probe) -> Game:
    return named_for(with_other_weights(probe.game, 1), "Blue")


def _unlike(probe: Probe) -> Game:
    """A team with other schemas and limits, whose training ends with its first gather."""
    setup = Setup(flat(7, 3, 0), memory=2, max_episodes=9, max_steps=77, ppo={"IterationNum": 1})
    return named_for(setup.game(probe.config.release, Method.PPO), "Green")


def _begin(referee: Referee, game: Game, *, shared: bool) -> Player:
    """The first team goes on before the new one has sent a buffer, which a trainer must not wait for."""
    player = referee.begin(game, shared=shared)
    patience_s, referee.patience_s = referee.patience_s, referee.patience_s + _SETTING_UP_S
    referee.exchange(referee.probe)
    referee.patience_s = patience_s
    return player


def _play_unevenly(referee: Referee, player: Player) -> None:
    for turn in (player, player, referee.probe, player, referee.probe):
        referee.exchange(turn)


@catalog.script()
def shared(probe: Probe) -> None:
    referee = _referee(probe, "TEAM-ANSWER")
    _play_unevenly(referee, _begin(referee, _mirrored(probe), shared=True))
    probe.confirmed |= {"TEAM-IDS", "TEAM-OWN", "TEAM-ANSWER"}
    third = _begin(referee, _unlike(probe), shared=True)
    third.exchange()  # the trainer has taken this team's opening, so it is too late to refuse
    probe.confirmed.add("TEAM-SHARED")
    with contextlib.suppress(Unsupported):  # the judge reports a Complete
        _play_unevenly(referee, third)


_MIRRORED = "a second team with the same schemas, other assets and its own pace"
shared.case("teams.shared", "TEAM-SHARED", "three teams on one communicator, one with other schemas")
shared.case("teams.shared-ids", "TEAM-IDS", f"{_MIRRORED}, on one communicator")
shared.case("teams.shared-weights", "TEAM-OWN", f"{_MIRRORED}, on one communicator")
shared.case("teams.shared-wait", "TEAM-ANSWER", f"{_MIRRORED}, on one communicator")
shared.case("teams.shared-ending", "TEAM-COMPLETE", "a team that reaches its IterationNum before the others")


@catalog.script(transports=SOCKET)
def separate(probe: Probe) -> None:
    referee = _referee(probe, "TEAM-PACE")
    _play_unevenly(referee, _begin(referee, _mirrored(probe), shared=False))
    probe.confirmed |= {"TEAM-APART", "TEAM-PACE"}
    probe.stop_others()


separate.case("teams.separate", "TEAM-APART", f"{_MIRRORED}, on a second connection")
separate.case("teams.separate-wait", "TEAM-PACE", f"{_MIRRORED}, on a second connection")


@catalog.script(Setup(launch={"slots": 2}), turn=Turn.ALONE, transports=SHARED_MEMORY, needs_process=True)
def slots(probe: SharedMemoryProbe) -> None:
    try:
        with refusable(probe, ANOTHER_TEAM, by_silence=True):
            probe.begin()
    except Unsupported:
        if probe.seen.is_live and _waits_for_every_config(probe):
            got = "the first team was not asked for its networks until the second had sent its config"
            raise Broken(breach("TEAM-PACE", "a request for each network", got, timed=True)) from None
        raise
    separate.run(probe)


def _waits_for_every_config(probe: SharedMemoryProbe) -> bool:
    other = probe.join(_mirrored(probe), shared=False)
    other.probe.send_config()
    probe.gives_up = lambda finding: False
    is_asked = probe.wait_until(lambda: probe.controls.read(Control.NetworkSignal), probe.seen.timeout / 2)
    probe.judge.findings.clear()
    return is_asked


slots.case("teams.slots", "TEAM-APART", f"{_MIRRORED}, on the controls of a second -g")
slots.case("teams.slots-wait", "TEAM-PACE", f"{_MIRRORED}, on the controls of a second -g")


def _with_extra_network(game: Game) -> Game:
    networks, extra = game.config.networks, with_other_weights(game, 2).snapshots[1]
    config = replace(game.config, networks=(*networks, replace(networks[1], id=len(networks), name="Extra")))
    return replace(game, config=config, snapshots=(*game.snapshots, extra))


@catalog.case("teams.extra-networks", "TEAM-EXTRA", "a fifth network", Setup(adjust=_with_extra_network))
def extra_networks(probe: Probe) -> None:
    with refusable(probe, "extra networks", by_silence=True):
        probe.begin()
    with refusable(probe, "extra networks"):
        first = probe.exchange()
    if any(answer.snapshots[-1] != probe.game.snapshots[-1] for answer in (first, probe.exchange())):
        got = "the fifth network came back changed"
        probe.judge.record(breach("TEAM-EXTRA", "the bytes that were sent", got))


@catalog.case(
    "teams.networks-again",
    "TEAM-AGAIN",
    "all the networks again, with other weights, between two buffers",
    transports=SOCKET,
)
def networks_again(probe: Probe) -> None:
    referee = _referee(probe, "TEAM-AGAIN")
    referee.patience_s += _SETTING_UP_S
    before, probe.game = probe.game, with_other_weights(probe.game, 3)
    with refusable(probe, "networks that are sent again"):
        probe.send_networks()
        referee.exchange(probe)
    if role := taken_from(probe, before):
        got = f"the {role} came back with the weights from before it was sent again"
        probe.judge.record(breach("TEAM-AGAIN", "networks that are trained from the new ones", got))
