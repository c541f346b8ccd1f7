"""Long waits, on either side."""

from lakit.codec import Method, Party
from lakit.conformance.cases.case import IMITATION, PPO, SOCKET, Catalog, Setup, Turn, converse
from lakit.conformance.judge import events
from lakit.conformance.judge.thresholds import FRAMES_WINDOW_S
from lakit.conformance.probe import Probe, SharedMemoryProbe
from lakit.conformance.probe.cpu_demand import cpu_demand

catalog = Catalog()

LONG_S = 12.0
"""Past the engine's own timeout, which is what a trainer is tempted to copy."""
_PATIENCE_S = 33.0
"""Past the next round number that authors choose, which Linux lets a receive timeout overrun by up to 2 s."""


def usage(probe: Probe, seconds: float) -> events.Usage:
    """What a launched trainer uses over the next while."""
    process = probe.launch.process
    assert process
    printed = process.output_bytes
    return events.Usage(cpu_demand(process, lambda: probe.listen(seconds)), process.output_bytes - printed)


def await_start(probe: Probe) -> None:
    """Until the trainer waits for its config. Over shared memory, only its idleness shows that."""
    probe.connect()
    if isinstance(probe, SharedMemoryProbe):
        probe.wait_until(lambda: usage(probe, 0.5).cpu_share < 0.05, probe.seen.timeout)


def long_wait(probe: Probe, seconds: float = LONG_S) -> float:
    """The game's own waits shrink with the timeout scale, and never grow."""
    return seconds * min(probe.timeout_scale, 1)


@catalog.case("timing.late-config", "TIME-PATIENCE", "the config 33 s after connecting", seconds=_PATIENCE_S)
def late_config(probe: Probe) -> None:
    probe.connect()
    probe.listen(long_wait(probe, _PATIENCE_S))
    converse(probe)


@catalog.script(seconds=_PATIENCE_S, methods=PPO)
def long_play(probe: Probe) -> None:
    probe.exchange()
    probe.seen.timeline.add(Party.ENGINE, f"plays for {long_wait(probe, _PATIENCE_S):g} s")
    probe.listen(long_wait(probe) / 4)  # it may still be logging or saving
    if probe.launch.process:
        probe.observe(used := usage(probe, long_wait(probe) * 3 / 4))
        probe.evidence.append(
            f"meanwhile it used {used.cpu_share:.0%} of a core and printed {used.printed_bytes} bytes"
        )
    else:
        probe.listen(long_wait(probe) * 3 / 4)
    probe.listen(long_wait(probe, _PATIENCE_S - LONG_S))
    probe.exchange()


long_play.case("timing.long-play", "TIME-PATIENCE", "a buffer after 33 s of play")
long_play.case("timing.idle-cpu", "TIME-IDLE", "12 s of play", needs_process=True)
long_play.case("launch.output", "LAUNCH-OUTPUT", "12 s of play", needs_process=True)

_HEAVY = {
    "IterationsPerGather": 4,
    "PolicyBatchSize": 1024,
    "PolicyWindow": 16,
    "CriticBatchSize": 4096,
    "CriticWarmupIterations": 8,
}


@catalog.script(
    Setup(memory=64, max_steps=10_000, settings={Method.PPO: _HEAVY}, networks={"hidden_size": 128}),
    methods=PPO,
)
def long_update(probe: Probe) -> None:
    """Updates of the engine's default size. A trainer that does not ping gets through tiny ones by luck."""
    probe.thresholds.answer_s *= 4
    probe.exchange(probe.buffer([50] * 4))
    began = probe.now()
    probe.exchange(probe.buffer([100] * 20))
    probe.evidence.append(f"the answer took {probe.now() - began:.1f} s; a quick one needs no pings")


long_update.case("timing.long-update", "TIME-SILENCE", "networks and batches of the engine's default size")
long_update.case("ping.long-update", "TIME-PING", "networks and batches of the engine's default size")


@catalog.script(
    Setup(settings={Method.PPO: {"CriticWarmupIterations": 200, "IterationsPerGather": 200}}),
    methods=PPO,
    turn=Turn.ALONE,
)
def warm_up(probe: Probe) -> None:
    """The first answer takes longest, and its loop is the one in which pings and Stop are forgotten."""
    if probe.sample(probe.buffer()):
        probe.sample(probe.buffer())
    probe.confirmed.add("TIME-SILENCE")
    probe.send_stop()
    probe.await_exit()


_WARM_UP = "a warm-up of 200 rounds, and 200 updates for each buffer"
warm_up.case("timing.warm-up", "TIME-SILENCE", _WARM_UP)
warm_up.case("stop.learning", "END-STOP", f"Stop during {_WARM_UP}", needs_process=True)


@catalog.case(
    "cloning.backlog",
    "CLONE-BACKLOG",
    "a recording to train on without end",
    Setup(settings={Method.CLONING: {"IterationNum": 2**31 - 1}}),
    transports=SOCKET,
    methods=IMITATION,
    turn=Turn.ALONE,
    seconds=4,
)
def backlog(probe: Probe) -> None:
    seen = probe.seen
    probe.send_experience(probe.buffer())
    probe.wait_until(lambda: seen.sets or seen.pings, seen.timeout)
    before, seconds = seen.pings + len(seen.sets), 2 * FRAMES_WINDOW_S
    probe.listen(seconds)
    probe.evidence.append(f"{(seen.pings + len(seen.sets) - before) / seconds:.0f} pings and sets a second")
