"""How two schemas differ, element by element and by name."""

from collections.abc import Iterator

from lakit.codec.schemas.nodes import Node, child_path, children_of, element_path, json_key
from lakit.codec.text import printable, quoted


def schema_differences(old: Node, new: Node) -> Iterator[str]:
    """A sentence for each change that gives a column another meaning, such as `Target.Speed is gone`."""
    return (sentence for _, _, sentence in element_changes(old, new))


def element_changes(old: Node, new: Node, path: str = "") -> Iterator[tuple[str, str, str]]:
    """The same, each after its kind and its element's path.

    An element has moved if it has another place among those that stayed, not if others came or went.
    """
    here = printable(path) or "the root"
    if old.type_name != new.type_name:
        yield "changed", path, f"{here} is {printable(new.type_name)} where it was {printable(old.type_name)}"
        return
    before, after = _own_keys(old), _own_keys(new)
    for key in before:
        if before[key] != after[key]:
            kind = "resized" if key in ("Num", "MaxNum") else "changed"
            yield kind, path, f"{here} has {key} {quoted(after[key])} where it had {quoted(before[key])}"
    olds, news = dict(children_of(old)), dict(children_of(new))
    places = {name: place for place, name in enumerate(news)}
    stayed = [name for name in olds if name in news], [name for name in news if name in olds]
    moved = {name for name, other in zip(*stayed, strict=True) if name != other}
    for place, (name, child) in enumerate(olds.items()):
        inner = element_path(old, path, name)
        if name not in news:
            yield "removed", inner, f"{printable(inner)} is gone"
            continue
        if name in moved:
            yield "moved", inner, f"{printable(inner)} has moved from place {place} to {places[name]}"
        yield from element_changes(child, news[name], inner)
    for name in news:
        if name not in olds:
            yield "added", child_path(path, name), f"{printable(child_path(path, name))} is new"


def _own_keys(node: Node) -> dict[str, object]:
    values = {name: getattr(node, name) for name in node.wire_fields() if name not in ("element", "elements")}
    keys = {json_key(name): list(v) if name == "element_names" else v for name, v in values.items()}
    return keys | {"Normalization": node.normalization.value}
