import sys
import threading
import time

import psutil
import pytest

from lakit.processes.child import ChildProcess
from lakit.processes.registry import end_everything
from lakit.processes.tree import is_alive
from lakit.transport import LaunchError

LONG = 120
SLEEP = "import time; print('up'); time.sleep(600)"


def python(code, **options):
    return ChildProcess([sys.executable, "-S", "-c", code], **options)


def until(condition):
    deadline = time.monotonic() + LONG
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


@pytest.mark.parametrize("own_parent", [False, True])
def test_both_streams_and_the_exit_code_arrive(own_parent):
    code = "import os; os.write(1, b'out\\n'); os.write(2, b'\\x1b[2Jerr \\xff\\n'); os._exit(7)"
    with python(code, own_parent=own_parent) as process:
        assert process.wait(LONG)
        assert process.exit_code == 7
        until(lambda: "err" in process.output_tail())
        assert process.output_tail() == "out\n\\x1b[2Jerr \\xff"


def test_an_undrained_pipe_blocks_the_trainer_and_only_a_tail_is_kept():
    with python("for i in range(5000): print(i, 'x' * 999)", drain=False) as process:
        assert not process.wait(0.5)
        process.draining = True
        until(lambda: process.output_tail(1).startswith("4999 "))
        assert process.output_bytes > 5_000_000
        assert len(process.output_tail(10_000)) < 100_000


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", ["", "start_new_session=True", "env={**os.environ, 'A': 'b'}, close_fds=False"]
)
def test_closing_kills_a_grandchild_whose_parent_has_exited(options):
    child = f"subprocess.Popen([sys.executable, '-S', '-c', 'import time; time.sleep(600)'], {options})"
    with python(f"import os, subprocess, sys; print({child}.pid)") as process:
        assert process.wait(LONG)
        until(lambda: process.output_bytes)
        orphan = psutil.Process(int(process.output_tail()))
        assert is_alive(orphan)
    assert not is_alive(orphan)


def test_cpu_time_counts_children():
    burn = "import time\\nwhile time.process_time() < 0.3: pass\\nprint(1)\\ntime.sleep(600)"
    with python(f"import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', '{burn}'])") as process:
        until(process.output_tail)
        assert process.cpu_seconds() > 0.25


def test_the_trainer_outlives_its_killed_parent():
    with python(SLEEP + " # marker", own_parent=True) as process:
        until(process.output_tail)
        parent = psutil.Process(process.pid).parent()
        assert parent != psutil.Process() and "marker" not in " ".join(parent.cmdline())
        process.kill_parent()
        assert process.alive and not is_alive(parent)
    assert not process.alive


def test_everything_can_be_ended_from_another_thread():
    processes = [python(SLEEP) for _ in range(3)]
    thread = threading.Thread(target=end_everything)
    thread.start()
    thread.join()
    assert not any(process.alive for process in processes)


def test_closing_one_leaves_its_neighbour_alone():
    with python(SLEEP) as first, python(SLEEP) as second:
        first.close()
        assert (first.alive, second.alive) == (False, True)


@pytest.mark.parametrize("own_parent", [False, True])
@pytest.mark.parametrize(
    ("name", "mode", "reason"),
    [
        ("absent", None, "no such program"),
        ("train.py", 0o644, "put python before it"),
        ("junk.exe", 0o755, ""),
    ],
)
def test_a_command_that_cannot_start_says_why(tmp_path, name, mode, reason, own_parent):
    if mode:
        (tmp_path / name).write_text("not a program")
        (tmp_path / name).chmod(mode)
    with pytest.raises(LaunchError, match=f"cannot start .*{reason}"):
        ChildProcess([str(tmp_path / name)], own_parent=own_parent)


def test_a_refused_ctrl_break_is_named_although_python_has_killed_the_process(monkeypatch):
    def kill_as_on_windows(_process, _signal):
        trainer.close()
        raise SystemError("kill returned a result with an exception set") from OSError("Invalid handle")

    with python(SLEEP) as trainer, monkeypatch.context() as patch:
        patch.setattr(psutil.Process, "send_signal", kill_as_on_windows)
        with pytest.raises(OSError, match=r"refused Ctrl-Break .Invalid handle"), trainer.interrupting():
            pass
