"""What `--config` and `--networks` make of a game for `check`, `fuzz` and the pytest plugin."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lakit.codec import RELEASES, Config, Method, Release, Snapshot
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.releases import default_release
from lakit.codec.schemas.nodes import walk_nodes
from lakit.conformance.cases.check import Selection
from lakit.engine.game import Game, GameError, build_game
from lakit.inspection.inputs import read_config, read_networks


class GameFiles:
    """Reads the files once, for any number of releases. A fork among `releases` may shape the config."""

    def __init__(self, config: Sequence[Path], networks: Sequence[Path], releases: Iterable[Release]) -> None:
        if not config:
            raise GameError("the networks do not tell a game's schemas, so give its config too")
        self._notes: list[str] = []
        self._files = {"config": [str(path) for path in config], "networks": [str(path) for path in networks]}
        fork = next((release for release in releases if release.base != release.name), None)
        self.config = read_config(config, DEFAULT_LIMITS, fork, self._notes.append)
        self._networks = read_networks(networks, DEFAULT_LIMITS) if networks else None

    def game(self, release: Release) -> Game:
        game = real_game(self.config, self._networks, release)
        notes = [f"{note[0].upper()}{note[1:]}." for note in self._notes]
        assert game.origin
        return replace(
            game, origin=replace(game.origin, files=self._files, notes=(*notes, *game.origin.notes))
        )

    def check_method(self, asked: Method | None) -> None:
        if asked not in (None, self.config.method):
            raise GameError(f"the game trains with {self.config.method}, not {asked}; leave the method out")


def selections_for(
    base: Selection,
    engines: Mapping[str, Release | None],
    method: Method | None,
    config: Sequence[Path],
    networks: Sequence[Path],
) -> dict[str, Selection]:
    """`base` for each engine, by the name that the user gave it. None stands for all that have the game.

    The release and the method that are not given are the game's, or else the defaults.
    """
    files = GameFiles(config, networks, filter(None, engines.values())) if config or networks else None
    if files:
        files.check_method(method)
    method = files.config.method if files else method or Method.PPO
    usual = files.config.release if files else default_release(method)
    every = {
        name: release
        for name, release in RELEASES.items()
        if method in release.methods and not (files and _lacking(release, files.config))
    }
    releases: dict[str, Release] = {} if engines else {usual.name: usual}
    for name, release in engines.items():
        releases |= {name: release} if release else every
    return {
        name: replace(base, release=release, method=method, game=files.game(release) if files else None)
        for name, release in releases.items()
    }


def real_game(config: Config, networks: Mapping[str, Snapshot] | None, release: Release) -> Game:
    """The game as `release` would run it. Raises GameError or ProtocolError if the parts do not fit."""
    # Its tracking server is real, and would get a run for every launch.
    return build_game(config.with_settings({"UseMLflow": False}), networks).as_release(release)


def _lacking(release: Release, config: Config) -> str:
    """The first thing in the config that the release does not have, or nothing."""
    if release is config.release:
        return ""
    seen, done = (
        {node.type_name for _, node in walk_nodes(schema)}
        for schema in (config.observation_schema, config.action_schema)
    )
    lacks = [config.method] * (config.method not in release.methods)
    kinds = [f"{kind} observation" for kind in sorted(seen - release.schema_types)]
    kinds += [f"{kind} action" for kind in sorted(done & release.absent_action_types)]
    return next(iter([*lacks, *kinds]), "")
