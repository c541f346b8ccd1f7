import numpy as np
import pytest

from lakit import codec
from lakit.codec import Method
from lakit.codec.config import standard_config
from lakit.codec.hazards import find_hazards
from lakit.codec.schemas import actions as a
from lakit.codec.schemas import observations as o
from lakit.codec.words import ROLES
from tests.paths import VECTORS

IMAGE = o.And({"Pixels": o.Continuous(9)})
CONVOLUTION = o.Conv1d(9, 1, 2, 3, element=IMAGE)
SPEED, MOVE = o.Continuous(1), a.Continuous(1)
UNION = a.And({"Use": a.OrInclusive({"Hit": MOVE, "Run": MOVE})})


def config(seen=SPEED, done=MOVE, release="5.8", method=Method.PPO):
    sizes = [8] * len(ROLES[method])
    return standard_config(seen, done, sizes, method=method, release=codec.RELEASES[release])


def found(*arguments):
    return [(hazard.code, hazard.element) for hazard in find_hazards(*arguments)]


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (CONVOLUTION, []),
        (o.And({"Rays": CONVOLUTION, "Off": o.Null()}), []),
        (o.And({"Rays": o.Array(1, CONVOLUTION), "Speed": SPEED}), []),
        (o.And({"Rays": CONVOLUTION, "Speed": SPEED}), [("convolution-batch", "Rays")]),
        (
            o.And({"Eye": o.And({"Rays": o.Encoding(CONVOLUTION)}), "V": SPEED}),
            [("convolution-batch", "Eye.Rays")],
        ),
        (o.Conv1d(9, 1, 2, 3, element=o.Continuous(9)), [("convolution-leaf", None)]),
        (o.Conv2d(3, 3, 1, 1, 3, IMAGE, padding=1), [("convolution-padding", None)]),
        (o.Conv2d(3, 3, 1, 1, 3, IMAGE, padding_mode=1), [("convolution-mode", None)]),
    ],
)
def test_convolutions(seen, expected):
    assert found(config(seen)) == expected


@pytest.mark.parametrize(
    ("done", "release", "method", "expected"),
    [
        (UNION, "5.5", Method.PPO, [("union-sampling", "Use")]),
        (UNION, "5.6", Method.PPO, []),
        (UNION, "5.8", Method.CLONING, [("union-recording", "Use")]),
        (a.DiscreteInclusive(2), "5.8", Method.FLOW, [("flow-discrete", None)]),
        (a.DiscreteExclusive(1), "5.6", Method.PPO, [("one-option", None)]),
        (a.DiscreteExclusive(1), "5.5", Method.PPO, []),
    ],
)
def test_actions(done, release, method, expected):
    assert found(config(done=done, release=release, method=method)) == expected


@pytest.mark.parametrize(
    ("name", "expected"), [("ppo-no-memory.json", [("auto-unscaled", None)]), ("cloning/config.json", [])]
)
def test_an_auto_node_that_nobody_is_asked_to_normalise(name, expected):
    assert found(codec.parse_config((VECTORS / "ue58" / name).read_bytes())) == expected


@pytest.mark.parametrize(
    ("second", "hazard"), [([1, 1, 1, 0], True), ([1, 1, 0, 0], False), ([0, 1, 1, 0], False)]
)
def test_a_mask_that_leaves_one_option(second, hazard):
    done = a.And({"Keys": a.DiscreteInclusive(2), "Guns": a.Array(2, a.DiscreteExclusive(3))})
    rows = np.zeros((3, done.modifier_size), np.float32)
    rows[1] = [1, 1, 1, 0, 1, 1, 0, 0, 0, *second]
    buffer = codec.Experience(step_count=3, starts=[0], lengths=[3], action_modifiers=(rows,))
    assert found(config(done=done), buffer) == [("one-option", "Guns[]")] * hazard
