"""A free TCP port that stays free until a trainer, seconds later, listens on it."""

import random
import socket
import sys

from lakit.codec import DEFAULT_HOST
from lakit.transport import LaunchError

# Below what any system hands to outgoing connections, one of which could otherwise take it meanwhile.
_PORTS = range(20_000, 32_000)
_HIGH_PORTS = range(61_000, 65_536) if sys.platform == "linux" else range(33_000, 48_000)
"""Also clear of outgoing connections, but past 15 bits as the engine's default is."""
_TRIES = 200


def can_listen_on(host: str) -> bool:
    """macOS has only one loopback address."""
    with socket.socket() as probe:
        try:
            probe.bind((host, 0))
        except OSError:
            return False
    return True


class ReservedPort:
    """Holds the UDP port of the same number, which keeps every other lakit thread and process away."""

    def __init__(self, *, high: bool = False) -> None:
        problem: OSError | None = None
        for self.number in random.SystemRandom().sample(_HIGH_PORTS if high else _PORTS, _TRIES):
            self._token = socket.socket(type=socket.SOCK_DGRAM)
            try:
                self._token.bind((DEFAULT_HOST, self.number))
                with socket.socket() as probe:
                    probe.bind((DEFAULT_HOST, self.number))
                return
            except OSError as error:
                self._token.close()
                problem = error
        raise LaunchError(f"cannot find a free port on {DEFAULT_HOST}: {problem}")

    def close(self) -> None:
        self._token.close()
