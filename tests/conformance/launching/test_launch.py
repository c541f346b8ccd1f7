import codecs
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from lakit.codec import RELEASES, Control, Method, Transport
from lakit.codec.config_json import parse_config_files
from lakit.codec.regions import read_regions
from lakit.conformance.launch import NoConnection, ReservedPort, TrainerLaunch
from lakit.conformance.target import Target
from lakit.transport import LaunchError
from lakit.transport.memory import region_exists
from tests.engine.stand_in.scripts import tiny_config

SHM = Transport.SHARED_MEMORY
IDLE = Target((sys.executable, "-S", "-c", "import time; time.sleep(600)"))


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    assert not list(tmp_path.iterdir())


def test_the_socket_command_line_with_logging_off():
    with TrainerLaunch(IDLE, method=Method.CLONING, logging=False, task="Walk") as launch:
        task, p, _, *rest = launch.command_line[4:]
        address = f"127.0.0.1:{launch.address[1]}"
        assert [task, p, *rest] == [
            "Walk",
            "-p",
            "-m",
            "train_behavior_cloning",
            "",
            "Socket",
            address,
            str(launch.temp_dir),
        ]
        assert launch.temp_dir.parts[-2:] == ("Intermediate", "LearningAgents")


def test_the_shared_memory_command_lines():
    with TrainerLaunch(IDLE, RELEASES["5.8"], SHM) as launch:
        assert launch.command_line[-4:] == [
            "SharedMemory",
            str(launch.temp_dir / "Training0"),
            "-g",
            launch.controls.name,
        ]
        assert "--nne-cpu-path" in launch.command_line and launch.temp_dir.name == "LearningCore"
        assert "learning_core.train_ppo" in launch.command_line
    with TrainerLaunch(IDLE, RELEASES["5.5"], SHM) as launch:
        file = launch.slots[0].files["whole"]
        assert launch.command_line[-5:] == ["train_ppo", "SharedMemory", launch.controls.name, "1", str(file)]
        assert file.parent == launch.temp_dir / "Configs" and not file.exists()


def test_placeholders_are_filled_and_nothing_is_appended():
    target = Target((*IDLE.command, "--port={port}", '{"a": {b}}'))
    with TrainerLaunch(target) as launch:
        assert launch.command_line[4:] == [f"--port={launch.address[1]}", '{"a": {b}}']
    with pytest.raises(LaunchError, match="only with --transport socket"):
        TrainerLaunch(target, transport=SHM)


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_the_files_name_regions_that_last_until_freed(release):
    with TrainerLaunch(IDLE, release, SHM) as launch:
        regions, _ = launch.create_regions(tiny_config(release))
        assert (
            read_regions(parse_config_files([path.read_bytes() for path in launch.slots[0].files.values()]))
            == regions
        )
        names = [region.name for region in regions if region.name]
        assert all(map(region_exists, names)) and not launch.controls.read(Control.ConfigSignal)
        launch.free_regions()
        assert not any(map(region_exists, names)) and region_exists(launch.controls.name)
        regions, _ = launch.create_regions(tiny_config(release))
    assert not (
        region_exists(regions.networks[0].name) or region_exists(launch.controls.name) or launch.process.alive
    )


def test_an_accent_in_the_folder_makes_a_file_utf_16():
    with TrainerLaunch(IDLE, transport=SHM, folder="Mon été") as launch:
        launch.create_regions(tiny_config(), edit=lambda file: file.update(Extra=1), newline="\r\n")
        assert launch.slots[0].files["trainer"].read_bytes().startswith(codecs.BOM_UTF16_LE)
        assert launch.slots[0].files["data"].read_bytes().endswith(b'\t"Extra": 1\r\n}')


def test_a_port_is_held_by_one_launch_at_a_time(monkeypatch):
    with ThreadPoolExecutor(8) as pool:
        ports = list(pool.map(lambda _: ReservedPort(), range(20)))
    monkeypatch.setattr("lakit.conformance.launch._PORTS", [port.number for port in ports] * 10)
    try:
        assert len({port.number for port in ports}) == 20
        with pytest.raises(LaunchError, match="free port"):
            TrainerLaunch(IDLE)
    finally:
        for port in ports:
            port.close()


def test_connecting_says_what_became_of_the_trainer():
    with (
        TrainerLaunch(Target((sys.executable, "-S", "-c", "raise SystemExit(4)"))) as launch,
        pytest.raises(NoConnection, match="exited with code 4"),
    ):
        launch.connect(120)
    with TrainerLaunch(IDLE) as launch, pytest.raises(NoConnection, match=r"within 0\.05 s"):
        launch.connect(0.05)


def test_the_connection_is_like_the_engines_and_closes_with_the_launch():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        TrainerLaunch(Target(connect=listener.getsockname())) as launch,
    ):
        connection = launch.connect(120)
        assert launch.process is None and connection.getblocking()
        assert not connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    assert connection.fileno() == -1


def test_a_command_that_cannot_start_leaves_nothing():
    with pytest.raises(LaunchError):
        TrainerLaunch(Target(("no-such-trainer",)), transport=SHM)
