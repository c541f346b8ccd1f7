"""The signals that ask a trainer to stop."""

import contextlib
import ctypes
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

_NAMES = ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP")
_CTRL_CLOSE_EVENT = 2
"""Logging off and shutting down are higher. Ctrl-C and Ctrl-Break are lower."""
_CLOSE_GRACE_S = 5.0


@contextlib.contextmanager
def handling(handle: Callable[[signal.Signals], None], *, only_fatal: bool) -> Iterator[None]:
    """Call `handle` for these signals within the block. Outside the main thread it does nothing.

    With `only_fatal`, just for the signals that would otherwise end the process on the spot.
    """
    if _in_main_thread():
        _watch_console()
    before = {}
    for number in (signal.Signals[name] for name in _NAMES if hasattr(signal, name) and _in_main_thread()):
        handler = signal.getsignal(number)
        under_nohup = number.name == "SIGHUP" and handler == signal.SIG_IGN
        if handler == signal.SIG_DFL or not (only_fatal or under_nohup):
            before[number] = signal.signal(number, lambda number, frame: handle(signal.Signals(number)))
    try:
        yield
    finally:
        if _in_main_thread():
            for number, handler in before.items():
                signal.signal(number, handler)


def _on_console_event(event: int) -> bool:
    """Turn the closing of a Windows console into SIGBREAK, and give the process time to act on it.

    Windows calls this in a thread of its own, and ends the process when it returns, or after 5 s.
    """
    if event < _CTRL_CLOSE_EVENT:
        return False  # Python's own handler comes next
    signal.raise_signal(signal.Signals["SIGBREAK"])
    time.sleep(_CLOSE_GRACE_S)  # cut short by the process's own exit
    return True


@functools.cache  # which also keeps the callback alive
def _watch_console() -> object:
    """The handler is never removed, because that call would wait for a handler that is running."""
    if sys.platform != "win32":
        return None
    callback = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)(_on_console_event)
    ctypes.windll.kernel32.SetConsoleCtrlHandler(callback, True)
    return callback


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
