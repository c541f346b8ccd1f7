"""Our weights against the stock trainer's, on a buffer where its faults and its random draws play no part.

One long episode repeats a single step, and the discount is 0. Every row and every window is then alike,
apart from the last few, which small batches all but never draw.
"""

import contextlib
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import RELEASES, parse_snapshot
from lakit.codec.snapshot.layers import walk_arrays
from tests.reference_trainer.support import Game, Running, experience, start, until

SETTINGS = {
    "DiscountFactor": 0,
    "AdvantageNormalization": False,
    "PolicyBatchSize": 2,
    "CriticBatchSize": 2,
    "IterationsPerGather": 6,
    "LearningRatePolicy": 0.001,
    "ActionEntropyWeight": 0.1,
    "ActionRegularizationWeight": 0.05,
    "ReturnRegularizationWeight": 0.3,
    "WeightDecay": 0.5,
}


def weights(snapshot):
    return np.concatenate([array.ravel() for _, array in walk_arrays(parse_snapshot(snapshot))])


@pytest.mark.parametrize(
    "case",
    [
        {"EpsilonClip": 0.02},
        {
            "EpsilonClip": 1000,
            "CriticWarmupIterations": 1,
            "UseGradNormMaxClipping": True,
            "GradNormMax": 0.1,
        },
    ],
    ids=["clipped ratio", "warm-up and clipped gradients"],
)
def test_the_stock_trainer_reaches_the_same_weights(stock_56, tmp_path, case):
    state = start(**SETTINGS | case)
    state = replace(state, config=replace(state.config, release=RELEASES["5.6"]))
    step = {"observations": [0.3, -1, 0.5], "memory_states": [0.2, -0.4], "actions": [0.7, 0, 1, 0]}
    streams = {name: np.tile(row, (9000, 1)) for name, row in step.items()}
    buffer = experience(state.config, [9000], rewards=[5] * 9000, action_modifiers=[0] * 9000, **streams)
    with Running(tmp_path / "ours", preset="standard") as running:
        game = running.join(state)
        ours = [game.play(buffer) for _ in range(2)][-1]

    with socket.create_server(("127.0.0.1", 0)) as spare:
        place = f"127.0.0.1:{spare.getsockname()[1]}"

    def connect():
        assert stock.poll() is None
        with contextlib.suppress(ConnectionRefusedError):
            return Game(place, state)

    arguments = ["Training", "-p", str(tmp_path), "-m", "train_ppo", "Socket", place, str(tmp_path)]
    with subprocess.Popen([sys.executable, stock_56, *arguments], cwd=tmp_path) as stock:
        try:
            game = until(connect)
            with game.socket:
                theirs = [game.play(buffer) for _ in range(2)][-1]
        finally:
            stock.kill()
    for first, our, their in zip(state.snapshots, ours, theirs, strict=True):
        assert np.abs(weights(their) - weights(first)).max() > 5e-3
        assert np.abs(weights(their) - weights(our)).max() < 1e-5
