"""Ways to spoil bytes and JSON, driven by a `Random` so that Hypothesis and atheris can share them."""

import copy
import json
from random import Random
from typing import Any

EDGE_WORDS = (0, 1, 2, 31, 32, 255, 1 << 16, 1 << 24, 2**31 - 1, 2**31, 2**32 - 1)
_EDGE_VALUES: tuple[Any, ...] = (
    *EDGE_WORDS,
    *(-1, 0.5, 1e39, 10**400, float("nan"), float("inf")),
    *(None, True, False, "", "1", "\ud800", "\0", "ß", [], {}, [[]], [None], [{}]),
)


def damage_bytes(data: bytes, random: Random) -> bytes:
    """One cut, flipped bit, overwritten word, removal, repetition or insertion."""
    at = random.randint(0, len(data))
    end = min(at + random.choice((1, 4, 64)), len(data))
    match random.randrange(7):
        case 0:
            return data[:at]
        case 1 if at < len(data):
            return data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :]
        case 2 | 3:
            # A snapshot's words are aligned, and a message's follow its signal byte.
            at += random.randrange(2) - at % 4
            return data[:at] + random.choice(EDGE_WORDS).to_bytes(4, "little") + data[at + 4 :]
        case 4:
            return data[:at] + data[end:]
        case 5:
            return data[:end] + data[at:]
    return data[:at] + random.randbytes(random.randint(1, 8)) + data[at:]


def damage_json(data: bytes, random: Random) -> bytes:
    """One value removed, replaced by an odd one, or copied from elsewhere. Bytes, if it is no JSON."""
    try:
        root = [json.loads(data)]
        places = _places(root)
        (parent, key), (other, other_key) = random.choice(places), random.choice(places)
        match random.randrange(4):
            case 0 if parent is not root:
                del parent[key]
            case 1:
                parent[key] = copy.deepcopy(other[other_key])
            case 2 if isinstance(parent, dict) and isinstance(other, dict):
                parent[other_key] = copy.deepcopy(other[other_key])
            case _:
                parent[key] = random.choice(_EDGE_VALUES)
        return json.dumps(root[0]).encode()
    except (ValueError, RecursionError):
        return damage_bytes(data, random)


def _places(root: list[Any]) -> list[tuple[Any, Any]]:
    places: list[tuple[Any, Any]] = [(root, 0)]
    for parent, key in places:  # it grows as it is walked
        node = parent[key]
        if isinstance(node, dict | list):
            places += [(node, inner) for inner in (node if isinstance(node, dict) else range(len(node)))]
    return places
