"""Recorded play that the engine has stored: an export's replay buffer, or a `.record` file."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lakit.artifacts.diagnosis import Examiner
from lakit.codec import Config, Experience, Limits, ProtocolError
from lakit.codec.stored import RECORD_START, Record
from lakit.codec.text import hash_text
from lakit.inspection.report import FileReport, Source, Unreadable, diagnosis_lines, table
from lakit.inspection.runs import is_run
from lakit.transport.offline import find_parts, read_episodes, read_records


@dataclass
class StoredReport(FileReport):
    lengths: list[int]
    shapes: Counter[tuple[int, int, int, int]]
    """How many episodes have each pair of widths and of schema hashes."""
    diagnoses: list[dict[str, Any]] = field(default_factory=list)

    def details(self) -> dict[str, Any]:
        names = ["observation_width", "action_width"] + ["observation_hash", "action_hash"] * self._has_hashes
        return {
            "episodes": len(self.lengths),
            "steps": sum(self.lengths),
            "lengths": self.lengths,
            "diagnoses": self.diagnoses,
            "schemas": [
                dict(zip(names, shape, strict=False), episodes=n) for shape, n in self.shapes.items()
            ],
        }

    def lines(self) -> Iterator[str]:
        what = ".record file" if self._has_hashes else "exported replay buffer"
        yield f"{what}, {len(self.lengths):,} episodes and {sum(self.lengths):,} steps"
        if self.lengths:
            yield f"The episodes have {min(self.lengths):,} to {max(self.lengths):,} steps."
            rows: list[list[object]] = [
                ["Episodes", "Observations", "Actions", "Observation hash", "Action hash"]
            ]
            rows += [[n, *shape[:2], *map(hash_text, shape[2:])] for shape, n in self.shapes.items()]
            columns = 5 if self._has_hashes else 3
            yield from ("", *table([row[:columns] for row in rows], ">" * columns))
        yield from diagnosis_lines(self.diagnoses)

    @property
    def _has_hashes(self) -> bool:
        return self.kind == "record"


@dataclass
class Unsized(FileReport):
    """A replay buffer, which cannot be read until there is a config."""


def with_export_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the files of its newest export, or for its `.record` files."""
    found = []
    for path in paths:
        parts, records = find_parts(path) if path.is_dir() and not is_run(path) else ({}, [])
        networks = sorted(parts.pop("network").parent.glob("network_*.bin")) if "network" in parts else []
        found += [*parts.values(), *networks, *records] or [path]
    return found


def read_stored_file(source: Source, limits: Limits) -> FileReport | None:
    if re.fullmatch(r"replaybuffer_\d+\.bin", source.path.name):  # it has no magic number
        return Unsized([source.path], "unsized")
    if source.head.startswith(RECORD_START) or source.path.suffix.lower() == ".record":
        return _report(source.path, "record", read_records(source.path))
    return None


def against_config(report: FileReport, config: Config | None) -> FileReport:
    path = report.paths[0]
    if isinstance(report, Unsized):
        if config is None:
            return Unreadable([path], "only its config sizes a replay buffer; name the export's folder")
        report = _report(path, "replay-buffer", read_episodes(path, config))
    if isinstance(report, StoredReport) and config:
        wanted = config.observation_schema.vector_size, config.action_schema.vector_size
        report.findings += [
            "{} records have {} observations and {} actions a step; the config has {} and {}".format(
                count, *shape[:2], *wanted
            )
            for shape, count in report.shapes.items()
            if shape[:2] != wanted
        ]
        if all(shape[:2] == wanted for shape in report.shapes):
            episodes = read_records(path) if report.kind == "record" else read_episodes(path, config)
            report.diagnoses = list(_diagnoses(episodes, config, sum(report.lengths)))
    return report


def _diagnoses(episodes: Iterator[Record], config: Config, steps: int) -> Iterator[dict[str, Any]]:
    """Judged once, at the end, as a trainer judges a recording. The config's own hazards are said with it."""
    examiner = Examiner(config, least_steps=steps)
    examiner.take_config()
    for episode in episodes:
        length = len(episode.observations)
        experience = Experience(
            step_count=length,
            starts=np.zeros(1, np.int32),
            lengths=np.array([length], np.int32),
            observations=(episode.observations,),
            actions=(episode.actions,),
        )
        yield from map(asdict, examiner.take(experience))
    yield from map(asdict, examiner.conclude())


def _report(path: Path, kind: str, episodes: Iterator[Record]) -> FileReport:
    report, spoilt = StoredReport([path], kind, [], Counter()), 0
    try:
        for episode in episodes:
            seen, done = episode.observations, episode.actions
            report.lengths.append(len(seen))
            report.shapes[seen.shape[1], done.shape[1], episode.observation_hash, episode.action_hash] += 1
            spoilt += not np.isfinite([f(a, initial=0) for a in (seen, done) for f in (np.min, np.max)]).all()
    except ProtocolError as error:
        return Unreadable([path], str(error).removeprefix(f"{path}: "))
    if spoilt:
        report.findings.append(f"{spoilt} of the episodes hold a NaN or an infinity")
    if len(report.shapes) > 1:
        report.findings.append(f"the records were made for {len(report.shapes)} different pairs of schemas")
    return report
