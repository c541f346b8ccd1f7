"""Who can reach a socket that waits for games."""

import ipaddress
import socket

from lakit.codec.text import quoted
from lakit.transport import LaunchError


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
