"""What a trainer sent, as messages, and why it stopped making sense if it did."""

from collections.abc import Iterator
from functools import cached_property

from lakit.codec import Complete, Config, Decoder, Limits, Party, ProtocolError, TrainedNetwork
from lakit.codec.snapshot import SNAPSHOT_MAGIC
from lakit.conformance.engine_check.stream import Loss, Piece
from lakit.conformance.probe import Finding, framing
from lakit.conformance.probe.findings import FAILS, wrong_id

_MAGIC = SNAPSHOT_MAGIC.to_bytes(4, "little")
_HEADER_REACH = 128


class TrainerStream:
    """The cause of a loss often shows only in the bytes after it, so those are kept for `explain`."""

    def __init__(self, limits: Limits, *, timed: bool) -> None:
        self.decoder = Decoder(Party.TRAINER, limits=limits)
        self.lost_at: int | None = None
        self.due = 0
        """The id of the next network."""
        self._timed = timed
        self._completed = False
        self._error: ProtocolError | None = None
        self._wrong_id: int | None = None
        self._recent, self._recent_offset = bytearray(), 0
        self._arrivals: list[int] = []
        self._last_network: tuple[int, int] | None = None

    def feed(self, data: bytes) -> Iterator[Piece]:
        decoder, end = self.decoder, self._recent_offset + len(self._recent)
        if self.lost_at is not None and end > self.lost_at + self._reach:
            return
        self._arrivals += [end] * self._timed
        self._recent += data
        if self.lost_at is not None:
            return
        start = decoder.message_offset
        try:
            for message in decoder.feed(data):
                self._completed |= isinstance(message, Complete)
                if isinstance(message, TrainedNetwork):
                    if not self._is_in_step(start, message.network_id):
                        return
                    assert decoder.config
                    self._last_network = (start, message.network_id)
                    self.due = (message.network_id + 1) % len(decoder.config.networks)
                yield Piece(start, decoder.offset - start, message)
                start = decoder.offset
        except ProtocolError as error:
            self.lost_at, self._error = start, error
        except MemoryError:
            self.lost_at, self._error = start, ProtocolError("there is no memory for this message")
        else:
            if "network_id" not in decoder.values or self._is_in_step(start, decoder.values["network_id"]):
                self._forget(self._last_network[0] if self._last_network else start)

    def explain(self) -> Loss:
        """Why it is lost, or else what its unfinished message lacks."""
        config, decoder = self.decoder.config, self.decoder
        start = decoder.message_offset if self.lost_at is None else self.lost_at
        finding = self._by_magic_numbers(config, start) if config and config.networks else None
        if finding is None and self._wrong_id is not None:
            finding = wrong_id(self.due, self._wrong_id)
        if finding is None and self._error and decoder.layout is None and config:
            finding = framing.stray_byte(self._recent[start - self._recent_offset], config)
        if finding is None and self._error:
            requirement = "REPLY-ORDER" if decoder.layout else "SOCK-SIGNALS"
            finding = Finding(
                requirement, "a message", self._error.problem, f"{FAILS}, or the editor crashes"
            )
        if finding is None:
            got = (
                f"the stream ends inside {decoder.position}, {decoder.offset - start} bytes into the message"
            )
            finding = Finding("REPLY-LENGTH", "a whole message", got, f"the engine times out, and {FAILS}")
        return Loss(start, finding)

    @cached_property
    def _reach(self) -> int:
        """How far past a loss the next snapshot can begin."""
        networks = self.decoder.config.networks if self.decoder.config else ()
        return max((network.size for network in networks), default=0) + _HEADER_REACH

    def _is_in_step(self, start: int, network_id: int) -> bool:
        assert self.decoder.config
        if network_id != self.due and not self._completed:
            self.lost_at, self._wrong_id = start, network_id
        elif framing.shifted_header(self._desynced(self.decoder.config, start, network_id, _HEADER_REACH)):
            self.lost_at = start
        return self.lost_at is None

    def _by_magic_numbers(self, config: Config, start: int) -> Finding | None:
        finding = None
        if self._last_network and self.lost_at is not None:
            finding = framing.wrong_length(
                self._desynced(config, *self._last_network), start - self._last_network[0]
            )
        begins_network = self._recent[start - self._recent_offset] == (
            config.release.layout(TrainedNetwork).signal
        )
        if finding is None and begins_network:
            finding = framing.shifted_header(self._desynced(config, start, self.due))
        return finding

    def _desynced(
        self, config: Config, start: int, network_id: int, reach: int | None = None
    ) -> framing.DesyncedBytes:
        at = start - self._recent_offset
        data = bytes(self._recent[at : reach and at + reach])
        arrivals = set() if reach else {arrival - start for arrival in self._arrivals}
        return framing.DesyncedBytes(config, network_id, data, arrivals, _MAGIC)

    def _forget(self, before: int) -> None:
        if before > self._recent_offset:
            del self._recent[: before - self._recent_offset]
            self._recent_offset = before
            self._arrivals = [arrival for arrival in self._arrivals if arrival >= before]
