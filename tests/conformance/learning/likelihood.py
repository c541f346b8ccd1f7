"""The log-probability of an action, written from spec/distributions.md, with faults to switch on."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from lakit.codec.schemas import actions


def log_prob(schema, parameters, taken, modifiers, faults):
    total = parameters.new_zeros(len(parameters))
    kind = type(schema).__name__
    if f"skips-{kind}" in faults:
        return total
    if isinstance(schema, actions.Array):
        if "array-means-first" in faults:
            parameters = parameters.reshape(-1, 2, schema.num).transpose(1, 2).flatten(1)
        copies = (vectors.chunk(schema.num, 1) for vectors in (parameters, taken, modifiers[:, 1:]))
        return sum(log_prob(schema.element, *copy, faults) for copy in zip(*copies, strict=True))

    chosen = None
    if isinstance(schema, actions.Continuous | actions.Choice):
        allowed = modifiers[:, 1 : 1 + schema.num] == 0
        if f"masks-ignored-{kind}" in faults:
            allowed = torch.ones_like(allowed)
        if isinstance(schema, actions.Continuous):
            return (_normal(parameters, taken, faults) * allowed).sum(1)
        logits, chosen = parameters[:, -schema.num :], taken[:, -schema.num :]
        if schema.exclusive:
            terms = logits.masked_fill(~allowed, -1e9).log_softmax(1) * chosen
        else:
            terms = -binary_cross_entropy_with_logits(logits, chosen, reduction="none") * allowed
            if f"no-off-terms-{kind}" in faults:
                terms = terms * chosen
        total = terms.sum(1)
    if f"gate-only-{kind}" in faults:
        return total
    for index, part in enumerate(actions.parts(schema)):
        own = parameters[:, part.distribution], taken[:, part.action], modifiers[:, part.modifier]
        if part.schema.distribution_size:
            child = log_prob(part.schema, *own, faults)
            total = total + (child if chosen is None else child * chosen[:, index])
    return total


def _normal(parameters, taken, faults):
    mean, log_std = parameters.chunk(2, 1)
    log_std = log_std.clamp(-5, 10)
    if "spread-not-learnt" in faults:
        log_std = log_std * 0
    return -0.5 * ((taken - mean) / log_std.exp()) ** 2 - log_std
