import contextlib
import errno
import io
import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
import time

import pytest

from lakit.artifacts.recording import Kind, Recording, read_records
from lakit.cli import run
from lakit.conformance.recording.recorder import Proxy
from lakit.conformance.recording.transcript import transcribe
from lakit.conformance.recording.writing import Writer
from tests.conformance.recording.support import ENGINE, TRAINER, streams

LAKIT = [sys.executable, "-m", "lakit"]
MINIMAL = [sys.executable, "-m", "lakit.conformance.minimal"]
PATIENCE_S = 120


class Disk(io.BytesIO):
    def close(self):
        pass

    def records(self):
        return list(read_records(io.BytesIO(self.getvalue())))


def listener():
    server = socket.create_server(("127.0.0.1", 0))
    server.settimeout(PATIENCE_S)
    return server


def take(connection, size):
    connection.settimeout(PATIENCE_S)
    data = bytearray()
    while len(data) < size and (piece := connection.recv(size - len(data))):
        data += piece
    return data


@contextlib.contextmanager
def proxied(disk):
    """Gives the game's end and the trainer's."""
    with listener() as front, listener() as back:
        writer = disk.writer = Writer(disk)
        proxy = Proxy(
            front, lambda: socket.create_connection(back.getsockname()), writer, {ENGINE: b"", TRAINER: b""}
        )
        thread = threading.Thread(target=proxy.serve, args=(False, None, print), daemon=True)
        thread.start()
        try:
            with socket.create_connection(front.getsockname()) as game, back.accept()[0] as trainer:
                yield game, trainer
            thread.join(PATIENCE_S)
            assert not thread.is_alive()
        finally:
            proxy.stop()
            writer.close()


def test_both_directions_pass_at_once_and_are_recorded_exactly():
    disk, up, down = Disk(), os.urandom(12 << 20), os.urandom(12 << 20)
    with proxied(disk) as (game, trainer):
        for end, data in ((game, up), (trainer, down)):
            end.settimeout(PATIENCE_S)
            threading.Thread(target=end.sendall, args=(data,), daemon=True).start()
        assert take(game, len(down)) == down  # while the other direction is backed up
        assert take(trainer, len(up)) == up
    for party, data in ((ENGINE, up), (TRAINER, down)):
        assert b"".join(r.data for r in disk.records() if (r.kind, r.party) == (Kind.DATA, party)) == data


def test_a_half_close_is_passed_on_and_leaves_the_other_direction_open():
    with proxied(disk := Disk()) as (game, trainer):
        trainer.sendall(b"\5")
        trainer.shutdown(socket.SHUT_WR)
        assert take(game, 2) == b"\5"
        game.sendall(b"still here")
        game.close()
        assert take(trainer, 99) == b"still here"
    assert [r.party for r in disk.records() if r.kind is Kind.CLOSE] == [TRAINER, ENGINE]


def test_a_trainer_that_never_closes_does_not_keep_the_proxy(monkeypatch):
    monkeypatch.setattr("lakit.conformance.recording.recorder.LINGER_S", 0.1)
    with proxied(Disk()) as (game, trainer):
        game.sendall(b"\6")
        game.shutdown(socket.SHUT_WR)
        assert (take(game, 1), take(trainer, 2)) == (b"", b"\6")


def test_a_reset_is_passed_on_as_one():
    with proxied(disk := Disk()) as (game, trainer):
        game.sendall(b"\6")
        assert take(trainer, 1) == b"\6"
        game.setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("hh" if os.name == "nt" else "ii", 1, 0)
        )
        game.close()
        with pytest.raises(ConnectionError):
            take(trainer, 1)
    assert [r.party for r in disk.records() if r.kind is Kind.RESET] == [ENGINE]


def test_a_disk_that_hangs_holds_nothing_up():
    class Hanging(Disk):
        def flush(self):
            hanging.set()
            released.wait()

    hanging, released = threading.Event(), threading.Event()
    with proxied(disk := Hanging()) as (game, trainer):
        try:
            assert hanging.wait(PATIENCE_S)
            for byte in (b"a", b"b"):
                game.sendall(byte)
                assert take(trainer, 1) == byte
        finally:
            released.set()
    assert [r.data for r in disk.records() if r.kind is Kind.DATA] == [b"a", b"b"]


def test_a_full_disk_ends_the_recording_but_not_the_run():
    class Full(Disk):
        def flush(self):
            raise OSError(errno.ENOSPC, "No space left on device")

    with proxied(disk := Full()) as (game, trainer):
        while not disk.writer.problem:
            time.sleep(0.01)
        game.sendall(b"a")
        assert take(trainer, 1) == b"a"
    assert disk.writer.problem == "No space left on device"


@contextlib.contextmanager
def recorder(path, *arguments):
    command = [*LAKIT, "record", str(path), "--listen", "127.0.0.1:0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, int(re.search(r"listening on 127.0.0.1:(\d+)", process.stderr.readline())[1])
        finally:
            process.kill()


def play(port, *arguments):
    small = ["--steps", "100", "--agents", "2", "--memory", "2", "--iterations", "2"]
    return run(["play", "cartpole", "--connect", f"127.0.0.1:{port}", *small, *arguments])


def test_record_a_launched_trainer_and_replay_it_to_the_same_answers(tmp_path):
    path = tmp_path / "run.lakit"
    path.write_text("an earlier one")
    with recorder(path, "--force", "--", *MINIMAL) as (process, port):
        assert play(port) == 0
        output, _ = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0 and "engine 5.7, PPO, 2 buffers, 2 sets" in output
    assert list(tmp_path.iterdir()) == [path]
    assert run(["replay", str(path), "--tolerance", "0", "--timeout", "120", "--", *MINIMAL]) == 0


@pytest.mark.parametrize("ending", ["kill", "interrupt"])
def test_a_recorder_that_is_ended_leaves_what_it_had(tmp_path, ending):
    if ending == "interrupt" and os.name == "nt":
        pytest.skip("Ctrl-C cannot be sent to one process")
    path, sent = tmp_path / "run.lakit", streams("discrete-stop")[0].read_bytes()[:10711]
    with (
        listener() as trainer,
        recorder(path, "--connect", f"127.0.0.1:{trainer.getsockname()[1]}") as (process, port),
        socket.create_connection(("127.0.0.1", port)) as game,
    ):
        game.sendall(sent)
        while not path.read_bytes().endswith(sent[-1:]) or path.stat().st_size < len(sent) + 100:
            time.sleep(0.02)
        process.kill() if ending == "kill" else process.send_signal(signal.SIGTERM)
        process.communicate(timeout=PATIENCE_S)
        if ending == "interrupt":  # a bare hang-up would crash an editor
            with trainer.accept()[0] as back:
                assert (take(game, 9), take(back, 1 << 20)) == (b"\5" * 4, sent + b"\6")
    transcript = transcribe(Recording(path))
    assert [len(c.entries) for c in transcript.conversations] == [5]
    assert (transcript.damage is None, process.returncode == 0) == (ending == "interrupt",) * 2


def test_what_a_launched_trainer_saves_is_kept_and_its_failure_is_the_last_line(tmp_path):
    program = (
        "import atexit, os, pathlib, runpy, sys\n"
        "pathlib.Path(sys.argv[-1], 'policy.bin').write_text('learnt')\n"
        "atexit.register(lambda: (print('disk full', flush=True), os._exit(3)))\n"
        "runpy.run_module('lakit.conformance.minimal', run_name='__main__')"
    )
    with recorder(tmp_path / "run.lakit", "--", sys.executable, "-c", program) as (process, port):
        assert play(port) == 0
        _, errors = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 1 and errors.endswith("the trainer exited with code 3: disk full\n")
    assert (tmp_path / "run-trainer" / "policy.bin").read_text() == "learnt"


def test_a_finding_gives_exit_code_1(tmp_path):
    with (
        listener() as trainer,
        recorder(tmp_path / "r", "--connect", f"127.0.0.1:{trainer.getsockname()[1]}") as (process, port),
    ):
        with socket.create_connection(("127.0.0.1", port)) as game, trainer.accept()[0] as back:
            game.sendall(b"\x09")
            take(back, 1)
        output, _ = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 1 and "FAIL ENGINE-ORDER" in output


def test_a_trainer_that_is_not_there_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with recorder(tmp_path / "r", "--connect", address, "--timeout", "0.1") as (process, port):
            with socket.create_connection(("127.0.0.1", port)) as game:
                assert take(game, 1) == b""
            output, _ = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 1 and f"LAUNCH-READY: nothing listened on {address}" in output


def test_a_recording_is_replaced_only_by_force_and_only_by_another(tmp_path, capsys):
    path = tmp_path / "run.lakit"
    path.write_text("precious")
    command = ["record", str(path), "--listen", "127.0.0.1:0"]
    dying = ["--", sys.executable, "-c", "raise SystemExit('no torch here')"]
    assert run([*command, *dying]) == 2
    assert "add --force" in capsys.readouterr().err
    assert run([*command, "--force", *dying]) == 1
    assert "no torch here" in capsys.readouterr().err
    listens_and_leaves = "import socket; socket.create_server(('127.0.0.1', {port})).accept()"
    assert run([*command, "--force", "--", sys.executable, "-c", listens_and_leaves]) == 1
    assert "nothing was recorded" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def test_bad_usage_leaves_no_file(tmp_path, capsys):
    with listener() as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert run(["record", str(tmp_path / "r"), "--listen", address, "--connect", address]) == 2
        assert "cannot listen" in capsys.readouterr().err
    assert run(["record", str(tmp_path / "r"), "--listen", address, "--connect", address]) == 2
    assert "give the trainer another port" in capsys.readouterr().err
    assert run(["record", str(tmp_path / "r"), "--transport", "shm"]) == 2
    assert not list(tmp_path.iterdir())


def test_the_stock_trainer_is_recorded_and_replayed_to_the_reference_trainer(tmp_path, stock_56, capsys):
    pytest.importorskip("torch")
    path = tmp_path / "stock.lakit"
    quick = "IterationsPerGather=1", "CriticWarmupIterations=0", "PolicyBatchSize=8", "CriticBatchSize=8"
    with recorder(path, "--engine", "5.6", "--timeout", "300", "--", sys.executable, str(stock_56)) as (
        process,
        port,
    ):
        assert play(port, "--engine", "5.6", "--timeout", "300", *(f"--set={s}" for s in quick)) == 0
        process.communicate(timeout=PATIENCE_S)
    capsys.readouterr()
    assert run(["replay", str(path), "--timeout", "300", "--json", "-"]) == 0
    assert [e["answer"] for e in json.loads(capsys.readouterr().out)["exchanges"]] == ["set", "set"]
