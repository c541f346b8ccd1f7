import os
from pathlib import Path

import pytest

from lakit.artifacts.loading import load_config
from lakit.codec import RELEASES, ProtocolError, parse_config
from lakit.codec.config import standard_config
from lakit.codec.config_json import build_config, build_config_file, export_documents
from lakit.codec.schemas import actions, observations
from lakit.codec.words import Method
from lakit.inspection.files import inspect_files
from tests.inspection.logs import play, write_log

TESTS = Path(__file__).parents[1]


def game(width, **more):
    sizes = [100] * (3 if more else 4)
    return standard_config(observations.Continuous(width), actions.Continuous(1), sizes, **more)


def found(path):
    told = []
    return load_config(path, told.append).observation_schema.vector_size, told


def write(path, data, age=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (1e9 - age, 1e9 - age))
    return path


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "Game.uproject", b"{}")


def test_a_file_is_read_without_a_remark(tmp_path):
    assert found(write(tmp_path / "any.txt", build_config(game(3)))) == (3, [])


@pytest.mark.parametrize("by_file", [False, True])
def test_a_project_gives_its_newest_config_and_names_it(project, by_file):
    configs = project.parent / "Intermediate" / "LearningAgents" / "Configs"
    newest = write(configs / "a.json", build_config(game(5)))
    write(configs / "b.json", build_config(game(4)), age=60)
    write(configs / "notes.json", b'{"Networks": 1}', age=-60)
    write(project.parent / "Content" / "c.json", build_config(game(6)), age=-60)
    path = project if by_file else project.parent
    assert found(path) == (5, [f"using the newest of 2 configs: {newest}"])


@pytest.mark.parametrize("flat", [False, True])
def test_a_config_in_several_files_is_joined(tmp_path, flat):
    config = game(7, method=Method.CLONING, release=RELEASES["5.8"])
    for task in ("Training10", "Training9"):
        for part, document in export_documents(config, "x").items():
            name = Path(config.release.config.export_files[part])
            write(tmp_path / task / (f"Configs/{name.name}" if flat else name), build_config_file(document))
    told = []
    read = load_config(tmp_path, told.append)
    assert read.has_trainer_config and read.networks == config.networks
    assert "Training10" in told[0]


def test_a_project_with_no_config_of_its_own_has_that_of_its_log(project):
    write_log(project.parent / "Saved" / "Logs" / "Game.log", *play(game(2)), *play(game(8)), *play())
    width, (told,) = found(project)
    assert width == 8 and "newest of 2" in told and "Game.log, Play 2" in told


def test_the_files_that_macos_adds_are_no_project_and_no_log(project):
    write_log(project.parent / "Saved/Logs/Game.log", *play(game(2)))
    for name in ("._Game.uproject", "Saved/Logs/._Game.log"):
        write(project.parent / name, b"\0\5\26\7", age=-2e9)
    assert found(project)[0] == 2 and not inspect_files([project]).errors


def test_a_folder_with_no_config_says_where_one_comes_from(project):
    with pytest.raises(ProtocolError, match="holds no config"):
        found(project)


def test_a_broken_newest_config_is_not_passed_over(tmp_path):
    write(tmp_path / "old.json", build_config(game(4)), age=60)
    write(tmp_path / "new.json", build_config(game(4))[:-9])
    with pytest.raises(ProtocolError, match=r"new\.json: .*not JSON"):
        found(tmp_path)


@pytest.mark.parametrize("pattern", ["*.zip", "*.lakit*"])
def test_a_stored_checkpoint_and_a_recording_have_a_config(pattern):
    assert found(min(TESTS.rglob(pattern)))[0] > 0


def test_a_real_log_has_the_config_that_its_trainer_saved(field_files, real_files):
    saved = parse_config((real_files / "ue56-seek" / "config-merged.json").read_bytes())
    config = load_config(field_files / "ue56-game.log", print)
    assert (config.observation_schema, config.networks) == (saved.observation_schema, saved.networks)
