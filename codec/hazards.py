"""The engine's own faults and traps that a game's config or buffer runs into. spec/hazards.md has each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lakit.codec.config import Config
from lakit.codec.fit import config_misfits
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import Node, Normalization, children_of, element_path, walk_nodes
from lakit.codec.text import printable
from lakit.codec.wire import Experience, Floats
from lakit.codec.words import Method

_ADVICE = {
    "convolution-batch": "shares its row with other elements, so the engine computes it rightly only for the "
    "first agent of a batch; make it the only element, or wrap it in an Array of one",
    "convolution-leaf": "is a convolution directly over a leaf, for which the engine uses a null pointer at "
    "set-up; put a struct between them",
    "convolution-padding": "is a Conv2d with padding, which an engine built without ISPC reads from outside "
    "the image; use no padding",
    "convolution-mode": "is a Conv2d whose padding is not zeros, which fails an assertion in the engine",
    "auto-unscaled": "arrives in the game's own units, and the config asks nobody to normalise it; "
    "set it to Manual with a scale, or have the trainer embed its statistics",
    "union-sampling": "is a union, and this engine draws the chosen child from the wrong child's parameters, "
    "so the trainer learns from actions that its policy did not choose; use a struct, or engine 5.6",
    "union-recording": "is an inclusive union, which the engine records rightly only when every child is on "
    "and given in order",
    "flow-discrete": "is discrete, and flow matching does not round it, so the engine's assertion fails in "
    "play; make it continuous",
    "one-option": "is left with one option, and about once in 8 million such draws the engine picks none and "
    "crashes; leave two options allowed, and override the choice in the game",
}


@dataclass(frozen=True)
class Diagnosis:
    code: str
    element: str | None
    """The path of the schema element, or None for a schema's root."""
    message: str


def find_hazards(
    config: Config, experience: Experience | None = None, *, standardized: bool = False
) -> list[Diagnosis]:
    """The hazards in a config, and in the masks of a buffer. A config with misfits gets an empty list.

    `standardized` says that the trainer standardises observations without being asked.
    """
    if config_misfits(config):
        return []
    seen, done = config.observation_schema, config.action_schema
    found = [
        *(("observation", *entry) for entry in _convolutions(seen, "", seen.vector_size)),
        *(("action", *entry) for entry in _choices(config)),
    ]
    if not config.options.embed_normalizations:
        found += [
            (side, "auto-unscaled", path)
            for side, schema in (("observation", seen), ("action", done))
            for path, node in walk_nodes(schema)
            if node.normalization is not Normalization.Manual and not (standardized and side == "observation")
        ]
    if (
        experience is not None
        and experience.buffer_id in config.buffer_ids[:1]
        and experience.action_modifiers
    ):
        masked = _single_options(done, experience.action_modifiers[0], "")
        found += [("action", "one-option", path) for path in masked]
    return [
        Diagnosis(code, path or None, " ".join(filter(None, ["the", side, printable(path), _ADVICE[code]])))
        for side, code, path in dict.fromkeys(found)
    ]


def _convolutions(node: Node, path: str, row: int) -> Iterator[tuple[str, str]]:
    """`row` is how far apart two agents' inputs lie where this node is evaluated."""
    if isinstance(node, observations.Conv1d | observations.Conv2d):
        if node.vector_size != row:
            yield "convolution-batch", path
        if node.element.vector_size and not any(children_of(node.element)):
            yield "convolution-leaf", path
    if isinstance(node, observations.Conv2d):
        if node.padding:
            yield "convolution-padding", path
        if node.padding_mode not in (0, "Zeros"):
            yield "convolution-mode", path
    repacks = node.type_name in ("Array", "Set", "OrExclusive", "OrInclusive")
    for name, child in children_of(node):
        yield from _convolutions(child, element_path(node, path, name), child.vector_size if repacks else row)


def _choices(config: Config) -> Iterator[tuple[str, str]]:
    has_masks = "ActionModifiers" not in config.absent_keys
    for path, node in walk_nodes(config.action_schema):
        if isinstance(node, actions.Union) and config.release.misdraws_unions:
            yield "union-sampling", path
        if isinstance(node, actions.OrInclusive) and config.method is Method.CLONING:
            yield "union-recording", path
        if isinstance(node, actions.Choice) and config.method is Method.FLOW:
            yield "flow-discrete", path
        elif isinstance(node, actions.Choice) and node.exclusive and node.num == 1 and has_masks:
            yield "one-option", path


def _single_options(node: actions.ActionSchema, modifiers: Floats, path: str) -> Iterator[str]:
    if isinstance(node, actions.Choice) and node.exclusive:
        allowed = (modifiers[:, 1 : 1 + node.num] != 1).sum(axis=1)
        if np.any((modifiers[:, 0] != 0) & (allowed == 1)):
            yield path
    if isinstance(node, actions.Array):
        copies = modifiers[:, 1:].reshape(-1, node.element.modifier_size)
        yield from _single_options(node.element, copies, element_path(node, path, None))
    for (name, _), part in zip(children_of(node), actions.parts(node), strict=False):
        yield from _single_options(part.schema, modifiers[:, part.modifier], element_path(node, path, name))
