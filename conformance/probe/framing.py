"""Why a trainer's stream lost its place, judged by where the snapshots' magic numbers turned up."""

from collections.abc import Collection
from dataclasses import dataclass

from lakit.codec import Config, Ping, TrainedNetwork, message_size
from lakit.conformance.engine.framing import framing_hint
from lakit.conformance.probe.findings import FAILS, Finding

MAGIC_SIZE = 4
_SLACK = 64
_OUT_OF_STEP = f"the stream is out of step: {FAILS}, or the editor crashes on an id"


@dataclass(frozen=True)
class DesyncedBytes:
    """The bytes from the start of a network message on."""

    config: Config
    network_id: int
    """The id that was due."""
    data: bytes
    arrivals: Collection[int]
    """The offsets at which a read began."""
    magic: bytes

    @property
    def size(self) -> int:
        return message_size(self.config, TrainedNetwork, network_id=self.network_id)

    @property
    def header_size(self) -> int:
        return self.size - self.config.networks[self.network_id].size


def shifted_header(desynced: DesyncedBytes) -> Finding | None:
    """The snapshot starts somewhere else than it should."""
    found = desynced.data.find(desynced.magic, 1, desynced.header_size + _SLACK)
    extra = found - desynced.header_size
    if found < 0 or extra == 0:
        return None
    if 0 < extra <= desynced.data[1:found].count(_ping(desynced.config)):
        return _ping_inside(desynced)
    got = f"the snapshot of network {desynced.network_id} starts {found} bytes into its message"
    if hint := framing_hint(desynced.data, desynced.config.release):
        got += f": {hint}"
    return Finding("REPLY-HEADER", f"a snapshot after {desynced.header_size} bytes", got, _OUT_OF_STEP)


def wrong_length(desynced: DesyncedBytes, error_offset: int) -> Finding | None:
    """The message seemed fine, but the byte at `error_offset`, after it, made no sense."""
    ping = _ping(desynced.config)
    if any(0 < at < desynced.size and desynced.data[at] == ping for at in desynced.arrivals):
        return _ping_inside(desynced)
    following = desynced.data.find(desynced.magic, desynced.header_size + MAGIC_SIZE) - desynced.header_size
    expected = f"{desynced.config.networks[desynced.network_id].size} bytes, its MaxByteNum"
    if 0 < following < desynced.size:
        got = (
            f"the snapshot of network {desynced.network_id} is about {desynced.size - following} bytes short"
        )
    elif (
        error_offset == desynced.size and error_offset not in desynced.arrivals and following != desynced.size
    ):
        got = (
            f"more bytes follow the snapshot of network {desynced.network_id}: it is too long, "
            "or has a Ping inside"
        )
    else:
        return None
    return Finding("REPLY-LENGTH", expected, got, _OUT_OF_STEP)


def stray_byte(byte: int, config: Config) -> Finding:
    got = f"the byte {byte} came between two messages"
    if config.release.timing.reads_on_after_failure:
        return Finding("SOCK-SIGNALS", "a signal", got, f"{FAILS}, and a set behind it crashes the editor")
    return Finding("SOCK-SIGNALS", "a signal", got, FAILS)


def _ping_inside(desynced: DesyncedBytes) -> Finding:
    got = f"a Ping came inside the message of network {desynced.network_id}"
    return Finding(
        "SOCK-PING-BETWEEN",
        "pings between messages only",
        got,
        "the editor crashes, or loads a damaged network",
    )


def _ping(config: Config) -> int:
    return config.release.layout(Ping).signal
