"""What differs between engine releases. A studio's fork is one more `Release`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from construct import Struct

from lakit.codec import wire
from lakit.codec.keys import EMBED_KEY, MEMORY_KEY
from lakit.codec.snapshot.kinds import Child, Field, LayerKind, LayerSchema, fork_layer_kind
from lakit.codec.wire import ConfigMessage, Layout, Message, Scalar
from lakit.codec.words import Control, MemoryCell, Method, Party, Transport


@dataclass(frozen=True)
class ConfigShape:
    """Where a release puts the keys of its config, and which files it writes."""

    trainer_key: str | None = "TrainerSettings"
    """Where the trainer config goes in the socket's JSON. None: its keys stand at the top."""
    options_in_settings: bool = False
    """Whether Device and the logging keys are inside PPOSettings or BehaviorCloningSettings."""
    absent_keys: frozenset[str] = frozenset()
    """Keys of other releases that this one never writes."""
    constants: Mapping[str, object] = field(default_factory=dict)
    """Top-level keys that always have this value."""
    shared_memory_constants: Mapping[str, object] = field(default_factory=dict)
    directory_key: str = "TempDirectory"
    """Names the working folder, over shared memory only."""
    files: Mapping[str, str] = field(
        default_factory=lambda: {
            "data": "data-config.json",
            "trainer": "trainer-config.json",
            "regions": "shared-memory-{guid}.json",
        }
    )
    """The shared-memory config files: one for each part, or "whole" for a single file."""
    cloning_defaults: Mapping[str, object] = field(default_factory=dict)
    """The cloning settings whose default is this release's own."""
    export_files: Mapping[str, str] = field(default_factory=dict)
    """What the File communicator writes, by part. Empty for a release that has none."""
    has_flat_form: bool = True
    """Whether the C++ loop `PPOTrainer::Train` sends its settings with no PPOSettings object around them."""


@dataclass(frozen=True)
class Timing:
    """How an engine waits for its trainer. spec/timing.md explains the turns."""

    turn_s: float = 0.001
    """What one turn of a wait loop adds to the counter that is compared with the timeout."""
    socket_poll_s: float = 0.001
    """How long one turn really waits for the socket."""
    default_timeout_s: float = 10.0
    signal_timeout_s: float | None = 10.0
    """The wait for a signal byte. None: the configured timeout."""
    drains_queue: bool = True
    """Whether the engine looks for newer sets after it has received one."""
    reads_on_after_failure: bool = True
    """Whether the engine goes on to the remaining ids of a list after a failure or Complete."""


@dataclass(frozen=True, eq=False)
class ForkCase:
    """A conformance case that a fork adds. `Release.with_case` explains its parts."""

    id: str
    requirement: str
    sends: str
    run: Callable[[Any], object]


@dataclass(frozen=True)
class Release:
    """One engine's protocol. A fork is a stock release with some of these attributes replaced."""

    name: str
    layouts: tuple[Layout, ...]
    controls: tuple[Control | str, ...]
    """The words of the controls region, in order. A fork names a word of its own with a string."""
    config: ConfigShape
    command_lines: Mapping[Transport, tuple[str, ...]]
    """The arguments of train.py, with placeholders."""
    timing: Timing
    highest_layer_kind: int
    schema_types: frozenset[str]
    """The values of `Type` that an observation schema can have."""
    base: str = ""
    """The stock release whose requirements hold for this one."""
    work_folder: str = "LearningAgents"
    """The plugin's folder under the project's Intermediate."""
    hook_arguments: int = 3
    """How many arguments the stock script passes to a module's `train`."""
    absent_action_types: frozenset[str] = frozenset()
    """Types of action node that the newest release has and this one lacks."""
    extra_node_keys: Mapping[tuple[str, str], Mapping[str, type]] = field(default_factory=dict)
    """Keys of schema nodes that older releases lack, by list of `Schemas` and `Type`."""
    methods: tuple[Method, ...] = (Method.PPO, Method.CLONING)
    memory_cells: tuple[MemoryCell, ...] = (MemoryCell.OWN,)
    misdraws_unions: bool = False
    """Whether the engine's sampler takes a union's chosen child from another child's parameters."""
    added_layer_kinds: tuple[LayerKind, ...] = ()
    values: Mapping[str, object] = field(default_factory=dict)
    """What lakit sends in the fields that a fork adds. See `with_values`."""
    cases: tuple[ForkCase, ...] = ()

    def __post_init__(self) -> None:
        if not self.base:
            object.__setattr__(self, "base", self.name)

    def layout(self, message: type[Message]) -> Layout:
        return next(layout for layout in self.layouts if layout.message is message)

    def why_not(self, method: Method) -> str:
        """Why this release cannot train with `method`, or "" if it can."""
        return "" if method in self.methods else f"engine {self.name} has no {method}, which came with 5.8"

    def with_layout(self, layout: Layout) -> Self:
        """This release with another layout for one of its messages, or with a new message."""
        layouts = {o.message: o for o in (*self.layouts, layout)}
        return replace(self, layouts=tuple(layouts.values()))

    def with_values(self, **values: object) -> Self:
        """This release with values for the fields that it adds, in place of random ones.

        Each is a constant, or a function of the message's other fields (a mapping) and a numpy Generator.
        """
        return replace(self, values={**self.values, **values})

    def with_layer_kind(self, name: str, number: int, *fields: Field | Child, takes: str, gives: str) -> Self:
        """This release with a new kind of layer. `takes` and `gives` are formulas for its row widths."""
        kind = fork_layer_kind(name, number, LayerSchema(*fields, takes=takes, gives=gives))
        return replace(self, added_layer_kinds=(*self.added_layer_kinds, kind))

    def with_case(self, id: str, requirement: str, sends: str, run: Callable[[Any], object]) -> Self:
        """This release with a case for `lakit check`. `run` plays the game's part, and asserts."""
        return replace(self, cases=(*self.cases, ForkCase(id, requirement, sends, run)))

    def sent_before(self, message: type[Message]) -> list[Layout]:
        """The messages that a fork's engine adds in front of `message`, on a socket."""
        added = (o for o in self.layouts if o.is_added and o.sender is Party.ENGINE)
        return [o for o in added if (o.before or ConfigMessage) is message]

    def answers_to(self, message: type[Message]) -> list[Layout]:
        """The messages that a fork's engine waits for, once it has sent `message`."""
        return [o for o in self.layouts if o.answers is message]

    def has_layer_kind(self, kind: LayerKind) -> bool:
        return kind <= self.highest_layer_kind or any(kind is own for own in self.added_layer_kinds)

    def fork(self, name: str) -> Self:
        return replace(self, name=name)

    def usual_cell(self, memory_size: int) -> MemoryCell:
        """The memory cell of a game that sets only its memory's size."""
        return MemoryCell.NONE if not memory_size and MemoryCell.NONE in self.memory_cells else MemoryCell.OWN

    @property
    def controls_layout(self) -> Struct:
        return Struct(*((c.name if isinstance(c, Control) else c) / Scalar() for c in self.controls))

    def arguments(self, transport: Transport, **values: str) -> list[str]:
        """The command line that the engine gives a trainer, given a value for each placeholder."""
        return [word.format(**values) for word in self.command_lines[transport]]


def _command_lines(*options: str) -> Mapping[Transport, tuple[str, ...]]:
    # {log_flag} is -l, or an empty argument when logging is off.
    common = ("{task}", "-p", "{module_dir}", "-m", "{module}", "{log_flag}", *options)
    return {
        Transport.SOCKET: (*common, "Socket", "{address}", "{temp_dir}"),
        Transport.SHARED_MEMORY: (*common, "SharedMemory", "{task_dir}", "-g", "{guid}"),
    }


_TYPES_55 = frozenset({"Null", "Continuous", "And", "OrExclusive", "OrInclusive", "Array", "Set", "Encoding"})
_TYPES_56 = _TYPES_55 | {f"{n}Discrete{k}clusive" for n in ("", "Named") for k in ("Ex", "In")}
_EXPORT_FILES = {
    "trainer": "trainer-config.json",
    "model": "Networks/model-config.json",
    "network": "Networks/network_{id}.bin",
    "data": "ReplayBuffers/data-config.json",
    "buffer": "ReplayBuffers/replaybuffer_{id}.bin",
}
_KEYS_FROM_58 = frozenset({"PolicySettings", EMBED_KEY})
_KEYS_FROM_57 = frozenset(
    {
        "IterationsPerSnapshot",
        "LearningRateDecayStepSize",
        "ObservationNoiseScale",
        "RunEvaluation",
        "TrainEvalDatasetSplit",
        "EvaluationFrequency",
        "BatchCountPerEvaluation",
    }
)
_KEYS_FROM_56 = frozenset({"ActionModifiers", "ModifierSize", "UseMLflow", "MLflowTrackingUri"})

UE_5_7 = Release(
    name="5.7",
    layouts=wire.LAYOUTS,
    controls=tuple(Control),
    config=ConfigShape(
        absent_keys=_KEYS_FROM_58,
        cloning_defaults={"RunEvaluation": True},
        export_files={part: name for part, name in _EXPORT_FILES.items() if part != "model"},
    ),
    command_lines=_command_lines(),
    timing=Timing(),
    highest_layer_kind=30,
    schema_types=_TYPES_56 | {"Conv1d", "Conv2d"},
    memory_cells=tuple(MemoryCell),
)

UE_5_8 = replace(
    UE_5_7,
    name="5.8",
    base="",
    config=ConfigShape(
        absent_keys=frozenset({MEMORY_KEY}),
        cloning_defaults={"SaveSnapshots": True},
        export_files=_EXPORT_FILES,
    ),
    methods=tuple(Method),
    command_lines=_command_lines("--nne-cpu-path", "{nne_dir}"),
    highest_layer_kind=31,
    schema_types=UE_5_7.schema_types | {"Sparse", "NamedSparse"},
    work_folder="LearningCore",
    extra_node_keys={
        ("Observations", "Continuous"): {"Normalization": str},
        ("Actions", "Continuous"): {"Normalization": str},
        ("Actions", "Encoding"): {"EncodingDepth": int, "ActivationFunction": str},
    },
)

UE_5_6 = replace(
    UE_5_7,
    name="5.6",
    base="",
    config=ConfigShape(options_in_settings=True, absent_keys=_KEYS_FROM_57 | _KEYS_FROM_58),
    memory_cells=(MemoryCell.OWN,),
    highest_layer_kind=27,
    schema_types=_TYPES_56,
)

_MODULE_55 = ("{module_dir}", "{module}")
UE_5_5 = replace(
    UE_5_6,
    name="5.5",
    base="",
    config=ConfigShape(
        trainer_key=None,
        options_in_settings=True,
        absent_keys=UE_5_6.config.absent_keys | _KEYS_FROM_56,
        constants={"TaskName": "Training"},
        shared_memory_constants={"LoggingEnabled": True},
        directory_key="IntermediatePath",
        has_flat_form=False,
        files={"whole": "{task}_{module}_SharedMemory_{time}.json"},
    ),
    command_lines={
        Transport.SOCKET: (*_MODULE_55, "Socket", "{address}", "{temp_dir}", "{log_digit}"),
        Transport.SHARED_MEMORY: (*_MODULE_55, "SharedMemory", "{guid}", "1", "{config_file}"),
    },
    timing=Timing(
        socket_poll_s=0.0001, signal_timeout_s=None, drains_queue=False, reads_on_after_failure=False
    ),
    highest_layer_kind=22,
    schema_types=_TYPES_55,
    hook_arguments=2,
    misdraws_unions=True,
    absent_action_types=frozenset({"NamedDiscreteExclusive", "NamedDiscreteInclusive"}),
)
UE_5_5 = UE_5_5.with_layout(wire.EXPERIENCE.without("version", "action_modifiers"))
UE_5_5 = UE_5_5.with_layout(wire.TRAINED_NETWORK.without("version"))

RELEASES: Mapping[str, Release] = {release.name: release for release in (UE_5_5, UE_5_6, UE_5_7, UE_5_8)}
DEFAULT_RELEASE = UE_5_7


def default_release(method: Method) -> Release:
    return DEFAULT_RELEASE if method in DEFAULT_RELEASE.methods else UE_5_8
