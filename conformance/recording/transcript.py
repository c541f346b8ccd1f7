"""A recording message by message, with what is wrong in it."""

import dataclasses
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from lakit.artifacts.diagnosis import Examiner
from lakit.artifacts.recording import Damage, Kind, Record, Recording
from lakit.codec import (
    CompletionMode,
    Config,
    ConfigMessage,
    Experience,
    InitialNetwork,
    Message,
    Party,
    TrainedNetwork,
)
from lakit.codec.fit import config_misfits
from lakit.codec.hazards import Diagnosis
from lakit.codec.text import printable
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Finding
from lakit.conformance.judge.judging import Judge
from lakit.conformance.judge.streams import Piece
from lakit.conformance.judge.thresholds import Thresholds
from lakit.spec import Level, requirements

_ENDINGS = {Kind.CLOSE: "closes", Kind.RESET: "resets", Kind.UNREACHABLE: "unreachable"}
_STORED = {
    kind.__name__: kind for kind in events.Event.__subclasses__() if kind not in (events.Data, events.Written)
}
"""The events that a record of the kind EVENT can hold, by name."""


@dataclass
class Entry:
    """A message, a run of equal ones without fields, or something that happened to the connection."""

    at: float | None
    """When its last byte passed the proxy; for a run, that of the first."""
    sender: Party
    message: str
    offset: int
    """In its sender's stream."""
    size: int = 0
    count: int = 1
    fields: dict[str, Any] = field(default_factory=dict)


class Connection:
    """One recorded connection, judged as it is read. It keeps an entry for each message, and no bytes."""

    def __init__(self, number: int, recording: Recording) -> None:
        self.number = number
        self.entries: list[Entry] = []
        self.diagnoses: list[Diagnosis] = []
        self._examiners: dict[int, Examiner] = {}
        """By the team's index."""
        scale, answer_s = (recording.about.get(key) for key in ("timeout_scale", "answer_s"))
        self.from_probe = (
            isinstance(scale, int | float) and isinstance(answer_s, int | float) and 0 < scale < 1e9
        )
        """A probe stores when the trainer was quiet. Behind a proxy, it was quiet between the records."""
        thresholds = Thresholds(scale, answer_s) if self.from_probe else Thresholds(answer_s=math.inf)  # type: ignore[arg-type]
        thresholds.may_end_early = not self.from_probe
        release = recording.read_as
        self.judge = Judge(list(Party), release, recording.limits, thresholds, timed=not recording.raw)
        self.seen = self.judge.conversation
        self.seen.in_step = not recording.raw or recording.trainer_path is not None
        self.seen.on_message = self._add
        self._sent = dict.fromkeys(Party, 0)
        self._region = bytearray()
        self._at: float | None = None

    @property
    def config(self) -> Config | None:
        """The first team's."""
        return self.seen.teams[0].config

    @property
    def findings(self) -> list[Finding]:
        return list(self.judge.findings.values())

    def take(self, record: Record) -> None:
        self._at, at = record.at, record.at or 0.0
        if record.kind is Kind.REGION:
            self._region += record.data
            return
        if self.seen.timed and not self.from_probe:
            self.judge.take(at, events.Quiet())
        if record.kind is Kind.END:
            return
        event, self._region = _event_of(record, bytes(self._region)), bytearray()
        self.judge.take(at, event)
        self._sent[record.party] += len(record.data) * (record.kind is Kind.DATA)
        if record.kind in _ENDINGS:
            fields = {"reason": printable(event.reason)} if isinstance(event, events.Unreachable) else {}
            ending = Entry(
                record.at, record.party, _ENDINGS[record.kind], self._sent[record.party], fields=fields
            )
            self.entries.append(ending)

    def finish(self) -> None:
        self.judge.conclude()
        for examiner in self._examiners.values():
            self.diagnoses += examiner.conclude()
        for party, loss in self.seen.losses.items():
            size = max(self._sent[party] - loss.offset, 0)
            self.entries.append(
                Entry(None, party, "lost", loss.offset, size, fields={"reason": loss.problem})
            )

    def _add(self, party: Party, piece: Piece) -> None:
        name, last = type(piece.message).__name__, self.entries[-1] if self.entries else None
        teams = self.seen.game.decoder.teams
        team = teams.index_of(piece.message)
        config = teams.configs[team] if teams else None
        fields = _fields(piece.message, config)
        if len(teams) > 1 and fields:
            fields = {"team": team + 1, **fields}
        if config and isinstance(piece.message, ConfigMessage) and not config_misfits(config):
            self._examiners[team] = Examiner(config)
            self.diagnoses += self._examiners[team].take_config()
        elif team in self._examiners and isinstance(piece.message, Experience):
            self.diagnoses += self._examiners[team].take(piece.message)
        count = piece.size if name == "Ping" else 1
        if last and piece.size == count and last.message == name:
            last.count, last.size = last.count + count, last.size + count
        else:
            self.entries.append(Entry(self._at, party, name, piece.offset, piece.size, count, fields))


@dataclass(frozen=True)
class Transcript:
    conversations: list[Connection]
    damage: Damage | None

    def problems(self, *levels: Level) -> Iterator[str]:
        """The findings of these levels, each as a sentence."""
        for conversation in self.conversations:
            place = f"connection {conversation.number}: " if len(self.conversations) > 1 else ""
            for finding in conversation.findings:
                if finding.level in levels:
                    yield printable(f"{place}{finding.requirement}: {finding}")


def transcribe(recording: Recording) -> Transcript:
    """Damage ends the transcript. ProtocolError is raised only for a file that is no recording."""
    connections: dict[int, Connection] = {}
    started, damage, last = None, None, Record(Kind.END)
    try:
        for last in recording.records():
            if last.kind is Kind.BEGIN:
                continue
            if last.connection:
                if last.connection not in connections:
                    connections[last.connection] = Connection(last.connection, recording)
                connection = connections[last.connection]
                # Only a connection with a config is a game, to which the launched trainer owes anything.
                if started and connection.config and events.Started not in connection.seen.time.marks:
                    connection.take(replace(started, at=connection.seen.time.now))
                connection.take(last)
            elif last.kind is Kind.EVENT and isinstance(_event_of(last), events.Started):
                started = last
            else:
                _tell_games(connections.values(), last)
    except Damage as error:
        damage = error
        _tell_games(connections.values(), Record(Kind.END, at=last.at))
    for connection in connections.values():
        connection.finish()
    return Transcript(list(connections.values()), damage)


def _tell_games(connections: Iterable[Connection], record: Record) -> None:
    """Gives a record about the whole trainer to the games that are still there, or else to the last to leave.

    A trainer with several games need not exit before the last has left.
    """
    games = [connection for connection in connections if connection.config]
    present = [game for game in games if not game.seen.ending.game_left]
    for game in present or sorted(games, key=lambda game: game.seen.time.now)[-1:]:
        game.take(record)


def _event_of(record: Record, region: bytes = b"") -> events.Event:
    """A record's event. `region` has the data of the REGION records before it. Raises Damage."""
    if record.kind is Kind.DATA:
        return events.Data(record.party, record.data)
    if record.kind is Kind.UNREACHABLE:
        return events.Unreachable(record.data[:500].decode(errors="replace"))
    if record.kind is not Kind.EVENT:
        return events.Connected() if record.kind is Kind.OPEN else events.Closed(record.party)
    try:
        values = {**json.loads(record.data), "snapshot": region}
        kind = _STORED[values["event"]]
        if kind is events.Exited:
            return events.Exited(values["code"] and int(values["code"]))
        if kind is events.HeldUp and not 0 <= values["seconds"] < math.inf:
            raise ValueError
        if kind is events.Reading and values["requirement"] not in requirements():
            raise ValueError
        return kind(*(f.type(values[f.name]) for f in dataclasses.fields(kind) if callable(f.type)))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise Damage("the recording is damaged: it holds an event that lakit does not know") from None


def _fields(message: Message, config: Config | None) -> dict[str, Any]:
    if config is None:
        return {}
    if isinstance(message, ConfigMessage):
        return {"release": config.release.name, "method": config.method.value}
    layout = config.release.layout(type(message))
    fields: dict[str, Any] = {k: v for k, v in layout.unpack(message).items() if isinstance(v, int)}
    if isinstance(message, InitialNetwork | TrainedNetwork) and (role := config.role_of(message.network_id)):
        fields["role"] = role
    if isinstance(message, Experience) and message.completion_modes is not None:
        fields["terminated"] = int((message.completion_modes == CompletionMode.Terminated).sum())
    return fields
