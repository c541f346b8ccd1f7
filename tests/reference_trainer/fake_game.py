"""A game that starts in milliseconds: it sends bytes that a test has prepared, and misbehaves as told.

    fake_game.py FOLDER PLAN [WORD...]

PLAN has the steps of each start, such as `join,buffer,crash;join,play`. The last start's are repeated.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

folder, plan, *words = sys.argv[1:]
folder = Path(folder)
with (folder / "starts").open("a") as starts:
    starts.write(json.dumps({"pid": os.getpid(), "words": words}) + "\n")
lives = plan.split(";")
steps = lives[min(len((folder / "starts").read_text().splitlines()), len(lives)) - 1].split(",")
ping, complete, answer = ((folder / name).read_bytes() for name in ("ping", "complete", "answer"))


def exchange():
    connection.sendall((folder / "buffer").read_bytes())
    while (first := reader.read(1)) == ping:
        pass
    if first in (complete, b""):
        sys.exit()
    reader.read(len(answer) - 1)


for step in steps:
    print("step", step, flush=True)
    if step == "join":
        connection = socket.create_connection(("127.0.0.1", int(words[-1].split("=")[-1].split(":")[-1])))
        reader = connection.makefile("rb")
        connection.sendall((folder / "opening").read_bytes())
    elif step == "shared-memory":
        guid, configs = (word.partition("=")[2] for word in words[-2:])
        attach = ["--transport=shm", f"--controls-guid={guid}", f"--config-path={configs}"]
        small = ["--steps=64", "--memory=0", "--iterations=100000"]
        sys.exit(subprocess.call([sys.executable, "-m", "lakit", "play", "memory", *attach, *small]))
    elif step == "buffer":
        exchange()
    elif step == "stop":
        connection.sendall((folder / "stop").read_bytes())
    elif step == "hang-up":
        connection.shutdown(socket.SHUT_RDWR)
    elif step == "crash":
        os._exit(3)
    elif step in ("child", "detach"):
        child = subprocess.Popen([sys.executable, "-S", *sys.argv])
        sys.exit(child.wait() if step == "child" else 0)
    elif step.startswith("work"):
        until = time.monotonic() + float(step.removeprefix("work"))
        while time.monotonic() < until:
            pass
    elif step == "play":
        while True:
            exchange()
            time.sleep(0.02)
    else:
        time.sleep(float(step))
