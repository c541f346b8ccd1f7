"""Recorded play as the engine stores it: an export's replay buffer, and `.record` files.

Arrays are views of the bytes that are given, so those can be a memory map of any size.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from construct import Int32sl, Struct

from lakit.codec import wire
from lakit.codec.config import Config
from lakit.codec.errors import ProtocolError
from lakit.codec.wire import Count, Experience, Field, Floats, Matrix, Same, Scalar, Scope

RECORD_MAGIC = 0x06B5FB26
RECORD_START = Int32sl.build(RECORD_MAGIC)

_STORED = ("buffer_id", "episode_count", "step_count", "starts", "lengths", "observations", "actions")
REPLAY_FILE = wire.EXPERIENCE.without(*(set(wire.EXPERIENCE.fields) - set(_STORED))).body

_COUNT = Count(limit="buffer_bytes")
RECORD_FILE = Struct("magic" / Same(RECORD_MAGIC), "version" / Same(1), "record_count" / _COUNT)
RECORD = Struct(
    "step_count" / _COUNT,
    "observation_width" / _COUNT,
    "action_width" / _COUNT,
    "observation_hash" / Scalar("u32"),
    "action_hash" / Scalar("u32"),
    "observation_rank" / Same(2),
    "observation_rows" / Same("step_count"),
    "observation_columns" / Same("observation_width"),
    "observations" / Matrix("f32", "step_count", "observation_width"),
    "action_rank" / Same(2),
    "action_rows" / Same("step_count"),
    "action_columns" / Same("action_width"),
    "actions" / Matrix("f32", "step_count", "action_width"),
)


@dataclass(frozen=True, eq=False)
class Record:
    """One episode of a `.record` file, with the compatibility hashes of the schemas that it was made for."""

    observations: Floats
    actions: Floats
    observation_hash: int = 0
    action_hash: int = 0


def parse_replay_file(data: bytes | memoryview, config: Config) -> Experience:
    reader = _Reader(data, config)
    experience = wire.EXPERIENCE.pack(reader.read(REPLAY_FILE))
    reader.finish("the config gives it fewer streams or narrower ones")
    assert isinstance(experience, Experience)
    return experience


def build_replay_file(experience: Experience, config: Config) -> Iterator[memoryview]:
    """The file as a series of buffers."""
    return _pieces(REPLAY_FILE, wire.EXPERIENCE.unpack(experience), config)


def parse_records(data: bytes | memoryview) -> Iterator[Record]:
    """The episodes of a `.record` file. At the first damaged one it raises ProtocolError."""
    if bytes(data[: len(RECORD_START)]) != RECORD_START:
        raise ProtocolError(f"it is not a .record file, which starts with 0x{RECORD_MAGIC:08X}", offset=0)
    reader = _Reader(data, None)
    count = reader.read(RECORD_FILE)["record_count"]
    for index in range(count):
        values = reader.read(RECORD, f"record {index + 1} of {count}: ")
        yield Record(
            values["observations"], values["actions"], values["observation_hash"], values["action_hash"]
        )
    reader.finish(f"its header counts {count} records")


def build_records(records: Sequence[Record]) -> Iterator[memoryview]:
    """The file as a series of buffers."""
    yield from _pieces(RECORD_FILE, {"record_count": len(records)}, None)
    for record in records:
        (steps, seen), (_, done) = record.observations.shape, record.actions.shape
        sizes = {"step_count": steps, "observation_width": seen, "action_width": done}
        yield from _pieces(RECORD, vars(record) | sizes, None)


def fields_of(layout: Struct) -> dict[str, Field]:
    members: list[Any] = layout.subcons
    return {member.name: member.subcon for member in members}


class _Reader:
    def __init__(self, data: bytes | memoryview, config: Config | None) -> None:
        self._data, self._config, self._offset = data, config, 0

    def read(self, layout: Struct, place: str = "") -> dict[str, Any]:
        values: dict[str, Any] = {}
        scope = Scope(self._config, values)
        for name, field in fields_of(layout).items():
            start, arrays = self._offset, []
            try:
                for slot in field.slots(name, scope):
                    if slot.nbytes > (left := len(self._data) - self._offset):
                        cause = "is cut short" + (", or was made for another config" if self._config else "")
                        raise ProtocolError(
                            f"the file {cause}: {slot.nbytes} bytes are due and {left} are left"
                        )
                    arrays.append(slot.view(self._data, self._offset))
                    self._offset += slot.nbytes
                values[name] = field.join(arrays, scope)
            except ProtocolError as error:
                error.path, error.offset = place + name, start
                raise
        return values

    def finish(self, reason: str) -> None:
        if left := len(self._data) - self._offset:
            raise ProtocolError(f"{left} bytes of the file are left over: {reason}", offset=self._offset)


def _pieces(layout: Struct, values: Mapping[str, Any], config: Config | None) -> Iterator[memoryview]:
    scope = Scope(config, values)
    for name, field in fields_of(layout).items():
        if isinstance(field, Same):
            value = field.value if isinstance(field.value, int) else values[field.value]
        else:
            value = values[name]
        yield from (array.reshape(-1).data for slot, array in field.split(name, value, scope) if slot.nbytes)
