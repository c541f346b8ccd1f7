"""A learner in this process: what the fast path saves, and what the diagnoses cost."""

import time
from collections.abc import Callable
from typing import Any

from benchmarks.harness import recorded
from lakit.codec import RELEASES, Method
from lakit.codec.words import MemoryCell


def learning(learner: str, updates: int, *, plain: bool = False, **game: Any) -> Callable[[], object]:
    """Makes that many updates at each call, on one thread, from 10,000 steps of Pendulum."""
    import torch

    from lakit.reference_trainer import PPO, Checkpoint, FastPPO, Rollout
    from lakit.reference_trainer.algorithms.buffer import prepare
    from lakit.reference_trainer.algorithms.imitation import Cloning

    torch.set_num_threads(1)
    if learner == "cloning":
        game["method"] = Method.CLONING
    else:
        game["settings"] = {"CriticWarmupIterations": 0, "IterationsPerGather": updates}
    setup, experience = recorded("pendulum", 10_000, **game)
    state = Checkpoint(setup.config, setup.game.snapshots)
    buffer, device = prepare(experience, setup.config).buffer, torch.device("cpu")
    if learner == "cloning":
        cloning = Cloning(state, device, plain=plain)
        cloning.study(buffer)
        return lambda: cloning.learn(lambda: cloning.updates % updates == 0)
    ppo = (FastPPO if learner == "fast" else PPO)(state, device, plain=plain)
    return lambda: ppo.learn(Rollout(ppo, buffer))


def fast_and_plain(learner: str, cell: MemoryCell, updates: int, rounds: int) -> list[list[float]]:
    """The CPU seconds of each path, which take turns. A first round, which warms them up, is left out."""
    game: dict[str, Any] = {"release": RELEASES["5.8"], "memory_cell": cell}
    paths = [learning(learner, updates, plain=plain, **game) for plain in (False, True)]
    seconds: list[list[float]] = [[], []]
    for _ in range(1 + rounds):
        for learn, own in zip(paths, seconds, strict=True):
            began = time.process_time()
            learn()
            own.append(time.process_time() - began)
    return [own[1:] for own in seconds]


def diagnosis_seconds(env: str, rounds: int = 20) -> tuple[float, float]:
    """The CPU time of diagnosing a buffer of 10,000 steps, and that of the fast preset's learning from it."""
    import torch

    from lakit.artifacts.diagnosis import Examiner
    from lakit.reference_trainer import Checkpoint
    from lakit.reference_trainer.algorithms.buffer import prepare
    from lakit.reference_trainer.algorithms.fast_ppo import FastPPO
    from lakit.reference_trainer.algorithms.rollout import Rollout

    torch.set_num_threads(1)
    setup, experience = recorded(env, 10_000, memory=0, settings={"PolicyWindow": 1})
    examiner, began = Examiner(setup.config), time.process_time()
    for _ in range(rounds):
        examiner.take(experience)
        examiner.observations.ranges()
    diagnosing = (time.process_time() - began) / rounds
    learner = FastPPO(Checkpoint(setup.config, setup.game.snapshots), torch.device("cpu"))
    began = time.process_time()
    learner.learn(Rollout(learner, prepare(experience, setup.config).buffer))
    return diagnosing, time.process_time() - began
