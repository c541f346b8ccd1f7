"""Between the judge's events and a recording's records."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path

from lakit.artifacts.recording import LARGEST_RECORD, OPENING, Damage, Kind, Record, build_record
from lakit.codec import Config, ConfigMessage, Party, Release, encode
from lakit.codec.config_json import build_config
from lakit.conformance.judge import events
from lakit.conformance.judge.thresholds import Thresholds
from lakit.conformance.recording.writer import heading
from lakit.files import replacing
from lakit.spec import requirements

_BY_NAME = {kind.__name__: kind for kind in events.Event.__subclasses__()}
_UNSTORED = (events.Data, events.Written)


def save_log(
    path: Path, log: Iterable[tuple[float, events.Event]], release: Release, thresholds: Thresholds
) -> None:
    """A probe's conversation. What the game put into shared memory is kept as the socket's messages."""
    config = None
    with replacing(path) as file:
        about = heading(release.name, timeout_scale=thresholds.scale, answer_s=thresholds.answer_s)
        file.writelines([OPENING, *build_record(Record(Kind.BEGIN, data=about))])
        at = 0.0
        for at, event in log:
            if isinstance(event, events.Written):
                message = event.message
                if isinstance(message, Config):
                    config, message = message, ConfigMessage(build_config(message))
                event = events.Data(event.party, b"".join(encode(message, config)))
            for record in _records(at, event):
                file.writelines(build_record(record))
        file.writelines(build_record(Record(Kind.END, at=at)))


def _records(at: float, event: events.Event) -> Iterator[Record]:
    def pieces(kind: Kind, party: Party, data: bytes) -> Iterator[Record]:
        for start in range(0, len(data), LARGEST_RECORD):
            yield Record(kind, 1, at, party, data[start : start + LARGEST_RECORD])

    if isinstance(event, events.Data):
        yield from pieces(Kind.DATA, event.party, event.data)
    elif isinstance(event, events.Connected | events.Closed):
        yield (
            Record(Kind.CLOSE, 1, at, event.party)
            if isinstance(event, events.Closed)
            else Record(Kind.OPEN, 1, at)
        )
    else:
        yield from pieces(Kind.REGION, Party.TRAINER, getattr(event, "snapshot", b""))
        yield Record(Kind.EVENT, 1, at, data=event_data(event))


def event_data(event: events.Event) -> bytes:
    values = {name: value for name, value in vars(event).items() if not isinstance(value, bytes)}
    return json.dumps({"event": type(event).__name__, **values}).encode()


def event_of(record: Record, region: bytes = b"") -> events.Event:
    """`region` is what the REGION records before it held. Raises Damage."""
    if record.kind is Kind.DATA:
        return events.Data(record.party, record.data)
    if record.kind is Kind.UNREACHABLE:
        return events.Unreachable(record.data[:500].decode(errors="replace"))
    if record.kind is not Kind.EVENT:
        return events.Connected() if record.kind is Kind.OPEN else events.Closed(record.party)
    try:
        values = {**json.loads(record.data), "snapshot": region}
        kind = _BY_NAME[values["event"]]
        if kind is events.Exited:
            return events.Exited(values["code"] and int(values["code"]))
        if kind is events.HeldUp and not 0 <= values["seconds"] < math.inf:
            raise ValueError
        if kind in _UNSTORED or (kind is events.Reading and values["requirement"] not in requirements()):
            raise ValueError
        return kind(*(field.type(values[field.name]) for field in fields(kind) if callable(field.type)))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise Damage("the recording is damaged: it holds an event that lakit does not know") from None
