import io
import logging
import sys
import threading

from lakit.reference_trainer.console import Console, Status
from tests.reference_trainer.support import Running, start, until


def say(console, text, level=logging.INFO, **extra):
    console.handle(logging.makeLogRecord({"msg": text, "levelno": level, **extra}))


def test_a_blocked_stream_drops_lines_and_says_so(monkeypatch):
    class Blocked(io.StringIO):
        entered, release = threading.Event(), threading.Event()

        def write(self, text):
            self.entered.set()
            self.release.wait()
            return super().write(text)

    monkeypatch.setattr(sys, "stdout", stream := Blocked())
    console = Console()
    say(console, "first")
    stream.entered.wait()
    for number in range(1500):
        say(console, f"line {number}")
    stream.release.set()
    until(lambda: "line 1499" in stream.getvalue() and "500 lines were not read" in stream.getvalue())
    console.close()


def test_a_terminal_gets_the_display_and_a_peers_text_stays_text(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", stream := Terminal())
    monkeypatch.setattr(sys, "stderr", stream)
    console = Console()
    console.show("a run", Status("", "learning", 64, 1000, 2, "3 buffers", {"return": "21.5"}, (1, 2, 3)))
    say(console, "gather 1", routine=True)
    say(console, "[red]a\x1b[2Jb\nc", logging.WARNING)
    until(lambda: "update 64 of 1,000" in stream.getvalue())
    console.close()
    for text in ("2 games, 3 buffers", "21.5", "▁▅█", "lakit: warning: [red]a\\x1b[2Jb\\nc"):
        assert text in stream.getvalue()
    assert "gather 1" not in stream.getvalue()


def test_the_traceback_of_a_users_learner_has_ordinary_lines(tmp_path):
    with Running(tmp_path, learner="tests.reference_trainer.algorithms.test_algorithm:Raises") as running:
        assert running.join(start()).play() is None
    logged = (tmp_path / "train.log").read_text().splitlines()
    assert {"Traceback (most recent call last):", "ZeroDivisionError: division by zero"} <= set(logged)
