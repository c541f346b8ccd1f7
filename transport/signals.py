"""The signals that ask a trainer to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

_NAMES = ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP")


@contextlib.contextmanager
def handling(handle: Callable[[signal.Signals], None], *, only_fatal: bool) -> Iterator[None]:
    """With `only_fatal`, just those that would end the process on the spot. Only the main thread can."""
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


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
