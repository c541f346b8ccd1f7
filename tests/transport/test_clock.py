import selectors
import socket

import pytest

from lakit.transport import clock


class CoarseSelector(selectors.SelectSelector):
    """Notes the waits that Windows would stretch to a tick."""

    stretched = ()

    def select(self, timeout=None):
        if 0 < timeout < 0.0156:
            self.stretched += (timeout,)
        return super().select(timeout)


@pytest.mark.parametrize("is_ready", [False, True])
def test_a_short_wait_is_not_left_to_windows_timer_tick(monkeypatch, is_ready):
    monkeypatch.setattr(clock, "SELECT_TICK_S", 0.016)
    ours, theirs = socket.socketpair()
    with ours, theirs, CoarseSelector() as selector:
        selector.register(ours, selectors.EVENT_READ)
        if is_ready:
            theirs.close()
            selector.select(10)
        assert bool(clock.select(selector, 0.003)) == is_ready
        assert selector.stretched == ()
