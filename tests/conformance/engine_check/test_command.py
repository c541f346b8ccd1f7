import contextlib
import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lakit.cli import run
from lakit.codec import RELEASES, Transport
from lakit.conformance.engine_check.cases import select_cases
from lakit.conformance.engine_check.peers import SocketPeer
from lakit.conformance.engine_check.runner import EngineCheck
from lakit.conformance.launch import ReservedPort
from lakit.transport.launch import Launch
from tests.conformance.engine_check.games import QUICK

CHECK = [sys.executable, "-m", "lakit", "check-engine", "--timeout", "0.2"]
PLAY = ["play", "skirmish", "--steps", "60", "--agents", "2", "--memory", "4"]


def verdicts(path):
    report = json.loads(path.read_text())
    assert report["format"] == 1
    assert report["cases"][0].keys() >= {"requirement", "level", "transport", "message", "seconds"}
    return {case["id"]: case["verdict"] for case in report["cases"] if case["verdict"] != "pass"}


def test_lakit_play_connects_after_a_port_probe_and_passes(tmp_path):
    command = [*CHECK, "--listen", "127.0.0.1:0", "--json", str(tmp_path / "report.json")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as check:
        try:
            port = int(re.search(r"listening on 127.0.0.1:(\d+)", check.stderr.readline())[1])
            socket.create_connection(("127.0.0.1", port)).close()
            with socket.create_connection(("127.0.0.1", port)):
                assert run([*PLAY, "--connect", f"127.0.0.1:{port}"]) == 0
            output, _ = check.communicate(timeout=120)
        finally:
            check.kill()
    assert check.returncode == 0 and "Passed" in output
    assert verdicts(tmp_path / "report.json") == {"set.queued": "skipped", "end.stop": "skipped"}


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_lakit_play_passes_as_every_release(release):
    peer = SocketPeer(Launch(port=0), QUICK)
    check = EngineCheck(peer, select_cases(Transport.SOCKET, skip=["end.stop"]), risky=True)
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(check.run)
        assert run([*PLAY, "--engine", release, "--connect", peer.place]) == 0
    assert {result.verdict for result in report.result().results} == {"pass"}


def test_engine_5_5_launches_it_over_shared_memory(tmp_path, capsys):
    check = [*CHECK, "--json", str(tmp_path / "report.json")]
    assert run([*PLAY, "--engine", "5.5", "--transport", "shm", "--", *check]) == 0
    assert not re.findall(r"^(?:FAIL|WARN) ", capsys.readouterr().err, re.MULTILINE)
    assert verdicts(tmp_path / "report.json") == {"end.stop": "skipped"}


@pytest.mark.parametrize("where", [["--listen", "127.0.0.1:0"], ["--transport", "shm"]])
def test_no_game_is_no_pass(capsys, where):
    assert run(["check-engine", *where, "--wait", "0.05", "--json", "-"]) == 1
    out, err = capsys.readouterr()
    assert "the check is incomplete" in err and json.loads(out)["incomplete"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--only", "nothing"], "matches no case"),
        (["--only", "end.stop"], "need --risky"),
        (["--listen", "48491"], "is not HOST:PORT"),
        (["--wait", "nan"], "is not above 0"),
        (["--transport", "shm", "--engine", "5.5"], "cannot attach"),
        (["--transport", "shm", "Training", "Socket"], "leave out --listen and --transport"),
    ],
)
def test_bad_usage(capsys, arguments, words):
    assert run(["check-engine", *arguments]) == 2
    assert words in capsys.readouterr().err


def test_a_port_in_use(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert run(["check-engine", "--listen", f"127.0.0.1:{taken.getsockname()[1]}"]) == 2
    assert "cannot listen" in capsys.readouterr().err


def test_the_list_marks_risky_cases(capsys):
    assert run(["check-engine", "--list"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines if "--risky" in line] == ["set.queued", "end.stop"]


def test_the_report_is_there_before_complete_lets_the_game_kill_the_check(tmp_path, monkeypatch):
    def killed(peer):
        raise KeyboardInterrupt

    monkeypatch.setattr(SocketPeer, "complete", killed)
    with contextlib.closing(ReservedPort()) as port, ThreadPoolExecutor(1) as pool:
        address, report = f"127.0.0.1:{port.number}", tmp_path / "report.json"
        only = ["--only", "set.plain", "--only", "buffer.*", "--only", "end.complete"]
        check = pool.submit(run, ["check-engine", "--listen", address, *only, "--json", str(report)])
        assert run([*PLAY, "--connect", address]) == 0
        assert check.result() == 130
    assert verdicts(report) == {"end.complete": "skipped"}
