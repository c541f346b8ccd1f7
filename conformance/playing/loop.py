"""Playing a game against a trainer.

The stand-in runs as the engine would, with three allowances, since the point is to train and not to
judge: the trainer gets long enough to start, a counted millisecond lasts a real one, and the first
failure ends a list of networks, as waiting out the rest would tell nothing new.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from lakit.aliases.arguments import renamed
from lakit.codec import Control, Method, Transport, build_snapshot
from lakit.conformance.engine import (
    CloningRun,
    EngineCrash,
    EngineEnd,
    EngineFreeze,
    PPORun,
    RunState,
    SocketEnd,
    engine_load_check,
    framing_hint,
    open_end,
)
from lakit.conformance.launching import NoConnection, Target, TrainerLaunch, default_target
from lakit.conformance.playing.agents import Agents, Episode
from lakit.conformance.playing.results import Iteration, PlayResult
from lakit.conformance.playing.setup import Setup

START_S = 60.0
MAX_WAIT_S = 600.0
_FRAME_S = 0.005
_GRACE_S = 5.0


class _Failure(Exception):
    pass


@renamed(patience_s="max_wait_s")
def play(
    setup: Setup,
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
    target = target or default_target()
    config = setup.config
    with TrainerLaunch(target, config.release, transport or target.transports[0], config.method) as launch:
        return _Player(setup, launch, timeout_s, max_wait_s, on_iteration, on_activity).play(iterations)


class _Player:
    def __init__(
        self,
        setup: Setup,
        launch: TrainerLaunch,
        timeout_s: float | None,
        max_wait_s: float,
        on_iteration: Callable[[Iteration], object],
        on_activity: Callable[[str], object],
    ) -> None:
        self._setup, self._launch = setup, launch
        self._timeout_s, self._max_wait_s = timeout_s, max_wait_s
        self._on_iteration, self._on_activity = on_iteration, on_activity
        self._agents = Agents(setup)
        self._result = PlayResult()
        self._end: EngineEnd | None = None

    def play(self, iterations: int) -> PlayResult:
        result, process = self._result, self._launch.process
        try:
            run = (self._ppo if self._setup.config.method is Method.PPO else self._cloning)(iterations)
            if run.state is RunState.FAILED:
                raise _Failure(run.reason)
        except EngineCrash as crash:
            self._fail(f"the editor would crash: {crash}")
        except (EngineFreeze, NoConnection, _Failure) as failure:
            self._fail(str(failure))
        else:
            run.stop()
            result.ending = run.state
            self._warn_of_silence(run.end)
            self._take_other_completes(run)
            if process:
                self._on_activity("waiting for the trainer to exit")
                process.wait(_GRACE_S)  # it may be saving its work
        return result

    def _ppo(self, iterations: int) -> PPORun:
        run = PPORun(self._open())
        run.begin()
        while run.training and len(self._result.iterations) < iterations:
            self._on_activity("playing")
            began = time.perf_counter()
            experience, episodes = self._agents.gather()
            self._on_activity("waiting for networks")
            sent = time.perf_counter()
            run.exchange(experience)
            if run.state is not RunState.FAILED:
                answered = time.perf_counter()
                self._adopt(run.end)
                self._report(run.end, episodes, experience.step_count, sent - began, answered - sent)
        return run

    def _cloning(self, iterations: int) -> CloningRun:
        self._on_activity("recording the expert")
        recording, _ = self._agents.gather(expert=True)
        first, *others = self._setup.config.replay_buffers
        exact = replace(first, max_episodes=recording.episode_count, max_steps=recording.step_count)
        self._setup = replace(
            self._setup, config=replace(self._setup.config, replay_buffers=(exact, *others))
        )
        run = CloningRun(self._open())
        run.begin(recording)
        while run.training and len(self._result.iterations) < iterations:
            self._on_activity("waiting for networks")
            began = time.perf_counter()
            if self._poll_for_set(run):
                came = time.perf_counter()
                self._adopt(run.end)
                self._on_activity("playing")
                episodes = self._agents.try_out()
                steps = sum(episode.length for episode in episodes)
                self._report(run.end, episodes, steps, time.perf_counter() - came, came - began)
        return run

    def _poll_for_set(self, run: CloningRun) -> bool:
        """The engine would poll a dead or stuck trainer for ever, and say nothing."""
        end, deadline = run.end, time.monotonic() + self._max_wait_s
        while True:
            pings, exited = end.pings, end.watch.trainer_exited
            if run.poll() or not run.training:
                return run.training
            if exited:
                raise _Failure("the trainer exited before the game had read a Complete")
            if isinstance(end, SocketEnd) and (blockage := end.blockage()):
                raise _Failure(blockage)
            if time.monotonic() > deadline:
                raise _Failure(f"no networks came for {self._max_wait_s:g} s")
            if end.pings == pings:
                time.sleep(_FRAME_S)

    def _open(self) -> EngineEnd:
        self._on_activity("waiting for the trainer to start")
        setup = self._setup
        self._end = end = open_end(
            self._launch,
            setup.config,
            [build_snapshot(network) for network in setup.networks],
            timeout_s=self._timeout_s or START_S,
            max_wait_s=self._max_wait_s,
            load_check=engine_load_check(setup.config.release, setup.limits),
        )
        end.timing = replace(end.timing, socket_poll_s=end.timing.turn_s, reads_on_after_failure=False)
        self._allow(end, self._timeout_s or START_S)
        return end

    def _allow(self, end: EngineEnd, silence_s: float | None) -> None:
        """None: as long as the engine allows."""
        own = end.config.release.timing
        end.timeout_s = silence_s or own.default_timeout_s
        end.timing = replace(
            end.timing, signal_timeout_s=own.signal_timeout_s and (silence_s or own.signal_timeout_s)
        )

    def _adopt(self, end: EngineEnd) -> None:
        networks = dict(self._agents.networks)
        for role, load in zip(end.config.roles, end.loaded.loads, strict=True):
            if load is None:
                continue
            sentence = f"the trainer sent a faulty {role}: {load.reason}"
            if load.snapshot is None:
                raise _Failure(sentence)
            if load.reason and sentence not in self._result.warnings:
                self._result.warnings.append(sentence)
            networks[role] = load.snapshot
        self._agents.networks = networks
        self._allow(end, self._timeout_s)

    def _report(
        self, end: EngineEnd, episodes: Sequence[Episode], steps: int, play_s: float, wait_s: float
    ) -> None:
        returns, lengths = zip(*episodes, strict=True)
        iteration = Iteration(
            fmean(returns), fmean(lengths), len(episodes), steps, play_s, wait_s, end.version
        )
        self._result.iterations.append(iteration)
        self._on_iteration(iteration)

    def _take_other_completes(self, run: PPORun | CloningRun) -> None:
        """The engine would read on, so a considerate trainer waits to give it a Complete for each id."""
        end, controls = run.end, self._launch.controls
        reads_on = isinstance(run, PPORun) and end.config.release.timing.reads_on_after_failure
        if not (controls and reads_on and run.reception and run.state is RunState.COMPLETED):
            return
        left, deadline = len(end.config.networks) - len(run.reception.responses), time.monotonic() + _GRACE_S
        while left and not end.watch.trainer_exited and time.monotonic() < deadline:
            if controls.read(Control.CompleteSignal):
                controls.write(Control.CompleteSignal, 0)
                left -= 1
            time.sleep(_FRAME_S)

    def _warn_of_silence(self, end: EngineEnd) -> None:
        own = end.config.release.timing
        limit = (isinstance(end, SocketEnd) and own.signal_timeout_s) or own.default_timeout_s
        if end.longest_silence_s > limit:
            silence = f"the trainer was once silent for {end.longest_silence_s:.0f} s"
            self._result.warnings.append(f"{silence}; an editor gives up after {limit:g} s without a ping")

    def _fail(self, problem: str) -> None:
        result, process, end = self._result, self._launch.process, self._end
        parts = [problem]
        # A dying trainer closes its socket a moment before it exits.
        if process and process.wait(0.5) and "exited with code" not in problem:
            parts.append(f"its exit code was {process.exit_code}")
        if isinstance(end, SocketEnd) and (hint := framing_hint(end.opening, end.config.release)):
            parts.append(hint)
        result.ending, result.problem = RunState.FAILED, "; ".join(parts)
        result.trainer_output = process.output_tail() if process else ""
