"""A studio's fork of the engine: loading its description, checking it, and giving its new fields values."""

import importlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from lakit.codec.config import Config, NetworkEntry, ReplayBufferEntry
from lakit.codec.errors import InputError, Limits
from lakit.codec.keys import keys_of
from lakit.codec.releases import RELEASES, Release
from lakit.codec.snapshot.kinds import LayerKind
from lakit.codec.wire import (
    LAYOUTS,
    ConfigMessage,
    Count,
    Experience,
    Field,
    Id,
    InitialNetwork,
    Layout,
    Message,
    Scalar,
    Scope,
    Stop,
    Streams,
    Tensor,
)
from lakit.codec.words import Party

M = TypeVar("M", bound=Message)

_LONGEST_MADE_UP = 8
_LARGEST_MADE_UP = 100


def find_release(name: str) -> Release:
    """A stock release by its number, or a fork as `module:NAME`. Raises ValueError with the reason."""
    if name in RELEASES:
        return RELEASES[name]
    module, colon, attribute = name.rpartition(":")
    if not colon:
        reason = (
            "5.4 has a different protocol, which lakit does not speak"
            if name == "5.4"
            else f"there is no release {name!r}"
        )
        raise ValueError(f"{reason}; choose from {', '.join(RELEASES)}, or name a fork as module:NAME")
    try:
        release = getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:  # the user's module can fail in any way
        raise ValueError(f"cannot load the fork {name}: {type(error).__name__}: {error}") from error
    if not isinstance(release, Release):
        raise ValueError(f"{name} is a {type(release).__name__}, not a lakit.codec.Release")
    try:
        _check_fork(release)
    except ValueError as error:
        raise ValueError(f"the fork {name} cannot be described: {error}") from None
    return release


def with_fork_values(message: M, config: Config, rng: np.random.Generator) -> M:
    """`message` with a value in each field that a fork adds and that the message does not set."""
    layout = config.release.layout(type(message))
    unset = [name for name in layout.fields if not hasattr(message, name) and name not in message.extras]
    if not unset:
        return message
    values = _filled(layout, layout.unpack(message), unset, config.release, config, rng)
    return replace(message, extras={**message.extras, **{name: values[name] for name in unset}})


def fork_message(
    layout: Layout, release: Release, config: Config | None, rng: np.random.Generator
) -> Message:
    """A message that a fork adds, with a value in every field."""
    return layout.pack(_filled(layout, {}, layout.fields, release, config, rng))


def _filled(
    layout: Layout,
    values: dict[str, Any],
    names: Collection[str],
    release: Release,
    config: Config | None,
    rng: np.random.Generator,
) -> dict[str, Any]:
    scope = Scope(config, values)
    for name in names:
        field = layout.fields[name]
        if name not in release.values:
            values[name] = _made_up(name, field, scope, rng)
            continue
        try:
            own = release.values[name]
            value = own(values, rng) if callable(own) else own
            values[name] = field.join([array for _, array in field.split(name, value, scope)], scope)
        except Exception as error:  # the user's function can fail in any way
            raise InputError(f"the fork {release.name} gives no usable {name}: {error}") from error
    return values


def _made_up(name: str, field: Field, scope: Scope, rng: np.random.Generator) -> Any:
    """A value that varies and is not zero, so that a trainer which mixes two fields up gets wrong numbers."""
    if isinstance(field, Id):
        return scope[field.among][rng.integers(len(scope[field.among]))].id
    if isinstance(field, Count):
        return min(int(rng.integers(_LONGEST_MADE_UP)) + 1, field.bound(scope))
    slots = field.slots(name, scope)
    return field.join(
        [np.asarray(rng.uniform(1, _LARGEST_MADE_UP, s.shape)).astype(s.dtype) for s in slots], scope
    )


def _check_fork(release: Release) -> None:
    """Raises ValueError for the first name in the description that refers to nothing."""
    engines = [layout.message for layout in release.layouts if layout.sender is Party.ENGINE]
    for layout in release.layouts:
        for index, (name, field) in enumerate(layout.fields.items()):
            earlier = [n for n, f in list(layout.fields.items())[:index] if isinstance(f, Scalar)]
            for value, choices in _references(field, earlier, release):
                _require(f"{layout.name}.{name}", value, choices)
        if layout.before:
            _require(
                f"{layout.name}'s `before`", layout.before, (ConfigMessage, InitialNetwork, Experience, Stop)
            )
        if layout.answers:
            added = [message for message in engines if release.layout(message).is_added]
            _require(f"{layout.name}'s `answers`", layout.answers, added)
        for other in release.layouts if layout.is_added else ():
            if other is not layout and (other.sender, other.signal) == (layout.sender, layout.signal):
                raise ValueError(f"{layout.name} and {other.name} both have the signal {int(layout.signal)}")
    stock = {(layout.message, name) for layout in LAYOUTS for name in layout.fields}
    new_fields = [name for o in release.layouts for name in o.fields if (o.message, name) not in stock]
    for name in release.values:
        _require("with_values", name, new_fields)
    if release.highest_layer_kind > max([*LayerKind, *release.added_layer_kinds]):
        raise ValueError(f"describe the layer kind {release.highest_layer_kind} with `with_layer_kind`")


def _references(
    field: Field, earlier: list[str], release: Release
) -> Iterator[tuple[object, Sequence[object]]]:
    """Each name that a field refers to, with the names that it could refer to."""
    keys = keys_of(NetworkEntry) if "network_id" in earlier else keys_of(ReplayBufferEntry)
    numbers = earlier + [name for name, key in keys.items() if key.type is int]
    if isinstance(field, Scalar) and field.control is not None:
        yield field.control, release.controls
    if isinstance(field, Id):
        yield field.among, ["Networks", "ReplayBuffers"]
    if isinstance(field, Count):
        yield (field.most, numbers) if field.most else (field.limit, list(vars(Limits())))
    if isinstance(field, Tensor) and isinstance(field.length, str):
        yield field.length, numbers
    if isinstance(field, Tensor) and field.when:
        yield field.when, earlier + [name for name, key in keys.items() if key.type is bool]
    if isinstance(field, Streams):
        yield field.of, [name for name, key in keys.items() if key.is_list]


def _require(place: str, value: object, choices: Sequence[object]) -> None:
    def spelled(each: object) -> str:
        return str(getattr(each, "__name__", None) or getattr(each, "name", each))

    if value not in choices:
        known = ", ".join(map(spelled, choices)) or "nothing"
        raise ValueError(f"{place} names {spelled(value)!r}; it can name {known}")
