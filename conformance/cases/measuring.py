"""Finds out how long a trainer takes a buffer to be, by sending one piece by piece on a launch of its own.

A trainer that misreads a buffer only hangs or dies, often a buffer later. The byte at which it answers
tells what it has misread.
"""

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import accumulate

from lakit.codec import Experience, Transport, encode
from lakit.codec.words import NO_VERSION
from lakit.conformance.converse import open_conversation
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Broken
from lakit.conformance.judge.misreading import explain_misreading, misreadings
from lakit.conformance.probe.base import Probe
from lakit.conformance.probe.socket_probe import SocketProbe
from lakit.processes.registry import Group

_LARGEST = 4 << 20
_STEP_S, _IDLE_CPU_S = 0.1, 0.015
_BUDGET_S = 20.0
"""The time for one launch. A trainer that never stops computing cannot be measured."""


def find_misreading(failed: Probe, group: Group) -> str:
    """What the trainer makes of the last buffers of a conversation that broke off, if it misreads one."""
    if not (failed.seen.on_socket and failed.launch.process) or failed.seen.ending.completes:
        return ""
    for experience in reversed(failed.last_buffers):
        if experience.buffer_id not in failed.config.buffer_ids:
            continue  # it is a later team's
        experience = replace(experience, version=NO_VERSION)
        *ends, size = accumulate(map(len, encode(experience, failed.config)))
        if size > _LARGEST:
            continue
        lengths = sorted(misreadings(failed.config, experience))
        measure = partial(_measure, failed, group, experience)
        taken, answered = measure([size - 1, size, *(n for n in lengths if n > size)])
        if 0 < taken < size:
            shorter = sorted({*ends, *(n for n in lengths if n < size), size - 1})
            taken, answered = measure(shorter)
        if 0 < taken < size or (taken > size and answered):
            return explain_misreading(failed.config, experience, taken, answered)
    return ""


def _measure(failed: Probe, group: Group, experience: Experience, lengths: Iterable[int]) -> tuple[int, bool]:
    """The first length at which the trainer reacts, or 0, and whether it does so with an answer."""
    config, deadline = failed.config, time.monotonic() + _BUDGET_S
    with open_conversation(
        failed.launch.target,
        failed.game,
        transport=Transport.SOCKET,
        launch={"group": group},
        timeout_scale=failed.timeout_scale,
    ) as probe:
        process = probe.launch.process
        assert process and isinstance(probe, SocketProbe)
        probe.edit, probe.newline = failed.edit, failed.newline
        seen, data, sent = probe.seen, b"".join(encode(experience, config)), 0

        def has_reacted() -> bool:
            return seen.ending.reacted or seen.is_inside_set

        def reacts() -> bool:
            """Waits until the trainer reacts, or stops computing."""
            while time.monotonic() < deadline:
                before = process.cpu_seconds()
                probe.listen(_STEP_S)
                if has_reacted() or process.cpu_seconds() - before < _IDLE_CPU_S:
                    return has_reacted()
            raise TimeoutError

        try:
            probe.begin()
            probe.observe(events.Malformed("a buffer, piece by piece", evident=False))
            if reacts():
                return 0, False
            for length in lengths:
                piece, sent = data.ljust(length, b"\0")[sent:length], length
                probe.write([piece], gap=0.001)
                if length == len(data):  # a slow answer must not pass for one to the bytes that follow
                    probe.wait_until(has_reacted, seen.timeout / 2)
                if reacts():
                    break
            else:
                return 0, False
        except TimeoutError:
            return 0, False
        except Broken:
            pass  # it has left, or answered with nonsense
        return sent, bool(seen.team.sets or seen.is_inside_set)
