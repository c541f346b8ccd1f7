"""The networks that the game holds, and where each came from."""

from collections.abc import Sequence

from lakit.engine.stand_in.loading import Load, LoadCheck, LoadResult
from lakit.engine.stand_in.responses import EngineCrash


class LoadedNetworks:
    """Every list has an entry for each network id."""

    def __init__(self, snapshots: Sequence[bytes], check: LoadCheck) -> None:
        self.initial = tuple(snapshots)
        self.snapshots = list(snapshots)
        self.versions: list[int | None] = [None] * len(snapshots)
        """The version that came with the loaded snapshot. None while it is still the game's own."""
        self.loads: list[Load | None] = [None] * len(snapshots)
        """What became of the last snapshot that arrived, loaded or not."""
        self._check = check
        self._set = 0
        self._sets = [0] * len(snapshots)

    @property
    def mixed(self) -> bool:
        """Whether the networks come from different sets, because one failed part-way."""
        return len(set(self._sets)) > 1

    def begin_set(self) -> None:
        self._set += 1

    def load(self, network_id: int, data: bytes, version: int) -> Load:
        last = self.loads[network_id]
        load = self._check(data, self.initial[network_id])
        if load.verdict is LoadResult.CRASH:
            raise EngineCrash(f"network {network_id} does not load: {load.reason}")
        if last and last.verdict is LoadResult.IGNORED and load.verdict is not LoadResult.REFUSED:
            return last  # the game has stopped picking this network up
        self.loads[network_id] = load
        if load.verdict not in (LoadResult.REFUSED, LoadResult.IGNORED):
            self.snapshots[network_id] = data
            self.versions[network_id] = version
            self._sets[network_id] = self._set
        return load

    def has_shrunk(self, network_id: int) -> bool:
        """Whether it no longer has its declared size, which its next transfer checks."""
        last = self.loads[network_id]
        return last is not None and last.verdict is LoadResult.SHRUNK
