"""Converts every message, region, config and network of the protocol between bytes and values.

There is no I/O here. `wire` declares each message's layout once, as a construct.
The socket's decoder (`stream`), shared memory (`regions`), the spec's tables, the fuzzer and the Wireshark
dissector all walk those layouts. What differs between engine releases is data, in `releases`.

The names below are the supported interface, which docs/python.md describes.
"""

from lakit.codec.config import Config
from lakit.codec.config_json import parse_config
from lakit.codec.errors import FitError, LimitError, Limits, ProtocolError, ReleaseError
from lakit.codec.keys import CloningSettings, FlowMatchingTrainingSettings, PPOSettings
from lakit.codec.releases import RELEASES, ConfigShape, Release, Timing
from lakit.codec.schemas.actions import ActionSchema, parse_action_schema
from lakit.codec.schemas.observations import ObservationSchema, parse_observation_schema
from lakit.codec.snapshot.files import build_snapshot, parse_snapshot
from lakit.codec.snapshot.layers import Snapshot
from lakit.codec.stream import Decoder, decode, encode
from lakit.codec.wire import (
    Blob,
    Complete,
    ConfigMessage,
    Count,
    Experience,
    Id,
    InitialNetwork,
    Layout,
    Message,
    Ping,
    Scalar,
    ShortExperience,
    Stop,
    Streams,
    Tensor,
    TrainedNetwork,
)
from lakit.codec.words import CompletionMode, Control, Method, Party, Transport

__all__ = [
    "RELEASES",
    "ActionSchema",
    "Blob",
    "CloningSettings",
    "Complete",
    "CompletionMode",
    "Config",
    "ConfigMessage",
    "ConfigShape",
    "Control",
    "Count",
    "Decoder",
    "Experience",
    "FitError",
    "FlowMatchingTrainingSettings",
    "Id",
    "InitialNetwork",
    "Layout",
    "LimitError",
    "Limits",
    "Message",
    "Method",
    "ObservationSchema",
    "PPOSettings",
    "Party",
    "Ping",
    "ProtocolError",
    "Release",
    "ReleaseError",
    "Scalar",
    "ShortExperience",
    "Snapshot",
    "Stop",
    "Streams",
    "Tensor",
    "Timing",
    "TrainedNetwork",
    "Transport",
    "build_snapshot",
    "decode",
    "encode",
    "parse_action_schema",
    "parse_config",
    "parse_observation_schema",
    "parse_snapshot",
]
