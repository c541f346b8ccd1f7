"""Where the time of one gather goes, by torch operation."""

from collections import Counter

from benchmarks.harness import recorded
from lakit.codec import build_snapshot

_PRODUCTS = ("aten::mm", "aten::addmm", "aten::addmm_")
_CURVES = ("aten::sigmoid_", "aten::exp_")


def profile_gather(memory: int, updates: int) -> Counter[str]:
    """Microseconds, on one thread."""
    import torch

    from lakit.reference_trainer import Checkpoint
    from lakit.reference_trainer.algorithms.buffer import prepare
    from lakit.reference_trainer.algorithms.ppo import PPO
    from lakit.reference_trainer.algorithms.rollout import Rollout

    torch.set_num_threads(1)
    settings = {"CriticWarmupIterations": 0, "IterationsPerGather": updates}
    setup, experience = recorded("pendulum", 10_000, memory=memory, settings=settings)
    learner = PPO(Checkpoint(setup.config, tuple(map(build_snapshot, setup.networks))), torch.device("cpu"))
    buffer = prepare(experience, setup.config).buffer
    with torch.profiler.profile() as profiler:
        learner.learn(Rollout(learner, buffer))
    shares: Counter[str] = Counter()
    for event in profiler.key_averages():
        kind = "other operations" if event.key.startswith("aten::") else "Python and autograd"
        kind = (
            "matrix products"
            if event.key in _PRODUCTS
            else "sigmoid and exp"
            if event.key in _CURVES
            else kind
        )
        shares[kind] += event.self_cpu_time_total
    return shares
