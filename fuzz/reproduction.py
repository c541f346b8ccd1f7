"""The file that reproduces a failure: a conversation as JSON. docs/authors/fuzzing.md describes it."""

import base64
import hashlib
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lakit.artifacts.source import fork_of
from lakit.codec import (
    RELEASES,
    Method,
    ProtocolError,
    Release,
    Transport,
    parse_action_schema,
    parse_config,
    parse_observation_schema,
    parse_snapshot,
)
from lakit.codec.config_json import config_document
from lakit.codec.keys import expect, member
from lakit.codec.schemas.nodes import ACTIVATIONS, schema_to_json
from lakit.codec.text import quoted
from lakit.engine.game import Game, GameError, build_game
from lakit.files import read_file, write_file
from lakit.fuzz.conversation import (
    ENDINGS,
    MOST_STEPS,
    PACINGS,
    REWARDS,
    SPOILABLE,
    STOPS,
    Buffer,
    Conversation,
    Team,
)
from lakit.fuzz.hostile import MALFORMATIONS, malformations
from lakit.fuzz.search import Failure
from lakit.fuzz.traits import nodes_of

FORMAT = 1
_LARGEST_FILE = 64 << 20
_LARGEST_NETWORKS = 32 << 20

_CHOICES: dict[str, Collection[str]] = {
    "transport": list(Transport),
    "method": list(Method),
    "activation": ACTIVATIONS,
    "opening": PACINGS,
    "pacing": PACINGS,
    "rewards": REWARDS,
    "endings": ENDINGS,
    "non_finite": ("", *SPOILABLE),
    "stop": STOPS,
    "malformed": ("", *MALFORMATIONS),
}
_WIDEST, _MOST_TEAMS = 2048, 16
_RANGES = {
    "memory": (0, _WIDEST),
    "hidden_size": (1, _WIDEST),
    "hidden_layers": (0, 16),
    "extra_streams": (0, _WIDEST),
    "max_episodes": (1, MOST_STEPS),
    "max_steps": (1, MOST_STEPS),
    "lengths": (1, MOST_STEPS),
    "begins": (0, MOST_STEPS),
    "pace": (0, 16),
    "seed": (0, 2**32 - 1),
}


def save_reproduction(failure: Failure, folder: Path) -> Path:
    data = build_reproduction(failure)
    path = folder / f"{failure.requirement.lower()}-{hashlib.sha256(data).hexdigest()[:8]}.json"
    write_file(path, data)
    return path


def read_reproduction(path: Path, release: Release | None) -> Conversation:
    try:
        return parse_reproduction(read_file(path, _LARGEST_FILE), release)
    except ProtocolError as error:
        raise ProtocolError(f"cannot replay {path}: {error}") from None


def holds_whole(game: Game) -> bool:
    """Whether a reproduction file holds this whole game. It leaves out huge networks of the user's own."""
    return not _has_own_networks(game) or sum(map(len, game.snapshots)) <= _LARGEST_NETWORKS


def _has_own_networks(game: Game) -> bool:
    return game.origin is not None and game.origin.has_own_networks


def build_reproduction(failure: Failure) -> bytes:
    c = failure.conversation
    values = {name: value for name, value in vars(c).items() if name not in ("release", "real_game", "teams")}
    values.update(
        observation=schema_to_json(c.observation),
        action=schema_to_json(c.action),
        buffers=[vars(buffer) for buffer in c.buffers],
    )
    if c.teams:
        values["teams"] = [vars(team) for team in c.teams]
    if game := c.real_game:
        kept = game.snapshots if _has_own_networks(game) and holds_whole(game) else ()
        networks = [base64.b64encode(snapshot).decode() for snapshot in kept]
        values["real_game"] = {"config": config_document(game.config), "networks": networks}
    document = {
        "format": FORMAT,
        "engine": c.release.name,
        "requirement": failure.requirement,
        "message": str(failure.finding),
        "words": failure.words,
        "conversation": values,
    }
    return json.dumps(document, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def parse_reproduction(data: bytes, release: Release | None = None) -> Conversation:
    """`release` replaces the file's. A fork has to be given so, since a file never makes lakit import code.

    Raises ProtocolError.
    """
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise ProtocolError("it is not JSON, so it is no reproduction") from None
    if not isinstance(document, dict) or "conversation" not in document:
        raise ProtocolError("it holds no conversation, so it is no reproduction")
    if (version := member(document, "format", int)) != FORMAT:
        raise ProtocolError(f"it has format {version}, and this lakit reads format {FORMAT}")
    if release is None and (release := RELEASES.get(name := member(document, "engine", str))) is None:
        raise ProtocolError(f"it is for the fork {quoted(name)}; name that with --engine module:NAME")
    node = member(document, "conversation", dict)
    game = _game(node.pop("real_game"), release) if "real_game" in node else None
    conversation = Conversation(
        **_read(Conversation(), node, "conversation"), release=release, real_game=game
    )
    check_conversation(conversation)
    return conversation


def _game(node: object, release: Release) -> Game:
    path = "conversation.real_game"
    parts = expect(node, dict, path)
    config = parse_config(json.dumps(member(parts, "config", dict, path)).encode(), release=fork_of(release))
    try:
        texts = member(parts, "networks", list, path)
        networks = [
            parse_snapshot(base64.b64decode(expect(text, str, path), validate=True)) for text in texts
        ]
        return build_game(config, dict(zip(config.roles, networks, strict=False))).as_release(release)
    except (ValueError, GameError) as error:
        raise ProtocolError(str(error), path=path) from None


def _read(plain: Any, node: dict[str, Any], path: str) -> dict[str, Any]:
    """The fields of the dataclass `plain` that `node` gives. A key that is left out keeps its plain value."""
    values: dict[str, Any] = {}
    for name, value in node.items():
        place = f"{path}.{name}"
        if name == "release" or name not in vars(plain):
            raise ProtocolError(f"the key {quoted(name)} is unknown", path=path)
        if name in ("observation", "action"):
            parse = parse_observation_schema if name == "observation" else parse_action_schema
            values[name] = parse(value, path=place)
        elif isinstance(getattr(plain, name), tuple):
            items = enumerate(expect(value, list, place))
            values[name] = tuple(_item(name, item, f"{place}[{index}]") for index, item in items)
        else:
            values[name] = _value(name, value, type(getattr(plain, name)), place)
    return values


def _item(name: str, item: object, path: str) -> Any:
    if kind := {"buffers": Buffer, "teams": Team}.get(name):
        return kind(**_read(kind(), expect(item, dict, path), path))
    return _value(name, item, str if name == "names" else int, path)


def _value(name: str, value: Any, kind: type, path: str) -> Any:
    if name in _RANGES:
        least, most = _RANGES[name]
        if type(value) is not int or not least <= value <= most:
            raise ProtocolError(f"{quoted(value)} is not a whole number from {least} to {most}", path=path)
        return value
    if name in _CHOICES:
        if expect(value, str, path) not in _CHOICES[name]:
            known = ", ".join(f'"{choice}"' for choice in _CHOICES[name])
            raise ProtocolError(f"{quoted(value)} is not one of {known}", path=path)
        return kind(value)
    return expect(value, kind, path)


def check_conversation(c: Conversation) -> None:
    nodes = nodes_of(c.observation) + nodes_of(c.action)
    sizes = [getattr(node, name) for node in nodes for name in (*node.SIZES, *node.wire_fields())]
    for wrong, problem in (
        (not re.fullmatch(r"\w[\w -]{0,63}", c.folder), "the folder is not a plain name"),
        (c.real_game and c.real_game.config.method is not c.method, "its game has another method"),
        (len(c.names) not in (0, len(c.role_names)), f"it needs no names or {len(c.role_names)}"),
        (not c.buffers or not c.fills_its_buffers, "each buffer has to reach a limit, and pass neither"),
        (c.teams and c.method is not Method.PPO, "only PPO has teams"),
        (len(c.teams) > _MOST_TEAMS, f"it has more than {_MOST_TEAMS} further teams"),
        (not all(team.pace for team in c.teams), "a team's pace is empty"),
        (
            c.transport is not Transport.SOCKET and not all(team.shared for team in c.teams),
            "a team with a connection of its own needs a socket",
        ),
        (c.malformed not in ("", *malformations(c.transport)), f"{c.malformed} needs a socket"),
        (any(type(size) is int and size > _WIDEST for size in sizes), f"a schema is wider than {_WIDEST}"),
    ):
        if wrong:
            raise ProtocolError(problem, path="conversation")
    try:
        c.game()
    except ValueError as error:
        raise ProtocolError(f"its networks cannot be built: {error}", path="conversation") from None
