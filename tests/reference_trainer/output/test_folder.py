import os
import shutil
from dataclasses import replace

import pytest

from lakit.codec.errors import DEFAULT_LIMITS
from lakit.reference_trainer import SetupError, TrainingError, read_checkpoint
from lakit.reference_trainer.output.folder import OutputFolder
from tests.reference_trainer.support import Running, play_through, start, until

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows does not delete a locked file")


def new_folder(base, task):
    output = OutputFolder(None, base, task, DEFAULT_LIMITS)
    output.close()
    return output.path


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
        until(lambda: "gather 1" in (folder / "train.log").read_text())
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
    assert len({OutputFolder(None, tmp_path, "Training", DEFAULT_LIMITS).path for _ in range(3)}) == 3


def test_an_output_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="cannot write to the output folder"):
        Running(tmp_path / "file/out")
