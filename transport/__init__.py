"""The trainer's end of a conversation, over TCP and over shared memory. Start with `Session`."""

from lakit.transport.launch import LaunchError
from lakit.transport.link import Cause, Ending, NetworkSet, Run
from lakit.transport.options import SessionOptions
from lakit.transport.session import Session
from lakit.transport.teams import Delivery, Tally, Team

__all__ = [
    "Cause",
    "Delivery",
    "Ending",
    "LaunchError",
    "NetworkSet",
    "Run",
    "Session",
    "SessionOptions",
    "Tally",
    "Team",
]
