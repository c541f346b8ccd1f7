"""Where a gather's time goes, and the least that its matrix products could take on this core."""

import time
from statistics import median
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.operations import learning
from lakit.codec import RELEASES
from lakit.reference_trainer.algorithms.fast_path.layers import product

UPDATES = 32
"""The engine's default for IterationsPerGather."""
_LEFT_FACTOR = {"mm": 0, "addmm": 1, "addmm_": 1, "_linear_pointwise": 0}
"""For each kind of matrix product, the place of the left factor among its arguments."""


class _Meter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.multiply_adds, self.operations, self.product_seconds = 0, 0, 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        began = time.thread_time()
        result = func(*args, **(kwargs or {}))
        seconds = time.thread_time() - began
        self.operations += 1
        if (place := _LEFT_FACTOR.get(func.overloadpacket.__name__)) is not None:
            self.multiply_adds += args[place].shape[1] * result.numel()
            self.product_seconds += seconds
        return result


def best_rate() -> float:
    """Multiply-adds a second, in the best of many products that fit the cache."""
    rows, weights, seconds = torch.ones(512, 256), torch.ones(256, 256), []
    for _ in range(200):
        began = time.perf_counter()
        product(rows, weights)
        seconds.append(time.perf_counter() - began)
    return rows.numel() * weights.shape[1] / min(seconds)


def profile_gather(preset: str, memory: int, rounds: int) -> dict[str, str]:
    """A gather after the first, on one thread, with the networks of 5.6."""
    learn, seconds = learning(preset, UPDATES, release=RELEASES["5.6"], memory=memory), []
    learn()
    for _ in range(rounds):
        began = time.thread_time()
        learn()
        seconds.append(time.thread_time() - began)
    with _Meter() as meter:
        learn()
    taken, rate = median(seconds), best_rate()
    return {
        "Memory": str(memory),
        "CPU seconds": f"{taken:.2f}",
        "In matrix products": f"{meter.product_seconds / taken:.0%}",
        "Operations": f"{meter.operations:,}",
        "Multiply-adds, G": f"{meter.multiply_adds / 1e9:.1f}",
        "Best rate, G/s": f"{rate / 1e9:.0f}",
        "Limit, s": f"{meter.multiply_adds / rate:.2f}",
        "Time over limit": f"{taken * rate / meter.multiply_adds:.2f}",
    }
