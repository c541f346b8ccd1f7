"""A config of any release, whole or in the three files that shared memory or an export uses."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lakit.codec import (
    CloningSettings,
    Config,
    Experience,
    InitialNetwork,
    Limits,
    Method,
    ProtocolError,
    Release,
    TrainedNetwork,
)
from lakit.codec.config import NetworkEntry, ReplayBufferEntry, experience_size, message_size
from lakit.codec.config_json import REGIONS_KEY, TRAINER_KEY, parse_document, read_config, read_settings
from lakit.codec.fit import config_misfits
from lakit.codec.hazards import Diagnosis, find_hazards
from lakit.codec.keys import keys_of, member, write_object
from lakit.codec.regions import read_regions
from lakit.codec.releases import UE_5_7
from lakit.codec.settings import EMBED_KEY, SETTINGS, PPOSettings, RunOptions
from lakit.codec.text import quoted
from lakit.codec.words import ROLES
from lakit.inspection.report import FileReport, Source, Unreadable, table
from lakit.inspection.schemas import schema_lines, schema_nodes

_BEFORE_JSON = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"
"""What byte-order marks, UTF-16 and white space can put before the first brace."""
_KEYS_OF_A_WHOLE = {"Networks", "Schemas", "PolicyNetworkByteNum"}


@dataclass
class ConfigReport(FileReport):
    config: Config

    @property
    def lacks_model(self) -> bool:
        """An export of 5.8 declares its networks in a file of their own."""
        return "Networks" not in self.config.document

    @property
    def complete_config(self) -> Config:
        """With nameless networks in place of missing ones, so that the rest can be judged."""
        blank = tuple(NetworkEntry(index, "", 0) for index in range(len(self.config.roles)))
        return replace(self.config, networks=blank) if self.lacks_model else self.config

    @property
    def hazards(self) -> list[Diagnosis]:
        found = find_hazards(self.complete_config)
        return [h for h in found if self.config.has_trainer_config or h.code != "auto-unscaled"]

    @property
    def release_is_certain(self) -> bool:
        """A data config looks the same from 5.6 on, and most configs of 5.8 look like 5.7's."""
        return self.config.has_trainer_config and self.config.release is not UE_5_7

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
                    "role": config.roles[network.id] if len(config.networks) == len(config.roles) else None,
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
            later = "" if self.release_is_certain else " or later"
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
class PartReport(FileReport):
    """A file that goes with a data-config.json, when that one is not there."""

    document: dict[str, Any]
    key: ClassVar[str]
    """What a config has once this part has joined it."""


@dataclass
class TrainerPart(PartReport):
    key = TRAINER_KEY

    method: Method
    records: tuple[Any, RunOptions]

    def details(self) -> dict[str, Any]:
        return {"method": self.method.value, "settings": _settings(*self.records)}

    def lines(self) -> Iterator[str]:
        yield f"trainer config, {self.method}; its networks and schemas are in data-config.json"
        yield from _settings_lines(*self.records, self.document)


@dataclass
class ModelPart(PartReport):
    key = "Networks"

    def details(self) -> dict[str, Any]:
        return {"network_count": len(self.document["Networks"])}

    def lines(self) -> Iterator[str]:
        yield "model config of an export; its schemas are in data-config.json"


@dataclass
class RegionsPart(PartReport):
    key = REGIONS_KEY

    def details(self) -> dict[str, Any]:
        return {
            "network_count": len(self.document["NetworkGuids"]),
            "replay_buffer_count": len(self.document["ReplayBuffers"]),
        }

    def lines(self) -> Iterator[str]:
        networks, buffers = self.details().values()
        counts = f"networks: {networks}, replay buffers: {buffers}"
        yield f"names of shared-memory regions ({counts}); their sizes are in data-config.json"


def read_config_file(source: Source, limits: Limits) -> FileReport | None:
    if not source.head.lstrip(_BEFORE_JSON).startswith(b"{") and source.path.suffix.lower() != ".json":
        return None
    document = parse_document(source.read(limits.config_bytes), limits)
    if "NetworkGuids" in document:
        for key in ("NetworkGuids", "ReplayBuffers"):
            member(document, key, list)
        return RegionsPart([source.path], "regions", document)
    if "TrainerMethod" in document and not document.keys() & _KEYS_OF_A_WHOLE:
        return _trainer_part(source, document)
    if "Networks" in document and not document.keys() & {"ReplayBuffers", "Schemas", "TrainerMethod"}:
        member(document, "Networks", list)
        return ModelPart([source.path], "model-config", document)
    return _config_report([source.path], document, limits)


def join_parts(reports: list[FileReport], limits: Limits) -> list[FileReport]:
    """Give each data config its other files: any that were named if it is alone, else those beside it."""
    alone = sum(isinstance(report, ConfigReport) for report in reports) == 1
    parts = [report for report in reports if isinstance(report, PartReport)]
    joined = []
    for report in reports:
        if isinstance(report, ConfigReport) and not report.config.has_trainer_config:
            document, paths = dict(report.config.document), list(report.paths)
            for part in list(parts):
                if part.key not in document and (alone or _job_of(part) == _job_of(report)):
                    document |= part.document if isinstance(part, ModelPart) else {part.key: part.document}
                    paths += part.paths
                    parts.remove(part)
            try:
                report = _config_report(paths, document, limits)
            except ProtocolError as error:
                report = Unreadable(paths, str(error))
        joined.append(report)
    return [report for report in joined if not isinstance(report, PartReport) or report in parts]


def _job_of(report: FileReport) -> Path:
    folder = report.paths[0].parent
    return folder.parent if folder.name in ("Networks", "ReplayBuffers") else folder


def _config_report(paths: list[Path], document: dict[str, Any], limits: Limits) -> ConfigReport:
    exported = document.keys() - {TRAINER_KEY} == {"ReplayBuffers", "Schemas"}
    config = replace(
        read_config({"Networks": []} | document if exported else document, limits), document=document
    )
    polled = exported or len(config.networks) == len(ROLES[Method.CLONING])
    if not config.has_trainer_config and not config.model and polled:
        config = replace(config, settings=CloningSettings())  # the count is all that tells the method
    report = ConfigReport(paths, "config", config)
    findings = report.findings = config_misfits(report.complete_config)
    if REGIONS_KEY in document:
        try:
            read_regions(config)
        except ProtocolError as error:
            findings.append(str(error))
    return report


def _trainer_part(source: Source, document: dict[str, Any]) -> TrainerPart:
    name = member(document, "TrainerMethod", str)
    if name not in SETTINGS:
        raise ProtocolError(f"{quoted(name)} is not {' or '.join(Method)}", path="TrainerMethod")
    records = read_settings(document, Method(name))
    return TrainerPart([source.path], "trainer-config", document, Method(name), records)


def _buffer(config: Config, buffer_id: int) -> dict[str, Any]:
    buffer = config.replay_buffers[buffer_id]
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


def _settings(*records: Any) -> Mapping[str, Any]:
    """A float is given the shortest digits of the 32-bit number that the engine widened."""
    absent = [EMBED_KEY] if isinstance(records[0], PPOSettings) else []
    return {
        name: float(str(np.float32(value))) if isinstance(value, float) else value
        for record in records
        for name, value in write_object(record, absent).items()
    }


def _settings_lines(
    settings: Any, options: RunOptions, trainer: Mapping[str, Any], release: Release | None = None
) -> Iterator[str]:
    """Marking what the file leaves out also shows up a misspelt key."""
    defaults = dict(_settings(type(settings)()))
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
