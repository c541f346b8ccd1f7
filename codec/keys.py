"""JSON as typed values: checked reading of keys, and the trainer's settings with the engine's defaults.

An object of the config is a dataclass whose fields each state a key with its default and bounds. The reader,
the writer, the exports and the spec's tables all come from those, and a field's docstring is its meaning in
the spec. In the name of a setting, an iteration is one update.
"""

import dataclasses
import functools
import json
import math
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import MISSING, dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar

import numpy as np

from lakit.codec.errors import LimitError, ProtocolError
from lakit.codec.text import quoted
from lakit.codec.words import MemoryCell, Method

T = TypeVar("T")

_I32 = np.iinfo(np.int32)
_F32_MAX = float(np.finfo(np.float32).max)
JSON_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string",
    dict: "an object",
    list: "a list",
}


@dataclass(frozen=True)
class Key:
    """One key of a JSON object."""

    name: str
    attribute: str
    type: type
    """bool, int, float or str; or the dataclass of each entry, for a list."""
    default: Any
    """`dataclasses.MISSING` if the key is required."""
    least: float | None = None
    most: float | None = None
    choices: tuple[str, ...] = ()

    @property
    def is_list(self) -> bool:
        return dataclasses.is_dataclass(self.type)

    def read(self, value: object, path: str) -> Any:
        if self.is_list:
            entries = expect(value, list, path)
            return tuple(read_object(self.type, entry, f"{path}[{i}]") for i, entry in enumerate(entries))
        result: Any = expect(value, self.type, path)
        if self.least is not None and result < self.least:
            raise ProtocolError(f"{self.name} is {result}, but must be at least {self.least}", path=path)
        if self.most is not None and result > self.most:
            raise ProtocolError(f"{self.name} is {result}, but must be at most {self.most}", path=path)
        if self.choices:
            if result.upper() not in self.choices:
                raise ProtocolError(f"{quoted(result)} is not {' or '.join(self.choices)}", path=path)
            return result.upper()
        return result


def key(name: str, default: Any = MISSING, *, kw_only: Any = MISSING, **rules: Any) -> Any:
    """Declare a dataclass field that is stored under `name`. `rules` are the bounds of `Key`."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"name": name, **rules})


@functools.cache
def keys_of(cls: type) -> Mapping[str, Key]:
    hints = typing.get_type_hints(cls)
    found = {}
    for f in dataclasses.fields(cls):
        if f.metadata:
            hint = hints[f.name]
            if isinstance(hint, UnionType) or typing.get_origin(hint) is tuple:
                hint = next(arg for arg in typing.get_args(hint) if arg is not NoneType)
            found[f.metadata["name"]] = Key(attribute=f.name, type=hint, default=f.default, **f.metadata)
    return found


def value_of(record: Any, name: str) -> Any:
    return getattr(record, keys_of(record.__class__)[name].attribute)


def load_json(data: bytes | str, subject: str, **options: Any) -> Any:
    """`json.loads`, which tells UTF-8 from UTF-16 by itself, with errors that name `subject`."""
    try:
        return json.loads(data, **options)
    except UnicodeDecodeError as error:
        raise ProtocolError(f"{subject} is neither UTF-8 nor UTF-16 text", offset=error.start) from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ProtocolError(f"{subject} is not JSON: {error.msg}", path=place) from None
    except RecursionError:
        raise LimitError(f"{subject}'s JSON is nested too deeply") from None
    except ValueError:
        raise ProtocolError(f"{subject} holds a number with thousands of digits") from None


def walk_json(root: object) -> Iterator[tuple[Any, int]]:
    """Every object and list in a JSON value, with its depth."""
    pending: list[tuple[Iterable[Any], int]] = [([root], 0)]
    while pending:
        values, depth = pending.pop()
        for node in values:
            if isinstance(node, dict | list):
                yield node, depth
                pending.append((node.values() if isinstance(node, dict) else node, depth + 1))


def key_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def expect(value: Any, kind: type[T], path: str) -> T:
    """`value` as a `kind`. The engine prints every number as a double, so 1.0 and 1 are the same."""
    is_number = type(value) in (int, float)
    if kind is int and is_number and _I32.min <= value <= _I32.max and value == math.floor(value):
        value = int(value)
    elif kind is float and is_number and abs(value) <= _F32_MAX:
        value = float(value)
    elif is_number or not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        size = " that fits in 32 bits" if is_number and kind in (int, float) else ""
        raise ProtocolError(f"expected {JSON_WORDS[kind]}{size}, found {quoted(value)}", path=path)
    return typing.cast(T, value)


def member(node: Mapping[str, Any], name: str, kind: type[T], path: str = "") -> T:
    """A required key of an object."""
    if name not in node:
        raise ProtocolError(f"the key {name} is missing", path=path or None)
    return expect(node[name], kind, key_path(path, name))


def read_object(cls: type[T], node: object, path: str) -> T:
    """Unknown keys are ignored, since each release adds some."""
    members = expect(node, dict, path)
    values = {}
    for k in keys_of(typing.cast(type, cls)).values():
        if k.name in members:
            values[k.attribute] = k.read(members[k.name], key_path(path, k.name))
        elif k.default is MISSING:
            raise ProtocolError(f"the key {k.name} is missing", path=path)
    return cls(**values)


def write_object(record: Any, absent: Collection[str] = ()) -> dict[str, Any]:
    """Floats are narrowed to 32 bits, which is how the engine holds them."""
    node: dict[str, Any] = {}
    for k in keys_of(record.__class__).values():
        value = getattr(record, k.attribute)
        if k.name in absent or value is None:
            continue
        if k.is_list:
            value = [write_object(entry, absent) for entry in value]
        node[k.name] = float(np.float32(value)) if k.type is float else value
    return node


EMBED_KEY = "EmbedNormalizationsInWeights"
MEMORY_KEY = "MemoryStateNum"


@dataclass(frozen=True)
class PPOSettings:
    iteration_num: int = key("IterationNum", 1_000_000, least=0)
    """Updates after which training is complete."""
    learning_rate_policy: float = key("LearningRatePolicy", 1e-4, least=0)
    """For the policy, encoder and decoder."""
    learning_rate_critic: float = key("LearningRateCritic", 1e-3, least=0)
    """For the critic and encoder."""
    learning_rate_decay: float = key("LearningRateDecay", 1.0, least=0)
    """Multiplies both rates once every 1000 updates."""
    weight_decay: float = key("WeightDecay", 1e-4, least=0)
    """AdamW's decoupled decay."""
    policy_batch_size: int = key("PolicyBatchSize", 1024, least=1)
    """Windows in a policy step."""
    critic_batch_size: int = key("CriticBatchSize", 4096, least=1)
    """Rows in a critic step."""
    policy_window: int = key("PolicyWindow", 16, least=1)
    """Steps through which the memory is unrolled."""
    iterations_per_gather: int = key("IterationsPerGather", 32, least=1)
    """Updates made on each buffer."""
    critic_warmup_iterations: int = key("CriticWarmupIterations", 8, least=0)
    """Rounds of 25 critic steps before the first update."""
    epsilon_clip: float = key("EpsilonClip", 0.2, least=0)
    """How far the probability ratio may move from 1."""
    action_surrogate_weight: float = key("ActionSurrogateWeight", 1.0)
    """Weight of the clipped surrogate loss."""
    action_regularization_weight: float = key("ActionRegularizationWeight", 1e-3)
    """Weight of the L1 penalty on the distribution vector."""
    action_entropy_weight: float = key("ActionEntropyWeight", 0.0)
    """Weight of the entropy bonus."""
    return_regularization_weight: float = key("ReturnRegularizationWeight", 1e-4)
    """Weight of the L1 penalty on the critic's output."""
    gae_lambda: float = key("GaeLambda", 0.95, least=0, most=1)
    """λ of generalised advantage estimation."""
    advantage_normalization: bool = key("AdvantageNormalization", True)
    """Divide advantages by their standard deviation. They are not centred."""
    advantage_min: float = key("AdvantageMin", 0.0)
    """Lower clamp, after normalisation. At 0, only better-than-expected steps teach."""
    advantage_max: float = key("AdvantageMax", 10.0)
    """Upper clamp, after normalisation."""
    use_grad_norm_max_clipping: bool = key("UseGradNormMaxClipping", False)
    """Whether GradNormMax applies."""
    grad_norm_max: float = key("GradNormMax", 0.5, least=0)
    """The largest L2 norm of each network's gradient."""
    trim_episode_start_step_num: int = key("TrimEpisodeStartStepNum", 0, least=0)
    """Steps dropped from the start of each episode."""
    trim_episode_end_step_num: int = key("TrimEpisodeEndStepNum", 0, least=0)
    """Steps dropped from the end of each episode."""
    seed: int = key("Seed", 1234)
    """Seeds the drawing of batches."""
    discount_factor: float = key("DiscountFactor", 0.99, least=0, most=1)
    """γ."""
    save_snapshots: bool = key("SaveSnapshots", False)
    """Whether numbered snapshots are written while training."""
    iterations_per_snapshot: int = key("IterationsPerSnapshot", 1000, least=0)
    """Updates between numbered snapshots. The engine allows 0 and gives it no meaning."""


@dataclass(frozen=True)
class CloningSettings:
    iteration_num: int = key("IterationNum", 1_000_000, least=0)
    """Optimiser steps after which training is complete."""
    learning_rate: float = key("LearningRate", 1e-3, least=0)
    """For all three networks."""
    learning_rate_decay: float = key("LearningRateDecay", 1.0, least=0)
    """Multiplies the rate once every LearningRateDecayStepSize steps, or before 5.7 every 1000."""
    learning_rate_decay_step_size: int = key("LearningRateDecayStepSize", 1000, least=1, kw_only=True)
    """Steps between two multiplications by the decay."""
    weight_decay: float = key("WeightDecay", 1e-4, least=0)
    """AdamW's decoupled decay."""
    batch_size: int = key("BatchSize", 128, least=1)
    """Windows in a step."""
    window: int = key("Window", 64, least=1)
    """Steps through which the memory is unrolled."""
    action_regularization_weight: float = key("ActionRegularizationWeight", 1e-3)
    """Weight of the L1 penalty on the distribution vector."""
    action_entropy_weight: float = key("ActionEntropyWeight", 0.0)
    """Weight of the entropy bonus."""
    observation_noise_scale: float = key("ObservationNoiseScale", 0.0, least=0, kw_only=True)
    """The size of the noise that training adds to continuous observations."""
    seed: int = key("Seed", 1234)
    """Seeds the drawing of batches."""
    save_snapshots: bool = key("SaveSnapshots", False)
    """Whether numbered snapshots are written while training. True by default in 5.8."""
    iterations_per_snapshot: int = key("IterationsPerSnapshot", 1000, least=0)
    """Steps between numbered snapshots."""
    run_evaluation: bool = key("RunEvaluation", False)
    """Whether to measure the loss on held-out data. True by default in 5.7."""
    train_eval_dataset_split: float = key("TrainEvalDatasetSplit", 0.1, least=0, most=1)
    """The share of the recording that is held out."""
    evaluation_frequency: int = key("EvaluationFrequency", 50, least=0)
    """Steps between two measurements."""
    batch_count_per_evaluation: int = key("BatchCountPerEvaluation", 10, least=0)
    """Batches in a measurement."""


@dataclass(frozen=True)
class FlowMatchingTrainingSettings:
    iteration_num: int = key("IterationNum", 1_000_000, least=0)
    """Optimiser steps after which training is complete."""
    learning_rate: float = key("LearningRate", 1e-4, least=0)
    """For the denoiser and the encoder."""
    weight_decay: float = key("WeightDecay", 1e-4, least=0)
    """AdamW's decoupled decay."""
    batch_size: int = key("BatchSize", 256, least=1)
    """Chunks in a step."""
    observation_noise_scale: float = key("ObservationNoiseScale", 0.0, least=0)
    """The size of the noise that training adds to continuous observations."""
    normalize_latents: bool = key("NormalizeLatents", False)
    """Start from a Gaussian fitted to the targets in training. The game starts from a standard normal."""
    seed: int = key("Seed", 1234)
    """Seeds the drawing of batches."""
    save_snapshots: bool = key("SaveSnapshots", True)
    """Whether numbered snapshots are written while training."""
    iterations_per_snapshot: int = key("IterationsPerSnapshot", 1000, least=0)
    """Steps between numbered snapshots."""


@dataclass(frozen=True)
class PolicySettings:
    """How a cloning game built its policy. A trainer needs only the memory's width."""

    hidden_layer_num: int = key("HiddenLayerNum", 1, least=0)
    """The depth of the policy."""
    hidden_layer_size: int = key("HiddenLayerSize", 128, least=0)
    """The width of its hidden layers."""
    memory_cell: str = key("MemoryCell", MemoryCell.OWN.value)
    """`LearningAgentsGRU`, `StandardGRU` or `NoMemoryCell`."""
    memory_state_size: int = key("MemoryStateSize", 64, least=0)
    """The memory's width. It is written as 0 when there is no cell."""
    initial_encoded_action_scale: float = key("InitialEncodedActionScale", 0.1)
    """What a new policy's last layer multiplies by."""
    activation_function: str = key("ActivationFunction", "ELU")
    """`ELU`, `ReLU`, `TanH` or `GELU`."""


@dataclass(frozen=True)
class FlowMatchingSettings:
    """How a flow-matching game built its denoiser."""

    action_chunk_size: int = key("ActionChunkSize", 1, least=1)
    """How many consecutive actions the denoiser makes at once."""
    hidden_layer_num: int = key("HiddenLayerNum", 1, least=0)
    """The denoiser has two Linear layers more than this."""
    hidden_layer_size: int = key("HiddenLayerSize", 128, least=0)
    """The width of its hidden layers."""
    activation_function: str = key("ActivationFunction", "ELU")
    """`ELU`, `ReLU`, `TanH` or `GELU`."""


@dataclass(frozen=True)
class RunOptions:
    """The keys that stand beside the settings from 5.7 on, and among them before."""

    device: str = key("Device", "CPU", choices=("CPU", "GPU"))
    """Where to train, if the machine has it."""
    use_tensorboard: bool = key("UseTensorBoard", False)
    """Whether to write TensorBoard events."""
    use_mlflow: bool = key("UseMLflow", False)
    """Whether to log to MLflow."""
    mlflow_tracking_uri: str = key("MLflowTrackingUri", "")
    """MLflow's server or store."""
    embed_normalizations: bool = key(EMBED_KEY, False)
    """Whether the trainer is to write the statistics of Auto nodes into the networks. PPO has no such key."""


Settings = PPOSettings | CloningSettings | FlowMatchingTrainingSettings
Model = PolicySettings | FlowMatchingSettings

SETTINGS: dict[Method, tuple[str, type[Settings]]] = {
    Method.PPO: ("PPOSettings", PPOSettings),
    Method.CLONING: ("BehaviorCloningSettings", CloningSettings),
    Method.FLOW: ("FlowMatchingTrainingSettings", FlowMatchingTrainingSettings),
}
"""Each method's key in the trainer config, and what it holds."""

MODELS: dict[Method, tuple[str, type[Model]]] = {
    Method.CLONING: ("PolicySettings", PolicySettings),
    Method.FLOW: ("FlowMatchingSettings", FlowMatchingSettings),
}
"""Each method's key in the model config of 5.8, and what it holds."""
