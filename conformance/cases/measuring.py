"""Finds out how long a trainer takes a buffer to be, by sending one piece by piece on a launch of its own.

A trainer that misreads a buffer only hangs or dies, often a buffer later. The byte at which it answers
tells what it has misread.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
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
        *ends, size = (field.end for field in _fields(failed.config, experience))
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
    size = _fields(config, experience)[-1].end
    for difference, mistake in _mistakes(config, experience):
        if difference and size + difference > 0:
            found.setdefault(size + difference, []).append(mistake)
    return found


def explain_misreading(config: Config, experience: Experience, taken: int, answered: bool) -> str:
    """The trainer answered, or else left, once it had been sent `taken` bytes of the buffer."""
    fields, episodes, steps = _fields(config, experience), experience.episode_count, experience.step_count
    buffer = f"the Experience message of {episodes} episodes and {steps} steps"
    if not answered:
        inside = next((field.name for field in fields if taken <= field.end), "its padding")
        return f"given {buffer} piece by piece, it left at offset {taken}, in {inside}"
    guesses = " or ".join(misreadings(config, experience).get(taken, [])[:2])
    measured = f"it takes {buffer} to have {taken} bytes, not {fields[-1].end}"
    return f"{measured}: most likely it {guesses}" if guesses else measured


@dataclass(frozen=True)
class _Field:
    name: str
    size: int
    end: int

    def __str__(self) -> str:
        return f"{self.name} (offset {self.end - self.size})"


def _fields(config: Config, experience: Experience) -> list[_Field]:
    sizes = {name: len(data) for name, data in encode_fields(experience, config)}
    return list(map(_Field, sizes, sizes.values(), accumulate(sizes.values())))


def _mistakes(config: Config, experience: Experience) -> Iterator[tuple[int, str]]:
    """Each mistake, the likeliest first, with the bytes that it adds to the message."""
    fields, episodes, steps = _fields(config, experience), experience.episode_count, experience.step_count
    arrays = [field for field in fields if "[" in field.name]
    finals = [array for array in arrays if array.name.startswith("final")]
    for modes in (field for field in fields if field.name == "completion_modes"):
        for unit in (4, 8):
            yield -modes.size % unit, f"pads {modes} to a multiple of {unit} bytes"
            yield -modes.end % unit, f"aligns the floats after {modes} to {unit} bytes"
        yield 3 * modes.size, f"reads {modes} as 4 bytes each"
        yield -modes.size, f"skips {modes}"
    for array in arrays:
        yield -array.size, f"skips {array}"
    yield -sum(array.size for array in finals), "skips the final arrays"
    yield -sum(a.size for a in arrays if "[0]" not in a.name), "reads only the first stream of each list"
    if not experience.action_modifiers:
        modifiers = 4 * steps * config.action_schema.modifier_size
        yield modifiers, "expects action modifiers, which are not declared"
    for array in arrays:
        rows = episodes if array in finals else steps
        yield -4 * rows, f"takes {array} to be one column narrower"
        yield 4 * rows, f"takes {array} to be one column wider"
    for array in finals:
        yield array.size // episodes * (steps - episodes), f"gives {array} a row for each step"
