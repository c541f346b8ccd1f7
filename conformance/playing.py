"""Playing a game against a trainer. See docs/authors/playing.md.

The point is to train, so the game puts up with more than an editor would: a trainer may take long to
start. The judge still finds what it would find in any other command.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from lakit.codec import Experience, Method, Transport
from lakit.conformance.converse import open_probe
from lakit.conformance.judge.findings import Broken, Finding, breach
from lakit.conformance.launching.launch import TrainerLaunch
from lakit.conformance.launching.target import Target, default_target
from lakit.conformance.probe.base import Probe
from lakit.engine.agents import Agents, Episode
from lakit.engine.stand_in.calls import EngineCrash
from lakit.engine.stand_in.runs import RunState

FORMAT = 1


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


@dataclass
class PlayResult:
    iterations: list[Iteration] = field(default_factory=list)
    ending: RunState = RunState.STOPPED
    problem: str = ""
    """Why it failed, in one sentence."""
    trainer_output: str = ""
    """A launched trainer's last lines, if there are findings."""
    warnings: list[str] = field(default_factory=list)
    """What an editor would not have put up with, though the run went on."""
    findings: list[Finding] = field(default_factory=list)
    trainer_warnings: list[str] = field(default_factory=list)
    """Those of a launched trainer that is built on lakit, such as its diagnoses of the game."""

    @property
    def failed(self) -> bool:
        return self.ending is RunState.FAILED

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self), "findings": [f.to_json() for f in self.findings]}


START_S = 60.0
MAX_WAIT_S = 600.0

_UNPLAYABLE = ("REPLY-HEADER", "REPLY-MODEL", "REPLY-FINITE", "EXP-NON-FINITE")
_WARNING = "lakit: warning: "


def play(
    agents: Agents,
    target: Target | None = None,
    transport: Transport | None = None,
    *,
    iterations: int = 20,
    timeout_s: float | None = None,
    max_wait_s: float = MAX_WAIT_S,
    on_iteration: Callable[[Iteration], object] = lambda iteration: None,
    on_activity: Callable[[str], object] = lambda activity: None,
) -> PlayResult:
    """Send `iterations` buffers, or in cloning take that many sets, unless the trainer completes first.

    `timeout_s` bounds every silence of the trainer. Without it the trainer has START_S until its first
    networks are back, and the engine's own timeout after that. `max_wait_s` bounds a wait that pings
    keep alive. A trainer's failure is in the result; one that cannot be launched raises LaunchError.
    """
    target, config, recording = target or default_target(), agents.config, None
    with TrainerLaunch(target, config.release, transport or target.transports[0], config.method) as launch:
        if config.method is not Method.PPO:
            on_activity("recording the expert")
            config, recording = agents.record_expert()
        game = replace(agents.game, config=config)
        probe = open_probe(launch, game, limits=game.limits, undisturbed=launch.process is not None)
        probe.thresholds.answer_s = max_wait_s
        if timeout_s and timeout_s < probe.seen.timeout:
            probe.thresholds.silence_s = timeout_s
        player = _Player(probe, agents, timeout_s, on_iteration, on_activity)
        outcome = probe.perform(lambda probe: player.play(iterations, recording))
        result = player.result
        result.findings, result.trainer_output = list(outcome.findings.values()), outcome.output
        result.warnings = [f"{f.requirement}: {f}" for f in result.findings if f != outcome.fatal]
        if outcome.fatal:
            result.ending, result.problem = RunState.FAILED, f"{outcome.fatal.requirement}: {outcome.fatal}"
        elif probe.seen.ending.completes:
            result.ending = RunState.COMPLETED
            if launch.process and launch.process.exit_code:
                result.warnings.append(
                    f"the trainer exited with code {launch.process.exit_code} after Complete"
                )
                result.trainer_output = launch.process.output_tail()
        lines = launch.process.output_tail(1000).splitlines() if launch.process else []
        result.trainer_warnings = [line.removeprefix(_WARNING) for line in lines if line.startswith(_WARNING)]
    return result


@dataclass
class _Player:
    probe: Probe
    agents: Agents
    timeout_s: float | None
    on_iteration: Callable[[Iteration], object]
    on_activity: Callable[[str], object]
    result: PlayResult = field(default_factory=PlayResult)

    def play(self, iterations: int, recording: Experience | None) -> None:
        probe = self.probe
        probe.gives_up = self._gives_up
        self.on_activity("waiting for the trainer to start")
        probe.begin()
        if recording:
            probe.send_experience(recording)
        try:
            while (
                len(self.result.iterations) < iterations and (self._try_out if recording else self._gather)()
            ):
                pass
        except EngineCrash as crash:
            raise Broken(breach("REPLY-FINITE", "finite outputs", str(crash))) from None
        probe.finish()
        self.on_activity("waiting for the trainer to exit")
        probe.await_exit()  # it may be saving its work

    def _gather(self) -> bool:
        """Returns whether training goes on."""
        self.on_activity("playing")
        began = self.probe.now()
        experience, episodes = self.agents.gather()
        sent = self.probe.now()
        self.probe.send_experience(experience)
        goes_on = self._take_networks()
        self._report(episodes, experience.step_count, sent - began, self.probe.now() - sent)
        return goes_on

    def _try_out(self) -> bool:
        began = self.probe.now()
        if not self._take_networks():
            return False
        came = self.probe.now()
        self.on_activity("playing")
        episodes = self.agents.try_out()
        self._report(
            episodes, sum(episode.length for episode in episodes), self.probe.now() - came, came - began
        )
        return True

    def _take_networks(self) -> bool:
        self.on_activity("waiting for networks")
        answer, judge = self.probe.await_answer(), self.probe.judge
        if faulty := next(
            (requirement for requirement in _UNPLAYABLE if requirement in judge.findings), None
        ):
            self.probe.listen(0.3)  # a stream that is out of step shows only in the bytes that follow
            judge.conclude()
            raise Broken(judge.findings[faulty])
        self.agents.networks = dict(zip(self.probe.config.roles, self.probe.networks, strict=True))
        return answer is not None

    def _gives_up(self, finding: Finding) -> bool:
        seen = self.probe.seen
        if not finding.needs_retry:  # a trainer that ends early with Complete has let the game go
            return not (seen.ending.completes and finding.requirement == "REPLY-EACH")
        untaken = (
            seen.time.fair - (seen.link.untaken_since or seen.time.fair)
            if seen.link.experience_raised
            else 0.0
        )
        allowed = self.timeout_s or (0.0 if seen.team.sets else START_S)
        return max(seen.silence, untaken) > allowed or seen.time.fair - seen.time.moved_at > seen.max_wait

    def _report(self, episodes: Sequence[Episode], steps: int, play_s: float, wait_s: float) -> None:
        returns, lengths = zip(*episodes, strict=True)
        version = self.probe.seen.version
        iteration = Iteration(fmean(returns), fmean(lengths), len(episodes), steps, play_s, wait_s, version)
        self.result.iterations.append(iteration)
        self.on_iteration(iteration)
