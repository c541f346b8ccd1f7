"""The trainer's end of a conversation, over TCP and over shared memory. Start with `Session`."""

from lakit.transport.clock import Clock, SystemClock
from lakit.transport.hub import Delivery, Hub, Tally
from lakit.transport.launch import Launch, LaunchError, parse_address, parse_launch
from lakit.transport.link import Cause, Ending, Link, NetworkSet, Run
from lakit.transport.listeners import new_task_folder
from lakit.transport.memory import Controls, SharedArrays, SharedControls, region_exists, reset_controls
from lakit.transport.options import SessionOptions, require_fit
from lakit.transport.session import Session
from lakit.transport.shm_link import Attachment, SharedMemoryLink
from lakit.transport.socket_link import ByteStream, SocketLink

__all__ = [
    "Attachment",
    "ByteStream",
    "Cause",
    "Clock",
    "Controls",
    "Delivery",
    "Ending",
    "Hub",
    "Launch",
    "LaunchError",
    "Link",
    "NetworkSet",
    "Run",
    "Session",
    "SessionOptions",
    "SharedArrays",
    "SharedControls",
    "SharedMemoryLink",
    "SocketLink",
    "SystemClock",
    "Tally",
    "new_task_folder",
    "parse_address",
    "parse_launch",
    "region_exists",
    "require_fit",
    "reset_controls",
]
