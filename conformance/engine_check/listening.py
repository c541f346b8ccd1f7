"""A socket for games to connect to."""

import ipaddress
import os
import socket

from lakit.codec import quoted
from lakit.transport import LaunchError

EXTERNAL = "-LearningAgentsUseExternalTrainingProcess"


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), backlog=64)
    except (OSError, UnicodeError, TypeError) as error:
        code = getattr(error, "errno", None)
        reason = os.strerror(code) if code and code > 0 else error
        raise LaunchError(f"cannot listen on {host}:{port}: {reason}") from None


def is_listening_at(listener: socket.socket, host: str, port: int) -> bool:
    """Whether a connection to that address would come back to `listener`."""
    try:
        theirs = ipaddress.ip_address(socket.gethostbyname(host))
    except (OSError, UnicodeError):
        raise LaunchError(f"the host {quoted(host)} has no IPv4 address") from None
    ours = ipaddress.ip_address(listener.getsockname()[0])
    same_host = theirs == ours or theirs.is_unspecified or (ours.is_unspecified and theirs.is_loopback)
    return same_host and port == listener.getsockname()[1]


def exposure(listener: socket.socket) -> str | None:
    """A warning, if other machines can connect."""
    host, port = listener.getsockname()
    if ipaddress.ip_address(host).is_loopback:
        return None
    return f"listening beyond loopback on {host}:{port}, with no authentication"


def game_switches(listener: socket.socket) -> list[str]:
    host, port = listener.getsockname()
    anywhere = ipaddress.ip_address(host).is_unspecified
    where = f"Hostname={socket.gethostname()}" if anywhere else f"IpAddress={host}"
    return [EXTERNAL, f"-LearningAgents{where}", f"-LearningAgentsPort={port}"]
