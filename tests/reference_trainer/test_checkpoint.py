import io
import json
import shutil
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lakit.artifacts.runs import CheckpointError
from lakit.codec import RELEASES, Snapshot, build_snapshot
from lakit.codec.schemas import observations
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.snapshot.layers import compress_weights
from lakit.engine.networks.building import build_networks
from lakit.reference_trainer import read_checkpoint
from lakit.reference_trainer.checkpoint import build_checkpoint
from lakit.reference_trainer.units import Scale
from lakit.transport import Cause
from tests.reference_trainer.support import ACTION, OBSERVATION, Running, lines, play_through, start

SAMPLE = Path(__file__).with_name("samples") / "checkpoint-1.zip"


def compressed():
    networks = build_networks(OBSERVATION, ACTION, memory_size=2, hidden_size=8)
    weights = np.random.default_rng(0).normal(size=(5, 1)).astype(np.float32)
    fields = {"InputSize": 5, "OutputSize": 1, "Biases": np.zeros(1, np.float32), **compress_weights(weights)}
    return networks._replace(critic=Snapshot.of(Layer(LayerKind.CompressedLinear, fields)))


@pytest.mark.parametrize("networks", [None, compressed()], ids=["plain", "compressed"])
def test_a_resumed_run_gives_the_bytes_of_an_unbroken_one(tmp_path, networks):
    state, changes = start(networks=networks, CriticWarmupIterations=1), {"GaeLambda": "0.5"}
    whole, _ = play_through(tmp_path / "whole", state, range(4), settings=changes)
    first, _ = play_through(tmp_path / "parts", state, range(2), settings=changes)
    second, _ = play_through(None, replace(state, snapshots=first[-1]), [2, 3], resume=tmp_path / "parts")
    assert first + second == whole
    assert len({(tmp_path / name / "checkpoint.zip").read_bytes() for name in ("whole", "parts")}) == 1
    assert [line["updates"] for line in lines(tmp_path / "parts")] == [2, 4, 6, 8]


def test_a_game_with_other_weights_gets_the_checkpoints_for_its_first_buffer(tmp_path):
    whole, _ = play_through(tmp_path / "whole", start(), [0, 1])
    play_through(tmp_path / "parts", start(), [0])
    answers, outcome = play_through(None, start(), [9, 1], resume=tmp_path / "parts")
    assert (answers, outcome.buffers["outdated"]) == (whole, 1)


def test_the_committed_sample_of_format_1_still_resumes(tmp_path):
    sample = read_checkpoint(SAMPLE)
    assert (sample.updates, sample.gathers, sample.steps, sample.config.memory_size) == (4, 2, 26, 2)
    assert sample.overrides == {"GaeLambda": "0.5"}
    assert build_checkpoint(sample) == SAMPLE.read_bytes()
    # With no learning, the answer shows that each stored weight went back to its own place.
    frozen = {"LearningRatePolicy": 0, "LearningRateCritic": 0}
    answers, outcome = play_through(tmp_path, sample, [2], resume=SAMPLE, settings=frozen)
    assert answers == [sample.snapshots]
    assert outcome.checkpoint.updates == 6
    # At a rate of 0 the optimisers take no step, so these are the stored counts.
    assert outcome.checkpoint.optimizer_steps == {"policy_optimizer": 4, "critic_optimizer": 4}


def test_the_committed_sample_of_format_2_still_resumes_with_its_statistics(tmp_path):
    file = SAMPLE.with_name("checkpoint-2.zip")
    sample = read_checkpoint(file)
    assert (sample.updates, sample.normalize, set(sample.scales)) == (2, True, {"encoder", "critic"})
    assert build_checkpoint(sample) == file.read_bytes()
    frozen = {"LearningRatePolicy": 0, "LearningRateCritic": 0}
    assert play_through(tmp_path, sample, [2], resume=file, settings=frozen)[0] == [sample.snapshots]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, 1), ({"scales": {"critic": {0: Scale(np.zeros(1), np.ones(1))}}}, 2), ({"learner": "my:Own"}, 2)],
)
def test_format_2_is_for_what_a_reader_of_format_1_would_overlook(changes, expected):
    with zipfile.ZipFile(io.BytesIO(build_checkpoint(replace(start(), **changes)))) as archive:
        assert json.loads(archive.read("state.json"))["format"] == expected


@pytest.mark.parametrize(
    "release", [*RELEASES.values(), RELEASES["5.6"].fork("studio")], ids=lambda r: r.name
)
def test_a_checkpoint_holds_any_releases_config(tmp_path, release):
    state = start()
    state = replace(state, config=replace(state.config, release=release, timestamp="\ud800é"))
    (tmp_path / "file").write_bytes(build_checkpoint(state))
    found = read_checkpoint(tmp_path / "file")
    assert (found.config.action_schema, found.networks) == (ACTION, state.networks)


@pytest.mark.parametrize(
    ("member", "change", "words"),
    [
        (
            "state.json",
            lambda d: json.dumps(json.loads(d) | {"format": 3}),
            "format 3, and this lakit reads formats 1 to 2",
        ),
        ("state.json", lambda d: json.dumps(json.loads(d) | {"updates": -1}), "'updates' is -1, not a count"),
        ("state.json", lambda d: json.dumps(json.loads(d) | {"random_state": 3}), "random_state"),
        ("state.json", lambda d: "[" * 100_000, "is damaged"),
        ("config.json", lambda d: "{}", "no Networks"),
        ("critic.bin", lambda d: None, "it has no critic.bin"),
        ("policy.bin", lambda d: d[:99], "offset"),
        ("weights/policy.f32", lambda d: d[4:], "the policy needs"),
        ("weights/policy.f32", lambda d: d * 2, "at most"),
        ("critic_optimizer/encoder/mean.f32", lambda d: b"\xff" * len(d), "is not finite"),
    ],
)
def test_a_wrong_checkpoint_is_refused_with_the_reason(tmp_path, member, change, words):
    with zipfile.ZipFile(SAMPLE) as good, zipfile.ZipFile(tmp_path / "checkpoint.zip", "w") as bad:
        for name in good.namelist():
            if (data := change(good.read(name)) if name == member else good.read(name)) is not None:
                bad.writestr(name, data)
    with pytest.raises(CheckpointError, match=words):
        read_checkpoint(tmp_path)


def test_damage_anywhere_is_noticed_or_harmless(tmp_path):
    good, file, refused = SAMPLE.read_bytes(), tmp_path / "file", 0
    places = [*range(0, len(good), 499), *range(len(good) - 200, len(good), 3)]
    for data in [b"", good[:-30], *(good[:at] + bytes([good[at] ^ 0x41]) + good[at + 1 :] for at in places)]:
        file.write_bytes(data)
        try:
            assert build_checkpoint(read_checkpoint(file)) == good
        except CheckpointError:
            refused += 1
    assert refused > len(places) / 2


def test_a_folder_without_a_checkpoint_cannot_be_resumed(tmp_path):
    with pytest.raises(CheckpointError, match="there is no checkpoint at"):
        Running(None, resume=tmp_path)


def renamed(state, name="Pace"):
    schema = observations.And({"Target": observations.Continuous(2), name: observations.Continuous(1)})
    entry = replace(state.config.observation_schemas[0], schema=schema)
    return replace(state, config=replace(state.config, observation_schemas=(entry,)))


def rehashed(state):
    changed = build_snapshot(replace(state.networks["policy"], compatibility_hash=5))
    return replace(state, snapshots=(changed, *state.snapshots[1:]))


@pytest.mark.parametrize(
    ("state", "words"),
    [
        (renamed(start()), "Speed is gone; Pace is new; --init-from"),
        (renamed(start(), "Speed"), "Target has moved from place 1 to 0"),
        (start(memory=3), "the game's policy is not built like the checkpoint's"),
        (rehashed(start()), "has the compatibility hash 0x00000005"),
    ],
    ids=["names", "places", "structure", "hash"],
)
def test_a_game_that_the_checkpoint_does_not_fit_is_refused(tmp_path, state, words):
    shutil.copy(SAMPLE, tmp_path / "checkpoint.zip")
    with Running(None, resume=tmp_path) as running:
        running.join(state)
        outcome = running.outcome()
    assert (outcome.cause, words in outcome.reason) == (Cause.REFUSED, True)
    assert (tmp_path / "checkpoint.zip").read_bytes() == SAMPLE.read_bytes()


@pytest.mark.parametrize(("interval", "saved"), [(0, [2, 4, 6]), (600, [2, 2, 2])])
def test_a_checkpoint_that_is_due_is_on_disk_before_the_game_has_the_networks(tmp_path, interval, saved):
    with Running(tmp_path, checkpoint_interval=interval) as running:
        game = running.join(start())
        assert [read_checkpoint(tmp_path).updates for seed in range(3) if game.play(seed=seed)] == saved
    assert read_checkpoint(tmp_path).updates == 6


@pytest.mark.parametrize(
    ("settings", "numbers"),
    [
        ({"SaveSnapshots": True, "IterationsPerSnapshot": 3}, [4, 6, 8]),
        ({"SaveSnapshots": True, "IterationsPerSnapshot": 0}, [8]),
        ({"IterationsPerSnapshot": 1}, []),
    ],
)
def test_a_snapshots_number_is_the_updates_that_it_holds(tmp_path, settings, numbers):
    state = start(**settings)
    answers, _ = play_through(tmp_path, state, range(4))
    sets = {"latest": answers[-1]} | {number: answers[number // 2 - 1] for number in numbers}
    expected = {f"{role}_{n}.bin": sets[n][i] for n in sets for i, role in enumerate(state.config.roles)}
    assert {file.name: file.read_bytes() for file in (tmp_path / "Snapshots").iterdir()} == expected


def test_damage_under_another_compression_is_refused_too(tmp_path):
    with zipfile.ZipFile(SAMPLE) as good, zipfile.ZipFile(tmp_path / "file", "w", zipfile.ZIP_LZMA) as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name))
    data = (tmp_path / "file").read_bytes()
    (tmp_path / "file").write_bytes(data[:50] + b"\xff" * 30 + data[80:])
    with pytest.raises(CheckpointError, match="is damaged"):
        read_checkpoint(tmp_path / "file")


def test_a_checkpoint_has_the_same_bytes_on_windows(monkeypatch):
    sample = read_checkpoint(SAMPLE)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert build_checkpoint(sample) == SAMPLE.read_bytes()
