"""A free TCP port that stays free until a trainer, seconds later, listens on it."""

import random
import socket

from lakit.codec import DEFAULT_HOST
from lakit.transport import LaunchError

# Below what any system hands to outgoing connections, one of which could otherwise take it meanwhile.
_PORTS = range(20_000, 32_000)
_TRIES = 200


class ReservedPort:
    """Holds the UDP port of the same number, which keeps every other lakit thread and process away."""

    def __init__(self) -> None:
        problem: OSError | None = None
        for self.number in random.SystemRandom().sample(_PORTS, _TRIES):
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
