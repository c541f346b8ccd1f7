"""Soft actor-critic: `lakit train --learner sac:SAC --set IterationsPerGather=500`, from this folder.

It is for continuous actions that the game clamps to between -1 and 1, and a policy without memory. The
engine draws from a plain normal distribution, so the actions are clamped here too, and not squashed. The
game's critic is left alone. The replay buffer is not saved, so a resumed run fills it again.
"""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from lakit.reference_trainer import Algorithm, Rollout

BATCH, CAPACITY, HIDDEN = 256, 1_000_000, 64
RATE, TARGET_RATE, FIRST_TEMPERATURE = 0.002, 0.02, 0.1


class TwinQ(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.twins = nn.ModuleList(
            nn.Sequential(
                nn.Linear(inputs, HIDDEN),
                nn.ReLU(),
                nn.Linear(HIDDEN, HIDDEN),
                nn.ReLU(),
                nn.Linear(HIDDEN, 1),
            )
            for _ in range(2)
        )

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        both = torch.cat([observations, actions.clamp(-1, 1)], 1)
        return torch.cat([twin(both) for twin in self.twins], 1)


class SAC(Algorithm):
    always_normalizes = True

    def setup(self) -> None:
        self.width = self.config.action_schema.vector_size
        self.q = self.keep("q", TwinQ(self.config.observation_schema.vector_size + self.width))
        self.target = self.keep("target", copy.deepcopy(self.q))
        first = torch.tensor(FIRST_TEMPERATURE).log()
        self.log_temperature = self.keep("temperature", nn.ParameterList([first]))[0]
        self.replay: list[np.ndarray] = []

    def begin(self, rollout: Rollout) -> None:
        """The rows are stored in the game's units, because the statistics move."""
        b = rollout.buffer
        new = [b.observations, b.actions, b.rewards[:, 0], b.next_observations, ~b.terminated]
        old = self.replay or [part[:0] for part in new]
        self.replay = [np.concatenate(parts)[-CAPACITY:] for parts in zip(old, new, strict=True)]

    def update(self, rollout: Rollout) -> dict[str, Tensor]:
        rows = torch.randint(len(self.replay[0]), (BATCH,)).numpy()
        seen, following = (self.standardized(self.replay[i][rows]) for i in (0, 3))
        taken, reward, goes_on = (torch.tensor(self.replay[i][rows], device=self.device) for i in (1, 2, 4))
        temperature = self.log_temperature.detach().exp()

        with torch.no_grad():
            policy = self.policy(following)
            value = self.target(following, policy.sample()).amin(1) + temperature * policy.entropy()
            target = reward + self.settings.discount_factor * goes_on * value
        q_loss = self.minimize("q", (self.q(seen, taken) - target[:, None]).square().mean(), RATE)

        policy = self.policy(seen)
        action, entropy = policy.rsample(), policy.entropy()
        outside = (action.abs() - 1).relu().square().sum(1)  # where Q is flat, and teaches nothing
        loss = temperature * (outside - entropy) - self.q(seen, action).amin(1)
        policy_loss = self.minimize("policy", loss.mean(), RATE)

        surplus = entropy.detach().mean() + self.width / 2
        self.minimize("temperature", self.log_temperature * surplus, RATE)
        with torch.no_grad():
            for slow, fast in zip(self.target.parameters(), self.q.parameters(), strict=True):
                slow.lerp_(fast, TARGET_RATE)
        return {"loss/q": q_loss, "loss/policy": policy_loss, "policy/temperature": temperature}
