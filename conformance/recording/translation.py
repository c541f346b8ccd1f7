"""A recorded game as another release or transport would send it, and what that would lose."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lakit.codec import (
    RELEASES,
    Config,
    Experience,
    Method,
    Release,
    Scalar,
    Tensor,
    Transport,
    parse_snapshot,
)
from lakit.codec.config import Stream
from lakit.codec.config_json import config_document
from lakit.codec.keys import keys_of, write_object
from lakit.codec.schemas.nodes import USUAL_KEYS, Node, children_of
from lakit.codec.settings import RunOptions
from lakit.codec.snapshot.layers import walk_layers
from lakit.conformance.recording.script import Script

_MODIFIERS = "ActionModifiers"
_STOCK_TYPES = frozenset[str]().union(*(release.schema_types for release in RELEASES.values()))


def losses(script: Script, release: Release, transport: Transport) -> list[str]:
    """What this release and transport cannot carry, by name. A version is made anew, so it is no loss."""
    found = list(_buffer_losses(script, release, transport))
    if script.config.method not in release.methods:
        return [f"the method {script.config.method}"]
    if release is not script.config.release:
        found += [*_schema_losses(script.config, release), *_setting_losses(script.config, release)]
        for snapshot in script.snapshots:
            kinds = (
                layer.kind for _, layer in walk_layers(parse_snapshot(snapshot, script.recording.limits))
            )
            found += [f"the {kind.name} layer" for kind in kinds if kind > release.highest_layer_kind]
    return list(dict.fromkeys(found))


def translate_config(config: Config, release: Release) -> Config:
    if release is config.release:
        return config
    buffers = list(config.replay_buffers)
    if _MODIFIERS in release.config.absent_keys:
        buffers = [replace(buffer, action_modifiers=()) for buffer in buffers]
    elif _MODIFIERS in config.release.config.absent_keys and config.method is Method.PPO:
        schema_id, width = buffers[0].actions[0].schema_id, config.action_schema.modifier_size
        stream = Stream(id=0, name=_MODIFIERS, schema_id=schema_id, width=width)
        buffers[0] = replace(buffers[0], action_modifiers=(stream,))
    return replace(config, release=release, replay_buffers=tuple(buffers))


def translate_experience(experience: Experience, config: Config) -> Experience:
    """`config` is the translated one. Modifiers of zeros mean none."""
    streams = config.replay_buffers[experience.buffer_id].action_modifiers
    if len(streams) == len(experience.action_modifiers):
        return experience
    zeros = tuple(np.zeros((experience.step_count, stream.width), np.float32) for stream in streams)
    return replace(experience, action_modifiers=zeros)


def restore_keys(document: dict[str, Any], recorded: Config, release: Release) -> None:
    """Give a config object that lakit has written the recorded keys that lakit does not know."""
    unknown = _missing(recorded.document, config_document(recorded))
    key = recorded.release.config.trainer_key
    trainer = unknown.pop(key, {}) if key else {k: unknown.pop(k) for k in list(unknown) if "Settings" in k}
    if release is not recorded.release:  # it has its own place for these
        for node in (unknown, trainer, *(value for value in trainer.values() if isinstance(value, dict))):
            for name in keys_of(RunOptions):
                node.pop(name, None)
    if "Networks" in document:
        _add(document, unknown)
    if "TrainerMethod" in (target := document.get(release.config.trainer_key or "", document)):
        _add(target, trainer)


def _missing(theirs: Mapping[Any, Any], ours: Mapping[Any, Any]) -> dict[Any, Any]:
    """The part of `theirs` that `ours` lacks. Inside a list, the keys are indices."""
    found = {}
    for key, value in theirs.items():
        if key not in ours:
            found[key] = value
        elif inner := _missing(_members(value), _members(ours[key])):
            found[key] = inner
    return found


def _add(node: Any, additions: Mapping[Any, Any]) -> None:
    members = _members(node)
    for key, value in additions.items():
        if key in members:
            _add(members[key], _members(value))
        elif isinstance(node, dict) and not any(isinstance(inner, int) for inner in _keys(value)):
            node[key] = value


def _keys(node: Any) -> list[Any]:
    return list(node) if isinstance(node, dict) else []


def _members(node: Any) -> Mapping[Any, Any]:
    return node if isinstance(node, dict) else dict(enumerate(node)) if isinstance(node, list) else {}


def _buffer_losses(script: Script, release: Release, transport: Transport) -> Iterator[str]:
    carried = {
        name
        for name, field in release.layout(Experience).fields.items()
        if transport is Transport.SOCKET
        or (isinstance(field, Scalar) and field.control is not None)
        or (isinstance(field, Tensor) and field.region)
    }
    layout = script.config.release.layout(Experience)
    dropped = [name for name in layout.fields if name not in carried and name != "version"]
    for number, turn in enumerate(script.turns(with_answers=False) if dropped else (), 1):
        values = layout.unpack(turn.experience)
        for name in list(dropped):
            if any(map(np.any, values[name] if isinstance(values[name], tuple) else [values[name]])):
                dropped.remove(name)
                yield f"the {name.replace('_', ' ')} (first in buffer {number})"


def _schema_losses(config: Config, release: Release) -> Iterator[str]:
    lacking = {"Observations": _STOCK_TYPES - release.schema_types, "Actions": release.absent_action_types}
    for side, entries in (("Observations", config.observation_schemas), ("Actions", config.action_schemas)):
        pending: list[Node] = [entry.schema for entry in entries]
        while pending:
            node = pending.pop()
            pending += [child for _, child in children_of(node)]
            if node.type_name in lacking[side]:
                yield f"the {node.type_name} node of the {side.lower()}"
            place = (side, node.type_name)
            for key in config.release.extra_node_keys.get(place, {}):
                if node.extra.get(key, USUAL_KEYS.get(key)) != USUAL_KEYS.get(
                    key
                ) and key not in release.extra_node_keys.get(place, {}):
                    yield f"the key {key} of a {node.type_name} node"


def _setting_losses(config: Config, release: Release) -> Iterator[str]:
    for record in (config.settings, config.options):
        defaults = write_object(type(record)())
        for name, value in write_object(record).items():
            usual = defaults[name], config.release.config.cloning_defaults.get(name, defaults[name])
            if name in release.config.absent_keys and value not in usual:
                yield f"the setting {name}"
