import io
import re
from dataclasses import replace

import pytest

from lakit.conformance.cases.check import all_cases
from lakit.conformance.reports.results import Report
from lakit.conformance.reports.terminal import Terminal, log_report
from lakit.spec import requirements
from tests.conformance.reports.building import SLOW_EXIT, WRONG_ID, every_verdict, hostile, report, result


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


def shown(report, file=None):
    file = file or io.StringIO()
    terminal = Terminal(file)
    terminal.announce(report)
    with terminal.progress(len(report.results)) as advance:
        for entry in report.results:
            advance(entry)
    terminal.show(report)
    file.seek(0)
    return file.read()


def test_a_failure_is_explained_in_full():
    text = " ".join(shown(every_verdict()).split())
    for part in (
        "FAIL reply.order on socket sent a game's",
        "expected network 2 got network 3 came in the place of 2 effect the editor crashes",
        f"REPLY-ORDER (MUST): {requirements()['REPLY-ORDER'].text}",
        "output | loss 0.5 | sending 3",
        "rerun lakit check --only reply.order --transport socket -- ./trainer",
    ):
        assert part in text


def test_a_provoked_requirement_stands_beside_the_cases_own():
    text = shown(report(result("config.large", "fail", finding=WRONG_ID, after=("config.crlf",))))
    assert re.search(r"rule +CONFIG-SIZE.*seen as +REPLY-ORDER", text, re.DOTALL)
    assert re.search(r"after +config.crlf, on the same launch", text)


def test_passes_take_a_line_for_each_group():
    ids = [case.id for case in all_cases() if case.id.startswith("reply.")]
    text = shown(report(*map(result, ids)))
    assert re.search(rf"^reply +{len(ids)} pass *$", text, re.MULTILINE)
    assert "reply." not in text


def test_skips_with_one_cause_are_one_line():
    text = shown(report(*(result(case.id, "skipped", message="it is dead") for case in all_cases()[:40])))
    assert [line for line in text.splitlines() if "dead" in line] == [
        "skipped 40 cases on socket: it is dead"
    ]


def test_one_cause_is_one_finding_with_its_cases_and_the_worst_comes_first():
    ids = ("stop.playing", "stop.waiting", "stop.inside-set")
    slow = [result(id, "warn", t, finding=SLOW_EXIT) for id in ids for t in ("socket", "shm")]
    text = shown(report(*slow, result("reply.order", "fail", finding=WRONG_ID)))
    _, text = text.split("\n\n", 1)  # the report, without the lines of progress
    assert re.findall("^[A-Z]{4} .*", text, re.MULTILINE) == [
        "FAIL reply.order on socket",
        "WARN stop.playing and 2 more cases on socket and shm",
    ]
    assert text.count(SLOW_EXIT.got) == 1 and f"cases      {', '.join(ids)}" in text


@pytest.mark.parametrize("host", [{}, {"verdict": "fail", "finding": WRONG_ID}], ids=["passed", "same cause"])
def test_a_finding_that_decides_no_verdict_is_still_shown(host):
    first = result("reply.order", "fail", finding=WRONG_ID)
    assert SLOW_EXIT.got in shown(
        report(first, result("reply.order", transport="shm", others=(SLOW_EXIT,), **host))
    )


def test_many_causes_take_a_few_lines_each_if_a_log_has_the_rest():
    output = "step 1\nTraceback (most recent call last):\n  error()\nKeyError: 3\nOSError: closed\nbye"
    cases = list({case.requirement: case for case in all_cases()}.values())[:13]
    many = report(*(result(case.id, "fail", finding=WRONG_ID, output=output) for case in cases))
    text = shown(replace(many, log="check.log"))
    assert len(text.splitlines()) <= 100 and re.findall(r"\| (.*)", text) == ["KeyError: 3"] * 13
    assert all(f"FAIL {case.id} on socket: {case.requirement} (" in text for case in cases)
    assert shown(many).count("  rerun ") == 13


def test_the_screen_gets_the_end_of_the_trainers_output_and_the_log_all_of_it():
    output = "".join(f"update {n}\n" for n in range(17)) + "  step()\n  ^^^^^^\nValueError: no"
    failed = report(result("reply.order", "fail", finding=WRONG_ID, output=output))
    assert re.findall(r"\| (.*)", shown(failed)) == ["update 16", "  step()", "ValueError: no"]
    assert re.findall(r"\| (.*)", log_report(failed)) == output.splitlines()


@pytest.mark.parametrize(
    ("verdicts", "conclusion"),
    [
        (["pass"], "Passed: 1 pass"),
        (["pass", "warn"], "Passed, with warnings: 1 warn, 1 pass"),
        (["pass", "fail", "warn"], "Failed: 1 fail, 1 warn, 1 pass"),
        (["fail", "error"], "A fault in lakit: 1 error, 1 fail"),
        (["unsupported"], "Nothing was judged: 1 unsupported"),
    ],
)
def test_the_last_line_concludes(verdicts, conclusion):
    text = shown(report(*(result("reply.each", verdict) for verdict in verdicts)))
    assert text.splitlines()[-1] == f"{conclusion} in 12.5 s"


def test_a_log_gets_plain_lines_as_results_come():
    file, entries = io.StringIO(), every_verdict().results
    with Terminal(file).progress(8) as advance:
        for entry in entries[:3]:
            advance(entry)
        assert file.getvalue() == f"[3/8] FAIL reply.order on socket: {WRONG_ID.got}\n"


def test_a_terminal_gets_a_bar_and_colour():
    text = shown(every_verdict(), Screen())
    assert "0/8" in text and "\x1b[1;31m" in text


def test_no_color_is_obeyed(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert not re.search(r"\x1b\[(\d+;)*[39]\d[;m]", shown(every_verdict(), Screen()))


def test_a_trainers_text_stays_text():
    text = shown(hostile())
    assert "[bold red]x[/] [/oops] :smile:" in text and r"\x1b[2J" in text
    assert text.replace("\n", "").isprintable()
    assert not re.search(r"^\s*::error::", text, re.MULTILINE)
    assert "\x1b[2J" not in shown(hostile(), Screen())


@pytest.mark.parametrize("encoding", ["cp437", "cp1252", "ascii"])
@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_code_page_gets_what_it_can_hold(encoding, is_terminal):
    class Console(io.TextIOWrapper):
        def isatty(self):
            return is_terminal

    assert r"\u30b2" in shown(hostile(), Console(io.BytesIO(), encoding, "strict"))


def test_a_long_command_is_not_wrapped(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    rerun = "lakit replay" + " word" * 60
    assert rerun in shown(Report("lakit", "", [result("reply.order", "fail", rerun=rerun)]), Screen())


def test_the_verdicts_so_far_are_shown_with_a_line_for_each_cause():
    file = io.StringIO()
    ids = ("reply.order", "reply.each")
    entries = [result(id, "fail", finding=WRONG_ID, broken="REPLY-ORDER") for id in ids]
    entries += [result("stop.playing", "warn", finding=SLOW_EXIT), result("reply.hash", "pass")]
    with (terminal := Terminal(file)).progress(5) as advance:
        for entry in entries:
            advance(entry)
        terminal.waiting(entries, 5)
    assert file.getvalue().splitlines() == [
        f"[1/5] FAIL reply.order on socket: {WRONG_ID.got}",
        f"[3/5] WARN stop.playing on socket: {SLOW_EXIT.got}",
        "[4/5] 2 fail, 1 warn, 1 pass; only long waits are left",
    ]
