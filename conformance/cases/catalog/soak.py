"""What shows only in a run that lasts overnight. These take minutes, so `--soak` has to ask for them."""

import math

from lakit.codec import Method, Party
from lakit.conformance.cases.case import PPO, SOCKET, Catalog, Setup, Turn, converse
from lakit.conformance.cases.catalog.sizes import DEFAULT_SETTINGS, repeated
from lakit.conformance.cases.catalog.timing import long_wait
from lakit.conformance.probe import Probe
from lakit.conformance.probe.holdings import Holdings

catalog = Catalog()

FEWEST_BUFFERS, MOST_BUFFERS = 2100, 66_000
"""With the first the updates pass 16 bits, and with the second the buffers do."""
ROUNDS_S = 360.0
CONFIG_PAUSE_S, PLAY_PAUSE_S = 65.0, 305.0
_MOST_GROWTH_MB = 1000
"""That is enough to show a leak, and more could harm the user's machine."""
_ENDLESS = Setup(settings={Method.PPO: {"IterationNum": 2**31 - 1, "IterationsPerGather": 32}})


@catalog.script(_ENDLESS, methods=PPO, turn=Turn.ALONE, seconds=ROUNDS_S, soak=True)
def overnight(probe: Probe) -> None:
    seen, holdings = probe.seen, Holdings(probe, FEWEST_BUFFERS // 30)
    probe.log = None  # it would hold gigabytes
    probe.begin()
    while seen.buffers < FEWEST_BUFFERS or (seen.buffers < MOST_BUFFERS and probe.now() < ROUNDS_S):
        if seen.buffers % 25 == 0:  # playing takes longer than a light trainer's answer
            experience = probe.buffer(probe.game.fitted([8] * int(probe.rng.integers(20, 30))))
        probe.hurry(experience)
        holdings.note()
        probe.progress(f"{seen.buffers:,} buffers, of {FEWEST_BUFFERS:,} to {MOST_BUFFERS:,}")
        if holdings.growth_mb > _MOST_GROWTH_MB:
            break
    version = f", and the last version was {seen.version:,}" * (seen.version >= 0)
    probe.evidence.append(f"{seen.buffers:,} buffers were answered in {probe.now():.0f} s{version}")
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
    soak=True,
)
def paused(probe: Probe) -> None:
    probe.connect()
    _pause(probe, CONFIG_PAUSE_S)
    converse(probe)
    if probe.seen.is_ppo:
        _pause(probe, PLAY_PAUSE_S)
        converse(probe)


@catalog.case(
    "soak.default-game",
    "REPLY-EACH",
    "the engine's default settings, networks and buffers, with time for three whole answers",
    Setup(
        memory=64,
        max_episodes=1000,
        max_steps=10_000,
        settings={Method.PPO: DEFAULT_SETTINGS},
        networks={"hidden_size": 128},
    ),
    methods=PPO,
    turn=Turn.ALONE,
    seconds=60,
    soak=True,
)
def default_game(probe: Probe) -> None:
    probe.thresholds.answer_s *= 20
    for number, (lengths, times) in enumerate([([500], 20), ([10], 1000), ([512, 488], 10)], 1):
        probe.progress(f"buffer {number} of 3")
        probe.exchange(repeated(probe, lengths, times))
