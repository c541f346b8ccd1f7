"""Conversations to record, from the captures or made to order."""

import struct
from pathlib import Path

from lakit.artifacts.recording import OPENING, Kind, Record, Recording, build_record
from lakit.codec import ConfigMessage, InitialNetwork, Party, TrainedNetwork, encode
from lakit.codec.config_json import build_config
from lakit.conformance.judge.events import Started
from lakit.conformance.recording.transcript import transcribe
from lakit.conformance.recording.writing import event_data
from tests.paths import VECTORS

CAPTURES = VECTORS / "captures"
SAMPLE = Path(__file__).with_name("format-1.lakit")
ENGINE, TRAINER = Party


def streams(name):
    return [CAPTURES / name / "engine-to-trainer.bin", CAPTURES / name / "trainer-to-engine.bin"]


def file_of(records):
    return OPENING + b"".join(piece for record in records for piece in build_record(record))


def wire(game, *messages, release=None):
    return b"".join(piece for message in messages for piece in encode(message, game.config, release))


def opening(game):
    networks = (InitialNetwork(i, snapshot) for i, snapshot in enumerate(game.snapshots))
    return wire(game, ConfigMessage(build_config(game.config)), *networks)


def networks(game, version=0):
    return [TrainedNetwork(i, snapshot, version) for i, snapshot in enumerate(game.snapshots)]


def nudged(snapshot, by):
    """With its last float changed."""
    return snapshot[:-4] + struct.pack("<f", struct.unpack("<f", snapshot[-4:])[0] + by)


def save(path, *events, launched=False):
    """An event is a party with bytes or a Kind, or a number of seconds to let pass."""
    records, now = [Record(Kind.BEGIN, data=b"{}"), Record(Kind.OPEN, 1)], 0.0
    if launched:
        records.insert(1, Record(Kind.EVENT, data=event_data(Started(False, True, True))))
    for event in events:
        if isinstance(event, float):
            now += event
        elif isinstance(event[1], Kind):
            records.append(Record(event[1], 1, now, event[0]))
        else:
            records.append(Record(Kind.DATA, 1, now, *event))
    path.write_bytes(file_of([*records, Record(Kind.END, at=now)]))
    return path


def findings(path):
    (conversation,) = transcribe(Recording(path)).conversations
    return {finding.requirement: finding.got for finding in conversation.findings}
