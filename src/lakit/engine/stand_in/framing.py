"""Recognising a trainer that speaks another release's framing."""

from lakit.codec import RELEASES, Ping, Release, Scalar, TrainedNetwork
from lakit.codec.fields import Scope
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.snapshot.files import SNAPSHOT_MAGIC

_MAGIC = SNAPSHOT_MAGIC.to_bytes(4, "little")


def guess_framing(data: bytes, release: Release) -> Release | None:
    """The stock release whose first network message these bytes begin, if they do not begin `release`'s.

    `data` is the start of what the trainer has sent; the first few dozen bytes after any pings are enough.
    """
    if _fits(data, release):
        return None
    return next((other for other in (DEFAULT_RELEASE, *RELEASES.values()) if _fits(data, other)), None)


def framing_hint(data: bytes, release: Release) -> str:
    """The guess as advice, or nothing."""
    other = guess_framing(data, release)
    return f"this looks like {other.name} framing; try --engine {other.name}" if other else ""


def _fits(data: bytes, release: Release) -> bool:
    """Whether a snapshot starts where this release has one."""
    layout = release.layout(TrainedNetwork)
    data = data.lstrip(bytes([release.layout(Ping).signal]))
    offset = 1
    for name, field in layout.fields.items():
        if not isinstance(field, Scalar):
            break
        offset += field.slots(name, Scope(None, {}))[0].nbytes
    return data.startswith(bytes([layout.signal])) and data.startswith(_MAGIC, offset)
