"""The examples in the specification's chapters are true."""

import json
import math
import re

import pytest

from lakit.codec import build_snapshot, parse_observation_schema, parse_snapshot
from lakit.codec.schemas import actions as act
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.validity import observation_problem
from tests.engine.networks.measures import entropy, log_prob, regularization
from tests.paths import ROOT


def chapter(name):
    return (ROOT / f"spec/{name}.md").read_text(encoding="utf-8")


def test_the_annotated_snapshot():
    data = b""
    for line in chapter("snapshots").split("snapshot  model  bytes\n")[1].split("```")[0].splitlines():
        assert int(line[:8]) == len(data)
        digits, _, count = line[17:44].partition("×")
        data += bytes.fromhex(digits) * int(count or 1)
    snapshot = parse_snapshot(data)
    assert evaluate(snapshot, [[3, 1], [0, 1]]).tolist() == [[1.5], [0]]
    assert build_snapshot(snapshot) == data


def test_the_set_of_enemies():
    schema = parse_observation_schema(json.loads(re.search("```json(.*?)```", chapter("schemas"), re.S)[1]))
    assert observation_problem(schema, [[3, -4, 0, 0, 1, 0]]) is None


def test_the_worked_distribution():
    hands = act.OrInclusive({"Wave": act.Null(), "Grip": act.DiscreteExclusive(3)})
    schema = act.And({"Throttle": act.Continuous(1), "Hands": hands})
    row, modifier = [[0.5, 0, 0, 0, 9, 0, math.log(3)]], [[1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 1]]
    results = [
        *log_prob(schema, row, [[1.5, 0, 1, 0, 0, 1]], modifier),
        *entropy(schema, row, modifier),
        *entropy(schema, row, modifier, exact=True),
        *regularization(schema, row),
    ]
    sentence = re.search("The log-probability is .*", chapter("distributions"))[0].replace("−", "-")
    assert results == pytest.approx([float(n) for n in re.findall(r"-?\d+\.\d+", sentence)], abs=1e-6)
