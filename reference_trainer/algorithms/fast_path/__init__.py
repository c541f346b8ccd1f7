"""The fast path: the gradients of the plain `Agent`, with less work.

- What does not depend on the memory is worked out once for each distinct row, not once for each window.
- The backward passes of the usual layers are written out, and so are those of the fast preset's losses.
- Only the gates that write the memory are in the time loop.
- Large matrix products go to oneDNN where it is the faster.
- ELU and tanh are made from `exp2` and `sigmoid`, which torch computes several times as fast.
- Threads take whole blocks of a policy step.

It applies on the CPU, to every policy that the engine builds: without a cell, or around either kind.
tests/reference_trainer/algorithms/test_fast_path.py holds its gradients to the plain ones, within 1e-4 of
their norm.
"""
