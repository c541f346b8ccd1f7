"""Inspecting a list of files. Another kind of file is one more entry in `READERS`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lakit.codec import Limits, ProtocolError, Release
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.fit import config_misfits
from lakit.codec.text import printable
from lakit.inspection.configs import ConfigReport, join_parts, read_config_file
from lakit.inspection.logs import read_log_file
from lakit.inspection.matching import Fit, match_networks
from lakit.inspection.networks import NetworkReport, read_network_file, search_for_model
from lakit.inspection.recordings import open_conversations, read_conversation_file
from lakit.inspection.report import FileReport, Source, Unreadable, table
from lakit.inspection.runs import is_run, read_run_file, read_run_folder
from lakit.inspection.stored import against_config, read_stored_file, with_export_files

JSON_FORMAT = 1

READERS: tuple[Callable[[Source, Limits], FileReport | None], ...] = (
    read_stored_file,
    read_conversation_file,
    read_run_file,
    read_network_file,
    read_log_file,
    read_config_file,
    search_for_model,
)
"""Tried in order. Each returns None for a file of another kind, and raises ProtocolError for a broken one."""

_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Inspection:
    reports: list[FileReport]
    fit: Fit | None = None
    fit_skipped: str | None = None
    """Why configs and networks that were given together have not been compared."""

    @property
    def errors(self) -> list[str]:
        return [printable(f"{_names(r)}: {r.error}") for r in self.reports if isinstance(r, Unreadable)]

    @property
    def findings(self) -> list[str]:
        found = [f"{_names(report)}: {finding}" for report in self.reports for finding in report.findings]
        matches = self.fit.matches if self.fit else []
        return found + [f"{match.path}: {problem}" for match in matches for problem in match.problems]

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
        return {"format": JSON_FORMAT, "files": files, "fit": fit, "findings": self.findings}

    def to_text(self) -> str:
        """Everything but the errors."""
        return "\n\n".join("\n".join(map(printable, section)) for section in self._sections())

    def _sections(self) -> Iterator[list[str]]:
        for report in self.reports:
            if not isinstance(report, Unreadable):
                summary, *rest = report.lines()
                yield [f"{_names(report)}: {summary}", *rest]
        if self.fit:
            rows: list[list[object]] = [
                [m.role or "?", "does not fit" if m.problems else "fits", m.path] for m in self.fit.matches
            ]
            rows += [[role, "not given", ""] for role in self.fit.missing_roles]
            yield [f"The networks {'fit' if self.fit.fits else 'do not fit'} the config", *table(rows, "<<<")]
        if self.fit_skipped:
            yield [f"The networks were not compared with a config: {self.fit_skipped}."]
        if findings := self.findings:
            yield ["Findings", *(f"  {finding}" for finding in findings)]


def inspect_files(
    paths: Sequence[Path], limits: Limits = DEFAULT_LIMITS, release: Release | None = None
) -> Inspection:
    """A file that cannot be read gets a report that says why, and does not stop the others.

    `release` is what conversations are read as, in place of the one that their configs show.
    """
    reports = join_parts(
        open_conversations([_read(path, limits) for path in with_export_files(paths)], release, limits),
        limits,
    )
    configs = [report for report in reports if isinstance(report, ConfigReport)]
    usable = len(configs) == 1 and not config_misfits(configs[0].complete_config)
    reports = [against_config(report, configs[0].config if usable else None) for report in reports]
    networks = [report for report in reports if isinstance(report, NetworkReport)]
    if not configs or not networks:
        return Inspection(reports)
    if len(configs) > 1:
        return Inspection(reports, fit_skipped="give only one config for that")
    if configs[0].lacks_model:
        return Inspection(reports, fit_skipped="give model-config.json for that")
    if not usable:
        return Inspection(reports, fit_skipped="the config contradicts itself")
    return Inspection(reports, match_networks(configs[0], networks))


def _read(path: Path, limits: Limits) -> FileReport:
    try:
        if is_run(path):
            return read_run_folder(path, limits)
        if path.is_dir():  # which Windows would report as a lack of permission
            return Unreadable(
                [path], "this is a folder with no export in it and no run; name the files in it"
            )
        with path.open("rb") as stream:
            source = Source(path, stream)
            if not source.head:
                return Unreadable([path], "the file is empty")
            if source.head.startswith(_LFS_POINTER):
                return Unreadable([path], "this is a Git LFS pointer; `git lfs pull` fetches the real file")
            for reader in READERS:
                if report := reader(source, limits):
                    return report
    except OSError as error:
        return Unreadable([path], error.strerror or str(error))
    except ProtocolError as error:
        return Unreadable([path], str(error))
    return Unreadable(
        [path], "this is not a config, a recording, a log, a run, a snapshot, a model or a .uasset with one"
    )


def _names(report: FileReport) -> str:
    return " + ".join(map(str, report.paths))
