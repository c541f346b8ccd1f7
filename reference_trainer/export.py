"""An agent's networks as one ONNX model. docs/training/output.md describes it."""

import copy
import io
import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import Tensor

from lakit.codec import Config, Snapshot
from lakit.codec.schemas.nodes import schema_to_json
from lakit.reference_trainer.networks.network import Network

FORMAT = 1
OPSET = 17
TOLERANCE = 1e-4


class ExportError(Exception):
    """The model could not be made, or does not compute what the networks do."""


class _Step(torch.nn.Module):
    outputs = ("distribution", "next_memory")

    def __init__(self, networks: Mapping[str, Snapshot]) -> None:
        super().__init__()
        self.encoder, self.policy, self.decoder = (
            Network(networks[r]) for r in ("encoder", "policy", "decoder")
        )
        self.memory_size = self.policy.input_size - self.encoder.output_size
        self.inputs = {"observation": self.encoder.input_size, "memory": self.memory_size}

    def forward(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        both = self.policy.root(torch.cat([self.encoder.root(observation), memory], 1))
        width = self.decoder.input_size
        return self.decoder.root(both[:, :width]), both[:, width:]


class _FlowStep(torch.nn.Module):
    outputs = ("action",)

    def __init__(self, networks: Mapping[str, Snapshot], steps: int) -> None:
        super().__init__()
        self.encoder, self.denoiser, self.decoder = (
            Network(networks[r]) for r in ("encoder", "denoiser", "decoder")
        )
        self.inputs = {"observation": self.encoder.input_size, "noise": self.denoiser.output_size}
        self._steps = steps

    def forward(self, observation: Tensor, noise: Tensor) -> tuple[Tensor]:
        encoded, latents = self.encoder.root(observation), noise
        for step in range(self._steps):
            time = torch.full_like(noise[:, :1], step / self._steps)
            latents = latents + self.denoiser.root(torch.cat([encoded, latents, time], 1)) / self._steps
        return (self.decoder.root(latents),)


def export_onnx(
    networks: Mapping[str, Snapshot], config: Config | None = None, flow_steps: int = 8
) -> tuple[bytes, float]:
    """The model of networks that fit together, and its largest difference from them in onnxruntime."""
    step = _FlowStep(networks, flow_steps) if "denoiser" in networks else _Step(networks)
    file = io.BytesIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the tracer is deprecated, but its successor is not in torch 2.5
            torch.onnx.export(
                step.eval(),
                _sample_inputs(step, 2),
                file,  # type: ignore[arg-type]
                input_names=list(step.inputs),
                output_names=list(step.outputs),
                dynamic_axes={name: {0: "batch"} for name in (*step.inputs, *step.outputs)},
                opset_version=OPSET,
                dynamo=False,
            )
        model = onnx.load_from_string(file.getvalue())
        onnx.helper.set_model_props(model, _metadata(config))
        data: bytes = model.SerializeToString()
        difference, rounding = _differences(step, data)
    except Exception as error:  # neither library has one base for its errors
        raise ExportError(f"these networks cannot be exported: {error}") from error
    if not difference <= TOLERANCE + 10 * rounding:
        raise ExportError(f"the exported model differs from the networks by {difference:.2g}")
    return data, difference


def _metadata(config: Config | None) -> dict[str, str]:
    metadata = {"lakit_format": str(FORMAT)}
    if config:
        metadata["observation_schema"] = json.dumps(schema_to_json(config.observation_schema))
        metadata["action_schema"] = json.dumps(schema_to_json(config.action_schema))
    return metadata


def _sample_inputs(step: _Step | _FlowStep, count: int) -> tuple[Tensor, Tensor]:
    """Half of the values are 0, so that masks are both set and clear."""
    generator, (width, other_width) = torch.Generator().manual_seed(count), step.inputs.values()
    observation = torch.randn(count, width, generator=generator)
    observation *= torch.rand(observation.shape, generator=generator) < 0.5
    return observation, torch.rand(count, other_width, generator=generator)


@torch.no_grad()
def _differences(step: _Step | _FlowStep, data: bytes) -> tuple[float, float]:
    """The model's difference from the networks, and the networks' own rounding error against float64.

    That error can be large in a game's own units. The batch sizes differ from the traced one, which would
    show a size that the tracer has baked in.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    exact, differences = copy.deepcopy(step).double(), []
    for count in (1, 33):
        rows = dict(zip(step.inputs, _sample_inputs(step, count), strict=True))
        found = session.run(
            step.outputs, {port.name: rows[port.name].numpy() for port in session.get_inputs()}
        )
        in_float64 = exact(*(tensor.double() for tensor in rows.values()))
        for ours, *others in zip(step(*rows.values()), found, in_float64, strict=True):
            differences.append([_relative(ours.numpy(), np.asarray(other)) for other in others])
    difference, rounding = np.max(differences, 0)
    return float(difference), float(rounding)


def _relative(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    """The largest difference: relative for values above 1, and absolute below."""
    return float((abs(ours - theirs.reshape(ours.shape)) / np.maximum(abs(ours), 1)).max(initial=0))
