"""The trainer's settings, with the engine's defaults. An iteration is one update, not one buffer."""

from dataclasses import dataclass

from lakit.codec.keys import key
from lakit.codec.words import Method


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
    """Multiplies the rate once every 1000 steps."""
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
    seed: int = key("Seed", 1234)
    """Seeds the drawing of batches."""
    save_snapshots: bool = key("SaveSnapshots", False)
    """Whether numbered snapshots are written while training."""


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


Settings = PPOSettings | CloningSettings

SETTINGS: dict[Method, tuple[str, type[Settings]]] = {
    Method.PPO: ("PPOSettings", PPOSettings),
    Method.CLONING: ("BehaviorCloningSettings", CloningSettings),
}
"""Each method's key in the trainer config, and what it holds."""
