"""Finds out how long a trainer takes a buffer to be, by sending one piece by piece on a launch of its own.

A trainer that misreads a buffer only hangs or dies, often a buffer later. The byte at which it answers
tells what it has misread.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate

from lakit.codec import Config, Experience, Transport, encode
from lakit.codec.stream import encode_fields
from lakit.codec.words import NO_VERSION
from lakit.conformance.converse import open_conversation
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Broken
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


def misreadings(config: Config, experience: Experience) -> dict[int, list[str]]:
    """For each length that a trainer may take the message to have, its likeliest mistakes."""
    found: dict[int, list[str]] = {}
    fields = _fields(config, experience)
    size = sum(length for _, _, length in fields)
    for difference, mistake in _mistakes(config, experience, fields):
        if difference and size + difference > 0:
            found.setdefault(size + difference, []).append(mistake)
    return found


def explain_misreading(config: Config, experience: Experience, taken: int, answered: bool) -> str:
    """The trainer answered, or else left, once it had been sent `taken` bytes of the buffer."""
    fields = _fields(config, experience)
    size = sum(length for _, _, length in fields)
    buffer = (
        f"the Experience message of {experience.episode_count} episodes and {experience.step_count} steps"
    )
    if not answered:
        inside = next((name for name, start, length in fields if taken <= start + length), "its padding")
        return f"given {buffer} piece by piece, it left at offset {taken}, in {inside}"
    guesses = " or ".join(misreadings(config, experience).get(taken, [])[:2])
    measured = f"it takes {buffer} to have {taken} bytes, not {size}"
    return f"{measured}: most likely it {guesses}" if guesses else measured


def _fields(config: Config, experience: Experience) -> list[tuple[str, int, int]]:
    fields, offset = [], 0
    for name, data in encode_fields(experience, config):
        fields.append((name, offset, len(data)))
        offset += len(data)
    return fields


def _mistakes(
    config: Config, experience: Experience, fields: list[tuple[str, int, int]]
) -> Iterator[tuple[int, str]]:
    episodes, steps = experience.episode_count, experience.step_count
    arrays = [(f"{name} (offset {start})", length) for name, start, length in fields if "[" in name]
    for name, start, length in fields:
        if name == "completion_modes":
            for unit in (4, 8):
                yield -length % unit, f"pads {name} (offset {start}) to a multiple of {unit} bytes"
                yield (
                    -(start + length) % unit,
                    f"aligns the floats after {name} (offset {start}) to {unit} bytes",
                )
            yield 3 * length, f"reads {name} (offset {start}) as 4 bytes each"
            yield -length, f"skips {name} (offset {start})"
    for name, length in arrays:
        yield -length, f"skips {name}"
    yield -sum(length for name, length in arrays if name.startswith("final")), "skips the final arrays"
    yield (
        -sum(length for name, length in arrays if "[0]" not in name),
        "reads only the first stream of each list",
    )
    if not experience.action_modifiers:
        yield (
            4 * steps * config.action_schema.modifier_size,
            "expects action modifiers, which are not declared",
        )
    for name, _ in arrays:
        rows = episodes if name.startswith("final") else steps
        yield -4 * rows, f"takes {name} to be one column narrower"
        yield 4 * rows, f"takes {name} to be one column wider"
    for name, length in arrays:
        if name.startswith("final"):
            yield length // episodes * (steps - episodes), f"gives {name} a row for each step"
