"""A game that attaches to a running session, with the switches that the session gives."""

from pathlib import Path

from lakit.codec import Transport
from lakit.conformance.target import Target

LISTEN = ["Run", "Socket", "127.0.0.1:0", "temp"]


def attach_arguments(transport, folder, games=1):
    if transport is Transport.SOCKET:
        return LISTEN
    return ["Run", "SharedMemory", str(folder), "-c", "-d", "-n", str(games)]


def target_of(session, slot=0):
    return target_with(session.game_switches[slot])


def target_with(switches):
    values = dict(switch.removeprefix("-LearningAgents").split("=", 1) for switch in switches[1:])
    if "Port" in values:
        return Target(connect=(values["IpAddress"], int(values["Port"])))
    return Target(controls_guid=values["ControlsGuid"], config_path=Path(values["ConfigPath"]))
