import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from lakit.processes.child import ChildProcess
from lakit.processes.command import find_program
from lakit.processes.registry import Group, end_everything, register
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


def test_only_a_tail_of_the_output_is_kept():
    with python("for i in range(5000): print(i, 'x' * 999)") as process:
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


def test_a_closed_group_ends_its_own_and_refuses_new_ones():
    group = Group()
    with python(SLEEP) as member, python(SLEEP) as other:
        register(member, group)
        group.close()
        assert (member.alive, other.alive) == (False, True)
        with pytest.raises(InterruptedError):
            register(other, group)


def test_a_failure_is_the_exit_code_and_the_last_line():
    with python("print('starting'); raise SystemExit('no disk')") as failed, python("print('done')") as fine:
        assert failed.wait(LONG) and fine.wait(LONG)
        until(lambda: "disk" in failed.output_tail())
        assert (failed.failure(), fine.failure()) == ("exited with code 1: no disk", "")


@pytest.mark.parametrize(("used", "exits"), [(1, True), (0, False)])
def test_only_a_busy_process_is_waited_for(monkeypatch, used, exits):
    monkeypatch.setattr("lakit.processes.child._IDLE_S", 0.01)
    with python("import time; time.sleep(0.2)" if exits else SLEEP) as process:
        seconds = iter(range(10**6))
        monkeypatch.setattr(process, "cpu_seconds", lambda: used * next(seconds))
        process.wait_while_busy(LONG)
        assert process.alive != exits


def test_on_windows_a_path_gets_its_extension_as_in_a_shell(tmp_path, monkeypatch):
    monkeypatch.setattr("lakit.processes.command.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setenv("PATHEXT", ".COM;.EXE;.BAT")
    monkeypatch.chdir(tmp_path)
    for name in ("trainer", "trainer.bat", "trainer.exe"):
        (tmp_path / name).touch(0o755)
    assert find_program("./trainer") == "./trainer.exe"
    assert find_program("./trainer.bat") == "./trainer.bat"


def test_a_flooded_log_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("lakit.processes.child._LARGEST_LOG", 100_000)
    with python("print('x' * 1_000_000); print('end')", log=tmp_path / "logs/a.log") as process:
        until(lambda: process.output_tail(1) == "end")
    assert 100_000 < sum(file.stat().st_size for file in (tmp_path / "logs").iterdir()) < 300_000
