"""A recording, or the raw streams of a socket."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from lakit.artifacts.recording import Recording, is_recording, stream_sender
from lakit.codec import Limits, Party, ProtocolError, Release
from lakit.codec.text import counted
from lakit.conformance.recording.transcript import Connection, Entry, Transcript, transcribe
from lakit.inspection.report import FileReport, Source, Unreadable, diagnosis_lines, table
from lakit.spec import Level

_WORDS = {"network_id": "id", "buffer_id": "buffer", "episode_count": "episodes", "step_count": "steps"}
_BARE = ("role", "method", "reason")


@dataclass
class Unopened(FileReport):
    """Reading has to wait until each stream has found its other half."""

    sender: Party | None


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
    return (
        f"Connection {conversation.number}: engine {config.release.name}, {config.method}, "
        f"{counted(seen.team.buffers, 'buffer')}, {counted(len(seen.team.sets), 'set')}"
    )


def read_conversation_file(source: Source, limits: Limits) -> FileReport | None:
    """Comes before the networks' reader, which would find the snapshots inside these."""
    sender = stream_sender(source.head)
    if sender is None and not is_recording(source.head):
        return None
    if not source.size:
        raise ProtocolError("a conversation cannot be read from a pipe; save it to a file")
    return Unopened([source.path], "unopened", sender)


def open_conversations(
    reports: list[FileReport], release: Release | None, limits: Limits
) -> list[FileReport]:
    """Give each game's stream its trainer's: any that was named if it is alone, else the one beside it."""
    games = [r for r in reports if isinstance(r, Unopened) and r.sender is Party.ENGINE]
    trainers: list[FileReport] = [r for r in reports if isinstance(r, Unopened) and r.sender is Party.TRAINER]
    if len(reports) == 2 and len(games) == 1 and not trainers:
        # A trainer's stream that is empty, or wrong from its first byte, looks like nothing.
        trainers = [r for r in reports if r.paths[0].is_file() and "trainer" in r.paths[0].name.lower()]
        trainers = [r for r in trainers if r is not games[0] and r.kind not in ("config", "trainer-config")]
    for game in games:
        for trainer in trainers:
            if len(games) == 1 or trainer.paths[0].parent == game.paths[0].parent:
                game.paths += trainer.paths
                trainers.remove(trainer)
                reports = [report for report in reports if report is not trainer]
                break
    return [_open(r, release, limits) if isinstance(r, Unopened) else r for r in reports]


def recording_report(recording: Recording) -> RecordingReport:
    transcript = transcribe(recording.with_its_fork())
    findings = [*transcript.problems(Level.MUST), *([str(transcript.damage)] if transcript.damage else [])]
    paths = [path for path in (recording.path, recording.trainer_path) if path]
    return RecordingReport(
        paths, "streams" if recording.raw else "recording", recording, transcript, findings=findings
    )


def _open(report: Unopened, release: Release | None, limits: Limits) -> FileReport:
    if report.sender is Party.TRAINER:
        return Unreadable(report.paths, "this is a trainer's raw stream; give the game's too, which sizes it")
    first, *rest = report.paths
    try:
        return recording_report(
            Recording(first, bool(report.sender), next(iter(rest), None), release, limits)
        )
    except OSError as error:
        return Unreadable(report.paths, error.strerror or str(error))
    except ProtocolError as error:
        return Unreadable(report.paths, str(error))


def _connection(conversation: Connection) -> dict[str, Any]:
    config = conversation.config
    return {
        "number": conversation.number,
        "release": config and config.release.name,
        "method": config and config.method.value,
        "buffers": conversation.seen.team.buffers,
        "sets": len(conversation.seen.team.sets),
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
