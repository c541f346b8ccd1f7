"""The types of observation node. Defaults are those of the engine's Blueprint calls.

And({"Position": Continuous(3), "Enemies": Set(8, Continuous(2))})
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

from lakit.codec.errors import DEFAULT_LIMITS, Limits
from lakit.codec.schemas.nodes import OFF_WIRE, Node, json_key, parse_schema, read_size


@dataclass(frozen=True, eq=False)
class ObservationSchema(Node):
    """`vector_size` values go into the encoder, and `encoded_size` come out."""

    SIZES: ClassVar[tuple[str, ...]] = ("vector_size", "encoded_size")

    def __post_init__(self) -> None:
        vector_size, encoded_size = self._sizes()
        self._set(vector_size=vector_size, encoded_size=encoded_size)

    def _sizes(self) -> tuple[int, int]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Null(ObservationSchema):
    def _sizes(self) -> tuple[int, int]:
        return 0, 0


@dataclass(frozen=True, eq=False)
class _Counted(ObservationSchema):
    num: int

    def _sizes(self) -> tuple[int, int]:
        return self.num, self.num


@dataclass(frozen=True, eq=False)
class _Named(ObservationSchema):
    element_names: Sequence[str]

    @property
    def num(self) -> int:
        return len(self.element_names)

    def _sizes(self) -> tuple[int, int]:
        return self.num, self.num


class Continuous(_Counted):
    """`num` floats."""


class DiscreteExclusive(_Counted):
    """A one-hot of `num`."""


class DiscreteInclusive(_Counted):
    """`num` flags."""


class NamedDiscreteExclusive(_Named):
    """A one-hot over the names."""


class NamedDiscreteInclusive(_Named):
    """A flag for each name."""


@dataclass(frozen=True, eq=False)
class And(ObservationSchema):
    """The children side by side."""

    elements: Mapping[str, ObservationSchema]

    def _sizes(self) -> tuple[int, int]:
        children = self.elements.values()
        return sum(child.vector_size for child in children), sum(child.encoded_size for child in children)


@dataclass(frozen=True, eq=False)
class OrExclusive(ObservationSchema):
    """One child in an area that all of them share, then a one-hot that says which."""

    encoding_size: int = field(default=128, kw_only=True)
    elements: Mapping[str, ObservationSchema]

    def _sizes(self) -> tuple[int, int]:
        shared = max((child.vector_size for child in self.elements.values()), default=0)
        return shared + len(self.elements), self.encoding_size + len(self.elements)


@dataclass(frozen=True, eq=False)
class OrInclusive(ObservationSchema):
    """A slot for each child, then a flag for each."""

    attention_encoding_size: int = field(default=32, kw_only=True)
    attention_head_num: int = field(default=4, kw_only=True)
    value_encoding_size: int = field(default=32, kw_only=True)
    elements: Mapping[str, ObservationSchema]

    def _sizes(self) -> tuple[int, int]:
        slots = sum(child.vector_size for child in self.elements.values())
        count = len(self.elements)
        return slots + count, self.attention_head_num * self.value_encoding_size + count


@dataclass(frozen=True, eq=False)
class Array(ObservationSchema):
    """`num` copies of the child."""

    num: int
    element: ObservationSchema

    def _sizes(self) -> tuple[int, int]:
        return self.num * self.element.vector_size, self.num * self.element.encoded_size


@dataclass(frozen=True, eq=False)
class Set(ObservationSchema):
    """`max_num` slots that fill from the front, then a flag for each."""

    max_num: int
    attention_encoding_size: int = field(default=32, kw_only=True)
    attention_head_num: int = field(default=4, kw_only=True)
    value_encoding_size: int = field(default=32, kw_only=True)
    element: ObservationSchema

    def _sizes(self) -> tuple[int, int]:
        pooled = self.attention_head_num * self.value_encoding_size
        return self.max_num * (self.element.vector_size + 1), pooled + 1


@dataclass(frozen=True, eq=False)
class Encoding(ObservationSchema):
    """The child, passed through a small network of its own."""

    encoding_size: int = field(default=128, kw_only=True)
    element: ObservationSchema
    layer_num: int = field(default=1, kw_only=True, metadata=OFF_WIRE)
    activation: str = field(default="ELU", kw_only=True, metadata=OFF_WIRE)

    def _sizes(self) -> tuple[int, int]:
        return self.element.vector_size, self.encoding_size


@dataclass(frozen=True, eq=False)
class Unconfirmed(ObservationSchema):
    """A type that no real game's file has shown yet, so the sizes that a game declares are believed."""

    declared_sizes: tuple[int, int] | None = field(default=None, kw_only=True, metadata=OFF_WIRE)

    def __post_init__(self) -> None:
        vector_size, encoded_size = self.declared_sizes or self._sizes()
        self._set(vector_size=vector_size, encoded_size=encoded_size)


@dataclass(frozen=True, eq=False)
class Conv1d(Unconfirmed):
    """From 5.7: a convolution over the encoded child."""

    input_length: int
    in_channels: int
    out_channels: int
    kernel_size: int
    padding: int = field(default=0, kw_only=True)
    padding_mode: int | str = field(default=0, kw_only=True)
    element: ObservationSchema

    def _sizes(self) -> tuple[int, int]:
        length = self.input_length + 2 * self.padding - self.kernel_size + 1
        return self.element.vector_size, self.out_channels * length


@dataclass(frozen=True, eq=False)
class Conv2d(Unconfirmed):
    """From 5.7: a convolution over the encoded child."""

    input_height: int
    input_width: int
    in_channels: int
    out_channels: int
    kernel_size: int
    stride: int = field(default=1, kw_only=True)
    padding: int = field(default=0, kw_only=True)
    padding_mode: int | str = field(default=0, kw_only=True)
    element: ObservationSchema

    def _sizes(self) -> tuple[int, int]:
        height, width = (
            (side + 2 * self.padding - self.kernel_size) // self.stride + 1
            for side in (self.input_height, self.input_width)
        )
        return self.element.vector_size, self.out_channels * height * width


@dataclass(frozen=True, eq=False)
class Sparse(Unconfirmed, _Counted):
    """From 5.8: `num` floats, which are 0 where the game set none."""


@dataclass(frozen=True, eq=False)
class NamedSparse(Unconfirmed, _Named):
    """From 5.8: a float for each name, which is 0 where the game set none."""


@dataclass(frozen=True, eq=False)
class Unknown(Unconfirmed):
    """A node that lakit cannot look into. It needs `declared_sizes`; its other keys are in `extra`."""

    name: str = field(metadata=OFF_WIRE)

    @property
    def type_name(self) -> str:
        return self.name


TYPES: Mapping[str, type[ObservationSchema]] = {
    kind.__name__: kind
    for kind in (
        Null,
        Continuous,
        DiscreteExclusive,
        DiscreteInclusive,
        NamedDiscreteExclusive,
        NamedDiscreteInclusive,
        And,
        OrExclusive,
        OrInclusive,
        Array,
        Set,
        Encoding,
        Conv1d,
        Conv2d,
        Sparse,
        NamedSparse,
    )
}


def parse_observation_schema(
    node: object, limits: Limits = DEFAULT_LIMITS, path: str = "Schema"
) -> ObservationSchema:
    """Read an observation schema and check its sizes. A node of an unknown type becomes `Unknown`."""
    return cast(ObservationSchema, parse_schema(node, _kind_of, limits, path))


def _kind_of(name: str, node: dict[str, Any], path: str) -> tuple[type[ObservationSchema], dict[str, Any]]:
    kind = TYPES.get(name, Unknown)
    if not issubclass(kind, Unconfirmed):
        return kind, {}
    sizes = read_size(node, "VectorSize", path), read_size(node, "EncodedSize", path)
    # No file with these types has been seen, so one with other keys is no fault of the game's.
    if kind is Unknown or any(json_key(key) not in node for key in kind.wire_fields()):
        return Unknown, {"declared_sizes": sizes, "name": name}
    return kind, {"declared_sizes": sizes}
