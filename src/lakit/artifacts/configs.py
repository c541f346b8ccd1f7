"""Configs: whole, in the three files that shared memory or an export uses, or as a recorder's schemas."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lakit.artifacts.source import Artifact, FoundConfig, Source, Unreadable, fork_of
from lakit.codec import (
    ActionSchema,
    CloningSettings,
    Config,
    Limits,
    Method,
    ObservationSchema,
    ProtocolError,
    Release,
    Snapshot,
    parse_action_schema,
    parse_observation_schema,
)
from lakit.codec.config import NetworkEntry, standard_config
from lakit.codec.config_json import REGIONS_KEY, TRAINER_KEY, parse_document, read_config
from lakit.codec.keys import EMBED_KEY, member
from lakit.codec.releases import UE_5_8, default_release
from lakit.codec.schemas.nodes import walk_nodes
from lakit.codec.words import ROLES
from lakit.engine.networks.building import declaring, networks_for
from lakit.files import read_file

SCHEMA_FILE = "schema-config.json"
EXPORT_FILES = {part: Path(name) for part, name in UE_5_8.config.export_files.items()}
"""Relative to an export's folder. Files are found by name alone, since 5.7's subfolders are not known."""

_BEFORE_JSON = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"
"""What byte-order marks, UTF-16 and white space can put before the first brace."""
_KEYS_OF_A_WHOLE = {"Networks", "Schemas", "PolicyNetworkByteNum"}
_PART_KEYS = {"trainer-config": TRAINER_KEY, "model-config": "Networks", "regions": REGIONS_KEY}
"""The key that a config has once each kind of part has joined it."""
_USUAL_MEMORY = 64


@dataclass
class ConfigFile(Artifact):
    config: Config

    @property
    def lacks_model(self) -> bool:
        """An export of 5.8 declares its networks in a file of their own."""
        return not self.config.networks and "Networks" not in self.config.document

    @property
    def complete_config(self) -> Config:
        """With nameless networks in place of missing ones, so that the rest can be judged."""
        blank = tuple(NetworkEntry(index, "", 0) for index in range(len(self.config.roles)))
        return replace(self.config, networks=blank) if self.lacks_model else self.config

    def find_config(self) -> FoundConfig:
        if self.lacks_model:
            raise ProtocolError("this config declares no networks; give the export's model-config.json too")
        return FoundConfig(self.config, str(self.paths[0]))


@dataclass
class ConfigPart(Artifact):
    """A file that goes with a data-config.json, when that one was not given."""

    document: dict[str, Any]

    def find_config(self) -> FoundConfig:
        raise ProtocolError("this is only one part of a config; give data-config.json too")


@dataclass
class SchemaFile(Artifact):
    """A recorder's schema-config.json."""

    observations: ObservationSchema
    actions: ActionSchema

    def config_for(self, method: Method, networks: Mapping[str, Snapshot] | None, limits: Limits) -> Config:
        """The engine's default config for these schemas, which declares `networks` or default ones."""
        memory = 0 if method is Method.FLOW else _USUAL_MEMORY
        if networks and "policy" in networks:
            memory = max(0, networks["policy"].input_size - self.observations.encoded_size)
        nodes = [node for schema in (self.observations, self.actions) for _, node in walk_nodes(schema)]
        is_of_5_8 = any("Normalization" in node.extra for node in nodes)
        sizes, release = [0] * len(ROLES[method]), UE_5_8 if is_of_5_8 else default_release(method)
        config = standard_config(
            self.observations, self.actions, sizes, memory_size=memory, method=method, release=release
        )
        if is_of_5_8 and method is not Method.PPO:  # or it would learn from values in the game's units
            config = config.with_settings({EMBED_KEY: True})
        if not networks or set(networks) != set(config.roles):
            networks = networks_for(config, limits)
        return replace(declaring(config, [networks[role] for role in config.roles]), has_trainer_config=False)


def is_json(source: Source) -> bool:
    return source.head.lstrip(_BEFORE_JSON).startswith(b"{") or source.suffix == ".json"


def is_whole_config(file: Path, limits: Limits) -> bool:
    """True even for a broken config. An exported protocol names the same keys, under `config_keys`."""
    if not file.is_file() or file.stat().st_size > limits.config_bytes:
        return False
    text = read_file(file, limits.config_bytes).replace(b"\0", b"")  # which also reads UTF-16
    return b'"Networks"' in text and b'"ReplayBuffers"' in text and b'"config_keys"' not in text


def read_config_file(source: Source) -> Artifact:
    paths, limits = [source.path], source.limits
    document = parse_document(source.read(limits.config_bytes), limits)
    if "ObservationSchema" in document and "ActionSchema" in document:
        return schema_file(source, document)
    if "NetworkGuids" in document:
        for key in ("NetworkGuids", "ReplayBuffers"):
            member(document, key, list)
        return ConfigPart(paths, "regions", document)
    if "TrainerMethod" in document and not document.keys() & _KEYS_OF_A_WHOLE:
        return ConfigPart(paths, "trainer-config", document)
    if "Networks" in document and not document.keys() & {"ReplayBuffers", "Schemas", "TrainerMethod"}:
        member(document, "Networks", list)
        return ConfigPart(paths, "model-config", document)
    return _config_file(paths, document, limits, source.release)


def schema_file(source: Source, document: Mapping[str, Any]) -> SchemaFile:
    seen = parse_observation_schema(document["ObservationSchema"], source.limits, "ObservationSchema")
    done = parse_action_schema(document["ActionSchema"], source.limits, "ActionSchema")
    return SchemaFile([source.path], "schemas", seen, done)


def join_parts(artifacts: list[Artifact], limits: Limits, release: Release | None) -> list[Artifact]:
    """Give each data config its other files: any that were named if it is alone, else those beside it."""
    alone = sum(isinstance(artifact, ConfigFile) for artifact in artifacts) == 1
    parts = [artifact for artifact in artifacts if isinstance(artifact, ConfigPart)]
    joined = []
    for artifact in artifacts:
        if isinstance(artifact, ConfigFile) and not artifact.config.has_trainer_config:
            document, paths = dict(artifact.config.document), list(artifact.paths)
            for part in parts[::-1]:  # of two parts of one kind, the later counts
                key = _PART_KEYS[part.kind]
                if key not in document and (alone or job_folder(part.paths[0]) == job_folder(paths[0])):
                    document |= part.document if part.kind == "model-config" else {key: part.document}
                    paths.insert(1, part.paths[0])
                    parts.remove(part)
            try:
                artifact = _config_file(paths, document, limits, release)
            except ProtocolError as error:
                artifact = Unreadable(paths, error)
        joined.append(artifact)
    return [artifact for artifact in joined if not isinstance(artifact, ConfigPart) or artifact in parts]


def job_folder(file: Path) -> Path:
    """The folder of the export or the `Configs` folder that a file belongs to."""
    subfolders = {name.parent.name for name in EXPORT_FILES.values()} - {""}
    return file.parent.parent if file.parent.name in subfolders else file.parent


def _config_file(
    paths: list[Path], document: dict[str, Any], limits: Limits, release: Release | None
) -> ConfigFile:
    is_export = document.keys() - {TRAINER_KEY} == {"ReplayBuffers", "Schemas"}
    config = read_config({"Networks": []} | document if is_export else document, limits, fork_of(release))
    # Without the trainer config, the count of networks is all that tells the method.
    is_imitation = is_export or len(config.networks) == len(ROLES[Method.CLONING])
    if is_imitation and not config.has_trainer_config and not config.model:
        config = replace(config, settings=CloningSettings())
    return ConfigFile(paths, "config", replace(config, document=document))
