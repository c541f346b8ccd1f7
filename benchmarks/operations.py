"""Where the time of one gather goes, by torch operation."""

import time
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


def diagnosis_seconds(env: str, rounds: int = 20) -> tuple[float, float]:
    """The CPU time of diagnosing a buffer of 10,000 steps, and that of the fast preset's learning from it."""
    import torch

    from lakit.reference_trainer import Checkpoint
    from lakit.reference_trainer.algorithms.buffer import prepare
    from lakit.reference_trainer.algorithms.fast_ppo import FastPPO
    from lakit.reference_trainer.algorithms.rollout import Rollout
    from lakit.runs.diagnosis import Examiner

    torch.set_num_threads(1)
    setup, experience = recorded(env, 10_000, memory=0, settings={"PolicyWindow": 1})
    examiner, began = Examiner(setup.config), time.process_time()
    for _ in range(rounds):
        examiner.take(experience)
        examiner.observations.ranges()
    diagnosing = (time.process_time() - began) / rounds
    learner = FastPPO(
        Checkpoint(setup.config, tuple(map(build_snapshot, setup.networks))), torch.device("cpu")
    )
    began = time.process_time()
    learner.learn(Rollout(learner, prepare(experience, setup.config).buffer))
    return diagnosing, time.process_time() - began
