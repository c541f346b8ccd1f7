"""Long waits on either side, a user's game at its real pace, and the overnight runs of `--soak`."""

import math

from lakit.codec import Party
from lakit.conformance.cases.case import IMITATION, PPO, SOCKET, Catalog, Setup, Turn, ordinary_conversation
from lakit.conformance.cases.catalog.experience import DEFAULT_SETTINGS, filling, repeated
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Unsupported
from lakit.conformance.judge.thresholds import FRAMES_WINDOW_S
from lakit.conformance.probe.base import Probe
from lakit.conformance.probe.cpu import cpu_demand
from lakit.conformance.probe.holdings import Holdings
from lakit.conformance.probe.shm_probe import SharedMemoryProbe

catalog = Catalog()

LONG_S = 12.0
"""A wait that is longer than the engine's timeout, which a trainer is tempted to copy."""
_PATIENCE_S = 33.0
"""A wait that outlasts a timeout of 30 s, which Linux can overrun by up to 2 s."""


def usage(probe: Probe, seconds: float) -> events.Usage:
    """Waits for `seconds`, and measures the CPU and the output of a launched trainer meanwhile."""
    process = probe.launch.process
    assert process
    printed = process.output_bytes
    return events.Usage(cpu_demand(process, lambda: probe.listen(seconds)), process.output_bytes - printed)


def await_start(probe: Probe) -> None:
    """Waits until the trainer is ready for its config. Over shared memory, only its idleness shows that."""
    probe.connect()
    if isinstance(probe, SharedMemoryProbe):
        probe.wait_until(lambda: usage(probe, 0.5).cpu_share < 0.05, probe.seen.timeout)


def long_wait(probe: Probe, seconds: float = LONG_S) -> float:
    """How long the game waits for a nominal `seconds`. A timeout scale can only shorten that."""
    return seconds * min(probe.timeout_scale, 1)


@catalog.case("timing.late-config", "TIME-PATIENCE", "the config 33 s after connecting", seconds=_PATIENCE_S)
def late_config(probe: Probe) -> None:
    probe.connect()
    probe.listen(long_wait(probe, _PATIENCE_S))
    ordinary_conversation(probe)


@catalog.script(seconds=_PATIENCE_S, methods=PPO)
def long_play(probe: Probe) -> None:
    probe.exchange()
    probe.seen.timeline.add(Party.ENGINE, f"plays for {long_wait(probe, _PATIENCE_S):g} s")
    end = probe.now() + long_wait(probe, _PATIENCE_S)
    if probe.launch.process:
        probe.listen(long_wait(probe) / 4)  # the trainer may still be logging or saving
        probe.observe(used := usage(probe, long_wait(probe) * 3 / 4))
        cost = f"used {used.cpu_share:.0%} of a core and printed {used.printed_bytes} bytes"
        probe.evidence.append(f"meanwhile it {cost}")
    probe.listen(end - probe.now())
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


@catalog.script(Setup(memory=64, max_steps=10_000, ppo=_HEAVY, networks={"hidden_size": 128}), methods=PPO)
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
    Setup(ppo={"CriticWarmupIterations": 200, "IterationsPerGather": 200}), methods=PPO, turn=Turn.ALONE
)
def warm_up(probe: Probe) -> None:
    """Authors often forget to ping, and to look for Stop, in the loop that warms up the critic."""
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
    Setup(cloning={"IterationNum": 2**31 - 1}),
    transports=SOCKET,
    methods=IMITATION,
    turn=Turn.ALONE,
    seconds=4,
)
def backlog(probe: Probe) -> None:
    seen = probe.seen
    probe.send_experience(probe.buffer())
    probe.wait_until(lambda: seen.team.sets or seen.traffic.pings, seen.timeout)
    before, seconds = seen.traffic.pings + len(seen.team.sets), 2 * FRAMES_WINDOW_S
    probe.listen(seconds)
    rate = (seen.traffic.pings + len(seen.team.sets) - before) / seconds
    probe.evidence.append(f"{rate:.0f} pings and sets a second")


# A user's game as the editor runs it. Every other case gives it quicker settings.

_OWN_BUFFERS = 2
_EPISODE_STEPS = 200


@catalog.script(Setup(unchanged=True), turn=Turn.ALONE, seconds=LONG_S)
def unchanged(probe: Probe) -> None:
    """A real gather can take minutes, so this watches it only a little longer than the engine's timeout."""
    seen, limits = probe.seen, probe.config.replay_buffers[0]
    steps = min(limits.max_steps, probe.game.most_steps)
    lengths = filling(steps, limits.max_episodes, _EPISODE_STEPS)
    probe.evidence.append(f"a buffer has {steps} steps")
    patience = seen.timeout * 1.2
    sets = 0

    def is_answered() -> bool:
        return len(seen.team.sets) > sets or bool(seen.ending.completes)

    for _ in range(_OWN_BUFFERS if seen.is_ppo else 1):
        sets = len(seen.team.sets)
        probe.send_experience(probe.buffer(lengths))
        began = probe.clock.now()
        if not probe.wait_until(is_answered, patience):
            if sets:
                return
            probe.confirmed |= {"TIME-SILENCE", "TIME-PING"}
            raise Unsupported("the trainer was still busy with its first buffer; `lakit play` waits for that")
        probe.await_answer()
        probe.evidence.append(f"an answer took {probe.clock.now() - began:.1f} s")
        if seen.ending.completes or probe.clock.now() - began > patience / 4:
            return


_UNCHANGED = "the game's own settings, and full buffers"
unchanged.case("game.own-settings", "CONFIG-SETTINGS", _UNCHANGED)
unchanged.case("game.in-time", "TIME-SILENCE", _UNCHANGED)
unchanged.case("game.pings", "TIME-PING", _UNCHANGED, methods=PPO)


# The soak: what shows only in a run that lasts overnight.

FEWEST_BUFFERS, MOST_BUFFERS = 2100, 66_000
"""With the fewest buffers a count of updates passes 16 bits, and with the most a count of buffers."""
ROUNDS_S = 360.0
CONFIG_PAUSE_S, PLAY_PAUSE_S = 65.0, 305.0
_MOST_GROWTH_MB = 1000
"""The run ends at this much growth, since more could harm the user's machine."""
_ENDLESS = Setup(ppo={"IterationNum": 2**31 - 1, "IterationsPerGather": 32})


@catalog.script(_ENDLESS, methods=PPO, turn=Turn.ALONE, seconds=ROUNDS_S, option="soak")
def overnight(probe: Probe) -> None:
    seen, holdings = probe.seen, Holdings(probe, FEWEST_BUFFERS // 30)
    probe.log = None  # it would hold gigabytes
    probe.begin()
    while seen.team.buffers < FEWEST_BUFFERS or (seen.team.buffers < MOST_BUFFERS and probe.now() < ROUNDS_S):
        if seen.team.buffers % 25 == 0:  # playing takes longer than a light trainer's answer
            experience = probe.buffer(probe.game.fitted([8] * int(probe.rng.integers(20, 30))))
        probe.hurry(experience)
        holdings.note()
        probe.progress(f"{seen.team.buffers:,} buffers, of {FEWEST_BUFFERS:,} to {MOST_BUFFERS:,}")
        if holdings.growth_mb > _MOST_GROWTH_MB:
            break
    version = f", and the last version was {seen.version:,}" if seen.version >= 0 else ""
    probe.evidence.append(f"{seen.team.buffers:,} buffers were answered in {probe.now():.0f} s{version}")
    holdings.report(with_memory=True)


_OVERNIGHT = "2,100 buffers of 32 updates each, and up to 66,000 if they fit in 6 minutes"
overnight.case("soak.buffers", "REPLY-EACH", _OVERNIGHT)
overnight.case("soak.versions", "REPLY-VERSION", _OVERNIGHT, transports=SOCKET)
overnight.case("soak.growth", "TIME-GROWTH", _OVERNIGHT, needs_process=True)


def _pause(probe: Probe, seconds: float) -> None:
    seconds = long_wait(probe, seconds)
    probe.seen.timeline.add(Party.ENGINE, f"is paused for {seconds:g} s")
    for passed in range(math.ceil(seconds)):
        probe.progress(f"the game is paused, {passed} of {seconds:g} s")
        probe.listen(1.0)


@catalog.case(
    "soak.breakpoint",
    "TIME-PATIENCE",
    "a game that is paused for 65 s before its config, and in PPO for 305 s between two buffers",
    turn=Turn.ALONE,
    seconds=CONFIG_PAUSE_S + PLAY_PAUSE_S,
    option="soak",
)
def paused(probe: Probe) -> None:
    probe.connect()
    _pause(probe, CONFIG_PAUSE_S)
    ordinary_conversation(probe)
    if probe.seen.is_ppo:
        _pause(probe, PLAY_PAUSE_S)
        ordinary_conversation(probe)


@catalog.case(
    "soak.default-game",
    "REPLY-EACH",
    "the engine's default settings, networks and buffers, with time for three whole answers",
    Setup(
        memory=64, max_episodes=1000, max_steps=10_000, ppo=DEFAULT_SETTINGS, networks={"hidden_size": 128}
    ),
    methods=PPO,
    turn=Turn.ALONE,
    seconds=60,
    option="soak",
)
def default_game(probe: Probe) -> None:
    probe.thresholds.answer_s *= 20
    for number, (lengths, times) in enumerate([([500], 20), ([10], 1000), ([512, 488], 10)], 1):
        probe.progress(f"buffer {number} of 3")
        probe.exchange(repeated(probe, lengths, times))
