"""PPO with one added loss: `lakit train --learner bounded_ppo:BoundedPPO`, from this folder.

A game usually clamps its actions to between -1 and 1. A policy that aims far outside that range sees no
difference between the actions it tries, and stops learning. The added loss keeps its aim inside.
"""

from torch import Tensor

from lakit.reference_trainer import ActionDistribution, FastPPO, Rollout

WEIGHT = 0.1


class BoundedPPO(FastPPO):
    def policy_terms(
        self, rollout: Rollout, rows: Tensor, distribution: ActionDistribution
    ) -> dict[str, Tensor]:
        excess = (distribution.mode().abs() - 1).relu()
        return {
            **super().policy_terms(rollout, rows, distribution),
            "loss/bounds": WEIGHT * excess.square().sum(1),  # minimised, as its tag begins with loss/
            "policy/outside": (excess > 0).any(1).float(),  # only logged
        }
