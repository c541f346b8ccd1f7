"""Complete, Stop, a game that dies, and bytes that make no sense."""

import time
from collections.abc import Callable
from typing import Any

import psutil

from lakit.codec import Control, Method, Party, encode, encode_fields
from lakit.conformance.cases.case import CLONING, PPO, SHARED_MEMORY, SOCKET, Catalog, Setup, Turn
from lakit.conformance.cases.catalog.plain import PAUSE_S
from lakit.conformance.cases.catalog.timing import BUSY, cpu_share
from lakit.conformance.probe import Probe, SharedMemoryProbe, SocketProbe, Unsupported
from lakit.conformance.probe.findings import FAILS

catalog = Catalog()

EXIT_S = 5.0
RELEASE_S = 5.0
_LINGER_S = 1.0
_INSTANT_S = 0.15
"""Ending a process takes a while. One that is gone within this has not waited for anything."""
_MOST_BUFFERS = 8

# 13 is no multiple of any likely interval between sets, so the last updates need a set of their own.
_SHORT_RUN = Setup(settings={Method.PPO: {"IterationNum": 4}, Method.CLONING: {"IterationNum": 13}})
_ENDLESS = Setup(settings={Method.CLONING: {"IterationNum": 2**31 - 1}})


@catalog.script(_SHORT_RUN, turn=Turn.ALONE, seconds=2)
def complete(probe: Probe) -> None:
    if isinstance(probe, SharedMemoryProbe):
        probe.leisure = PAUSE_S
    _play_to_the_end(probe)
    assert probe.completed_at is not None
    probe.confirmed |= {"END-ITERATIONS", "END-BETWEEN-SETS"}
    process = probe.launch.process
    # The game holds the connection open meanwhile, as one whose frame is slow would.
    while (waited := time.perf_counter() - probe.completed_at) < 0.9 * _LINGER_S and (
        not process or process.alive
    ):
        probe.listen(0.001)
    if process and not process.alive and isinstance(probe, SocketProbe):
        got = f"the trainer exited {1000 * waited:.0f} ms after Complete, with the game still connected"
        loses = FAILS if probe.config.method is Method.PPO else "it polls for ever"
        consequence = f"an engine that sees the exit first never reads Complete, and {loses}"
        for requirement in ["END-LINGER"] + ["END-NO-RACE"] * (waited < _INSTANT_S):
            probe.note(
                requirement, "a trainer that waits for the game to close", got, consequence, needs_retry=True
            )
    if not probe.wait_until(lambda: probe.released, RELEASE_S * probe.timeout_scale):
        got = f"after {probe.completes} Complete the trainer neither sent more nor left"
        probe.note(
            "END-RELEASE",
            "one Complete for each network, or an end",
            got,
            "the editor is frozen for 30 s",
            needs_retry=True,
        )
    if probe.pings_after_complete > 1:  # one may have crossed it
        got = f"{probe.pings_after_complete} pings came after Complete"
        probe.note(
            "END-LAST-WORD", "nothing but Complete", got, "the editor stays frozen for as long as they come"
        )


def _play_to_the_end(probe: Probe) -> None:
    iterations = probe.config.settings.iteration_num
    probe.exchange()
    if probe.config.method is Method.CLONING:
        probe.wait_until(lambda: probe.completes or probe.gone(), probe.timeout)
        probe.listen(0.05)
    while probe.config.method is Method.PPO and not probe.completes and probe.buffers < _MOST_BUFFERS:
        probe.send_experience(probe.buffer())
        probe.await_answer()
    if probe.completes:
        return
    if probe.gone():
        probe.await_answer()  # reports how it left
    got = f"no Complete came in {len(probe.sets)} sets, with IterationNum at {iterations}"
    probe.note(
        "END-ITERATIONS", f"Complete after {iterations} updates", got, "training goes on until it is stopped"
    )
    raise Unsupported("the trainer never sent Complete")


_TO_THE_END = "buffers until IterationNum is reached"
complete.case("complete.between-sets", "END-BETWEEN-SETS", _TO_THE_END)
complete.case("complete.after-taking", "END-TAKEN", _TO_THE_END, transports=SHARED_MEMORY)
complete.case("complete.sent", "END-ITERATIONS", _TO_THE_END)
complete.case("complete.last-word", "END-LAST-WORD", _TO_THE_END)
complete.case("complete.release", "END-RELEASE", _TO_THE_END, methods=PPO)
complete.case("complete.no-race", "END-NO-RACE", _TO_THE_END, transports=SOCKET, needs_process=True)
complete.case("complete.linger", "END-LINGER", _TO_THE_END, transports=SOCKET, needs_process=True)


def _before_config(probe: Probe) -> None:
    probe.connect()
    if isinstance(probe, SharedMemoryProbe):
        # Nothing shows that it has started. A game that dies before that cannot be noticed by anyone.
        assert probe.launch.process
        process = probe.launch.process
        probe.wait_until(lambda: cpu_share(probe, process, 0.5) < 0.05, probe.timeout)
    probe.listen(0.2)


def _inside_config(probe: SocketProbe) -> None:
    _send_half(probe, "config", b"".join(encode(probe.config_message(), probe.config)))


def _among_networks(probe: Probe) -> None:
    probe.connect()
    probe.send_config()
    probe.send_networks(2)


def _before_experience(probe: Probe) -> None:
    probe.begin()


def _inside_experience(probe: SocketProbe) -> None:
    probe.begin()
    _send_half(probe, "buffer", b"".join(encode(probe.buffer(), probe.config)))


def _playing(probe: Probe) -> None:
    probe.exchange()


def _waiting(probe: Probe) -> None:
    probe.send_experience(probe.buffer())


def _inside_set(probe: SharedMemoryProbe | SocketProbe) -> None:
    probe.send_experience(probe.buffer())
    if isinstance(probe, SharedMemoryProbe):
        probe.wait_until(lambda: probe.networks_due or probe.gone(), probe.timeout)
    else:
        time.sleep(0.5)  # the set lies unread, so closing resets the connection


def _polling(probe: Probe) -> None:
    probe.send_experience(probe.buffer())
    probe.wait_until(lambda: probe.sets or probe.gone(), probe.timeout / 2)


def _send_half(probe: SocketProbe, what: str, data: bytes) -> None:
    probe.write([data[: len(data) // 2 | 1]])
    probe.timeline.add(Party.ENGINE, f"half of a {what}")


def _exits(probe: Probe, requirement: str, after: str) -> bool:
    process, limit = probe.launch.process, EXIT_S * probe.timeout_scale
    assert process
    if probe.wait_until(lambda: not process.alive, limit):
        return True
    got = f"the trainer was still running {limit:g} s after {after}"
    probe.note(
        requirement,
        "an exit",
        got,
        "it holds its port and its memory until someone kills it",
        needs_retry=True,
    )
    return False


def _stop(point: str, when: str, reach: Callable[[Any], None], **options: Any) -> None:
    def run(probe: Probe) -> None:
        reach(probe)
        probe.send_stop()
        if (
            _exits(probe, "END-STOP", "Stop")
            and probe.launch.process
            and (code := probe.launch.process.exit_code)
        ):
            probe.note(
                "END-STOP",
                "exit code 0",
                f"the trainer exited with code {code} after Stop",
                "its log shows a crash",
            )

    catalog.case(f"stop.{point}", "END-STOP", f"Stop {when}", _ENDLESS, needs_process=True, **options)(run)


def _death(
    point: str, when: str, reach: Callable[[Any], None], *, spin: bool = False, **options: Any
) -> None:
    def run(probe: Probe) -> None:
        reach(probe)
        probe.die()
        process = probe.launch.process
        if (
            not _exits(probe, "END-DEATH", "its game died")
            and process
            and (share := cpu_share(probe, process, 1.5)) > BUSY
        ):
            got = f"the trainer used {share:.0%} of a core after its game died"
            probe.note(
                "END-NO-SPIN",
                "a trainer that exits or sleeps",
                got,
                "it spins until someone kills it",
                needs_retry=True,
            )

    script = catalog.script(_ENDLESS, kills_game=True, **options)(run)
    script.case(f"death.{point}", "END-DEATH", f"a game that dies {when}", needs_process=True)
    if spin:
        script.case(f"death.{point}-spin", "END-NO-SPIN", f"a game that dies {when}", needs_process=True)


_stop("among-networks", "among the initial networks", _among_networks, turn=Turn.ALONE)
_stop("before-experience", "before the first buffer", _before_experience, turn=Turn.ALONE)
_stop("playing", "while the game plays", _playing, turn=Turn.LAST, methods=PPO)
_stop("waiting", "straight after a buffer", _waiting, turn=Turn.LAST)
_stop("inside-set", "while the trainer sends its set", _inside_set, turn=Turn.LAST, methods=PPO)
_stop("polling", "while the trainer clones", _polling, turn=Turn.ALONE, methods=CLONING)

_death("before-config", "before it sends the config", _before_config, turn=Turn.ALONE)
_death("inside-config", "half way through the config", _inside_config, turn=Turn.ALONE, transports=SOCKET)
_death("among-networks", "among the initial networks", _among_networks, turn=Turn.ALONE)
_death("playing", "while it plays", _playing, spin=True, turn=Turn.LAST, methods=PPO)
_death(
    "inside-experience",
    "half way through a buffer",
    _inside_experience,
    spin=True,
    turn=Turn.LAST,
    transports=SOCKET,
)
_death("waiting", "straight after a buffer", _waiting, turn=Turn.LAST)
_death("inside-set", "while the trainer sends its set", _inside_set, turn=Turn.LAST, methods=PPO)
_death("polling", "while the trainer clones", _polling, turn=Turn.ALONE, methods=CLONING)


@catalog.case(
    "stop.signal",
    "END-INTERRUPT",
    "a buffer, and SIGTERM or Ctrl-Break to the trainer before it has answered",
    turn=Turn.LAST,
    methods=PPO,
    needs_process=True,
)
def interrupted(probe: Probe) -> None:
    probe.exchange()
    assert probe.launch.process
    try:
        with probe.launch.process.interrupting():
            probe.send_experience(probe.buffer())
    except (OSError, psutil.Error) as error:
        raise Unsupported(f"the trainer cannot be signalled: {error}") from None
    probe.wait_until(lambda: probe.completes or probe.gone(), probe.timeout)
    probe.listen(0.05)
    if not probe.completes:
        got = f"{probe.gone() or 'the trainer went on'} with no Complete, after it was asked to stop"
        probe.note("END-INTERRUPT", "Complete", got, FAILS, needs_retry=True)


@catalog.case(
    "hostile.counts",
    "SEC-BOUNDS",
    "a buffer that claims two billion steps",
    turn=Turn.LAST,
    methods=PPO,
    optional_input=True,
)
def impossible_counts(probe: Probe) -> None:
    probe.exchange()
    sets, steps = len(probe.sets), 2**31 - 1
    probe.timeline.add(Party.ENGINE, f"experience: a step count of {steps}")
    if isinstance(probe, SocketProbe):
        fields = dict(encode_fields(probe.buffer(), probe.config))
        fields["step_count"] = memoryview(steps.to_bytes(4, "little"))
        probe.write([b"".join(fields.values())])
    elif isinstance(probe, SharedMemoryProbe):
        probe.controls.write(Control.ExperienceStepNum, steps)
        probe.controls.write(Control.ExperienceSignal, 1)
    probe.buffers += 1
    if not probe.wait_until(
        lambda: probe.gone() or probe.completes or len(probe.sets) > sets, EXIT_S * probe.timeout_scale
    ):
        got = "the trainer neither left nor answered after a step count above MaxStepNum"
        probe.note(
            "SEC-BOUNDS",
            "a trainer that drops the game",
            got,
            "it waits for gigabytes that never come",
            needs_retry=True,
        )
