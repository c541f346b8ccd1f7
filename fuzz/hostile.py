"""What no engine sends. The trainer may refuse it, exit or carry on, but it may not hang.

Bytes that are missing can always still come, so a trainer is judged only once the game has ended its
side: with the end of the stream on a socket, and with Stop in shared memory. All damage is driven by a
`Random`, so that Hypothesis and atheris can use it on lakit's own parsers too.
"""

import contextlib
import copy
import json
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from lakit.codec import (
    ConfigMessage,
    Control,
    Experience,
    InitialNetwork,
    Message,
    Party,
    Scalar,
    Transport,
    encode,
)
from lakit.codec.regions import write_experience
from lakit.codec.stream import encode_fields
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Broken
from lakit.conformance.probe.base import Probe
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.conformance.probe.socket_probe import SocketProbe

HANG = "SEC-BOUNDS"
_BAD_NUMBERS = (-1, -(2**31), 2**31 - 1, 1 << 20)
_SIZING_KEYS = ("Networks", "ReplayBuffers", "Schemas", "NetworkGuids", "SharedMemory")
"""The keys that get damaged. Settings do not: a trainer that is told to make 10⁹ updates has not hung."""
_TIME_TO_LOOK_S = 0.5


@dataclass(frozen=True)
class Malformation:
    words: str
    send: Callable[[Any, Experience, Random], None]
    in_opening: bool = False
    needs_socket: bool = False


def malformations(transport: Transport) -> list[str]:
    return [name for name, m in MALFORMATIONS.items() if transport is Transport.SOCKET or not m.needs_socket]


def provoke(probe: Probe, name: str, experience: Experience, random: Random) -> None:
    """Send the malformed thing and end the game's side."""
    malformation = MALFORMATIONS[name]
    if malformation.in_opening:
        probe.connect()
    else:
        probe.begin()
    probe.observe(events.Malformed(malformation.words, evident=False))
    with contextlib.suppress(Broken):
        malformation.send(probe, experience, random)
    seen, probe.gives_up = probe.seen, lambda finding: finding.requirement == HANG
    with contextlib.suppress(Broken):  # an answer that makes no sense is still a sign of life
        if isinstance(probe, SharedMemoryProbe):
            probe.wait_until(lambda: seen.ending.reacted, _TIME_TO_LOOK_S)
            probe.send_stop()
        else:
            assert isinstance(probe, SocketProbe) and probe.connection
            with contextlib.suppress(OSError):
                probe.connection.shutdown(socket.SHUT_WR)
            probe.observe(events.Closed(Party.ENGINE))
        probe.wait_until(lambda: seen.ending.reacted, seen.timeout + 1)
    probe.judge.fatal = probe.judge.findings.get(HANG)


def _config_values(probe: Probe, experience: Experience, random: Random) -> None:
    def edit(document: dict[str, Any]) -> None:
        if keys := [key for key in _SIZING_KEYS if key in document]:
            key = random.choice(keys)
            document[key] = json.loads(damage_json(json.dumps(document[key]).encode(), random))

    probe.edit = edit
    probe.send_experience(experience)


def _config_text(probe: Probe, experience: Experience, random: Random) -> None:
    def spoiled(text: bytes) -> bytes:
        cut = random.randrange(len(text))
        return random.choice((b"", b"[]", text[:cut], text[:cut] + b"\xff\0" + text[cut:], b"[" * 100_000))

    if isinstance(probe, SocketProbe):
        probe.send(ConfigMessage(spoiled(probe.config_message().json)))
    elif isinstance(probe, SharedMemoryProbe):
        probe.regions, _ = probe.launch.create_regions(probe.config)
        file = random.choice(list(probe.arrays.files.values()))
        file.write_bytes(spoiled(file.read_bytes()))
        probe.observe(events.Written(Party.ENGINE, probe.config))
        probe.write(Control.ConfigSignal, 1)
    probe.send_networks()


def _snapshot(probe: Probe, experience: Experience, random: Random) -> None:
    game, snapshots = probe.game, list(probe.game.snapshots)
    index = random.randrange(len(snapshots))
    size, head = len(snapshots[index]), random.choice((24, 64, 256))  # weights can be any bits
    damaged = damage_bytes(snapshots[index][:head], random) + snapshots[index][head:]
    snapshots[index] = damaged[:size].ljust(size, b"\0")
    probe.game = replace(game, snapshots=tuple(snapshots))
    try:
        probe.send_experience(experience)
    finally:
        probe.game = game


def _opening_cut(probe: SocketProbe, experience: Experience, random: Random) -> None:
    data = _joined(probe, *_opening(probe))
    probe.write([data[: random.randrange(1, random.choice((6, len(data))))]])


def _opening_number(probe: SocketProbe, experience: Experience, random: Random) -> None:
    opening = _opening(probe)
    spoiled = random.choice((0, random.randrange(len(opening))))
    probe.write([_joined(probe, *opening[:spoiled]), _with_bad_number(probe, opening[spoiled], random)])


def _out_of_order(probe: SocketProbe, experience: Experience, random: Random) -> None:
    order = [*_opening(probe), experience]
    order.insert(random.randrange(len(order)), random.choice(order))
    probe.write([_joined(probe, *order)])


def _buffer_cut(probe: SocketProbe, experience: Experience, random: Random) -> None:
    data = _joined(probe, experience)
    probe.write([data[: random.randrange(1, len(data))]])


def _buffer_number(probe: Probe, experience: Experience, random: Random) -> None:
    if isinstance(probe, SocketProbe):
        probe.write([_with_bad_number(probe, experience, random)])
    elif isinstance(probe, SharedMemoryProbe):
        probe.await_experience_taken()
        controls = write_experience(probe.config, probe.regions, probe.arrays, experience)
        controls[random.choice(list(controls))] = random.choice(_BAD_NUMBERS)
        for control, value in {**controls, Control.ExperienceSignal: 1}.items():
            probe.controls.write(control, value)


def _episodes(probe: Probe, experience: Experience, random: Random) -> None:
    arrays = [experience.starts, experience.lengths, experience.completion_modes]
    array = random.choice([array for array in arrays if array is not None])
    if len(array):
        array[random.randrange(len(array))] = random.choice(_BAD_NUMBERS if array.itemsize == 4 else (0, 255))
    probe.send_experience(experience)


def _junk(probe: SocketProbe, experience: Experience, random: Random) -> None:
    known = {layout.signal for layout in probe.config.release.layouts if layout.sender is Party.ENGINE}
    signal = random.choice([byte for byte in (*range(10), 255) if byte not in known])
    probe.write([bytes([signal]) + random.randbytes(random.choice((0, 3, 1000)))])


def _opening(probe: SocketProbe) -> list[Message]:
    return [probe.config_message(), *(InitialNetwork(*pair) for pair in enumerate(probe.game.snapshots))]


def _joined(probe: Probe, *messages: Message) -> bytes:
    return b"".join(piece for message in messages for piece in encode(message, probe.config))


def _with_bad_number(probe: Probe, message: Message, random: Random) -> bytes:
    layout = probe.config.release.layout(type(message))
    fields = {name: bytes(data) for name, data in encode_fields(message, probe.config)}
    name = random.choice([name for name, field in layout.fields.items() if isinstance(field, Scalar)])
    fields[name] = random.choice(_BAD_NUMBERS).to_bytes(8, "little", signed=True)[: len(fields[name])]
    return b"".join(fields.values())


MALFORMATIONS: Mapping[str, Malformation] = {
    "buffer-number": Malformation("a buffer with an impossible id, count or version", _buffer_number),
    "buffer-cut": Malformation("a buffer that is cut short", _buffer_cut, needs_socket=True),
    "episodes": Malformation("episodes that do not add up", _episodes),
    "junk": Malformation("a byte that starts no message", _junk, needs_socket=True),
    "config-values": Malformation("a config with a wrong or missing value", _config_values, True),
    "config-text": Malformation("a config that is no JSON object", _config_text, True),
    "snapshot": Malformation("a damaged snapshot", _snapshot, True),
    "opening-cut": Malformation("a config or network that is cut short", _opening_cut, True, True),
    "opening-number": Malformation("an impossible config length or network id", _opening_number, True, True),
    "order": Malformation("a message out of its order", _out_of_order, True, True),
}


EDGE_WORDS = (0, 1, 2, 31, 32, 255, 1 << 16, 1 << 24, 2**31 - 1, 2**31, 2**32 - 1)
_EDGE_VALUES: tuple[Any, ...] = (
    *EDGE_WORDS,
    *(-1, 0.5, 1e39, 10**400, float("nan"), float("inf")),
    *(None, True, False, "", "1", "\ud800", "\0", "ß", [], {}, [[]], [None], [{}]),
)


def damage_bytes(data: bytes, random: Random) -> bytes:
    """One cut, flipped bit, overwritten word, removal, repetition or insertion."""
    at = random.randint(0, len(data))
    end = min(at + random.choice((1, 4, 64)), len(data))
    match random.randrange(7):
        case 0:
            return data[:at]
        case 1 if at < len(data):
            return data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :]
        case 2 | 3:
            # A snapshot's words are aligned, and a message's follow its signal byte.
            at += random.randrange(2) - at % 4
            return data[:at] + random.choice(EDGE_WORDS).to_bytes(4, "little") + data[at + 4 :]
        case 4:
            return data[:at] + data[end:]
        case 5:
            return data[:end] + data[at:]
    return data[:at] + random.randbytes(random.randint(1, 8)) + data[at:]


def damage_json(data: bytes, random: Random) -> bytes:
    """Removes one value, replaces it or copies another over it. Data that is no JSON gets `damage_bytes`."""
    try:
        root = [json.loads(data)]
        places = _places(root)
        (parent, key), (other, other_key) = random.choice(places), random.choice(places)
        match random.randrange(4):
            case 0 if parent is not root:
                del parent[key]
            case 1:
                parent[key] = copy.deepcopy(other[other_key])
            case 2 if isinstance(parent, dict) and isinstance(other, dict):
                parent[other_key] = copy.deepcopy(other[other_key])
            case _:
                parent[key] = random.choice(_EDGE_VALUES)
        return json.dumps(root[0]).encode()
    except (ValueError, RecursionError):
        return damage_bytes(data, random)


def _places(root: list[Any]) -> list[tuple[Any, Any]]:
    places: list[tuple[Any, Any]] = [(root, 0)]
    for parent, key in places:  # it grows as it is walked
        node = parent[key]
        if isinstance(node, dict | list):
            places += [(node, inner) for inner in (node if isinstance(node, dict) else range(len(node)))]
    return places
