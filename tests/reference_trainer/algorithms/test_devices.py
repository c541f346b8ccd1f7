"""The choice of a device and of threads, and what is asked of a GPU."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lakit.codec import Method
from lakit.reference_trainer import PPO, FastPPO, Rollout
from lakit.reference_trainer.algorithms import devices
from lakit.reference_trainer.algorithms.buffer import prepare
from lakit.reference_trainer.algorithms.imitation import Cloning, FlowMatching
from tests.reference_trainer.algorithms.test_normalizer import game
from tests.reference_trainer.algorithms.test_ppo import CPU, UNION
from tests.reference_trainer.experts import courier, job
from tests.reference_trainer.support import experience, start


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.used, self.types = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.used.add(operation)
        self.types.add(getattr(result, "dtype", None))
        return result


def train_in_every_way():
    """On the plain path, which is the one that a GPU takes."""
    for kind, state in ((PPO, start(action=UNION)), (FastPPO, game())):
        learner = kind(state, CPU, plain=True)
        rollout = Rollout(learner, prepare(experience(state.config), state.config).buffer)
        learner.learn(rollout)
        learner.commit(state)
        distribution = learner.policy(rollout.steps.observations)
        (distribution.rsample().sum() + distribution.entropy(exact=True).sum()).backward()
    for kind, how in ((Cloning, {}), (FlowMatching, {"method": Method.FLOW, "NormalizeLatents": True})):
        work = job(*courier(20), **how)
        learner = kind(replace(start(), config=work.config, snapshots=work.snapshots), CPU, plain=True)
        learner.study(prepare(work.recording, work.config).buffer)
        learner.learn(lambda: True)


@pytest.mark.slow
def test_training_needs_neither_doubles_nor_the_special_functions_that_mps_lacks():
    with Operations() as operations:
        train_in_every_way()
    assert torch.float32 in operations.types and torch.float64 not in operations.types
    assert [str(name) for name in operations.used if "special_" in str(name)] == []


@pytest.mark.parametrize(
    ("wanted", "cuda", "mps", "chosen"),
    [
        ("GPU", True, True, "cuda"),
        ("GPU", False, True, "mps"),
        ("GPU", False, False, "cpu"),
        ("CPU", True, True, "cpu"),
    ],
)
def test_the_device_is_chosen_from_what_there_is(monkeypatch, caplog, wanted, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch, "ones", lambda *size, device: torch.zeros(size))
    assert devices.choose_device(wanted).type == chosen
    assert ("using the CPU" in caplog.text) == (wanted == "GPU" and chosen == "cpu")


@pytest.mark.parametrize(
    ("asked", "variable", "cores", "used"),
    [(None, "", 1, [1]), (None, "", 6, [3]), (None, "", 64, [8]), (None, "5", 6, []), (2, "5", 6, [2])],
)
def test_threads_leave_room_for_the_game(monkeypatch, asked, variable, cores, used):
    calls = []
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(devices.psutil, "cpu_count", lambda logical: cores)
    monkeypatch.delattr(devices.os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    devices.use_threads(asked)
    assert calls == used
