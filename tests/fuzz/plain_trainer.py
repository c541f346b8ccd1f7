"""A trainer of sockets and struct alone, which starts in milliseconds and echoes the networks.

python -S plain_trainer.py PORT [FAULT...]
"""

import json
import socket
import struct
import sys
import time
from pathlib import Path

PORT, *FAULTS = sys.argv[1:]


class Closed(Exception):
    pass


def read(game, size):
    data = b""
    while len(data) < size:
        piece = game.recv(min(size - len(data), 1 << 20))
        while not piece and "spins-at-the-end" in FAULTS:
            time.sleep(0.01)
        if not piece:
            raise Closed
        data += piece
        if "split-read" in FAULTS and size == 4:
            break
    return data


def number(game):
    return struct.unpack("<i", read(game, 4))[0]


def read_config(game):
    config = json.loads(read(game, number(game)).decode("ascii" if "non-ascii" in FAULTS else "utf-8"))
    (buffer,) = config["ReplayBuffers"]
    if "no-observations" in FAULTS:
        assert buffer["Observations"][0]["VectorDimensionNum"]
    return config


def read_experience(game, buffer):
    def width(*kinds):
        least = {"MemoryStates": "zero-width" in FAULTS}
        return sum(max(s["VectorDimensionNum"], least.get(k, 0)) for k in kinds for s in buffer.get(k, ()))

    if "ActionModifiers" in buffer:
        number(game)
    _, episodes, steps = number(game), number(game), number(game)
    read(game, 4 * episodes)
    lengths = struct.unpack(f"<{episodes}i", read(game, 4 * episodes))
    if "one-step" in FAULTS:
        sum(1 / (length - 1) for length in lengths)
    if buffer["HasCompletions"]:
        read(game, episodes - ("alignment" in FAULTS and episodes % 4 == 3))
    if buffer["HasFinalObservations"]:
        read(game, 4 * episodes * width("Observations", "MemoryStates"))
    read(game, 4 * steps * width("Observations", "Actions", "ActionModifiers", "MemoryStates", "Rewards"))


def serve(game):
    networks, version, updates = {}, 0, 0
    while (signal := read(game, 1)[0]) != 6:
        if signal == 1:
            config = read_config(game)
            keys = [network["Name" if "repeated-name" in FAULTS else "Id"] for network in config["Networks"]]
        elif signal == 4:
            index = number(game)
            networks[keys[index]] = read(game, config["Networks"][index]["MaxByteNum"])
        elif signal == 2:
            buffer = config["ReplayBuffers"][0]
            read_experience(game, buffer)
            if settings := config.get("TrainerSettings", config).get("PPOSettings"):
                if updates >= settings["IterationNum"]:
                    game.sendall(b"\5" * 4)
                    continue
                updates += settings["IterationsPerGather"]
            if "hangs-once" in FAULTS and not Path("hung").exists():
                Path("hung").touch()
                continue
            assert version < 40 or "wears-out" not in FAULTS
            version += -1 if "falling-version" in FAULTS else 1
            stamp = struct.pack("<i", 1000 + version) * ("ActionModifiers" in buffer)
            game.sendall(b"".join(struct.pack("<Bi", 3, i) + stamp + networks[k] for i, k in enumerate(keys)))
            if not buffer["Rewards"]:
                game.sendall(b"\5")
        else:
            sys.exit(f"unknown signal {signal}")


with socket.create_server(("127.0.0.1", int(PORT))) as listener:
    while True:
        try:
            with listener.accept()[0] as connection:
                serve(connection)
        except (Closed, ConnectionError):
            pass
        except (Exception, SystemExit):
            if "serves-on" not in FAULTS:
                raise
        if not {"serves-on", "serves-until-it-fails"} & set(FAULTS):
            break
