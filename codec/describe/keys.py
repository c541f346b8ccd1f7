"""The config's keys and schema nodes, as data.

The config writer alone knows where a release puts a key. So this has it write every document for every
method, and notes what comes out. The dataclasses add each key's type, default and bounds.

A top-level key of the result keeps its name from release to release, and `places` gives its paths in each
document. The keys inside it are under `keys`, and move with it.
"""

import typing
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, replace
from typing import Any

from lakit.codec.config import NetworkEntry, ReplayBufferEntry, standard_config
from lakit.codec.config_json import REGIONS_KEY, Document, config_document, config_file_documents
from lakit.codec.keys import Key, keys_of
from lakit.codec.regions import plan_regions, regions_document
from lakit.codec.releases import ConfigShape, Release
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import ACTIVATIONS, Node, Normalization, json_key
from lakit.codec.settings import MODELS, SETTINGS, RunOptions
from lakit.codec.words import ROLES, Method

SOCKET_DOCUMENT = "socket"
"""The config message, among the documents. The others are the keys of `ConfigShape.files`."""

_JSON_TYPES: Mapping[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    dict: "object",
    list: "array",
    type(None): "null",
}
_NODE_CHOICES: Mapping[str, dict[str, Any]] = {
    "Normalization": {"choices": tuple(Normalization)},
    "ActivationFunction": {"choices": ACTIVATIONS},
}
_RECORDS: Mapping[str, type] = {
    "Networks": NetworkEntry,
    "ReplayBuffers": ReplayBufferEntry,
    **dict(SETTINGS.values()),
    **dict(MODELS.values()),
}


def describe_keys(release: Release) -> dict[str, Any]:
    values: dict[str, list[Any]] = defaultdict(list)
    methods: dict[str, set[Method]] = defaultdict(set)
    places: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for method in release.methods:
        for document, node in _documents(release, method).items():
            for name, path, value in _top_keys(release.config, document, node):
                values[name].append(value)
                methods[name].add(method)
                if path not in places[name][document]:
                    places[name][document].append(path)
    constants = {**release.config.constants, **release.config.shared_memory_constants}
    keys: dict[str, Any] = {}
    for name, samples in values.items():
        key = _key(name, samples, keys_of(RunOptions).get(name), _RECORDS.get(name))
        if len(methods[name]) == 1:
            key["method"] = methods[name].pop()
        elif len(methods[name]) < len(release.methods):
            key["methods"] = sorted(methods[name])
        if name in constants:
            key["default"] = constants[name]
        if samples[0] in list(Method):
            key["choices"] = list(release.methods)
        inner = {"keys": key.pop("keys")} if "keys" in key else {}
        keys[name] = key | {"places": places[name]} | inner
    for name, default in release.config.cloning_defaults.items():
        keys[SETTINGS[Method.CLONING][0]]["keys"].get(name, {})["default"] = default
    return keys


def describe_nodes(release: Release) -> dict[str, Any]:
    """For each list of `Schemas`: the keys that all its nodes have, and the further keys of each `Type`."""

    def family(name: str, base: type[Node], types: Mapping[str, type[Node] | None]) -> dict[str, Any]:
        sizes = [key for key in map(json_key, base.SIZES) if key not in release.config.absent_keys]
        return {
            "common": {key: {"type": "integer"} for key in sizes},
            "types": {
                type_name: (_node_keys(kind) if kind else {})
                | {
                    key: {"type": _JSON_TYPES[hint], "optional": True} | _NODE_CHOICES.get(key, {})
                    for key, hint in release.extra_node_keys.get((name, type_name), {}).items()
                }
                for type_name, kind in types.items()
            },
        }

    seen = {name: observations.TYPES.get(name) for name in sorted(release.schema_types)}
    done = {
        name: kind for name, kind in sorted(actions.TYPES.items()) if name not in release.absent_action_types
    }
    return {
        "Observations": family("Observations", observations.ObservationSchema, seen),
        "Actions": family("Actions", actions.ActionSchema, done),
    }


def _node_keys(kind: type[Node]) -> dict[str, Any]:
    hints, keys = typing.get_type_hints(kind), {}
    for name in kind.wire_fields():
        hint, origin = hints[name], typing.get_origin(hints[name])
        if origin is Mapping:
            type_name = "named nodes"
        elif origin is Sequence:
            type_name = "strings"
        elif origin is None and issubclass(hint, Node):
            type_name = "node"
        else:
            type_name = " or ".join(_JSON_TYPES[option] for option in typing.get_args(hint) or (hint,))
        keys[json_key(name)] = {"type": type_name}
    return keys


def _documents(release: Release, method: Method) -> dict[str, Document]:
    sizes = [1] * len(ROLES[method])
    config = standard_config(
        observations.Continuous(1),
        actions.Continuous(1),
        sizes,
        memory_size=1,
        method=method,
        release=release,
    )
    regions = regions_document(config, plan_regions(config, lambda: "name"))
    return {SOCKET_DOCUMENT: config_document(config), **config_file_documents(config, regions, "")}


def _top_keys(shape: ConfigShape, document: str, node: Document) -> Iterator[tuple[str, str, Any]]:
    """The lasting name, the path and the value of each key that a release can move about."""
    options = keys_of(RunOptions)
    for key, value in node.items():
        if document == "regions":
            yield f"{REGIONS_KEY}.{key}", key, value
        elif key in (REGIONS_KEY, shape.trainer_key):
            inside = _top_keys(
                replace(shape, trainer_key=None), "regions" if key == REGIONS_KEY else "", value
            )
            yield from ((name, f"{key}.{path}", inner) for name, path, inner in inside)
        elif key in dict(SETTINGS.values()):
            yield key, key, {name: inner for name, inner in value.items() if name not in options}
            yield from ((name, f"{key}.{name}", inner) for name, inner in value.items() if name in options)
        else:
            yield (ConfigShape.directory_key if key == shape.directory_key else key), key, value


def _key(name: str, samples: list[Any], declared: Key | None, record: type | None = None) -> dict[str, Any]:
    """One key, given every value that was written for it."""
    key: dict[str, Any] = {"type": _JSON_TYPES.get(type(samples[0]), "object")}
    if declared:
        record = declared.type if declared.is_list else None
        bounds = {"least": declared.least, "most": declared.most, "choices": declared.choices or None}
        if declared.default is not MISSING:
            key["default"] = declared.default
        key |= {word: bound for word, bound in bounds.items() if bound is not None}
    if key["type"] == "array":
        samples = [entry for sample in samples for entry in sample]
        if not samples:
            return key
        key["items"] = _JSON_TYPES.get(type(samples[0]), "object")
    if name == "Schema":
        return {"type": "node"}
    objects = [sample for sample in samples if isinstance(sample, dict)]
    if objects:
        known = keys_of(record) if record else {}
        key["keys"] = {
            inner: _key(inner, [o[inner] for o in objects if inner in o], known.get(inner))
            | ({} if all(inner in o for o in objects) else {"optional": True})
            for inner in dict.fromkeys(inner for o in objects for inner in o)
        }
    return key
