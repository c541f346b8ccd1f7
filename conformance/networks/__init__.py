"""What the engine does with networks and schemas, in numpy: building, evaluating and sampling."""

from lakit.aliases import released_names
from lakit.conformance.networks.flow import sample_flow
from lakit.conformance.networks.forward import evaluate
from lakit.conformance.networks.measures import entropy, log_prob, regularization
from lakit.conformance.networks.random_vectors import random_modifiers, random_observations
from lakit.conformance.networks.sampling import sample_actions
from lakit.conformance.networks.stacks import (
    build_critic,
    build_decoder,
    build_encoder,
    build_networks,
    build_policy,
    declaring,
    networks_for,
)
from lakit.conformance.networks.validity import action_problem, modifier_problem, observation_problem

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

__getattr__ = released_names(__name__)
