"""Exports and recordings: read as a job for `lakit train --offline` or as demonstrations, and written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lakit.artifacts.configs import EXPORT_FILES, SCHEMA_FILE, ConfigFile, ConfigPart
from lakit.artifacts.demonstrations import (
    EMPTY,
    BufferFile,
    Demonstrations,
    SchemaHashes,
    as_experience,
    other_widths,
)
from lakit.artifacts.folders import Tell, folder_at
from lakit.artifacts.loading import config_in, load_parts, networks_in, read_all
from lakit.artifacts.networks import EXPORTED_NETWORK, NetworkFile
from lakit.artifacts.source import Artifact, naming
from lakit.codec import (
    Config,
    Experience,
    FitError,
    LimitError,
    Limits,
    Method,
    ProtocolError,
    Release,
    Snapshot,
    build_snapshot,
)
from lakit.codec.config_json import build_config_file, export_documents
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.fit import check_fit, config_misfits
from lakit.codec.stored import Record, build_replay_file
from lakit.engine.game import in_id_order, with_room
from lakit.engine.networks.building import declaring, networks_for, policy_hash
from lakit.files import replacing, write_file
from lakit.transport.link import OfflineJob


def load_job(
    paths: Sequence[Path],
    config_paths: Sequence[Path] = (),
    network_paths: Sequence[Path] = (),
    *,
    limits: Limits = DEFAULT_LIMITS,
    release: Release | None = None,
    tell: Tell = str,
) -> OfflineJob:
    """Every recording in `paths` is learnt from, under the config and networks of the last that has them.

    `config_paths` and `network_paths` take the place of those. With no networks at all, new ones are built.
    Raises FileError or ProtocolError, naming the file.
    """
    given, artifacts = _read(paths, bool(config_paths), limits, release, tell)
    config, networks = load_parts(config_paths, network_paths, limits, release, None, tell, Method.CLONING)
    config = config or _own_config(artifacts, networks, limits, tell)
    if config.method is Method.PPO:
        raise FitError(
            "this config is for PPO, which needs a running game; files serve cloning and flow matching"
        )
    if problems := config_misfits(config):
        raise FitError("; ".join(problems))
    networks = networks or _own_networks(artifacts, given, config)
    if networks:
        check_fit(config, in_id_order(networks, config))

    recordings, hashes = _recordings_among(artifacts, tell), SchemaHashes(networks)
    if len(recordings) == 1 and isinstance(recordings[0], BufferFile):
        with naming(recordings[0].paths):
            recordings[0].check_schemas(config)
            recording = recordings[0].experience(config)
    else:
        recording = _joined(recordings, config, hashes, limits)
        first, *others = config.replay_buffers
        first = replace(first, observations=first.observations[:1], actions=first.actions[:1])
        config = replace(config, replay_buffers=(first, *others))
    if not networks:
        networks = _new_networks(config, hashes, limits, tell)
        config = declaring(config, list(networks.values()))
    snapshots = tuple(map(build_snapshot, in_id_order(networks, config)))
    return OfflineJob(with_room(config, recording.episode_count, recording.step_count), snapshots, recording)


class Recordings:
    """The recordings in the paths that `load_job` takes, for games that are not known yet.

    Raises FileError or ProtocolError, naming the file, if one cannot be read or none has a step.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        limits: Limits = DEFAULT_LIMITS,
        release: Release | None = None,
        tell: Tell = str,
    ) -> None:
        self._limits = limits
        self._files = _recordings_among(_read(paths, False, limits, release, tell)[1], tell)
        self._misfits: dict[str, ProtocolError] = {}
        self._used: set[str] = set()

    def for_game(self, config: Config, networks: Mapping[str, Snapshot]) -> Experience | None:
        """All the recordings that have this game's schemas, joined, or None if there is none."""
        fitting = []
        for file in self._files:
            try:
                for _ in _episodes(file, config, SchemaHashes(networks)):
                    pass  # reading an episode checks it
                fitting.append(file)
            except ProtocolError as error:
                self._misfits.setdefault(file.name, error)
        self._used.update(file.name for file in fitting)
        return _joined(fitting, config, SchemaHashes(networks), self._limits) if fitting else None

    def check_all_used(self) -> None:
        """Raises ProtocolError for a recording that fits none of the games given to `for_game`."""
        for name, error in self._misfits.items():
            if name not in self._used:
                raise error


def write_export(folder: Path, job: OfflineJob) -> None:
    """What the File communicator of the config's release would write."""
    config, names = job.config, job.config.release.config.export_files
    if not names or config.method is Method.PPO:
        raise ValueError("only cloning and flow matching are exported, and only from engine 5.7 on")
    for part, document in export_documents(config, folder.absolute().parent.as_posix()).items():
        write_file(folder / names[part], build_config_file(document))
    for network_id, snapshot in enumerate(job.snapshots):
        write_file(folder / names["network"].format(id=network_id), snapshot)
    with replacing(folder / names["buffer"].format(id=job.recording.buffer_id)) as file:
        file.writelines(build_replay_file(job.recording, config))


def _read(
    paths: Sequence[Path], has_config: bool, limits: Limits, release: Release | None, tell: Tell
) -> tuple[list[list[Path]], list[Artifact]]:
    """The files of each path, and what all of them hold."""
    given = [_job_files(path, has_config, limits, tell) for path in paths]
    beside = [path.with_name(SCHEMA_FILE) for path in paths if path.suffix.lower() in (".record", ".uasset")]
    files = [file for group in given for file in group] + [file for file in beside if file.is_file()]
    return given, read_all(list(dict.fromkeys(files)), limits, release)


def _recordings_among(artifacts: Sequence[Artifact], tell: Tell) -> list[Demonstrations]:
    """The recordings that have steps. Raises ProtocolError if there is none."""
    found, kept = [file for file in artifacts if isinstance(file, Demonstrations)], []
    if not found:
        raise _missing("buffer", artifacts, "export the replay buffers too, or add a recording")
    for file in found:
        with naming(file.paths):
            if file.has_steps():
                kept.append(file)
            elif len(found) > 1:
                tell(f"{file.name} is empty")
    if not kept:
        raise FitError(f"{' + '.join(file.name for file in found)}: {EMPTY}")
    return kept


def _job_files(path: Path, has_config: bool, limits: Limits, tell: Tell) -> list[Path]:
    """Like `loading.files_for`, but without runs and snapshots, which may be this job's earlier results."""
    if not (folder := folder_at(path, limits)):
        return [path]
    configs = [group for group in folder.configs if group[0].name == EXPORT_FILES["data"].name]
    if not configs and not has_config:
        configs = [group for group in folder.configs if group[0].suffix == ".json"]
    networks = [group for group in folder.networks if EXPORTED_NETWORK.fullmatch(group[0].name)]
    if not (files := replace(folder, configs=configs, networks=networks).newest_files(tell)):
        raise ProtocolError(f"{path} holds no export and no recording")
    return files


def _own_config(
    artifacts: Sequence[Artifact], networks: Mapping[str, Snapshot] | None, limits: Limits, tell: Tell
) -> Config:
    for artifact in reversed(artifacts):
        if isinstance(artifact, ConfigFile) and not artifact.config.has_trainer_config:
            raise _missing("trainer", [artifact], "add the folder of an export that has it, or give a config")
        if not isinstance(artifact, ConfigPart) and (found := config_in(artifact)):
            return found.config
    for recording in reversed(artifacts):
        if isinstance(recording, Demonstrations) and (schemas := recording.schemas):
            tell(f"there is no config, so the schemas in {schemas.name} get the engine's default settings")
            return schemas.config_for(Method.CLONING, networks, limits)
    raise _missing("data", artifacts, "add the folder of an export that has it, or give a config")


def _own_networks(
    artifacts: Sequence[Artifact], given: Sequence[Sequence[Path]], config: Config
) -> Mapping[str, Snapshot] | None:
    """The networks in the last path that has any. Paths that are each a network's file count as one."""
    files = [artifact for artifact in artifacts if isinstance(artifact, NetworkFile)]
    if not files:
        for artifact in reversed(artifacts):
            with naming(artifact.paths):
                if networks := artifact.find_networks():
                    return networks
        return None
    last = next(group for group in reversed(given) if files[-1].paths[0] in group)
    return networks_in([file for file in files if len(last) == 1 or file.paths[0] in last], config)


def _new_networks(config: Config, hashes: SchemaHashes, limits: Limits, tell: Tell) -> dict[str, Snapshot]:
    """As the engine would build them. An encoder's and a decoder's hashes are those of their schemas."""
    built, encoded = networks_for(config, limits), config.observation_schema.encoded_size
    if config.method is Method.FLOW:
        own = {"denoiser": policy_hash(encoded, built["denoiser"].output_size, 1)}
    else:
        own = {"policy": policy_hash(config.memory_size, encoded, config.action_schema.encoded_size)}
    own |= hashes.known
    if unknown := [role for role in built if role not in own]:
        tell(
            f"warning: the game's hash for its {' and '.join(unknown)} is not known, so it may refuse "
            "the result when it is next set up; --networks starts from its own"
        )
    return {role: replace(n, compatibility_hash=own.get(role, 0)) for role, n in built.items()}


def _joined(
    files: Sequence[Demonstrations], config: Config, hashes: SchemaHashes, limits: Limits
) -> Experience:
    """Two passes, so that the result is all that is ever held."""
    counts = [len(episode.actions) for file in files for episode in _episodes(file, config, hashes)]
    widths, steps = (config.observation_schema.vector_size, config.action_schema.vector_size), sum(counts)
    if (size := 4 * steps * max(1, sum(widths))) > limits.buffer_bytes or steps >= 2**31:
        raise LimitError(f"the {steps} recorded steps have {size} bytes; the limit is {limits.buffer_bytes}")
    seen, done = (np.empty((steps, width), np.float32) for width in widths)
    start = 0
    for episode in (episode for file in files for episode in _episodes(file, config, hashes)):
        rows = slice(start, start := start + len(episode.actions))
        seen[rows], done[rows] = episode.observations, episode.actions
    return as_experience(counts, seen, done)


def _episodes(recording: Demonstrations, config: Config, hashes: SchemaHashes) -> Iterator[Record]:
    """The episodes that have steps. Raises FitError for one that was recorded in another game."""
    wanted = config.observation_schema.vector_size, config.action_schema.vector_size
    with naming(recording.paths):
        if isinstance(recording, BufferFile):
            recording.check_schemas(config)
        for number, record in enumerate(recording.episodes(config), 1):
            if not len(record.actions):
                continue
            if (widths := (record.observations.shape[1], record.actions.shape[1])) != wanted:
                is_wider = all(width >= needed for width, needed in zip(widths, wanted, strict=True))
                cure = f". With the {SCHEMA_FILE} that it was recorded with, lakit keeps the game's columns"
                problem = f"record {number} has {other_widths(widths, wanted)}"
                raise FitError(problem + cure if is_wider else problem)
            hashes.check(record, number, recording.paths[0])
            yield record


def _missing(part: str, artifacts: Sequence[Artifact], cure: str) -> ProtocolError:
    names = ", ".join(artifact.name for artifact in artifacts[:3]) + (", ..." if len(artifacts) > 3 else "")
    return ProtocolError(f"there is no {EXPORT_FILES[part].name.format(id=0)} with {names}; {cure}")
