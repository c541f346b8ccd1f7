"""Messages and whole streams, from a release's layouts. A fork's new field is filled like any other."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from lakit.codec import (
    Config,
    ConfigMessage,
    Count,
    Id,
    Layout,
    Message,
    Party,
    Scalar,
    Scope,
    ShortExperience,
    build_config,
)
from lakit.fuzz.strategies.values import any_bits, seeds

_MOST_ROWS = 64


@st.composite
def messages(draw: st.DrawFn, config: Config, kind: type[Message]) -> Message:
    """Well framed, and arbitrary within that: episodes need not add up, and floats are any bits."""
    if kind is ConfigMessage:
        return ConfigMessage(build_config(config, draw(st.sampled_from(("\n", "\r\n")))))
    layout, rng = config.release.layout(kind), np.random.default_rng(draw(seeds()))
    values: dict[str, Any] = {}
    scope = Scope(config, values)
    for name, field in layout.fields.items():
        slots = field.slots(name, scope)
        if isinstance(field, Id):
            values[name] = draw(st.integers(0, len(scope[field.among]) - 1))
        elif isinstance(field, Count):
            values[name] = draw(st.integers(0, min(field.bound(scope), _MOST_ROWS)))
        elif isinstance(field, Scalar) and slots[0].dtype.kind == "f":
            values[name] = draw(st.floats(width=32, allow_nan=False))
        else:
            values[name] = field.join([any_bits(slot.dtype, slot.shape, rng) for slot in slots], scope)
    return layout.pack(values)


@st.composite
def streams(draw: st.DrawFn, config: Config, sender: Party) -> list[Message]:
    """All that one side sends, in any order. The engine's begins with its config."""
    kinds = [
        layout.message
        for layout in config.release.layouts
        if layout.sender is sender and layout.message is not ShortExperience and _can_be_sent(layout, config)
    ]
    chosen = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=6))
    return [draw(messages(config, kind)) for kind in [ConfigMessage] * (sender is Party.ENGINE) + chosen]


def _can_be_sent(layout: Layout, config: Config) -> bool:
    return all(Scope(config, {})[field.among] for field in layout.fields.values() if isinstance(field, Id))
