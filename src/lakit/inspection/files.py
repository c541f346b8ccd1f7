"""Inspecting a list of files: a report on each, and whether the networks among them fit."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lakit.artifacts.configs import ConfigFile, ConfigPart, SchemaFile
from lakit.artifacts.editor_log import LogFile
from lakit.artifacts.folders import Project
from lakit.artifacts.kinds import MetricsFile, RunFiles, read_files
from lakit.artifacts.loading import files_for
from lakit.artifacts.networks import NetworkFile
from lakit.artifacts.recording import Conversation
from lakit.artifacts.source import Artifact, Unreadable, reason_for
from lakit.codec import Config, Limits, ProtocolError, Release, Snapshot
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.fit import config_misfits
from lakit.codec.text import printable
from lakit.inspection.comparison import Comparison
from lakit.inspection.configs import config_report, part_report, project_report, schemas_report
from lakit.inspection.demonstrations import demonstrations_report
from lakit.inspection.logs import log_report
from lakit.inspection.networks import Fit, fit_to_config, mutual_misfits, network_report
from lakit.inspection.recordings import recording_report
from lakit.inspection.report import ErrorReport, FileReport, table
from lakit.inspection.runs import RunReport, metrics_report, run_report

JSON_FORMAT = 1

_REPORTS: Mapping[type[Artifact], Callable[[Any], FileReport]] = {
    ConfigFile: config_report,
    ConfigPart: part_report,
    SchemaFile: schemas_report,
    Project: project_report,
    NetworkFile: network_report,
    LogFile: log_report,
    RunFiles: run_report,
    MetricsFile: lambda file: metrics_report(file.paths[0]),
    Conversation: lambda file: recording_report(file.recording),
    Unreadable: lambda file: ErrorReport(file.paths, reason_for(file.error)),
}
"""A kind that is not listed is described by the recorded play or the config that it holds."""


@dataclass
class Inspection:
    reports: list[FileReport] = field(default_factory=list)
    fit: Fit | None = None
    set_misfits: list[str] | None = None
    """What keeps the networks from working together, if there is no config and they are one set."""
    fit_skipped: str | None = None
    """Why the networks have not been compared with a config."""
    notes: list[str] = field(default_factory=list)
    """Which files were chosen from a folder."""

    @property
    def errors(self) -> list[str]:
        return [printable(f"{_names(r)}: {r.error}") for r in self.reports if isinstance(r, ErrorReport)]

    @property
    def findings(self) -> list[str]:
        found = [f"{_names(report)}: {finding}" for report in self.reports for finding in report.findings]
        matches = self.fit.matches if self.fit else []
        found += [f"{match.path}: {problem}" for match in matches for problem in match.problems]
        return found + [
            f"these networks do not belong together: {problem}" for problem in self.set_misfits or ()
        ]

    @property
    def unchecked(self) -> list[str]:
        parts = [f"{_names(report)}: {part}" for report in self.reports for part in report.unchecked]
        if self.fit_skipped:
            parts.append(f"whether the networks fit a game; {self.fit_skipped}")
        elif self.fit and self.fit.fits:
            parts.append("whether the networks were trained for this game; a fit compares only sizes")
        return parts

    @property
    def comparison(self) -> Comparison | None:
        runs = [report for report in self.reports if isinstance(report, RunReport) and report.kind == "run"]
        return Comparison(runs) if len(runs) > 1 else None

    def to_json(self) -> dict[str, Any]:
        files = [
            {"paths": list(map(str, r.paths)), "kind": r.kind, "findings": r.findings, **r.details()}
            for r in self.reports
        ]
        fit = self.fit and {
            "fits": self.fit.fits,
            "networks": [
                {"path": str(m.path), "role": m.role, "problems": m.problems} for m in self.fit.matches
            ],
            "missing_roles": self.fit.missing_roles,
        }
        outcome = {"fit": fit, "findings": self.findings, "not_checked": self.unchecked}
        compared = self.comparison
        return {
            "format": JSON_FORMAT,
            "files": files,
            "comparison": compared and compared.to_json(),
            **outcome,
        }

    def to_text(self) -> str:
        """Everything but the errors and the notes."""
        return "\n\n".join("\n".join(map(printable, section)) for section in self._sections())

    def _sections(self) -> Iterator[list[str]]:
        if comparison := self.comparison:
            yield list(comparison.lines())
        for report in self.reports:
            if not (isinstance(report, ErrorReport) or (comparison and report.kind == "run")):
                summary, *rest = report.lines()
                yield [f"{_names(report)}: {summary}", *rest]
        if self.fit:
            rows: list[list[object]] = [
                [m.role or "?", "does not fit" if m.problems else "fits", m.path] for m in self.fit.matches
            ]
            rows += [[role, "not given", ""] for role in self.fit.missing_roles]
            yield [f"The networks {'fit' if self.fit.fits else 'do not fit'} the config", *table(rows, "<<<")]
        elif self.set_misfits == []:
            yield ["The networks fit each other."]
        for title, lines in (("Not checked", self.unchecked), ("Findings", self.findings)):
            if lines:
                yield [title, *(f"  {line}" for line in lines)]


def inspect_files(
    paths: Sequence[Path], limits: Limits = DEFAULT_LIMITS, release: Release | None = None
) -> Inspection:
    """A file that cannot be read gets a report that says why, and does not stop the others.

    `release` is what conversations are read as, in place of the one that their configs show.
    """
    inspection, files = Inspection(), []
    for path in paths:
        try:
            files += files_for(path, limits, inspection.notes.append)
        except (OSError, ProtocolError) as error:
            inspection.reports.append(ErrorReport([path], reason_for(error).removeprefix(f"{path}: ")))
    artifacts = read_files(files, limits, release)
    networks = [artifact for artifact in artifacts if isinstance(artifact, NetworkFile)]
    is_needed = networks or any(artifact.find_episodes(None) is not None for artifact in artifacts)
    config, lack = _only_config(artifacts) if is_needed else (None, "")
    if networks and config and config.networks:
        inspection.fit = fit_to_config(networks, config)
    elif networks:
        inspection.fit_skipped = lack or "give model-config.json for that"
        inspection.set_misfits = mutual_misfits(networks)
    matches = inspection.fit.matches if inspection.fit else []
    by_role = {
        match.role: file.snapshot for match, file in zip(matches, networks, strict=False) if match.role
    }
    inspection.reports += [_report(artifact, config, by_role) for artifact in artifacts]
    return inspection


def _only_config(artifacts: Sequence[Artifact]) -> tuple[Config | None, str]:
    """The config to compare other files with, or why there is none. A config's file comes before a log."""
    files = [artifact for artifact in artifacts if isinstance(artifact, ConfigFile)]
    configs = [file.config for file in files]
    for artifact in () if files else artifacts:
        with contextlib.suppress(OSError, ProtocolError):  # its own report says what is wrong with it
            configs += [found.config] if (found := artifact.find_config()) else []
    if len(configs) != 1:
        return None, "give only one config for that" if configs else "give its config for that"
    if config_misfits(config_report(files[0]).complete_config if files else configs[0]):
        return None, "the config contradicts itself"
    return configs[0], ""


def _report(artifact: Artifact, config: Config | None, networks: Mapping[str, Snapshot]) -> FileReport:
    try:
        if describe := _REPORTS.get(type(artifact)):
            return describe(artifact)
        if artifact.find_episodes(config) is not None:
            return demonstrations_report(artifact, config, networks)
        if found := artifact.find_config():
            return config_report(ConfigFile(artifact.paths, artifact.kind, found.config))
        return FileReport(artifact.paths, artifact.kind)
    except (OSError, ProtocolError) as error:
        return ErrorReport(artifact.paths, reason_for(error))


def _names(report: FileReport) -> str:
    return " + ".join(map(str, report.paths))
