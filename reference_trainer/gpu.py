"""Finding a GPU that torch can compute on, for the trainer and for `lakit doctor`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

CUDA_INSTALL_COMMAND = "pip install torch==2.13.0+cu130 --index-url https://download.pytorch.org/whl/cu130"
"""On Windows, plain `pip install torch` gives a build for the CPU alone.

The version is that of constraints.txt. Without `+cu130`, pip would keep a CPU build that is installed.
"""


class NoGpuError(Exception):
    """Says why torch cannot use a GPU, and what to do about it."""


def find_gpu(local_rank: int = 0) -> "torch.device":
    """A CUDA or MPS device that has passed a test. Torch also lists GPUs that it has no kernels for."""
    import torch

    name = f"torch {torch.__version__}"
    try:
        if torch.cuda.is_available():
            device = torch.device("cuda")
            if local_rank:
                torch.cuda.set_device(local_rank % torch.cuda.device_count())
        elif torch.backends.mps.is_available():
            device = torch.device("mps")
        elif torch.version.cuda:
            raise NoGpuError(f"{name} finds neither CUDA nor MPS. With an NVIDIA card, update its driver")
        else:
            raise NoGpuError(
                f"{name} finds neither CUDA nor MPS. With an NVIDIA card, run `{CUDA_INSTALL_COMMAND}`"
            )
        square = torch.ones(2, 2, device=device)
        (square @ square).tanh().sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise NoGpuError(
            f"{name} cannot compute on the GPU ({cause}). Install a build of torch that supports this card"
        ) from None
    return device
