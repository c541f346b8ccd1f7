"""A recording, or the raw streams of a socket."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from lakit.artifacts.recording import Recording
from lakit.codec.text import counted
from lakit.conformance.recording.transcript import Connection, Entry, Transcript, transcribe
from lakit.inspection.report import FileReport, diagnosis_lines, table
from lakit.spec import Level

_WORDS = {"network_id": "id", "buffer_id": "buffer", "episode_count": "episodes", "step_count": "steps"}
_BARE = ("role", "method", "reason")


@dataclass
class RecordingReport(FileReport):
    recording: Recording
    transcript: Transcript

    @property
    def warnings(self) -> list[str]:
        return list(self.transcript.problems(Level.SHOULD))

    @property
    def diagnoses(self) -> list[dict[str, Any]]:
        """Those that several connections share are said once."""
        found = {(d.code, d.element): d for c in self.transcript.conversations for d in c.diagnoses}
        return list(map(asdict, found.values()))

    def details(self) -> dict[str, Any]:
        damage = self.transcript.damage
        return {
            "connections": list(map(_connection, self.transcript.conversations)),
            "damage": damage and {"offset": damage.offset, "problem": damage.problem},
            "warnings": self.warnings,
            "diagnoses": self.diagnoses,
        }

    def lines(self) -> Iterator[str]:
        conversations, timed = self.transcript.conversations, not self.recording.raw
        if timed:
            yield f"recording, {counted(len(conversations), 'connection')}"
        elif self.recording.trainer_path:
            yield "raw streams. They have no times, so each buffer is shown with the next set"
        else:
            yield "the raw stream of a game, without its trainer's"
        for conversation in conversations:
            yield from ("", summary(conversation))
            rows: list[list[object]] = [["Seconds", "From", "Offset", "Bytes", "Message", ""]]
            rows += map(_row, conversation.entries)
            if conversation.entries:
                yield from table([row[not timed :] for row in rows], "><>><<"[not timed :])
        if warnings := self.warnings:
            yield from ("", "Warnings", *(f"  {warning}" for warning in warnings))
        yield from diagnosis_lines(self.diagnoses)


def summary(conversation: Connection) -> str:
    config, seen = conversation.config, conversation.seen
    if config is None:
        return f"Connection {conversation.number}: no config"
    teams = f"{len(seen.teams)} teams, " if len(seen.teams) > 1 else ""
    return (
        f"Connection {conversation.number}: engine {config.release.name}, {config.method}, {teams}"
        f"{counted(seen.buffers, 'buffer')}, {counted(seen.sets, 'set')}"
    )


def recording_report(recording: Recording) -> RecordingReport:
    transcript = transcribe(recording.with_its_fork())
    findings = [*transcript.problems(Level.MUST), *([str(transcript.damage)] if transcript.damage else [])]
    paths = [path for path in (recording.path, recording.trainer_path) if path]
    return RecordingReport(
        paths, "streams" if recording.raw else "recording", recording, transcript, findings=findings
    )


def _connection(conversation: Connection) -> dict[str, Any]:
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
        str(value) if name in _BARE else f"{_WORDS.get(name, name)} {value}"
        for name, value in entry.fields.items()
    )
    name = entry.message + (f" x{entry.count}" if entry.count > 1 else "")
    at = "" if entry.at is None else f"{entry.at:.3f}"
    return [at, entry.sender, entry.offset, entry.size or "", name, ", ".join(notes)]
