import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from lakit.conformance.cases.check import all_cases
from lakit.conformance.cases.expectations import read_known_failures
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.reports.formats import html_report, json_report, junit_report
from tests.conformance.reports.building import (
    HOSTILE,
    SLOW_EXIT,
    WRONG_ID,
    every_verdict,
    hostile,
    report,
    result,
)
from tests.paths import ROOT

SAMPLES = Path(__file__).with_name("samples")


def test_json_has_the_promised_keys():
    document = json.loads(json_report(every_verdict()))
    promised = {
        "id": "reply.order",
        "requirement": "REPLY-ORDER",
        "level": "MUST",
        "transport": "socket",
        "verdict": "fail",
        "message": str(WRONG_ID),
        "seconds": 0.25,
    }
    assert document["format"] == 1
    assert document["cases"][2].items() >= promised.items()
    assert document["cases"][2]["finding"]["effect"] == "the editor crashes"
    assert {case["verdict"] for case in document["cases"]} == set(Verdict)
    assert document["summary"] == dict.fromkeys(Verdict, 1) | {"pass": 2}


def test_json_keeps_every_key_of_format_1():
    def shape(value):
        if isinstance(value, dict):
            return {(key, *rest) for key, item in value.items() for rest in shape(item)}
        return set().union(*map(shape, value)) | {()} if isinstance(value, list) else {(type(value),)}

    sample = json.loads((SAMPLES / "report-1.json").read_bytes())
    assert shape(sample) <= shape(json.loads(json_report(every_verdict())))


def test_json_is_ascii_and_keeps_the_trainers_text():
    assert json.loads(json_report(hostile()).encode("ascii"))["cases"][0]["output"].startswith(HOSTILE)


def test_junit_maps_each_verdict():
    suite = ElementTree.fromstring(junit_report(every_verdict()))[0]
    assert {test.get("name"): [child.tag for child in test] for test in suite.iter("testcase")} == {
        "reply.each[socket]": [],
        "reply.each[shm]": [],
        "reply.order[socket]": ["failure"],
        "stop.playing[shm]": ["system-out"],
        "stop.waiting[socket]": ["skipped"],
        "socket.second-game[socket]": ["skipped"],
        "config.large[socket]": ["skipped"],
        "config.crlf[socket]": ["error"],
    }
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["8", "1", "1", "3"]
    assert "| sending 3" in suite.findtext(".//failure")
    assert "lakit check --only reply.order" in suite.findtext(".//failure")


@pytest.mark.parametrize(
    "unfinished",
    [report(result("reply.each", "skipped")), replace(report(result("reply.each")), cut_short="it left")],
)
def test_no_file_shows_an_incomplete_run_as_a_pass(unfinished):
    assert json.loads(json_report(unfinished))["incomplete"]
    assert ElementTree.fromstring(junit_report(unfinished)).get("errors") == "1"
    assert f'<h1 class="fail">{unfinished.conclusion}<' in html_report(unfinished)
    assert "Passed" not in unfinished.conclusion


def test_junit_is_valid_whatever_the_trainer_printed():
    failure = ElementTree.fromstring(junit_report(hostile()).encode("ascii")).find(".//failure")
    for text in (failure.text, failure.get("message")):
        assert "<script>" in text and r"\x1b[2J\x00" in text and "ゲーム" in text


def test_a_known_failures_file_of_format_1_keeps_its_meaning():
    known = read_known_failures(SAMPLES / "known-failures-1.txt")
    known.check_against(all_cases())
    verdicts = [
        known.apply(result(id, verdict, transport, finding=SLOW_EXIT)).verdict
        for id, verdict, transport in [
            ("launch.empty-argument", "fail", "shm"),
            ("stop.playing", "warn", "socket"),
            ("stop.playing", "warn", "shm"),
            ("stop.waiting", "pass", "socket"),
        ]
    ]
    assert verdicts == ["known-failure", "known-failure", "warn", "fail"]


def test_the_manual_shows_that_sample():
    manual = (ROOT / "docs" / "authors" / "ci.md").read_text(encoding="utf-8")
    assert (SAMPLES / "known-failures-1.txt").read_text(encoding="utf-8") in manual
