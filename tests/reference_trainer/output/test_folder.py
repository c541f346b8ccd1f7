import json
import os
import shutil
from dataclasses import replace

import pytest

from lakit.codec.errors import DEFAULT_LIMITS
from lakit.reference_trainer import SetupError, TrainingError, read_checkpoint
from lakit.reference_trainer.folder import OutputFolder, new_folder
from tests.reference_trainer.support import Running, play_through, start, until
from tests.windows_paths import folder_of_length, windows_path_limit

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows does not delete a locked file")


def test_a_second_trainer_is_refused_and_told_the_owner(tmp_path):
    with Running(tmp_path) as running:
        game = running.join(start())
        answer = game.play()
        for how in ({"output": tmp_path}, {"output": None, "resume": tmp_path}):
            with pytest.raises(SetupError, match=rf"in use by another trainer \(process {os.getpid()} "):
                Running(**how)
    assert read_checkpoint(tmp_path).snapshots == answer
    assert not list(tmp_path.glob("earlier*"))


def test_the_users_own_files_stay_where_they_are_through_two_runs(tmp_path):
    mine = [tmp_path / "config.json", tmp_path / "Snapshots/best.bin"]
    mine[1].parent.mkdir()
    for path in mine:
        path.write_text("mine")
    for _ in range(2):
        play_through(tmp_path, start(), [0])
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert [folder.name for folder in tmp_path.glob("earlier*")] == ["earlier"]
    for name in ("lakit-config.json", "checkpoint.zip", "Snapshots/policy_latest.bin"):
        assert ((tmp_path / name).exists(), (tmp_path / "earlier" / name).exists()) == (True, True)


@pytest.mark.parametrize("name", ["checkpoint.zip", "train.log", "Snapshots/policy_latest.bin"])
def test_a_file_of_the_users_that_would_be_overwritten_is_refused(tmp_path, name):
    (tmp_path / "Snapshots").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(SetupError, match="is not from a run of lakit's"):
        Running(tmp_path)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]


@posix_only
@pytest.mark.parametrize("blocked", [False, True])
def test_a_folder_that_was_deleted_is_saved_again_or_reported(tmp_path, blocked):
    folder = tmp_path / "out"
    with Running(folder, checkpoint_interval=0) as running:
        game = running.join(start())
        answer = game.play()
        until((folder / "observation-ranges.json").exists)  # the last file that a gather writes
        shutil.rmtree(folder)
        if blocked:
            folder.touch()
        game.stop()
        if blocked:
            with pytest.raises(TrainingError, match="could not be saved"):
                running.outcome()
            return
        running.outcome()
    assert read_checkpoint(folder).snapshots == answer
    assert (folder / "Snapshots/policy_latest.bin").read_bytes() == answer[0]
    assert "saved update 2" in (folder / "train.log").read_text()


def test_latest_snapshots_that_a_kill_left_mixed_are_mended_at_the_next_start(tmp_path, caplog):
    (answer,), _ = play_through(tmp_path, start(), [0])
    (tmp_path / "Snapshots/encoder_latest.bin").write_bytes(start().snapshots[2])
    with Running(None, resume=tmp_path):
        assert (tmp_path / "Snapshots/encoder_latest.bin").read_bytes() == answer[2]
    assert "were not all of update 2" in caplog.text


def test_an_earlier_run_in_the_output_folder_is_kept(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "checkpoint.zip.77.lakit-partial").write_text("left by a kill")
    play_through(tmp_path, start(), [0, 1])
    play_through(tmp_path, start(), [0])
    assert [read_checkpoint(folder).updates for folder in (tmp_path / "earlier", tmp_path)] == [4, 2]
    assert (tmp_path / "notes.txt").exists()
    assert not list(tmp_path.rglob("*partial"))


@pytest.mark.parametrize("name", ["../../out", "/etc/x", "..\\..\\out", "C:\\x", "..", "a\0b", "x" * 999])
def test_no_name_leads_out_of_the_output_folder(tmp_path, name):
    base = tmp_path / "a/b/c"
    assert new_folder(base, name).parent == base / "lakit-runs"
    state = start(SaveSnapshots=True)
    networks = tuple(replace(network, name=name) for network in state.config.networks)
    config = replace(state.config, timestamp=name, networks=networks)
    play_through(base / "chosen", replace(state, config=config), [0])
    assert all(base / "chosen" in path.parents for path in tmp_path.rglob("*") if path.is_file())


def test_two_runs_never_share_a_default_folder(tmp_path):
    assert len({new_folder(tmp_path, "Training") for _ in range(3)}) == 3


def test_an_output_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="cannot write to the output folder"):
        Running(tmp_path / "file/out")


def numbered(folder):
    return sorted(path.name for path in folder.glob("checkpoint_[0-9]*"))


def test_keep_deletes_and_overwrites_only_its_own_checkpoints(tmp_path):
    options = {"keep": 1, "continue_run": True, "checkpoint_interval": 0}
    _, result = play_through(tmp_path, start(), [0], **options)
    mine = {"checkpoint_1.zip": "checkpoint.zip", "checkpoint_4.zip": "checkpoint.zip"}
    mine["checkpoint_20261229.zip"] = "checkpoint_2.zip"
    for name, original in mine.items():
        shutil.copy(tmp_path / original, tmp_path / name)
    play_through(tmp_path, result.checkpoint, [1, 2, 3], **options)
    assert numbered(tmp_path) == sorted([*mine, "checkpoint_8.zip"])
    assert {read_checkpoint(tmp_path / name).updates for name in mine} == {2}
    play_through(tmp_path, start(), [])
    assert (numbered(tmp_path), numbered(tmp_path / "earlier")) == (sorted(mine), ["checkpoint_8.zip"])


@pytest.mark.parametrize("option", ["resume", "init_from"])
@pytest.mark.parametrize("name", ["checkpoint_2.zip", "checkpoint_best.zip"])
def test_the_checkpoint_that_a_run_starts_from_stays_in_place(tmp_path, option, name):
    play_through(tmp_path, start(), [0, 1], keep=2, checkpoint_interval=0)
    before = (tmp_path / name).read_bytes()
    for seeds in ([0, 1, 2] if name == "checkpoint_2.zip" else [], []):
        play_through(tmp_path, start(), seeds, keep=1, checkpoint_interval=0, **{option: tmp_path / name})
    assert (tmp_path / name).read_bytes() == before
    assert read_checkpoint(tmp_path / "earlier").updates == 4


@pytest.mark.parametrize("length", [100, 120, 155])
def test_every_project_in_which_the_engines_files_fit_on_windows_can_be_trained(tmp_path_factory, length):
    pytest.importorskip("tensorboard")
    task = folder_of_length(tmp_path_factory.mktemp("p"), length) / "Intermediate/LearningAgents/Training0"
    assert len(str(task / "Configs" / f"shared-memory-{'x' * 38}.json")) == length + 104 <= 259
    arguments = ("Training", "Socket", "127.0.0.1:0", str(task))
    state = start(SaveSnapshots=True, UseTensorBoard=True)
    with windows_path_limit() as refused:
        folders = {play_through(None, state, [0], arguments=arguments, keep=1)[1].folder for _ in range(2)}
    assert (refused, len(folders)) == ([], 2)
    for folder in folders:
        assert folder.parent == task / "lakit-runs"
        assert folder.name.startswith("Training_" if length <= 120 else "run")
        assert (folder / "BestSnapshots/encoder_best.bin").exists() and list(folder.glob("TensorBoard/*"))


@pytest.mark.parametrize("before", ["", '{"whole": 1}\n'])
def test_a_torn_line_is_dropped_and_every_line_is_strict_json(tmp_path, before):
    path = tmp_path / "metrics.jsonl"
    output = OutputFolder(tmp_path, DEFAULT_LIMITS)
    path.write_text(before + '{"torn": "' + "x" * 2000)
    output.write_event("gather", {"mine": float("nan")})
    output.close()
    assert json.loads(path.read_text().removeprefix(before))["mine"] is None
