"""Any config that the protocol can carry, from the keys of its records. It need not be trainable."""

import dataclasses
from collections.abc import Collection
from typing import Any

from hypothesis import strategies as st

from lakit.codec import (
    RELEASES,
    Config,
    Method,
    NetworkEntry,
    Release,
    ReplayBufferEntry,
    RunOptions,
    SchemaEntry,
)
from lakit.codec.keys import Key, keys_of
from lakit.codec.settings import EMBED_KEY, MEMORY_KEY, MODELS, SETTINGS
from lakit.fuzz.strategies.schemas import action_schemas, observation_schemas
from lakit.fuzz.strategies.values import names

_SPAN = 6
"""How far above its least value a whole number goes. Many of them size arrays."""


def releases() -> st.SearchStrategy[Release]:
    return st.sampled_from(list(RELEASES.values()))


@st.composite
def configs(draw: st.DrawFn, release: Release | None = None, *, least: int = 0) -> Config:
    """With `least` to three networks and replay buffers, any number of streams, and any width down to 0."""
    release = release or draw(releases())
    method = draw(st.sampled_from(release.methods))
    absent = release.config.absent_keys | ({EMBED_KEY} if method is Method.PPO else set())
    model_key, model = MODELS.get(method, ("", None))

    def numbered(entry: st.SearchStrategy[Any], least: int, most: int) -> tuple[Any, ...]:
        entries = draw(st.lists(entry, min_size=least, max_size=max(least, most)))
        return tuple(dataclasses.replace(entry, id=index) for index, entry in enumerate(entries))

    def schemas(schema: st.SearchStrategy[Any]) -> tuple[Any, ...]:
        return numbered(st.builds(SchemaEntry, st.just(0), names(), schema), 0, 2)

    return Config(
        networks=numbered(_records(NetworkEntry, absent), least, 3),
        replay_buffers=numbered(_records(ReplayBufferEntry, absent), least, 3),
        observation_schemas=schemas(observation_schemas(release, depth=1, wide=True)),
        action_schemas=schemas(action_schemas(release, depth=1, wide=True)),
        settings=draw(_records(SETTINGS[method][1], absent)),
        options=draw(_records(RunOptions, absent)),
        release=release,
        timestamp=draw(names()),
        memory_state_num=None if MEMORY_KEY in absent else draw(st.none() | st.integers(0, _SPAN)),
        model=draw(_records(model, absent)) if model and model_key not in absent else None,
    )


@st.composite
def _records(draw: st.DrawFn, record: type, absent: Collection[str]) -> Any:
    keys = [key for key in keys_of(record).values() if key.name not in absent]
    return record(**{key.attribute: draw(_values(key, absent)) for key in keys})


def _values(key: Key, absent: Collection[str]) -> st.SearchStrategy[Any]:
    if key.is_list:
        return st.lists(_records(key.type, absent), max_size=3).map(tuple)
    if key.choices:
        return st.sampled_from(key.choices)
    if key.type is float:
        return st.floats(key.least, key.most, width=32, allow_nan=False, allow_infinity=False)
    if key.type is int:
        numbers = st.integers(int(key.least or 0), int(key.least or 0) + _SPAN)
        return st.none() | numbers if key.default is None else numbers
    return st.booleans() if key.type is bool else names()
