"""What a case is.

A `Script` acts as the game in one conversation, and each of its `Case`s reports on one requirement. The
script's `Setup` describes the launch and the game that it needs, and its `Turn` says where it can stand among
other scripts on one launch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal

from lakit.codec import (
    ActionSchema,
    FlowMatchingTrainingSettings,
    Method,
    ObservationSchema,
    Release,
    Transport,
)
from lakit.codec.keys import FlowMatchingSettings, PolicySettings, RunOptions, keys_of
from lakit.codec.schemas import actions, observations
from lakit.conformance.probe.base import EPISODES, MOMENT_S, Probe
from lakit.conformance.reports.results import BaseCase
from lakit.conformance.target import Target
from lakit.engine.game import Game, build_sample_game
from lakit.spec import requirements

Play = Callable[[Any], object]
"""Takes the probe: a SocketProbe or SharedMemoryProbe where the script's `transports` says so."""

SOCKET = (Transport.SOCKET,)
SHARED_MEMORY = (Transport.SHARED_MEMORY,)
PPO = (Method.PPO,)
CLONING = (Method.CLONING,)
FLOW = (Method.FLOW,)
IMITATION = (Method.CLONING, Method.FLOW)


@dataclass(frozen=True, eq=False)
class Schemas:
    """Compared by identity, since joining Setups would otherwise compare large trees again and again."""

    observation: ObservationSchema
    action: ActionSchema

    def known_to(self, release: Release) -> tuple[ObservationSchema, ActionSchema]:
        """Without the elements of each outermost And whose type the release lacks."""
        seen, done = self.observation, self.action
        known, absent = release.schema_types, release.absent_action_types
        if isinstance(seen, observations.And):
            seen = observations.And({name: n for name, n in seen.elements.items() if n.type_name in known})
        if isinstance(done, actions.And):
            done = actions.And({name: n for name, n in done.elements.items() if n.type_name not in absent})
        return seen, done


def flat(observation: int = 5, continuous: int = 2, discrete: int = 3) -> Schemas:
    parts = {"Move": actions.Continuous(continuous), "Choice": actions.DiscreteExclusive(discrete)}
    action = actions.And({name: part for name, part in parts.items() if part.vector_size})
    return Schemas(observations.And({"Senses": observations.Continuous(observation)}), action)


_USUAL_SCHEMAS = flat()
_SHAPE = {
    "schemas": "schemas",
    "memory": "networks",
    "networks": "networks",
    "adjust": "names or streams",
    "max_episodes": "buffer limits",
    "max_steps": "buffer limits",
}
"""The fields of a Setup that a real game cannot vary, and what they decide."""


@dataclass(frozen=True, eq=False)
class Setup:
    """A launch and a game. Scripts that share a launch get all that any of their Setups asks for.

    A user's real game takes the place of the made-up one, unless a field that is in `_SHAPE` has been set.
    """

    schemas: Schemas = _USUAL_SCHEMAS
    memory: int = 3
    max_episodes: int = 64
    max_steps: int = 512
    recording: Sequence[int] = EPISODES
    """The episode lengths of cloning's one buffer, which also give its maximum counts."""
    ppo: Mapping[str, object] = field(default_factory=dict)
    """Settings by their keys in the config, as are `cloning` and `flow`."""
    cloning: Mapping[str, object] = field(default_factory=dict)
    flow: Mapping[str, object] = field(default_factory=dict)
    """Flow matching also takes each setting of `cloning` that it has too."""
    networks: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `build_networks`."""
    adjust: Callable[[Game], Game] | None = None
    """Changes the made-up game in a way that no other field can."""
    edit: Callable[[dict[str, Any]], object] | None = None
    """Changes each JSON object of the config before it is written."""
    newline: str = "\n"
    launch: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `TrainerLaunch`."""

    any_game: bool = False
    """The schemas, networks and limits are only for variety, so a user's game can replace them."""
    unchanged: bool = False
    """Runs only with a user's game, and keeps even that game's settings."""
    fixed: bool = False
    """Keeps its made-up game, even in a check of a user's."""

    def __or__(self, other: "Setup") -> "Setup":
        """One setup that serves both scripts. Raises ValueError if they contradict each other."""
        first, second = self.adjust, other.adjust
        both = (lambda game: second(first(game))) if first and second and first is not second else None
        joined = {
            name: _either(getattr(self, name), getattr(other, name), usual)
            for name, usual in vars(Setup()).items()
            if name != "adjust"
        }
        return Setup(**joined, adjust=both or first or second)

    def game(self, release: Release, method: Method, real: Game | None = None) -> Game:
        """The game to play: a made-up one, or else the user's `real` one with this setup's settings."""
        is_ppo, settings = method is Method.PPO, self._settings_for(method)
        if real and not self.fixed:
            return real if self.unchanged else real.varied(settings, self.recording)
        observation, action = self.schemas.known_to(release)
        game = build_sample_game(
            observation,
            _continuous(action) if method is Method.FLOW else action,
            release=release,
            method=method,
            memory=self.memory,
            max_episodes=self.max_episodes if is_ppo else len(self.recording),
            max_steps=self.max_steps if is_ppo else sum(self.recording),
            settings=settings,
            **self.networks,
        )
        return self.adjust(game) if self.adjust else game

    def needs(self, method: Method) -> str:
        """What this setup needs that a user's game lacks, such as "schemas", or "" if any game will do."""
        if self._settings_for(method).keys() & {*keys_of(PolicySettings), *keys_of(FlowMatchingSettings)}:
            return "networks"
        usual = Setup()
        own = (what for name, what in _SHAPE.items() if getattr(self, name) != getattr(usual, name))
        return "" if self.any_game else next(own, "")

    def is_usual(self, method: Method) -> bool:
        others = vars(replace(self, ppo={}, cloning={}, flow={}))
        return not self._settings_for(method) and others == vars(Setup())

    def _settings_for(self, method: Method) -> Mapping[str, object]:
        known = {*keys_of(FlowMatchingTrainingSettings), *keys_of(RunOptions)}
        flow = {key: value for key, value in self.cloning.items() if key in known} | dict(self.flow)
        return {Method.PPO: self.ppo, Method.CLONING: self.cloning, Method.FLOW: flow}[method]


def _either(first: Any, second: Any, usual: Any) -> Any:
    """The one of two values that is not the usual one. Mappings are joined key by key."""
    if first == usual or second in (usual, first):
        return second if first == usual else first
    if not isinstance(first, Mapping):
        raise ValueError(f"one launch cannot have both {first!r} and {second!r}")
    return {key: _either(first.get(key), second.get(key), None) for key in {**first, **second}}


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
    ALONE = "it needs a new launch, and ends the conversation"
    NONE = "its Setup is all that it tries, so any conversation will do"


@dataclass(frozen=True, eq=False)
class Script:
    run: Play
    setup: Setup
    turn: Turn = Turn.FIRST
    transports: tuple[Transport, ...] = tuple(Transport)
    methods: tuple[Method, ...] = tuple(Method)
    needs_process: bool = False
    """The script's cases get its `transports`, `methods` and `needs_process`, unless they name their own."""
    option: Literal["", "learning", "soak", "baseline"] = ""
    """The option that adds this script to a check, or "" if it runs by default."""
    one_transport: bool = False
    """The transport hardly matters to this script, so in PPO it runs only on the first that is chosen."""
    seconds: float = 0.0
    """Roughly how long a slow script takes, so that the slowest can start first."""
    kills_game: bool = False
    optional_input: bool = False
    """A trainer need not cope with this script's input, so what it breaks counts against this script."""
    refusable: bool = False
    """A trainer may refuse this script's input, even by exiting."""
    judges_learning: bool = False
    """The script judges what is learnt from a task of its own, whose answer is known."""
    control: "Case | None" = None
    """A case about a side effect of this script's input. If that fails too, its requirement is the cause."""
    contrast: Play | None = None
    """For a script on 5.8's cloning that a check of PPO also runs: the same script in its older form.

    If the trainer cannot hold that conversation either, it does not clone, and the case is unsupported.
    """
    cases: list["Case"] = field(default_factory=list, repr=False)

    def method(self, checked: Method) -> Method:
        """The method of this script's game, in a check of the method `checked`."""
        return Method.CLONING if self.contrast and checked is Method.PPO else checked

    def misfit(self, game: Game | None) -> str:
        """Why this script cannot use the user's game, or "" if it can."""
        if game is None or self.setup.fixed:
            return ""
        if self.judges_learning:
            return "it needs a task with a known answer, and not this game"
        method = game.config.method
        needs = self.setup.needs(method) if self.method(method) is method else "networks"
        return needs and f"it needs other {needs} than this game has"

    def lack(self, target: Target, release: Release) -> str:
        """Why this trainer cannot be launched as this script needs, or "" if it can."""
        return target.why_one_slot(release) if "slots" in self.setup.launch else ""

    def can_follow(self, probe: Probe) -> bool:
        """Whether this script can go on with a conversation that another script has used."""
        seen = probe.seen
        is_open = seen.is_live and not (seen.is_waiting or seen.ending.completes)
        return is_open or (self.turn is Turn.NONE and _has_conversed(probe))

    def case(self, id: str, requirement: str, sends: str, **limits: Any) -> "Case":
        """Add a case. `limits` are its `transports`, `methods` and `needs_process`."""
        case = Case(id, requirement, sends, self, self.transports, self.methods, self.needs_process)
        self.cases.append(replace(case, **limits))
        return self.cases[-1]


@dataclass(frozen=True, eq=False)
class Case(BaseCase):
    script: Script = field(repr=False)
    transports: tuple[Transport, ...]
    methods: tuple[Method, ...]
    needs_process: bool
    """The case is about the launched process, so it is unsupported with --connect."""

    def applies(self, release: Release, transport: Transport, method: Method) -> bool:
        holds = release.base in requirements()[self.requirement].releases
        return holds and transport in self.transports and method in self.methods


class Catalog(list[Script]):
    """The scripts of one module. `defaults`, like the `options` of each script, are fields of `Script`."""

    def __init__(self, **defaults: Any) -> None:
        self._defaults = defaults

    def script(self, setup: Setup | None = None, **options: Any) -> Callable[[Play], Script]:
        """Decorates a function as a script. Add its cases with `Script.case`."""

        def add(run: Play) -> Script:
            self.append(Script(run, setup or Setup(), **self._defaults | options))
            return self[-1]

        return add

    def case(
        self, id: str, requirement: str, sends: str, setup: Setup | None = None, **options: Any
    ) -> Callable[[Play], Case]:
        """Decorates a function as a script with one case."""
        return lambda run: self.script(setup, **options)(run).case(id, requirement, sends)

    def ordinary(self, id: str, requirement: str, sends: str, setup: Setup, **options: Any) -> None:
        """Adds a case that only needs an ordinary conversation with this Setup."""
        self.case(id, requirement, sends, setup, turn=Turn.NONE, **options)(complete_ordinary_conversation)


def ordinary_conversation(probe: Probe) -> None:
    """An ordinary conversation. The second buffer shows whether the first left the stream in step."""
    for _ in range(2 if probe.config.method is Method.PPO else 1):
        probe.exchange()


def complete_ordinary_conversation(probe: Probe) -> None:
    """As much of an ordinary conversation as other scripts have not held on this launch."""
    while not _has_conversed(probe):
        probe.exchange()
        if _has_conversed(probe):
            probe.listen(MOMENT_S)


def _has_conversed(probe: Probe) -> bool:
    return min(probe.team.buffers, len(probe.team.sets)) >= (2 if probe.config.method is Method.PPO else 1)
