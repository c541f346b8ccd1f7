"""Encoder, policy and decoder as one ONNX model. docs/training/output.md describes it."""

import io
import json
import warnings
from collections.abc import Mapping

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from lakit.codec import Config, FitError, Snapshot
from lakit.codec.schemas import schema_to_json
from lakit.reference_trainer.networks import Network

FORMAT = 1
OPSET = 17
INPUTS, OUTPUTS = ("observation", "memory"), ("distribution", "next_memory")
TOLERANCE = 1e-4


class ExportError(Exception):
    """The model could not be made, or does not compute what the networks do."""


class _Step(torch.nn.Module):
    def __init__(self, networks: Mapping[str, Snapshot]) -> None:
        super().__init__()
        self.encoder, self.policy, self.decoder = (
            Network(networks[r]) for r in ("encoder", "policy", "decoder")
        )
        self.memory_size = self.policy.input_size - self.encoder.output_size
        if self.memory_size < 0 or self.policy.output_size != self.decoder.input_size + self.memory_size:
            raise FitError(
                f"the policy maps {self.policy.input_size} values to {self.policy.output_size}, "
                "but the encoder "
                f"gives {self.encoder.output_size} and the decoder takes {self.decoder.input_size}"
            )

    def forward(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        both = self.policy.root(torch.cat([self.encoder.root(observation), memory], 1))
        width = self.decoder.input_size
        return self.decoder.root(both[:, :width]), both[:, width:]


def export_onnx(networks: Mapping[str, Snapshot], config: Config | None = None) -> tuple[bytes, float]:
    """The model, and its largest difference from the networks when onnxruntime runs it."""
    step, file = _Step(networks).eval(), io.BytesIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the tracer is deprecated, but its successor is not in torch 2.5
            torch.onnx.export(
                step,
                _rows(step, 2),
                file,  # type: ignore[arg-type]
                input_names=INPUTS,
                output_names=OUTPUTS,
                dynamic_axes={name: {0: "batch"} for name in (*INPUTS, *OUTPUTS)},
                opset_version=OPSET,
                dynamo=False,
            )
        model = onnx.load_from_string(file.getvalue())
        onnx.helper.set_model_props(model, _metadata(config))
        data: bytes = model.SerializeToString()
        difference = _difference(step, data)
    except Exception as error:  # neither library has one base for its errors
        raise ExportError(f"these networks cannot be exported: {error}") from error
    if not difference <= TOLERANCE:
        raise ExportError(f"the exported model differs from the networks by {difference:.2g}")
    return data, difference


def _metadata(config: Config | None) -> dict[str, str]:
    schemas = (
        {"observation_schema": config.observation_schema, "action_schema": config.action_schema}
        if config
        else {}
    )
    return {
        "lakit_format": str(FORMAT),
        **{name: json.dumps(schema_to_json(s)) for name, s in schemas.items()},
    }


def _rows(step: _Step, count: int) -> tuple[Tensor, Tensor]:
    """Half of the values are 0, so that masks are both set and clear."""
    generator = torch.Generator().manual_seed(count)
    observation = torch.randn(count, step.encoder.input_size, generator=generator)
    observation *= torch.rand(observation.shape, generator=generator) < 0.5
    return observation, torch.rand(count, step.memory_size, generator=generator)


@torch.no_grad()
def _difference(step: _Step, data: bytes) -> float:
    """Relative above 1. Other batch sizes than the traced one show a size that was baked in."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    differences = []
    for count in (1, 33):
        rows = dict(zip(INPUTS, _rows(step, count), strict=True))
        found = session.run(OUTPUTS, {port.name: rows[port.name].numpy() for port in session.get_inputs()})
        for ours, theirs in zip((tensor.numpy() for tensor in step(*rows.values())), found, strict=True):
            differences.append(
                (abs(ours - theirs.reshape(ours.shape)) / np.maximum(abs(ours), 1)).max(initial=0)
            )
    return float(np.max(differences))
