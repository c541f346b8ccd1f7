import errno
import os
import threading

import pytest

from lakit.files import FileError, GrowingFile, check_writable, read_file, replacing, write_file, write_files

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX links, modes or devices")


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    return tmp_path / "old"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_file_is_replaced_whole_and_missing_folders_are_made(old, tmp_path):
    write_file(old, b"new")
    assert contents(tmp_path) == {"old": b"new"}
    write_file(tmp_path / "a" / "b" / ("x" * 250), b"deep")
    assert contents(tmp_path / "a" / "b") == {"x" * 250: b"deep"}


def test_an_interrupted_write_leaves_the_old_file(old, tmp_path):
    with pytest.raises(KeyboardInterrupt), replacing(old) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"old": b"old"}


def test_if_one_of_several_files_fails_none_changes(old, tmp_path, monkeypatch):
    synced = []

    def full_after_one(descriptor):
        if synced:
            raise OSError(errno.ENOSPC, "No space left on device")
        synced.append(descriptor)

    monkeypatch.setattr(os, "fsync", full_after_one)
    with pytest.raises(FileError, match=r"^cannot write .*: No space left on device$"):
        write_files({tmp_path / "other": b"new", old: b"new"})
    assert contents(tmp_path) == {"old": b"old"}


@posix_only
def test_a_link_is_followed_and_the_mode_is_kept(old, tmp_path):
    old.chmod(0o640)
    (tmp_path / "link").symlink_to(old)
    write_file(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o640)


@posix_only
def test_a_pipe_is_written_to_and_read_from(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    check_writable(pipe)
    threading.Thread(target=write_file, args=(pipe, b"x" * 100_000), daemon=True).start()
    assert read_file(pipe, 100_000) == b"x" * 100_000
    assert pipe.is_fifo()


def test_checking_a_place_changes_nothing(old, tmp_path):
    check_writable(old)
    check_writable(tmp_path / "new" / "folder" / "file")
    for path in (tmp_path, old / "inside"):
        with pytest.raises(FileError, match="cannot write"):
            check_writable(path)
    with pytest.raises(FileError, match="cannot write"):
        check_writable(tmp_path / "new" / "file", make_folders=False)
    assert contents(tmp_path) == {"old": b"old"}


def test_a_file_is_read_up_to_its_limit(old):
    assert read_file(old, 3) == b"old"
    with pytest.raises(FileError, match=r"old: it has 3 bytes, more than the limit of 2 bytes$"):
        read_file(old, 2)


@posix_only
def test_an_endless_device_is_refused_long_before_the_limit(tmp_path):
    (tmp_path / "zero").symlink_to("/dev/zero")
    with pytest.raises(FileError, match="more than the limit of 16777216 bytes"):
        read_file(tmp_path / "zero", 1 << 40)


def test_a_growing_file_spares_the_old_one_and_what_a_killed_run_left(old, tmp_path):
    (tmp_path / "old.new").write_bytes(b"killed")
    with GrowingFile(old) as file:
        assert len(contents(tmp_path)) == 2
        file.write(b"new")
        assert contents(tmp_path) == {"old": b"old", "old.new": b"killed", "old.new2": b"new"}
    file.keep()
    assert contents(tmp_path) == {"old": b"new", "old.new": b"killed"}
