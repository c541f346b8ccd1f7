"""What the engine does with a snapshot that it receives. It checks very little, and pays later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from lakit.codec import Limits, ProtocolError, Release, Snapshot
from lakit.codec.errors import DEFAULT_LIMITS, TrailingBytes, UnreadableModel
from lakit.codec.snapshot.files import (
    FORMAT_VERSION,
    MODEL_HEADER,
    MODEL_MAGIC,
    SNAPSHOT_HEADER,
    SNAPSHOT_HEADER_SIZE,
    SNAPSHOT_MAGIC,
    parse_model,
)
from lakit.codec.snapshot.layers import non_finite_weights, walk_layers
from lakit.engine.stand_in import EngineCrash


class LoadResult(Enum):
    LOADED = auto()
    HARMFUL = auto()
    """Loaded, but the game goes wrong or crashes when it uses the network."""
    SHRUNK = auto()
    """Loaded, but shorter than declared, so that its next transfer fails."""
    IGNORED = auto()
    """A success to the transport, but the game keeps the old weights from now on."""
    REFUSED = auto()
    CRASH = auto()


@dataclass(frozen=True)
class Load:
    verdict: LoadResult
    reason: str = ""
    snapshot: Snapshot | None = field(default=None, repr=False)
    """The network, if a game can play on with it."""
    crashes_in_use: bool = False
    is_skipped: bool = False
    """Its header has other sizes than the game's, so the game logs an error in place of evaluating it."""


LoadCheck = Callable[[bytes, bytes], Load]
"""Takes the snapshot that came, and the one that the game began with."""


def engine_load_check(release: Release, limits: Limits = DEFAULT_LIMITS) -> LoadCheck:
    return lambda data, initial: _load(data, initial, release, limits)


def _load(data: bytes, initial: bytes, release: Release, limits: Limits) -> Load:
    if len(data) <= SNAPSHOT_HEADER_SIZE:
        return Load(LoadResult.REFUSED, f"a snapshot of {len(data)} bytes holds no model")
    header = SNAPSHOT_HEADER.parse(data[:SNAPSHOT_HEADER_SIZE])
    if header.magic != SNAPSHOT_MAGIC:
        return Load(
            LoadResult.REFUSED, f"its magic number is 0x{header.magic:08X}, not 0x{SNAPSHOT_MAGIC:08X}"
        )
    if header.version != FORMAT_VERSION:
        return Load(LoadResult.REFUSED, f"its format version is {header.version}, not {FORMAT_VERSION}")
    room = len(data) - SNAPSHOT_HEADER_SIZE
    if header.model_length > room:
        return Load(
            LoadResult.CRASH, f"its header gives a model of {header.model_length} bytes; {room} follow"
        )
    # The engine reads a model to its end, whatever its length. What lies past that length counts as zeros.
    model = data[SNAPSHOT_HEADER_SIZE:][: header.model_length].ljust(room, b"\0")
    load = _load_model(memoryview(model), release, limits)
    if load.snapshot is None:
        return load
    network = replace(load.snapshot, compatibility_hash=header.compatibility_hash)
    sent = SNAPSHOT_HEADER.parse(initial) if len(initial) >= SNAPSHOT_HEADER_SIZE else header
    sizes = (header.input_size, header.output_size)
    for owner, expected in (
        ("its model's", (network.input_size, network.output_size)),
        ("the game's", (sent.input_size, sent.output_size)),
    ):
        if sizes != expected:
            problem = f"its header's input and output sizes are {sizes} and {owner} are {expected}"
            problem += ", so the game can no longer evaluate it"
            return Load(LoadResult.HARMFUL, problem, is_skipped=sizes != (sent.input_size, sent.output_size))
    if paths := non_finite_weights(network):
        problem = f"{paths[0]} is not finite, which crashes the editor on the next step"
        return Load(LoadResult.HARMFUL, problem, crashes_in_use=True)
    if header.model_length < room:
        problem = f"its model has {header.model_length} bytes where it had {room}, so its next transfer fails"
        return Load(LoadResult.SHRUNK, problem, network)
    if header.compatibility_hash != sent.compatibility_hash:
        return Load(
            LoadResult.HARMFUL, "its compatibility hash has changed, so the game cannot reuse it", network
        )
    return Load(LoadResult.LOADED, snapshot=network)


def _load_model(model: memoryview, release: Release, limits: Limits) -> Load:
    if model[: MODEL_HEADER.sizeof()] != MODEL_HEADER.build(
        {"magic": MODEL_MAGIC, "version": FORMAT_VERSION}
    ):
        problem = "its model's magic number or version is wrong, so the game keeps the old weights for good"
        return Load(LoadResult.IGNORED, problem)
    try:
        network = parse_model(model, limits, release.added_layer_kinds)
    except TrailingBytes as error:
        return _load_model(model[: error.offset], release, limits)
    except UnreadableModel as error:
        return Load(LoadResult.CRASH, str(error))
    except ProtocolError as error:
        return Load(LoadResult.HARMFUL, f"{error}, so the game crashes or computes nonsense")
    for path, layer in walk_layers(network):
        if not release.has_layer_kind(layer.kind):
            return Load(LoadResult.CRASH, f"engine {release.name} has no {layer.kind.name} layer (at {path})")
    return Load(LoadResult.LOADED, snapshot=network)


class LoadedNetworks:
    """The networks that the game holds, and where each came from. Every list is indexed by network id."""

    def __init__(self, snapshots: Sequence[bytes], check: LoadCheck) -> None:
        self.initial: list[bytes] = []
        self.snapshots: list[bytes] = []
        self.loads: list[Load | None] = []
        """What became of the last snapshot that arrived, loaded or not."""
        self._check = check
        self._set = 0
        self._sets: list[int] = []
        self._ids: Sequence[int] = ()
        self.add(snapshots)

    def add(self, snapshots: Sequence[bytes]) -> None:
        """Takes a team's first networks, which get the next ids."""
        self.initial += snapshots
        self.snapshots += snapshots
        self.loads += [None] * len(snapshots)
        self._sets += [0] * len(snapshots)

    @property
    def mixed(self) -> bool:
        """Whether the last team to receive has networks of different sets, because one failed part-way."""
        return len({self._sets[network_id] for network_id in self._ids}) > 1

    def begin_set(self, ids: Sequence[int]) -> None:
        self._set, self._ids = self._set + 1, ids

    def load(self, network_id: int, data: bytes) -> Load:
        last = self.loads[network_id]
        load = self._check(data, self.initial[network_id])
        if load.verdict is LoadResult.CRASH:
            raise EngineCrash(f"network {network_id} does not load: {load.reason}")
        if last and last.verdict is LoadResult.IGNORED and load.verdict is not LoadResult.REFUSED:
            return last  # the game has stopped picking this network up
        self.loads[network_id] = load
        if load.verdict not in (LoadResult.REFUSED, LoadResult.IGNORED):
            self.snapshots[network_id] = data
            self._sets[network_id] = self._set
        return load

    def has_shrunk(self, network_id: int) -> bool:
        """Whether the network no longer has its declared size, which its next transfer checks."""
        last = self.loads[network_id]
        return last is not None and last.verdict is LoadResult.SHRUNK
