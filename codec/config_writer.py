"""A `Config` as the JSON that its release writes."""

import codecs
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lakit.codec.config import Config, SchemaEntry
from lakit.codec.config_reader import REGIONS_KEY, Document
from lakit.codec.keys import write_object
from lakit.codec.schemas import schema_to_json
from lakit.codec.settings import EMBED_KEY, MEMORY_KEY, MODELS, SETTINGS, PolicySettings
from lakit.codec.words import Method


def build_config(config: Config, newline: str = "\n") -> bytes:
    """The JSON of the socket's config message."""
    return format_document(config_document(config), newline).encode(errors="surrogatepass")


def config_document(config: Config) -> Document:
    """The object that the socket's config message holds."""
    key, trainer = config.release.config.trainer_key, _trainer_config(config)
    return {**config.release.config.constants, **_data_config(config), **({key: trainer} if key else trainer)}


def config_file_documents(config: Config, regions: Document, temp_directory: str) -> dict[str, Document]:
    """The object in each shared-memory config file, under the keys of `release.config.files`."""
    shape = config.release.config
    trainer = {
        **_trainer_config(config),
        shape.directory_key: temp_directory,
        **shape.shared_memory_constants,
    }
    if "whole" in shape.files:
        whole = {**shape.constants, **_data_config(config), **trainer}
        return {"whole": {**whole, REGIONS_KEY: {"ProcessNum": 1, **regions}}}
    return {"data": {**shape.constants, **_data_config(config)}, "trainer": trainer, "regions": regions}


def export_documents(config: Config, temp_directory: str) -> dict[str, Document]:
    """The object in each JSON file of an export, under the keys of `release.config.export_files`."""
    shape, data = config.release.config, _data_config(config)
    documents = {"trainer": {**_trainer_config(config), shape.directory_key: temp_directory}, "data": data}
    if "model" in shape.export_files:
        documents["model"] = {key: data.pop(key) for key in ("Networks", *_model_settings(config))}
    return documents


def build_config_file(document: Mapping[str, Any], newline: str = "\n") -> bytes:
    """A file as the engine saves it: ASCII if that will do, otherwise UTF-16 with a byte-order mark."""
    text = format_document(document, newline)
    return (
        text.encode() if text.isascii() else codecs.BOM_UTF16_LE + text.encode("utf-16-le", "surrogatepass")
    )


def format_document(node: object, newline: str = "\n") -> str:
    """Tabs, unescaped non-ASCII, and every number as %.17g, like the engine's writer."""
    inner = newline + "\t"
    if isinstance(node, Mapping) and node:
        members = (f"{format_document(k)}: {format_document(v, inner)}" for k, v in node.items())
        return "{" + inner + f",{inner}".join(members) + newline + "}"
    if isinstance(node, list) and node:
        return "[" + inner + f",{inner}".join(format_document(v, inner) for v in node) + newline + "]"
    # A key that is passed through unread can hold 1e999, and %g spells that in a way that nothing reads.
    if isinstance(node, float) and math.isfinite(node):
        return f"{node:.17g}"
    return json.dumps(node, ensure_ascii=False)


def _data_config(config: Config) -> Document:
    """With the model config behind it, where there is one. That then has the networks."""
    absent = config.absent_keys

    def schemas(side: str, entries: Sequence[SchemaEntry[Any]]) -> list[Document]:
        sizes = "ModifierSize" not in absent
        later = {
            name
            for (owner, _), keys in config.release.extra_node_keys.items()
            if owner == side
            for name in keys
        }
        return [
            {
                "Id": e.id,
                "Name": e.name,
                "Schema": schema_to_json(e.schema, modifier_sizes=sizes, later=later),
            }
            for e in entries
        ]

    networks = {"Networks": [write_object(network, absent) for network in config.networks]}
    data = {
        "ReplayBuffers": [write_object(buffer, absent) for buffer in config.replay_buffers],
        "Schemas": {
            "Observations": schemas("Observations", config.observation_schemas),
            "Actions": schemas("Actions", config.action_schemas),
        },
    }
    model = _model_settings(config)
    return {**data, **networks, **model} if model else {**networks, **data}


def _model_settings(config: Config) -> Document:
    model = config.model
    if config.method is Method.CLONING and config.memory_state_num is not None:  # from another release
        memory = config.memory_state_num
        usual = PolicySettings(memory_cell=config.release.usual_cell(memory).value)
        model = replace(model if isinstance(model, PolicySettings) else usual, memory_state_size=memory)
    if model is None or (key := MODELS[config.method][0]) in config.absent_keys:
        return {}
    return {key: write_object(model)}


def _trainer_config(config: Config) -> Document:
    absent = config.absent_keys
    settings, options = write_object(config.settings, absent), write_object(config.options, absent)
    trainer: Document = {
        "TrainerMethod": config.method.value,
        "TimeStamp": config.timestamp,
        SETTINGS[config.method][0]: settings,
    }
    if EMBED_KEY in options:
        trainer[EMBED_KEY] = options.pop(EMBED_KEY)
    (settings if config.release.config.options_in_settings else trainer).update(options)
    memory = config.memory_size if isinstance(config.model, PolicySettings) else config.memory_state_num
    if memory is not None and MEMORY_KEY not in absent:
        trainer[MEMORY_KEY] = memory
    return trainer
