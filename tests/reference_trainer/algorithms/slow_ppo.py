"""PPO and cloning a row at a time, with torch's own AdamW. It shares no logic with the trainer's update."""

import math
from types import SimpleNamespace

import numpy as np
import torch

from lakit.reference_trainer import ActionDistribution, Network
from tests.reference_trainer.support import TERMINATED


class Slow:
    def __init__(self, state):
        self.config, self.settings = state.config, state.config.settings
        self.nets = {role: Network(snapshot) for role, snapshot in state.networks.items()}
        self.random = np.random.default_rng(self.settings.seed)
        self.updates = state.updates
        self.optimizers = {
            roles: torch.optim.AdamW(
                [p for role in roles for p in self.nets[role].parameters()],
                amsgrad=True,
                weight_decay=self.settings.weight_decay,
            )
            for roles in (("policy", "encoder", "decoder"), ("critic", "encoder"))
            if roles[0] in self.nets
        }

    def weights(self, role):
        return torch.cat([p.detach().flatten() for p in self.nets[role].parameters()]).numpy()

    def value(self, observation, memory):
        return self.nets["critic"](torch.cat([self.nets["encoder"](observation), memory]))[0]

    def act(self, row, memory):
        schema = self.config.action_schema
        result = self.nets["policy"](torch.cat([self.nets["encoder"](row.observation), memory]))
        parameters = self.nets["decoder"](result[: schema.encoded_size])
        return ActionDistribution(schema, parameters, row.modifier), result[schema.encoded_size :]

    def step(self, roles, loss, rate, largest_norm=None):
        optimizer = self.optimizers[roles]
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss.backward()
        for role in roles if largest_norm is not None else ():
            torch.nn.utils.clip_grad_norm_(self.nets[role].parameters(), largest_norm)
        optimizer.step()
        return loss.item()

    def window_loss(self, rows, count, width, gain, first_memory):
        s, total = self.settings, 0
        for first in self.random.integers(len(rows), size=count):
            memory = first_memory(rows[first])
            for row in rows[first : first + width]:
                distribution, memory = self.act(row, memory)
                total = total - gain(row, distribution.log_prob(row.action))
                total = total - s.action_entropy_weight * distribution.entropy()
                total = total + s.action_regularization_weight * distribution.regularization()
                if row.done:
                    break
        return total / (count * width * self.config.action_schema.action_count)

    def clone(self, experience):
        s = self.settings
        loss = self.window_loss(
            rows_of(experience),
            s.batch_size,
            s.window,
            lambda _, p: p,
            lambda _: torch.zeros(self.config.memory_size),
        )
        rate = s.learning_rate * s.learning_rate_decay ** (self.updates // 1000)
        self.updates += 1
        return self.step(("policy", "encoder", "decoder"), loss, rate)

    def gather(self, experience, player=None):
        s, rows = self.settings, rows_of(experience)
        decay = s.learning_rate_decay ** (self.updates // 1000)
        largest_norm = s.grad_norm_max if s.use_grad_norm_max_clipping else None
        for row in rows:
            row.old = (player or self).act(row, row.memory)[0].log_prob(row.action).item()

        def estimate():
            for index, row in reversed(list(enumerate(rows))):
                value = self.value(row.observation, row.memory).item()
                following = 0 if row.terminal else self.value(*row.successor).item()
                later = 0 if row.done else rows[index + 1].raw
                row.raw = row.reward + s.discount_factor * (following + s.gae_lambda * later) - value
                row.target = row.raw + value

        def critic_step():
            drawn = [rows[i] for i in self.random.integers(len(rows), size=s.critic_batch_size)]
            values = torch.stack([self.value(row.observation, row.memory) for row in drawn])
            error = (torch.tensor([row.target for row in drawn]) - values).abs().mean()
            loss = error + s.return_regularization_weight * values.abs().mean()
            return self.step(("critic", "encoder"), loss, s.learning_rate_critic * decay, largest_norm)

        def gain(row, log_prob):
            advantage = min(max(row.raw / scale, s.advantage_min), s.advantage_max)
            ratio = log_prob - row.old
            if advantage >= 0:
                ratio = ratio.clamp(max=math.log(1 + s.epsilon_clip))
            elif s.epsilon_clip < 1:
                ratio = ratio.clamp(min=math.log(1 - s.epsilon_clip))
            return s.action_surrogate_weight * advantage * ratio

        for _ in range(0 if self.updates else s.critic_warmup_iterations):
            estimate()
            for _ in range(25):
                critic_step()
        estimate()
        scale = max(np.std([row.raw for row in rows]), 1e-8) if s.advantage_normalization else 1
        losses = {"loss/critic": [], "loss/policy": []}
        for _ in range(s.iterations_per_gather):
            losses["loss/critic"].append(critic_step())
            loss = self.window_loss(rows, s.policy_batch_size, s.policy_window, gain, lambda row: row.memory)
            roles = ("policy", "encoder", "decoder")
            losses["loss/policy"].append(self.step(roles, loss, s.learning_rate_policy * decay, largest_norm))
            self.updates += 1
        return losses


def rows_of(e):
    def cell(streams, index):
        return torch.from_numpy(streams[0][index]) if streams else None

    rows = []
    for episode, (first, length) in enumerate(zip(e.starts, e.lengths, strict=True)):
        for i in range(first, first + length):
            row = SimpleNamespace(
                observation=cell(e.observations, i),
                action=cell(e.actions, i),
                modifier=cell(e.action_modifiers, i),
                memory=cell(e.memory_states, i),
                done=i == first + length - 1,
            )
            if e.rewards:
                row.reward = float(e.rewards[0][i, 0])
                row.terminal = row.done and e.completion_modes[episode] == TERMINATED
                row.successor = (
                    (cell(e.final_observations, episode), cell(e.final_memory_states, episode))
                    if row.done
                    else (cell(e.observations, i + 1), cell(e.memory_states, i + 1))
                )
            rows.append(row)
    return rows
