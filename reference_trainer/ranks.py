"""A `ProcessGroup` of ranks, over torch.distributed's gloo. They exchange only sums of arrays: no pickle.

A call waits for the slowest rank, whose games may still be playing. It therefore runs in a thread, while
the learner's own thread keeps up its heartbeat: the games here get their pings, and Ctrl-C is heeded.
"""

import contextlib
import hashlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed
from numpy.typing import NDArray
from torch import Tensor

from lakit.codec import Method, parse_config
from lakit.codec.text import printable
from lakit.reference_trainer.algorithms.agent import Heartbeat
from lakit.reference_trainer.algorithms.process_group import ProcessGroup
from lakit.reference_trainer.checkpoint import Checkpoint, portable_config
from lakit.reference_trainer.options import Rank
from lakit.reference_trainer.results import SetupError, TrainingError
from lakit.transport import Run
from lakit.transport.roster import difference

T = TypeVar("T")

_HEARTBEAT_S, _STORE_S = 0.1, 5.0
_SHORTEST_PATIENCE_S, _LONGEST_PATIENCE_S = 1.0, 1e6
_NOTE = "ended"


class RankEndedError(Exception):
    """Another rank has ended in good order, so this one ends too. The text says which, and why."""


class GlooGroup(ProcessGroup):
    def __init__(self, rank: Rank, patience_s: float, heartbeat: Heartbeat) -> None:
        if not torch.distributed.is_available():
            raise SetupError(
                f"there are {rank.size} ranks, but this torch was built without torch.distributed"
            )
        self._rank, self._heartbeat, self.size = rank, heartbeat, rank.size
        self._patience = timedelta(seconds=min(max(patience_s, _SHORTEST_PATIENCE_S), _LONGEST_PATIENCE_S))
        self._store: Any = None
        self._group: Any = None

    def meet(self, own: Checkpoint) -> Checkpoint:
        """Wait until every rank has a game. Returns the state to start from: rank 0's networks and seed."""
        if own.config.method is not Method.PPO:
            raise SetupError("only PPO can be shared among ranks; learn from a recording without torchrun")
        self._await(self._connect, "not every rank had a game")
        config = parse_config(self._from_first(portable_config(own.config)), own.limits)
        snapshots = tuple(map(self._from_first, own.snapshots))
        origin = self._from_first(_starting_point(own).encode()).decode()
        if found := difference(Run(config, snapshots), Run(own.config, own.snapshots)):
            raise SetupError(f"the game of rank {self._rank.index} differs from that of rank 0: {found}")
        if origin != (ours := _starting_point(own)):
            raise SetupError(
                f"rank {self._rank.index} starts from {ours}, and rank 0 from {printable(origin)}; "
                "give every rank the same --resume, --preset, --normalize and --learner"
            )
        seeded = own.config.with_settings({"Seed": config.settings.seed})
        return replace(own, config=seeded, snapshots=snapshots)

    def leave(self, reason: str, *, failed: bool) -> None:
        """Tell the others why, so that they do not take this rank for lost. The first note stands."""
        if self._group is not None:
            note = json.dumps([f"rank {self._rank.index} has ended: {reason}", failed])
            wait([_in_thread(lambda: self._store.compare_set(_NOTE, "", note))], _STORE_S)
            # Closing the connections is what wakes the others. It blocks while a call is pending.
            last_reference, self._group = [self._group], None
            _in_thread(last_reference.clear)

    def place(self, rows: int) -> tuple[int, int]:
        counts = torch.zeros(self._rank.size, dtype=torch.int64)
        counts[self._rank.index] = rows
        self._add_up(counts)
        return int(counts[: self._rank.index].sum()), int(counts.sum())

    def all_gather(self, values: NDArray[Any]) -> NDArray[Any]:
        first, total = self.place(len(values))
        everyones = np.zeros(total, values.dtype)
        everyones[first : first + len(values)] = values
        self._add_up(torch.from_numpy(everyones))
        return everyones

    def all(self, condition: bool) -> bool:
        return self.place(int(condition))[1] == self._rank.size

    def broadcast(self, vectors: Iterable[Tensor]) -> None:
        self.all_reduce(vector.zero_() if self._rank.index else vector for vector in vectors)

    def all_reduce(self, vectors: Iterable[Tensor]) -> None:
        vectors = [vector.view(-1) for vector in vectors]
        flat = torch.cat(vectors).cpu()
        self._add_up(flat)
        for vector, total in zip(vectors, flat.split_with_sizes(list(map(len, vectors))), strict=True):
            vector.copy_(total)

    def _connect(self) -> None:
        distributed: Any = torch.distributed
        index, size = self._rank.index, self._rank.size
        # torchrun serves the store itself. Without it, rank 0 does.
        serves = index == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        store = distributed.TCPStore(
            os.environ["MASTER_ADDR"],
            int(os.environ["MASTER_PORT"]),
            size,
            serves,
            self._patience,
            multi_tenant=True,
            use_libuv=sys.platform != "win32",  # torch for Windows is built without it
        )
        # torchrun's store outlives the ranks that it restarts.
        self._store = distributed.PrefixStore(f"lakit/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
        self._group = distributed.ProcessGroupGloo(self._store, index, size, self._patience)

    def _from_first(self, data: bytes) -> bytes:
        return self.all_gather(np.frombuffer(b"" if self._rank.index else data, np.uint8)).tobytes()

    def _add_up(self, tensor: Tensor) -> None:
        self._await(self._group.allreduce([tensor]).wait, "another rank was lost, or did not answer")

    def _await(self, call: Callable[[], object], problem: str) -> None:
        outcome = _in_thread(call)
        while not wait([outcome], _HEARTBEAT_S).done:
            self._heartbeat()
        if error := outcome.exception():
            reason, failed = self._note() or (None, True)
            if not failed:
                raise RankEndedError(reason)
            seconds = self._patience.total_seconds()
            detail = printable(str(error).partition("\n")[0].rpartition("] ")[2].partition(". ")[0])
            raise TrainingError(reason or f"{problem} within {seconds:g} s (--stall-limit): {detail}")

    def _note(self) -> Any:
        with contextlib.suppress(Exception):  # the store may have gone with the rank
            note = _in_thread(lambda: self._store.check([_NOTE]) and self._store.get(_NOTE))
            return json.loads(note.result(_STORE_S))
        return None


def _starting_point(checkpoint: Checkpoint) -> str:
    """In words that differ whenever two ranks would not learn alike."""
    digest = hashlib.sha256()
    for name in sorted(checkpoint.arrays):
        digest.update(checkpoint.arrays[name].tobytes())
    weights = f" ({digest.hexdigest()[:8]})" if checkpoint.arrays else ""
    how = checkpoint.learner or f"the {checkpoint.preset} preset"
    if checkpoint.normalize:
        how += " and --normalize"
    return f"update {checkpoint.updates}{weights} with {how}"


def _in_thread(call: Callable[[], T]) -> Future[T]:
    """Uses a daemon thread. An executor's thread would keep the process if the call never returned."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="lakit-ranks", daemon=True).start()
    return outcome
