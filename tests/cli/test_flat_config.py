"""A flat PPO config goes from a file through a game to the reference trainer with its settings."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from lakit.cli import run
from lakit.codec.config_json import build_config
from lakit.transport import Cause
from tests.transport.scripted import world

pytest.importorskip("torch")


@pytest.mark.slow
def test_the_reference_trainer_follows_a_flat_configs_settings(tmp_path):
    from lakit.reference_trainer import Options, Trainer, read_checkpoint

    game = world(max_steps=64, settings={"IterationNum": 2, "IterationsPerGather": 2, "DiscountFactor": 0.5})
    (tmp_path / "flat.json").write_bytes(build_config(replace(game.config, flat=True)))
    trainer = Trainer(["Socket", "127.0.0.1:0"], Options(threads=1, output=tmp_path / "run"))
    play = ["play", "random", "--config", str(tmp_path / "flat.json"), "--set", "Seed=5", "--iterations", "4"]
    with ThreadPoolExecutor() as pool:
        training = pool.submit(trainer.run)
        code = run([*play, "--timeout", "120", "--connect", trainer.session.place])
    assert (code, training.result().cause) == (0, Cause.COMPLETED)
    checkpoint = read_checkpoint(tmp_path / "run")
    settings = checkpoint.config.settings
    assert (checkpoint.config.flat, checkpoint.updates) == (True, 2)
    assert (settings.discount_factor, settings.seed) == (0.5, 5)
