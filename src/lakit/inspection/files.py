"""Inspecting a list of files: a report on each, and whether the networks among them fit."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lakit.artifacts.configs import ConfigFile, ConfigPart, SchemaFile
from lakit.artifacts.demonstrations import Demonstrations
from lakit.artifacts.editor_log import LogFile
from lakit.artifacts.folders import Project
from lakit.artifacts.kinds import read_files
from lakit.artifacts.loading import files_for
from lakit.artifacts.networks import NetworkFile
from lakit.artifacts.recording import Conversation
from lakit.artifacts.runs import MetricsFile, RunFiles
from lakit.artifacts.source import Artifact, Unreadable, reason_for
from lakit.codec import Config, Limits, ProtocolError, Release, Snapshot
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.fit import config_misfits
from lakit.codec.text import printable
from lakit.inspection.comparison import Comparison
from lakit.inspection.configs import config_report, part_report, project_report, schemas_report
from lakit.inspection.logs import log_report
from lakit.inspection.networks import fit_to_config, fit_to_each_other, network_report
from lakit.inspection.recordings import demonstrations_report, recording_report
from lakit.inspection.report import Json, Report, section
from lakit.inspection.runs import RunReport, run_report

JSON_FORMAT = 1

_REPORTS: Mapping[type[Artifact], Callable[[Any], Report]] = {
    ConfigFile: config_report,
    ConfigPart: part_report,
    SchemaFile: schemas_report,
    Project: project_report,
    NetworkFile: network_report,
    LogFile: log_report,
    RunFiles: run_report,
    MetricsFile: run_report,
    Conversation: lambda file: recording_report(file.recording),
    Unreadable: lambda file: _error_report(file.paths, file.error),
}
"""A kind that is not listed is described by the recorded play or the config that it holds."""


@dataclass
class Inspection:
    artifacts: list[Artifact]
    reports: list[Report]
    fit: Report
    """How the networks fit. It has details only if they were compared with a config."""
    notes: list[str]
    """Which files were chosen from a folder."""

    @property
    def errors(self) -> list[str]:
        return [printable(r.named(r.details["error"])) for r in self.reports if r.kind == "unreadable"]

    @property
    def findings(self) -> list[str]:
        return [report.named(text) for report in (*self.reports, self.fit) for text in report.findings]

    @property
    def unchecked(self) -> list[str]:
        return [report.named(text) for report in (*self.reports, self.fit) for text in report.unchecked]

    @property
    def comparison(self) -> Comparison | None:
        runs = [report for report in self.reports if isinstance(report, RunReport) and report.kind == "run"]
        return Comparison(runs) if len(runs) > 1 else None

    def to_json(self) -> Json:
        comparison = self.comparison
        return {
            "format": JSON_FORMAT,
            "files": [
                {"paths": list(map(str, r.paths)), "kind": r.kind, "findings": r.findings, **r.details}
                for r in self.reports
            ],
            "comparison": comparison and {"runs": comparison.scores, "settings": comparison.settings},
            "fit": self.fit.details or None,
            "findings": self.findings,
            "not_checked": self.unchecked,
        }

    def to_text(self) -> str:
        """Everything but the errors and the notes."""
        comparison = self.comparison
        lines = ["", *comparison.lines()] if comparison else []
        for report in (*self.reports, self.fit):
            if report.lines and not (comparison and report.kind == "run"):
                lines += ["", report.named(report.lines[0]), *report.lines[1:]]
        lines += [*section("Not checked", self.unchecked), *section("Findings", self.findings)]
        return "\n".join(map(printable, lines[1:]))


def inspect_files(
    paths: Sequence[Path], limits: Limits = DEFAULT_LIMITS, release: Release | None = None
) -> Inspection:
    """A file that cannot be read gets a report that says why, and does not stop the others.

    `release` is what conversations are read as, in place of the one that their configs show.
    """
    files, reports, notes = [], [], list[str]()
    for path in paths:
        try:
            files += files_for(path, limits, notes.append)
        except (OSError, ProtocolError) as error:
            reports.append(_error_report([path], error))
    artifacts = read_files(files, limits, release)
    networks = [artifact for artifact in artifacts if isinstance(artifact, NetworkFile)]
    is_needed = any(isinstance(artifact, NetworkFile | Demonstrations) for artifact in artifacts)
    config, lack = _only_config(artifacts) if is_needed else (None, "")
    if networks and config and config.networks:
        fit, by_role = fit_to_config(networks, config)
    else:
        fit, by_role = fit_to_each_other(networks, lack or "give model-config.json for that"), {}
    reports += [_report(artifact, config, by_role) for artifact in artifacts]
    return Inspection(artifacts, reports, fit, notes)


def _only_config(artifacts: Sequence[Artifact]) -> tuple[Config | None, str]:
    """The config to compare other files with, or why there is none. A config's file comes before a log."""
    files = [artifact for artifact in artifacts if isinstance(artifact, ConfigFile)]
    configs = [file.config for file in files]
    for artifact in () if files else artifacts:
        with contextlib.suppress(OSError, ProtocolError):  # its own report says what is wrong with it
            configs += [found.config] if (found := artifact.find_config()) else []
    if len(configs) != 1:
        return None, "give only one config for that" if configs else "give its config for that"
    if config_misfits(files[0].complete_config if files else configs[0]):
        return None, "the config contradicts itself"
    return configs[0], ""


def _report(artifact: Artifact, config: Config | None, networks: Mapping[str, Snapshot]) -> Report:
    try:
        if describe := _REPORTS.get(type(artifact)):
            return describe(artifact)
        if isinstance(artifact, Demonstrations):
            return demonstrations_report(artifact, config, networks)
        if found := artifact.find_config():
            return config_report(ConfigFile(artifact.paths, artifact.kind, found.config))
        return Report(artifact.paths, artifact.kind, lines=[artifact.kind])
    except (OSError, ProtocolError) as error:
        return _error_report(artifact.paths, error)


def _error_report(paths: list[Path], error: OSError | ProtocolError) -> Report:
    return Report(paths, "unreadable", {"error": reason_for(error).removeprefix(f"{paths[0]}: ")})
