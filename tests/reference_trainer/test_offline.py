"""`lakit train --offline`."""

import shutil
import tracemalloc

import numpy as np
import pytest

from lakit.artifacts.offline import write_export
from lakit.cli import run
from lakit.codec import Method, parse_snapshot
from lakit.codec.config_json import build_config
from lakit.codec.schemas import observations
from lakit.codec.stored import Record, build_records
from lakit.engine.networks.building import policy_hash
from lakit.engine.networks.forward import evaluate
from tests.paths import VECTORS
from tests.reference_trainer.experts import AUTO, courier, job, means, r_squared

EXPORT = VECTORS / "ue58/export"


def train(*words):
    return run(["train", *map(str, words)])


def latest(folder, roles=("policy", "encoder", "decoder")):
    return {role: parse_snapshot((folder / f"Snapshots/{role}_latest.bin").read_bytes()) for role in roles}


def test_an_export_is_trained_into_snapshots_with_its_statistics(tmp_path):
    assert train("--offline", EXPORT, "--output", tmp_path, "--set", "IterationNum=2") == 0
    first = parse_snapshot((EXPORT / "Networks/network_1.bin").read_bytes())
    rows = np.fromfile(EXPORT / "ReplayBuffers/replaybuffer_0.bin", "<f4", 800, offset=28).reshape(200, 4)
    encoded = evaluate(latest(tmp_path)["encoder"], rows)
    assert [*encoded.mean(0), *encoded.std(0)] == pytest.approx([0] * 4 + [1] * 4, abs=0.02)
    assert latest(tmp_path)["encoder"].compatibility_hash == first.compatibility_hash


def test_record_files_are_cloned_into_new_networks_with_the_games_hashes(tmp_path):
    work = job(*courier(1), IterationNum=400, LearningRate=0.005)
    (tmp_path / "config.json").write_bytes(build_config(work.config))
    files = [tmp_path / f"{seed}.record" for seed in range(2)]
    for seed, file in enumerate(files):
        file.write_bytes(b"".join(build_records([Record(*map(np.float32, courier(1000, seed)), 11, 22)])))
    assert train("--output", tmp_path / "out", "--offline", *files, "--config", tmp_path / "config.json") == 0
    networks, (seen, done) = latest(tmp_path / "out"), courier(500, seed=9)
    assert r_squared(means(networks, seen), done) > 0.97
    assert [network.compatibility_hash for network in networks.values()] == [policy_hash(0, 2, 4), 11, 22]


@pytest.mark.parametrize("method", [Method.CLONING, Method.FLOW])
def test_a_large_recording_is_learnt_from_where_it_lies(tmp_path, method):
    seen = np.random.default_rng(0).random((400_000, 64), np.float32)
    wide = observations.Continuous(64, extra=AUTO)
    write_export(tmp_path / "export", job(seen, seen[:, :2], wide, method=method, IterationNum=2))
    import torch  # noqa: F401 (its import is not to be counted)

    tracemalloc.start()
    try:
        assert (
            train("--offline", tmp_path / "export", "--output", tmp_path / "out", "--limit", "buffer=1G") == 0
        )
        assert tracemalloc.get_traced_memory()[1] < seen.nbytes / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        ("--offline", "needs an export's folder"),
        ("--offline cut", "replaybuffer_0.bin"),
        ("--offline=nowhere", "cannot read nowhere"),
        ("--config x.json", "go with --offline"),
        ("--offline whole --set HiddenLayerSize=3", "the game's to decide"),
    ],
)
def test_what_cannot_be_trained_is_one_sentence(tmp_path, monkeypatch, capsys, words, sentence):
    monkeypatch.chdir(tmp_path)
    for name in ("cut", "whole"):
        shutil.copytree(EXPORT, name)
    buffer = tmp_path / "cut/ReplayBuffers/replaybuffer_0.bin"
    buffer.write_bytes(buffer.read_bytes()[:-9])
    assert train(*words.split()) == 2
    assert sentence in capsys.readouterr().err.splitlines()[-1]
