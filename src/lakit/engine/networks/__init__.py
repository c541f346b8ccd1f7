"""What the engine does with networks and schemas, in numpy: building, evaluating and sampling."""

from lakit.engine.networks.flow import sample_flow
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.measures import entropy, log_prob, regularization
from lakit.engine.networks.random_vectors import random_modifiers, random_observations
from lakit.engine.networks.sampling import sample_actions
from lakit.engine.networks.stacks import (
    build_critic,
    build_decoder,
    build_encoder,
    build_networks,
    build_policy,
    declaring,
    networks_for,
)
from lakit.engine.networks.validity import action_problem, modifier_problem, observation_problem

__all__ = [
    "action_problem",
    "build_critic",
    "build_decoder",
    "build_encoder",
    "build_networks",
    "build_policy",
    "declaring",
    "entropy",
    "evaluate",
    "log_prob",
    "modifier_problem",
    "networks_for",
    "observation_problem",
    "random_modifiers",
    "random_observations",
    "regularization",
    "sample_actions",
    "sample_flow",
]
