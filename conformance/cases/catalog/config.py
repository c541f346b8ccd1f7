"""The config: its text, its names, its settings, its schemas and its networks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lakit.codec import ActionSchema, ObservationSchema, build_snapshot, parse_snapshot
from lakit.codec.config import Stream
from lakit.codec.keys import MEMORY_KEY
from lakit.codec.schemas import actions as act
from lakit.codec.schemas import observations as obs
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.snapshot.layers import compress_weights
from lakit.codec.words import MemoryCell
from lakit.conformance.cases.case import (
    CLONING,
    FLOW,
    PPO,
    SHARED_MEMORY,
    Catalog,
    Schemas,
    Script,
    Setup,
    Turn,
    flat,
    ordinary_conversation,
)
from lakit.conformance.judge.findings import breach
from lakit.conformance.probe.base import Probe
from lakit.engine.game import Game
from lakit.engine.networks.building import declaring

catalog = Catalog()


def named(*names: str) -> Callable[[Game], Game]:
    """An `adjust` that gives the networks these names."""

    def rename(game: Game) -> Game:
        networks = tuple(replace(n, name=name) for n, name in zip(game.config.networks, names, strict=False))
        return replace(game, config=replace(game.config, networks=networks))

    return rename


def _odd_names() -> Schemas:
    senses = {"Größe": obs.Continuous(2), "速度 🚀": obs.Continuous(3), 'a "b" \\ {c}': obs.Continuous(1)}
    # Names that are also keys of the config, and not in alphabetical order.
    moves = {"Type": act.Continuous(1), "Élan": act.DiscreteExclusive(2), "MaxByteNum": act.Continuous(2)}
    moves |= {name: act.Null() for name in ("Seed", "IterationNum", "TrainerMethod", "Ends in \\")}
    return Schemas(obs.And(senses), act.And(moves))


catalog.ordinary(
    "config.non-ascii",
    "CONFIG-TEXT",
    "names outside ASCII (UTF-8 on a socket, UTF-16 in a file), with escapes, and like the config's own keys",
    Setup(_odd_names(), adjust=named("Política", "Критик", "符号器", "Décodeur 🎮")),
)


ONE_ACCENT = named("Política", "Critic", "Encoder", "Decoder")
WIDE_TEXT = Script(ordinary_conversation, Setup(adjust=ONE_ACCENT)).case(
    "config.utf-16", "CONFIG-TEXT", "one accent, and nothing else that is odd", transports=SHARED_MEMORY
)
"""A control for cases whose accents make the config file UTF-16. It is not in the catalog."""


catalog.ordinary("config.crlf", "CONFIG-TEXT", "a config with Windows line ends", Setup(newline="\r\n"))


def _many_names() -> Schemas:
    senses = {f"Sensor{i:04}_{'Long' * 150}": obs.Null() for i in range(1500)}
    return Schemas(obs.And({"Senses": obs.Continuous(1), **senses}), act.And({"Move": act.Continuous(1)}))


catalog.ordinary(
    "config.large",
    "CONFIG-SIZE",
    "a config of over a megabyte, with names of hundreds of characters, for one observation and one action",
    Setup(_many_names(), memory=2, adjust=named(*(f"{'Long' * 70}_{i}" for i in range(4)))),
)


def _add_unknown_keys(node: Any) -> None:
    if isinstance(node, list):
        for item in node:
            _add_unknown_keys(item)
    elif isinstance(node, dict):
        for key, value in node.items():
            # The keys of Elements are the children's names, so a new key there would be a new child.
            _add_unknown_keys(list(value.values()) if key == "Elements" else value)
        node["FromALaterRelease"] = {"Enabled": True, "Levels": [1, 0.5], "Note": "ignore this"}


catalog.ordinary(
    "config.unknown-keys",
    "CONFIG-UNKNOWN",
    "an unknown key in every object",
    Setup(edit=_add_unknown_keys),
    optional_input=True,
)

catalog.ordinary(
    "config.repeated-names",
    "CONFIG-IDS",
    "networks whose names repeat and suggest other roles, and two of which are the same size",
    Setup(flat(4, 2, 0), memory=8, adjust=named("Decoder", "Network", "Network", "Decoder")),
)


def _flattened(game: Game) -> Game:
    return replace(game, config=replace(game.config, flat=True))


@catalog.case(
    "config.flat",
    "CONFIG-FLAT",
    "settings with no PPOSettings around them, whose IterationNum ends the run after one gather",
    Setup(ppo={"IterationNum": 2, "IterationsPerGather": 2}, adjust=_flattened),
    methods=PPO,
    turn=Turn.ALONE,
    optional_input=True,
)
def flat_config(probe: Probe) -> None:
    while not (probe.seen.ending.completes or "END-ITERATIONS" in probe.judge.findings):
        probe.send_experience(probe.buffer())
        probe.await_answer()
    if ignored := probe.judge.findings.pop("END-ITERATIONS", None):
        probe.judge.record(breach("CONFIG-FLAT", "Complete, as the flat config asks", ignored.got))
    else:
        probe.confirmed.add("CONFIG-FLAT")


_UNUSUAL = {
    "Device": "GPU",
    "SaveSnapshots": True,
    "Seed": 0,
    "LearningRateDecay": 0.5,
    "ActionEntropyWeight": 0.01,
}
_UNUSUAL_CLONING = {
    **_UNUSUAL,
    "BatchSize": 1,
    "Window": 1,
    "LearningRateDecayStepSize": 1,
    "ObservationNoiseScale": 0.5,
    "RunEvaluation": True,
    "EvaluationFrequency": 1,
    "EmbedNormalizationsInWeights": True,
}
_UNUSUAL_PPO = {
    **_UNUSUAL,
    "IterationsPerSnapshot": 0,
    "IterationsPerGather": 1,
    "PolicyWindow": 1,
    "PolicyBatchSize": 1,
    "CriticBatchSize": 1,
    "EpsilonClip": 1,
    "AdvantageMin": -10,
    "AdvantageNormalization": False,
    "UseGradNormMaxClipping": True,
    "DiscountFactor": 1,
    "GaeLambda": 0,
}

catalog.ordinary(
    "config.unusual-settings",
    "CONFIG-SETTINGS",
    "settings at the ends of their ranges, snapshots on, and the device GPU",
    Setup(ppo=_UNUSUAL_PPO, cloning=_UNUSUAL_CLONING),
)


_HIGHEST = {"SaveSnapshots": True, "Seed": 2**31 - 1, "WeightDecay": 0, "IterationsPerSnapshot": 1}
_HIGHEST_PPO = {
    **_HIGHEST,
    "DiscountFactor": 1,
    "GaeLambda": 1,
    "AdvantageMax": float(np.finfo(np.float32).max),
    "CriticWarmupIterations": 0,
    "IterationNum": 2**31 - 1,
    "PolicyWindow": 32,
}

catalog.ordinary(
    "config.opposite-settings",
    "CONFIG-SETTINGS",
    "settings at the other ends: no discounting, the largest numbers, and a snapshot after each update",
    Setup(ppo=_HIGHEST_PPO, cloning={**_HIGHEST, "Window": 32}),
)


@catalog.case(
    "config.trims",
    "CONFIG-SETTINGS",
    "trims that remove some episodes whole, and then all of them",
    Setup(ppo={"TrimEpisodeStartStepNum": 2, "TrimEpisodeEndStepNum": 3}),
    methods=PPO,
)
def trims(probe: Probe) -> None:
    for lengths in ((12, 5, 1, 20, 6), (5, 1, 4, 2), (15, 15)):
        probe.exchange(probe.buffer(lengths))


def _more_streams(game: Game) -> Game:
    def more(streams: tuple[Stream, ...], *widths: int) -> tuple[Stream, ...]:
        """Adds streams of these widths, or else one as wide as the first, whose schema it shares."""
        if not streams:
            return ()
        added = enumerate(widths or [streams[0].width], 1)
        return (*streams, *(replace(streams[0], id=i, name=f"Extra{i}", width=width) for i, width in added))

    buffer = game.config.replay_buffers[0]
    buffer = replace(
        buffer,
        observations=more(buffer.observations),
        actions=more(buffer.actions),
        action_modifiers=more(buffer.action_modifiers),
        memory_states=more(buffer.memory_states, 0, 5),
        rewards=more(buffer.rewards, 1, 0),
    )
    return replace(game, config=replace(game.config, replay_buffers=(buffer,)))


catalog.ordinary(
    "config.streams",
    "CONFIG-STREAMS",
    "several streams in each list, some of them 0 wide",
    Setup(adjust=_more_streams),
    optional_input=True,
)

catalog.ordinary(
    "config.no-observations",
    "CONFIG-STREAMS",
    "an Observations stream that is 0 wide",
    Setup(Schemas(obs.Null(), act.DiscreteExclusive(2))),
    optional_input=True,
)


def attention(size: int, heads: int, value_size: int) -> dict[str, Any]:
    """The arguments of a Set or an OrInclusive observation."""
    return {"attention_encoding_size": size, "attention_head_num": heads, "value_encoding_size": value_size}


def _nested(depth: int) -> ObservationSchema:
    return obs.And({"Inner": _nested(depth - 1)}) if depth else obs.Continuous(1)


def _every_type() -> Schemas:
    sizes = attention(4, 2, 4)
    optional = obs.OrExclusive({"Null": obs.Null(), "Valid": obs.Continuous(3)}, encoding_size=6)
    senses: dict[str, ObservationSchema] = {
        "Target": optional,
        "Enemies": obs.Set(3, obs.And({"Position": obs.Continuous(2), "Weapon": optional}), **sizes),
        "Heard": obs.OrInclusive({"Steps": obs.Continuous(2), "Shots": obs.Continuous(1)}, **sizes),
        "Rays": obs.Encoding(obs.Array(3, obs.Continuous(2)), encoding_size=5, activation="GELU"),
        "Nested": _nested(20),
        "Stance": obs.DiscreteExclusive(3),
        "Flags": obs.DiscreteInclusive(2),
        "Mood": obs.NamedDiscreteExclusive(["Calm", "Angry"]),
        "State": obs.NamedDiscreteInclusive(["Wet", "Cold"]),
    }
    hands = act.OrInclusive(
        {"Left": act.Continuous(1), "Right": act.DiscreteInclusive(2), "Wave": act.Null()}
    )
    moves: dict[str, ActionSchema] = {
        "Do": act.OrExclusive({"Aim": act.Continuous(2), "Hands": hands, "Wait": act.Null()}),
        "Legs": act.Encoding(act.Array(2, act.DiscreteExclusive(3)), encoding_size=5, activation="TanH"),
        "Gear": act.NamedDiscreteExclusive(["Low", "High"]),
        "Lights": act.NamedDiscreteInclusive(["Front", "Rear"]),
    }
    return Schemas(obs.And(senses), act.And(moves))


def _edges() -> Schemas:
    unequal = attention(2, 3, 5)
    senses = {
        "Empty": obs.And({}),
        "None": obs.Array(0, obs.Continuous(2)),
        "Seen": obs.OrInclusive({"Near": obs.Continuous(2), "Far": obs.Null()}, **unequal),
        "Squads": obs.Set(1, obs.Array(2, obs.Continuous(1)), **unequal),
    }
    moves = {
        "Nothing": act.And({"Idle": act.Null()}),
        "Only": act.DiscreteExclusive(1),
        "Which": act.OrExclusive({"A": act.Null(), "B": act.Null()}),
    }
    return Schemas(obs.And(senses), act.And(moves))


def _convolutions() -> Schemas:
    """The containers around each convolution keep clear of the engine's hazards."""
    senses: dict[str, ObservationSchema] = {
        "Lidar": obs.Array(
            1, obs.Conv1d(6, 2, 3, 3, obs.And({"Rays": obs.Continuous(12)}), padding=1, padding_mode=1)
        ),
        "Depth": obs.Array(1, obs.Conv2d(4, 4, 1, 2, 2, obs.And({"Pixels": obs.Continuous(16)}), stride=2)),
        "Items": obs.Sparse(3),
        "Buffs": obs.NamedSparse(["Haste", "Shield"]),
    }
    return Schemas(obs.And(senses), act.Continuous(2))


catalog.ordinary(
    "schema.every-type",
    "CONFIG-SCHEMAS",
    "every type of node, masked and nested up to 20 deep, and every activation",
    Setup(_every_type(), networks={"activation": "ReLU", "hidden_layers": 2}),
)
catalog.ordinary(
    "schema.edges",
    "CONFIG-SCHEMAS",
    "empty structs and arrays, single choices and unequal attention sizes",
    Setup(_edges()),
)
catalog.ordinary(
    "schema.newer-layers",
    "CONFIG-NEWER",
    "convolutions in the encoder, a GRU in the policy, and in 5.8 sparse nodes",
    Setup(_convolutions(), memory=8, networks={"gru": True}),
)
catalog.ordinary(
    "schema.no-cell",
    "CONFIG-NEWER",
    "a policy that is one stack of layers, with no memory cell",
    Setup(memory=0, networks={"cell": MemoryCell.NONE, "hidden_layers": 2}),
    methods=PPO + CLONING,
)


def _with_memory_key(probe: Probe) -> None:
    def add(document: dict[str, Any]) -> None:
        if "TrainerMethod" in (trainer := document.get("TrainerSettings", document)):
            trainer[MEMORY_KEY] = probe.config.memory_size

    probe.edit = add
    ordinary_conversation(probe)


catalog.case(
    "cloning.memory-width",
    "CLONE-MEMORY",
    "a cloning config whose memory width is only in PolicySettings",
    Setup(memory=5),
    methods=PPO + CLONING,
    turn=Turn.ALONE,
    contrast=_with_memory_key,
)(ordinary_conversation)

catalog.ordinary(
    "flow.chunks",
    "FLOW-CHUNKS",
    "chunks of 6 actions with several leaves, and episodes that are shorter and longer than that",
    Setup(flow={"ActionChunkSize": 6, "NormalizeLatents": True}),
    methods=FLOW,
)


def _compress(layer: Layer) -> Layer:
    if layer.kind is LayerKind.Linear:
        return Layer(LayerKind.CompressedLinear, {**layer.fields, **compress_weights(layer["Weights"])})
    children = {
        child.name: [*map(_compress, layer[child.name])] if child.count else _compress(layer[child.name])
        for child in layer.schema.children
    }
    return Layer(layer.kind, {**layer.fields, **children})


def _compressed(game: Game) -> Game:
    networks = [replace(n, root=_compress(n.root)) for n in map(parse_snapshot, game.snapshots)]
    return Game(declaring(game.config, networks), tuple(map(build_snapshot, networks)))


catalog.ordinary(
    "config.compressed",
    "CONFIG-COMPRESSED",
    "CompressedLinear layers with odd numbers of weights, so that padding follows them",
    Setup(memory=2, networks={"hidden_size": 7}, adjust=_compressed),
    optional_input=True,
)
