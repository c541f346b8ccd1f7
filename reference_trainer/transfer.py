"""`--init-from`: trained weights, carried by element name into the networks of a game that has changed.

The encoder and the decoder mirror their schemas, so old and new are walked together. Each step gives the new
layer, and for each of its encoded values the old one's index, or -1. The Linear layer that reads those values
gets zero rows for the new ones, so that they start with no influence. No torch.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lakit.codec import Config, FitError, Method, Snapshot, build_snapshot
from lakit.codec.keys import SETTINGS
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.elements import leaves_of
from lakit.codec.schemas.nodes import ACTIVATIONS, Node, children_of, element_path
from lakit.codec.snapshot import Layer, LayerKind, replace_fields
from lakit.codec.snapshot.layers import compress_weights, expand_weights, structure_difference, walk_layers
from lakit.codec.text import printable
from lakit.codec.words import method_of
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.units import Scale

Sources = NDArray[np.intp]

_LINEAR = (LayerKind.Linear, LayerKind.CompressedLinear)
_UNLIKELY = 6.0
"""How far a new option's logit starts below the others', which makes it 400 times less likely."""


class _Part(NamedTuple):
    """An element of a schema, with the layer that encodes or decodes it."""

    path: str
    node: Node
    layer: Layer

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def is_struct(self) -> bool:
        return self.node.type_name == "And" and self.layer.kind is LayerKind.Concat

    def children(self, layers: Sequence[Layer]) -> list["_Part"]:
        children = enumerate(children_of(self.node))
        return [_Part(element_path(self.node, self.path, n), node, layers[i]) for i, (n, node) in children]

    def members(self) -> list["_Part"]:
        """The elements of a struct and of the structs in it."""
        if not self.is_struct:
            return [self]
        return [member for child in self.children(self.layer["Layers"]) for member in child.members()]

    def with_members(self, layers: Iterator[Layer]) -> Layer:
        """The layer, with these in place of those of `members`."""
        if not self.is_struct:
            return next(layers)
        return _with(self.layer, Layers=[c.with_members(layers) for c in self.children(self.layer["Layers"])])

    def fresh(self) -> tuple[Layer, Sources]:
        """The result for an element that gets nothing from the old networks."""
        return self.layer, np.full(self.node.encoded_size, -1)


@dataclass
class _Coder:
    """Carries the weights of an encoder or of a decoder, and notes which elements were kept."""

    kept: dict[str, tuple[str, Sources]] = field(default_factory=dict)
    """By a leaf's new path: its old path, and the old index of each of its values."""

    def carry(self, old: _Part, new: _Part) -> tuple[Layer, Sources]:
        """The new element's layer with the old weights that fit, and each encoded value's old index."""
        node, layer = new.node, new.layer
        if old.is_struct or new.is_struct:
            return self._struct(old, new)
        if type(node) is not type(old.node) or layer.kind is not old.layer.kind:
            return new.fresh()
        if layer.kind is LayerKind.Denormalize:
            return self._leaf(old, new)
        if layer.kind is LayerKind.Array:
            return self._array(old, new)
        if isinstance(node, actions.Union):
            return self._choice(old, new)
        if isinstance(node, observations.OrExclusive | observations.OrInclusive):
            return self._union(old, new) if _same_attention_sizes(old.layer, layer) else new.fresh()
        if layer.kind is LayerKind.AggregateSet and _same_attention_sizes(old.layer, layer):
            child, sources = self.carry(*(p.children([p.layer["SubLayer"]])[0] for p in (old, new)))
            names = ("QueryLayer", "KeyLayer", "ValueLayer")
            heads = {name: _adapted(old.layer[name], layer[name], sources) for name in names}
            return _with(layer, SubLayer=child, **heads), np.arange(node.encoded_size)
        if node.type_name == "Encoding" and layer.kind is LayerKind.Sequence:
            return self._encoding(old, new) if node.encoded_size == old.node.encoded_size else new.fresh()
        if node == old.node and not structure_difference(Snapshot.of(old.layer), Snapshot.of(layer)):
            for leaf in leaves_of(node):  # any other layer, such as a convolution, is kept whole
                was, path = (".".join(filter(None, [part.path, leaf.path])) for part in (old, new))
                self.kept[path] = was, np.arange(leaf.columns.shape[1])
            return old.layer, np.arange(node.encoded_size)
        return new.fresh()

    def _struct(self, old: _Part, new: _Part) -> tuple[Layer, Sources]:
        """Structs have no weights, so an element that moved to another struct is found by a unique name."""
        olds, news = old.members(), new.members()
        by_path = {part.path.removeprefix(old.path): i for i, part in enumerate(olds)}
        found = [by_path.pop(part.path.removeprefix(new.path), -1) for part in news]
        gone = Counter(olds[i].name for i in by_path.values())
        come = Counter(part.name for part, i in zip(news, found, strict=True) if i < 0)
        moved = {olds[i].name: i for i in by_path.values() if gone[olds[i].name] == come[olds[i].name] == 1}
        found = [moved.get(part.name, -1) if i < 0 else i for part, i in zip(news, found, strict=True)]
        layers, sources = self._side_by_side(olds, news, found)
        return new.with_members(iter(layers)), sources

    def _side_by_side(
        self, olds: Sequence[_Part], news: Sequence[_Part], found: Iterable[int]
    ) -> tuple[list[Layer], Sources]:
        """Elements whose encoded values follow each other. `found` has each new one's old index, or -1."""
        offsets = np.cumsum([0, *(part.node.encoded_size for part in olds)])
        layers, sources = [], []
        for part, index in zip(news, found, strict=True):
            layer, own = self.carry(olds[index], part) if index >= 0 else part.fresh()
            layers.append(layer)
            sources.append(_shifted(own, offsets[index]))
        return layers, _joined(sources)

    def _array(self, old: _Part, new: _Part) -> tuple[Layer, Sources]:
        old_item, new_item = (part.children([part.layer["SubLayer"]])[0] for part in (old, new))
        child, sources = self.carry(old_item, new_item)
        size, count, nothing = old_item.node.encoded_size, old.layer["ElementNum"], np.full(len(sources), -1)
        copies = [
            _shifted(sources, i * size) if i < count else nothing for i in range(new.layer["ElementNum"])
        ]
        return _with(new.layer, SubLayer=child), _joined(copies)

    def _leaf(self, old: _Part, new: _Part) -> tuple[Layer, Sources]:
        sources = _options(old.node, new.node)
        if (sources >= 0).any():
            self.kept[new.path] = old.path, sources
        if isinstance(new.node, actions.Continuous):  # the means, and then the deviations
            sources = _joined([sources, _shifted(sources, old.node.vector_size)])
        layer = _affine(old.layer, new.layer, sources)
        if isinstance(new.node, actions.Choice) and (sources >= 0).any():
            floor = layer["Mean"][sources >= 0].min() if new.node.exclusive else 0
            layer = _with(layer, Mean=np.where(sources < 0, floor - _UNLIKELY, layer["Mean"]))
        return layer, sources

    def _choice(self, old: _Part, new: _Part) -> tuple[Layer, Sources]:
        """A union of actions: its children side by side, and then its own logits."""
        olds, news = (part.children(part.layer["Layers"]) for part in (old, new))
        layers, sources = self._side_by_side(olds, news, _options(old.node, new.node))
        logits, own = self._leaf(*(part._replace(layer=part.layer["Layers"][-1]) for part in (old, new)))
        own = _shifted(own, sum(part.node.encoded_size for part in olds))
        return _with(new.layer, Layers=[*layers, logits]), _joined([sources, own])

    def _union(self, old: _Part, new: _Part) -> tuple[Layer, Sources]:
        olds, news = (part.children(part.layer["SubLayers"]) for part in (old, new))
        lists = {child.name: list(new.layer[child.name]) for child in new.layer.schema.children}
        options = _options(old.node, new.node)
        for place, index in enumerate(options):
            if index >= 0:
                lists["SubLayers"][place], sources = self.carry(olds[index], news[place])
                for name in lists.keys() - {"SubLayers"}:
                    lists[name][place] = _adapted(old.layer[name][index], lists[name][place], sources)
        pooled = new.node.encoded_size - len(news)
        return _with(new.layer, **lists), _joined([np.arange(pooled), _shifted(options, pooled)])

    def _encoding(self, old: _Part, new: _Part) -> tuple[Layer, Sources]:
        """The child comes before a small network in an encoder, and after one in a decoder."""
        is_action = isinstance(new.node, actions.Encoding)
        place, layers = -1 if is_action else 0, list(new.layer["Layers"])
        layers[place], sources = self.carry(*(p.children([p.layer["Layers"][place]])[0] for p in (old, new)))
        ends = (None, sources) if is_action else (sources, None)
        layers[1] = _adapted(old.layer["Layers"][1], layers[1], *ends)
        return _with(new.layer, Layers=layers), np.arange(new.node.encoded_size)


def carry_over(source: Checkpoint, game: Checkpoint) -> tuple[Checkpoint, list[str]]:
    """The game's state with the source's weights, and sentences on what was kept. Raises FitError."""
    is_flow = game.config.method is Method.FLOW
    if (source.config.method is Method.FLOW) != is_flow:
        raise FitError(f"the networks of {source.config.method} are of no use to {game.config.method}")
    olds, networks = source.networks, game.networks
    coders, sources = {"encoder": _Coder(), "decoder": _Coder()}, {}
    notes: list[str] = []
    old_chunks, new_chunks = ((c.action_schema, c.chunk_size) for c in (source.config, game.config))
    if is_flow and old_chunks != new_chunks:
        raise FitError("flow matching can start from a run only if its actions and chunks are the same")
    roots = {"decoder": olds["decoder"].root} if is_flow else {}
    for role in ["encoder"] if is_flow else coders:
        old, new = _schema(source.config, role), _schema(game.config, role)
        try:
            roots[role], sources[role] = coders[role].carry(
                _Part("", old, olds[role].root), _Part("", new, networks[role].root)
            )
        except (KeyError, IndexError, ValueError):
            raise FitError(f"the {role} is not built as the engine builds one from its schema") from None
        notes += _describe("observations" if role == "encoder" else "actions", old, new, coders[role].kept)
    if not coders["encoder"].kept:
        raise FitError("none of the game's observations has the name and type of one in that run")
    for role in [role for role in networks if role not in coders]:
        try:
            if role not in olds:
                raise FitError("that run has none")
            outputs = sources["decoder"] if role == "policy" else None
            encoded = source.config.observation_schema.encoded_size
            roots[role] = _adapted(olds[role].root, networks[role].root, sources["encoder"], outputs, encoded)
        except FitError as error:
            if role != "critic":
                raise FitError(f"the game's {role} cannot take the weights of that run: {error}") from None
            notes.append(f"the critic starts anew: {error}")
    snapshots = tuple(
        build_snapshot(replace(n, root=roots.get(role, n.root))) for role, n in networks.items()
    )
    scales = {role: own for role, own in source.scales.items() if role in roots}
    for role in scales.keys() & sources.keys():
        scales[role] = dict(_scales(source, game.config, role, coders[role].kept))
    scales = {role: own for role, own in scales.items() if own}
    # A game that needed statistics will need them for what is new, too.
    normalize = game.normalize or (bool(scales) and game.config.method is Method.PPO)
    return replace(game, snapshots=snapshots, scales=scales, normalize=normalize), notes


def carry_over_snapshots(
    networks: Mapping[str, Snapshot], config: Config | None, game: Checkpoint
) -> tuple[Checkpoint, list[str]]:
    """Like `carry_over`, for networks that are not in a checkpoint. Raises FitError.

    Where no `config` names their elements, they must be built like the game's, whose order is assumed.
    """
    snapshots, ours = tuple(map(build_snapshot, networks.values())), game.networks
    differences = [
        f"the {role} takes {networks[role].input_size} values and gives {networks[role].output_size}, and "
        f"the game's takes {ours[role].input_size} and gives {ours[role].output_size} ({found})"
        for role in ("encoder", "decoder")
        if (found := structure_difference(networks[role], ours[role]))
    ]
    if config:
        try:
            return carry_over(Checkpoint(config, snapshots, limits=game.limits), game)
        except FitError:
            if differences:
                raise
    if differences:
        raise FitError(
            f"these networks are not built like the game's: {differences[0]}. With their config in the same "
            "folder, the weights are carried over by element name"
        )
    method = method_of(networks)
    assumed = game.config
    if method is not assumed.method:
        assumed = replace(assumed, settings=SETTINGS[method][1]())
    state, notes = carry_over(Checkpoint(assumed, snapshots, limits=game.limits), game)
    return state, ["the elements are taken to be the game's, in its order", *notes]


def _schema(config: Config, role: str) -> Node:
    return config.observation_schema if role == "encoder" else config.action_schema


def _scales(
    source: Checkpoint, config: Config, role: str, kept: Mapping[str, tuple[str, Sources]]
) -> Iterator[tuple[int, Scale]]:
    """The statistics of the leaves that were kept, by their new places. From here on they are fixed."""
    places = {leaf.path: index for index, leaf in enumerate(leaves_of(_schema(source.config, role)))}
    for index, leaf in enumerate(leaves_of(_schema(config, role))):
        if leaf.path in kept and (scale := source.scales[role].get(places[kept[leaf.path][0]])):
            sources = kept[leaf.path][1]
            mean, std = scale.mean[sources], scale.std[sources]
            yield index, Scale(np.where(sources < 0, 0, mean), np.where(sources < 0, 1, std))


def _describe(side: str, old: Node, new: Node, kept: Mapping[str, tuple[str, Sources]]) -> Iterator[str]:
    def named(path: str) -> str:
        return printable(path) or "the root"

    groups = {
        "kept": [
            named(path)
            + (f" (was {named(was)})" if was != path else "")
            + (f" ({(sources >= 0).sum()} of its {len(sources)} values)" if (sources < 0).any() else "")
            for path, (was, sources) in kept.items()
        ],
        "new": [named(leaf.path) for leaf in leaves_of(new) if leaf.path not in kept],
        "dropped": [named(x.path) for x in leaves_of(old) if x.path not in {was for was, _ in kept.values()}],
    }
    return (f"{word} {side}: {', '.join(names)}" for word, names in groups.items() if names)


def _adapted(
    old: Layer, new: Layer, inputs: Sources | None, outputs: Sources | None = None, width: int | None = None
) -> Layer:
    """A stack of layers with `old`'s weights, rearranged at its two ends.

    `inputs` point into the first `width` rows of the first Linear layer. Further rows, the memory's, follow.
    """
    olds, news = ([(p, x) for p, x in walk_layers(root) if x.schema.tensors] for root in (old, new))
    linear = [place for place, (_, layer) in enumerate(news) if layer.kind in _LINEAR]
    if [path for path, _ in olds] != [path for path, _ in news] or not linear:
        raise FitError("it has another number of hidden layers, or another memory cell")
    if _activations(old) != _activations(new):
        raise FitError("it has another activation function")
    changes = {}
    for place, ((path, was), (_, layer)) in enumerate(zip(olds, news, strict=True)):
        rows, columns = np.arange(was.input_size), np.arange(was.output_size)
        if place == linear[0] and inputs is not None:
            rows = _joined([inputs, rows[was.input_size if width is None else width :]])
        if place >= linear[-1] and outputs is not None:
            columns = outputs
        is_linear = layer.kind in _LINEAR and was.kind in _LINEAR
        if len(columns) != layer.output_size or (
            len(rows) != layer.input_size if is_linear else was.kind != layer.kind
        ):
            raise FitError(
                f"its hidden layers or its memory have other sizes: {layer!r} where there was {was!r}"
            )
        carried = _linear(was, layer, rows, columns) if is_linear else _affine(was, layer, columns)
        changes[path] = carried.fields
    return replace_fields(Snapshot.of(new), lambda path, _: changes.get(path, {})).root


def _activations(root: Layer) -> set[str]:
    return {layer.kind.name for _, layer in walk_layers(root)} & set(ACTIVATIONS)


def _linear(old: Layer, new: Layer, rows: Sources, columns: Sources) -> Layer:
    matrix = expand_weights(old) if old.kind is LayerKind.CompressedLinear else old["Weights"]
    matrix = np.pad(matrix, (0, 1))[np.ix_(rows, columns)]  # -1 finds the zeros of the padding
    weights = compress_weights(matrix) if new.kind is LayerKind.CompressedLinear else {"Weights": matrix}
    return _with(new, Biases=np.pad(old["Biases"], (0, 1))[columns], **weights)


def _affine(old: Layer, new: Layer, sources: Sources) -> Layer:
    """Carry the weights of a layer that has one for each value, such as Denormalize."""
    names = [tensor.name for tensor in new.schema.tensors if new[tensor.name].shape == sources.shape]
    return _with(new, **{n: np.where(sources < 0, new[n], np.pad(old[n], (0, 1))[sources]) for n in names})


def _options(old: Node, new: Node) -> Sources:
    """The old index of each option or value, matched by name if they have names, and else by place."""
    before, after = (
        getattr(node, "element_names", None) or getattr(node, "elements", None) or range(node.vector_size)
        for node in (old, new)
    )
    places = {name: place for place, name in enumerate(before)}
    return np.array([places.get(name, -1) for name in after], np.intp)


def _same_attention_sizes(old: Layer, new: Layer) -> bool:
    sizes = ("OutputEncodingSize", "AttentionEncodingSize", "AttentionHeadNum")
    return all(old.fields.get(name) == new.fields.get(name) for name in sizes)


def _with(layer: Layer, **fields: Any) -> Layer:
    return Layer(layer.kind, {**layer.fields, **fields})


def _shifted(sources: Sources, offset: int) -> Sources:
    return np.where(sources < 0, -1, sources + offset)


def _joined(parts: Sequence[Sources]) -> Sources:
    return np.concatenate([np.zeros(0, np.intp), *parts])
