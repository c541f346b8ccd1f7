"""Where torch computes, and how arrays get there."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor

from lakit.codec.text import counted
from lakit.reference_trainer.gpu import NoGpuError, find_gpu

log = logging.getLogger("lakit.train")

_MOST_THREADS = 8
_WORK_OF_A_THREAD = 300_000_000
"""In multiply-adds. With less, waking a thread for each operation costs more than the thread saves."""
_OUT_OF_MEMORY = "out of memory|DefaultCPUAllocator|bad_alloc|ALLOC_FAILED"
_DEVICE_ERROR = "CUDA|CUBLAS|cuDNN|HIP|MPS|Metal"


def choose_device(wanted: str, local_rank: int = 0) -> torch.device:
    """`wanted` is the config's Device: CPU or GPU."""
    if wanted != "GPU":
        return torch.device("cpu")
    try:
        return find_gpu(local_rank)
    except NoGpuError as error:
        log.warning("Device is GPU, but the trainer is using the CPU: %s", error)
        return torch.device("cpu")


def device_failure(error: MemoryError | RuntimeError) -> str | None:
    """Advice if the error means too little memory or a failed GPU. Most drivers raise RuntimeError."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or re.search(_OUT_OF_MEMORY, str(error)):
        return "out of memory; lower the batch sizes, the window or MaxStepNum"
    if re.search(_DEVICE_ERROR, str(error)):
        return f"the GPU failed ({_first_line(error)}); --set Device=CPU trains without it"
    return None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"CUDA ({torch.cuda.get_device_name(device)})"
    return "MPS" if device.type == "mps" else f"CPU, {counted(torch.get_num_threads(), 'thread')}"


def use_threads(count: int | None) -> None:
    """By default half of the cores: a thread that shares one with the game holds up all the others."""
    if count is None:
        if os.environ.get("OMP_NUM_THREADS"):
            return  # torch has read it
        cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
        if hasattr(os, "sched_getaffinity"):
            cores = min(cores, len(os.sched_getaffinity(0)))
        count = min(max(cores // 2, 1), _MOST_THREADS)
    torch.set_num_threads(count)


@contextlib.contextmanager
def threads_for(multiply_adds: int) -> Iterator[None]:
    """Use only as many of torch's threads as a forward pass of this size keeps busy.

    Call it once in a gather: changing the number makes torch forget its compiled kernels.
    """
    allowed = torch.get_num_threads()
    wanted = max(multiply_adds // _WORK_OF_A_THREAD, 1)
    if wanted < allowed:
        torch.set_num_threads(wanted)
    try:
        yield
    finally:
        if wanted < allowed:
            torch.set_num_threads(allowed)


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """On the CPU this shares the array's memory. On CUDA it does not wait for the work that is queued."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "A", "W"]))
    if device.type == "cuda" and tensor.numel():
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
