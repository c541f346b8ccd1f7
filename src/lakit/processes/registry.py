"""Everything that is open, so that one thread can end it all while others are still using it."""

import atexit
import contextlib
import threading
from typing import Protocol


class Closable(Protocol):
    def close(self) -> None: ...


_lock = threading.Lock()
_open: dict[Closable, None] = {}


def register(thing: Closable) -> None:
    with _lock:
        _open[thing] = None


def unregister(thing: Closable) -> None:
    with _lock:
        _open.pop(thing, None)


@atexit.register
def end_everything() -> None:
    """Close every launch and process of this program, the newest first. Call it on Ctrl-C."""
    with _lock:
        things = list(_open)
    with contextlib.ExitStack() as stack:  # goes on to the rest if one fails
        for thing in things:
            stack.callback(thing.close)
