"""The examples of `--learner` learn, over the wire and with narrow networks."""

import pytest

from tests.paths import ROOT
from tests.reference_trainer.algorithms.test_learning import returns


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


@pytest.mark.slow
def test_ppo_with_an_added_loss_learns(tmp_path):
    options = {"learner": "bounded_ppo:BoundedPPO"}
    found = returns(tmp_path, "pendulum", 10, steps=4000, agents=20, options=options, DiscountFactor=0.9)
    assert found[0] < -1100 < -800 < max(found)
    assert '"loss/bounds"' in (tmp_path / "metrics.jsonl").read_text()


@pytest.mark.slow
def test_sac_learns(tmp_path):
    settings = {"IterationsPerGather": 250, "DiscountFactor": 0.95}
    found = returns(tmp_path, "pendulum", 8, steps=1600, agents=8, options={"learner": "sac:SAC"}, **settings)
    assert found[0] < -1000 < -600 < max(found)
