"""A trainer for several teams that shares no code with lakit: `team_trainer.py FAULT ARGUMENTS...`.

With the fault `none` it conforms. It speaks 5.6 and later, and returns the networks that it was given.
Each communicator has a thread. The faults that start with `refuses` are allowed.
"""

import json
import mmap
import os
import socket
import struct
import sys
import threading
import time
from pathlib import Path

FAULT = sys.argv[1]
STREAMS = ("Observations", "Actions", "ActionModifiers", "MemoryStates", "Rewards")
EVERY_TEAM, EVERY_CONFIG = [], threading.Barrier(2)


class Stopped(Exception):
    pass


class Team:
    def __init__(self, config, trainer):
        self.sizes = {network["Id"]: network["MaxByteNum"] for network in config["Networks"]}
        (self.buffer,) = config["ReplayBuffers"]
        self.settings = trainer["PPOSettings"]
        self.networks, self.buffers = {}, 0

    def is_done(self):
        return (self.buffers - 1) * self.settings["IterationsPerGather"] >= self.settings["IterationNum"]


class Socket:
    def __init__(self, peer):
        self.peer, self.teams, self.version = peer, [], 0
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def read(self, size):
        data = self.peer.recv(size, socket.MSG_WAITALL) if size else b""
        if len(data) < size:
            raise Stopped
        return data

    def next_buffer(self):
        while (signal := self.read(1)[0]) != 2:
            if signal == 1:
                config = json.loads(self.read(*struct.unpack("<i", self.read(4))))
                begin(self, Team(config, config["TrainerSettings"]))
            elif signal == 4:
                (network_id,) = struct.unpack("<i", self.read(4))
                team = next(team for team in self.teams if network_id in team.sizes)
                snapshot = self.read(team.sizes[network_id])
                if not (FAULT == "keeps-its-own" and network_id in team.networks):
                    team.networks[network_id] = snapshot
            else:
                raise Stopped
        _, buffer_id, episodes, steps = struct.unpack("<4i", self.read(16))
        buffer = self.teams[0 if FAULT == "reads-by-the-first-config" else buffer_id].buffer
        width = {name: sum(stream["VectorDimensionNum"] for stream in buffer[name]) for name in STREAMS}
        finals = width["Observations"] + width["MemoryStates"]
        self.read(episodes * (9 + 4 * finals) + 4 * steps * sum(width.values()))
        return self.teams[buffer_id]

    def send(self, networks):
        self.version += 1
        self.peer.sendall(b"".join(struct.pack("<Bii", 3, i, self.version) + data for i, data in networks))

    def ping(self):
        self.peer.sendall(b"\7")

    def complete(self):
        self.peer.sendall(b"\5" * 5)


class SharedMemory:
    def __init__(self, folder, guid):
        self.folder, self.guid, self.teams, self.regions = Path(folder, "Configs"), guid, [], {}
        self.controls = self.open(guid, 40).cast("i")

    def open(self, name, size):
        if sys.platform == "win32":
            return memoryview(mmap.mmap(-1, size, tagname=name))
        import _posixshmem

        return memoryview(mmap.mmap(_posixshmem.shm_open("/" + name, os.O_RDWR), size))

    def wait(self, condition):
        while not condition():
            if self.controls[6]:
                raise Stopped
            time.sleep(0.002)

    def next_buffer(self):
        while True:
            self.wait(lambda: self.controls[2] or self.controls[3])
            if self.controls[2]:
                team, self.controls[2] = self.teams[self.controls[9]], 0
                return team
            if FAULT == "waits-for-every-config":
                EVERY_CONFIG.wait()
            names = ("data-config.json", "trainer-config.json", f"shared-memory-{self.guid}.json")
            config, trainer, regions = (json.loads((self.folder / name).read_bytes()) for name in names)
            self.controls[3], team = 0, Team(config, trainer)
            begin(self, team)
            guids = {entry["NetworkId"]: entry["Guid"] for entry in regions["NetworkGuids"]}
            for network_id, size in team.sizes.items():
                self.regions[network_id] = self.open(guids[network_id], size)
                self.controls[4] = 1
                self.wait(lambda: not self.controls[4])
                team.networks[network_id] = bytes(self.regions[network_id])

    def send(self, networks):
        for network_id, data in networks:
            self.regions[network_id][:] = data
            self.controls[8], self.controls[4] = network_id, 1
            self.wait(lambda: not self.controls[4])

    def ping(self):
        self.controls[7] = 1

    def complete(self):
        for _ in range(5):
            self.controls[5] = 1
            self.wait(lambda: not self.controls[5])


def begin(link, team):
    if EVERY_TEAM and FAULT == "refuses-by-exiting":
        os._exit(2)
    if EVERY_TEAM and FAULT == "refuses-with-complete":
        link.complete()
        time.sleep(60)
    while EVERY_TEAM and FAULT == "pings-in-place-of-refusing":
        link.ping()
        time.sleep(0.1)
    link.teams.append(team)
    EVERY_TEAM.append(team)


def answer(link, team):
    first, has_company = EVERY_TEAM[0], len(EVERY_TEAM) > 1
    for _ in range(100 * (FAULT == "gathers" and has_company)):  # in vain, until its deadline
        link.ping()
        time.sleep(0.1)
    networks = list(team.networks.items())
    if FAULT == "one-policy" and list(team.sizes.values()) == list(first.sizes.values()):
        networks = list(zip(team.sizes, first.networks.values(), strict=True))
    if FAULT == "answers-from-id-0":
        networks = list(link.teams[0].networks.items())
    if FAULT == "queues-the-others" and len(link.teams) > 1:
        networks += [pair for other in link.teams if other is not team for pair in other.networks.items()]
    if FAULT == "trains-the-extra":
        networks[4:] = [(network_id, data[:-4] + bytes(4)) for network_id, data in networks[4:]]
    link.send(networks[: 4 if FAULT == "drops-the-extra" else None])


def serve(link):
    try:
        while True:
            team = link.next_buffer()
            team.buffers += 1
            if all(other.is_done() for other in ([team] if FAULT == "ends-with-the-first" else link.teams)):
                link.complete()
            else:
                answer(link, team)
    except (Stopped, ConnectionError):
        LINKS.remove(link)
        if link.teams and not any(other.teams for other in LINKS):
            os._exit(0)


def start(link):
    threading.Thread(target=serve, args=(link,)).start()


if "Socket" in sys.argv:
    host, port = sys.argv[-2].split(":")
    LINKS, listener = [], socket.create_server((host, int(port)))
    while True:
        LINKS.append(Socket(listener.accept()[0]))
        start(LINKS[-1])
at = sys.argv.index("-g")
LINKS = [SharedMemory(sys.argv[at - 1], guid) for guid in sys.argv[at + 1 :: 2]]
for each in list(LINKS):
    start(each)
