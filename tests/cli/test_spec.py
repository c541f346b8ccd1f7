import json
import sys
from xml.etree import ElementTree

import pytest

from lakit.cli import run
from lakit.codec import RELEASES
from lakit.codec.describe.diff import RULES, Change, Kind
from lakit.spec import golden, requirements
from tests.paths import ROOT


@pytest.fixture
def spec(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "examples")])

    def call(*arguments):
        code = run(["spec", *arguments])
        output = capsys.readouterr()
        return code, output.out + output.err

    return call


@pytest.mark.parametrize(
    ("arguments", "name"), [((), "5.7"), (("5.5",), "5.5"), (("--engine", "5.8"), "5.8")]
)
def test_export_prints_the_release(spec, arguments, name):
    code, text = spec("export", *arguments)
    assert (code, json.loads(text)) == (0, golden.export(name))


def test_export_writes_the_other_forms(spec):
    assert (
        "NetworkGuids" in json.loads(spec("export", "--json-schema", "--document", "regions")[1])["required"]
    )
    assert 'name = "level_id"' in spec("export", "studio_fork:STUDIO", "--wireshark")[1]


@pytest.mark.parametrize(
    ("old", "new", "code"), [("5.5", "5.6", 1), ("5.6", "5.7", 1), *((r, r, 0) for r in RELEASES)]
)
def test_diff_exits_alike_for_releases_and_their_files(spec, old, new, code):
    assert spec("export", old, "--output", "old") == spec("export", new, "-o", "a/new.json") == (0, "")
    assert spec("diff", old, new)[0] == spec("diff", "old", "a/new.json")[0] == code


def test_compatible_changes_exit_0(spec, tmp_path):
    export = golden.export("5.7")
    export["timing"]["signal_timeout_s"] = 60
    (tmp_path / "new.json").write_text(json.dumps(export))
    code, text = spec("diff", "5.7", "new.json")
    assert code == 0 and "timeout-lengthened" in text and "0 breaking, 1 compatible" in text


def test_diff_writes_json_and_junit(spec, tmp_path):
    code, text = spec("diff", "5.7", "studio_fork:STUDIO", "--json", "d.json", "--junit", "d.xml")
    assert code == 1 and "level_id: added: i32, after buffer_id" in text
    report = json.loads((tmp_path / "d.json").read_text())
    assert (report["format"], report["breaking"]) == (1, True)
    assert report["changes"][1] == {
        "rule": "field-added",
        "verdict": "breaks-both",
        "path": "messages.Experience.fields.level_id",
        "kind": "added",
        "before": None,
        "after": {"name": "level_id", "type": "i32", "shape": []},
        "message": "added: i32, after buffer_id",
    }
    suite = ElementTree.parse(tmp_path / "d.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("5", "4")
    assert (len(suite), len(suite.findall("testcase/failure"))) == (5, 4)


def test_an_accepted_break_passes_and_a_new_one_does_not(spec, tmp_path):
    spec("export", "studio_fork:STUDIO", "-o", "fork.json")
    assert spec("diff", "5.7", "fork.json", "--json", "accepted.json")[0] == 1
    code, text = spec("diff", "5.7", "fork.json", "--accept", "accepted.json", "--junit", "d.xml")
    assert (
        code == 0 and "after buffer_id (accepted)" in text and "0 breaking, 1 compatible, 4 accepted" in text
    )
    assert ElementTree.parse(tmp_path / "d.xml").find("testsuite").get("skipped") == "4"

    export = json.loads((tmp_path / "fork.json").read_text())
    export["messages"]["Experience"]["fields"][2]["type"] = "i64"  # level_id, which was accepted as an i32
    (tmp_path / "fork.json").write_text(json.dumps(export))
    code, text = spec("diff", "5.7", "fork.json", "--accept", "accepted.json")
    assert code == 1 and "1 breaking, 1 compatible, 3 accepted" in text


def test_no_changes_says_what_was_not_compared(spec):
    assert "not what their values mean" in spec("diff", "5.7", "5.7")[1]


def test_a_report_to_standard_output_stands_alone(spec):
    assert json.loads(spec("diff", "5.7", "5.7", "--json", "-")[1])["changes"] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("export 5.4", "5.4 has a different protocol"),
        ("export 5.5 --engine 5.6", "once"),
        ("export --wireshark --json-schema", "choose one"),
        ("export --document data", "goes with"),
        ("export 5.5 --json-schema --document data", "socket, whole"),
        ("export --output cut.json/x", "cannot write"),
        ("export odd_fork:ODD", "cannot be described"),
        ("diff 5.4 5.5", "5.4 has a different protocol"),
        ("diff 5.7 nowhere:FORK", "cannot load the fork"),
        ("diff 5.7 missing.json", "cannot read missing.json"),
        ("diff cut.json 5.7", "cut.json is not a usable export"),
        ("diff cut.json 5.7 --json ./cut.json", "overwrite"),
        ("diff 5.7 5.7 --accept cut.json", "cut.json is not a report"),
        ("show NO-SUCH-THING-AT-ALL", "no requirement"),
    ],
)
def test_bad_input_gets_a_sentence(spec, tmp_path, arguments, words):
    (tmp_path / "cut.json").write_text('{"format": 1, "rel')
    (tmp_path / "odd_fork.py").write_text(
        "import construct\nfrom lakit.codec import RELEASES, Ping\nstock = RELEASES['5.7']\n"
        "ODD = stock.with_layout(stock.layout(Ping).adding('a' / construct.Int32sl))"
    )
    code, text = spec(*arguments.split())
    assert code == 2 and words in text and "Traceback" not in text


def test_the_rules_are_listed(spec):
    code, text = spec("diff", "--rules")
    assert (code, [line.split()[0] for line in text.splitlines()]) == (0, [rule.id for rule in RULES])


def test_show_lists_the_requirements_and_prints_one(spec):
    assert [line.split()[0] for line in spec("show")[1].splitlines()] == list(requirements())
    wanted = next(r for r in requirements().values() if "](" not in r.text + r.reason)
    code, text = spec("show", wanted.id.lower())
    assert code == 0
    for part in (wanted.id, wanted.level, wanted.text, wanted.reason, wanted.chapter):
        assert part in " ".join(text.split())
    assert f"did you mean {wanted.id}" in spec("show", wanted.id + "X")[1]


def test_a_key_that_moved_shows_every_place():
    before, after = {"socket": ["A.Key"], "data": ["Key"]}, {"socket": ["B.Key"], "trainer": ["Key"]}
    message = Change(Kind.CHANGED, ("config_keys", "Key", "places"), before, after).message
    assert message == "A.Key (socket), Key (data) -> B.Key (socket), Key (trainer)"
