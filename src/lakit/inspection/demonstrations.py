"""What `inspect` says about recorded play: a `.record` file, a recording asset or an export's buffer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from lakit.artifacts.demonstrations import BufferFile, SchemaHashes
from lakit.artifacts.diagnosis import Examiner
from lakit.artifacts.source import Artifact
from lakit.codec import Config, Experience, FitError, Snapshot
from lakit.codec.stored import Record
from lakit.codec.text import hash_text
from lakit.inspection.report import FileReport, diagnosis_lines, table

_NAMES = {
    "record": ".record file",
    "recording-asset": "recording asset",
    "replay-buffer": "exported replay buffer",
}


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
        what = _NAMES.get(self.kind, self.kind)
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
        return self.kind != "replay-buffer"


def demonstrations_report(
    artifact: Artifact, config: Config | None, networks: Mapping[str, Snapshot]
) -> StoredReport:
    """Only with a config are the widths, the values and the hashes of `networks` checked."""
    report, spoilt = StoredReport(artifact.paths, artifact.kind, [], Counter()), 0
    # A record shows its own widths, also where a config would narrow it.
    for episode in artifact.find_episodes(config if isinstance(artifact, BufferFile) else None) or ():
        seen, done = episode.observations, episode.actions
        report.lengths.append(len(seen))
        report.shapes[seen.shape[1], done.shape[1], episode.observation_hash, episode.action_hash] += 1
        spoilt += not np.isfinite([f(a, initial=0) for a in (seen, done) for f in (np.min, np.max)]).all()
    if spoilt:
        report.findings.append(f"{spoilt} of the episodes hold a NaN or an infinity")
    if len(report.shapes) > 1:
        report.findings.append(f"the records were made for {len(report.shapes)} different pairs of schemas")
    if not sum(report.lengths):
        report.findings.append("the recording is empty: it has no steps")
    if config is None:
        report.unchecked.append("its widths and values; give its config for that")
    elif misfits := list(_misfits(artifact, config, SchemaHashes(networks))):
        report.findings += misfits
    else:
        report.diagnoses = list(_diagnoses(artifact.find_episodes(config) or (), config, sum(report.lengths)))
    return report


def _misfits(artifact: Artifact, config: Config, hashes: SchemaHashes) -> Iterator[str]:
    wanted = config.observation_schema.vector_size, config.action_schema.vector_size
    widths: Counter[tuple[int, int]] = Counter()
    try:
        for number, episode in enumerate(artifact.find_episodes(config) or (), 1):
            widths[episode.observations.shape[1], episode.actions.shape[1]] += 1
            hashes.check(episode, number, artifact.paths[0])
    except FitError as error:
        yield str(error)
    for own, count in widths.items():
        if own != wanted:
            sentence = "{} records have {} observations and {} actions a step; the config has {} and {}"
            yield sentence.format(count, *own, *wanted)


def _diagnoses(episodes: Iterable[Record], config: Config, steps: int) -> Iterator[dict[str, Any]]:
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
