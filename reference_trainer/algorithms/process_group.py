"""The trainers that learn together. There is one, unless `ranks.gloo` puts several in its place.

A group learns what one trainer with all of its games would: every rank draws the same batch from all the
rows, works out the share that lies in its own, and the shares are added up.
"""

from collections.abc import Iterable

from torch import Tensor

from lakit.reference_trainer.units import Doubles


class ProcessGroup:
    """Every rank must make the same calls in the same order."""

    size = 1

    def place(self, rows: int) -> tuple[int, int]:
        """Where this rank's rows begin among everyone's, and how many those are."""
        return 0, rows

    def all_gather(self, values: Doubles) -> Doubles:
        """Everyone's values, end to end."""
        return values

    def all(self, condition: bool) -> bool:
        return condition

    def broadcast(self, vectors: Iterable[Tensor]) -> None:
        """Give everyone the first rank's values. Different processors may have rounded differently."""

    def all_reduce(self, vectors: Iterable[Tensor]) -> None:
        """Add up everyone's values, in place."""
