"""Holds conversations with a trainer, a launch for each, through the probe that judges them."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Self

from lakit.codec import Method, encode
from lakit.conformance.launching import Target, TrainerLaunch
from lakit.conformance.probe import Broken, Finding, Pacing, Probe, SocketProbe, open_probe
from lakit.fuzz.conversation import Buffer, Conversation
from lakit.fuzz.hostile import MALFORMATIONS, provoke
from lakit.spec import requirements

_PACINGS = {"fields": Pacing.FIELDS, "split": Pacing.DRIBBLE, "joined": Pacing.JOINED}
_CONFIG_GAP_S = 0.04
_AFTERMATH_S = 0.02
"""For a byte too many after the last set."""
_TICK_S = 0.25
"""The probe's clock can be this far behind."""
_EXIT_S = 5.0
_CLONING_S = 2.0
_RESTART_S = 0.5
"""For an attached trainer to go, so that the next conversation does not reach it as it exits."""


@dataclass(frozen=True)
class Outcome:
    conversation: Conversation
    """Without the buffers that a fatal finding kept from being sent."""
    findings: Mapping[str, Finding]
    fatal: Finding | None
    """The finding that broke the conversation off."""
    buffers: int
    output: str
    """The trainer's last lines, if there are findings."""


class ConversationRunner:
    """Closing it ends every launch, also from the middle of a wait."""

    def __init__(self, target: Target, jobs: int, timeout_scale: float) -> None:
        self.target, self.timeout_scale = target, timeout_scale
        self.jobs = jobs if target.command else 1
        self.waits: list[float] = []
        """For each conversation that got an answer, the longest that the trainer took to start or answer."""
        self._pool = ThreadPoolExecutor(self.jobs, "lakit-fuzz")
        self._lock = threading.Lock()
        self._launches: set[TrainerLaunch] = set()
        self._closed = False

    def hold(
        self,
        conversations: Sequence[Conversation],
        *,
        until: float = math.inf,
        timeout_scale: float | None = None,
        on_wait: Callable[[], object] = lambda: None,
    ) -> list[Outcome]:
        """Side by side. Once `time.monotonic()` has passed `until`, each stops after its present buffer."""
        futures = [
            self._pool.submit(self._hold, c, until, timeout_scale or self.timeout_scale)
            for c in conversations
        ]
        while wait(futures, timeout=0.2).not_done:  # on Windows, Ctrl-C cannot break a wait without a timeout
            on_wait()
        return [future.result() for future in futures]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._closed, launches = True, list(self._launches)
        for launch in launches:
            launch.close()
        self._pool.shutdown(cancel_futures=True)

    def _hold(self, conversation: Conversation, until: float, timeout_scale: float) -> Outcome:
        game, fatal, output = conversation.game(), None, ""
        with self._launch(conversation) as launch:
            probe = open_probe(launch, game, timeout_scale=timeout_scale, seed=conversation.seed)
            waits: list[float] = []
            try:
                _converse(probe, conversation, until, waits)
            except Broken as broken:
                fatal = probe.findings[broken.finding.requirement] = broken.finding
                # Over a socket the next buffer may be what meets the trainer's end, so there is one to spare.
                conversation = replace(conversation, buffers=conversation.buffers[: probe.buffers + 1])
            if probe.sets and waits:
                self.waits.append(max(waits))
            if launch.process is None:
                probe.send_stop()
                time.sleep(_RESTART_S)
            elif probe.findings:
                launch.process.wait(0.2 if fatal else 0)  # a dying trainer's last lines matter most
                output = launch.process.output_tail()
        base = conversation.release.base
        findings = {
            r: f for r, f in probe.findings.items() if base in requirements()[r].releases or f is fatal
        }
        return Outcome(conversation, findings, fatal, probe.buffers, output)

    @contextmanager
    def _launch(self, c: Conversation) -> Iterator[TrainerLaunch]:
        with TrainerLaunch(
            self.target, c.release, c.transport, c.method, folder=c.folder, logging=c.logging
        ) as launch:
            with self._lock:
                if self._closed:
                    raise InterruptedError
                self._launches.add(launch)
            try:
                yield launch
            finally:
                with self._lock:
                    self._launches.discard(launch)


@contextmanager
def _timed(probe: Probe, waits: list[float]) -> Iterator[None]:
    began = probe.clock.now()
    yield
    waits.append(probe.clock.now() - began + _TICK_S)


def _converse(probe: Probe, conversation: Conversation, until: float, waits: list[float]) -> None:
    probe.newline = "\r\n" if conversation.crlf else "\n"
    probe.edit = _add_unknown_keys if conversation.unknown_keys else None
    *earlier, last = conversation.buffers
    malformed = conversation.malformed
    if not (malformed and MALFORMATIONS[malformed].in_opening):
        with _timed(probe, waits):
            _open(probe, conversation.opening)
        for buffer in earlier if malformed or conversation.stop == "waiting" else conversation.buffers:
            _send(probe, buffer)
            with _timed(probe, waits):
                answer = probe.await_answer()
            if answer is None:
                _judge_complete(probe, conversation)
            if answer is None or time.monotonic() > until:
                return
    if malformed:
        provoke(probe, malformed, last.played(probe.game, probe.networks), Random(conversation.seed))
        return
    if conversation.stop == "waiting":
        _send(probe, last)
    elif conversation.method is not Method.PPO and not conversation.stop:
        probe.wait_until(lambda: probe.completes or probe.gone(), _CLONING_S)
        while probe.gone() and probe.await_answer():  # reports a trainer that left without Complete
            pass
    else:
        probe.listen(_AFTERMATH_S)
    if conversation.stop and not probe.completes:
        _stop(probe)


def _open(probe: Probe, pacing: str) -> None:
    probe.connect()
    if isinstance(probe, SocketProbe):
        probe.pacing = _PACINGS[pacing]
        if pacing == "split":
            data = b"".join(encode(probe.config_message(), probe.config))
            inside_a_letter = next((at + 1 for at in range(5, len(data)) if data[at] > 127), len(data) // 2)
            cuts = (0, 1, 3, 5, inside_a_letter, len(data) - 1, len(data))
            probe.write([data[start:end] for start, end in itertools.pairwise(cuts)], _CONFIG_GAP_S)
            probe.send_networks()
    probe.begin()


def _send(probe: Probe, buffer: Buffer) -> None:
    experience = buffer.played(probe.game, probe.networks)
    if isinstance(probe, SocketProbe):
        if buffer.pacing != "joined":
            probe.flush()
        probe.pacing = _PACINGS[buffer.pacing]
    probe.send_experience(experience)


def _judge_complete(probe: Probe, conversation: Conversation) -> None:
    if conversation.method is not Method.PPO or "IterationNum" not in conversation.settings:
        got = f"buffer {probe.buffers} got Complete and no set"
        probe.fail("REPLY-EACH", "a set of networks", got, "training ends with nothing learnt from it")
    if not probe.wait_until(lambda: probe.released, _EXIT_S * probe.timeout_scale):
        got = f"after {probe.completes} Complete the trainer neither sent more nor left"
        expected = "one Complete for each network, or an end"
        probe.note("END-RELEASE", expected, got, "the editor is frozen for 30 s", needs_retry=True)


def _stop(probe: Probe) -> None:
    process, limit = probe.launch.process, _EXIT_S * probe.timeout_scale
    if process is None:
        return
    probe.send_stop()
    if not probe.wait_until(lambda: not process.alive, limit):
        got = f"the trainer was still running {limit:g} s after Stop"
        probe.note("END-STOP", "an exit", got, "it holds its port and its memory", needs_retry=True)
    elif process.exit_code:
        got = f"the trainer exited with code {process.exit_code} after Stop"
        probe.note("END-STOP", "exit code 0", got, "its log shows a crash")


def _add_unknown_keys(document: dict[str, Any]) -> None:
    for node in (document, *document.get("Networks", ()), *document.get("ReplayBuffers", ())):
        node["FromALaterRelease"] = {"Enabled": True, "Levels": [1, 0.5]}
