import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from lakit.artifacts.demonstrations import RecordFile
from lakit.artifacts.offline import Recordings, load_job, write_export
from lakit.codec import RELEASES, Limits, Method, ProtocolError, build_snapshot, parse_snapshot
from lakit.codec.stored import Record, build_records
from lakit.files import FileError
from tests.paths import VECTORS

UE58 = VECTORS / "ue58"
EXPORT, RECORD = UE58 / "export", UE58 / "two-episodes.record"
BUFFER = "ReplayBuffers/replaybuffer_0.bin"


@pytest.fixture
def export(tmp_path):
    return shutil.copytree(EXPORT, tmp_path / "20260101000000")


def read_records(path):
    return RecordFile([path], "record").episodes(None)


def hashes_of_the_export():
    return [parse_snapshot(data).compatibility_hash for data in load_job([EXPORT]).snapshots[1:]]


def write_records(path, *records):
    with path.open("wb") as file:
        file.writelines(build_records(records))
    return path


def test_an_export_is_ready_to_train_on():
    job = load_job([EXPORT])
    assert (job.config.release.name, job.config.method, job.config.memory_size) == ("5.8", Method.CLONING, 4)
    assert (job.recording.episode_count, job.recording.step_count, len(job.snapshots)) == (2, 200, 3)
    stored = np.frombuffer((EXPORT / BUFFER).read_bytes(), "<f4", offset=28)
    assert np.array_equal(np.concatenate([*job.recording.observations, *job.recording.actions], None), stored)
    assert not job.recording.observations[0].flags.writeable  # it lies in the file


def test_an_export_is_written_as_it_was_read(tmp_path):
    write_export(tmp_path, load_job([EXPORT]))
    for file in (file for file in EXPORT.rglob("*") if file.is_file()):
        ours, theirs = (tmp_path / file.relative_to(EXPORT)).read_bytes(), file.read_bytes()
        assert (
            ours == theirs if file.suffix == ".bin" else json.loads(ours).keys() == json.loads(theirs).keys()
        )


def test_5_7s_export_is_found_by_its_file_names(tmp_path):
    job = load_job([EXPORT])
    write_export(tmp_path, replace(job, config=replace(job.config, release=RELEASES["5.7"])))
    (tmp_path / "Networks").rename(tmp_path / "Elsewhere")
    (tmp_path / "ReplayBuffers/data-config.json").rename(tmp_path / "data-config.json")
    old = load_job([tmp_path])
    assert not list(tmp_path.rglob("model-config.json"))
    assert (old.config.release.name, old.config.memory_size, old.recording) == ("5.7", 4, job.recording)


def test_the_newest_of_each_part_is_taken(export):
    later = export.with_name("20260102000000")
    shutil.copytree(export / "Networks", later / "Networks")
    encoder = replace(parse_snapshot((later / "Networks/network_1.bin").read_bytes()), compatibility_hash=7)
    (later / "Networks/network_1.bin").write_bytes(build_snapshot(encoder))
    (export / "Networks/network_0.bin").touch()  # as copying leaves it; the names still tell
    for paths in ([export.parent], [export, later]):
        assert load_job(paths).snapshots[1] == build_snapshot(encoder)


def test_a_record_file():
    first, second = read_records(RECORD)
    assert [(r.observations.shape, r.actions.shape) for r in (first, second)] == [
        ((3, 4), (3, 1)),
        ((5, 4), (5, 1)),
    ]
    assert (second.observation_hash, second.action_hash, second.observations[0, 0]) == (11, 22, 100)
    assert b"".join(build_records([first, second])) == RECORD.read_bytes()


def test_an_export_and_a_record_in_one_folder_are_both_learnt_from(export):
    hashes = hashes_of_the_export()
    records = [Record(r.observations, r.actions, *hashes) for r in read_records(RECORD)]
    file = write_records(export.with_name("more.record"), *records)
    for paths in ([export.parent], [export, file]):
        job = load_job(paths)
        assert sorted(job.recording.lengths.tolist())[:2] == [3, 5]
        assert (job.recording.observations[0][203, 0], job.config.replay_buffers[0].max_steps) == (100, 208)


def test_records_are_trained_under_a_given_config():
    config = [UE58 / "cloning/config.json"]
    assert load_job([RECORD], config).recording.starts.tolist() == [0, 3]
    with pytest.raises(ProtocolError, match="no data-config"):
        load_job([RECORD])


def test_a_joined_recording_above_the_limit_is_refused(tmp_path):
    episode = Record(np.ones((5000, 4), np.float32), np.ones((5000, 1), np.float32))
    with pytest.raises(ProtocolError, match="the limit is 50000"):
        load_job([EXPORT, write_records(tmp_path / "a.record", episode)], limits=Limits(buffer_bytes=50_000))


@pytest.mark.parametrize("networks", [[], [UE58 / "cloning"]])
def test_a_record_with_other_hashes_than_the_networks_is_refused(networks):
    with pytest.raises(
        ProtocolError, match=r"two-episodes\.record: .*0x0000000B .*0x00000016 .*the encoder has 0x"
    ):
        load_job([EXPORT, RECORD], network_paths=networks)


def test_the_newest_export_is_taken_and_named_whatever_its_name(export):
    old = shutil.copytree(EXPORT, export.with_name("old"))
    (old / BUFFER).write_bytes(b"stale")
    for file in old.rglob("*"):
        os.utime(file, (1e9, 1e9))
    told = []
    assert load_job([export.parent], tell=told.append).recording.step_count == 200
    assert len(told) == 3 and all("newest of 2" in note and str(export) in note for note in told)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses to shorten a mapped file")
def test_a_buffer_that_is_emptied_during_training_is_still_there(export):
    recording = load_job([export]).recording
    (export / BUFFER).write_bytes(b"")
    assert recording == load_job([EXPORT]).recording


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (BUFFER, lambda data: data[:-1], "is cut short, or was made for another config"),
        (BUFFER, lambda data: b"", "the file is empty"),
        (BUFFER, lambda data: data + bytes(800), "800 bytes of the file are left over"),
        (BUFFER, lambda data: data[:16] + bytes(4) + data[20:], "episode 1 starts at 0"),
        ("Networks/network_2.bin", lambda data: data[:-4], "cut short"),
        ("trainer-config.json", lambda data: data[:50], "not JSON"),
    ],
)
def test_a_damaged_file_is_named(export, name, change, words):
    (export / name).write_bytes(change((export / name).read_bytes()))
    with pytest.raises(ProtocolError, match=words) as refusal:
        load_job([export])
    assert str(export / name) in str(refusal.value)


@pytest.mark.parametrize(
    "name", [BUFFER, "trainer-config.json", "Networks/model-config.json", "Networks/network_1.bin"]
)
def test_a_missing_part_is_named(export, name):
    (export / name).unlink()
    with pytest.raises((FileError, ProtocolError), match=name.split("/")[-1]):
        load_job([export])


def test_an_empty_buffer_is_refused_alone_and_passed_over_among_others(export):
    (export / BUFFER).write_bytes(bytes(12))
    for read in (load_job, Recordings):
        with pytest.raises(ProtocolError, match=r"replaybuffer_0\.bin: the recording is empty"):
            read([export])
    told = []
    assert load_job([export, EXPORT], tell=told.append).recording.step_count == 200
    assert told == [f"{export / BUFFER} is empty"]


def test_a_buffer_of_other_schemas_is_refused(export):
    file = export / "ReplayBuffers/data-config.json"
    file.write_bytes(file.read_bytes().replace(b"AutoPerDimension", b"Manual"))
    with pytest.raises(ProtocolError, match="other observations; in the game, the root has Normalization"):
        load_job([export, EXPORT])


def test_every_cut_of_a_record_file_is_refused(tmp_path):
    data = RECORD.read_bytes()
    for length in range(len(data)):
        (cut := tmp_path / f"{length}.record").write_bytes(data[:length])
        with pytest.raises(ProtocolError, match=r"cut short|not a \.record"):
            list(read_records(cut))


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (
            Record(np.zeros((2, 5)), np.zeros((2, 1)), 11, 22),
            "5 observations and 1 actions a step; the config has 4",
        ),
        (Record(np.zeros((2, 4)), np.zeros((2, 1)), 12, 22), "other schema hashes"),
    ],
)
def test_a_record_of_another_game_is_refused(tmp_path, record, words):
    with pytest.raises(ProtocolError, match=words):
        load_job([RECORD, write_records(tmp_path / "other.record", record)], [UE58 / "cloning/config.json"])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_large_recording_is_held_once(tmp_path):
    episode = Record(np.ones((50_000, 4), np.float32), np.ones((50_000, 1), np.float32))
    file = write_records(tmp_path / "large.record", *[episode] * 100)
    program = f"""
import re; from pathlib import Path; from lakit.artifacts.offline import load_job
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
before = peak(); load_job([Path({str(EXPORT)!r}), Path({str(file)!r})]); print(peak() - before)"""
    grown = int(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)
    assert 0.8 < grown / file.stat().st_size < 1.4


def test_an_earlier_result_in_the_folder_is_not_started_from(export):
    (export.parent / "run").mkdir()
    shutil.copy(min(VECTORS.parent.rglob("checkpoint-1.zip")), export.parent / "run/checkpoint.zip")
    told = []
    assert load_job([export.parent], tell=told.append) == load_job([EXPORT]) and not told
