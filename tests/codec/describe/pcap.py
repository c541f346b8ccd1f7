"""Writes TCP conversations as a capture file, and has tshark read it."""

import json
import struct
import subprocess
from dataclasses import dataclass, field

SYN, ACK = 0x02, 0x10
LARGEST_SEGMENT = 60_000


@dataclass
class Connection:
    engine_port: int = 50000
    trainer_port: int = 48491
    first_number: int = 1000
    sent: dict = field(default_factory=lambda: {"engine": 0, "trainer": 0})

    def open(self):
        return [self._packet("engine", SYN), self._packet("trainer", SYN | ACK), self._packet("engine", ACK)]

    def send(self, sender, data, size=LARGEST_SEGMENT):
        return [self._packet(sender, ACK, data[at : at + size]) for at in range(0, len(data), size)]

    def _packet(self, sender, flags, data=b""):
        other = "trainer" if sender == "engine" else "engine"
        ports = {"engine": self.engine_port, "trainer": self.trainer_port}
        numbers = (
            self.first_number + self.sent[sender],
            (self.first_number + self.sent[other]) * (flags != SYN),
        )
        self.sent[sender] += len(data) + bool(flags & SYN)
        tcp = struct.pack(">HHIIBBHHH", ports[sender], ports[other], *numbers, 5 << 4, flags, 65535, 0, 0)
        loopback = bytes([127, 0, 0, 1])
        return struct.pack(">BBHIBBH", 0x45, 0, 40 + len(data), 0, 64, 6, 0) + loopback * 2 + tcp + data


def write_pcap(path, packets):
    raw_ip = 101
    records = (struct.pack("<IIII", i, 0, len(p), len(p)) + p for i, p in enumerate(packets))
    path.write_bytes(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, raw_ip) + b"".join(records))


def dissect(folder, lua, packets, *options):
    """For each TCP stream, the messages that tshark shows, each as a list of (field, value)."""
    (folder / "lakit.lua").write_text(lua, encoding="utf-8")
    write_pcap(folder / "capture.pcap", packets)
    command = ["tshark", "-n", "-X", "lua_script:lakit.lua", "-r", "capture.pcap", "-T", "json", *options]
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=True)
    assert "Lua" not in result.stderr and "Lua Error" not in result.stdout, result.stderr + result.stdout
    streams = {}
    # tshark repeats a key for each message in a packet, so objects are read as lists of pairs.
    for packet in json.loads(result.stdout, object_pairs_hook=list):
        layers = dict(dict(packet)["_source"])["layers"]
        stream = int(dict(dict(layers)["tcp"])["tcp.stream"])
        streams.setdefault(stream, []).extend(list(_leaves(v)) for name, v in layers if name == "lakit")
    return streams


def _leaves(node):
    for name, value in node if isinstance(node, list) else [("text", node)]:
        if isinstance(value, list):
            yield from _leaves(value)
        else:
            yield name.removeprefix("lakit."), value
