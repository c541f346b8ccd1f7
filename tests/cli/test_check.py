import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from lakit.cli import run
from lakit.conformance.launch import ReservedPort
from lakit.conformance.target import MINIMAL_TRAINER
from tests.conformance.cases.trainers import SOURCE, check_of
from tests.conformance.reports.trainers import Trainer

SOCKET = ("--transport", "socket")
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals or quoting")


@pytest.fixture
def check(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def check(*arguments):
        code = run(["check", *map(str, arguments)])
        return code, *capsys.readouterr()

    return check


def verdicts(path="out.json"):
    return {(c["id"], c["transport"]): c["verdict"] for c in json.loads(Path(path).read_bytes())["cases"]}


def test_a_sound_trainer_passes_on_both_transports_and_gets_every_report(check):
    files = ("--json", "out.json", "--junit", "new/folder/out.xml", "--html", "out.html")
    code, out, err = check("--only", "launch.path-spaces", *files, "--", *MINIMAL_TRAINER.command)
    assert (code, err) == (0, "Wrote out.json\nWrote new/folder/out.xml\nWrote out.html\n")
    assert out.startswith("Checking the minimal trainer") and "Passed: 2 pass" in out
    assert verdicts() == {("launch.path-spaces", "socket"): "pass", ("launch.path-spaces", "shm"): "pass"}
    assert ElementTree.parse("new/folder/out.xml").getroot().get("tests") == "2"
    assert "<template" in Path("out.html").read_text()


@posix_only
def test_a_failure_exits_with_1_and_its_command_reruns_it(check, tmp_path):
    trainer = Trainer(tmp_path, "picky")
    code, out, _ = check("--only", "launch.e*", "--only", "launch.path-s*", *SOCKET, "--", *trainer.command)
    assert code == 1 and "| an empty argument" in out and "1 fail, 1 pass" in out
    log = Path("lakit-output", "check.log")
    assert str(log) in out and "| an empty argument" in log.read_text()
    words = shlex.split(re.search("rerun +(.*)", out)[1])
    code, out, _ = check(*words[words.index("check") + 1 :])
    assert code == 1 and "Failed: 1 fail in" in out


@pytest.mark.slow
def test_a_warning_fails_only_when_strict(check, tmp_path):
    arguments = ("--only", "stop.playing", *SOCKET, "--", *Trainer(tmp_path, "grumpy").command)
    code, out, _ = check(*arguments)
    assert code == 0 and "WARN stop.playing" in out
    code, out, _ = check("--strict", *arguments)
    assert code == 1 and "FAIL stop.playing" in out


def test_a_failing_conversation_is_kept_for_inspect(check, tmp_path, capsys):
    trainer = [sys.executable, "-S", str(SOURCE), "swaps-networks"]
    code, out, _ = check("--only", "reply.order", "--record", tmp_path / "kept", "--", *trainer)
    files = sorted((tmp_path / "kept").iterdir())
    assert [file.name for file in files] == ["reply.order.5.7.shm.lakit", "reply.order.5.7.socket.lakit"]
    assert code == 1 and "recording" in out
    for file in files:
        assert run(["inspect", str(file)]) == 1
        assert "REPLY-ORDER" in capsys.readouterr().out


def test_known_failures_are_strict(check, tmp_path):
    trainer = Trainer(tmp_path, "picky")
    arguments = ("--known-failures", "known.txt", "--json", "out.json", *SOCKET, "--", *trainer.command)
    Path("known.txt").write_text("launch.empty-argument\nlaunch.path-spaces\n", encoding="utf-16")
    assert check("--only", "launch.empty-argument", *arguments)[0] == 0
    assert list(verdicts().values()) == ["known-failure"]
    code, out, _ = check("--only", "launch.path-spaces", *arguments)
    assert code == 1 and "known.txt, line 2" in out


def test_fail_fast_skips_the_rest(check, tmp_path):
    trainer = Trainer(tmp_path, "dead")
    code, *_ = check(
        "--only", "config.crlf", "--fail-fast", "--jobs", 1, "--json", "out.json", "--", *trainer.command
    )
    # One launch for the case, and one for the plain conversation that tells whether its input is to blame.
    assert (code, sorted(verdicts().values()), len(trainer.launches())) == (1, ["fail", "skipped"], 2)


def test_a_fault_in_the_kit_exits_with_3(check, monkeypatch):
    monkeypatch.setattr("lakit.conformance.cases.case.Setup.game", lambda *arguments: 1 / 0)
    code, out, _ = check("--only", "config.crlf", "--json", "out.json")
    assert code == 3 and "ZeroDivisionError" in out and set(verdicts().values()) == {"error"}


def test_a_report_on_standard_output_has_it_to_itself(check, tmp_path):
    code, out, err = check("--only", "config.crlf", "--json", "-", "--", *Trainer(tmp_path, "dead").command)
    assert code == 1 and json.loads(out)["summary"]["fail"] == 2 and "no GPU <found>" in err


def test_it_says_why_a_transport_is_left_out(check, tmp_path):
    _, out, _ = check("--only", "config.crlf", "--", *Trainer(tmp_path, "dead").command, "{port}")
    assert "Not tried: shared memory, since the command has placeholders, but no {guid}." in out


def test_it_attaches_to_a_running_trainer(check, tmp_path):
    with contextlib.closing(ReservedPort()) as port:
        address = f"127.0.0.1:{port.number}"
        with subprocess.Popen([*MINIMAL_TRAINER.command, "Training", "Socket", address, tmp_path]) as trainer:
            try:
                only = ("--only", "config.crlf", "--only", "launch.ready")
                code, out, _ = check("--connect", address, "--timeout-scale", 20, *only, "--json", "out.json")
            finally:
                trainer.kill()
    assert code == 0 and "since --connect" in out
    assert verdicts() == {("launch.ready", "socket"): "unsupported", ("config.crlf", "socket"): "pass"}


def test_a_run_that_judges_nothing_is_no_pass(check):
    with contextlib.closing(ReservedPort()) as port:
        code, out, _ = check("--connect", f"127.0.0.1:{port.number}", "--only", "launch.ready")
    assert code == 1 and out.splitlines()[-1].startswith("Nothing was judged: 1 unsupported")


@pytest.mark.parametrize("command", ["check", "fuzz"])
def test_a_missing_trainer_after_the_dashes_is_not_replaced_by_our_own(command, capsys):
    assert run([command, "--strict", "--"]) == 2 and "no trainer follows" in capsys.readouterr().err


def test_the_summary_says_what_was_not_tried(check, tmp_path):
    only = ("--only", "config.crlf", "--only", "shm.ask", "--timeout-scale", 2)
    code, out, _ = check(*only, *SOCKET, "--", *MINIMAL_TRAINER.command)
    untried = " ".join(line for line in out.splitlines()[-9:] if line.startswith("Not tried: "))
    for words in (
        "of your own",
        "shared memory",
        "cases that --only",
        "'shm.ask'",
        "timeouts",
        "--learning",
        "--soak",
    ):
        assert words in untried
    assert code == 0 and not any(tmp_path.iterdir())


def test_list_shows_each_case_and_launches_nothing(check, tmp_path):
    trainer = Trainer(tmp_path, "sound")
    code, out, _ = check("--list", "--", *trainer.command)
    rows = {line.split()[0]: line.split(maxsplit=4)[1:] for line in out.splitlines()}
    assert code == 0 and not trainer.launches()
    assert rows.keys() == {case.id for case, _ in check_of().cases}
    assert rows["config.crlf"] == ["MUST", "CONFIG-TEXT", "socket,shm", "a config with Windows line ends"]
    assert "shm.ask" not in check("--list", *SOCKET)[1]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--only", "replies.*"], "matches no case"),
        (["--skip", "*"], "no case is left"),
        (["--known-failures", "absent.txt"], "cannot read absent.txt"),
        (["--known-failures", "stale.txt"], "stale.txt, line 1: 'gone.*' matches no case"),
        (["--known-failures", "known.txt", "--html", "known.txt"], "named twice"),
        (["--html", "./kept.json"], "named twice"),
        (["--html", "sound trainer.py"], "named twice"),
        (["--html", "."], "cannot write"),
        (["--html", "kept.json/report.html"], "cannot write"),
        (["--html", "x" * 300], "cannot write"),
        (["--html", ""], "needs the name of a file"),
        (["--html", "--strict"], "needs the name of a file"),
        (["--timeout-scale", "0.5"], "not between 1 and"),
        (["--timeout-scale", "nan"], "not between 1 and"),
        (["--timeout-scale", "inf"], "not between 1 and"),
        (["--jobs", "0"], "--jobs"),
        (["--engine", "5.4"], "5.4"),
        (["--connect", "127.0.0.1:1"], "not both"),
        (["no-such-program"], "cannot start"),
    ],
)
def test_bad_usage_is_found_before_the_run_and_changes_nothing(check, tmp_path, arguments, complaint):
    trainer = Trainer(tmp_path, "sound")
    for name, text in {"kept.json": "kept", "stale.txt": "gone.*", "known.txt": "stop.*"}.items():
        Path(name).write_text(text)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    code, out, err = check("--json", "kept.json", "--junit", "new/a.xml", *arguments, "--", *trainer.command)
    assert (code, out) == (2, "") and complaint in err and "Traceback" not in err
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@posix_only
def test_a_program_that_the_system_refuses_keeps_the_old_report(check):
    Path("trainer").write_bytes(b"\0\1")
    Path("trainer").chmod(0o755)
    Path("kept.json").write_text("kept")
    code, _, err = check("--only", "config.crlf", "--json", "kept.json", "--", "./trainer")
    assert (code, Path("kept.json").read_text()) == (2, "kept") and "cannot start" in err


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["check", "--list"],
        ["check", "--only", "config.crlf", "--html", "a", "--", *MINIMAL_TRAINER.command],
    ],
)
def test_torch_is_never_imported(arguments, tmp_path):
    code = "import sys, lakit.cli; print(lakit.cli.run(sys.argv[1:]), 'torch' in sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", code, *arguments], cwd=tmp_path, text=True)
    assert out.splitlines()[-1] == "0 False"


def test_a_reader_that_leaves_costs_neither_the_files_nor_the_exit_code(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "lakit", "check", "--only", "config.crlf", *SOCKET, "--json", "out.json"]
    with os.fdopen(writing, "wb") as pipe:
        ended = subprocess.run([*command, "--", *MINIMAL_TRAINER.command], cwd=tmp_path, stdout=pipe)
    assert ended.returncode == 0 and list(verdicts(tmp_path / "out.json").values()) == ["pass"]


@pytest.mark.skipif(sys.platform != "linux", reason="looks into /dev/shm")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
def test_an_interrupted_check_leaves_nothing_behind(signal_name, tmp_path):
    trainer, temp, kept = Trainer(tmp_path, "lingering"), tmp_path / "temp", tmp_path / "kept.json"
    temp.mkdir()
    kept.write_text("kept")
    arguments = ["check", "--only", "timing.long-play", "--timeout-scale", "100", "--json", kept, "--"]
    lakit = subprocess.Popen(
        [sys.executable, "-m", "lakit", *arguments, *trainer.command],
        env={**os.environ, "TMPDIR": str(temp)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    try:
        regions = set()
        while len(regions) < 2 or len(trainer.launches()) < 2:  # the controls, and at least one array
            assert lakit.poll() is None
            maps = Path(f"/proc/{lakit.pid}/maps").read_text()
            regions = set(re.findall(r"/dev/shm/\S+", maps))
            time.sleep(0.02)
        assert all(map(os.path.exists, regions)) and any(temp.iterdir())
        lakit.send_signal(getattr(signal, signal_name))
        out = lakit.communicate(timeout=300)[0]
    finally:
        lakit.terminate()
    assert lakit.returncode == 130 and "Interrupted" in out and "Traceback" not in out
    assert not any(map(psutil.pid_exists, trainer.launches()))
    assert not any(map(os.path.exists, regions)) and not any(temp.iterdir())
    assert kept.read_text() == "kept"
    address = next(
        words[words.index("Socket") + 1] for words in trainer.launches().values() if "Socket" in words
    )
    socket.create_server(("127.0.0.1", int(address.partition(":")[2]))).close()


def test_quick_says_what_it_left_out(check):
    only = ("--only", "launch.path-spaces", "--only", "timing.l*")
    code, out, _ = check("--quick", *only, *SOCKET, "--", *MINIMAL_TRAINER.command)
    assert code == 0 and "Passed: 1 pass" in out
    assert (
        "Not tried: 3 cases that --quick left out, which wait long or need more launches (timing 3)." in out
    )
    assert "matches no case" not in out
