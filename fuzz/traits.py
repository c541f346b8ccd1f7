"""The ways in which a conversation departs from the plainest one.

One list serves to say a conversation in words, to shrink it, and to steer around a fault that is known.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lakit.codec import Method
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import Node, children_of, json_key
from lakit.codec.text import counted, printable
from lakit.fuzz.conversation import Buffer, Conversation, Team
from lakit.fuzz.hostile import MALFORMATIONS

_PLAIN, _PLAIN_BUFFER = Conversation(), Buffer()
_PACING_WORDS = {"split": "split into pieces", "joined": "in one write"}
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
    within: str = ""
    """The key of a wider trait that this one is part of."""


def traits(conversation: Conversation) -> list[Trait]:
    return [trait for family in families(conversation) for trait in family]


def families(c: Conversation) -> list[list[Trait]]:
    """The traits, in groups that one part of a trainer deals with. A fault seldom needs two groups."""
    found = (_sizes(c), _schema(c, "observation"), _schema(c, "action"), _names(c), _settings(c), _teams(c))
    return [
        list({trait.key: trait for trait in family}.values())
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
    nodes = [schema]
    for node in nodes:  # it grows as it is walked
        nodes += [child for _, child in children_of(node)]
    return nodes


def _reset(name: str, words: str, requirement: str = "", key: str = "") -> Trait:
    """A trait that is removed by giving the field `name` its plain value."""
    return Trait(key or name, words, lambda c: replace(c, **{name: getattr(_PLAIN, name)}), requirement)


def _sizes(c: Conversation) -> Iterator[Trait]:
    if c.memory == 0:
        yield _reset("memory", "memory width 0", "EXP-NO-MEMORY", "no memory")
    elif c.memory != _PLAIN.memory:
        yield _reset("memory", f"memory width {c.memory}")
    for name, words in (
        ("hidden_size", "hidden width {}"),
        ("hidden_layers", "{} hidden layers"),
        ("activation", "{} activations"),
    ):
        if getattr(c, name) != getattr(_PLAIN, name):
            yield _reset(name, words.format(getattr(c, name)))
    if c.gru:
        yield _reset("gru", "a GRU in the policy", "CONFIG-NEWER")
    if c.extra_streams:
        yield _reset("extra_streams", f"more streams, of widths {list(c.extra_streams)}", "CONFIG-STREAMS")


def _schema(c: Conversation, side: str) -> Iterator[Trait]:
    schema = getattr(c, side)
    if schema == getattr(_PLAIN, side):
        return
    if not schema.vector_size:
        yield _reset(side, f"{side} width 0", "CONFIG-STREAMS", f"no {side}")
        return
    nodes = nodes_of(schema)
    kinds = {
        node.type_name: "CONFIG-NEWER" if isinstance(node, observations.Unconfirmed) else "CONFIG-SCHEMAS"
        for node in nodes
        if node.type_name != "Continuous"
    }
    yield _reset(side, f"the {side} {_schema_in_words(schema)}", "CONFIG-SCHEMAS" if "And" in kinds else "")
    # Each type is a trait of its own, so that a fault with one type is recognised in any schema.
    for kind in sorted(kinds.keys() - {"And"}):
        yield Trait(f"{side} with {kind}", "", partial(_without_type, side, kind), kinds[kind], side)
    if not all(name.isascii() for node in nodes for name in _names_in(node)):
        yield Trait(
            f"non-ASCII {side} name",
            f"a non-ASCII name in the {side}",
            lambda c: replace(c, **{side: _renamed(getattr(c, side))}),
            "CONFIG-TEXT",
            side,
        )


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


def _names(c: Conversation) -> Iterator[Trait]:
    def distinct(c: Conversation) -> Conversation:
        return replace(c, names=tuple(f"{n}{i}" if n in c.names[:i] else n for i, n in enumerate(c.names)))

    def in_ascii(c: Conversation) -> Conversation:
        return replace(c, names=tuple(n if n.isascii() else f"Asset{c.names.index(n)}" for n in c.names))

    if len(set(c.names)) < len(c.names):
        yield Trait("repeated name", "a repeated network name", distinct, "CONFIG-IDS", "names")
    if not "".join(c.names).isascii():
        yield Trait("non-ASCII name", "a non-ASCII network name", in_ascii, "CONFIG-TEXT", "names")
    if c.names and c.names != c.role_names:
        yield _reset("names", "networks named " + " ".join(f'"{name}"' for name in c.names))
    if c.folder != _PLAIN.folder:
        kind = "" if c.folder.isascii() else "non-ASCII "
        yield _reset("folder", f'the {kind}project folder "{c.folder}"', "", f"{kind}folder")


def _settings(c: Conversation) -> Iterator[Trait]:
    def without(name: str) -> Callable[[Conversation], Conversation]:
        return lambda c: replace(c, settings={k: v for k, v in c.settings.items() if k != name})

    for name, value in c.settings.items():
        yield Trait(f"{name}={value}", f"{name}={value}", without(name), "CONFIG-SETTINGS")


def _teams(c: Conversation) -> Iterator[Trait]:
    """Every key ends in TEAM."""

    def dropping(shared: bool) -> Callable[[Conversation], Conversation]:
        return lambda c: replace(c, teams=tuple(team for team in c.teams if team.shared != shared))

    def plain(name: str) -> Callable[[Conversation], Conversation]:
        return lambda c: replace(c, teams=tuple(replace(t, **{name: getattr(Team, name)}) for t in c.teams))

    for team in c.teams:
        place = "the same communicator" if team.shared else "a connection of its own"
        requirement = "TEAM-SHARED" if team.shared else "TEAM-APART"
        yield Trait(team_key(team), f"another team on {place}", dropping(team.shared), requirement)
        for name, words in (
            ("mirrored", "a team with other schemas"),
            ("begins", "a team that begins late"),
            ("pace", "a team with a pace of its own"),
        ):
            if getattr(team, name) != getattr(Team, name):
                yield Trait(f"{name} {TEAM}", words, plain(name), within=team_key(team))
    if len(c.teams) > 1:
        yield Trait(THIRD_TEAM, f"{len(c.teams) + 1} teams", lambda c: replace(c, teams=c.teams[:1]))


def team_key(team: Team) -> str:
    return f"{'shared' if team.shared else 'separate'} {TEAM}"


def _delivery(c: Conversation) -> Iterator[Trait]:
    if c.opening != _PLAIN.opening:
        words = f"the config and networks {_PACING_WORDS[c.opening]}"
        yield _reset("opening", words, "SOCK-SPLIT", f"{c.opening} opening")
    if c.crlf:
        yield _reset("crlf", "Windows line ends", "CONFIG-TEXT")
    if not c.logging:
        yield _reset("logging", "logging off", "LAUNCH-ARGUMENTS")
    if c.unknown_keys:
        yield _reset("unknown_keys", "unknown keys in the config", "CONFIG-UNKNOWN")
    if c.stop:
        yield _reset("stop", f"Stop while the game is {c.stop}", "", f"stop {c.stop}")
    if c.malformed:
        yield _reset("malformed", MALFORMATIONS[c.malformed].words, "", f"malformed {c.malformed}")


def _buffers(c: Conversation) -> Iterator[Trait]:
    def reset(name: str, value: str, words: str, requirement: str = "") -> Trait:
        usual = {name: getattr(_PLAIN_BUFFER, name)}

        def remove(c: Conversation) -> Conversation:
            changed = (replace(b, **usual) if getattr(b, name) == value else b for b in c.buffers)
            return replace(c, buffers=tuple(changed))

        return Trait(f"{value} {name}", words, remove, requirement)

    def drop(
        key: str, words: str, requirement: str, has: Callable[[tuple[int, ...]], bool]
    ) -> Iterator[Trait]:
        def remove(c: Conversation) -> Conversation | None:
            kept = tuple(buffer for buffer in c.buffers if not has(buffer.lengths))
            return replace(c, buffers=kept) if kept else None

        if any(has(buffer.lengths) for buffer in c.buffers):
            yield Trait(key, words, remove, requirement)

    for b in c.buffers:
        if b.pacing != _PLAIN_BUFFER.pacing:
            yield reset("pacing", b.pacing, f"a buffer {_PACING_WORDS[b.pacing]}", "SOCK-SPLIT")
        if b.rewards != _PLAIN_BUFFER.rewards:
            yield reset("rewards", b.rewards, f"rewards that are all {b.rewards}")
        if b.endings != _PLAIN_BUFFER.endings:
            yield reset("endings", b.endings, f"episodes that are all {b.endings}")
        if b.non_finite:
            words = f"a NaN in the {b.non_finite.replace('_', ' ')}"
            yield reset("non_finite", b.non_finite, words, "EXP-NON-FINITE")
    what, window = "buffer" if c.method is Method.PPO else "recording", c.window
    short = f"a {what} with no more steps than the window of {window}"
    yield from drop("empty", "", "EXP-EMPTY", lambda lengths: not lengths)
    yield from drop("short", short, "EXP-SHORT", lambda lengths: 0 < sum(lengths) <= window)
    yield from drop("one step", "a 1-step episode", "EXP-COUNTS", lambda lengths: 1 in lengths)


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
