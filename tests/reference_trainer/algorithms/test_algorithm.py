"""`--learner`: a user's class in the place of PPO."""

import pytest
import torch

from lakit.codec import Method
from lakit.reference_trainer import PPO, Algorithm, FastPPO, Options, SetupError, Trainer, TrainingError
from lakit.reference_trainer.algorithms.buffer import prepare
from tests.reference_trainer.support import Running, experience, learn, lines, play_through, start


class Baseline(Algorithm):
    """REINFORCE, with a network of its own that has buffers, and with noise from torch."""

    width = 4

    def setup(self):
        layers = torch.nn.Linear(3, self.width), torch.nn.BatchNorm1d(self.width)
        self.baseline = self.keep("baseline", torch.nn.Sequential(*layers))

    def update(self, rollout):
        steps, rewards = rollout.steps, torch.tensor(rollout.buffer.rewards[:, 0])
        error = rewards - self.baseline(steps.observations).mean(1) + torch.randn(len(rewards))
        log_probs = self.policy(steps.observations, steps.memories, steps.modifiers).log_prob(steps.actions)
        return {
            "loss/baseline": self.minimize("baseline", error.square().mean(), 0.01),
            "loss/policy": self.minimize("policy", -(error.detach() * log_probs).mean(), 0.01),
            "own/mean": self.baseline[1].running_mean.sum(),
        }


class Wider(Baseline):
    width = 5


class Raises(Algorithm):
    def update(self, rollout):
        return {"x": 1 / 0}


class Diverges(Baseline):
    def update(self, rollout):
        self.baseline[0].bias.data += float("nan") if len(rollout.buffer) == 2 else 0
        return super().update(rollout)


class Counting(PPO):
    def update(self, rollout):
        return super().update(rollout) | {"own/update": self.updates}


class FastCounting(Counting, FastPPO):
    pass


def named(name):
    return f"{__name__}:{name}"


def test_it_gets_metrics_and_resumes_to_the_same_bytes(tmp_path):
    learner = named("Baseline")
    whole, ended = play_through(tmp_path / "whole", start(), [0, 1], learner=learner)
    _, stopped = play_through(tmp_path / "parts", start(), [0], learner=learner)
    rest, resumed = play_through(None, stopped.checkpoint, [1], resume=stopped.folder, learner=learner)
    assert rest == whole[1:] != whole[:1]
    assert all((resumed.checkpoint.arrays[k] == array).all() for k, array in ended.checkpoint.arrays.items())
    assert "own/mean" in str(lines(ended.folder)[-1])


def test_its_run_resumes_only_with_a_choice_and_with_modules_that_fit(tmp_path):
    _, stopped = play_through(tmp_path, start(), [0], learner=named("Baseline"))
    with pytest.raises(SetupError, match=r"used --learner .*Baseline; name it again"):
        Trainer((), Options(resume=tmp_path))
    with Running(None, resume=tmp_path, learner=named("Wider")) as running:
        assert running.join(stopped.checkpoint).play() is None
        with pytest.raises(SetupError, match="weights/baseline has 24 values, and the learner's has 30"):
            running.outcome()
    _, ended = play_through(None, stopped.checkpoint, [1], resume=tmp_path, preset="standard")
    assert (ended.checkpoint.updates, ended.checkpoint.learner) == (4, "")


@pytest.mark.parametrize("kind", [Counting, FastCounting])
def test_an_update_of_its_own_is_called_in_a_subclass_of_ppo(kind):
    after, metrics = learn(kind, start())
    assert metrics["own/update"] == [0, 1]
    assert after.snapshots == learn(kind.__bases__[-1], start())[0].snapshots


def test_its_own_modules_are_rolled_back_too(tmp_path):
    with Running(tmp_path, learner=named("Diverges")) as running:
        game = running.join(start())
        first = game.play()
        assert game.play(lengths=[2]) == first != game.play()


@pytest.mark.parametrize(
    ("name", "method", "error", "text"),
    [
        ("Raises", Method.PPO, TrainingError, "Raises failed: ZeroDivisionError"),
        ("Absent", Method.PPO, SetupError, "cannot load the learner .* AttributeError"),
        ("named", Method.PPO, SetupError, "is not a subclass of"),
        ("Baseline", Method.CLONING, SetupError, "takes the place of PPO"),
    ],
)
def test_a_faulty_one_lets_the_game_go(tmp_path, name, method, error, text):
    with Running(tmp_path, learner=named(name)) as running:
        assert running.join(start(method)).play() is None
        with pytest.raises(error, match=text):
            running.outcome()


@pytest.mark.parametrize(("name", "text"), [("sac.py", "as module:NAME"), ("absent_:X", "no module absent_")])
def test_a_wrong_name_is_refused_before_any_game_comes(name, text):
    with pytest.raises(SetupError, match=text):
        Trainer((), Options(learner=name))


def test_a_buffer_gives_each_steps_successor():
    config = start().config
    sent = experience(config, (2, 1), observations=range(9), final_observations=range(10, 16))
    buffer = prepare(sent, config).buffer
    assert buffer.next_observations[:, 0].tolist() == [3, 10, 13]
    assert buffer.terminated.tolist() == [False, False, True]
