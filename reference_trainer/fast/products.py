"""Matrix products, which are most of a gather.

Torch gives them to MKL, which uses AVX-512 only on Intel's processors. oneDNN, which is also part of torch,
uses it on AMD's too, and is then twice as fast. It compiles a kernel for each new shape, so it gets only
products with a round number of rows, and `padded` makes the number round.
"""

import torch
from torch import Tensor

_USES_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"  # type: ignore[no-untyped-call]
_LEAST_ROWS, _ROUND_ROWS = 384, 64


def padded(rows: Tensor) -> Tensor:
    """With a few of them again at the end. Their results must be dropped."""
    extra = -len(rows) % _ROUND_ROWS if _USES_ONEDNN and len(rows) >= _LEAST_ROWS else 0
    return torch.cat([rows, rows[:extra]]) if extra else rows


def product(x: Tensor, weights: Tensor, plus: Tensor | None = None) -> Tensor:
    """`x @ weights + plus`. `plus` is a vector of biases, or a matrix that is added to."""
    if plus is not None and plus.dim() == 2:
        return plus.add_(_onednn(x, weights, None)) if _suits_onednn(x) else plus.addmm_(x, weights)
    if _suits_onednn(x):
        return _onednn(x, weights, plus)
    return x @ weights if plus is None else torch.addmm(plus, x, weights)


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """`x.T @ gradient`. oneDNN needs a transposed copy of its first factor, so that is the narrower one."""
    if not _suits_onednn(x):
        return x.T @ gradient
    if x.shape[1] <= gradient.shape[1]:
        return _onednn(x.T, gradient, None)
    return _onednn(gradient.T, x, None).T


def _suits_onednn(x: Tensor) -> bool:
    return _USES_ONEDNN and len(x) >= _LEAST_ROWS and not len(x) % _ROUND_ROWS


def _onednn(left: Tensor, right: Tensor, biases: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, biases, "none", [], "")
    return result
