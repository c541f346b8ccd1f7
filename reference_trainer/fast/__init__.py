"""The fast path: the gradients of the plain `Agent`, with less work. Nothing about the loss is here.

- What does not depend on the memory is worked out once for each distinct row, not once for each window.
- Only the two gates that write the memory are in the time loop.
- Backward passes are written out, into arrays that are reused.
- ELU and tanh are made from `exp2` and `sigmoid`, which torch computes several times as fast.
- Threads take whole blocks of a policy step.
- In a very large buffer, a row's old log-probability waits until the row is drawn.

It applies on the CPU, to a policy without memory, or built around a memory cell as the engine builds it.
tests/reference_trainer/algorithms/test_fast.py holds its gradients to the plain ones.
"""

from lakit.reference_trainer.fast.agent import FastAgent, make_agent
from lakit.reference_trainer.fast.deferred import DeferredLogProbs, is_worth_deferring

__all__ = ["DeferredLogProbs", "FastAgent", "is_worth_deferring", "make_agent"]
