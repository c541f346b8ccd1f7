"""Every limit on time or rate by which a requirement is judged."""

from dataclasses import dataclass

EXIT_S = 5.0
RELEASE_S = 5.0
PING_S, PING_5_5_S = 2.0, 1.0
RESTARTS = 3
"""Timeouts for an attached trainer to listen. It has to be started again after a case, perhaps by hand."""
PAUSE_S = 0.03
"""Inside a set: far above the noise of scheduling, and thirty times what the engine's drain allows."""
CROSSING_S = 0.15
"""For a Ping that was on its way when the set went."""
LINGER_S = 0.9
INSTANT_S = 0.15
"""Ending a process takes a while. One that is gone within this has not waited for anything."""
FLOOD_PER_S, FLOOD_WINDOW_S = 300, 1.0
FRAMES_PER_S, FRAMES_WINDOW_S = 30, 2.0
BUSY_SHARE = 0.25
PIPE_BYTES = 4096
LEAK = {"open files": 20, "threads": 20, "MB of memory": 32}
"""How much a steady trend must have added while it was watched. Pools and allocators hold less in reserve."""
SPARE_BUFFERS = 6
"""Past IterationNum, for a trainer that counts its updates in its own way."""
QUICK_CLONING_STEPS = 16
"""So few that they take no time worth a timeout."""


@dataclass
class Thresholds:
    """The limits that a user can change."""

    scale: float = 1.0
    """Multiplies every limit on a wait."""
    answer_s: float = 30.0
    """Pings would keep an engine waiting for ever. This is far above what a tiny buffer takes."""
    silence_s: float | None = None
    """In place of the engine's timeout."""
