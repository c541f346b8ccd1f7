"""A trainer that shares no code with lakit, and has faults to switch on: `faulty_trainer.py FAULT ARGS...`.

Several are joined with `+`. With the fault `none` it conforms.
It speaks 5.6 and later, and returns the networks that it was given.
"""

import json
import math
import mmap
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from array import array

FAULTS = sys.argv[1].split("+")
PARENT = os.getppid()
SIGNALLED, KEPT = [], []
NAN = struct.pack("<f", math.nan)
STREAMS = ("Observations", "Actions", "ActionModifiers", "MemoryStates", "Rewards")


class Stopped(Exception):
    pass


class Gone(Exception):
    pass


def on(*faults):
    return any(fault in FAULTS for fault in faults)


def crash_if(fault, condition):
    if on(fault) and condition:
        raise RuntimeError(f"tripped over {fault}")


def check_parent():
    if os.getppid() != PARENT:
        raise Gone


def in_background(action, interval):
    def repeat():
        while True:
            time.sleep(interval)
            action()

    threading.Thread(target=repeat, daemon=True).start()


def parse(data):
    crash_if("chokes-on-cr", b"\r" in data)
    crash_if("small-config-buffer", len(data) > 1 << 16)
    return json.loads(data.decode("ascii") if on("ascii-only") else data)


class Socket:
    def __init__(self, address):
        host, port = address.split(":")
        crash_if("short-port", int(port) > 32767)
        self.listener = socket.socket()
        if os.name != "nt" and not on("does-not-reuse-the-port"):
            self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        host = "127.0.0.1" if on("assumes-the-host") else host
        self.listener.bind(("" if on("all-interfaces") else host, int(port)))
        self.listener.listen()
        self.peer = self.accept()
        self.peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.peer.settimeout(2 if on("times-out") else None)

    def accept(self):
        strangers = []
        while True:
            check_parent()
            for ready in select.select([self.listener, *strangers], [], [], 0.1)[0]:
                if ready is self.listener:
                    strangers.append(self.listener.accept()[0])
                    if on("first-connection-wins", "times-out"):
                        return strangers[0]
                elif ready.recv(1, socket.MSG_PEEK):
                    return ready
                else:
                    strangers.remove(ready)

    def read(self, size, once=False):
        data = bytearray()
        while len(data) < size:
            if (
                on("newest-game-wins")
                and self.listener in select.select([self.listener, self.peer], [], [])[0]
            ):
                raise Gone
            while on("busy-waits") and not select.select([self.peer], [], [], 0)[0]:
                pass
            if on("forgets-after-a-timeout") and not select.select([self.peer], [], [], 0.4)[0]:
                data.clear()
            piece = self.peer.recv(min(size - len(data), 1 << 20))
            if not piece:
                raise Gone
            data += piece
            if once:
                break
        return bytes(data)

    def expect(self, wanted):
        found = self.read(1)[0]
        if found == 6:
            raise Stopped
        assert found == wanted, f"signal {found}"

    def config(self):
        self.expect(1)
        config = parse(self.read(*struct.unpack("<i", self.read(4, once=on("one-recv-for-config")))))
        return config, config["TrainerSettings"]

    def networks(self, sizes):
        snapshots = []
        for size in sizes:
            self.expect(4)
            snapshots.append(self.read(4 + size)[4:])
        if on("drops-read-ahead") and select.select([self.peer], [], [], 0)[0]:
            self.peer.recv(1 << 20)
        return snapshots

    def experience(self, buffer):
        time.sleep(0.9 * on("polls"))
        self.expect(2)
        _, _, episodes, steps = struct.unpack("<4i", self.read(16))
        assert on("trusts-counts") or steps <= buffer["MaxStepNum"]
        self.read(4 * episodes)
        lengths = array("i", self.read(4 * episodes))
        modes = (
            self.read(episodes + (on("pads-modes") and episodes % 4 == 3))
            if buffer["HasCompletions"]
            else b""
        )
        for name, flag in (
            ("Observations", "HasFinalObservations"),
            ("MemoryStates", "HasFinalMemoryStates"),
        ):
            self.streams(buffer[name] * buffer[flag], episodes)
        skipped = "ActionModifiers" if on("skips-modifiers") else None
        return (
            lengths,
            modes,
            {name: self.streams(buffer[name], steps) for name in STREAMS if name != skipped},
        )

    def streams(self, declared, rows):
        widths = [
            stream["VectorDimensionNum"] for stream in declared[: 1 if on("first-stream-only") else None]
        ]
        return [array("f", self.read(4 * rows * width, once=on("one-recv-for-arrays"))) for width in widths]

    def send(self, snapshots, version, pause=0.0):
        messages = []
        for network_id, snapshot in snapshots:
            header = struct.pack("<Bii", 3, network_id, version + network_id * on("mixed-versions"))
            messages.append(
                header[: 5 if on("older-framing") else 9] + b"\7" * on("ping-after-header") + snapshot
            )
        if on("ping-among-weights"):
            self.peer.sendall(messages[0][:200])
            time.sleep(0.05)
            messages[0] = b"\7" + messages[0][200:]
        if pause:
            for message in messages:
                self.peer.sendall(message)
                time.sleep(pause)
        elif on("short-write"):
            self.peer.setblocking(False)
            self.peer.send(b"".join(messages))
            self.peer.setblocking(True)
        else:
            self.peer.sendall(b"".join(messages))

    def ping(self):
        self.peer.sendall(b"\7")

    def complete(self, times):
        self.peer.sendall(b"\5" * times)
        if on("exits-with-complete"):
            os._exit(0)
        if on("exits-soon-after-complete"):
            time.sleep(0.3)
            os._exit(0)

    def poll(self):
        if select.select([self.peer], [], [], 0)[0]:
            self.expect(6)

    def linger(self):
        self.expect(6)


class SharedMemory:
    def __init__(self, folder, guid):
        self.folder, self.guid = folder[:-1] + "0" if on("assumes-the-first-task") else folder, guid
        self.controls = self.open(guid, 40).cast("i")

    def open(self, name, size):
        if size == 0:
            return memoryview(bytearray())
        if sys.platform == "win32":
            return memoryview(mmap.mmap(-1, size, tagname=name))
        import _posixshmem

        try:
            descriptor = _posixshmem.shm_open("/" + name, os.O_RDWR)
        except FileNotFoundError:
            self.poll()
            raise
        view = memoryview(mmap.mmap(descriptor, size))
        os.close(descriptor)
        if on("removes-regions"):
            _posixshmem.shm_unlink("/" + name)
        return view

    def wait(self, index, raised):
        began = time.monotonic()
        while bool(self.controls[index]) != raised:
            self.poll()
            crash_if("times-out", time.monotonic() - began > 2)
            time.sleep(0 if on("busy-waits") else 0.003)

    def poll(self):
        if self.controls[6]:
            raise Stopped
        check_parent()

    def load(self, name):
        with open(os.path.join(self.folder, "Configs", name), "rb") as file:  # noqa: PTH118, PTH123
            return parse(file.read())

    def config(self):
        self.wait(3, True)
        self.names = self.load(f"shared-memory-{self.guid}.json")
        return self.load("data-config.json"), self.load("trainer-config.json")

    def networks(self, sizes):
        self.regions = [
            self.open(n["Guid"], size) for n, size in zip(self.names["NetworkGuids"], sizes, strict=True)
        ]
        snapshots = []
        while on("never-asks"):
            self.ping()
            time.sleep(0.1)
        for region in self.regions:
            self.controls[4] = 1
            early = bytes(region)
            self.wait(4, False)
            snapshots.append(early if on("reads-before-served") else bytes(region))
        if on("asks-once-more"):
            self.controls[4] = 1
        return snapshots

    def experience(self, buffer):
        self.wait(2, True)
        names, episodes, steps = self.names["ReplayBuffers"][0], self.controls[0], self.controls[1]
        while on("trusts-counts") and steps > buffer["MaxStepNum"]:
            time.sleep(1)
        assert steps <= buffer["MaxStepNum"]
        lengths = array("i", bytes(self.open(names["EpisodeLengthsGuid"], 4 * episodes)))
        modes = bytes(self.open(names["EpisodeCompletionModesGuid"], episodes * buffer["HasCompletions"]))
        rows, streams = buffer["MaxStepNum"] if on("reads-whole-regions") else steps, {}
        for name in STREAMS:
            pairs = zip(names[name + "Guids"], buffer[name], strict=True)
            views = [self.open(guid, 4 * rows * stream["VectorDimensionNum"]) for guid, stream in pairs]
            streams[name] = [array("f", bytes(view)) for view in views]
            if on("normalises-in-place") and name == "Observations":
                views[0][:4] = bytes(4)
        self.controls[2] = on("leaves-experience-raised")
        return lengths, modes, streams

    def send(self, snapshots, version, pause=0.0):
        if on("does-not-wait"):  # for long enough that even a game without a core sees it
            snapshots = [
                (i, snapshot[:16] + bytes([n]) + snapshot[17:])
                for n in range(50)
                for i, snapshot in snapshots
            ]
        for network_id, snapshot in snapshots:
            if on("signals-first"):
                self.controls[4] = 1
                time.sleep(0.015)
            self.regions[network_id][:] = snapshot
            if on("signals-just-first"):
                self.controls[4] = 1
                time.sleep(1e-6)
                self.controls[8] = network_id
            else:
                self.controls[8] = network_id
                self.controls[4] = 1
            if on("does-not-wait"):
                time.sleep(0.015)
            elif on("offers-for-a-while"):
                time.sleep(0.6)
            elif not (on("complete-overtakes") and network_id == len(snapshots) - 1):
                self.wait(4, False)

    def ping(self):
        self.controls[7] = 1

    def complete(self, times):
        for _ in range(times):
            self.controls[5] = 1
            self.wait(5, False)

    def linger(self):
        while on("one-complete"):
            self.poll()
            time.sleep(0.1)


def inspect_config(config, settings):
    text, buffer = json.dumps(config), config["ReplayBuffers"][0]
    crash_if("strict-keys", len(buffer) > 11)
    crash_if("divides-by-snapshot-interval", settings.get("IterationsPerSnapshot") == 0)
    crash_if("needs-memory", any(stream["VectorDimensionNum"] == 0 for stream in buffer["MemoryStates"]))
    crash_if("needs-observations", buffer["Observations"][0]["VectorDimensionNum"] == 0)
    crash_if("divides-by-one-minus-decay", settings.get("GaeLambda") == settings.get("DiscountFactor") == 1)
    crash_if("no-snapshot-folder", settings["SaveSnapshots"] and settings.get("IterationsPerSnapshot") == 1)
    crash_if("short-names", any(len(network["Name"]) > 255 for network in config["Networks"]))
    crash_if("finds-keys-by-text", '"Seed":' in json.dumps(config["Schemas"]))
    crash_if("looks-back-for-escapes", '\\\\":' in text)
    crash_if("shallow-json", text.count('"Inner"') > 16)
    crash_if(
        "byte-counts-memory", any(stream["VectorDimensionNum"] > 255 for stream in buffer["MemoryStates"])
    )
    crash_if("short-counts-observations", buffer["Observations"][0]["VectorDimensionNum"] > 32767)
    crash_if("small-sets", sum(network["MaxByteNum"] for network in config["Networks"]) > 16 << 20)
    crash_if(
        "small-arena", 4 * buffer["MaxStepNum"] * buffer["Observations"][0]["VectorDimensionNum"] > 32 << 20
    )
    crash_if("forgets-padding", any(network["MaxByteNum"] % 4 for network in config["Networks"]))
    crash_if("flat-schemas-only", '"Set"' in text)
    crash_if("no-empty-structs", '"Elements": {}' in text)
    crash_if("single-actions", config.get("FlowMatchingSettings", {}).get("ActionChunkSize", 1) > 1)
    crash_if("no-convolutions", '"Conv1d"' in text)


def inspect_buffer(buffer, settings, lengths, modes):
    steps = sum(lengths)
    trims = settings.get("TrimEpisodeStartStepNum", 0) + settings.get("TrimEpisodeEndStepNum", 0)
    crash_if("nothing-left-after-trims", lengths and max(lengths) <= trims)
    crash_if("one-step-episodes", 1 in lengths)
    crash_if("byte-counts-episodes", len(lengths) > 255)
    crash_if("off-by-one-at-max-steps", steps == buffer["MaxStepNum"])
    crash_if("drops-cut-row", steps == buffer["MaxStepNum"] and lengths[-1] == 1 and modes[-1:] == b"\1")
    crash_if("needs-a-whole-window", steps < settings.get("PolicyWindow", settings.get("Window", 1)))
    crash_if("short-counts-steps", steps > 65535)
    crash_if("long-episodes", max(lengths, default=0) > 65535)
    crash_if("short-counts-episodes", len(lengths) > 32767)
    crash_if("empty-buffer", not lengths)


def spoiled(snapshots, streams):
    """The set as this trainer returns it: pairs of id and snapshot."""
    damaged = [bytearray(snapshot) for snapshot in snapshots]
    policy, last = damaged[0], damaged[-1]
    values = [value for arrays in streams.values() for values in arrays for value in values[:10_000]]
    if on("passes-nan-on", "reads-whole-regions") and not all(map(math.isfinite, values)):
        last[-4:] = NAN
    if on("looks-only-for-nan") and any(map(math.isinf, streams["Rewards"][0])):
        last[-4:] = NAN
    if on("squares-rewards") and any(reward**2 > 3.4e38 for reward in streams["Rewards"][0]):
        last[-4:] = NAN
    if on("nan-weight") or (on("divides-by-zero-spread") and len(set(streams["Rewards"][0])) == 1):
        last[-4:] = NAN
    for fault, offset in (("wrapper-magic", 0), ("input-size", 8), ("model-length", 20), ("model-magic", 24)):
        policy[offset] ^= on(fault)
    if on("hash-loses-sign"):
        policy[19] &= 0x7F
    if on("other-activation"):
        policy[:] = policy.replace(struct.pack("<II", 8, 8), struct.pack("<II", 7, 8), 1)
    policy += b"\0" * on("byte-too-many")
    del policy[len(policy) - 4 * on("float-too-few") :]
    del last[len(last) - on("last-byte-missing") :]
    pairs = list(enumerate(map(bytes, damaged)))
    if on("swaps-networks"):
        pairs[2:] = pairs[:1:-1]
    return pairs[:-1] if on("forgets-decoder") else pairs


def answer(link, pairs, round_number, settings):
    if on("silent") or (on("never-pings") and settings.get("PolicyBatchSize", 0) > 100):
        time.sleep(1.5 if on("never-pings") else 60)
    if on("slow-on-real-work") and settings["PolicyBatchSize"] > 100:
        time.sleep(60)
    while on("ignores-second-buffer") and round_number == 1:
        link.ping()
        time.sleep(0.1)
    crash_if("dies-after-20-rounds", round_number == 20)
    crash_if("byte-counts-buffers", round_number == 256)
    if settings["CriticWarmupIterations"] > 100:
        time.sleep(60 * on("silent-warm-up"))
        while on("deaf-in-warm-up"):
            link.ping()
            time.sleep(0.1)
    if on("leaks-files"):
        os.open(os.devnull, os.O_RDONLY)
    if on("keeps-every-buffer"):
        KEPT.append(b"x" * (1 << 20))
    if on("byte-counts-updates"):
        round_number = round_number * settings["IterationsPerGather"] % 256
    if on("leaks-threads"):
        in_background(print, 1000)
    if on("stray-byte"):
        link.peer.sendall(b"\0")
    link.send(pairs, -round_number if on("falling-version") else round_number, 0.2 * on("pauses-in-set"))
    if on("answers-twice", "queues-with-pauses"):
        link.send(pairs, round_number, 0.2 * on("queues-with-pauses"))
    if round_number == 0 and on("always-pings"):
        in_background(link.ping, 0.2)
    if round_number == 0 and on("floods-pings"):
        in_background(lambda: link.peer.sendall(b"\7" * 10), 0.001)


def finish(link, pairs, times):
    if on("complete-inside-set"):
        link.send(pairs[:2], 99)
    if on("one-ping-after-complete"):
        link.complete(1)
        link.ping()
    link.complete(1 if on("one-complete", "pings-after-complete", "set-after-complete") else times)
    if on("set-after-complete"):
        link.send([(i, snapshot[:-4] + bytes(4)) for i, snapshot in pairs], 99)
    if on("pings-after-complete"):
        in_background(link.ping, 0.05)
    link.linger()


def train(link, folder):
    config, trainer = link.config()
    cloning = trainer["TrainerMethod"] != "PPO"
    settings = next((value for key, value in trainer.items() if key.endswith("Settings")), trainer)
    crash_if("needs-nested-settings", settings is trainer)
    if on("defaults-for-flat") and settings is trainer:
        settings = settings | {"IterationNum": 1_000_000}
    if "ppo-only" in FAULTS and cloning:  # which is no fault
        sys.exit("this trainer does not clone")
    crash_if("reads-memory-key", cloning and "MemoryStateNum" not in trainer)
    inspect_config(config, settings)
    snapshots = link.networks([network["MaxByteNum"] for network in config["Networks"]])
    crash_if("looks-for-the-cell", struct.pack("<II", 11, 8) not in snapshots[0])
    if on("resumes-blindly"):
        os.makedirs(folder, exist_ok=True)  # noqa: PTH103
        with open(f"{folder}/policy", "a+b") as saved:  # noqa: PTH123
            saved.write(snapshots[0])
            saved.seek(0)
            snapshots[0] = saved.read(len(snapshots[0]))
    if on("networks-by-name"):
        by_name = {n["Name"]: snapshot for n, snapshot in zip(config["Networks"], snapshots, strict=True)}
        snapshots = [by_name[network["Name"]] for network in config["Networks"]]
    if on("unlocked-pings"):
        in_background(link.ping, 0.3)
    if on("chatters"):
        in_background(lambda: print("still here " * 20, flush=True), 0.02)
    buffer = config["ReplayBuffers"][0]
    for round_number in range(1 << 30):
        lengths, modes, streams = link.experience(buffer)
        inspect_buffer(buffer, settings, lengths, modes)
        pairs = spoiled(snapshots, streams)
        if cloning:
            link.send(pairs, 1)
            while settings["IterationNum"] > 1000:
                link.poll()
                time.sleep(0.005)
                if on("pings-every-step"):
                    link.ping()
            return finish(link, pairs, 1)
        left = settings["IterationNum"] - round_number * settings["IterationsPerGather"]
        done = left == 0 if on("counts-exactly") else left <= 0
        done &= not (on("takes-0-for-endless") and settings["IterationNum"] == 0)
        if (done and not on("never-completes")) or on("completes-at-once") or SIGNALLED:
            return finish(link, pairs, len(pairs))
        answer(link, pairs, round_number, settings)
    return None


def main(arguments):
    if not on("dies-on-a-signal"):
        signal.signal(getattr(signal, "SIGBREAK", signal.SIGTERM), lambda *_: SIGNALLED.append(True))
    time.sleep(60 * on("starts-slowly"))
    crash_if("rejects-empty-argument", "" in arguments)
    crash_if("splits-paths", any(" " in argument for argument in arguments))
    crash_if("ascii-paths", not all(argument.isascii() for argument in arguments))
    crash_if("short-paths", any(len(argument) > 150 for argument in arguments))
    crash_if("searches-for-the-transport", arguments[0] == "Socket")
    crash_if("reads-a-relative-file", not os.path.exists("pyproject.toml"))  # noqa: PTH110
    on_socket = arguments[-3] == "Socket"
    folder = arguments[-1] if on_socket else os.path.dirname(arguments[-3])  # noqa: PTH120
    crash_if("expects-its-folder", not os.path.exists(folder))  # noqa: PTH110
    if on("leaves-a-lock"):
        os.makedirs(f"{folder}/lock")  # noqa: PTH103
    try:
        train(Socket(arguments[-2]) if on_socket else SharedMemory(arguments[-3], arguments[-1]), folder)
    except (Stopped, Gone, ConnectionError):
        crash_if("crashes-on-stop", True)
        while on("never-exits", "spins"):
            time.sleep(0 if on("spins") else 1)
            sum(range(100_000))


if __name__ == "__main__":
    main(sys.argv[2:])
