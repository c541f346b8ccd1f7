"""A recording message by message, with what is wrong in it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lakit.codec import (
    CompletionMode,
    Config,
    ConfigMessage,
    Experience,
    InitialNetwork,
    Message,
    Party,
    Release,
    TrainedNetwork,
    printable,
)
from lakit.conformance.engine_check.stream import GameStream, Loss, Piece
from lakit.conformance.probe import Finding
from lakit.conformance.probe.findings import FAILS
from lakit.conformance.recording.format import Damage, Kind, Record
from lakit.conformance.recording.judging import Judge
from lakit.conformance.recording.sources import Recording
from lakit.conformance.recording.trainer_stream import TrainerStream
from lakit.spec import Level, requirements

_SHIFTS = ("REPLY-LENGTH", "SOCK-PING-BETWEEN")
_ENDINGS = {Kind.CLOSE: "closes", Kind.RESET: "resets", Kind.UNREACHABLE: "unreachable"}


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


class Conversation:
    """One connection. Memory holds the entries and a message or two, however long it was."""

    def __init__(self, number: int, recording: Recording, release: Release | None) -> None:
        self.number = number
        self.entries: list[Entry] = []
        has_trainer = not recording.raw or recording.trainer_path is not None
        self.judge = Judge(recording.limits, timed=not recording.raw, has_trainer=has_trainer)
        self.game = GameStream(release, recording.limits)
        self.trainer = TrainerStream(recording.limits, timed=not recording.raw)
        self.losses: dict[Party, Loss] = {}
        self._raw = recording.raw
        self._sent = dict.fromkeys(Party, 0)
        self._first_to_close: Party | None = None
        self._loss_entries: dict[Party, Entry] = {}

    @property
    def config(self) -> Config | None:
        return self.judge.game.config

    @property
    def findings(self) -> list[Finding]:
        return list(self.judge.findings.values())

    def take(self, record: Record) -> None:
        self.judge.tick(record.at or 0.0)
        if record.kind is Kind.DATA:
            self._sent[record.party] += len(record.data)
            self._take_data(record)
        elif record.kind in _ENDINGS:
            self._take_ending(record)

    def finish(self) -> None:
        """A stream that ends inside a message is at fault only if its sender was the one who ended it."""
        if self.game.loss is None and self.game.decoder.layout and self._has_broken_off(Party.ENGINE):
            self.game.break_off("the stream ends")
        if self.game.loss:
            self._lose(Party.ENGINE, self.game.loss)
        # Without the config, the trainer's bytes cannot be sized through no fault of its own.
        if (self.config or not self.game.loss) and (
            self.trainer.lost_at is not None
            or (self.trainer.decoder.layout and self._has_broken_off(Party.TRAINER))
        ):
            loss = self.trainer.explain()
            if self.trainer.lost_at is not None and loss.finding.requirement in _SHIFTS:
                self.judge.excuse_last_snapshot()
            self._lose(Party.TRAINER, loss)
        self.judge.finish()

    def _has_broken_off(self, party: Party) -> bool:
        if party is Party.TRAINER and self.judge.game.stopped and not self._raw:
            return "TIME-SILENCE" in self.judge.findings
        return self._raw or self._first_to_close is party

    def _take_data(self, record: Record) -> None:
        stream = self.game if record.party is Party.ENGINE else self.trainer
        if stream is self.trainer:
            self.judge.heard_trainer(between_messages=stream.decoder.layout is None)
        for piece in stream.feed(record.data):
            if isinstance(piece.message, ConfigMessage) and self.game.decoder.config:
                self.judge.game.take_config(self.game.decoder.config, piece.message.json)
            else:
                self.judge.take(piece.message)
            self._add(record, piece)
        self.trainer.decoder.config = self.config
        if stream.lost_at is not None and record.party not in self._loss_entries:
            self.judge.in_step = False
            self._loss_entries[record.party] = Entry(record.at, record.party, "lost", stream.lost_at)
            self.entries.append(self._loss_entries[record.party])

    def _take_ending(self, record: Record) -> None:
        entry = Entry(record.at, record.party, _ENDINGS[record.kind], self._sent[record.party])
        self.entries.append(entry)
        self._first_to_close = self._first_to_close or record.party
        if record.kind is Kind.UNREACHABLE:
            entry.fields["reason"] = reason = printable(record.data[:500].decode(errors="replace"))
            self.judge.game.record(Finding("LAUNCH-READY", "a trainer that listens", reason, FAILS))
        self.judge.leave(record.party)

    def _add(self, record: Record, piece: Piece) -> None:
        name, last = type(piece.message).__name__, self.entries[-1] if self.entries else None
        if last and piece.size == 1 and last.message == name:
            last.count, last.size = last.count + 1, last.size + 1
        else:
            fields = _fields(piece.message, self.game.decoder.config)
            self.entries.append(Entry(record.at, record.party, name, piece.offset, piece.size, 1, fields))

    def _lose(self, party: Party, loss: Loss) -> None:
        if party not in self._loss_entries:
            self._loss_entries[party] = Entry(None, party, "lost", loss.offset)
            self.entries.append(self._loss_entries[party])
        entry, finding = self._loss_entries[party], loss.finding
        entry.size, entry.fields["reason"] = self._sent[party] - loss.offset, finding.got
        self.losses[party], self.judge.in_step = loss, False
        got = f"the {party}'s stream lost its place at offset {loss.offset}: {finding.got}"
        self.judge.findings[finding.requirement] = Finding(
            finding.requirement, finding.expected, got, finding.consequence
        )


@dataclass(frozen=True)
class Transcript:
    conversations: list[Conversation]
    damage: Damage | None

    def problems(self, *levels: Level) -> Iterator[str]:
        """The findings of these levels, each as a sentence."""
        for conversation in self.conversations:
            place = f"connection {conversation.number}: " * (len(self.conversations) > 1)
            for finding in conversation.findings:
                if requirements()[finding.requirement].level in levels:
                    yield printable(f"{place}{finding.requirement}: {finding}")


def transcribe(recording: Recording) -> Transcript:
    """Damage ends the transcript. ProtocolError is raised only for a file that is no recording."""
    conversations: dict[int, Conversation] = {}
    release, damage, now = recording.release, None, 0.0
    try:
        for record in recording.records():
            now = record.at or 0.0
            if record.kind is Kind.BEGIN:
                release = recording.release_given(record)
            elif record.kind is not Kind.END:
                if record.connection not in conversations:
                    conversations[record.connection] = Conversation(record.connection, recording, release)
                conversations[record.connection].take(record)
    except Damage as error:
        damage = error
    for conversation in conversations.values():
        conversation.judge.tick(now)
        conversation.finish()
    return Transcript(list(conversations.values()), damage)


def _fields(message: Message, config: Config | None) -> dict[str, Any]:
    if config is None:
        return {}
    if isinstance(message, ConfigMessage):
        return {"release": config.release.name, "method": config.method.value}
    layout = config.release.layout(type(message))
    fields: dict[str, Any] = {k: v for k, v in layout.unpack(message).items() if isinstance(v, int)}
    if isinstance(message, InitialNetwork | TrainedNetwork) and message.network_id < len(config.roles):
        fields["role"] = config.roles[message.network_id]
    if isinstance(message, Experience) and message.completion_modes is not None:
        fields["terminated"] = int((message.completion_modes == CompletionMode.Terminated).sum())
    return fields
