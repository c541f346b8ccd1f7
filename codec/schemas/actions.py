"""The types of action node, and where each child lies in its parent's three vectors.

OrExclusive({"Move": Continuous(2), "Use": DiscreteExclusive(3), "Wait": Null()})
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, cast

from lakit.codec.errors import DEFAULT_LIMITS, Limits, ProtocolError
from lakit.codec.schemas.nodes import ACTIVATIONS, OFF_WIRE, Node, parse_schema
from lakit.codec.text import quoted

_DEEPEST_ENCODING = 100


@dataclass(frozen=True, eq=False)
class ActionSchema(Node):
    """`encoded_size` values go into the decoder and `distribution_size` come out.

    An action has `vector_size` values and its modifier `modifier_size`. Losses are divided by `action_count`.
    """

    SIZES: ClassVar[tuple[str, ...]] = ("vector_size", "distribution_size", "encoded_size", "modifier_size")

    distribution_size: int = field(init=False, repr=False, metadata=OFF_WIRE)
    modifier_size: int = field(init=False, repr=False, metadata=OFF_WIRE)
    action_count: int = field(init=False, repr=False, metadata=OFF_WIRE)

    def _derive(self, children: Sequence["ActionSchema"] = (), *, copies: int = 1, choices: int = 0) -> None:
        """Each size is that of the children, plus one for each choice. A modifier starts with a flag."""
        for name in (*self.SIZES, "action_count"):
            total = copies * sum(getattr(child, name) for child in children) + choices
            self._set(**{name: total + (name == "modifier_size")})


@dataclass(frozen=True, eq=False)
class Null(ActionSchema):
    def __post_init__(self) -> None:
        self._derive()


@dataclass(frozen=True, eq=False)
class Continuous(ActionSchema):
    """`num` independent normals."""

    num: int

    def __post_init__(self) -> None:
        self._derive(choices=2 * self.num)
        self._set(vector_size=self.num, action_count=self.num)


@dataclass(frozen=True, eq=False)
class Choice(ActionSchema):
    """A discrete node or a union: it picks exactly one of `num` options, or any number of them."""

    exclusive: ClassVar[bool]

    num: int = field(init=False, repr=False, metadata=OFF_WIRE)
    priors: Sequence[float] | None = field(default=None, kw_only=True, repr=False, metadata=OFF_WIRE)
    """The probabilities that a new decoder starts from."""


@dataclass(frozen=True, eq=False)
class _Counted(Choice):
    num: int = field()

    def __post_init__(self) -> None:
        self._derive(choices=self.num)


@dataclass(frozen=True, eq=False)
class _Named(Choice):
    element_names: Sequence[str]

    def __post_init__(self) -> None:
        self._set(num=len(self.element_names))
        self._derive(choices=self.num)


@dataclass(frozen=True, eq=False)
class Union(Choice):
    """A choice whose options are children."""

    elements: Mapping[str, ActionSchema]

    def __post_init__(self) -> None:
        children = list(self.elements.values())
        self._set(num=len(children))
        self._derive(children, choices=self.num)
        if self.exclusive:
            self._set(vector_size=max((child.vector_size for child in children), default=0) + self.num)


class DiscreteExclusive(_Counted):
    exclusive = True


class DiscreteInclusive(_Counted):
    exclusive = False


class NamedDiscreteExclusive(_Named):
    exclusive = True


class NamedDiscreteInclusive(_Named):
    exclusive = False


class OrExclusive(Union):
    exclusive = True


class OrInclusive(Union):
    exclusive = False


@dataclass(frozen=True, eq=False)
class And(ActionSchema):
    """The children side by side."""

    elements: Mapping[str, ActionSchema]

    def __post_init__(self) -> None:
        self._derive(list(self.elements.values()))


@dataclass(frozen=True, eq=False)
class Array(ActionSchema):
    """`num` copies of the child."""

    num: int
    element: ActionSchema

    def __post_init__(self) -> None:
        self._derive([self.element], copies=self.num)


@dataclass(frozen=True, eq=False)
class Encoding(ActionSchema):
    """The child, behind a small network of its own."""

    encoding_size: int = field(default=128, kw_only=True)
    element: ActionSchema
    layer_num: int = field(default=1, kw_only=True, metadata=OFF_WIRE)
    activation: str = field(default="ELU", kw_only=True, metadata=OFF_WIRE)

    def __post_init__(self) -> None:
        self._derive([self.element])
        self._set(encoded_size=self.encoding_size)
        if (depth := self.extra.get("EncodingDepth", -1)) in range(_DEEPEST_ENCODING):
            self._set(layer_num=int(depth))
        if (function := self.extra.get("ActivationFunction")) in ACTIVATIONS:
            self._set(activation=function)

    def later_keys(self) -> dict[str, Any]:
        return {"EncodingDepth": self.layer_num, "ActivationFunction": self.activation}


TYPES: Mapping[str, type[ActionSchema]] = {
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
        Encoding,
    )
}


class Part(NamedTuple):
    """A child, and its columns in each of its parent's vectors."""

    name: str
    schema: ActionSchema
    distribution: slice
    action: slice
    modifier: slice


def parts(schema: ActionSchema) -> Iterator[Part]:
    """The children of an And, a union or an Encoding. Any other node has none.

    A union's own logits and values are the last `num` columns, but its masks come before the children.
    """
    if isinstance(schema, Encoding):
        children: Mapping[str, ActionSchema] = {"": schema.element}
    else:
        children = schema.elements if isinstance(schema, And | Union) else {}
    distribution, action, modifier = 0, 0, 1 + (schema.num if isinstance(schema, Union) else 0)
    for name, child in children.items():
        yield Part(
            name,
            child,
            slice(distribution, distribution + child.distribution_size),
            slice(action, action + child.vector_size),
            slice(modifier, modifier + child.modifier_size),
        )
        distribution += child.distribution_size
        action += 0 if isinstance(schema, OrExclusive) else child.vector_size
        modifier += child.modifier_size


def parse_action_schema(node: object, limits: Limits = DEFAULT_LIMITS, path: str = "Schema") -> ActionSchema:
    """Read an action schema and check its sizes. An unknown type is refused: it could not be trained."""
    return cast(ActionSchema, parse_schema(node, _kind_of, limits, path))


def _kind_of(name: str, node: dict[str, Any], path: str) -> tuple[type[ActionSchema], dict[str, Any]]:
    if name not in TYPES:
        raise ProtocolError(f"{quoted(name)} is not a type of action", path=f"{path}.Type")
    return TYPES[name], {}
