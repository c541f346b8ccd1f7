"""Between a game's own units and the standardised values that a learner works on. No torch.

A `Scale` is the mean and deviation of some columns, measured once from a recording or followed through a run.
The statistics are folded into the Denormalize layer of each continuous leaf, and into the critic's last
layer, only when networks are sent or saved. Training the folded layer would not work: one step of Adam is
larger than its whole scale.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lakit.codec import Config, FitError, Method, Snapshot
from lakit.codec.schemas.elements import Leaf, leaves_of
from lakit.codec.schemas.nodes import Normalization
from lakit.codec.snapshot import Layer, LayerKind, replace_fields
from lakit.codec.snapshot.layers import compress_weights, expand_weights, walk_arrays, walk_layers
from lakit.codec.text import printable
from lakit.codec.wire import Floats

Doubles = NDArray[np.float64]

LINEAR = (LayerKind.Linear, LayerKind.CompressedLinear, LayerKind.LipschiztLinear)

_SMALLEST_STD, _SMALLEST_RELATIVE_STD = 1e-3, 1e-4
_SMALLEST_RUNNING_STD, _SMALLEST_RUNNING_RELATIVE_STD = 1e-8, 1e-6
"""The second is a share of the mean. The engine computes x / σ - μ / σ to only seven digits."""
_LARGEST_STANDARD_VALUE = 10
"""The engine cannot clip, so a column that is nearly always the same gets a wider deviation instead."""
_OUTLIER_STDS = 30
"""A value counts as no further out than this, so that a brief excursion does not flatten a column."""
_VALUES_AT_ONCE = 1 << 20


class Moments(NamedTuple):
    total: float
    """How many values each column had."""
    mean: Doubles
    variance: Doubles

    @classmethod
    def none(cls, width: int) -> "Moments":
        return cls(0, np.zeros(width), np.zeros(width))

    def merged(self, other: "Moments") -> "Moments":
        if not other.total:
            return self
        shift, share = other.mean - self.mean, other.total / (self.total + other.total)
        variance = (1 - share) * (self.variance + share * shift**2) + share * other.variance
        return Moments(self.total + other.total, self.mean + share * shift, variance)


class Scale(NamedTuple):
    mean: Doubles
    std: Doubles
    seen: Moments | None = None
    """What a running scale has seen so far. None: the scale is fixed."""


Scales = Mapping[str, Mapping[int, Scale]]
"""By role. The encoder and decoder have a scale for some leaves, by their index in `leaves_of(schema)`.

The critic has one for the returns, at index 0.
"""


def pieces_of(leaf: Leaf, rows: Floats) -> Iterator[Doubles]:
    """The leaf's values, where it is present. In pieces, since the rows may be a file of gigabytes."""
    size = max(_VALUES_AT_ONCE // max(leaf.columns.size + leaf.flags.size, 1), 1)
    for begin in range(0, len(rows), size):
        if len(values := leaf.values(rows[begin : begin + size])):
            yield values.astype(np.float64)


def measure(leaf: Leaf, rows: Floats, *, is_input: bool) -> Scale:
    """A fixed scale, as the leaf's Auto mode asks for."""
    parts = (Moments(len(values), values.mean(0), values.var(0)) for values in pieces_of(leaf, rows))
    total, mean, variance = reduce(Moments.merged, parts, Moments.none(leaf.columns.shape[1]))
    if not total:
        return Scale(mean, np.ones_like(mean))
    std = np.sqrt(variance)
    if leaf.node.normalization is Normalization.AutoShared:
        mean, std = np.full_like(mean, mean.mean()), np.full_like(std, np.sqrt((std**2).mean() + mean.var()))
    elif leaf.node.normalization is Normalization.AutoDimensionAverage:
        std = np.full_like(std, std.mean())
    if is_input:
        std = _widened(mean, std, _SMALLEST_RELATIVE_STD)
    return Scale(mean, np.maximum(std, _SMALLEST_STD))


def moments_of(pieces: Iterable[Doubles], seen: Moments) -> Moments:
    """The moments that these values add to a running scale, which has `seen` those before them."""
    reach = np.where(seen.variance > 0, _OUTLIER_STDS * running(seen).std, np.inf)
    found = Moments.none(len(reach))
    for piece in pieces:
        values = piece.clip(seen.mean - reach, seen.mean + reach)
        offsets = values - values[0]  # exactly 0 in a constant column, whatever the mean rounds to
        widest = abs(offsets - offsets.mean(0)).max(0)
        variance = np.maximum(offsets.var(0), (widest / _LARGEST_STANDARD_VALUE) ** 2)
        found = found.merged(Moments(len(values), values[0] + offsets.mean(0), variance))
    return found


def running(seen: Moments) -> Scale:
    """The scale that follows from these moments, and that goes on taking in more."""
    std = _widened(seen.mean, np.sqrt(seen.variance), _SMALLEST_RUNNING_RELATIVE_STD)
    return Scale(seen.mean, np.maximum(std, _SMALLEST_RUNNING_STD), seen)


def _widened(mean: Doubles, std: Doubles, least_relative: float) -> Doubles:
    """A column that has never moved may yet do so, and must not then swamp the rest."""
    return np.where(std > 0, np.maximum(std, least_relative * abs(mean)), np.maximum(abs(mean), 1))


@dataclass(frozen=True, eq=False)
class Units:
    """A run's scales, and the conversions that they define. Without scales, nothing is converted."""

    config: Config
    scales: Scales = field(default_factory=dict)
    leaves: dict[str, list[Leaf]] = field(init=False)

    def __post_init__(self) -> None:
        schemas = {"encoder": self.config.observation_schema, "decoder": self.config.action_schema}
        object.__setattr__(self, "leaves", {role: leaves_of(schema) for role, schema in schemas.items()})

    def measured(self, observations: Floats, actions: Floats) -> "Units":
        """Units with the statistics of a recording, for the leaves whose normalisation is Auto."""
        scales = {
            role: {
                index: measure(leaf, rows, is_input=role == "encoder")
                for index, leaf in enumerate(self.leaves[role])
                if leaf.node.normalization is not Normalization.Manual
            }
            for role, rows in (("encoder", observations), ("decoder", actions))
        }
        return Units(self.config, {role: own for role, own in scales.items() if own})

    def with_scales(self, role: str, scales: Mapping[int, Scale]) -> "Units":
        return Units(self.config, {**self.scales, role: scales})

    @property
    def returns(self) -> tuple[float, float]:
        """The mean and the deviation by which the critic's output is standardised."""
        if "critic" not in self.scales:
            return 0.0, 1.0
        mean, std, _ = self.scales["critic"][0]
        return float(mean[0]), float(std[0])

    def standardize(self, role: str, rows: Floats) -> Floats:
        """`rows` are observations if `role` is the encoder, and actions if it is the decoder."""
        if role not in self.scales:
            return rows
        scaled = [(self.leaves[role][index], scale) for index, scale in self.scales[role].items()]
        means = by_column(rows, [(leaf, scale.mean) for leaf, scale in scaled], 0)
        stds = by_column(rows, [(leaf, scale.std) for leaf, scale in scaled], 1)
        with np.errstate(over="ignore"):  # an infinity shows up in the loss, and is rolled back there
            return ((rows - means) / stds).astype(np.float32)

    def fold(self, networks: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
        """Turn networks that work on standardised values into ones that work in the game's units."""
        return {role: self._converted(role, network, fold=True) for role, network in networks.items()}

    def unfold(self, networks: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
        return {role: self._converted(role, network, fold=False) for role, network in networks.items()}

    def adopt(self, networks: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
        """The networks to start from in these units: new ones as they are, and trained ones unfolded."""
        return dict(networks) if self.are_new(networks) else self.unfold(networks)

    def are_new(self, networks: Mapping[str, Snapshot]) -> bool:
        """Whether the networks are as the engine makes them: untrained, and without statistics."""
        roles = [role for role in self.leaves if role in networks and role in self.scales]
        layers = [layer for role in roles for _, layer, _ in self.layers(role, networks[role])]
        return are_untrained(networks) and all(map(is_identity, layers))

    def _converted(self, role: str, network: Snapshot, *, fold: bool) -> Snapshot:
        if role not in self.scales:
            return network
        if role == "critic":
            shift, factor = self.returns
            return scaled_output(network, *((factor, shift) if fold else (1 / factor, -shift / factor)))
        changes = {}
        for path, layer, (mean, std, _) in self.layers(role, network):
            s, m = layer["Std"].astype(np.float64), layer["Mean"].astype(np.float64)
            if role == "encoder":  # the layer is applied to (x - μ) / σ
                s, m = (s / std, m - mean * s / std) if fold else (s * std, m + mean * s)
            else:  # its result is multiplied by σ, and μ is added
                if self.config.method is Method.FLOW:
                    mean, std = np.tile(mean, self.config.chunk_size), np.tile(std, self.config.chunk_size)
                else:  # the means are followed by the logarithms of the deviations
                    mean, std = np.r_[mean, np.log(std)], np.r_[std, np.ones_like(std)]
                s, m = (s * std, m * std + mean) if fold else (s / std, (m - mean) / std)
            with np.errstate(over="ignore"):  # an infinity is found in the snapshot, and never sent
                changes[path] = {"Std": s.astype(np.float32), "Mean": m.astype(np.float32)}
        return replace_fields(network, lambda path, _: changes.get(path, {}))

    def layers(self, role: str, network: Snapshot) -> Iterator[tuple[str, Layer, Scale]]:
        """The path, layer and scale of each scaled leaf. Raises FitError if the network lacks a layer."""
        layers = leaf_layers(network)
        outputs = self.config.chunk_size if self.config.method is Method.FLOW else 2
        copies = 1 if role == "encoder" else outputs
        for index, scale in self.scales[role].items():
            leaf, width = self.leaves[role][index], copies * len(scale.mean)
            if len(layers) != len(self.leaves[role]) or layers[index][1].input_size != width:
                raise FitError(
                    f"the {role} has no Denormalize layer for {printable(leaf.path) or 'its root'}, "
                    "so the statistics cannot be put into it"
                )
            yield *layers[index], scale


def leaf_layers(network: Snapshot) -> list[tuple[str, Layer]]:
    """The Denormalize layers. The engine builds an encoder or decoder with one for each leaf, in order."""
    return [(p, x) for p, x in walk_layers(network) if x.kind is LayerKind.Denormalize and x.input_size]


def are_untrained(networks: Mapping[str, Snapshot]) -> bool:
    """The engine starts every bias at 0, and any training moves them."""
    arrays = (pair for network in networks.values() for pair in walk_arrays(network))
    return not any(array.any() for path, array in arrays if path.endswith("Biases"))


def holds_statistics(encoder: Snapshot) -> bool:
    """Whether a leaf's layer scales or shifts by more than training alone makes it.

    In real games' trained encoders the factors lie between 0.3 and 3.5, and the shifts below 0.3.
    """
    return any(
        (abs(layer["Std"]) < 0.2).any() or (abs(layer["Std"]) > 10).any() or (abs(layer["Mean"]) > 2).any()
        for _, layer in leaf_layers(encoder)
    )


def is_identity(layer: Layer) -> bool:
    return bool((layer["Std"] == 1).all()) and not layer["Mean"].any()


def scaled_output(network: Snapshot, factor: float, shift: float) -> Snapshot:
    """The network with its output times `factor`, plus `shift`. Raises FitError unless it ends linearly."""
    path, last = "root", network.root
    while last.kind is LayerKind.Sequence and last["Layers"]:
        path, last = f"{path}.Layers[{len(last['Layers']) - 1}]", last["Layers"][-1]
    if last.kind not in LINEAR:
        raise FitError("the critic does not end in a linear layer, so the statistics cannot be put into it")
    compressed = last.kind is LayerKind.CompressedLinear
    with np.errstate(all="ignore"):  # an infinity is found in the snapshot, and never sent
        weights = (expand_weights(last) if compressed else last["Weights"]).astype(np.float64) * factor
        fields: dict[str, Any] = {"Weights": weights.astype(np.float32)}
        fields = dict(compress_weights(fields["Weights"])) if compressed else fields
        fields["Biases"] = (last["Biases"].astype(np.float64) * factor + shift).astype(np.float32)
    return replace_fields(network, lambda own, _: fields if own == path else {})


def by_column(rows: Floats, values: Iterable[tuple[Leaf, Doubles | float]], elsewhere: float) -> Doubles:
    """Each leaf's value wherever it is present, in a shape that broadcasts to that of `rows`."""
    values = list(values)
    varies = any(leaf.flags.size for leaf, _ in values)
    result = np.full((len(rows) if varies else 1, rows.shape[1]), elsewhere, np.float64)
    for leaf, value in values:
        if leaf.flags.size:  # the options of an exclusive union share their columns
            value = np.where(leaf.present(rows)[..., None], value, result[:, leaf.columns])
        result[:, leaf.columns] = value
    return result


def scales_to_json(scales: Scales) -> dict[str, Any]:
    """A scale is stored as its mean and deviation. A running one adds its variance and its count."""

    def rows(scale: Scale) -> list[Doubles]:
        mean, std, seen = scale
        return [mean, std, *((seen.variance, np.full_like(mean, seen.total)) if seen else ())]

    return {
        role: {str(index): np.array(rows(scale)).tolist() for index, scale in own.items()}
        for role, own in scales.items()
    }


def scales_from_json(stored: Any, config: Config) -> Scales:
    """Raises ValueError unless `stored` holds scales of this config's leaves."""
    widths = {role: [x.columns.shape[1] for x in leaves] for role, leaves in Units(config).leaves.items()}
    widths |= {"critic": [1]} if "critic" in config.roles else {}
    scales: dict[str, dict[int, Scale]] = {}
    try:
        for role, own in stored.items():
            by_index = {str(index): width for index, width in enumerate(widths[role])}
            for index, rows in own.items():
                values = np.array(rows, np.float64).reshape(4 if len(rows) == 4 else 2, by_index[index])
                if not (np.isfinite(values).all() and (values[1] > 0).all() and (values[2:] >= 0).all()):
                    raise ValueError
                seen = Moments(float(values[3, 0]), values[0], values[2]) if len(values) == 4 else None
                scales.setdefault(role, {})[int(index)] = Scale(values[0], values[1], seen)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise ValueError("its statistics are not those of its schemas") from None
    return scales
