"""Playing a game against a trainer. See docs/authors/playing.md.

The point is to train, so the game puts up with more than an editor would: a trainer may take long to
start. The judge still finds what it would find in any other command.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from lakit.codec import Method, Transport
from lakit.conformance.converse import open_conversation
from lakit.conformance.judge.findings import Broken, Finding, breach
from lakit.conformance.launching.launch import TrainerLaunch
from lakit.conformance.launching.target import Target, default_target
from lakit.conformance.probe.base import MAX_WAIT_S, Outcome, Probe
from lakit.engine.agents import Agents, Episode
from lakit.engine.stand_in.calls import EngineCrash
from lakit.engine.stand_in.runs import RunState

FORMAT = 1
START_S = 60.0
"""How long a trainer may be silent until its first networks are back."""

_UNPLAYABLE = ("REPLY-HEADER", "REPLY-MODEL", "REPLY-FINITE", "EXP-NON-FINITE")
_WARNING = "lakit: warning: "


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
    outcome: Outcome = field(default_factory=Outcome)
    trainer_warnings: list[str] = field(default_factory=list)
    """The warnings of a launched trainer that is built on lakit, such as its diagnoses of the game."""

    @property
    def findings(self) -> list[Finding]:
        return list(self.outcome.findings.values())

    @property
    def trainer_output(self) -> str:
        return self.outcome.output

    @property
    def problem(self) -> str:
        """Why the run failed, in one sentence, or "" if it did not."""
        outcome = self.outcome
        if outcome.fatal:
            return f"{outcome.fatal.requirement}: {outcome.fatal}"
        if outcome.completed and not (outcome.sets or outcome.trainer_failure):
            return "the trainer ended training without sending any networks"
        return outcome.trainer_failure

    @property
    def failed(self) -> bool:
        return bool(self.problem)

    @property
    def ending(self) -> RunState:
        if self.failed:
            return RunState.FAILED
        return RunState.COMPLETED if self.outcome.completed else RunState.STOPPED

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "iterations": [asdict(iteration) for iteration in self.iterations],
            "ending": self.ending,
            "problem": self.problem,
            "trainer_failure": self.outcome.trainer_failure,
            "trainer_output": self.trainer_output,
            "warnings": [f"{f.requirement}: {f}" for f in self.findings if f != self.outcome.fatal],
            "findings": [finding.to_json() for finding in self.findings],
            "trainer_warnings": self.trainer_warnings,
        }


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
    on_end: Callable[[TrainerLaunch], object] = lambda launch: None,
) -> PlayResult:
    """Send `iterations` buffers, or in cloning take that many sets, unless the trainer completes first.

    `timeout_s` and `max_wait_s` are for `Probe.set_patience`. A trainer's failure is in the result, but one
    that cannot be launched raises LaunchError. `on_end` gets the launch before its folder is removed.
    """
    target, result = target or default_target(), PlayResult()

    def script(probe: Probe) -> None:
        probe.set_patience(timeout_s, max_wait_s, START_S)
        with probe.until_exit():
            _Player(probe, agents, result.iterations, on_iteration, on_activity).play(iterations)
            on_activity("waiting for the trainer to exit")
        probe.launch.let_trainer_save()

    # The user may end an attached trainer at any time, with Ctrl-C.
    undisturbed = bool(target.command)
    with open_conversation(target, agents.game, transport=transport, undisturbed=undisturbed) as probe:
        try:
            result.outcome = probe.perform(script)
        finally:
            on_end(probe.launch)
    lines = probe.launch.process.output_tail(1000).splitlines() if probe.launch.process else []
    result.trainer_warnings = [line.removeprefix(_WARNING) for line in lines if line.startswith(_WARNING)]
    return result


@dataclass
class _Player:
    probe: Probe
    agents: Agents
    played: list[Iteration]
    on_iteration: Callable[[Iteration], object]
    on_activity: Callable[[str], object]

    def play(self, iterations: int) -> None:
        probe, recording = self.probe, None
        if probe.config.method is not Method.PPO:
            self.on_activity("recording the expert")  # while the trainer starts
            config, recording = self.agents.record_expert()
            probe.game = replace(probe.game, config=config)
        self.on_activity("waiting for the trainer to start")
        probe.begin()
        if recording:
            probe.send_experience(recording)
        play_once = self._try_out if recording else self._gather
        try:
            while len(self.played) < iterations and play_once():
                pass
        except EngineCrash as crash:
            raise Broken(breach("REPLY-FINITE", "finite outputs", str(crash))) from None

    def _gather(self) -> bool:
        """Plays a buffer, and waits for its answer. Returns whether training goes on."""
        self.on_activity("playing")
        began = self.probe.now()
        experience, episodes = self.agents.gather()
        sent = self.probe.now()
        self.probe.send_experience(experience)
        goes_on = self._take_networks()
        self._report(episodes, experience.step_count, sent - began, self.probe.now() - sent)
        return goes_on

    def _try_out(self) -> bool:
        """Waits for cloned networks, and scores them. Returns whether training goes on."""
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
        if faulty := next((each for each in _UNPLAYABLE if each in judge.findings), None):
            self.probe.listen(0.3)  # a stream that is out of step shows only in the bytes that follow
            judge.conclude()
            raise Broken(judge.findings[faulty])
        self.agents.networks = dict(zip(self.probe.config.roles, self.probe.networks, strict=True))
        return answer is not None

    def _report(self, episodes: Sequence[Episode], steps: int, play_s: float, wait_s: float) -> None:
        returns, lengths, _ = zip(*episodes, strict=True)
        version = self.probe.seen.version
        iteration = Iteration(fmean(returns), fmean(lengths), len(episodes), steps, play_s, wait_s, version)
        self.played.append(iteration)
        self.on_iteration(iteration)
