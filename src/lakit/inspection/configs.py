"""What `inspect` says about a config, its parts, a recorder's schemas and a project."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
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
from lakit.codec.config import NetworkEntry, ReplayBufferEntry, SchemaEntry, experience_size, message_size
from lakit.codec.config_json import REGIONS_KEY, TRAINER_KEY, read_settings
from lakit.codec.fit import config_misfits
from lakit.codec.hazards import find_hazards
from lakit.codec.keys import EMBED_KEY, SETTINGS, PPOSettings, RunOptions, keys_of, member
from lakit.codec.regions import read_regions
from lakit.codec.releases import UE_5_7
from lakit.codec.schemas import observations
from lakit.codec.schemas.nodes import Node, children_of, json_key
from lakit.codec.text import quoted
from lakit.inspection.report import Json, Report, section, table


def config_report(file: ConfigFile) -> Report:
    config, is_whole = file.config, file.config.has_trainer_config
    hazards = [h for h in find_hazards(file.complete_config) if is_whole or h.code != "auto-unscaled"]
    details = {
        "release": config.release.name if is_whole else None,
        "method": config.method.value if is_whole else None,
        "memory_size": config.memory_size,
        "networks": [_network(config, network) for network in config.networks],
        "replay_buffers": [_buffer(config, buffer) for buffer in config.replay_buffers],
        "observation_schemas": list(map(_schema, config.observation_schemas)),
        "action_schemas": list(map(_schema, config.action_schemas)),
        "settings": _settings(config.settings, config.options) if is_whole else None,
        "model": _settings(config.model) if config.model else None,
        "hazards": list(map(asdict, hazards)),
    }
    findings = config_misfits(file.complete_config)
    if REGIONS_KEY in config.document:
        try:
            read_regions(config)
        except ProtocolError as error:
            findings.append(str(error))
    return Report(file.paths, file.kind, details, list(_config_lines(file, details)), findings)


def _config_lines(file: ConfigFile, details: Json) -> Iterator[str]:
    config = file.config
    if config.has_trainer_config:
        release = config.release.name
        if not release_is_certain(config):
            release = f"{'5.6' if config.flat else release} or later"
        yield f"config of engine {release}, {config.method}, memory {config.memory_size}"
    else:
        yield "data config of engine 5.6 or later; its settings are in trainer-config.json"
    yield from ("", "Networks, in bytes on a socket")
    rows = [["" if value is None else value for value in entry.values()] for entry in details["networks"]]
    yield from table([["Id", "Role", "Name", "Snapshot", "To trainer", "To engine"], *rows], "><<>>>")
    if file.lacks_model:
        yield "  They are declared in model-config.json."
    for buffer in details["replay_buffers"]:
        yield from _buffer_lines(buffer)
    for side in ("observation", "action"):
        for entry in details[f"{side}_schemas"]:
            yield from schema_lines(f"{side.title()} schema {entry['id']}, {entry['name']}", entry["nodes"])
    if config.has_trainer_config:
        trainer = config.document.get(TRAINER_KEY, config.document)
        yield from _settings_lines(config.settings, config.options, trainer, config.release)
    if model := details["model"]:
        yield from ("", "Model", *table([[key, json.dumps(value)] for key, value in model.items()], "<<"))
    yield from section("Warnings", (hazard["message"] for hazard in details["hazards"]))


def release_is_certain(config: Config) -> bool:
    """A data config looks the same from 5.6 on, and most configs of 5.8 look like 5.7's."""
    return config.has_trainer_config and config.release is not UE_5_7


def part_report(part: ConfigPart) -> Report:
    document, details = part.document, Json()
    if part.kind == "model-config":
        details["network_count"] = len(document["Networks"])
        lines = ["model config of an export; its schemas are in data-config.json"]
    elif part.kind == "regions":
        networks, buffers = len(document["NetworkGuids"]), len(document["ReplayBuffers"])
        details = {"network_count": networks, "replay_buffer_count": buffers}
        counts = f"networks: {networks}, replay buffers: {buffers}"
        lines = [f"names of shared-memory regions ({counts}); their sizes are in data-config.json"]
    else:
        if (method := member(document, "TrainerMethod", str)) not in SETTINGS:
            raise ProtocolError(f"{quoted(method)} is not {' or '.join(Method)}", path="TrainerMethod")
        settings, options = read_settings(document, Method(method))
        details = {"method": method, "settings": _settings(settings, options)}
        lines = [f"trainer config, {method}; its networks and schemas are in data-config.json"]
        lines += _settings_lines(settings, options, document)
    return Report(part.paths, part.kind, details, lines)


def schemas_report(file: SchemaFile) -> Report:
    details = {"observations": schema_nodes(file.observations), "actions": schema_nodes(file.actions)}
    sizes = f"{file.observations.vector_size} observations and {file.actions.vector_size} actions"
    tables = [line for side, nodes in details.items() for line in schema_lines(side.title(), nodes)]
    return Report(file.paths, file.kind, details, [f"a recorder's schemas, {sizes}", *tables])


def project_report(project: Project) -> Report:
    unnamed = "an engine that it does not name, such as a source build"
    summary = f"project of engine {project.engine}" if project.engine else f"project of {unnamed}"
    findings = [project.problem] if project.problem else []
    unchecked = ["its launch of the trainer and its newest log, which `lakit doctor` checks"]
    return Report(project.paths, project.kind, {"release": project.engine}, [summary], findings, unchecked)


def schema_nodes(schema: Node) -> list[Json]:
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


def schema_lines(title: str, nodes: list[Json]) -> list[str]:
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
    return ["", title, *table(rows, f"<{'>' * len(sizes)}<")]


def _schema(entry: SchemaEntry[Any]) -> Json:
    return {"id": entry.id, "name": entry.name, "nodes": schema_nodes(entry.schema)}


def _network(config: Config, network: NetworkEntry) -> Json:
    return {
        "id": network.id,
        "role": config.role_of(network.id) if len(config.networks) >= len(config.roles) else None,
        "name": network.name,
        "snapshot_bytes": network.size,
        "bytes_to_trainer": message_size(config, InitialNetwork, network_id=network.id),
        "bytes_to_engine": message_size(config, TrainedNetwork, network_id=network.id),
    }


def _buffer(config: Config, buffer: ReplayBufferEntry) -> Json:
    empty = experience_size(config, 0, 0, buffer.id)
    return {
        "id": buffer.id,
        "max_episodes": buffer.max_episodes,
        "max_steps": buffer.max_steps,
        "bytes_per_step": experience_size(config, 0, 1, buffer.id) - empty,
        "bytes_per_episode": experience_size(config, 1, 0, buffer.id) - empty,
        "bytes_when_full": message_size(config, Experience, buffer_id=buffer.id),
        "streams": [
            {"list": key.name, "name": stream.name, "width": stream.width}
            for key in keys_of(ReplayBufferEntry).values()
            if key.is_list
            for stream in getattr(buffer, key.attribute)
        ],
    }


def _buffer_lines(buffer: Json) -> Iterator[str]:
    yield ""
    yield "Replay buffer {id}, up to {max_episodes:,} episodes and {max_steps:,} steps".format_map(buffer)
    yield (
        "  {bytes_per_step:,} bytes a step, {bytes_per_episode:,} more an episode, "
        "{bytes_when_full:,} on a socket when full"
    ).format_map(buffer)
    yield from table([["Stream", "Name", "Width"], *(list(s.values()) for s in buffer["streams"])], "<<>")


def _settings(*records: Any) -> Json:
    return shown_settings(*records, absent=[EMBED_KEY] if isinstance(records[0], PPOSettings) else [])


def _settings_lines(
    settings: Any, options: RunOptions, trainer: Mapping[str, Any], release: Release | None = None
) -> list[str]:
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
    return ["", "Settings", *table(rows, "<<<")]
