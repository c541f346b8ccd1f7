"""The fast path: the gradients of the plain `Agent`, with less work. Nothing about the loss is here.

- What does not depend on the memory is worked out once for each distinct row, not once for each window.
- Only the two gates that write the memory are in the time loop.
- Backward passes are written out, into arrays that are reused, in blocks that stay in the cache.
- ELU and tanh are made from `exp` and `sigmoid`, which torch computes several times as fast.

It applies on the CPU, to a policy that is built around a memory cell as the engine builds it.
tests/test_speed/test_fast.py holds its gradients to the plain ones.
"""

from lakit.reference_trainer.fast.agent import FastAgent, make_agent

__all__ = ["FastAgent", "make_agent"]
