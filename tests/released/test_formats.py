"""What the last release wrote still opens, and what the commands write still has its keys."""

import hashlib
import json

import pytest

from lakit.cli import run
from tests.released.outputs import OUTPUTS, SAMPLES, stored

# The tests beside each of these open it.
DIGESTS = {
    "checkpoint-1.zip": "83d45a748f4c8ccf",
    "format-1.lakit": "f36d4414ecbacaca",
    "format-1.onnx": "ca15104d7eca0031",
    "format-1.txt": "4d5e43b258a304f1",
    "known-failures-1.txt": "3a616982748f325c",
    "report-1.json": "44a312fc03f0856b",
    "reproduction-1.json": "ae5bdd3af4a53ba1",
}


def keys(value, path=""):
    """Every path to a value, with its type. The items of a list share one path, apart from their `event`."""
    if isinstance(value, dict):
        return {path}.union(*(keys(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        events = [item.get("event", "") if isinstance(item, dict) else "" for item in value]
        return {path}.union(*(keys(item, f"{path}[{e}]") for e, item in zip(events, value, strict=True)))
    kind = {bool: "boolean", int: "number", float: "number", str: "text"}.get(type(value))
    return {path, f"{path}: {kind}"} if kind else {path}


def parse(name, text):
    document = [json.loads(line) for line in text.splitlines()] if name.endswith("l") else json.loads(text)
    # Below its first level, an export's keys are the protocol's own names, which a correction may change.
    return dict.fromkeys(document) if name == "spec-export.json" else document


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "metrics.jsonl")) for name in OUTPUTS]
)
def test_an_output_keeps_its_released_keys(name, tmp_path):
    released = parse(name, (SAMPLES / name).read_text(encoding="utf-8"))
    assert keys(released) - keys(parse(name, OUTPUTS[name](tmp_path))) == set()


@pytest.mark.parametrize("name", DIGESTS)
def test_a_stored_sample_is_still_the_released_one(name):
    assert hashlib.sha256(stored(name).read_bytes()).hexdigest().startswith(DIGESTS[name])


def test_a_released_export_still_shows_what_an_upgrade_breaks(capsys):
    export = str(SAMPLES / "spec-export.json")
    assert run(["spec", "diff", export, export]) == 0
    assert run(["spec", "diff", export, "5.5"]) == 1
    assert "field-removed" in capsys.readouterr().out
