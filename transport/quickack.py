"""Acknowledging a game's bytes at once.

The engine writes a message field by field with Nagle's algorithm on, so the second field waits until the
first is acknowledged. A system that delays that, in the hope of a reply, adds 40 to 200 ms to every buffer.
"""

import contextlib
import socket
import sys

_SIO_TCP_SET_ACK_FREQUENCY = 0x98000017


def acknowledge_promptly(connection: socket.socket) -> None:
    """Call it whenever bytes have come, since Linux soon goes back to delaying. macOS is left as it is."""
    if sys.platform == "win32":
        import ctypes

        every, returned = ctypes.c_int(1), ctypes.c_ulong()
        handle, code = ctypes.c_void_p(connection.fileno()), ctypes.c_ulong(_SIO_TCP_SET_ACK_FREQUENCY)
        ctypes.windll.ws2_32.WSAIoctl(
            handle, code, ctypes.byref(every), 4, None, 0, ctypes.byref(returned), None, None
        )
    elif sys.platform == "linux":
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
