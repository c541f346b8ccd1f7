"""Editors' logs, as the plugin words them."""

import json

from lakit.codec.config_json import build_config

VERSION = "LogInit: Engine Version: 5.6.1-1+++UE5+Release-5.6"


def plugin(text, level="Display", frame=1):
    return f"[2026.01.02-03.04.05:678][{frame:3}]LogLearning: {level}: {text}"


def output(text):
    return plugin(f"Subprocess: {text}")


def play(config=None, sums=(), frame=1):
    lines = [plugin("Manager: Adding Agent Pawn with id 0.", frame=frame)]
    lines += [plugin("Trainer_0: Sending configs...", frame=frame), plugin("Sending config signal...")]
    if config:
        lines += map(output, f"INFO: {json.dumps(json.loads(build_config(config)), indent=4)}".split("\n"))
    return lines + [output(f"Iter: 0 | Avg Rew: 0.5 | Avg Rew Sum: {s} | Avg Return: 1.0") for s in sums]


def write_log(path, *lines, encoding="utf-8-sig", ending="\r\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(ending.join([VERSION, *lines]).encode(encoding))
    return path
