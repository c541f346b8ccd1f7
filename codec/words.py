"""The protocol's codes and names."""

from collections.abc import Collection
from enum import IntEnum, StrEnum


class Signal(IntEnum):
    """The first byte of a socket message. The names are the engine's, from its point of view."""

    SendConfig = 1
    SendExperience = 2
    RecvNetwork = 3
    SendNetwork = 4
    RecvComplete = 5
    SendStop = 6
    RecvPing = 7


class Control(IntEnum):
    """A word of the shared-memory controls. Look its index up in the release: a fork may move it."""

    ExperienceEpisodeNum = 0
    ExperienceStepNum = 1
    ExperienceSignal = 2
    ConfigSignal = 3
    NetworkSignal = 4
    CompleteSignal = 5
    StopSignal = 6
    PingSignal = 7
    NetworkId = 8
    ReplayBufferId = 9


class CompletionMode(IntEnum):
    Running = 0
    Truncated = 1
    Terminated = 2


class Party(StrEnum):
    ENGINE = "engine"
    TRAINER = "trainer"


class Transport(StrEnum):
    SOCKET = "socket"
    SHARED_MEMORY = "shm"


class Method(StrEnum):
    """The value of `TrainerMethod`."""

    PPO = "PPO"
    CLONING = "BehaviorCloning"
    FLOW = "FlowMatching"


METHODS = {"ppo": Method.PPO, "cloning": Method.CLONING, "flow": Method.FLOW}
"""Each method's name on a command line and in a report."""


class MemoryCell(StrEnum):
    """What lies in the middle of a policy. Before 5.7 it is always the engine's own cell."""

    NONE = "NoMemoryCell"
    OWN = "LearningAgentsGRU"
    GRU = "StandardGRU"


ROLES = {
    Method.PPO: ("policy", "critic", "encoder", "decoder"),
    Method.CLONING: ("policy", "encoder", "decoder"),
    Method.FLOW: ("denoiser", "encoder", "decoder"),
}
"""What each network id stands for. Only the id tells: a network's name is an arbitrary asset name."""


def method_of(roles: Collection[str]) -> Method:
    """The method whose whole set of networks has these roles."""
    return next(method for method, own in ROLES.items() if set(own) == set(roles))


NO_VERSION = -1
"""The networks version of a game that has not received any, and wherever no version travels."""

NO_ID = -1
"""What NetworkId and ReplayBufferId hold at rest."""

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 48491
