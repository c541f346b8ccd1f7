"""PPO, cloning and flow matching as a textbook has them, with small faults to switch on.

By default it differs from the reference trainer wherever a sound trainer may: the exponentiated ratio,
centred advantages, squared error, epochs of minibatches, whole episodes, one optimiser, no warm-up, no
entropy bonus, and half as many passes over a buffer.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from lakit.codec import CompletionMode, Method, build_snapshot, parse_snapshot
from lakit.codec.snapshot import replace_fields
from lakit.reference_trainer import Network
from tests.conformance.learning.likelihood import log_prob
from tests.conformance.learning.misplacing import transposed


@dataclass(frozen=True)
class Style:
    """Choices that leave a trainer sound."""

    log_ratio: bool = False
    centred: bool = True
    clamped: bool = True
    absolute_error: bool = False
    warm_up: bool = False
    cut: str = "drop the row"
    """Or "drop the episode", or "keep the row", which is then its own successor."""


@dataclass
class Span:
    """The rows of an episode that are learnt from, and the observation and memory that follow them."""

    rows: range
    successor: tuple
    terminal: bool


class Adam:
    """On one flat vector. torch's own takes seconds to import, and is slow on so many tiny arrays."""

    def __init__(self, rated):
        self.parameters = [parameter for parameter, _ in rated]
        self.rates = torch.cat([torch.full([parameter.numel()], rate) for parameter, rate in rated])
        self.values = parameters_to_vector(self.parameters).detach()
        vector_to_parameters(self.values, self.parameters)  # makes them views of it
        self.mean, self.square, self.steps = 0, 0, 0

    def minimise(self, loss):
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in gradients])
        self.steps += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.square = 0.999 * self.square + 0.001 * gradient**2
        spread = (self.square / (1 - 0.999**self.steps)).sqrt() + 1e-8
        self.values -= self.rates * self.mean / (1 - 0.9**self.steps) / spread


ROUNDINGS = {"rewards-as-integers": np.trunc, "rewards-floored": np.floor, "rewards-lost": np.zeros_like}


def train(session, fault="", style=Style()):
    if not (run := session.start()):
        return
    learner = Learner(run, fault, style)
    for version, (delivery,) in enumerate(session):
        if run.config.method is Method.PPO:
            learner.reinforce(delivery.experience, first=version == 0)
            session.publish(learner.snapshots(), version)
            continue
        for step in range(1, run.config.settings.iteration_num + 1):
            learner.imitate(delivery.experience)
            if session.ending:
                return
            if step % 20 == 0:
                session.publish(learner.snapshots(), step)
        session.complete()


class Learner:
    def __init__(self, run, fault, style):
        self.config, self.settings, self.fault, self.style = run.config, run.config.settings, fault, style
        self.statistics = None
        self.random = np.random.default_rng(0)
        self.networks = {
            role: Network(parse_snapshot(data))
            for role, data in zip(run.config.roles, run.snapshots, strict=True)
        }
        self.sent = run.snapshots
        self.optimizer = Adam([(p, self._rate(r)) for r, n in self.networks.items() for p in n.parameters()])

    def snapshots(self):
        networks = {role: network.snapshot() for role, network in self.networks.items()}
        if self.statistics and self.fault != "statistics-kept":
            for role, (mean, spread) in zip(("encoder", "decoder"), self.statistics, strict=True):
                networks[role] = self._in_game_units(networks[role], role, mean.numpy(), spread.numpy())
        if self.fault == "transposed":
            networks["policy"] = transposed(networks["policy"])
        before, self.sent = self.sent, [build_snapshot(network) for network in networks.values()]
        return [before[0], *self.sent[1:]] if self.fault == "policy-sent-late" else self.sent

    def _in_game_units(self, network, role, mean, spread):
        """For an And of leaves that are all AutoPerDimension, with one leaf of actions."""
        start = 0

        def fold(path, layer):
            nonlocal start
            if layer.kind.name != "Denormalize":
                return {}
            if role == "encoder":
                own = slice(start, start := start + layer["Size"])
                return {
                    "Std": layer["Std"] / spread[own],
                    "Mean": layer["Mean"] - mean[own] * layer["Std"] / spread[own],
                }
            scale = np.concatenate([spread, np.ones_like(spread)])[: layer["Size"]]
            shift = np.concatenate([mean, np.log(spread)])[: layer["Size"]]
            return {"Std": scale * layer["Std"], "Mean": scale * layer["Mean"] + shift}

        return replace_fields(network, fold)

    def _match_flow(self):
        rows = self.random.integers(len(self.actions), size=self.settings.batch_size)
        target = self.actions[rows]
        noise = torch.tensor(self.random.standard_normal(target.shape, np.float32))
        time = torch.tensor(self.random.random((len(rows), 1), np.float32))
        noise *= self.fault != "noise-left-out"
        velocity = noise - target if self.fault == "flows-backwards" else target - noise
        inputs = [
            self.networks["encoder"](self.observations[rows]),
            (1 - time) * noise + time * target,
            time,
        ]
        self.optimizer.minimise(((self.networks["denoiser"](torch.cat(inputs, 1)) - velocity) ** 2).mean())

    def imitate(self, recording):
        self._load(recording)
        if self.config.options.embed_normalizations and self.fault != "auto-ignored":
            self.statistics = [(rows.mean(0), rows.std(0)) for rows in (self.observations, self.actions)]
            self.observations, self.actions = (
                (rows - mean) / spread
                for rows, (mean, spread) in zip(
                    (self.observations, self.actions), self.statistics, strict=True
                )
            )
        if self.config.method is Method.FLOW:
            self._match_flow()
            return
        if self.fault == "actions-one-row-late":
            self.actions = self.actions.roll(1, 0)
        batch = self.random.permutation(recording.episode_count)[: self.settings.batch_size]
        episodes = [range(recording.starts[i], recording.starts[i] + recording.lengths[i]) for i in batch]
        likelihood = self._log_probs(episodes)[1].mean()
        self.optimizer.minimise(likelihood if self.fault == "likelihood-sign" else -likelihood)

    def reinforce(self, experience, first):
        self._load(experience)
        if not (spans := list(self._spans(experience))):
            return
        rows = [row for span in spans for row in span.rows]
        for _ in range(self.settings.critic_warmup_iterations if first and self.style.warm_up else 0):
            returns = self._estimate(experience, spans)[1]
            for _ in range(25):
                self.optimizer.minimise(self._critic_loss(rows, returns))

        advantages, returns = self._estimate(experience, spans)
        advantages[rows] = self._shaped(advantages[rows])
        old = torch.zeros(len(advantages))
        with torch.no_grad():
            order, log_probs = self._log_probs([span.rows for span in spans])
            old[order] = log_probs
        for batch in self._batches(len(spans)):
            order, log_probs = self._log_probs([spans[i].rows for i in batch])
            surrogate = self._surrogate(log_probs - old[order], advantages[order])
            self.optimizer.minimise(self._critic_loss(order, returns) - surrogate.mean())

    def _rate(self, role):
        if self.fault == "own-learning-rate":
            return 0.005
        if self.fault == f"{role}-left-out":
            return 0.0
        if self.config.method is not Method.PPO:
            return self.settings.learning_rate
        critic = self.fault != "one-rate-policy" and (role == "critic" or self.fault == "one-rate-critic")
        return self.settings.learning_rate_critic if critic else self.settings.learning_rate_policy

    def _load(self, experience):
        def stream(arrays, width):
            return torch.tensor(arrays[0]) if arrays else torch.zeros(experience.step_count, width)

        self.observations = torch.tensor(experience.observations[0])
        self.actions = torch.tensor(experience.actions[0])
        self.modifiers = stream(experience.action_modifiers, self.config.action_schema.modifier_size)
        self.memories = stream(experience.memory_states, self.config.memory_size)

    def _spans(self, experience):
        fault, cut = self.fault, self.style.cut
        head, tail = self.settings.trim_episode_start_step_num, self.settings.trim_episode_end_step_num
        head, tail = {
            "start-trim-ignored": (0, tail),
            "end-trim-ignored": (head, 0),
            "trims-swapped": (tail, head),
            "trims-one-too-many": (head, tail + bool(tail)),
        }.get(fault, (head, tail))
        observations, memories = experience.observations[0], self.memories.numpy()
        full = experience.step_count == self.config.replay_buffers[0].max_steps
        for i, (start, length) in enumerate(zip(experience.starts, experience.lengths, strict=True)):
            end = int(start + length)
            first, stop = int(start) + head, end - tail
            if fault == "short-episodes-untrimmed" and first >= stop:
                first, stop = int(start), end
            terminal = experience.completion_modes[i] == CompletionMode.Terminated
            observation, memory = experience.final_observations[0][i], experience.final_memory_states[0][i]
            if full and end == experience.step_count and not terminal and fault != "cut-episode-trusted":
                stop = min(stop, {"drop the row": end - 1, "drop the episode": first}.get(cut, end))
                observation, memory = observations[end - 1], memories[end - 1]
            if first >= stop:
                continue
            if stop < end and fault != "trimmed-end-keeps-its-ending":
                observation, memory, terminal = observations[stop], memories[stop], False
            observation = {
                "last-observation-as-final": observations[stop - 1],
                "next-row-as-final": observations[stop % len(observations)],
            }.get(fault, observation)
            memory = memories[stop - 1] if fault == "last-memory-as-final" else memory
            terminal = {"truncated-as-terminated": True, "terminated-as-truncated": False}.get(
                fault, terminal
            )
            yield Span(range(first, stop), (observation, memory), terminal)

    @torch.no_grad()
    def _estimate(self, experience, spans):
        """Generalised advantages, and returns."""
        fault, gamma, lam = self.fault, self.settings.discount_factor, self.settings.gae_lambda
        gamma, lam = {
            "discount-ignored": (0.99, lam),
            "discount-and-lambda-swapped": (lam, gamma),
            "lambda-ignored": (gamma, 0),
        }.get(fault, (gamma, lam))
        rewards = experience.rewards[0][:, 0]
        if fault == "rewards-one-row-late":
            rewards = np.roll(rewards, 1)
        if fault == "rewards-clipped":
            rewards = rewards.clip(-1, 1)
        if self.fault in ROUNDINGS:
            rewards = ROUNDINGS[self.fault](rewards)
        values = self._values(self.observations, self.memories).numpy()
        successors = (
            torch.tensor(np.array(part)) for part in zip(*(s.successor for s in spans), strict=True)
        )
        advantages, advantage = np.zeros(len(values), np.float32), 0.0
        for span, following in zip(spans[::-1], self._values(*successors).tolist()[::-1], strict=True):
            following *= not span.terminal
            if span.terminal or fault != "advantage-leaks-over-truncation":
                advantage = 0.0
            for row in reversed(span.rows):
                advantage = rewards[row] + gamma * following - values[row] + gamma * lam * advantage
                if fault == "last-row-lost" and row == len(values) - 1:
                    advantage = 0.0
                advantages[row], following = advantage, values[row]
        return torch.tensor(advantages), torch.tensor(advantages + values)

    def _shaped(self, advantages):
        if self.fault == "advantage-sign":
            advantages = -advantages
        if self.style.centred:
            advantages = advantages - advantages.mean()
        advantages = advantages / (advantages.std(correction=0) + 1e-8)
        limits = self.settings.advantage_min, self.settings.advantage_max
        return advantages.clamp(*limits) if self.style.clamped else advantages

    def _batches(self, episodes):
        size, iterations = self.settings.policy_batch_size, self.settings.iterations_per_gather
        for _ in range(max(iterations // 2, 1)):
            yield from np.array_split(self.random.permutation(episodes), max(episodes // size, 1))

    def _surrogate(self, log_ratio, advantages):
        low, high = 1 - self.settings.epsilon_clip, 1 + self.settings.epsilon_clip
        if self.style.log_ratio:
            ratio, low, high = log_ratio, np.log(low), np.log(high)
        else:
            ratio = log_ratio.clamp(max=10).exp()
        if self.fault == "no-clip":
            return ratio * advantages
        return torch.minimum(ratio * advantages, ratio.clamp(low, high) * advantages)

    def _critic_loss(self, rows, returns):
        error = self._values(self.observations[rows], self.memories[rows]) - returns[rows]
        loss = (error.abs() if self.style.absolute_error else error**2).mean()
        return -loss if self.fault == "critic-ascends" else loss

    def _values(self, observations, memories):
        if self.fault == "critic-without-memory":
            memories = memories * 0
        return self.networks["critic"](torch.cat([self.networks["encoder"](observations), memories], 1))[:, 0]

    def _log_probs(self, episodes):
        """Unrolls each whole episode. Returns the rows in the order that it took them, and their results."""
        schema, episodes = self.config.action_schema, sorted(episodes, key=len, reverse=True)
        memory = self.memories[[rows[0] for rows in episodes]] * (self.fault != "first-memory-zeroed")
        if self.config.memory_size:
            steps = [[rows[t] for rows in episodes if t < len(rows)] for t in range(len(episodes[0]))]
        else:
            steps = [[row for rows in episodes for row in rows]]
            memory = self.memories[steps[0]]
        outputs = []
        for rows in steps:
            encoded = self.networks["encoder"](self.observations[rows])
            both = self.networks["policy"](torch.cat([encoded, memory[: len(rows)]], 1))
            outputs.append(both[:, : schema.encoded_size])
            memory = both[:, schema.encoded_size :]
            if self.fault == "memory-detached":
                memory = memory.detach()
        order = torch.tensor([row for rows in steps for row in rows])
        parameters = self.networks["decoder"](torch.cat(outputs))
        faults = self.fault.split()  # those of action types can be combined
        return order, log_prob(schema, parameters, self.actions[order], self.modifiers[order], faults)
