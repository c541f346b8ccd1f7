"""A `.uasset`: its class, and the demonstrations in a recording asset.

An asset has a table of names, and then properties. Each property is a tag (a name, a type, a size and
flags) and a value. The layout has been checked against an asset of 5.5. What 5.7 and 5.8 add, the schemas
and the separate blobs, follows the engine's declarations and has not been seen in a file.
"""

import re
import struct
from collections.abc import Iterator, Mapping

import numpy as np

from lakit.codec import ProtocolError
from lakit.codec.stored import Record
from lakit.codec.wire import Floats

NETWORK_CLASS, RECORDING_CLASS = "LearningAgentsNeuralNetwork", "LearningAgentsRecording"

_MAGIC = struct.pack("<I", 0x9E2A83C1)
_CLASS = re.compile(rb"(.{4})(/Script/\w{1,200}\.(\w{1,200})\0)", re.DOTALL)
_TYPED_TAGS_SINCE, _SAVED_HASH_SINCE = 1012, 1016
"""Package versions: 5.3 writes 1009, 5.5 writes 1013 and 5.6 writes 1017."""
_HAS_INDEX, _HAS_GUID, _HAS_EXTENSIONS = 0x01, 0x02, 0x04


def asset_class(data: bytes) -> str | None:
    """The first whole string of the form `/Script/Module.Class` names an asset's class."""
    for match in _CLASS.finditer(data) if data.startswith(_MAGIC) else ():
        if int.from_bytes(match[1], "little") == len(match[2]):
            return match[3].decode()
    return None


class _Cursor:
    def __init__(self, data: memoryview, offset: int = 0) -> None:
        self.data, self.offset = data, offset

    def take(self, size: int) -> memoryview:
        if self.offset < 0 or not 0 <= size <= len(self.data) - self.offset:
            raise ProtocolError("the recording asset is cut short or damaged")
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def number(self) -> int:
        return int.from_bytes(self.take(4), "little", signed=True)

    def text(self) -> str:
        """A negative length counts UTF-16 units."""
        length = self.number()
        data = bytes(self.take(max(length, -2 * length)))
        return data.decode("utf-16-le" if length < 0 else "latin-1", "replace").rstrip("\0")


class RecordingAsset:
    """Its arrays are views of `data`. Every method raises ProtocolError for a damaged asset."""

    def __init__(self, data: memoryview) -> None:
        self._data, header = data, _Cursor(data, 16)
        if (version := header.number()) < _TYPED_TAGS_SINCE:
            raise ProtocolError(
                "this is a recording asset of engine 5.3 or earlier, which lakit does not read"
            )
        header.take(4)
        if version >= _SAVED_HASH_SINCE:
            header.take(20)
            self._body = header.number()
            header.take(20 * header.number())
        else:
            header.take(20 * header.number())
            self._body = header.number()
        header.text()
        _flags, count, offset = header.number(), header.number(), header.number()
        table, self._names = _Cursor(data, offset), []
        for _ in range(count):
            self._names.append(table.text())
            table.take(4)

    def records(self) -> Iterator[Record]:
        if "Records" not in self._names:  # an empty array is not stored
            return
        if (array := next(self._search("Records", "ArrayProperty"), None)) is None:
            raise ProtocolError(
                "the recording asset is cut short, damaged or cooked: its records are not in it"
            )
        cursor = _Cursor(array)
        structs = [dict(iter(lambda: self._property(cursor), None)) for _ in range(cursor.number())]
        if cursor.offset != len(array):
            raise ProtocolError("the recording asset is damaged: its records do not fill their array")
        self._add_blobs(structs)
        for members in structs:
            steps = _integer(members, "StepNum")
            yield Record(
                _rows(members, "Observation", steps),
                _rows(members, "Action", steps),
                _integer(members, "ObservationCompatibilityHash") % 2**32,
                _integer(members, "ActionCompatibilityHash") % 2**32,
            )

    def schema_texts(self) -> dict[str, str]:
        """The JSON of the observation and the action schema. Empty unless the asset has just one pair."""
        keys = "ObservationSchema", "ActionSchema"
        found = {key: {_Cursor(v).text() for v in self._search(f"{key}Json", "StrProperty")} for key in keys}
        return {key: found[key].pop() for key in keys} if all(len(t) == 1 for t in found.values()) else {}

    def _add_blobs(self, structs: list[dict[str, memoryview]]) -> None:
        """5.8 keeps each record's arrays in an object of its own. Those lie in the order of their numbers."""
        owners = sorted((s for s in structs if _integer(s, "Blob")), key=lambda s: _integer(s, "Blob"))
        for name in ("ObservationData", "ActionData") if owners else ():
            arrays = list(self._search(name, "ArrayProperty"))
            if len(arrays) != len(owners):
                raise ProtocolError(f"the asset has {len(owners)} records, but {len(arrays)} times {name}")
            for members, array in zip(owners, arrays, strict=True):
                members[name] = array

    def _search(self, name: str, kind: str) -> Iterator[memoryview]:
        """The value of each tag with this name and type, wherever it is nested."""
        if name in self._names and kind in self._names:
            start = re.compile(
                re.escape(struct.pack("<4i", self._names.index(name), 0, self._names.index(kind), 0))
            )
            cursor = _Cursor(self._data, max(self._body, 0))
            while match := start.search(self._data, cursor.offset):
                cursor.offset = match.start()
                if found := self._property(cursor):
                    yield found[1]

    def _property(self, cursor: _Cursor) -> tuple[str, memoryview] | None:
        """The next property's name and value, or None at the end of a struct."""
        index, _ = cursor.number(), cursor.number()
        if not 0 <= index < len(self._names):
            raise ProtocolError("the recording asset is damaged: a property has no name")
        if self._names[index] == "None":
            return None
        types = 1
        while types > 0:  # each type is a name and a count of further types
            cursor.take(8)
            types += cursor.number() - 1
        size, flags = cursor.number(), cursor.take(1)[0]
        if flags & _HAS_EXTENSIONS:
            raise ProtocolError("a property of this asset has extensions, which lakit does not read")
        cursor.take(4 if flags & _HAS_INDEX else 0)
        cursor.take(16 if flags & _HAS_GUID else 0)
        return self._names[index], cursor.take(size)


def _integer(members: Mapping[str, memoryview], name: str) -> int:
    """A property that has its default value is not stored."""
    return _Cursor(members[name]).number() if name in members else 0


def _rows(members: Mapping[str, memoryview], side: str, steps: int) -> Floats:
    width = _integer(members, f"{side}DimNum")
    cursor = _Cursor(members.get(f"{side}Data", memoryview(bytes(4))))
    if min(steps, width) < 0 or (count := cursor.number()) != steps * width:
        raise ProtocolError(f"a record's {side}Data does not hold its {steps} steps of {width} values")
    return np.frombuffer(cursor.take(4 * count), "<f4").reshape(steps, width)
