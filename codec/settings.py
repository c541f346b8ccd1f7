"""The trainer's settings, with the engine's defaults. An iteration is one update, not one buffer."""

from dataclasses import dataclass

from lakit.codec.keys import key
from lakit.codec.words import MemoryCell, Method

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
