"""What `inspect` says about recordings: of a conversation, and of play that can be imitated."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict

import numpy as np

from lakit.artifacts.demonstrations import (
    EMPTY,
    BufferFile,
    Demonstrations,
    SchemaHashes,
    as_experience,
    other_widths,
)
from lakit.artifacts.diagnosis import Examiner
from lakit.artifacts.recording import Recording
from lakit.codec import Config, FitError, Snapshot
from lakit.codec.stored import Record
from lakit.codec.text import counted, hash_text
from lakit.conformance.recording.transcript import Connection, Entry, Transcript, transcribe
from lakit.inspection.report import Json, Report, diagnosis_lines, section, table
from lakit.spec import Level

_FIELD_NAMES = {"network_id": "id", "buffer_id": "buffer", "episode_count": "episodes", "step_count": "steps"}
_UNNAMED_FIELDS = ("role", "method", "reason")
_KIND_NAMES = {
    "record": ".record file",
    "recording-asset": "recording asset",
    "replay-buffer": "exported replay buffer",
}
_SHAPE_KEYS = ("observation_width", "action_width", "observation_hash", "action_hash")
_SHAPE_TITLES = ("Observations", "Actions", "Observation hash", "Action hash")


def recording_report(recording: Recording) -> Report:
    transcript = transcribe(recording.with_its_fork())
    connections, damage = transcript.conversations, transcript.damage
    warnings = list(transcript.problems(Level.SHOULD))
    # A diagnosis that several connections share is said once.
    diagnoses = list({(d.code, d.element): asdict(d) for c in connections for d in c.diagnoses}.values())
    details = {
        "connections": list(map(_connection, connections)),
        "damage": damage and {"offset": damage.offset, "problem": damage.problem},
        "warnings": warnings,
        "diagnoses": diagnoses,
    }
    if not recording.raw:
        lines = [f"recording, {counted(len(connections), 'connection')}"]
    elif recording.trainer_path:
        lines = ["raw streams. They have no times, so each buffer is shown with the next set"]
    else:
        lines = ["the raw stream of a game, without its trainer's"]
    first_column = 1 if recording.raw else 0
    for connection in connections:
        lines += ["", summary(connection)]
        if connection.entries:
            rows: list[list[object]] = [["Seconds", "From", "Offset", "Bytes", "Message", ""]]
            rows += map(_row, connection.entries)
            lines += table([row[first_column:] for row in rows], "><>><<"[first_column:])
    lines += [*section("Warnings", warnings), *diagnosis_lines(diagnoses)]
    return Report(recording.paths, recording.kind, details, lines, failures(transcript))


def failures(transcript: Transcript) -> list[str]:
    return [*transcript.problems(Level.MUST), *([str(transcript.damage)] if transcript.damage else [])]


def summary(conversation: Connection) -> str:
    config, seen = conversation.config, conversation.seen
    if config is None:
        return f"Connection {conversation.number}: no config"
    teams = f"{len(seen.teams)} teams, " if len(seen.teams) > 1 else ""
    return (
        f"Connection {conversation.number}: engine {config.release.name}, {config.method}, {teams}"
        f"{counted(seen.buffers, 'buffer')}, {counted(seen.sets, 'set')}"
    )


def _connection(conversation: Connection) -> Json:
    config = conversation.config
    return {
        "number": conversation.number,
        "release": config and config.release.name,
        "method": config and config.method.value,
        "teams": len(conversation.seen.teams) if config else 0,
        "buffers": conversation.seen.buffers,
        "sets": conversation.seen.sets,
        "messages": [
            {
                "seconds": entry.at,
                "sender": entry.sender.value,
                "message": entry.message,
                "offset": entry.offset,
                "bytes": entry.size,
                "count": entry.count,
                "fields": entry.fields,
            }
            for entry in conversation.entries
        ],
        "findings": [finding.to_json() for finding in conversation.findings],
    }


def _row(entry: Entry) -> list[object]:
    notes = (
        str(value) if name in _UNNAMED_FIELDS else f"{_FIELD_NAMES.get(name, name)} {value}"
        for name, value in entry.fields.items()
    )
    name = entry.message + (f" x{entry.count}" if entry.count > 1 else "")
    at = "" if entry.at is None else f"{entry.at:.3f}"
    return [at, entry.sender, entry.offset, entry.size or "", name, ", ".join(notes)]


def demonstrations_report(
    file: Demonstrations, config: Config | None, networks: Mapping[str, Snapshot]
) -> Report:
    """Only with a config are the widths, the values and the hashes of `networks` checked."""
    report, is_buffer = Report(file.paths, file.kind), isinstance(file, BufferFile)
    lengths, shapes, spoilt = [], Counter[tuple[int, ...]](), 0
    # A record shows its own widths, also where a config would narrow it. A buffer has no hashes.
    for episode in file.episodes(config if is_buffer else None):
        seen, done = episode.observations, episode.actions
        hashes = () if is_buffer else (episode.observation_hash, episode.action_hash)
        lengths.append(len(seen))
        shapes[seen.shape[1], done.shape[1], *hashes] += 1
        spoilt += not np.isfinite([f(a, initial=0) for a in (seen, done) for f in (np.min, np.max)]).all()
    steps, diagnoses = sum(lengths), []
    if spoilt:
        report.findings.append(f"{spoilt} of the episodes hold a NaN or an infinity")
    if len(shapes) > 1:
        report.findings.append(f"the records were made for {len(shapes)} different pairs of schemas")
    if not steps:
        report.findings.append(EMPTY)
    if config is None:
        report.unchecked.append("its widths and values; give its config for that")
    elif misfits := list(_misfits(file, config, SchemaHashes(networks))):
        report.findings += misfits
    else:
        diagnoses = list(_diagnoses(file.episodes(config), config, steps))

    report.details = {
        "episodes": len(lengths),
        "steps": steps,
        "lengths": lengths,
        "diagnoses": diagnoses,
        "schemas": [dict(zip(_SHAPE_KEYS, shape, strict=False), episodes=n) for shape, n in shapes.items()],
    }
    report.lines = [f"{_KIND_NAMES.get(file.kind, file.kind)}, {len(lengths):,} episodes and {steps:,} steps"]
    if lengths:
        titles = ["Episodes", *_SHAPE_TITLES[: 2 if is_buffer else 4]]
        rows = [[n, *shape[:2], *map(hash_text, shape[2:])] for shape, n in shapes.items()]
        report.lines += [f"The episodes have {min(lengths):,} to {max(lengths):,} steps.", ""]
        report.lines += table([titles, *rows], ">" * len(titles))
    report.lines += diagnosis_lines(diagnoses)
    return report


def _misfits(file: Demonstrations, config: Config, hashes: SchemaHashes) -> Iterator[str]:
    wanted = config.observation_schema.vector_size, config.action_schema.vector_size
    widths: Counter[tuple[int, int]] = Counter()
    try:
        for number, episode in enumerate(file.episodes(config), 1):
            widths[episode.observations.shape[1], episode.actions.shape[1]] += 1
            hashes.check(episode, number, file.paths[0])
    except FitError as error:
        yield str(error)
    for own, count in widths.items():
        if own != wanted:
            yield f"{count} records have {other_widths(own, wanted)}"


def _diagnoses(episodes: Iterable[Record], config: Config, steps: int) -> Iterator[Json]:
    """Judged once, at the end, as a trainer judges a recording. The config's own hazards are said with it."""
    examiner = Examiner(config, least_steps=steps)
    examiner.take_config()
    for episode in episodes:
        experience = as_experience([len(episode.actions)], episode.observations, episode.actions)
        yield from map(asdict, examiner.take(experience))
    yield from map(asdict, examiner.conclude())
