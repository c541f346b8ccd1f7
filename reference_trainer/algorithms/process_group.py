"""The trainers that learn together. There is one, unless `distributed` puts several in its place.

A group learns what one trainer with all of its games would: every member draws the same batch from all the
rows, works out the share that lies in its own, and the shares are added up.
"""

from collections.abc import Iterable

from torch import Tensor

from lakit.reference_trainer.algorithms.buffer import Doubles
from lakit.reference_trainer.algorithms.optimizer import Weights
from lakit.reference_trainer.algorithms.windows import Block

Metrics = dict[str, Tensor]


def is_sum(tag: str) -> bool:
    """A loss is the sum of its shares. Any other figure is a mean over positions."""
    return tag.startswith("loss/")


class ProcessGroup:
    """Every member must make the same calls in the same order."""

    def place(self, rows: int) -> tuple[int, int]:
        """Where this member's rows begin among everyone's, and how many those are."""
        return 0, rows

    def all_gather(self, values: Doubles) -> Doubles:
        """Everyone's values, end to end."""
        return values

    def all(self, condition: bool) -> bool:
        return condition

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Give everyone the first member's values. Different processors may have rounded differently."""

    def all_reduce(self, weights: Iterable[Weights], metrics: Metrics, blocks: Iterable[Block]) -> Metrics:
        """Add up the gradients, in place, and return the metrics of the whole batch."""
        return metrics
