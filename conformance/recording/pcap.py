"""A recording as a capture file. The packets are made up around the recorded bytes and times."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from lakit.artifacts.recording import Damage, Kind, Record, Recording
from lakit.codec import Party
from lakit.codec.words import DEFAULT_PORT
from lakit.conformance.recording.writing import without_passwords

PCAP_MAGIC = struct.pack("<I", 0xA1B2C3D4)

_RAW_IP = 101
_SEGMENT = 60_000
_FIN, _SYN, _RST, _PUSH, _ACK = 1, 2, 4, 8, 16
_WINDOW_SCALE = bytes([1, 3, 3, 14])
"""Without this TCP option, Wireshark takes any message above 64 KiB for a full window."""
_OTHER = {Party.ENGINE: Party.TRAINER, Party.TRAINER: Party.ENGINE}


def write_pcap(recording: Recording, file: BinaryIO) -> None:
    """Writes all records before any damage. The trainer gets its default port, where the dissector looks."""
    file.write(PCAP_MAGIC + struct.pack("<HHiIII", 2, 4, 0, 0, 1 << 16, _RAW_IP))
    connections: dict[int, _Connection] = {}
    stated = recording.about.get("began")
    began = stated if isinstance(stated, float) and 0 < stated < 2**32 else 0.0
    try:
        for record in without_passwords(recording.records()):
            seconds, microseconds = divmod(round((began + (record.at or 0)) * 1e6), 10**6)
            connection = connections.setdefault(record.connection, _Connection(record.connection))
            for packet in connection.packets(record):
                file.write(
                    struct.pack("<4I", seconds % 2**32, microseconds, len(packet), len(packet)) + packet
                )
    except Damage:
        pass


class _Connection:
    def __init__(self, number: int) -> None:
        self._ports = {Party.ENGINE: 50_000 + number % 15_000, Party.TRAINER: DEFAULT_PORT}
        self._sent = dict.fromkeys(Party, 0)

    def packets(self, record: Record) -> Iterator[bytes]:
        if record.kind is Kind.OPEN:
            yield self._packet(Party.ENGINE, _SYN)
            yield self._packet(Party.TRAINER, _SYN | _ACK)
            yield self._packet(Party.ENGINE, _ACK)
        elif record.kind is Kind.DATA:
            for at in range(0, len(record.data), _SEGMENT):
                yield self._packet(record.party, _PUSH | _ACK, record.data[at : at + _SEGMENT])
        elif record.kind is Kind.CLOSE:
            yield self._packet(record.party, _FIN | _ACK)
        elif record.kind in (Kind.RESET, Kind.UNREACHABLE):
            yield self._packet(record.party, _RST | _ACK)

    def _packet(self, sender: Party, flags: int, data: bytes = b"") -> bytes:
        """Checksums are left at 0, which Wireshark does not verify unless it is told to."""
        other, options = _OTHER[sender], _WINDOW_SCALE if flags & _SYN else b""
        numbers = (self._sent[sender] % 2**32, self._sent[other] % 2**32)
        self._sent[sender] += len(data) + bool(flags & (_SYN | _FIN))
        ports, length = (self._ports[sender], self._ports[other]), 20 + len(options)
        tcp = struct.pack(">HHIIBBHHH", *ports, *numbers, length << 2, flags, 0xFFFF, 0, 0) + options
        ip = struct.pack(">BBHIBBH", 0x45, 0, 20 + length + len(data), 0, 64, 6, 0) + b"\x7f\0\0\1" * 2
        return ip + tcp + data
