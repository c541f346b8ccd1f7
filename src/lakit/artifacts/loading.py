"""A game, a config, networks or a conversation, from the paths that a command is given.

Each function raises FileError or ProtocolError, naming the file.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lakit.artifacts.configs import SCHEMA_FILE, SchemaFile
from lakit.artifacts.folders import Folder, Tell, folder_at, newest, project_files, search_folder, set_beside
from lakit.artifacts.kinds import read_files
from lakit.artifacts.networks import NetworkFile, whole_set
from lakit.artifacts.recording import Conversation, Recording
from lakit.artifacts.runs import FILE_NAME, is_run, read_saved_run, team_folders
from lakit.artifacts.settings import MLFLOW_KEY
from lakit.artifacts.source import Artifact, FoundConfig, Unreadable, fork_of, naming
from lakit.codec import Config, FitError, Limits, Method, ProtocolError, Release, Snapshot
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.fit import misfits
from lakit.codec.text import quoted
from lakit.codec.words import method_of
from lakit.engine.game import Game, GameError, build_game


class Networks(NamedTuple):
    by_role: Mapping[str, Snapshot]
    config: Config | None
    """The config that they were trained under, if it came with them."""


def load_game(
    paths: Sequence[Path],
    network_paths: Sequence[Path] = (),
    *,
    release: Release | None = None,
    method: Method | None = None,
) -> Game:
    """The game that `--config` and `--networks` name. Its origin's notes have the choices that were made.

    `release` matters only if it is a fork, whose config may have a shape of its own. A `method` that is not
    the game's is refused.
    """
    told: list[str] = []
    config, networks = load_parts(paths, network_paths, DEFAULT_LIMITS, release, method, told.append)
    if config is None:
        raise GameError("the networks do not tell a game's schemas, so give its config too")
    if method not in (None, config.method):
        raise GameError(f"the game trains with {config.method}, not {method}; leave the method out")
    # The game's tracking server would get a run for every launch, and its address may hold a password.
    game = build_game(config.with_settings({"UseMLflow": False, MLFLOW_KEY: ""}), networks)
    assert game.origin
    files = {"config": list(map(str, paths)), "networks": list(map(str, network_paths))}
    notes = (*(f"{note[0].upper()}{note[1:]}." for note in told), *game.origin.notes)
    return replace(game, origin=replace(game.origin, files=files, notes=notes))


def load_parts(
    paths: Sequence[Path],
    network_paths: Sequence[Path],
    limits: Limits,
    release: Release | None,
    method: Method | None,
    tell: Tell,
    usual_method: Method = Method.PPO,
) -> tuple[Config | None, Mapping[str, Snapshot] | None]:
    """What `load_game` is made from, for a command that may lack either part or will change the config.

    The methods matter only for a schema-config.json, which has none of its own.
    """
    found = _find_config(paths, limits, release, tell) if paths else None
    config = found if isinstance(found, Config) else None
    networks = None
    if network_paths:
        networks, own = load_networks(network_paths, limits, tell, config)
        config = config or own
    if isinstance(found, SchemaFile):
        method = method or (method_of(networks) if networks else usual_method)
        with naming(found.paths):
            config = found.config_for(method, networks, limits)
    return config, networks


def load_config(path: Path, tell: Tell) -> Config:
    config, _ = load_parts([path], (), DEFAULT_LIMITS, None, None, tell)
    assert config
    return config


def load_networks(
    paths: Sequence[Path], limits: Limits = DEFAULT_LIMITS, tell: Tell = str, config: Config | None = None
) -> Networks:
    """A whole set: from its files in any order, from one of them, or from a folder, a run or a checkpoint.

    A `-` stands for no critic. `config` helps to tell the roles of files whose names do not.
    """
    files, folder = [path for path in paths if str(path) != "-"], None
    if len(files) == 1 and (teams := team_folders(files[0])) and not is_run(files[0]):
        names = (quoted(read_saved_run(team, limits).config.networks[0].name) for team in teams)
        choices = " or ".join(f"{team} ({name})" for team, name in zip(teams, names, strict=True))
        raise ProtocolError(f"{files[0]} holds a run for each team, so name one: {choices}")
    if len(files) == 1 and (folder := folder_at(files[0], limits)):
        if not folder.networks:
            raise ProtocolError(f"{files[0]} holds no run and no whole set of networks")
        files = newest(folder.networks, "sets of networks", tell)
    artifacts = read_all(files, limits)
    if len(artifacts) == 1 and isinstance(artifacts[0], NetworkFile):
        artifacts = read_all(set_beside(files[0]), limits)
    networks = networks_in(artifacts, config)
    if found := artifacts[0].find_config():
        return Networks(networks, found.config)
    return Networks(networks, _fitting_config(folder, files[0].parent, networks, limits) if folder else None)


def load_recording(
    paths: Sequence[Path], limits: Limits = DEFAULT_LIMITS, release: Release | None = None
) -> Recording:
    """One recording, or the engine's raw stream and perhaps the trainer's, in either order."""
    first, *others = read_all(paths, limits, release)
    with naming(paths):
        if others or not isinstance(first, Conversation):
            raise ProtocolError(
                "expected one recording, or the raw stream of one game and that of its trainer"
            )
    return first.recording


def find_run(path: Path, limits: Limits, tell: Tell) -> Path:
    """The output folder or checkpoint that a path stands for: in a project or a folder of runs, the newest.

    A path with no run comes back unchanged, and reading it then says that it has no checkpoint.
    """
    if not team_folders(path) and (folder := folder_at(path, limits)):
        if runs := [group for group in folder.configs if group[0].name == FILE_NAME]:
            run = newest(runs, "runs", tell)[0].parent
            return run.parent if run in team_folders(run.parent) else run
    elif path.is_file() and (kind := read_all([path], limits)[0].kind) != "checkpoint":
        raise ProtocolError(f"{path}: this is a {kind} file, and no checkpoint")
    return path


def files_for(path: Path, limits: Limits, tell: Tell) -> list[Path]:
    """The files that a path stands for when no particular part of it is wanted."""
    if teams := team_folders(path):
        return [path, *teams] if is_run(path) else teams
    if not (folder := folder_at(path, limits)):
        return [path]
    files = project_files(path if path.is_dir() else path.parent) + folder.newest_files(tell)
    files = [file.parent if file.name == FILE_NAME else file for file in files]  # the whole run
    return list(dict.fromkeys(files)) or folder.logs[:1] or [path]


def read_all(paths: Sequence[Path], limits: Limits, release: Release | None = None) -> list[Artifact]:
    """Like `read_files`, but raises the error of the first file that cannot be read."""
    artifacts = read_files(paths, limits, release)
    for artifact in artifacts:
        if isinstance(artifact, Unreadable):
            with naming(artifact.paths):
                raise artifact.error
    return artifacts


def config_in(artifact: Artifact) -> FoundConfig | None:
    with naming(artifact.paths):
        return artifact.find_config()


def networks_in(artifacts: Sequence[Artifact], config: Config | None) -> Mapping[str, Snapshot]:
    """The set that these files make, or that the only one of them holds."""
    for other in (artifact for artifact in artifacts if not isinstance(artifact, NetworkFile)):
        with naming(other.paths):
            if not (networks := other.find_networks()):
                raise ProtocolError(f"this is a {other.kind} file, which holds no network")
            if len(artifacts) > 1:
                raise FitError("this holds a whole set of networks, so give it alone")
            return networks
    return whole_set([file for file in artifacts if isinstance(file, NetworkFile)], config)


def _find_config(
    paths: Sequence[Path], limits: Limits, release: Release | None, tell: Tell
) -> Config | SchemaFile:
    folder = folder_at(paths[0], limits) if len(paths) == 1 else None
    groups = [list(paths)]
    if folder:
        schemas = [file for file in folder.recordings if file.name == SCHEMA_FILE]
        groups = folder.configs[:1] or [[file] for file in (*folder.logs, *schemas)]
    for group in groups:
        first, *others = read_all(group, limits, fork_of(release))
        found, *_ = map(config_in, (first, *others))
        if others:
            raise FitError(f"{first.name} and {others[0].name} are not the parts of one config")
        if isinstance(first, SchemaFile):
            return first
        if found:
            if (among := max(found.among, len(folder.configs) if folder else 0)) > 1:
                tell(f"using the newest of {among} configs: {found.place}")
            elif folder:
                tell(f"using the config in {found.place}")
            return found.config
    raise ProtocolError(
        f"{paths[0]} holds no config. A log has one only if the stock trainer printed it, and a project "
        "only after a Play that trained; a run's output always has one"
    )


def _fitting_config(
    folder: Folder, place: Path, networks: Mapping[str, Snapshot], limits: Limits
) -> Config | None:
    """The newest config that declares exactly these networks, which lie in `place`.

    A folder of snapshots has its config above it: in the run's checkpoint, or in the engine's `Configs`.
    """
    groups = folder.configs
    if not groups and place.name in ("Snapshots", "BestSnapshots"):
        above = place.parent if is_run(place.parent) else place.with_name("Configs")
        groups = search_folder(above, limits).configs if above.is_dir() else []
    for group in groups:
        with contextlib.suppress(OSError, ProtocolError):
            found = read_all(group, limits)[0].find_config()
            if found and not misfits(found.config, list(networks.values())):
                return found.config
    return None
