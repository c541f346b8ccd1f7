"""Judges a snapshot that came back against the one that the game sent."""

import struct
from collections.abc import Iterator

from lakit.codec import Config, ProtocolError, Snapshot, parse_snapshot
from lakit.codec.snapshot import SNAPSHOT_HEADER_SIZE, non_finite_weights, structure_difference, walk_layers
from lakit.conformance.probe.findings import FAILS, Finding

_SKIPS = "the game logs a size error and skips this network on every step"
_HEADER = (
    ("magic number", "REPLY-HEADER", f"the engine refuses it, and {FAILS}"),
    ("format version", "REPLY-HEADER", f"the engine refuses it, and {FAILS}"),
    ("input size", "REPLY-HEADER", _SKIPS),
    ("output size", "REPLY-HEADER", _SKIPS),
    (
        "compatibility hash",
        "REPLY-HASH",
        "the engine stores it, and refuses the network when it is next loaded",
    ),
    ("model length", "REPLY-HEADER", "the editor crashes, now or on the next set"),
)


def judge_snapshot(
    config: Config, network_id: int, sent: bytes, got: bytes
) -> tuple[Snapshot | None, list[Finding]]:
    """Also gives the network, if it is fit to play with."""
    name = f"the {config.roles[network_id]}" if network_id < len(config.roles) else f"network {network_id}"
    findings = list(_header_findings(name, sent, got))
    try:
        # Under the game's own header, so that a fault there does not hide one in the model.
        snapshot = parse_snapshot(sent[:SNAPSHOT_HEADER_SIZE] + got[SNAPSHOT_HEADER_SIZE:])
    except ProtocolError as error:
        consequence = "the game silently keeps its old weights, or the editor crashes"
        return None, [
            *findings,
            Finding("REPLY-MODEL", "a well-formed model", f"{name} does not parse: {error}", consequence),
        ]
    if difference := structure_difference(parse_snapshot(sent), snapshot):
        newest = max(layer.kind for _, layer in walk_layers(snapshot))
        if newest > config.release.highest_layer_kind:
            got_kind = f"{name} has a {newest.name} layer, which engine {config.release.name} lacks"
            findings.append(Finding("REPLY-MODEL", "known layer kinds", got_kind, "the editor crashes"))
        consequence = "the game runs another network than the one that it built"
        findings.append(
            Finding(
                "REPLY-STRUCTURE",
                "the structure that was sent",
                f"{name} has changed: {difference}",
                consequence,
            )
        )
    if paths := non_finite_weights(snapshot):
        consequence = "the editor crashes when that reaches the network's output"
        return None, [
            *findings,
            Finding(
                "REPLY-FINITE",
                "finite weights",
                f"{name} has a NaN or an infinity in {paths[0]}",
                consequence,
            ),
        ]
    return snapshot, findings


def _header_findings(name: str, sent: bytes, got: bytes) -> Iterator[Finding]:
    words = zip(_HEADER, struct.unpack_from("<6I", sent), struct.unpack_from("<6I", got), strict=True)
    for (field, requirement, consequence), ours, theirs in words:
        if ours != theirs:
            style = "#010x" if field in ("magic number", "compatibility hash") else "d"
            yield Finding(
                requirement,
                f"the {field} {ours:{style}}",
                f"{name} came back with the {field} {theirs:{style}}",
                consequence,
            )
