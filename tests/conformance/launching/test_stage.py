import codecs
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from lakit.codec import RELEASES, Control, Method, Transport, parse_config_files, read_regions
from lakit.conformance.launching import NoConnection, Stage, Target
from lakit.conformance.launching.ports import ReservedPort
from lakit.transport import LaunchError, region_exists
from tests.conformance.engine.scripts import tiny_config

SHM = Transport.SHARED_MEMORY
IDLE = Target((sys.executable, "-S", "-c", "import time; time.sleep(600)"))


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    assert not list(tmp_path.iterdir())


def test_the_socket_command_line_with_logging_off():
    with Stage(IDLE, method=Method.CLONING, logging=False, task="Walk") as stage:
        task, p, _, *rest = stage.command_line[4:]
        address = f"127.0.0.1:{stage.address[1]}"
        assert [task, p, *rest] == [
            "Walk",
            "-p",
            "-m",
            "train_behavior_cloning",
            "",
            "Socket",
            address,
            str(stage.temp_dir),
        ]
        assert stage.temp_dir.parts[-2:] == ("Intermediate", "LearningAgents")


def test_the_shared_memory_command_lines():
    with Stage(IDLE, RELEASES["5.8"], SHM) as stage:
        assert stage.command_line[-4:] == [
            "SharedMemory",
            str(stage.temp_dir / "Training0"),
            "-g",
            stage.controls.name,
        ]
        assert "--nne-cpu-path" in stage.command_line and stage.temp_dir.name == "LearningCore"
    with Stage(IDLE, RELEASES["5.5"], SHM) as stage:
        file = stage.config_files["whole"]
        assert stage.command_line[-5:] == ["train_ppo", "SharedMemory", stage.controls.name, "1", str(file)]
        assert file.parent == stage.temp_dir / "Configs" and not file.exists()


def test_placeholders_are_filled_and_nothing_is_appended():
    target = Target((*IDLE.command, "--port={port}", '{"a": {b}}'))
    with Stage(target) as stage:
        assert stage.command_line[4:] == [f"--port={stage.address[1]}", '{"a": {b}}']
    with pytest.raises(LaunchError, match="only with --transport socket"):
        Stage(target, transport=SHM)


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_the_files_name_regions_that_last_until_freed(release):
    with Stage(IDLE, release, SHM) as stage:
        regions, _ = stage.create_regions(tiny_config(release))
        assert (
            read_regions(parse_config_files([path.read_bytes() for path in stage.config_files.values()]))
            == regions
        )
        names = [region.name for region in regions if region.name]
        assert all(map(region_exists, names)) and not stage.controls.read(Control.ConfigSignal)
        stage.free_regions()
        assert not any(map(region_exists, names)) and region_exists(stage.controls.name)
        regions, _ = stage.create_regions(tiny_config(release))
    assert not (
        region_exists(regions.networks[0].name) or region_exists(stage.controls.name) or stage.process.alive
    )


def test_an_accent_in_the_folder_makes_a_file_utf_16():
    with Stage(IDLE, transport=SHM, folder="Mon été") as stage:
        stage.create_regions(tiny_config(), edit=lambda files: files["data"].update(Extra=1), newline="\r\n")
        assert stage.config_files["trainer"].read_bytes().startswith(codecs.BOM_UTF16_LE)
        assert stage.config_files["data"].read_bytes().endswith(b'\t"Extra": 1\r\n}')


def test_a_port_is_held_by_one_stage_at_a_time(monkeypatch):
    with ThreadPoolExecutor(8) as pool:
        ports = list(pool.map(lambda _: ReservedPort(), range(20)))
    monkeypatch.setattr("lakit.conformance.launching.ports._PORTS", [port.number for port in ports] * 10)
    try:
        assert len({port.number for port in ports}) == 20
        with pytest.raises(LaunchError, match="free port"):
            Stage(IDLE)
    finally:
        for port in ports:
            port.close()


def test_connecting_says_what_became_of_the_trainer():
    with (
        Stage(Target((sys.executable, "-S", "-c", "raise SystemExit(4)"))) as stage,
        pytest.raises(NoConnection, match="exited with code 4"),
    ):
        stage.connect(120)
    with Stage(IDLE) as stage, pytest.raises(NoConnection, match=r"within 0\.05 s"):
        stage.connect(0.05)


def test_the_connection_is_like_the_engines_and_closes_with_the_stage():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Stage(Target(connect=listener.getsockname())) as stage,
    ):
        connection = stage.connect(120)
        assert stage.process is None and connection.getblocking()
        assert not connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    assert connection.fileno() == -1


def test_a_command_that_cannot_start_leaves_nothing():
    with pytest.raises(LaunchError):
        Stage(Target(("no-such-trainer",)), transport=SHM)
