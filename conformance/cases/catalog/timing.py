"""Long waits, on either side."""

import time

from lakit.codec import Method, Party
from lakit.conformance.cases.case import CLONING, PPO, SOCKET, Catalog, Setup, Turn, converse
from lakit.conformance.launching import TrainerProcess
from lakit.conformance.probe import Probe
from lakit.conformance.probe.cpu_demand import cpu_demand

catalog = Catalog()

LONG_S = 12.0
"""Past the engine's own timeout, which is what a trainer is tempted to copy."""
BUSY = 0.25
_PIPE_BYTES = 4096
_FRAMES_PER_S = 30


def cpu_share(probe: Probe, process: TrainerProcess, seconds: float) -> float:
    """How much of a core the trainer uses over the next while."""
    return cpu_demand(process, lambda: probe.listen(seconds))


def long_wait(probe: Probe, seconds: float = LONG_S) -> float:
    """The game's own waits shrink with the timeout scale, and never grow."""
    return seconds * min(probe.timeout_scale, 1)


@catalog.case("timing.late-config", "TIME-PATIENCE", "the config 12 s after connecting", seconds=LONG_S)
def late_config(probe: Probe) -> None:
    probe.connect()
    probe.listen(long_wait(probe))
    converse(probe)


@catalog.script(seconds=LONG_S, methods=PPO)
def long_play(probe: Probe) -> None:
    probe.exchange()
    probe.timeline.add(Party.ENGINE, f"plays for {long_wait(probe):g} s")
    probe.listen(long_wait(probe) / 4)  # it may still be logging or saving
    if process := probe.launch.process:
        printed = process.output_bytes
        share = cpu_share(probe, process, long_wait(probe) * 3 / 4)
        printed = process.output_bytes - printed
        probe.evidence.append(
            f"while the game played it used {share:.0%} of a core and printed {printed} bytes"
        )
        if share > BUSY:
            got = f"the trainer used {share:.0%} of a core while the game played"
            probe.note("TIME-IDLE", f"under {BUSY:.0%}", got, "the game runs slower for it", needs_retry=True)
        if printed > _PIPE_BYTES:
            got = f"the trainer printed {printed} bytes while the game played"
            probe.note("LAUNCH-OUTPUT", "no more than a pipe holds", got, "it blocks until the next buffer")
    else:
        probe.listen(long_wait(probe) * 3 / 4)
    probe.exchange()


long_play.case("timing.long-play", "TIME-PATIENCE", "a buffer after 12 s of play")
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
    seconds=5,
)
def long_update(probe: Probe) -> None:
    """Updates of the engine's default size. A trainer that does not ping gets through tiny ones by luck."""
    probe.answer_limit *= 4
    probe.exchange(probe.buffer([50] * 4))
    probe.longest_silence = 0.0  # starting up is judged by the engine's own limit alone
    began = time.perf_counter()
    probe.exchange(probe.buffer([100] * 20))
    probe.evidence.append(f"the answer took {time.perf_counter() - began:.1f} s; a quick one needs no pings")
    timing = probe.config.release.timing
    limit = (2.0 if timing.socket_poll_s >= timing.turn_s else 1.0) * probe.timeout_scale
    probe.evidence.append(f"the longest silence was {probe.longest_silence:.1f} s")
    if probe.longest_silence > limit:
        got = f"the trainer was silent for {probe.longest_silence:.1f} s while the game waited"
        consequence = "with a larger buffer or a slower machine the engine times out"
        probe.note("TIME-PING", f"a Ping at least every {limit:g} s", got, consequence, needs_retry=True)


long_update.case("timing.long-update", "TIME-SILENCE", "networks and batches of the engine's default size")
long_update.case("ping.long-update", "TIME-PING", "networks and batches of the engine's default size")


@catalog.case(
    "cloning.backlog",
    "CLONE-BACKLOG",
    "a recording to train on without end",
    Setup(settings={Method.CLONING: {"IterationNum": 2**31 - 1}}),
    transports=SOCKET,
    methods=CLONING,
    turn=Turn.ALONE,
    seconds=3,
)
def backlog(probe: Probe) -> None:
    probe.send_experience(probe.buffer())
    probe.wait_until(lambda: probe.sets or probe.pings or probe.gone(), probe.timeout)
    before, seconds = probe.pings + len(probe.sets), 2.0
    probe.listen(seconds)
    rate = (probe.pings + len(probe.sets) - before) / seconds
    probe.evidence.append(f"{rate:.0f} pings and sets a second")
    if rate > _FRAMES_PER_S:
        got = f"{rate:.0f} pings and sets came each second"
        probe.note(
            "CLONE-BACKLOG",
            f"at most {_FRAMES_PER_S}",
            got,
            "the game falls ever further behind",
            needs_retry=True,
        )
