"""The expected results that came from the engine's own code."""

import json

import numpy as np
import pytest

from lakit.codec import parse_action_schema
from tests.paths import VECTORS

NETWORK_CASES = json.loads((VECTORS / "networks/index.json").read_bytes())["cases"]
ACTION_CASES = json.loads((VECTORS / "actions/index.json").read_bytes())["cases"]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])


def network_bytes(name):
    return (VECTORS / f"networks/{name}.bin").read_bytes()


def network_rows(name):
    with np.load(VECTORS / f"networks/{name}.npz") as arrays:
        return arrays["input"], arrays["output"]


def action_json(name):
    return json.loads((VECTORS / f"actions/{name}.json").read_bytes())


def action_vectors(name):
    with np.load(VECTORS / f"actions/{name}.npz") as arrays:
        return parse_action_schema(action_json(name)), dict(arrays)


def assert_close(actual, expected, tolerance=2e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance, equal_nan=False)
