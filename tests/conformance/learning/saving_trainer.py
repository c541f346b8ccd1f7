"""Echoes the networks, and saves them with a fault: `saving_trainer FAULT ARGS...`. It needs no torch."""

import sys
from pathlib import Path

from lakit.codec import build_snapshot, parse_snapshot
from lakit.transport import Session
from tests.conformance.learning.misplacing import transposed

fault, folder = sys.argv[1], Path(sys.argv[-1], "Snapshots")
with Session(sys.argv[2:]) as session:
    run = session.start()
    files = dict(zip(run.config.roles, run.snapshots, strict=True))
    if fault == "critic-as-policy":
        files["policy"] = files["critic"]
    elif fault == "own-format":
        files = dict.fromkeys(files, b"PK")
    elif fault == "transposed":
        files["critic"] = build_snapshot(transposed(parse_snapshot(files["critic"])))
    folder.mkdir()
    for version, _ in enumerate(session):
        session.publish(run.snapshots, version)
        for role, data in files.items():
            (folder / f"{role}_{version}.bin").write_bytes(data)
