"""Every limit on time or rate by which a requirement is judged."""

from dataclasses import dataclass

EXIT_S = 5.0
"""For a launched trainer to exit once its game has gone."""
RELEASE_S = 5.0
"""For the rest of the Completes that the engine reads, after the first."""
PING_S, PING_5_5_S = 2.0, 1.0
"""The longest silence that passes without a warning while the game waits."""
RESTARTS = 3
"""How many timeouts an attached trainer gets to listen, since someone may have to restart it by hand."""
PAUSE_S = 0.03
"""A pause inside a set: far above the noise of scheduling, and thirty times what the engine tolerates."""
CROSSING_S = 0.15
"""How long after a set one Ping is excused, as having been on its way already."""
LINGER_S = 0.9
"""How long a trainer should outlive its Complete while the game is still connected."""
INSTANT_S = 0.15
"""A trainer that exits this soon after Complete has not waited at all, since exiting itself takes time."""
FLOOD_PER_S, FLOOD_WINDOW_S = 300, 1.0
"""The rate of pings during play that counts as a flood."""
FRAMES_PER_S, FRAMES_WINDOW_S = 30, 2.0
"""The rate of messages that a cloning game can be expected to take."""
BUSY_SHARE = 0.25
"""The share of a core above which an idle trainer counts as spinning."""
PIPE_BYTES = 4096
"""What a pipe holds before a trainer that prints is blocked."""
LEAK = {"open files": 20, "threads": 20, "MB of memory": 32}
"""The steady growth, over a whole run, that counts as a leak. Pools and allocators reserve less."""
SPARE_BUFFERS = 6
"""How many buffers past IterationNum are excused, for a trainer that counts updates in its own way."""
QUICK_CLONING_STEPS = 16
"""A cloning job of at most this many updates should be complete within one timeout."""


@dataclass
class Thresholds:
    """The limits that a user can change."""

    scale: float = 1.0
    """Multiplies every limit on a wait."""
    answer_s: float = 30.0
    """Pings would keep an engine waiting for ever. This is far above what a tiny buffer takes."""
    silence_s: float | None = None
    """In place of the engine's timeout."""
    may_end_early: bool = False
    """Whether Complete may come before IterationNum, as in a real run whose trainer has learnt enough."""
