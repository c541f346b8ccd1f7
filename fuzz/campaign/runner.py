"""Holds conversations with a trainer, a launch for each, through the probe."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Self

from lakit.codec import Method
from lakit.conformance.judge import Finding
from lakit.conformance.judge.thresholds import INSTANT_S
from lakit.conformance.launching import Target, TrainerLaunch
from lakit.conformance.probe import Pacing, Probe, SocketProbe, open_probe
from lakit.conformance.probe.base import MOMENT_S
from lakit.fuzz.conversation import Buffer, Conversation
from lakit.fuzz.hostile import MALFORMATIONS, provoke

_PACINGS = {"fields": Pacing.FIELDS, "split": Pacing.DRIBBLE, "joined": Pacing.JOINED}
_CONFIG_GAP_S = 0.04
_TICK_S = 0.25
"""The probe's clock can be this far behind."""
_CLONING_S = 2.0
_RESTART_S = 0.5
"""For an attached trainer to go, so that the next conversation does not reach it as it exits."""


@dataclass(frozen=True)
class Trial:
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
    ) -> list[Trial]:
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

    def _hold(self, conversation: Conversation, until: float, timeout_scale: float) -> Trial:
        game, waits = conversation.game(), list[float]()
        with self._launch(conversation) as launch:
            probe = open_probe(launch, game, timeout_scale=timeout_scale, seed=conversation.seed)
            found = probe.perform(lambda probe: _converse(probe, conversation, until, waits))
            if probe.seen.sets and waits:
                self.waits.append(max(waits))
            if launch.process is None:
                probe.send_stop()
                time.sleep(_RESTART_S)
        buffers = probe.seen.buffers
        if found.fatal:  # over a socket the next buffer may be what meets the trainer's end, so one is spared
            conversation = replace(conversation, buffers=conversation.buffers[: buffers + 1])
        return Trial(conversation, found.findings, found.fatal, buffers, found.output)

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
                probe.finish(2 * INSTANT_S)
            if answer is None or time.monotonic() > until:
                return
    if malformed:
        provoke(probe, malformed, last.played(probe.game, probe.networks), Random(conversation.seed))
        return
    if conversation.stop == "waiting":
        _send(probe, last)
    elif conversation.method is not Method.PPO and not conversation.stop:
        probe.wait_until(lambda: probe.seen.completes, _CLONING_S)
    else:
        probe.listen(MOMENT_S)
    if conversation.stop and not probe.seen.completes and probe.launch.process:
        probe.send_stop()
        probe.await_exit()


def _open(probe: Probe, pacing: str) -> None:
    probe.connect()
    if isinstance(probe, SocketProbe):
        probe.pacing = _PACINGS[pacing]
        if pacing == "split":
            probe.send_config_in_pieces(_CONFIG_GAP_S)
            probe.send_networks()
    probe.begin()


def _send(probe: Probe, buffer: Buffer) -> None:
    experience = buffer.played(probe.game, probe.networks)
    if isinstance(probe, SocketProbe):
        if buffer.pacing != "joined":
            probe.flush()
        probe.pacing = _PACINGS[buffer.pacing]
    probe.send_experience(experience)


def _add_unknown_keys(document: dict[str, Any]) -> None:
    for node in (document, *document.get("Networks", ()), *document.get("ReplayBuffers", ())):
        node["FromALaterRelease"] = {"Enabled": True, "Levels": [1, 0.5]}
