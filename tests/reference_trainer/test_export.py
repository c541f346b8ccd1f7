import json
from pathlib import Path

import numpy as np
import pytest

from lakit.artifacts.offline import write_export
from lakit.cli import run
from lakit.codec import Method, Snapshot, build_snapshot, parse_snapshot
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.snapshot import Layer, LayerKind
from lakit.conformance import evaluate
from lakit.conformance.cases.check import all_cases
from lakit.engine.networks.sampling import random_observations, sample_flow
from lakit.reference_trainer import Checkpoint, read_checkpoint
from lakit.reference_trainer.checkpoint import build_checkpoint
from tests.paths import ROOT
from tests.reference_trainer.experts import courier, job, means
from tests.reference_trainer.support import play_through, start

onnxruntime = pytest.importorskip("onnxruntime")
export = pytest.importorskip("lakit.reference_trainer.export")

VECTORS = ROOT / "tests" / "vectors" / "networks"
SAMPLE = Path(__file__).with_name("samples") / "format-1.onnx"


def world_of(case_id):
    return next(case for case in all_cases() if case.id == case_id).script.setup.game(
        DEFAULT_RELEASE, Method.PPO
    )


def copy(size):
    return Snapshot.of(Layer(LayerKind.Copy, {"Size": size}))


def step(model, observation, memory):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(["distribution", "next_memory"], {"observation": observation, "memory": memory})


@pytest.mark.parametrize(
    "case_id", ["schema.every-type", "schema.edges", "schema.newer-layers", "experience.no-memory"]
)
def test_a_checkpoint_runs_in_onnxruntime_as_it_does_in_the_engine(case_id, tmp_path):
    game = world_of(case_id)
    (tmp_path / "checkpoint.zip").write_bytes(build_checkpoint(Checkpoint(game.config, game.snapshots)))
    assert run(["export", str(tmp_path), "-o", str(tmp_path / "a.onnx")]) == 0
    policy, _, encoder, decoder = map(parse_snapshot, game.snapshots)
    rng, memory = np.random.default_rng(0), np.zeros((5, game.config.memory_size), np.float32)
    for _ in range(2):
        observation = random_observations(game.config.observation_schema, 5, rng)
        action, expected = np.split(
            evaluate(policy, np.hstack([evaluate(encoder, observation), memory])), [decoder.input_size], 1
        )
        distribution, memory = step(str(tmp_path / "a.onnx"), observation, memory)
        np.testing.assert_allclose(distribution, evaluate(decoder, action), rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(memory, expected, rtol=1e-4, atol=1e-5)


CASES = [
    case["name"]
    for case in json.loads((VECTORS / "index.json").read_text())["cases"]
    if case["group"] != "stack"
]


@pytest.mark.parametrize("name", CASES)
def test_every_layer_kind_exports(name):
    network, arrays = parse_snapshot((VECTORS / f"{name}.bin").read_bytes()), np.load(VECTORS / f"{name}.npz")
    model, _ = export.export_onnx(
        {"encoder": network, "policy": copy(network.output_size), "decoder": copy(network.output_size)}
    )
    distribution, _ = step(model, arrays["input"], np.zeros((len(arrays["input"]), 0), np.float32))
    np.testing.assert_allclose(distribution, arrays["output"], rtol=1e-4, atol=1e-4)


def test_networks_that_do_not_fit_are_bad_input(tmp_path, capsys):
    files = {tmp_path / "policy.bin": 2, tmp_path / "encoder.bin": 3, tmp_path / "decoder.bin": 2}
    for file, size in files.items():
        file.write_bytes(build_snapshot(copy(size)))
    assert run(["export", *map(str, files), "-o", str(tmp_path / "a.onnx")]) == 2
    assert "do not belong together" in capsys.readouterr().err
    assert not (tmp_path / "a.onnx").exists()


def test_an_export_has_the_ports_and_metadata_of_format_1():
    def interface(model):
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        ports = [
            (port.name, port.type, port.shape[0]) for port in (*session.get_inputs(), *session.get_outputs())
        ]
        return ports, session.get_modelmeta().custom_metadata_map

    game = world_of("reply.each")
    model, _ = export.export_onnx(Checkpoint(game.config, game.snapshots).networks, game.config)
    assert interface(model) == interface(str(SAMPLE))
    assert interface(model)[1]["lakit_format"] == "1"


@pytest.mark.parametrize("method", [Method.CLONING, Method.FLOW])
def test_networks_in_a_games_own_units_are_exported_as_the_stand_in_runs_them(tmp_path, method):
    seen, done = map(np.float32, courier(50))
    write_export(tmp_path, job(seen, done, method=method, IterationNum=3))
    folder, model = str(tmp_path / "out"), str(tmp_path / "agent.onnx")
    assert run(["train", "--offline", str(tmp_path), "--output", folder]) == 0
    assert run(["export", folder, "--flow-steps", "3", "-o", model]) == 0
    networks, session = read_checkpoint(folder).networks, onnxruntime.InferenceSession(model)
    inputs = {
        "observation": seen,
        "memory": seen[:, :0],
        "noise": np.random.default_rng(0).standard_normal((50, 2), np.float32),
    }
    found = session.run(None, {port.name: inputs[port.name] for port in session.get_inputs()})[0]
    flow = method is Method.FLOW
    expected = (
        sample_flow(networks, seen, np.random.default_rng(0), steps=3) if flow else means(networks, seen)
    )
    assert found[:, :2] == pytest.approx(expected, abs=0.1)


def test_a_run_gives_its_latest_networks_and_says_so_and_its_best_folder_gives_the_best(tmp_path, capsys):
    def exported(source):
        assert run(["export", str(tmp_path / source), "-o", str(tmp_path / "a.onnx")]) == 0
        return step(str(tmp_path / "a.onnx"), np.ones((1, 3), np.float32), np.zeros((1, 2), np.float32))[0]

    play_through(tmp_path, start(), [0])  # the first networks played the only gather, and so are the best
    latest = exported("")
    assert "networks of update 2. The best are in" in capsys.readouterr().out
    best = exported("checkpoint_best.zip")
    assert "has made no update" in capsys.readouterr().out
    assert exported("BestSnapshots").tolist() == best.tolist() != latest.tolist()
