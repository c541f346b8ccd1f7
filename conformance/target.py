"""How the user named the trainer, and how that command is made to work in another working folder."""

# The tests of os.path never raise, whatever a word holds.
# ruff: noqa: PTH100, PTH110, PTH112, PTH117, PTH119, PTH120, PTH122

import importlib.util
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from lakit.codec import Method, Release, Transport
from lakit.codec.errors import InputError
from lakit.codec.text import quoted
from lakit.transport.launch import LaunchError, parse_address

_PLACEHOLDER = re.compile(r"\{(address|port|task_dir|guid|config_file)\}")
_NEEDED = {Transport.SOCKET: {"address", "port"}, Transport.SHARED_MEMORY: {"guid"}}
_MODULES = {
    Method.PPO: "train_ppo",
    Method.CLONING: "train_behavior_cloning",
    Method.FLOW: "train_flow_matching",
}
_PACKAGES = {"5.8": "learning_core."}
"""The package that holds a release's stock modules, where it is known to have one."""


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

    @property
    def placeholders(self) -> frozenset[str]:
        return frozenset(name for word in self.command for name in _PLACEHOLDER.findall(word))

    @property
    def transports(self) -> tuple[Transport, ...]:
        """The transports over which this trainer can be told where the game is."""
        if not self.command:
            return (Transport.SOCKET if self.connect else Transport.SHARED_MEMORY,)
        return tuple(t for t in Transport if self.placeholders & _NEEDED[t]) or tuple(Transport)

    def chosen_transports(self, name: str | None) -> tuple[Transport, ...]:
        """The transport that --transport names, or else all that reach this trainer."""
        if name is None:
            return self.transports
        if name not in self.transports:
            choices = " or ".join(self.transports)
            raise LaunchError(f"the trainer {self} can be reached only with --transport {choices}")
        return (Transport(name),)

    def why_one_slot(self, release: Release) -> str:
        """Why this trainer cannot be told of several sets of shared-memory controls, or "" if it can."""
        if release.command_lines[Transport.SHARED_MEMORY][-2:] != ("-g", "{guid}"):
            return f"in engine {release.name}, communicators cannot share a trainer over shared memory"
        if self.placeholders or not self.command:
            return "only a launched command without placeholders can be given several sets of controls"
        return ""

    def module(self, release: Release, method: Method) -> str:
        return self.trainer_module or _PACKAGES.get(release.base, "") + _MODULES[method]

    def command_line(self, release: Release, transport: Transport, values: Mapping[str, str]) -> list[str]:
        """The command with its placeholders filled or, if it has none, the engine's arguments appended."""
        if self.placeholders:
            return [_PLACEHOLDER.sub(lambda match: values[match[1]], word) for word in self.command]
        return [*self.command, *release.arguments(transport, **values)]

    def as_arguments(self) -> list[str]:
        """The words that name this trainer at the end of a lakit command."""
        flags = {"--trainer-path": self.trainer_path, "--trainer-module": self.trainer_module}
        words = [word for flag, value in flags.items() if value for word in (flag, str(value))]
        return [*words, *(["--", *self.command] if self.command else ["--connect", str(self)])]

    def __str__(self) -> str:
        if self.connect:
            return "{}:{}".format(*self.connect)
        if self.controls_guid:
            return self.controls_guid
        return subprocess.list2cmdline(self.command) if sys.platform == "win32" else shlex.join(self.command)


def named_target(
    command: Sequence[str],
    connect: str | None,
    trainer_path: Path | None,
    trainer_module: str | None,
    controls_guid: str | None = None,
    config_path: Path | None = None,
) -> Target:
    """The target that a user's options name. Raises InputError if they do not go together."""
    ways = {"a command": command or None, "--connect": connect, "--controls-guid": controls_guid or None}
    given = [name for name, value in ways.items() if value is not None]
    if len(given) != 1:
        choices = f"{given[0]} or with {given[1]}, not both" if given else "a command or with --connect"
        raise InputError(f"name the trainer with {choices}")
    if bool(controls_guid) != bool(config_path):
        raise InputError("--controls-guid and --config-path go together")
    address = None if connect is None else parse_address(connect)
    target = Target(tuple(command), address, trainer_path, trainer_module, controls_guid or None, config_path)
    if (trainer_path or trainer_module) and (not command or target.placeholders):
        raise InputError(
            "--trainer-path and --trainer-module fill the engine's arguments, "
            "which only a launched command without placeholders gets"
        )
    if trainer_path and not os.path.isdir(trainer_path):
        raise InputError(f"the trainer path {trainer_path} is not a folder")
    return target


REFERENCE_TRAINER = Target((sys.executable, "-m", "lakit", "train"))
MINIMAL_TRAINER = Target((sys.executable, "-m", "lakit.conformance.minimal"))


def default_target() -> Target:
    """The reference trainer if torch is installed, and otherwise the minimal one."""
    return REFERENCE_TRAINER if importlib.util.find_spec("torch") else MINIMAL_TRAINER


_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "CLASSPATH")
_PROJECT_VERBS = {"run", "exec", "start"}
"""As in `cargo run` and `npm start`, which look for their project in the working folder."""
_PROJECT_TOOLS = {"make", "just", "npx", "gradle", "gradlew", "mvn"}


def why_not_movable(command: Sequence[str]) -> str:
    """Why the command may need our working folder even after `moved`, or "" if it does not."""
    program = os.path.splitext(os.path.basename(command[0]))[0]
    if program in _PROJECT_TOOLS or _PROJECT_VERBS & set(command[1:2]):
        return f"{quoted(program)} looks for its project in the working folder"
    if program == "java" and not {"-jar", "-cp", "-classpath", "--class-path"} & set(command):
        return "java looks for classes in the working folder"
    for before, word, after in zip(command, command[1:], moved(command)[1:], strict=False):
        pieces = re.split(r"""[\s:;,=@"']""", word)
        is_left = before != "-m" and word == after and not os.path.isabs(word)
        if is_left and any(map(_is_relative_path, pieces)):
            return f"lakit cannot tell whether {quoted(word)} holds a relative path; write it in full"
    return ""


def moved(command: Sequence[str]) -> list[str]:
    """The command with each relative path made absolute, also one in `--option=path`."""
    words = [os.path.abspath(command[0]) if os.path.dirname(command[0]) else command[0]]
    for before, word in pairwise(command):
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        # The bare name of a folder may as well be a subcommand or a module.
        is_name = os.path.isdir(value) and value.replace("-", "_").isidentifier()
        is_value = bool(option) or before.startswith("-")
        is_path = before != "-m" and _is_relative_path(value) and (is_value or not is_name)
        words.append(option + equals + os.path.abspath(value) if is_path else word)
    return words


def moved_environment(command: Sequence[str]) -> dict[str, str]:
    """The search paths with absolute entries, and our folder where Python would have put it."""
    paths = {name: os.environ[name].split(os.pathsep) for name in _SEARCH_PATHS if os.environ.get(name)}
    if {"-m", "-c"} & set(command):
        paths["PYTHONPATH"] = [os.curdir, *paths.get("PYTHONPATH", ())]
    return {name: os.pathsep.join(map(os.path.abspath, entries)) for name, entries in paths.items()}


def _is_relative_path(text: str) -> bool:
    """Whether `text` is a relative path to something that exists, or whose folder does."""
    return not os.path.isabs(text) and (os.path.exists(text) or os.path.exists(os.path.dirname(text)))
