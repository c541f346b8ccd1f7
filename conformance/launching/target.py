"""How the user named the trainer."""

import importlib.util
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lakit.codec import Method, Release, Transport

_PLACEHOLDER = re.compile(r"\{(address|port|task_dir|guid|config_file)\}")
_NEEDED = {Transport.SOCKET: {"address", "port"}, Transport.SHARED_MEMORY: {"guid"}}
_MODULES = {
    Method.PPO: "train_ppo",
    Method.CLONING: "train_behavior_cloning",
    Method.FLOW: "learning_core.train_flow_matching",
}


@dataclass(frozen=True)
class Target:
    """A command to launch, the address of a running trainer, or the controls that a running one created."""

    command: tuple[str, ...] = ()
    connect: tuple[str, int] | None = None
    trainer_path: Path | None = None
    trainer_module: str | None = None
    controls_guid: str | None = None
    config_path: Path | None = None
    """With `controls_guid`: the trainer's Configs folder."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "command", tuple(map(str, self.command)))
        if sum(map(bool, (self.command, self.connect, self.controls_guid))) != 1:
            raise ValueError("a target has exactly one of command, connect and controls_guid")
        if (self.controls_guid is None) != (self.config_path is None):
            raise ValueError("controls_guid and config_path go together")

    @property
    def placeholders(self) -> frozenset[str]:
        return frozenset(name for word in self.command for name in _PLACEHOLDER.findall(word))

    @property
    def transports(self) -> tuple[Transport, ...]:
        """Those over which this trainer can be told where the game is."""
        if not self.command:
            return (Transport.SOCKET if self.connect else Transport.SHARED_MEMORY,)
        return tuple(t for t in Transport if self.placeholders & _NEEDED[t]) or tuple(Transport)

    def module(self, method: Method) -> str:
        return self.trainer_module or _MODULES[method]

    def command_line(self, release: Release, transport: Transport, values: Mapping[str, str]) -> list[str]:
        """The command with its placeholders filled or, if it has none, the engine's arguments appended."""
        if self.placeholders:
            return [_PLACEHOLDER.sub(lambda match: values[match[1]], word) for word in self.command]
        return [*self.command, *release.arguments(transport, **values)]

    def as_arguments(self) -> list[str]:
        """The words that name it at the end of a lakit command."""
        flags = {"--trainer-path": self.trainer_path, "--trainer-module": self.trainer_module}
        words = [word for flag, value in flags.items() if value for word in (flag, str(value))]
        return [*words, *(["--", *self.command] if self.command else ["--connect", str(self)])]

    def __str__(self) -> str:
        if self.connect:
            return "{}:{}".format(*self.connect)
        if self.controls_guid:
            return self.controls_guid
        return subprocess.list2cmdline(self.command) if sys.platform == "win32" else shlex.join(self.command)


REFERENCE_TRAINER = Target((sys.executable, "-m", "lakit", "train"))
MINIMAL_TRAINER = Target((sys.executable, "-m", "lakit.conformance.minimal"))


def default_target() -> Target:
    """The reference trainer if torch is installed, and otherwise the minimal one."""
    return REFERENCE_TRAINER if importlib.util.find_spec("torch") else MINIMAL_TRAINER
