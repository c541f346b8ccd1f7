"""Recorded play as the engine stores it: an export's replay buffer, and `.record` files.

Arrays are views of the bytes that are given, so those can be a memory map of any size.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from construct import Int32sl, Struct

from lakit.codec import wire
from lakit.codec.config import Config
from lakit.codec.errors import ProtocolError
from lakit.codec.wire import DTYPES, Count, Experience, Floats, Scalar, Scope, Slot, Tensor


class Matrix(Tensor):
    """`length` rows of `width` numbers, where both are earlier fields."""

    def __init__(self, type: str, length: str, width: str) -> None:
        super().__init__(type, length)
        self.width = width

    def slots(self, name: str, scope: Scope) -> list[Slot]:
        return [Slot(name, DTYPES[self.type], (self.rows(scope) or 0, scope[self.width]))]


class Same(Scalar):
    """A number that has to be this constant, or the same as this earlier field."""

    def __init__(self, value: int | str) -> None:
        super().__init__("i32")
        self.value = value

    def wanted(self, values: Mapping[str, Any]) -> int:
        return self.value if isinstance(self.value, int) else int(values[self.value])

    def check(self, value: int, scope: Scope) -> None:
        if value != (wanted := self.wanted(scope.values)):
            raise ProtocolError(f"found {value} where {wanted} belongs")


RECORD_MAGIC = 0x06B5FB26
RECORD_START = Int32sl.build(RECORD_MAGIC)

REPLAY_FILE = wire.EXPERIENCE.keeping("buffer_id", *wire.PLAY_FIELDS).body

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


@dataclasses.dataclass(frozen=True, eq=False)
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
    """The file's bytes, in pieces."""
    return _pieces(REPLAY_FILE, wire.EXPERIENCE.unpack(experience), config)


def parse_records(data: bytes | memoryview) -> Iterator[Record]:
    """The episodes of a `.record` file. At the first damaged one it raises ProtocolError."""
    if bytes(data[: len(RECORD_START)]) != RECORD_START:
        raise ProtocolError(f"it is not a .record file, which starts with 0x{RECORD_MAGIC:08X}", offset=0)
    reader = _Reader(data, None)
    count = reader.read(RECORD_FILE)["record_count"]
    for index in range(count):
        values = reader.read(RECORD, f"record {index + 1} of {count}: ")
        yield Record(*(values[field.name] for field in dataclasses.fields(Record)))
    reader.finish(f"its header counts {count} records")


def build_records(records: Sequence[Record]) -> Iterator[memoryview]:
    """The file's bytes, in pieces."""
    yield from _pieces(RECORD_FILE, {"record_count": len(records)}, None)
    for record in records:
        (steps, seen), (_, done) = record.observations.shape, record.actions.shape
        sizes = {"step_count": steps, "observation_width": seen, "action_width": done}
        yield from _pieces(RECORD, vars(record) | sizes, None)


class _Reader:
    def __init__(self, data: bytes | memoryview, config: Config | None) -> None:
        self._data, self._config, self._offset = data, config, 0

    def read(self, layout: Struct, place: str = "") -> dict[str, Any]:
        values: dict[str, Any] = {}
        scope = Scope(self._config, values)
        for name, field in wire.fields_of(layout).items():
            start, arrays = self._offset, []
            try:
                for slot in field.slots(name, scope):
                    if (due := slot.nbytes) > (left := len(self._data) - self._offset):
                        cause = "is cut short" + (", or was made for another config" if self._config else "")
                        raise ProtocolError(f"the file {cause}: {due} bytes are due and {left} are left")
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


def _pieces(layout: Struct, values: dict[str, Any], config: Config | None) -> Iterator[memoryview]:
    fields = wire.fields_of(layout)
    values |= {name: f.wanted(values) for name, f in fields.items() if isinstance(f, Same)}
    return (piece for _, piece in wire.field_bytes(fields, Scope(config, values)))
