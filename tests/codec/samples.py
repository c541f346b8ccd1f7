"""Small configs and messages, and their bytes written out with plain `struct`."""

import json
import struct

import numpy as np

from lakit.codec import Decoder, Experience, parse_config
from tests.paths import VECTORS

CAPTURES = VECTORS / "captures"


def stream(name, width, **more):
    return {"Id": 0, "Name": name, **more, "VectorDimensionNum": width}


def document(**buffer_changes):
    """A 5.7 socket config: 2 observations, 1 action, 3 of memory."""
    action = {"VectorSize": 1, "DistributionSize": 2, "EncodedSize": 2, "ModifierSize": 3}
    return {
        "Networks": [{"Id": i, "Name": "Net", "MaxByteNum": 30 + i} for i in range(4)],
        "ReplayBuffers": [
            {
                "Id": 0,
                "MaxEpisodeNum": 4,
                "MaxStepNum": 6,
                "HasCompletions": True,
                "HasFinalObservations": True,
                "HasFinalMemoryStates": True,
                "Observations": [stream("Observations", 2, SchemaId=0)],
                "Actions": [stream("Actions", 1, SchemaId=0)],
                "ActionModifiers": [stream("ActionModifiers", 3, SchemaId=0)],
                "MemoryStates": [stream("MemoryStates", 3)],
                "Rewards": [stream("Rewards", 1)],
                **buffer_changes,
            }
        ],
        "Schemas": {
            "Observations": [
                {
                    "Id": 0,
                    "Name": "Default",
                    "Schema": {"VectorSize": 2, "EncodedSize": 2, "Type": "Continuous", "Num": 2},
                }
            ],
            "Actions": [{"Id": 0, "Name": "Default", "Schema": {**action, "Type": "Continuous", "Num": 1}}],
        },
        "TrainerSettings": {
            "TrainerMethod": "PPO",
            "TimeStamp": "2026-01-02_03-04-05",
            "PPOSettings": {"IterationNum": 8, "DiscountFactor": 0.5},
            "Device": "GPU",
        },
    }


def config(**buffer_changes):
    return parse_config(json.dumps(document(**buffer_changes)))


def floats(first, rows, width):
    return np.arange(first, first + rows * width, dtype=np.float32).reshape(rows, width)


def experience(**changes):
    """One episode of two steps. Its floats count up from 0 in the order of the wire."""
    return Experience(
        **{
            "version": 7,
            "step_count": 2,
            "starts": np.array([0], np.int32),
            "lengths": np.array([2], np.int32),
            "completion_modes": np.array([2], np.uint8),
            "final_observations": (floats(0, 1, 2),),
            "final_memory_states": (floats(2, 1, 3),),
            "observations": (floats(5, 2, 2),),
            "actions": (floats(9, 2, 1),),
            "action_modifiers": (floats(11, 2, 3),),
            "memory_states": (floats(17, 2, 3),),
            "rewards": (floats(23, 2, 1),),
            **changes,
        }
    )


EXPERIENCE_BYTES = struct.pack("<B6iB25f", 2, 7, 0, 1, 2, 0, 2, 2, *range(25))


def config_message(text):
    return struct.pack("<Bi", 1, len(text)) + text


def decode_every_way(data, sender, config=None, **options):
    """The messages, which must be the same whole, byte by byte, and through `window`."""
    whole = list(Decoder(sender, config, **options).feed(data))
    decoder = Decoder(sender, config, **options)
    assert [m for i in range(len(data)) for m in decoder.feed(data[i : i + 1])] == whole
    decoder, found = Decoder(sender, config, **options), []
    while decoder.offset < len(data):
        window = decoder.window()
        piece = data[decoder.offset : decoder.offset + min(len(window), 7)]
        window[: len(piece)] = piece
        found.append(decoder.advance(len(piece)))
    decoder.finish()
    assert [message for message in found if message is not None] == whole
    return whole
