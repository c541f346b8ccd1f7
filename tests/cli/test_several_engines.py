import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from lakit.cli import run
from lakit.codec import RELEASES

# 5.5 alone passes no -m.
NOT_55 = """
import sys
if "-m" not in sys.argv: sys.exit("unknown arguments")
from lakit.conformance.minimal import main
main()
"""


@pytest.fixture
def check(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    Path("trainer.py").write_text(NOT_55)

    def check(arguments):
        code = run(["check", *arguments.split(), "--json", "out.json", "--", sys.executable, "trainer.py"])
        cases = json.loads(Path("out.json").read_text())["cases"]
        return code, capsys.readouterr().out, [(c["engine"], c["transport"], c["verdict"]) for c in cases]

    return check


def test_every_engine_is_checked_and_has_a_row_in_each_report(check):
    code, out, cases = check("--engine 5.5 --engine 5.7 --engine 5.5 --only config.crlf --html a --junit b")
    assert code == 1
    assert cases == [(e, t, v) for e, v in (("5.5", "fail"), ("5.7", "pass")) for t in ("socket", "shm")]
    assert re.search(r" +socket +shm *\n5\.5 +1 fail +1 fail\n5\.7 +1 pass +1 pass\n", out)
    assert "FAIL config.crlf on 5.5 socket" in out and "--engine 5.5" in out
    page = Path("a").read_text()
    assert re.findall('<th scope="row">(.*?)<', page) == ["5.5", "5.7"]
    assert len(set(re.findall('<details .*? id="(.*?)"', page))) == 4
    assert len({case.get("name") for case in ElementTree.parse("b").iter("testcase")}) == 4


def test_all_is_every_release_and_fail_fast_skips_the_later_ones(check):
    _, _, cases = check("--engine all --only config.crlf --transport socket --fail-fast")
    assert cases == [(name, "socket", "fail" if name == "5.5" else "skipped") for name in RELEASES]


def test_an_engine_without_any_of_the_cases_is_named_as_left_out(check):
    code, out, cases = check("--engine 5.6 --engine 5.5 --only reply.version --transport socket")
    assert (code, cases) == (0, [("5.6", "socket", "pass")])
    assert "Not tried: engine 5.5" in out
