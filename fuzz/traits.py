"""The ways in which a conversation departs from the plainest one.

One list serves to say a conversation in words, to shrink it, and to steer around a fault that is known.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lakit.codec import Method
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import Node, children_of, json_key, walk_nodes
from lakit.codec.text import counted, printable
from lakit.fuzz.conversation import Buffer, Conversation, Team
from lakit.fuzz.hostile import MALFORMATIONS

_PLAIN = Conversation()
_PACING_WORDS = {"split": "split into pieces", "joined": "in one write"}
_IN_A_BUFFER = {
    "pacing": ("a buffer {}", "SOCK-SPLIT"),
    "rewards": ("rewards that are all {}", ""),
    "endings": ("episodes that are all {}", ""),
    "non_finite": ("a NaN in the {}", "EXP-NON-FINITE"),
}
_MOST_LISTED = 6
TEAM, THIRD_TEAM = "team", "third team"
LENGTH_TRAITS = {"empty", "short", "one step"}
"""The keys of the traits that depend on episode lengths. Removing one takes whole buffers away."""


@dataclass(frozen=True)
class Trait:
    key: str
    words: str
    remove: Callable[[Conversation], Conversation | None]
    """Gives the conversation without this trait, or None if nothing would be left of it."""
    requirement: str = ""
    """The requirement that obliges a trainer to cope with this trait."""


def traits(conversation: Conversation) -> list[Trait]:
    return [trait for family in families(conversation) for trait in family]


def trait_keys(conversation: Conversation) -> set[str]:
    return {trait.key for trait in traits(conversation)}


def families(c: Conversation) -> list[list[Trait]]:
    """The traits, in groups that one part of a trainer deals with. A fault seldom needs two groups."""
    found = (_sizes(c), _schema(c, "observation"), _schema(c, "action"), _names(c), _settings(c), _teams(c))
    return [
        list({trait.key: trait for trait in family if trait}.values())
        for family in (*found, [*_delivery(c), *_buffers(c)])
    ]


def in_words(conversation: Conversation) -> str:
    """Describes a conversation, as in "memory width 0, 3 episodes of 8 steps"."""
    shapes = [_episodes_in_words(buffer.lengths) for buffer in conversation.buffers]
    if len(shapes) > 1:
        same = len(set(shapes)) == 1
        listed = f"each {shapes[0]}" if same else " then ".join(shapes) if len(shapes) < 4 else ""
        shapes = [f"{len(shapes)} buffers ({listed or f'the last {shapes[-1]}'})"]
    game = ["the given game"] if conversation.real_game else []
    return printable(
        ", ".join([*game, *(trait.words for trait in traits(conversation) if trait.words), *shapes])
    )


def nodes_of(schema: Node) -> list[Node]:
    return [node for _, node in walk_nodes(schema)]


def _field(c: Conversation, name: str, words: str, requirement: str = "", key: str = "") -> Trait | None:
    """The trait that the field `name` is, unless it has its plain value."""
    plain = getattr(_PLAIN, name)
    if getattr(c, name) == plain:
        return None
    return Trait(key or name, words, lambda c: replace(c, **{name: plain}), requirement)


def _sizes(c: Conversation) -> Iterator[Trait | None]:
    requirement, key = ("", "") if c.memory else ("EXP-NO-MEMORY", "no memory")
    yield _field(c, "memory", f"memory width {c.memory}", requirement, key)
    yield _field(c, "hidden_size", f"hidden width {c.hidden_size}")
    yield _field(c, "hidden_layers", f"{c.hidden_layers} hidden layers")
    yield _field(c, "activation", f"{c.activation} activations")
    yield _field(c, "gru", "a GRU in the policy", "CONFIG-NEWER")
    yield _field(c, "extra_streams", f"more streams, of widths {list(c.extra_streams)}", "CONFIG-STREAMS")


def _schema(c: Conversation, side: str) -> Iterator[Trait | None]:
    schema = getattr(c, side)
    if not schema.vector_size:
        yield _field(c, side, f"{side} width 0", "CONFIG-STREAMS", f"no {side}")
        return
    nodes = nodes_of(schema)
    kinds = {
        node.type_name: "CONFIG-NEWER" if isinstance(node, observations.Unconfirmed) else "CONFIG-SCHEMAS"
        for node in nodes
        if node.type_name != "Continuous"
    }
    yield _field(
        c, side, f"the {side} {_schema_in_words(schema)}", "CONFIG-SCHEMAS" if "And" in kinds else ""
    )
    # Each type is a trait of its own, so that a fault with one type is recognised in any schema.
    for kind in sorted(kinds.keys() - {"And"}):
        yield Trait(f"{side} with {kind}", "", partial(_without_type, side, kind), kinds[kind])
    if not all(name.isascii() for node in nodes for name in _names_in(node)):
        words = f"a non-ASCII name in the {side}"
        yield Trait(f"non-ASCII {side} name", words, partial(_in_ascii, side), "CONFIG-TEXT")


def _in_ascii(side: str, c: Conversation) -> Conversation:
    return replace(c, **{side: _renamed(getattr(c, side))})


def _without_type(side: str, kind: str, c: Conversation) -> Conversation:
    """A leaf of that type becomes continuous, and any other node gives way to its children."""
    family: Any = observations if side == "observation" else actions

    def rebuilt(node: Any) -> Any:
        children = {name: rebuilt(child) for name, child in children_of(node)}
        if None in children:
            if node.type_name == kind:
                return children[None]
            is_convolution = "kernel_size" in node.wire_fields()  # which needs a child of just that width
            element = children[None]
            if is_convolution and element.encoded_size != node.element.encoded_size:
                element = family.Continuous(node.element.encoded_size)
            return replace(node, element=element)
        if node.type_name == kind:
            return family.And(children) if children else family.Continuous(1)
        return replace(node, elements=children) if children else node

    schema = rebuilt(getattr(c, side))
    return replace(c, **{side: schema if schema.vector_size else getattr(_PLAIN, side)})


def _names_in(node: Node) -> list[str]:
    return [*getattr(node, "elements", ()), *getattr(node, "element_names", ())]


def _renamed(node: Any) -> Any:
    names = [f"Element{index}" for index, _ in enumerate(_names_in(node))]
    if hasattr(node, "elements"):
        return replace(node, elements=dict(zip(names, map(_renamed, node.elements.values()), strict=True)))
    if hasattr(node, "element"):
        return replace(node, element=_renamed(node.element))
    return replace(node, element_names=tuple(names)) if names else node


def _schema_in_words(node: Node) -> str:
    parts = [str(getattr(node, name)) for name in ("num", "max_num") if name in node.wire_fields()]
    sizes = [name for name in node.wire_fields() if name.endswith(("_size", "_head_num"))]
    parts += [f"{json_key(name)}={getattr(node, name)}" for name in sizes]
    parts += [f'"{name}"' for name in getattr(node, "element_names", ())]
    parts += [(f'"{name}": ' if name else "") + _schema_in_words(child) for name, child in children_of(node)]
    return f"{node.type_name}({', '.join(parts)})"


def _names(c: Conversation) -> Iterator[Trait | None]:
    def distinct(c: Conversation) -> Conversation:
        return replace(c, names=tuple(f"{n}{i}" if n in c.names[:i] else n for i, n in enumerate(c.names)))

    def in_ascii(c: Conversation) -> Conversation:
        return replace(c, names=tuple(n if n.isascii() else f"Asset{c.names.index(n)}" for n in c.names))

    if len(set(c.names)) < len(c.names):
        yield Trait("repeated name", "a repeated network name", distinct, "CONFIG-IDS")
    if not "".join(c.names).isascii():
        yield Trait("non-ASCII name", "a non-ASCII network name", in_ascii, "CONFIG-TEXT")
    if c.names != c.role_names:
        yield _field(c, "names", "networks named " + " ".join(f'"{name}"' for name in c.names))
    kind = "" if c.folder.isascii() else "non-ASCII "
    yield _field(c, "folder", f'the {kind}project folder "{c.folder}"', key=f"{kind}folder")


def _settings(c: Conversation) -> Iterator[Trait]:
    def without(name: str, c: Conversation) -> Conversation:
        return replace(c, settings={k: v for k, v in c.settings.items() if k != name})

    for name, value in c.settings.items():
        yield Trait(f"{name}={value}", f"{name}={value}", partial(without, name), "CONFIG-SETTINGS")


def _teams(c: Conversation) -> Iterator[Trait]:
    """Every key ends in TEAM."""

    def without(shared: bool, c: Conversation) -> Conversation:
        return replace(c, teams=tuple(team for team in c.teams if team.shared != shared))

    def plain(name: str, c: Conversation) -> Conversation:
        return replace(c, teams=tuple(replace(team, **{name: getattr(Team, name)}) for team in c.teams))

    for team in c.teams:
        place = "the same communicator" if team.shared else "a connection of its own"
        requirement = "TEAM-SHARED" if team.shared else "TEAM-APART"
        yield Trait(team_key(team), f"another team on {place}", partial(without, team.shared), requirement)
        for name, words in (
            ("mirrored", "a team with other schemas"),
            ("begins", "a team that begins late"),
            ("pace", "a team with a pace of its own"),
        ):
            if getattr(team, name) != getattr(Team, name):
                yield Trait(f"{name} {TEAM}", words, partial(plain, name))
    if len(c.teams) > 1:
        yield Trait(THIRD_TEAM, f"{len(c.teams) + 1} teams", lambda c: replace(c, teams=c.teams[:1]))


def team_key(team: Team) -> str:
    return f"{'shared' if team.shared else 'separate'} {TEAM}"


def _delivery(c: Conversation) -> Iterator[Trait | None]:
    words = f"the config and networks {_PACING_WORDS.get(c.opening)}"
    yield _field(c, "opening", words, "SOCK-SPLIT", f"{c.opening} opening")
    yield _field(c, "crlf", "Windows line ends", "CONFIG-TEXT")
    yield _field(c, "logging", "logging off", "LAUNCH-ARGUMENTS")
    yield _field(c, "unknown_keys", "unknown keys in the config", "CONFIG-UNKNOWN")
    yield _field(c, "stop", f"Stop while the game is {c.stop}", key=f"stop {c.stop}")
    if c.malformed:
        yield _field(c, "malformed", MALFORMATIONS[c.malformed].words, key=f"malformed {c.malformed}")


def _buffers(c: Conversation) -> Iterator[Trait]:
    def plain(name: str, value: str, c: Conversation) -> Conversation:
        usual = {name: getattr(Buffer, name)}
        return replace(
            c, buffers=tuple(replace(b, **usual) if getattr(b, name) == value else b for b in c.buffers)
        )

    def without(has: Callable[[Buffer], bool], c: Conversation) -> Conversation | None:
        kept = tuple(buffer for buffer in c.buffers if not has(buffer))
        return replace(c, buffers=kept) if kept else None

    for b in c.buffers:
        for name, (words, requirement) in _IN_A_BUFFER.items():
            if (value := getattr(b, name)) != getattr(Buffer, name):
                words = words.format(_PACING_WORDS.get(value, value.replace("_", " ")))
                yield Trait(f"{value} {name}", words, partial(plain, name, value), requirement)
    what, window = "buffer" if c.method is Method.PPO else "recording", c.window
    short = f"a {what} with no more steps than the window of {window}"
    for key, words, requirement, has in (
        ("empty", "", "EXP-EMPTY", lambda b: not b.lengths),
        ("short", short, "EXP-SHORT", lambda b: 0 < sum(b.lengths) <= window),
        ("one step", "a 1-step episode", "EXP-COUNTS", lambda b: 1 in b.lengths),
    ):
        if any(map(has, c.buffers)):
            yield Trait(key, words, partial(without, has), requirement)


def _episodes_in_words(lengths: tuple[int, ...]) -> str:
    if not lengths:
        return "no episodes"
    if len(set(lengths)) == 1:
        steps = counted(lengths[0], "step")
    elif len(lengths) <= _MOST_LISTED:
        steps = f"{'+'.join(map(str, lengths))} steps"
    else:
        steps = f"{min(lengths)} to {max(lengths)} steps"
    return f"{counted(len(lengths), 'episode')} of {steps}"
