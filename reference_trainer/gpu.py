"""Finding a GPU that torch can compute on, for the trainer and for `lakit doctor`.

Doctor runs this file's source in the trainer's Python, so it imports nothing of lakit.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

CUDA_INSTALL_COMMAND = "pip install torch==2.13.0+cu130 --index-url https://download.pytorch.org/whl/cu130"
"""On Windows, plain `pip install torch` gives a build for the CPU alone.

The version is that of constraints.txt. Without `+cu130`, pip would keep a CPU build that is installed.
"""


class NoGpuError(Exception):
    """Torch cannot use a GPU. The two arguments are the cause and what to do about it."""

    def __str__(self) -> str:
        return "; ".join(self.args)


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
        else:
            cure = "update its driver" if torch.version.cuda else f"run `{CUDA_INSTALL_COMMAND}`"
            raise NoGpuError(f"{name} finds neither CUDA nor MPS", f"if you have an NVIDIA card, {cure}")
        square = torch.ones(2, 2, device=device)
        (square @ square).tanh().sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        cure = (
            f"install a build that supports the card: `{CUDA_INSTALL_COMMAND}`, "
            "with cu126 for cu130 if it is older than the GTX 16 series"
        )
        raise NoGpuError(f"{name} cannot compute on the GPU ({cause})", cure) from None
    return device
