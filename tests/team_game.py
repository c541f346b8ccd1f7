"""A game of several teams on one thread, written from the specification. It imports nothing from lakit.

An episode is one step. A team sees a random number, and earns the more the nearer its action is to its goal.
"""

import json
import socket
import struct
import time
import uuid
from multiprocessing.shared_memory import SharedMemory

import numpy as np

STEPS, PATIENCE = 64, 120
ROLES = ("Policy", "Critic", "Encoder", "Decoder")
BIASES, WEIGHTS = 24 + 64, 24 + 128


def linear(weights, biases):
    """A snapshot that is one Linear layer."""
    weights = np.asarray(weights, "<f4")
    model = struct.pack("<5I", 0x0BA51C01, 1, 4, *weights.shape).ljust(64, b"\0")
    model += np.asarray(biases, "<f4").tobytes().ljust(64, b"\0") + weights.tobytes()
    return struct.pack("<6I", 0x1E9B0C80, 1, *weights.shape, 7, len(model)) + model


def forward(snapshot, rows):
    inputs, outputs = struct.unpack_from("<2I", snapshot, 8)
    weights = np.frombuffer(snapshot, "<f4", inputs * outputs, WEIGHTS).reshape(inputs, outputs)
    return rows @ weights + np.frombuffer(snapshot, "<f4", outputs, BIASES)


class Team:
    def __init__(self, name, goal, width=1, extra=(), **settings):
        """`name` is a prefix for the names of assets, or the number in generated names."""
        self.names = [f"{r}Network_{name}" if isinstance(name, int) else f"{name}{r}" for r in ROLES]
        self.names += ["Extra"] * len(extra)
        self.goal, self.width, self.rng = goal, width, np.random.default_rng(0)
        self.settings = {
            "IterationNum": 10**6,
            "IterationsPerGather": 8,
            "LearningRatePolicy": 0.01,
        } | settings
        self.networks = [
            linear(np.zeros((width, 2)), [0, 0]),
            linear(np.zeros((width, 1)), [0]),
            linear(np.eye(width), [0] * width),
            linear(np.eye(2), [0, 0]),
            *extra,
        ]

    def act(self, seen):
        policy, _, encoder, decoder = self.networks[:4]
        return forward(decoder, forward(policy, forward(encoder, seen))).T

    @property
    def aim(self):
        return float(self.act(np.zeros((1, self.width)))[0, 0])

    def play(self):
        """A buffer's arrays, by the names of their regions."""
        seen = self.rng.normal(size=(STEPS, self.width))
        mean, log_deviation = self.act(seen)
        actions = mean + np.exp(log_deviation) * self.rng.normal(size=STEPS)
        return {
            "EpisodeStartsGuid": np.arange(STEPS, dtype="<i4"),
            "EpisodeLengthsGuid": np.ones(STEPS, "<i4"),
            "EpisodeCompletionModesGuid": np.full(STEPS, 2, "u1"),
            "EpisodeFinalObservationsGuids": seen.astype("<f4"),
            "EpisodeFinalMemoryStatesGuids": np.zeros(0),
            "ObservationsGuids": seen.astype("<f4"),
            "ActionsGuids": actions.astype("<f4"),
            "ActionModifiersGuids": np.zeros((STEPS, 3), "<f4"),
            "MemoryStatesGuids": np.zeros(0),
            "RewardsGuids": -abs(actions - self.goal).astype("<f4"),
        }

    def configs(self):
        """The data config and the trainer config."""
        buffer = {"Id": self.buffer_id, "MaxEpisodeNum": STEPS, "MaxStepNum": STEPS}
        buffer |= dict.fromkeys(["HasCompletions", "HasFinalObservations", "HasFinalMemoryStates"], True)
        widths = {
            "Observations": self.width,
            "Actions": 1,
            "ActionModifiers": 3,
            "MemoryStates": 0,
            "Rewards": 1,
        }
        for name, width in widths.items():
            buffer[name] = [{"Id": 0, "Name": name, "SchemaId": 0, "VectorDimensionNum": width}]
        seen = dict.fromkeys(["Num", "VectorSize", "EncodedSize"], self.width)
        done = {"Num": 1, "VectorSize": 1, "DistributionSize": 2, "EncodedSize": 2, "ModifierSize": 3}
        schemas = {
            kind: [{"Id": 0, "Name": "Default", "Schema": {"Type": "Continuous", **sizes}}]
            for kind, sizes in (("Observations", seen), ("Actions", done))
        }
        networks = [
            {"Id": i, "Name": name, "MaxByteNum": len(snapshot)}
            for i, name, snapshot in zip(self.ids, self.names, self.networks, strict=True)
        ]
        settings = {"PolicyBatchSize": STEPS, "CriticBatchSize": STEPS, "CriticWarmupIterations": 0}
        trainer = {"TrainerMethod": "PPO", "Device": "CPU", "PPOSettings": settings | self.settings}
        return {"Networks": networks, "ReplayBuffers": [buffer], "Schemas": schemas}, trainer


class Communicator:
    def __init__(self):
        self.teams = []

    def begin(self, team):
        first = sum(len(other.networks) for other in self.teams)
        team.ids, team.buffer_id = range(first, first + len(team.networks)), len(self.teams)
        team.exchange = lambda: self.exchange(team)
        self.teams.append(team)
        self.open(team)
        return team


class Socket(Communicator):
    def __init__(self, place):
        super().__init__()
        self.socket = socket.create_connection(("127.0.0.1", int(place.rpartition(":")[2])), PATIENCE)
        self.read, self.version = self.socket.makefile("rb").read, -1

    def open(self, team):
        data, trainer = team.configs()
        text = json.dumps(data | {"TrainerSettings": trainer}).encode()
        self.socket.sendall(struct.pack("<Bi", 1, len(text)) + text)
        self.send_networks(team)

    def send_networks(self, team):
        for network_id, snapshot in zip(team.ids, team.networks, strict=True):
            self.socket.sendall(struct.pack("<Bi", 4, network_id) + snapshot)

    def exchange(self, team):
        """False for Complete."""
        head = struct.pack("<B4i", 2, self.version, team.buffer_id, STEPS, STEPS)
        self.socket.sendall(head + b"".join(array.tobytes() for array in team.play().values()))
        for place, due in enumerate(team.ids):
            while (signal := self.read(1)) == b"\7":
                pass
            if signal == b"\5":
                return False
            network_id, self.version = struct.unpack("<2i", self.read(8))
            assert (signal, network_id) == (b"\3", due)
            team.networks[place] = self.read(len(team.networks[place]))
        return True

    def stop(self):
        self.socket.sendall(b"\6")
        self.socket.shutdown(socket.SHUT_WR)


class Memory(Communicator):
    EPISODES, STEPS, EXPERIENCE, CONFIG, NETWORK, COMPLETE, STOP, PING, NETWORK_ID, BUFFER_ID = range(10)

    def __init__(self, folder):
        super().__init__()
        self.regions, self.networks, self.buffers, self.folder = {}, {}, [], folder
        self.guid = self.region(40)
        self.arguments = ["Training", "SharedMemory", str(folder), "-g", self.guid]

    def region(self, size):
        name = uuid.uuid4().hex[:22]
        if size:
            self.regions[name] = SharedMemory(name, create=True, size=size)
        return name

    def __getitem__(self, control):
        return struct.unpack_from("<i", self.regions[self.guid].buf, 4 * control)[0]

    def __setitem__(self, control, value):
        struct.pack_into("<i", self.regions[self.guid].buf, 4 * control, value)

    def wait(self, *controls):
        deadline = time.monotonic() + PATIENCE
        while not any(self[control] for control in controls):
            assert time.monotonic() < deadline
            time.sleep(0.001)

    def open(self, team):
        self.networks |= {i: self.region(len(n)) for i, n in zip(team.ids, team.networks, strict=True)}
        self.buffers.append({key: self.region(array.nbytes) for key, array in team.play().items()})
        regions = {
            "NetworkGuids": [{"NetworkId": i, "Guid": name} for i, name in self.networks.items()],
            "ReplayBuffers": [{k: [n] if k[-1] == "s" else n for k, n in b.items()} for b in self.buffers],
        }
        (self.folder / "Configs").mkdir(parents=True, exist_ok=True)
        names = ("data-config", "trainer-config", f"shared-memory-{self.guid}")
        for name, document in zip(names, (*team.configs(), regions), strict=True):
            (self.folder / f"Configs/{name}.json").write_text(json.dumps(document))
        self[self.CONFIG] = 1
        for network_id, snapshot in zip(team.ids, team.networks, strict=True):
            self.wait(self.NETWORK)
            self.regions[self.networks[network_id]].buf[: len(snapshot)] = snapshot
            self[self.NETWORK_ID], self[self.NETWORK] = network_id, 0

    def exchange(self, team):
        for key, array in team.play().items():
            if array.nbytes:
                self.regions[self.buffers[team.buffer_id][key]].buf[: array.nbytes] = array.tobytes()
        self[self.EPISODES] = self[self.STEPS] = STEPS
        self[self.BUFFER_ID], self[self.EXPERIENCE] = team.buffer_id, 1
        for place, due in enumerate(team.ids):
            self.wait(self.NETWORK, self.COMPLETE)
            if not self[self.NETWORK]:
                self[self.COMPLETE] = 0
                return False
            assert self[self.NETWORK_ID] == due
            team.networks[place] = bytes(self.regions[self.networks[due]].buf[: len(team.networks[place])])
            self[self.NETWORK_ID], self[self.NETWORK] = -1, 0
        return True

    def stop(self):
        self[self.STOP] = 1

    def free(self):
        for region in self.regions.values():
            region.close()
            region.unlink()
