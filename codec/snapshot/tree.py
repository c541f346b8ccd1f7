"""The construct for a layer and everything inside it.

construct's own containers would spend five Python frames on each level. This one walks the schemas
with a stack of its own, so the only bound on depth is the stated limit.
"""

from collections.abc import Generator, Iterator
from typing import Any

from lakit.codec.errors import LimitError, ProtocolError
from lakit.codec.snapshot.fields import Child, Construct, Size, ViewStream
from lakit.codec.snapshot.kinds import LAYER_SCHEMAS, LayerKind
from lakit.codec.snapshot.layers import Layer

ROOT = "root"
KIND = Size("the layer kind", most=2**32 - 1)
_SMALLEST_LAYER = 8


class LayerTree(Construct):
    """Parses from a `ViewStream`. No layer may lie inside more than `nesting` others."""

    def __init__(self, nesting: int) -> None:
        super().__init__()
        self.nesting = nesting

    def _parse(self, stream: Any, context: Any, path: str) -> Layer:
        labels = [ROOT]
        readers = [_read_layer(stream)]
        finished: Any = None
        while readers:
            try:
                labels.append(readers[-1].send(finished))
            except StopIteration as stop:
                finished = stop.value
                labels.pop()
                readers.pop()
                continue
            except ProtocolError as error:
                error.path = ".".join(labels)
                raise
            if len(readers) > self.nesting:
                raise LimitError(
                    f"the layers are nested more than {self.nesting} deep, which is the limit",
                    path=".".join(labels[:3]) + "...",
                    offset=stream.base + stream.tell(),
                )
            readers.append(_read_layer(stream))
            finished = None
        root: Layer = finished
        return root

    def _build(self, obj: Any, stream: Any, context: Any, path: str) -> Any:
        writers = [_write_layer(obj, stream)]
        while writers:
            if (child := next(writers[-1], None)) is None:
                writers.pop()
            else:
                writers.append(_write_layer(child, stream))
        return obj


def _read_layer(stream: ViewStream) -> Generator[str, Layer, Layer]:
    """Yields the label of each child, and is sent that child once it has been read."""
    start = place = stream.tell() + -stream.tell() % KIND.alignment
    fields: dict[str, Any] = {}
    try:
        number = KIND._parse(stream, fields, "")
        if number not in LAYER_SCHEMAS:
            raise ProtocolError(f"unknown layer kind {number}: the kinds are 1 to {max(LayerKind).value}")
        kind = LayerKind(number)
        for entry in LAYER_SCHEMAS[kind].fields:
            place = stream.tell()
            if not isinstance(entry, Child):
                fields[entry.name] = entry._parse(stream, fields, "")
            elif entry.count is None:
                fields[entry.name] = yield entry.name
            else:
                count = entry.count(fields)
                if count * _SMALLEST_LAYER > stream.remaining:
                    raise ProtocolError(
                        f"the model is cut short: {count} {entry.name} cannot fit in the "
                        f"{stream.remaining} bytes that are left"
                    )
                fields[entry.name] = []
                for index in range(count):
                    fields[entry.name].append((yield entry.label(index)))
        place = start
        return Layer(kind, fields)
    except (ProtocolError, ValueError) as error:
        raise ProtocolError(str(error), offset=stream.base + place) from None


def _write_layer(layer: Layer, stream: Any) -> Iterator[Layer]:
    """Yields each child at the moment when it has to be written."""
    KIND._build(layer.kind.value, stream, None, "")
    for entry in layer.schema.fields:
        if not isinstance(entry, Child):
            entry._build(layer[entry.name], stream, None, "")
        elif entry.count:
            yield from layer[entry.name]
        else:
            yield layer[entry.name]
