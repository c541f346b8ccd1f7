"""What `inspect` says about a config, its parts, a recorder's schemas and a project."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from lakit.artifacts.configs import ConfigFile, ConfigPart, SchemaFile
from lakit.artifacts.folders import Project
from lakit.artifacts.settings import shown_settings
from lakit.codec import (
    CloningSettings,
    Config,
    Experience,
    InitialNetwork,
    Method,
    ProtocolError,
    Release,
    TrainedNetwork,
)
from lakit.codec.config import NetworkEntry, ReplayBufferEntry, experience_size, message_size
from lakit.codec.config_json import REGIONS_KEY, TRAINER_KEY, read_settings
from lakit.codec.fit import config_misfits
from lakit.codec.hazards import Diagnosis, find_hazards
from lakit.codec.keys import EMBED_KEY, SETTINGS, PPOSettings, RunOptions, keys_of, member
from lakit.codec.regions import read_regions
from lakit.codec.releases import UE_5_7
from lakit.codec.schemas import observations
from lakit.codec.schemas.nodes import Node, children_of, json_key
from lakit.codec.text import quoted
from lakit.inspection.report import FileReport, table


@dataclass
class ConfigReport(FileReport):
    config: Config
    lacks_model: bool

    @property
    def complete_config(self) -> Config:
        """With nameless networks in place of missing ones, so that the rest can be judged."""
        blank = tuple(NetworkEntry(index, "", 0) for index in range(len(self.config.roles)))
        return replace(self.config, networks=blank) if self.lacks_model else self.config

    @property
    def hazards(self) -> list[Diagnosis]:
        found = find_hazards(self.complete_config)
        return [h for h in found if self.config.has_trainer_config or h.code != "auto-unscaled"]

    def details(self) -> dict[str, Any]:
        config = self.config
        known = config.has_trainer_config
        return {
            "release": config.release.name if known else None,
            "method": config.method.value if known else None,
            "memory_size": config.memory_size,
            "networks": [
                {
                    "id": network.id,
                    "role": config.role_of(network.id) if len(config.networks) >= len(config.roles) else None,
                    "name": network.name,
                    "snapshot_bytes": network.size,
                    "bytes_to_trainer": message_size(config, InitialNetwork, network_id=network.id),
                    "bytes_to_engine": message_size(config, TrainedNetwork, network_id=network.id),
                }
                for network in config.networks
            ],
            "replay_buffers": [_buffer(config, buffer.id) for buffer in config.replay_buffers],
            **{
                key: [
                    {"id": entry.id, "name": entry.name, "nodes": schema_nodes(entry.schema)}
                    for entry in entries
                ]
                for key, entries in (
                    ("observation_schemas", config.observation_schemas),
                    ("action_schemas", config.action_schemas),
                )
            },
            "settings": _settings(config.settings, config.options) if known else None,
            "model": _settings(config.model) if config.model else None,
            "hazards": list(map(asdict, self.hazards)),
        }

    def lines(self) -> Iterator[str]:
        details = self.details()
        if self.config.has_trainer_config:
            later = "" if release_is_certain(self.config) else " or later"
            earliest = "5.6" if self.config.flat and later else details["release"]
            release = f"engine {earliest}{later}"
            yield f"config of {release}, {details['method']}, memory {details['memory_size']}"
        else:
            yield "data config of engine 5.6 or later; its settings are in trainer-config.json"
        yield from ("", "Networks, in bytes on a socket")
        rows = [
            [value if value is not None else "" for value in entry.values()] for entry in details["networks"]
        ]
        yield from table([["Id", "Role", "Name", "Snapshot", "To trainer", "To engine"], *rows], "><<>>>")
        if self.lacks_model:
            yield "  They are declared in model-config.json."
        for buffer in details["replay_buffers"]:
            yield from _buffer_lines(buffer)
        for title, key in (("Observation", "observation_schemas"), ("Action", "action_schemas")):
            for entry in details[key]:
                yield from ("", f"{title} schema {entry['id']}, {entry['name']}")
                yield from schema_lines(entry["nodes"])
        if self.config.has_trainer_config:
            trainer = self.config.document.get(TRAINER_KEY, self.config.document)
            yield from _settings_lines(
                self.config.settings, self.config.options, trainer, self.config.release
            )
        if model := details["model"]:
            yield from ("", "Model", *table([[key, json.dumps(value)] for key, value in model.items()], "<<"))
        if hazards := self.hazards:
            yield from ("", "Warnings", *(f"  {hazard.message}" for hazard in hazards))


@dataclass
class _Part(FileReport):
    """A file of which there is little to say."""

    summary: str
    keys: dict[str, Any]
    more_lines: Sequence[str] = ()

    def details(self) -> dict[str, Any]:
        return self.keys

    def lines(self) -> list[str]:
        return [self.summary, *self.more_lines]


def release_is_certain(config: Config) -> bool:
    """A data config looks the same from 5.6 on, and most configs of 5.8 look like 5.7's."""
    return config.has_trainer_config and config.release is not UE_5_7


def config_report(file: ConfigFile) -> ConfigReport:
    report = ConfigReport(file.paths, file.kind, file.config, file.lacks_model)
    report.findings = config_misfits(report.complete_config)
    if REGIONS_KEY in file.config.document:
        try:
            read_regions(file.config)
        except ProtocolError as error:
            report.findings.append(str(error))
    return report


def part_report(part: ConfigPart) -> FileReport:
    document = part.document
    if part.kind == "model-config":
        summary = "model config of an export; its schemas are in data-config.json"
        return _Part(part.paths, part.kind, summary, {"network_count": len(document["Networks"])})
    if part.kind == "regions":
        networks, buffers = len(document["NetworkGuids"]), len(document["ReplayBuffers"])
        counts = f"networks: {networks}, replay buffers: {buffers}"
        summary = f"names of shared-memory regions ({counts}); their sizes are in data-config.json"
        return _Part(
            part.paths, part.kind, summary, {"network_count": networks, "replay_buffer_count": buffers}
        )
    if (method := member(document, "TrainerMethod", str)) not in SETTINGS:
        raise ProtocolError(f"{quoted(method)} is not {' or '.join(Method)}", path="TrainerMethod")
    settings, options = read_settings(document, Method(method))
    summary = f"trainer config, {method}; its networks and schemas are in data-config.json"
    keys = {"method": method, "settings": _settings(settings, options)}
    return _Part(part.paths, part.kind, summary, keys, list(_settings_lines(settings, options, document)))


def schemas_report(file: SchemaFile) -> FileReport:
    keys = {"observations": schema_nodes(file.observations), "actions": schema_nodes(file.actions)}
    lines = [line for side, nodes in keys.items() for line in ("", side.title(), *schema_lines(nodes))]
    sizes = f"{file.observations.vector_size} observations and {file.actions.vector_size} actions"
    return _Part(file.paths, file.kind, f"a recorder's schemas, {sizes}", keys, lines)


def project_report(project: Project) -> FileReport:
    engine = (
        f"engine {project.engine}"
        if project.engine
        else "an engine that it does not name, such as a source build"
    )
    report = _Part(project.paths, project.kind, f"project of {engine}", {"release": project.engine})
    report.findings += [project.problem] if project.problem else []
    report.unchecked.append("its launch of the trainer and its newest log, which `lakit doctor` checks")
    return report


def schema_nodes(schema: Node) -> list[dict[str, Any]]:
    """The schema's tree as a list, parents first."""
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


def _buffer(config: Config, buffer_id: int) -> dict[str, Any]:
    buffer = config.replay_buffer(buffer_id)
    empty = experience_size(config, 0, 0, buffer_id)
    return {
        "id": buffer_id,
        "max_episodes": buffer.max_episodes,
        "max_steps": buffer.max_steps,
        "bytes_per_step": experience_size(config, 0, 1, buffer_id) - empty,
        "bytes_per_episode": experience_size(config, 1, 0, buffer_id) - empty,
        "bytes_when_full": message_size(config, Experience, buffer_id=buffer_id),
        "streams": [
            {"list": key.name, "name": stream.name, "width": stream.width}
            for key in keys_of(ReplayBufferEntry).values()
            if key.is_list
            for stream in getattr(buffer, key.attribute)
        ],
    }


def _buffer_lines(buffer: dict[str, Any]) -> Iterator[str]:
    yield ""
    yield "Replay buffer {id}, up to {max_episodes:,} episodes and {max_steps:,} steps".format_map(buffer)
    yield (
        "  {bytes_per_step:,} bytes a step, {bytes_per_episode:,} more an episode, "
        "{bytes_when_full:,} on a socket when full"
    ).format_map(buffer)
    yield from table([["Stream", "Name", "Width"], *(list(s.values()) for s in buffer["streams"])], "<<>")


def _settings(*records: Any) -> dict[str, Any]:
    return shown_settings(*records, absent=[EMBED_KEY] if isinstance(records[0], PPOSettings) else [])


def _settings_lines(
    settings: Any, options: RunOptions, trainer: Mapping[str, Any], release: Release | None = None
) -> Iterator[str]:
    """Marking what the file leaves out also shows up a misspelt key."""
    defaults = _settings(type(settings)())
    if release and isinstance(settings, CloningSettings):
        defaults |= release.config.cloning_defaults
    written = {
        name for key, _ in SETTINGS.values() if isinstance(trainer.get(key), dict) for name in trainer[key]
    }
    rows = []
    for name, value in _settings(settings, options).items():
        note = "" if name in written or name in trainer else "(not in the file)"
        if defaults.get(name, value) != value:
            note = f"(default {json.dumps(defaults[name])})"
        rows.append([name, json.dumps(value, ensure_ascii=False), note])
    yield from ("", "Settings")
    yield from table(rows, "<<<")
