"""Checks the textbook trainer from a thread of this process, which saves starting torch for each launch."""

import queue
import threading
from contextlib import contextmanager

from lakit.codec import Method, Transport
from lakit.conformance.cases.runner import run_check
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.launch import ReservedPort
from lakit.conformance.target import Target
from lakit.transport import Session
from tests.conformance.cases.trainers import check_of
from tests.conformance.learning.textbook import Style, train

PATIENCE = 20
"""No process is launched, so the kit cannot allow for a busy machine by itself."""


@contextmanager
def serving(fault, style):
    """Listens again after each conversation, as a trainer in a debugger would be made to."""
    port, done, sessions = ReservedPort(), threading.Event(), queue.SimpleQueue()

    def serve():
        while not done.is_set():
            with Session(["Socket", f"127.0.0.1:{port.number}"]) as session:
                sessions.put(session)
                train(session, fault, style)

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield Target(connect=("127.0.0.1", port.number))
    finally:
        done.set()
        while thread.is_alive():
            while not sessions.empty():
                sessions.get().interrupt()
            thread.join(0.01)
        port.close()


def check(
    target, only=("learning.*",), method=Method.PPO, transport=Transport.SOCKET, strict=True, **selection
):
    """The results by case id."""
    selection = {"learning": True, **selection}
    chosen = check_of(
        target,
        strict=strict,
        timeout_scale=PATIENCE,
        transports=(transport,),
        method=method,
        only=tuple(only),
        **selection,
    )
    return {r.case.id: r for r in run_check(chosen)}


def check_textbook(fault="", style=Style(), **selection):  # noqa: B008 (it is frozen)
    with serving(fault, style) as target:
        return check(target, **selection)


def assert_caught(result):
    assert result.verdict is Verdict.FAIL, result.message
    assert result.finding.requirement == result.case.requirement, result.message
