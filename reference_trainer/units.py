"""Between a game's own units and the standardised values that a learner works on. No torch.

The statistics are folded into the Denormalize layer of each continuous leaf only when networks are sent or
saved. Training the folded layer would not work: one step of Adam is larger than its whole scale.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lakit.codec import Config, FitError, Layer, LayerKind, Method, Snapshot, printable
from lakit.codec.schemas import Normalization
from lakit.codec.schemas.leaves import Leaf, leaves_of
from lakit.codec.snapshot import replace_fields, walk_arrays, walk_layers

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

_SMALLEST_STD = 1e-3
_SMALLEST_RELATIVE_STD = 1e-4
"""Of the mean. The engine computes x / σ - μ / σ in float32, which has seven digits."""
_VALUES_AT_ONCE = 1 << 20


class Scale(NamedTuple):
    mean: Doubles
    std: Doubles


Scales = Mapping[str, Mapping[int, Scale]]
"""For the encoder and the decoder, those of some leaves, by their place in `leaves_of` the schema."""


@dataclass(frozen=True, eq=False)
class Units:
    """With no scales, every method leaves what it is given as it is."""

    config: Config
    scales: Scales = field(default_factory=dict)
    leaves: dict[str, list[Leaf]] = field(init=False)

    def __post_init__(self) -> None:
        schemas = {"encoder": self.config.observation_schema, "decoder": self.config.action_schema}
        object.__setattr__(self, "leaves", {role: leaves_of(schema) for role, schema in schemas.items()})

    def measured(self, observations: Floats, actions: Floats) -> "Units":
        """With the statistics that the Auto nodes ask for."""
        scales = {
            role: {
                index: _measure(leaf, rows, is_input=role == "encoder")
                for index, leaf in enumerate(self.leaves[role])
                if leaf.node.normalization is not Normalization.Manual
            }
            for role, rows in (("encoder", observations), ("decoder", actions))
        }
        return Units(self.config, {role: own for role, own in scales.items() if own})

    def standardize(self, role: str, rows: Floats) -> Floats:
        """Observations for the `encoder`, and actions for the `decoder`."""
        if role not in self.scales:
            return rows
        scaled = [(self.leaves[role][index], scale) for index, scale in self.scales[role].items()]
        means = by_column(rows, [(leaf, scale.mean) for leaf, scale in scaled], 0)
        stds = by_column(rows, [(leaf, scale.std) for leaf, scale in scaled], 1)
        return ((rows - means) / stds).astype(np.float32)

    def fold(self, networks: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
        """Networks that work on standardised values, as the game needs them."""
        return {role: self._converted(role, network, fold=True) for role, network in networks.items()}

    def unfold(self, networks: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
        return {role: self._converted(role, network, fold=False) for role, network in networks.items()}

    def adopt(self, networks: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
        """Where to start from. Trained networks keep their behaviour, and new ones have none to keep."""
        biases = (
            array for n in networks.values() for path, array in walk_arrays(n) if path.endswith("Biases")
        )
        layers = (layer for role in self.scales for _, layer, _ in self._layers(role, networks[role]))
        is_new = not any(map(np.any, biases)) and all(
            (x["Std"] == 1).all() and not x["Mean"].any() for x in layers
        )
        return dict(networks) if is_new else self.unfold(networks)

    def _converted(self, role: str, network: Snapshot, *, fold: bool) -> Snapshot:
        if role not in self.scales:
            return network
        changes = {}
        for path, layer, (mean, std) in self._layers(role, network):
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

    def _layers(self, role: str, network: Snapshot) -> Iterator[tuple[str, Layer, Scale]]:
        """Raises FitError unless the network has a layer for each leaf, as the engine builds it."""
        layers = [(p, x) for p, x in walk_layers(network) if x.kind is LayerKind.Denormalize and x.input_size]
        copies = (
            1 if role == "encoder" else self.config.chunk_size if self.config.method is Method.FLOW else 2
        )
        for index, scale in self.scales[role].items():
            leaf = self.leaves[role][index]
            if len(layers) != len(self.leaves[role]) or layers[index][1].input_size != copies * len(
                scale.mean
            ):
                raise FitError(
                    f"the {role} has no Denormalize layer for {printable(leaf.path) or 'its root'}, "
                    "so the statistics cannot be put into it"
                )
            yield *layers[index], scale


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
    return {
        role: {str(index): [scale.mean.tolist(), scale.std.tolist()] for index, scale in own.items()}
        for role, own in scales.items()
    }


def scales_from_json(stored: Any, config: Config) -> Scales:
    """Raises ValueError unless they are scales of this config's leaves."""
    scales: dict[str, dict[int, Scale]] = {}
    try:
        for role, own in stored.items():
            widths = {str(i): leaf.columns.shape[1] for i, leaf in enumerate(Units(config).leaves[role])}
            for index, pair in own.items():
                values = np.array(pair, np.float64).reshape(2, widths[index])
                if not (np.isfinite(values).all() and (values[1] > 0).all()):
                    raise ValueError
                scales.setdefault(role, {})[int(index)] = Scale(*values)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise ValueError("its statistics are not those of its schemas") from None
    return scales


def _measure(leaf: Leaf, rows: Floats, *, is_input: bool) -> Scale:
    """In pieces, since the rows may be a file of gigabytes."""
    size = max(_VALUES_AT_ONCE // max(leaf.columns.size + leaf.flags.size, 1), 1)
    count, mean, squares = 0, *np.zeros((2, leaf.columns.shape[1]))
    for begin in range(0, len(rows), size):
        if len(values := leaf.values(rows[begin : begin + size]).astype(np.float64)):
            shift, share = values.mean(0) - mean, len(values) / (count + len(values))
            squares += values.var(0) * len(values) + shift**2 * count * share
            count, mean = count + len(values), mean + shift * share
    if not count:
        return Scale(mean, np.ones_like(mean))
    std = np.sqrt(squares / count)
    if leaf.node.normalization is Normalization.AutoShared:
        mean, std = np.full_like(mean, mean.mean()), np.full_like(std, np.sqrt((std**2).mean() + mean.var()))
    elif leaf.node.normalization is Normalization.AutoDimensionAverage:
        std = np.full_like(std, std.mean())
    if is_input:  # a column that never moved in the recording may move in play, and must not swamp the rest
        std = np.where(std > 0, np.maximum(std, _SMALLEST_RELATIVE_STD * abs(mean)), np.maximum(abs(mean), 1))
    return Scale(mean, np.maximum(std, _SMALLEST_STD))
