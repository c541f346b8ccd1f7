"""How a session treats its games."""

from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from lakit.codec import Limits, ProtocolError, Release, parse_snapshot
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.fit import check_fit
from lakit.transport.link import Link, Run


def require_fit(run: Run, limits: Limits) -> None:
    """Refuse a game whose networks do not parse, or do not fit its config."""
    snapshots = []
    for network_id, data in enumerate(run.snapshots):
        try:
            snapshots.append(parse_snapshot(data, limits, run.config.release.added_layer_kinds))
        except ProtocolError as error:
            error.problem = f"network {network_id}: {error.problem}"
            raise
    check_fit(run.config, snapshots)


@dataclass(frozen=True)
class SessionOptions:
    """Times are in seconds."""

    ping_interval: float = 0.1
    """The time between pings. It is short because 5.5 can use up its 10 s timeout in about one second."""
    stall_limit: float = 600.0
    """After this long without progress by the learner, pings stop and the games get Complete."""
    gather_deadline: float = 10.0
    """How long a gather waits for the other games once it has a buffer. One that missed the last
    deadline is not waited for again until it has delivered."""
    min_batch: int = 1
    """The fewest buffers in a gather. If there are too few games, they play again with the same networks."""
    max_batch: int = 256
    lead: int = 0
    """How many buffers a game may be ahead of the learner. Above 0, games play on while it learns."""
    keep_waiting: bool = False
    """Wait for more games after the last one has gone."""
    idle_limit: float = 600.0
    """Silence after which a game counts as gone, where nothing else tells: shared memory in attach mode."""
    linger: float = 5.0
    """How long a PPO game has to take Complete. Exiting first would turn its clean end into a failure."""
    max_strangers: int = 64
    """How many connections may be in their handshake at once. Beyond that, the oldest is dropped."""
    handshake_limit: float = 60.0
    """How long a connection may take from its first byte to its last network."""
    silence_limit: float = 3600.0
    """How long a new connection may stay silent. A lone local one has no limit, since games connect early."""
    allow: tuple[IPv4Network, ...] = ()
    """The addresses, besides loopback, that may connect. Empty: any that can reach the listener."""
    release: Release | None = None
    """Set it only for a fork. A stock release is detected from each game's config."""
    limits: Limits = DEFAULT_LIMITS
    admit: Callable[[Run, Limits], None] = require_fit
    """Called for each game that joins. It raises ProtocolError to refuse the game."""
    watch: Callable[[Link, object], None] = lambda link, event: None
    """Told, in the session's thread, of a game's `Run`, buffers and `Ending`. An answer is `Event.SET`."""
    farewell_limit: float = 20.0
    """How long an ended session stays for a game that attached over shared memory and is still playing.
    From 5.6 such a game freezes for three timeouts unless the trainer is there when its buffer is full."""
    max_teams: int = 1
    """How many teams the learner can keep apart. A game that brings one more is refused."""
    one_policy: bool = False
    """Take games whose networks differ only in name for copies of one team."""

    def __post_init__(self) -> None:
        if not 1 <= self.min_batch <= self.max_batch:
            raise ValueError(
                f"the batch sizes must be 1 <= minimum <= maximum, not {self.min_batch} and {self.max_batch}"
            )

    def allows(self, host: str) -> bool:
        address = IPv4Address(host)
        return not self.allow or address.is_loopback or any(address in network for network in self.allow)
