"""What PPO only watches."""

import torch
from torch import Tensor

from lakit.reference_trainer.algorithms.agent import Metrics
from lakit.reference_trainer.scales import Doubles


@torch.no_grad()
def policy_metrics(log_ratio: Tensor, clipped: Tensor, entropy: Tensor) -> Metrics:
    bounded = log_ratio.clamp(-20, 20)  # a figure that is only watched should not overflow
    return {
        "policy/kl": bounded.expm1() - bounded,
        "policy/clip_fraction": (log_ratio != clipped).float(),
        "policy/entropy": entropy.detach(),
    }


def update_metrics(critic: Metrics, policy: Metrics) -> Metrics:
    return {**critic, **policy, "grads/encoder": (critic["grads/encoder"] + policy["grads/encoder"]) / 2}


def critic_metrics(advantages: Doubles, returns: Doubles) -> dict[str, float]:
    metrics = {"experience/avg_return": float(returns.mean())}
    if variance := returns.var():
        metrics["critic/explained_variance"] = float(1 - advantages.var() / variance)
    return metrics
