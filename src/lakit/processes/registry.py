"""The one set of open launches and processes, so that one thread can end them while others use them."""

import atexit
import contextlib
import threading
from typing import Protocol


class Closable(Protocol):
    def close(self) -> None: ...


class Group:
    """Some of the open things. Closing the group closes them, also in mid-wait, and refuses new ones."""

    def __init__(self) -> None:
        self.closed = False

    def close(self) -> None:
        self.closed = True
        _close_open(self)


_lock = threading.Lock()
_open: dict[Closable, Group | None] = {}


def register(thing: Closable, group: Group | None = None) -> None:
    """Raises InterruptedError if the group has been closed."""
    with _lock:
        if group and group.closed:
            raise InterruptedError("the run was interrupted")
        _open[thing] = group


def unregister(thing: Closable) -> None:
    with _lock:
        _open.pop(thing, None)


@atexit.register
def end_everything() -> None:
    """Close every launch and process of this program, the newest first. Call it on Ctrl-C."""
    _close_open(None)


def _close_open(only: Group | None) -> None:
    with _lock:
        things = [thing for thing, group in _open.items() if only in (None, group)]
    with contextlib.ExitStack() as stack:  # goes on to the rest if one fails
        for thing in things:
            stack.callback(thing.close)
