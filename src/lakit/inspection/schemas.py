"""A schema's tree as a list of nodes, parents first."""

from collections.abc import Iterator
from typing import Any

from lakit.codec.schemas import observations
from lakit.codec.schemas.nodes import Node, children_of, json_key
from lakit.inspection.report import table


def schema_nodes(schema: Node) -> list[dict[str, Any]]:
    nodes = []
    pending: list[tuple[int, str | None, Node]] = [(0, None, schema)]
    while pending:
        depth, name, node = pending.pop()
        keys = [key for key in node.wire_fields() if key not in ("element", "elements")]
        later = {key: value for key, value in node.later_keys().items() if node.extra.get(key) == value}
        nodes.append(
            {
                "depth": depth,
                "name": name,
                "type": node.type_name,
                "known": not isinstance(node, observations.Unknown),
                "sizes": {size.removesuffix("_size"): getattr(node, size) for size in node.SIZES},
                "keys": {json_key(key): getattr(node, key) for key in keys} | later,
                "unknown_keys": [key for key in node.extra if key not in later],
            }
        )
        pending += reversed([(depth + 1, *child) for child in children_of(node)])
    return nodes


def schema_lines(nodes: list[dict[str, Any]]) -> Iterator[str]:
    sizes = list(nodes[0]["sizes"])
    rows: list[list[object]] = [["Element", *map(str.title, sizes), ""]]
    for node in nodes:
        label = "" if node["name"] is None else f"{node['name']}: "
        notes = [
            f"{key} {list(value) if isinstance(value, tuple) else value}"
            for key, value in node["keys"].items()
        ]
        if not node["known"]:
            notes.append("UNKNOWN TYPE, so its sizes are not checked")
        notes += [f"{key} (not read)" for key in node["unknown_keys"]]
        rows.append(["  " * node["depth"] + label + node["type"], *node["sizes"].values(), ", ".join(notes)])
    return table(rows, f"<{'>' * len(sizes)}<")
