"""Tiny games for the trainer's tests: their configs, their buffers, and their end of a socket."""

import contextlib
import json
import socket
import threading
import time
from dataclasses import replace

import numpy as np

from lakit.codec import (
    Complete,
    CompletionMode,
    ConfigMessage,
    Decoder,
    Experience,
    InitialNetwork,
    Method,
    Party,
    Stop,
    TrainedNetwork,
    build_snapshot,
    encode,
)
from lakit.codec.config import standard_config
from lakit.codec.config_json import build_config
from lakit.codec.schemas import actions, observations
from lakit.engine.networks.building import build_networks
from lakit.engine.networks.sampling import random_modifiers, sample_actions
from lakit.reference_trainer import Checkpoint, Options, Trainer
from lakit.reference_trainer.algorithms.buffer import prepare
from lakit.transport import SessionOptions

PATIENCE = 120
TRUNCATED, TERMINATED = CompletionMode.Truncated, CompletionMode.Terminated
OBSERVATION = observations.And({"Speed": observations.Continuous(1), "Target": observations.Continuous(2)})
ACTION = actions.And({"Steer": actions.Continuous(1), "Gear": actions.DiscreteExclusive(3)})
SMALL = {
    Method.PPO: {
        "PolicyBatchSize": 8,
        "CriticBatchSize": 16,
        "PolicyWindow": 3,
        "IterationsPerGather": 2,
        "CriticWarmupIterations": 0,
        "LearningRatePolicy": 2**-8,
    },
    Method.CLONING: {"BatchSize": 8, "Window": 3, "IterationNum": 13, "RunEvaluation": False},
}


def start(method=Method.PPO, *, memory=2, action=ACTION, seed=0, max_steps=10_000, networks=None, **settings):
    """A game's config and first networks."""
    built = networks or build_networks(
        OBSERVATION, action, memory_size=memory, hidden_size=8, seed=seed, perturbation=0.05
    )
    snapshots = tuple(build_snapshot(n) for i, n in enumerate(built) if method is Method.PPO or i != 1)
    config = standard_config(
        OBSERVATION, action, list(map(len, snapshots)), memory_size=memory, method=method, max_steps=max_steps
    )
    return Checkpoint(config.with_settings(SMALL[method] | settings), snapshots)


def experience(config, lengths=(5, 1, 7), modes=None, seed=0, **given):
    """Random, valid episodes. `given` replaces whole streams."""
    rng, steps, episodes = np.random.default_rng(seed), sum(lengths), len(lengths)
    schema = config.action_schema

    def normal(rows, width):
        return rng.normal(size=(rows, width)).astype(np.float32)

    modifiers = random_modifiers(schema, steps, rng) if config.method is Method.PPO else None
    streams = {
        "observations": normal(steps, config.observation_schema.vector_size),
        "actions": sample_actions(schema, normal(steps, schema.distribution_size) / 4, modifiers, rng),
    }
    if config.method is Method.PPO:
        streams |= {
            "action_modifiers": modifiers,
            "memory_states": normal(steps, config.memory_size) / 2,
            "rewards": normal(steps, 1),
            "final_observations": normal(episodes, config.observation_schema.vector_size),
            "final_memory_states": normal(episodes, config.memory_size) / 2,
        }
        modes = np.array(modes or [(TRUNCATED, TERMINATED)[i % 2] for i in range(episodes)], np.uint8)
    for name, values in given.items():
        streams[name][:] = np.reshape(values, (len(streams[name]), -1))
    lengths = np.array(lengths, np.int32)
    return Experience(
        step_count=steps,
        starts=(np.cumsum(lengths) - lengths).astype(np.int32),
        lengths=lengths,
        completion_modes=modes,
        **{name: (values,) for name, values in streams.items()},
    )


def learn(kind, state, **how):
    """One gather, with no game. Returns the checkpoint after it, and the metrics of each update."""
    import torch

    from lakit.reference_trainer import Rollout

    learner = kind(state, torch.device("cpu"))
    buffer = prepare(experience(state.config, **how), state.config, repair=learner.repairs_glitches).buffer
    metrics = learner.learn(Rollout(learner, buffer))[1]
    return learner.commit(state), metrics


class Game:
    def __init__(self, place, state):
        port = place.rpartition(":")[2]
        self.socket = socket.create_connection(("127.0.0.1", int(port)), PATIENCE)
        self.config, self.snapshots, self.version = state.config, state.snapshots, -1
        self._decoder = Decoder(Party.TRAINER, state.config)
        self.send(ConfigMessage(build_config(state.config)))
        for network_id, snapshot in enumerate(state.snapshots):
            self.send(InitialNetwork(network_id, snapshot))

    def send(self, message):
        self.socket.sendall(b"".join(encode(message, self.config)))

    def receive(self):
        """The next set, or None for Complete."""
        snapshots = []
        while len(snapshots) < len(self.snapshots):
            if not (count := self.socket.recv_into(self._decoder.window())):
                raise ConnectionError("the trainer hung up")
            message = self._decoder.advance(count)
            if isinstance(message, Complete):
                self.socket.close()  # as the engine does
                return None
            if isinstance(message, TrainedNetwork):
                snapshots.append(message.snapshot)
                self.version = message.version
        self.snapshots = tuple(snapshots)
        return self.snapshots

    def play(self, buffer=None, **how):
        self.send(replace(buffer or experience(self.config, **how), version=self.version))
        return self.receive()

    def stop(self):
        self.send(Stop())
        self.socket.close()


class Running:
    """A trainer in a thread of this process."""

    def __init__(self, output, *, callbacks=(), session=None, arguments=("Socket", "127.0.0.1:0"), **options):
        self.reports, self.games, self._result = [], [], None
        options = Options(output=output, quiet=True, session=session or SessionOptions(), **options)
        self.trainer = Trainer(arguments, options, callbacks=[*callbacks, self.reports.append])
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        try:
            self._result = self.trainer.run()
        except Exception as error:
            self._result = error

    def join(self, state):
        joined = self.trainer.session.tally.joined
        self.games.append(Game(self.trainer.session.place, state))
        until(lambda: self.trainer.session.tally.joined > joined or self.trainer.session.ending)
        return self.games[-1]

    def outcome(self):
        self._thread.join(PATIENCE)
        if isinstance(self._result, Exception):
            raise self._result
        assert self._result is not None
        return self._result

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for game in self.games:
            with contextlib.suppress(OSError):
                game.socket.close()
        self.trainer.session.interrupt()
        self._thread.join(PATIENCE)


def play_through(output, state, seeds, **options):
    """Train on one buffer for each seed, and stop. Returns the answers and the outcome."""
    with Running(output, **options) as running:
        game = running.join(state)
        answers = [game.play(seed=seed) for seed in seeds]
        game.stop()
        return answers, running.outcome()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def lines(folder, event="gather"):
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [record for record in records if record["event"] == event]
