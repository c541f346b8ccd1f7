"""The three forms a network comes in: a snapshot, a bare model, and a model inside a `.uasset`."""

import io
import re
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Literal, cast

from construct import Int32sl, Int32ul, Struct

from lakit.codec.errors import (
    DEFAULT_LIMITS,
    LimitError,
    Limits,
    ProtocolError,
    TrailingBytes,
    UnreadableModel,
)
from lakit.codec.snapshot.kinds import Child, Field, LayerKind, Size, ViewStream, schema_of
from lakit.codec.snapshot.layers import ROOT, Layer, Snapshot
from lakit.codec.text import hash_text

Bytes = bytes | bytearray | memoryview
NetworkForm = Literal["snapshot", "model", "uasset"]

SNAPSHOT_MAGIC = 0x1E9B0C80
MODEL_MAGIC = 0x0BA51C01
FORMAT_VERSION = 1

SNAPSHOT_HEADER = Struct(
    "magic" / Int32ul,
    "version" / Int32ul,
    "input_size" / Int32ul,
    "output_size" / Int32ul,
    "compatibility_hash" / Int32ul,
    "model_length" / Int32ul,
)
MODEL_HEADER = Struct("magic" / Int32ul, "version" / Int32ul)
SNAPSHOT_HEADER_SIZE = SNAPSHOT_HEADER.sizeof()
KIND = Size("the layer kind", most=2**32 - 1)
_SMALLEST_LAYER = 8
_STOCK_KINDS = {kind.value: kind for kind in LayerKind}

_SNAPSHOT_START = Int32ul.build(SNAPSHOT_MAGIC)
_MODEL_START = Int32ul.build(MODEL_MAGIC)
_PACKAGE_START = Int32ul.build(0x9E2A83C1)
_PACKAGE_VERSION_53 = 1009
_ASSET_HEAD_SIZE = 1 << 20
"""What stands before an asset's model is about 2 KB in practice."""
_INTEGER_TAG = re.compile(rb"(.{4})\0{4}(.{4})\0{8}\x04\0{4}(.{4})", re.DOTALL)
"""A name and its number; a type, its number and no parameters; a size of 4, no flags, and the value."""


def parse_snapshot(data: Bytes, limits: Limits = DEFAULT_LIMITS, added: Sequence[LayerKind] = ()) -> Snapshot:
    """Read a snapshot. Its arrays are read-only views of `data`, which therefore must not change.

    `added` are a fork's `added_layer_kinds`.
    """
    view = _bytes_of(data)
    _check_length(len(view), "snapshot", limits)
    header = _parse_header(SNAPSHOT_HEADER, view, "snapshot", SNAPSHOT_MAGIC, base=0)
    model = view[SNAPSHOT_HEADER_SIZE:]
    if header.model_length < len(model):
        problem = f"the header gives a model of {header.model_length} bytes, but {len(model)} follow it"
        raise ProtocolError(problem, path="model length", offset=20)
    # Reading the layers first lets the error for a short file name the layer in which it ends.
    root = _parse_root(model, limits, added, base=SNAPSHOT_HEADER_SIZE)
    for name, offset, declared, actual in (
        ("model length", 20, header.model_length, len(model)),
        ("input size", 8, header.input_size, root.input_size),
        ("output size", 12, header.output_size, root.output_size),
    ):
        if declared != actual:
            problem = f"the header's {name} is {declared}, but the model's is {actual}"
            raise ProtocolError(problem, path=name, offset=offset)
    return Snapshot.of(root, header.compatibility_hash)


def parse_model(data: Bytes, limits: Limits = DEFAULT_LIMITS, added: Sequence[LayerKind] = ()) -> Snapshot:
    """Read a model that has no snapshot header. The sizes are the root layer's and the hash is 0."""
    view = _bytes_of(data)
    _check_length(len(view), "model", limits)
    return Snapshot.of(_parse_root(view, limits, added, base=0))


def build_snapshot(snapshot: Snapshot) -> bytes:
    """The snapshot's bytes. The header's sizes are written as they are given."""
    stream = io.BytesIO()
    MODEL_HEADER.build_stream({"magic": MODEL_MAGIC, "version": FORMAT_VERSION}, stream)
    _write_tree(snapshot.root, stream)
    rest = {"magic": SNAPSHOT_MAGIC, "version": FORMAT_VERSION, "model_length": stream.tell()}
    return SNAPSHOT_HEADER.build(vars(snapshot) | rest) + stream.getbuffer()


def network_form(data: Bytes) -> NetworkForm | None:
    """Which form the bytes seem to have, or None if they hold no network of their own."""
    view = _bytes_of(data)
    if view[:4] == _SNAPSHOT_START:
        return "snapshot"
    if view[:4] == _MODEL_START:
        return "model"
    if view[:4] == _PACKAGE_START:
        return "uasset"
    start = _find_model(view)
    if start is None or start < Int32sl.sizeof():
        return None
    if start == SNAPSHOT_HEADER_SIZE and view[4:8] == Int32ul.build(FORMAT_VERSION):
        return "snapshot"  # with a damaged magic number, which the reader will name
    # An asset stores the bare model, so a snapshot header here means captured traffic or the like.
    wrapped = start >= SNAPSHOT_HEADER_SIZE and view[start - SNAPSHOT_HEADER_SIZE :][:4] == _SNAPSHOT_START
    return None if wrapped else "uasset"


def read_network(data: Bytes, limits: Limits = DEFAULT_LIMITS, added: Sequence[LayerKind] = ()) -> Snapshot:
    """Read a snapshot, a bare model or a `.uasset`. A bare model has no hash, and gets 0."""
    form = network_form(data)
    if form is None:
        raise ProtocolError("this is not a snapshot, a model or a .uasset that holds one", offset=0)
    parse = {"snapshot": parse_snapshot, "model": parse_model, "uasset": _parse_asset}[form]
    return parse(data, limits, added)


def _parse_asset(data: Bytes, limits: Limits, added: Sequence[LayerKind]) -> Snapshot:
    view = _bytes_of(data)
    start = _find_model(view)
    if start is None:
        raise ProtocolError(_why_no_model(view))
    length = Int32sl.parse(view[start - 4 : start])
    _check_length(length, "model", limits)
    if not 0 <= length <= len(view) - start:
        problem = f"the .uasset gives a model of {length} bytes, but {len(view) - start} follow"
        raise ProtocolError(problem, path="model length", offset=start - 4)
    # Copied, because an asset puts the model at any offset and numpy is slow on unaligned floats.
    root = _parse_root(memoryview(bytes(view[start : start + length])), limits, added, base=start)
    return Snapshot.of(root, _asset_hash(bytes(view[max(start - _ASSET_HEAD_SIZE, 0) : start])))


def _why_no_model(asset: memoryview) -> str:
    head = bytes(asset[:_ASSET_HEAD_SIZE])
    if b"\0LearningAgentsNeuralNetwork\0" in head and 0 < Int32sl.parse(head[16:20]) <= _PACKAGE_VERSION_53:
        return "this is a network of engine 5.3 or earlier, whose format lakit does not read"
    return "the .uasset holds no model: save the network asset after it has been set up"


def _asset_hash(head: bytes) -> int:
    """The tagged property CompatibilityHash, or 0 without the package's table of names, as in a `.uexp`.

    A tag gives its name and its type as places in that table, which is sorted. The distance between the two
    identifies the tag, and spares us the package's header, whose layout changes with the release.
    """
    at, distance = head.find(b"\x12\0\0\0CompatibilityHash\0"), 0
    while 0 <= at < len(head) - 4 and not head.startswith(b"IntProperty\0", at + 4):
        length = Int32sl.parse(head[at : at + 4])
        at += 8 + max(length, -2 * length)  # a length, the text (UTF-16 if negative), and two short hashes
        distance += 1
    for name, kind, value in _INTEGER_TAG.findall(head, at) if distance else ():
        if Int32ul.parse(kind) - Int32ul.parse(name) == distance:
            return int(Int32ul.parse(value))
    return 0


def _parse_root(model: memoryview, limits: Limits, added: Sequence[LayerKind], base: int) -> Layer:
    _parse_header(MODEL_HEADER, model, "model", MODEL_MAGIC, base)
    stream = ViewStream(model, base)
    stream.read(MODEL_HEADER.sizeof())
    root = _read_tree(stream, _STOCK_KINDS | {kind.value: kind for kind in added}, limits.nesting)
    if left := stream.remaining:
        problem = f"{left} bytes are left over after the last layer"
        raise TrailingBytes(problem, path=ROOT, offset=base + stream.tell())
    return root


def _parse_header(layout: Any, view: memoryview, what: str, magic: int, base: int) -> Any:
    def refusal(problem: str, offset: int) -> ProtocolError:
        return ProtocolError(problem, path=f"{what} header", offset=base + offset)

    if len(view) < (size := layout.sizeof()):
        problem = f"the {what} is cut short: its header needs {size} bytes and there are {len(view)}"
        raise refusal(problem, len(view))
    header = layout.parse(view[:size])
    if header.magic != magic:
        raise refusal(f"the {what}'s magic number is {hash_text(header.magic)}, not {hash_text(magic)}", 0)
    if header.version != FORMAT_VERSION:
        raise refusal(f"the {what}'s format version is {header.version}, not {FORMAT_VERSION}", 4)
    return header


def _check_length(length: int, what: str, limits: Limits) -> None:
    if length > limits.snapshot_bytes:
        raise LimitError(f"the {what} has {length} bytes, and the limit is {limits.snapshot_bytes}")


def _find_model(view: memoryview) -> int | None:
    found = re.search(re.escape(_MODEL_START), view)  # unlike bytes.find, it searches a view in place
    return found.start() if found else None


def _bytes_of(data: Bytes) -> memoryview:
    view = memoryview(data)
    return view.cast("B") if view.nbytes else memoryview(b"")


def _read_tree(stream: ViewStream, kinds: Mapping[int, LayerKind], nesting: int) -> Layer:
    """A layer with all that is inside it. The stack is explicit, so that only `nesting` bounds the depth."""
    labels, readers = [ROOT], [_read_layer(stream, kinds)]
    finished: Any = None
    while readers:
        if len(readers) - 1 > nesting:
            problem = f"the layers are nested more than {nesting} deep, which is the limit"
            raise LimitError(problem, path=".".join(labels[:3]) + "...", offset=stream.base + stream.tell())
        try:
            labels.append(readers[-1].send(finished))
            readers.append(_read_layer(stream, kinds))
            finished = None
        except StopIteration as stop:
            finished = stop.value
            del labels[-1], readers[-1]
        except ProtocolError as error:
            error.path = ".".join(labels)
            raise
    return cast(Layer, finished)


def _read_layer(stream: ViewStream, kinds: Mapping[int, LayerKind]) -> Generator[str, Layer, Layer]:
    """Yields the label of each child, and is sent that child once it has been read."""
    start = place = stream.tell() + -stream.tell() % KIND.alignment
    fields: dict[str, Any] = {}
    try:
        number = KIND._parse(stream, fields, "")
        if number not in kinds:
            raise UnreadableModel(f"unknown layer kind {number}: the kinds are 1 to {max(LayerKind).value}")
        kind = kinds[number]
        for entry in schema_of(kind).fields:
            place = stream.tell()
            if not isinstance(entry, Child):
                fields[entry.name] = entry._parse(stream, fields, "")
            elif entry.count is None:
                fields[entry.name] = yield entry.name
            else:
                count = entry.count(fields)
                if count * _SMALLEST_LAYER > stream.remaining:
                    raise UnreadableModel(
                        f"the model is cut short: {count} {entry.name} cannot fit in the "
                        f"{stream.remaining} bytes that are left"
                    )
                fields[entry.name] = []
                for index in range(count):
                    fields[entry.name].append((yield entry.label(index)))
        place = start
        return Layer(kind, fields)
    except UnreadableModel as error:
        error.offset = stream.base + place
        raise
    except (ProtocolError, ValueError) as error:
        raise ProtocolError(str(error), offset=stream.base + place) from None


def _write_tree(root: Layer, stream: Any) -> None:
    pending: list[tuple[Field | Child, Any]] = [(Child(ROOT), root)]
    while pending:
        entry, value = pending.pop()
        if isinstance(entry, Field):
            entry._build(value, stream, None, "")
            continue
        KIND._build(value.kind.value, stream, None, "")
        for inner in reversed(value.schema.fields):
            items = inner.layers_in(value.fields) if isinstance(inner, Child) else [value[inner.name]]
            pending += [(inner, item) for item in reversed(items)]
