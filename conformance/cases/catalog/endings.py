"""Complete, Stop, a game that dies, and bytes that make no sense."""

import time
from typing import Any

import psutil

from lakit.codec import Control, Message, Party, encode
from lakit.codec.stream import encode_fields
from lakit.conformance.cases.case import IMITATION, PPO, SHARED_MEMORY, SOCKET, Catalog, Play, Setup, Turn
from lakit.conformance.cases.catalog.timing import await_start, usage
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Unsupported
from lakit.conformance.judge.thresholds import PAUSE_S
from lakit.conformance.probe.base import Probe
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.conformance.probe.socket_probe import SocketProbe

catalog = Catalog(turn=Turn.ALONE)

# Neither is a multiple of a likely interval between sets, so a count that must hit it exactly misses it.
_SHORT_RUN = Setup(ppo={"IterationNum": 5}, cloning={"IterationNum": 13})
_ENDLESS = Setup(cloning={"IterationNum": 2**31 - 1})
_MOST_UNUSABLE = 12
"""When to stop waiting for Complete, if a user's game only has buffers that are too short to learn from."""


@catalog.script(_SHORT_RUN)
def complete(probe: Probe) -> None:
    if isinstance(probe, SharedMemoryProbe):
        probe.leisure = PAUSE_S
    seen, findings = probe.seen, probe.judge.findings
    probe.send_experience(probe.buffer())
    probe.await_answer()
    while not (seen.ending.completes or "END-ITERATIONS" in findings or seen.team.unusable > _MOST_UNUSABLE):
        if seen.is_ppo:
            probe.send_experience(probe.buffer())
            probe.await_answer()
        else:
            probe.listen(0.01)
    if not seen.ending.completes:
        raise Unsupported("the trainer never sent Complete")
    probe.confirmed |= {"END-ITERATIONS", "END-BETWEEN-SETS"}
    probe.finish()


_TO_THE_END = "buffers until IterationNum is reached"
complete.case("complete.between-sets", "END-BETWEEN-SETS", _TO_THE_END)
complete.case("complete.after-taking", "END-TAKEN", _TO_THE_END, transports=SHARED_MEMORY)
complete.case("complete.sent", "END-ITERATIONS", _TO_THE_END)
complete.case("complete.last-word", "END-LAST-WORD", _TO_THE_END)
complete.case("complete.release", "END-RELEASE", _TO_THE_END, methods=PPO)
complete.case("complete.no-race", "END-NO-RACE", _TO_THE_END, transports=SOCKET, needs_process=True)
complete.case("complete.linger", "END-LINGER", _TO_THE_END, transports=SOCKET, needs_process=True)

_NO_RUN = Setup(ppo={"IterationNum": 0}, cloning={"IterationNum": 0})
catalog.case("complete.at-once", "END-ITERATIONS", "an IterationNum of 0", _NO_RUN)(complete.run)


# Each of these takes the game to one point of a conversation, where it then stops or dies.


def _before_config(probe: Probe) -> None:
    await_start(probe)  # no trainer can notice a game that dies sooner
    probe.listen(0.2)


def _inside_config(probe: SocketProbe) -> None:
    _send_half(probe, "config", probe.config_message())


def _among_networks(probe: Probe) -> None:
    probe.connect()
    probe.send_config()
    probe.send_networks(2)


def _inside_experience(probe: SocketProbe) -> None:
    probe.begin()
    _send_half(probe, "buffer", probe.buffer())


def _playing(probe: Probe) -> None:
    if not probe.seen.team.sets:
        probe.exchange()


def _waiting(probe: Probe) -> None:
    probe.send_experience(probe.buffer())


def _inside_set(probe: SharedMemoryProbe | SocketProbe) -> None:
    probe.send_experience(probe.buffer())
    if isinstance(probe, SharedMemoryProbe):
        probe.wait_until(lambda: probe.seen.reply.partial, probe.seen.timeout)
    else:
        time.sleep(0.5)  # the set lies unread, so closing resets the connection


def _polling(probe: Probe) -> None:
    probe.send_experience(probe.buffer())
    probe.wait_until(lambda: probe.seen.team.sets, probe.seen.timeout / 2)


def _send_half(probe: SocketProbe, what: str, message: Message) -> None:
    data = b"".join(encode(message, probe.config))
    probe.write([data[: len(data) // 2 | 1]])
    probe.seen.timeline.add(Party.ENGINE, f"half of a {what}")


def _stop(point: str, when: str, reach: Play, **options: Any) -> None:
    def run(probe: Probe) -> None:
        reach(probe)
        probe.send_stop()
        probe.await_exit()

    catalog.case(f"stop.{point}", "END-STOP", f"Stop {when}", _ENDLESS, needs_process=True, **options)(run)


def _death(point: str, when: str, reach: Play, *, spin: bool = False, **options: Any) -> None:
    def run(probe: Probe) -> None:
        reach(probe)
        probe.die()
        if not probe.await_exit():
            probe.observe(usage(probe, 1.5))

    script = catalog.script(_ENDLESS, kills_game=True, needs_process=True, **options)(run)
    script.case(f"death.{point}", "END-DEATH", f"a game that dies {when}")
    if spin:
        script.case(f"death.{point}-spin", "END-NO-SPIN", f"a game that dies {when}")


_stop("among-networks", "among the initial networks", _among_networks)
_stop("before-experience", "before the first buffer", Probe.begin)
_stop("playing", "while the game plays", _playing, turn=Turn.LAST, methods=PPO)
_stop("waiting", "straight after a buffer", _waiting, turn=Turn.LAST)
_stop("inside-set", "while the trainer sends its set", _inside_set, turn=Turn.LAST, methods=PPO)
_stop("polling", "while the trainer clones", _polling, methods=IMITATION)

_death("before-config", "before it sends the config", _before_config)
_death("inside-config", "half way through the config", _inside_config, transports=SOCKET)
_death("among-networks", "among the initial networks", _among_networks)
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
_death("polling", "while the trainer clones", _polling, methods=IMITATION)


@catalog.case(
    "stop.signal",
    "END-INTERRUPT",
    "a buffer, and SIGTERM or Ctrl-Break to the trainer before it has answered",
    turn=Turn.LAST,
    methods=PPO,
    needs_process=True,
)
def interrupted(probe: Probe) -> None:
    _playing(probe)
    assert probe.launch.process
    try:
        with probe.launch.process.interrupting():
            probe.send_experience(probe.buffer())
    except (OSError, psutil.Error) as error:
        raise Unsupported(f"the trainer cannot be signalled: {error}") from None
    probe.observe(events.Interrupted())
    seen, findings = probe.seen, probe.judge.findings
    if probe.wait_until(lambda: seen.ending.completes or "END-INTERRUPT" in findings, seen.timeout + 1):
        probe.finish()


@catalog.case(
    "hostile.counts",
    "SEC-BOUNDS",
    "a buffer that claims two billion steps",
    turn=Turn.LAST,
    methods=PPO,
    optional_input=True,
)
def impossible_counts(probe: Probe) -> None:
    _playing(probe)
    steps = 2**31 - 1
    probe.observe(events.Malformed(f"a step count of {steps}, above MaxStepNum", evident=True))
    if isinstance(probe, SocketProbe):
        fields = dict(encode_fields(probe.buffer(), probe.config))
        fields["step_count"] = memoryview(steps.to_bytes(4, "little"))
        probe.write([b"".join(fields.values())])
    elif isinstance(probe, SharedMemoryProbe):
        probe.controls.write(Control.ExperienceStepNum, steps)
        probe.controls.write(Control.ExperienceSignal, 1)
    probe.gives_up = lambda finding: finding.requirement == "SEC-BOUNDS"
    probe.wait_until(lambda: probe.seen.ending.reacted, probe.seen.timeout + 1)
