"""A hub with games on scripted sockets, and a clock that moves when it is told to."""

from dataclasses import replace

import numpy as np

from lakit.codec import (
    Complete,
    ConfigMessage,
    Decoder,
    InitialNetwork,
    Party,
    Ping,
    TrainedNetwork,
    encode,
    parse_snapshot,
)
from lakit.codec.config_json import build_config
from lakit.codec.schemas import actions, observations
from lakit.engine.game import build_sample_game
from lakit.transport import SessionOptions
from lakit.transport.hub import Hub
from lakit.transport.sockets import SocketLink


def world(width=2, **options):
    return build_sample_game(observations.Continuous(width), actions.Continuous(1), **options)


WORLD = world()


def buffer(lengths=(3, 2), world=WORLD):
    return world.play([parse_snapshot(s) for s in world.snapshots], lengths, np.random.default_rng(0))


class Game:
    """Both the socket that the hub sees and the game behind it."""

    def __init__(self, world):
        self.world = world
        self.unread, self.writes = bytearray(), []
        self.room = 1 << 30
        self.ended = self.closed = self.shut = False
        self._decoder = Decoder(Party.TRAINER, world.config)
        self._taken = 0

    def recv_into(self, window):
        if not self.unread and not self.ended:
            raise BlockingIOError
        size = min(len(window), len(self.unread))
        window[:size] = self.unread[:size]
        del self.unread[:size]
        return size

    def send(self, data):
        if not self.room:
            raise BlockingIOError
        self.writes.append(bytes(data[: self.room]))
        self.room -= len(self.writes[-1])
        return len(self.writes[-1])

    def shutdown(self, how):
        self.shut = True

    def close(self):
        self.closed = True

    def say(self, *messages):
        self.unread += b"".join(piece for message in messages for piece in encode(message, self.world.config))

    def hello(self):
        self.say(ConfigMessage(build_config(self.world.config)))
        self.say(*(InitialNetwork(i, snapshot) for i, snapshot in enumerate(self.world.snapshots)))

    def play(self, lengths=(3, 2)):
        self.say(buffer(lengths, self.world))

    def heard(self):
        """What has come since the last call: a dot for a Ping, C for Complete, and the version of each
        set."""
        data, self._taken = b"".join(self.writes[self._taken :]), len(self.writes)
        words = {Ping: ".", Complete: "C"}
        return "".join(
            words.get(type(m)) or f"v{m.version}" * (m.network_id == len(self.world.snapshots) - 1)
            for m in self._decoder.feed(data)
            if isinstance(m, Ping | Complete | TrainedNetwork)
        )


class Table:
    def __init__(self, world=WORLD, **policy):
        self.time, self.world = 0.0, world
        self.hub = Hub(self, replace(SessionOptions(ping_interval=1), **policy))

    def now(self):
        return self.time

    def connect(self, world=None, idle_limit=None):
        game = Game(world or self.world)
        self.hub.add(SocketLink(game), idle_limit)
        return game

    def join(self, world=None, idle_limit=None):
        game = self.connect(world, idle_limit)
        game.hello()
        self.hub.step()
        return game

    def run(self, seconds=0):
        self.hub.step()
        for _ in range(seconds):
            self.time += 1
            self.hub.step()

    def gather(self):
        self.hub.step()
        return self.hub.gather()

    def publish(self, version):
        self.hub.publish(self.world.snapshots, version)
        self.hub.step()
