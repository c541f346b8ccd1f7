"""What a trainer has computed from fixed buffers, and the first place where two such runs differ."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lakit.codec import ProtocolError, parse_snapshot
from lakit.codec.snapshot.layers import structure_difference, walk_arrays
from lakit.conformance.judge.findings import Finding

TOLERANCE = 1e-5
"""For a weight of up to 1, and in proportion above that.

Another processor moves the stock trainer's weights by about 2e-7, and a small fault by 4e-4.
"""


@dataclass(frozen=True)
class Answer:
    buffer: str
    """Which buffer this answers and what is new in it, such as "buffer 3, which adds masks"."""
    networks: Mapping[str, bytes]
    """The snapshots by role, or none for Complete."""
    versions: Sequence[int] = ()


@dataclass(frozen=True)
class SavedFile:
    name: str
    role: str
    snapshot: bytes

    @property
    def identity(self) -> tuple[str, list[str]]:
        """The role and the numbers in the name. Its other words, and its folder, are free to change."""
        return self.role, [digits.lstrip("0") for digits in re.findall("[0-9]+", self.name)]


@dataclass(frozen=True)
class Numbers:
    answers: Sequence[Answer]
    saved: Sequence[SavedFile] = ()
    broke_off: str = field(default="", compare=False)
    """Why the next buffer got no answer, if there was a next one."""
    hides_files: bool = False
    """The trainer was not launched by lakit, so what it has saved is unknown."""


def first_difference(before: Numbers, now: Numbers) -> Finding | None:
    """Further answers and further files are no difference."""
    for old, new in zip(before.answers, now.answers, strict=False):
        if found := _answer_difference(old, new):
            return _finding(f"in the answer to {old.buffer}, {found[0]}", found[1])
    if len(now.answers) < len(before.answers):
        got = f"the game got no answer to {before.answers[len(now.answers)].buffer}: {now.broke_off}"
        return _finding(got, "the conversation now breaks off sooner")
    for file in () if now.hides_files else before.saved:
        if how := _file_difference(file, now.saved):
            return _finding(how, "the game gets the same networks as before, but the saved snapshots differ")
    return None


def _finding(got: str, effect: str) -> Finding:
    advice = "If that is intended, write the baseline again"
    return Finding("LEARN-BASELINE", "the numbers in the baseline", got, f"{effect}. {advice}")


def repeated(first: Numbers, second: Numbers) -> Numbers:
    """The answers that both runs gave, with the saved files that are the same in both.

    Raises ValueError, which says where, if the answers differ.
    """
    if not second.answers:
        raise ValueError("the second run got no answer")
    common = replace(first, answers=first.answers[: len(second.answers)], saved=())
    if finding := first_difference(common, second):
        raise ValueError(finding.got)
    return replace(common, saved=[file for file in first.saved if not _file_difference(file, second.saved)])


def _answer_difference(old: Answer, new: Answer) -> tuple[str, str] | None:
    """What differs, and what that means."""
    if new.networks and not old.networks:
        return "networks came in place of Complete", "the training now ends later"
    if old.networks and not new.networks:
        return "Complete came in place of networks", "the training now ends sooner"
    found = {role: _difference(data, new.networks.get(role, b"")) for role, data in old.networks.items()}
    if roles := [role for role, how in found.items() if how]:
        others = f"; other networks that differ: {', '.join(roles[1:])}" if roles[1:] else ""
        effect = f"the game now gets another {roles[0]} for the same buffers"
        return f"the {roles[0]} {found[roles[0]]}{others}", effect
    if old.versions and new.versions and list(old.versions) != list(new.versions):
        got = f"the versions are {list(new.versions)}, and were {list(old.versions)}"
        return got, "the trainer now gives the same networks other versions"
    return None


def _file_difference(old: SavedFile, files: Sequence[SavedFile]) -> str | None:
    found = [_difference(old.snapshot, file.snapshot) for file in files if file.identity == old.identity]
    if not found:
        names = ", ".join(file.name for file in files if file.role == old.role) or "no file"
        return f"{old.name} was not saved; for the {old.role} there is {names}"
    return f"the saved {old.name} {found[0]}" if all(found) else None


def _difference(old_bytes: bytes, new_bytes: bytes) -> str | None:
    """The first array of a snapshot that differs, as the rest of a sentence about that network."""
    if old_bytes == new_bytes:
        return None
    try:
        old, new = parse_snapshot(old_bytes), parse_snapshot(new_bytes)
    except ProtocolError as error:
        return f"cannot be compared: {error}"
    if how := structure_difference(old, new):
        return f"has another structure: {how}"
    if old.compatibility_hash != new.compatibility_hash:
        return "has another compatibility hash"
    for (path, was), (_, now) in zip(walk_arrays(old), walk_arrays(new), strict=True):
        with np.errstate(all="ignore"):
            gaps = abs(now.astype(np.float64) - was)
            is_close = np.isfinite(was) & (gaps <= TOLERANCE * np.maximum(abs(was), 1))
        differs = ~(is_close | ~(np.isfinite(was) | np.isfinite(now)))
        if differs.any():
            return f"differs first at {path}, by {gaps[differs].max():.1e}"
    return None
