"""What a case is. A script holds one conversation, and each of its cases reports on one requirement."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from lakit.codec import (
    ActionSchema,
    FlowMatchingTrainingSettings,
    Method,
    ObservationSchema,
    Release,
    RunOptions,
    Transport,
)
from lakit.codec.keys import keys_of
from lakit.codec.schemas import actions, observations
from lakit.conformance.games import SampleGame, build_sample_game
from lakit.conformance.probe import Probe
from lakit.conformance.probe.base import EPISODES
from lakit.spec import Level, requirements

Schemas = Callable[[Release], tuple[ObservationSchema, ActionSchema]]

SOCKET = (Transport.SOCKET,)
SHARED_MEMORY = (Transport.SHARED_MEMORY,)
PPO = (Method.PPO,)
CLONING = (Method.CLONING,)
FLOW = (Method.FLOW,)
IMITATION = (Method.CLONING, Method.FLOW)


def flat(observation: int = 5, continuous: int = 2, discrete: int = 3) -> Schemas:
    parts = {"Move": actions.Continuous(continuous), "Choice": actions.DiscreteExclusive(discrete)}
    action = actions.And({name: part for name, part in parts.items() if part.vector_size})
    return lambda release: (observations.And({"Senses": observations.Continuous(observation)}), action)


@dataclass(frozen=True, eq=False)
class Setup:
    """A launch and a game. Scripts with the same Setup object share one, in PPO."""

    schemas: Schemas = field(default_factory=flat)
    memory: int = 3
    max_episodes: int = 64
    max_steps: int = 512
    recording: Sequence[int] = EPISODES
    """The episode lengths of cloning's one buffer, which also give its maximum counts."""
    settings: Mapping[Method, Mapping[str, object]] = field(default_factory=dict)
    """Flow matching takes those of cloning's that it has too, unless it is given its own."""
    networks: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `build_networks`."""
    adjust: Callable[[SampleGame], SampleGame] | None = None
    folder: str = "Project"
    logging: bool = True

    def game(self, release: Release, method: Method) -> SampleGame:
        ppo = method is Method.PPO
        (observation, action), settings = self.schemas(release), self.settings.get(method)
        if method is Method.FLOW:
            action, known = (
                _continuous(action),
                {*keys_of(FlowMatchingTrainingSettings), *keys_of(RunOptions)},
            )
            settings = settings or {
                k: v for k, v in self.settings.get(Method.CLONING, {}).items() if k in known
            }
        game = build_sample_game(
            observation,
            action,
            release=release,
            method=method,
            memory=self.memory,
            max_episodes=self.max_episodes if ppo else len(self.recording),
            max_steps=self.max_steps if ppo else sum(self.recording),
            settings=settings,
            **self.networks,
        )
        return self.adjust(game) if self.adjust else game


def _continuous(node: ActionSchema) -> ActionSchema:
    """The same tree with floats in place of every choice, which flow matching cannot play."""
    if isinstance(node, actions.Choice):
        return actions.Continuous(node.vector_size)
    if isinstance(node, actions.And):
        return replace(node, elements={name: _continuous(child) for name, child in node.elements.items()})
    if isinstance(node, actions.Array | actions.Encoding):
        return replace(node, element=_continuous(node.element))
    return node


class Turn(Enum):
    """Where a script can stand in a conversation that it shares."""

    FIRST = "it needs a new launch, and leaves the game playing"
    ANY = "it needs a game that is playing, and leaves it so"
    LAST = "it ends the conversation, and any game that is playing will do"
    ALONE = "it has a launch to itself"


@dataclass(frozen=True, eq=False)
class Script:
    run: Callable[[Any], None]
    """Takes the probe: a SocketProbe or SharedMemoryProbe where `transports` says so."""
    setup: Setup
    turn: Turn = Turn.FIRST
    transports: tuple[Transport, ...] = tuple(Transport)
    methods: tuple[Method, ...] = tuple(Method)
    kills_game: bool = False
    seconds: float = 0.0
    """About how long it waits. The longest start first."""
    is_prerequisite: bool = False
    """If this conversation breaks off, the other scripts on its transport are skipped."""
    optional_input: bool = False
    """A trainer need not cope with what it sends, so even a crash on that is only a warning."""
    learning: bool = False
    control: "Case | None" = None
    """A case about a side effect of this script's input. If that fails too, its requirement is the cause."""
    cases: list["Case"] = field(default_factory=list, repr=False)
    contrast: Callable[[Any], None] | None = None
    """A script for cloning that a check of PPO runs too has this: the same as it was before 5.8.

    If the trainer cannot hold that conversation either, it does not clone, and the case is unsupported.
    """

    def method(self, checked: Method) -> Method:
        return Method.CLONING if self.contrast and checked is Method.PPO else checked

    def case(self, id: str, requirement: str, sends: str, **limits: Any) -> "Case":
        """Add a case. `limits` are its `transports`, `methods` and `needs_process`."""
        limits = {"transports": self.transports, "methods": self.methods, **limits}
        self.cases.append(Case(id, requirement, sends, self, **limits))
        return self.cases[-1]


@dataclass(frozen=True, eq=False)
class Case:
    id: str
    """Never changes: known-failure lists name it."""
    requirement: str
    sends: str
    """What the game does, in words."""
    script: Script = field(repr=False)
    transports: tuple[Transport, ...] = tuple(Transport)
    methods: tuple[Method, ...] = tuple(Method)
    needs_process: bool = False
    """It is about the launched process, so it is unsupported with --connect."""

    @property
    def level(self) -> Level:
        return requirements()[self.requirement].level

    @property
    def learning(self) -> bool:
        return self.script.learning

    def applies(self, release: Release, transport: Transport, method: Method) -> bool:
        holds = release.base in requirements()[self.requirement].releases
        return holds and transport in self.transports and method in self.methods


class Catalog(list[Script]):
    """The scripts of one module."""

    def script(self, setup: Setup | None = None, **options: Any) -> Callable[[Callable[[Any], None]], Script]:
        """Decorates a function as a script. Add its cases with `Script.case`."""

        def add(run: Callable[[Any], None]) -> Script:
            self.append(Script(run, setup or Setup(), **options))
            return self[-1]

        return add

    def case(
        self,
        id: str,
        requirement: str,
        sends: str,
        setup: Setup | None = None,
        *,
        needs_process: bool = False,
        **options: Any,
    ) -> Callable[[Callable[[Any], None]], Case]:
        """Decorates a function as a script with one case."""
        return lambda run: self.script(setup, **options)(run).case(
            id, requirement, sends, needs_process=needs_process
        )


def converse(probe: Probe) -> None:
    """An ordinary conversation. The second buffer shows whether the first left the stream in step."""
    for _ in range(2 if probe.config.method is Method.PPO else 1):
        probe.exchange()
