"""Playing a game against a trainer. See docs/authors/playing.md.

The point is to train, so the game puts up with more than an editor would: a trainer may take long to
start. The judge still finds what it would find in any other command.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from statistics import fmean
from typing import Any

from lakit.artifacts.loading import load_parts
from lakit.codec import Limits, Method, Release, Transport
from lakit.codec.errors import InputError
from lakit.codec.words import method_of
from lakit.conformance.converse import open_conversation
from lakit.conformance.judge.findings import Broken, breach
from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.probe.base import MAX_WAIT_S, Outcome, Player, Probe
from lakit.conformance.target import Target
from lakit.engine.agents import Agents, Side, prepare
from lakit.engine.buffers import Episode
from lakit.engine.stand_in import EngineCrash

FORMAT = 1
START_S = 60.0
"""How long a trainer may be silent until its first networks are back."""

_UNPLAYABLE = ("REPLY-HEADER", "REPLY-MODEL", "REPLY-FINITE", "EXP-NON-FINITE")
_WARNING = "lakit: warning: "


class Arrangement(StrEnum):
    """How a game's teams reach their trainer. The letters are those of docs/training/teams.md."""

    OWN_TRAINERS = "C"
    OWN_COMMUNICATORS = "D"
    ONE_COMMUNICATOR = "E"


@dataclass(frozen=True)
class Iteration:
    """A buffer and the networks that answered it. In cloning: a set of networks, and how well it plays."""

    mean_return: float
    mean_length: float
    episodes: int
    steps: int
    play_s: float
    turnaround_s: float
    """How long the game waited for the networks."""
    version: int
    """The networks version afterwards; -1 where none travels."""
    team_returns: dict[str, float] = field(default_factory=dict)
    """By name, if several teams train. The first figures above are the first team's, and the wait is all."""


@dataclass
class PlayResult:
    iterations: list[Iteration] = field(default_factory=list)
    outcome: Outcome = field(default_factory=Outcome)
    trainer_warnings: list[str] = field(default_factory=list)
    """The warnings of a launched trainer that is built on lakit, such as its diagnoses of the game."""
    is_turned_away: bool = False
    """Whether some team got Complete before any networks."""

    @property
    def problem(self) -> str:
        """Why the run failed, in one sentence, or "" if it did not."""
        outcome = self.outcome
        if outcome.fatal:
            return f"{outcome.fatal.requirement}: {outcome.fatal}"
        if self.is_turned_away and not outcome.trainer_failure:
            whom = " to one of the teams" if outcome.sets else ""
            return f"the trainer ended training without sending any networks{whom}"
        return outcome.trainer_failure

    def to_json(self) -> dict[str, Any]:
        outcome, findings = self.outcome, self.outcome.findings.values()
        return {
            "format": FORMAT,
            "iterations": [{k: v for k, v in asdict(each).items() if v != {}} for each in self.iterations],
            "ending": "failed" if self.problem else "completed" if outcome.completed else "stopped",
            "problem": self.problem,
            "trainer_failure": outcome.trainer_failure,
            "trainer_output": outcome.output,
            "warnings": [f"{f.requirement}: {f}" for f in findings if f != outcome.fatal],
            "findings": [finding.to_json() for finding in findings],
            "trainer_warnings": self.trainer_warnings,
        }


def load_agents(
    env: str,
    config_paths: Sequence[Path],
    network_paths: Sequence[Path],
    tell: Callable[[str], None],
    *,
    release: Release | None,
    limits: Limits,
    is_scored: bool,
    method: Method | None = None,
    **choices: Any,
) -> tuple[Agents, bool]:
    """Agents for `env` with a user's files, and whether a config was among those. `choices` go to `prepare`.

    Networks that are only scored play by their own method, whatever `method` is.
    """
    config, networks = load_parts(config_paths, network_paths, limits, release, method, tell)
    # A config that came with the networks is for `random` to play. Any other game must only agree with it.
    trained, config = (None, config) if config_paths or env == "random" else (config, None)
    agents = prepare(
        env,
        release=release or (trained.release if trained else None),
        method=method_of(networks) if networks and is_scored else method,
        config=config,
        networks=networks,
        trained=trained,
        limits=limits,
        **choices,
    )
    return agents, bool(trained or config)


def play(
    agents: Agents,
    target: Target,
    transport: Transport | None = None,
    *,
    arrangement: Arrangement | None = None,
    iterations: int = 20,
    timeout_s: float | None = None,
    max_wait_s: float = MAX_WAIT_S,
    on_iteration: Callable[[Iteration], object] = lambda iteration: None,
    on_activity: Callable[[str], object] = lambda activity: None,
    on_end: Callable[[TrainerLaunch], object] = lambda launch: None,
) -> PlayResult:
    """Send `iterations` buffers, or in cloning take that many sets, unless the trainer completes first.

    With an `arrangement`, every side of the game trains. Without one, only the first does.
    `timeout_s` and `max_wait_s` are for `Probe.set_patience`. A trainer's failure is in the result, but one
    that cannot be launched raises LaunchError. `on_end` gets each launch before its folder is removed.
    """
    result = PlayResult()
    sides = agents.sides if arrangement else agents.sides[:1]
    if arrangement is Arrangement.OWN_TRAINERS and not target.command:
        raise InputError("arrangement C starts a trainer for each team, so it needs a command")
    options: dict[str, Any] = {
        "transport": transport,
        "launch": {"slots": len(sides) if arrangement is Arrangement.OWN_COMMUNICATORS else 1},
        "undisturbed": bool(target.command),  # the user may end an attached trainer at any time, with Ctrl-C
    }
    with contextlib.ExitStack() as stack:
        probes: list[Probe] = []
        for side in sides if arrangement is Arrangement.OWN_TRAINERS else sides[:1]:
            probes.append(stack.enter_context(open_conversation(target, side.game, **options)))
            stack.callback(on_end, probes[-1].launch)
            probes[-1].set_patience(timeout_s, max_wait_s, START_S)
        first, shared = probes[0], arrangement is Arrangement.ONE_COMMUNICATOR
        first.others += probes[1:]
        players = [*probes, *(first.join(side.game, shared=shared) for side in sides[len(probes) :])]
        match = _Match(players, agents, iterations, result.iterations, on_iteration, on_activity)
        result.outcome = first.perform(lambda _: match.play(probes))
        result.is_turned_away = any(map(_is_turned_away, players))
        for launch in (probe.launch for probe in probes[1:]):
            if launch.process and (failure := launch.failure()):
                output = launch.process.output_tail()
                result.outcome = replace(result.outcome, trainer_failure=failure, output=output)
    for process in filter(None, (probe.launch.process for probe in probes)):
        lines = process.output_tail(1000).splitlines()
        result.trainer_warnings += [
            line.removeprefix(_WARNING) for line in lines if line.startswith(_WARNING)
        ]
    return result


def _is_turned_away(player: Player) -> bool:
    return bool(player.probe.seen.ending.completes) and not player.team.sets


@dataclass
class _Match:
    players: Sequence[Player]
    """One for each side that trains, in the order of the sides."""
    agents: Agents
    iterations: int
    played: list[Iteration]
    on_iteration: Callable[[Iteration], object]
    on_activity: Callable[[str], object]

    def play(self, probes: Sequence[Probe]) -> None:
        """`probes` has one for each launch."""
        with contextlib.ExitStack() as endings:
            for probe in probes:
                endings.enter_context(probe.until_exit())
            self._train()
            self.on_activity("waiting for the trainer to exit")
        for probe in probes:
            probe.launch.let_trainer_save()

    def _train(self) -> None:
        first, recording = self.players[0], None
        if first.config.method is not Method.PPO:
            self.on_activity("recording the expert")  # while the trainer starts
            config, recording = self.agents.record_expert()
            first.game = replace(first.game, config=config)
        self.on_activity("waiting for the trainer to start")
        for player in self.players:
            player.probe.thresholds.may_end_early = True
            player.begin()
        if recording:
            first.send_experience(recording)
        play_once = self._try_out if recording else self._gather
        try:
            while len(self.played) < self.iterations and play_once():
                pass
        except EngineCrash as crash:
            raise Broken(breach("REPLY-FINITE", "finite outputs", str(crash))) from None

    def _gather(self) -> bool:
        """Plays a buffer for each team, and exchanges them in turn. Returns whether training goes on."""
        self.on_activity("playing")
        began = time.perf_counter()
        buffers, episodes = zip(*self.agents.gather_teams(len(self.players)), strict=True)
        sent = time.perf_counter()
        for player, side, experience in zip(self.players, self.agents.sides, buffers, strict=False):
            if not player.probe.seen.ending.completes:  # Complete ends every team of its communicator
                player.send_experience(experience)
                self._take_networks(player, side)
        self._report(episodes, buffers[0].step_count, sent - began, time.perf_counter() - sent)
        return not (self.players[0].probe.seen.ending.completes or any(map(_is_turned_away, self.players)))

    def _try_out(self) -> bool:
        """Waits for cloned networks, and scores them. Returns whether training goes on."""
        began = time.perf_counter()
        if not self._take_networks(self.players[0], self.agents.sides[0]):
            return False
        came = time.perf_counter()
        self.on_activity("playing")
        episodes = self.agents.try_out()
        steps = sum(episode.length for episode in episodes)
        self._report([episodes], steps, time.perf_counter() - came, came - began)
        return True

    def _take_networks(self, player: Player, side: Side) -> bool:
        self.on_activity("waiting for networks")
        answer, judge = player.await_answer(), player.probe.judge
        if faulty := next((each for each in _UNPLAYABLE if each in judge.findings), None):
            player.probe.listen(0.3)  # a stream that is out of step shows only in the bytes that follow
            judge.conclude()
            raise Broken(judge.findings[faulty])
        side.networks = player.by_role
        return answer is not None

    def _report(self, teams: Sequence[Sequence[Episode]], steps: int, play_s: float, wait_s: float) -> None:
        returns = [fmean(episode.total_reward for episode in episodes) for episodes in teams]
        length, version = fmean(episode.length for episode in teams[0]), self.players[0].probe.seen.version
        named = dict(zip(self.agents.environment.sides, returns, strict=True)) if len(teams) > 1 else {}
        self.played.append(
            Iteration(returns[0], length, len(teams[0]), steps, play_s, wait_s, version, named)
        )
        self.on_iteration(self.played[-1])
