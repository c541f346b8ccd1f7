"""Arrays that are kept from one block to the next. New ones would be paged in again each time."""

import torch
from torch import Tensor


class Scratch:
    def __init__(self) -> None:
        self._arrays: dict[str, Tensor] = {}

    def __call__(self, name: str, rows: int, width: int) -> Tensor:
        """Its contents are undefined, and last until that name is asked for again."""
        array = self._arrays.get(name)
        if array is None or len(array) < rows or array.shape[1] != width:
            array = self._arrays[name] = torch.empty(rows + rows // 8, width)
        return array[:rows]
