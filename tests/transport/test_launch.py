from pathlib import Path

import pytest

from lakit.codec import RELEASES, Transport
from lakit.transport import LaunchError
from lakit.transport.launch import Launch, parse_launch

MAC_GUID = "-__-AAARIjNEVWZ3iJmquw"
GUIDS = ["{FBFFFE00-0011-2233-4455-66778899AAB%d}" % i for i in range(2)]  # noqa: UP031
VALUES = {
    "task": "Socket",
    "module_dir": "/My Game/Binaries",
    "module": "train_ppo",
    "log_digit": "0",
    "address": "127.0.0.2:5",
    "temp_dir": "/temp",
    "task_dir": "/temp/Task0",
    "config_file": "/temp/Configs/a.json",
    "guid": MAC_GUID,
    "nne_dir": "/nne",
}


@pytest.mark.parametrize("log_flag", ["-l", "", '""'])
@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_every_releases_command_line(release, log_flag):
    socket, memory = (parse_launch(release.arguments(t, **VALUES, log_flag=log_flag)) for t in Transport)
    assert (socket.transport, socket.host, socket.port, socket.folder) == (
        Transport.SOCKET,
        "127.0.0.2",
        5,
        Path("/temp"),
    )
    assert (memory.transport, memory.guids) == (Transport.SHARED_MEMORY, (MAC_GUID,))
    assert (memory.config_file or memory.folder) == Path(
        VALUES["config_file" if release.name == "5.5" else "task_dir"]
    )
    assert socket.by_engine and memory.by_engine


def test_no_arguments_mean_the_default_socket():
    assert parse_launch([]) == Launch(Transport.SOCKET, "Training", "127.0.0.1", 48491)


def test_the_stock_flags_for_attaching():
    launch = parse_launch(["Run", "SharedMemory", "base", "--num-processes=3", "-c", "-d"])
    assert (launch.task, launch.games, launch.create_controls, launch.make_task_folder) == (
        "Run",
        3,
        True,
        True,
    )
    assert not launch.by_engine
    assert parse_launch(["Run", "SharedMemory", "-g", *GUIDS, "base", "-n", "5"]).games == 2
    launch = parse_launch(["Run", "Socket", ":1", "temp", "--batch-size", "4"])
    assert (launch.min_batch, launch.max_batch, launch.by_engine) == (4, 4, False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("Run Pipe x", "name no transport"),
        ("Run Socket localhost", "not HOST:PORT"),
        ("Run Socket a:70000", "not HOST:PORT"),
        ("Run Socket a:1 temp --threads 2", "lakit's own go before it"),
        ("Run SharedMemory folder", "needs -g GUID"),
        ("Run SharedMemory folder -c -n 0", "-n needs a whole number"),
        ("Run SharedMemory folder -g", "-g needs a value"),
        ("Run SharedMemory a b -c", "2 arguments follow"),
    ],
)
def test_a_wrong_command_line_says_what_is_wrong(arguments, words):
    with pytest.raises(LaunchError, match=words):
        parse_launch(arguments.split())


@pytest.mark.parametrize("words", ["s.yaml Training", "@s.yaml Training", "@s.yaml", "s.yaml"])
def test_a_settings_file_is_named_as_unread(words, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.yaml").touch()
    parse_launch(["s.yaml", "-p", "folder", "-m", "module", "Socket", "127.0.0.1:1", "temp"])
    assert not caplog.text  # the engine could have sent that
    parse_launch([*words.split(), "Socket", "127.0.0.1:1"])
    assert "s.yaml' is not read" in caplog.text
