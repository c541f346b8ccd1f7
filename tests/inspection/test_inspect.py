import json
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lakit import cli, codec
from lakit.codec.config import standard_config
from lakit.codec.config_json import build_config, build_config_file, config_file_documents
from lakit.codec.regions import plan_regions, regions_document
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.schemas import observations as obs
from lakit.engine.networks.building import build_networks
from tests.engine.networks.samples import ACTION, OBSERVATION, model, words
from tests.paths import VECTORS

ROLES = ["policy", "critic", "encoder", "decoder"]


def write(name, data):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return name


def make_game(observation=OBSERVATION, method=codec.Method.PPO, release="5.7", **settings):
    networks = build_networks(observation, ACTION, hidden_size=4, memory_size=2, **settings)._asdict()
    sizes = []
    for role in codec.words.ROLES[method]:
        sizes.append(len(data := codec.build_snapshot(networks[role])))
        write(f"{role}.bin", data)
    config = standard_config(
        observation, ACTION, sizes, memory_size=2, method=method, release=codec.RELEASES[release]
    )
    write("config.json", build_config(config))
    return config


def write_parts(config, folder="."):
    regions = regions_document(config, plan_regions(config))
    documents = config_file_documents(config, regions, "Temp")
    return {part: write(f"{folder}/{part}.json", build_config_file(d)) for part, d in documents.items()}


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make_game()


@pytest.fixture
def inspect(capsys):
    """Runs both forms, which have to agree on the exit code. Returns that, the JSON and all the text."""

    def run(*arguments):
        arguments = ["inspect", *map(str, arguments)]
        code, text = cli.run(arguments), capsys.readouterr()
        assert cli.run([*arguments, "--json"]) == code
        document = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        assert document["format"] == 1
        return code, document, text.out + text.err

    return run


@pytest.mark.parametrize("release", ["5.5", "5.6", "5.7"])
def test_the_sizes_on_the_wire_follow_the_release(inspect, release):
    make_game(obs.Continuous(3), release=release)
    code, document, text = inspect("config.json")
    (report,) = document["files"]
    modifiers, version = (0, 0) if release == "5.5" else (14, 4)
    step, episode = 4 * (3 + 6 + modifiers + 2 + 1), 4 + 4 + 1 + 4 * (3 + 2)
    assert (code, report["release"]) == (0, release)
    assert report["replay_buffers"][0]["bytes_when_full"] == 13 + version + 10_000 * step + 1000 * episode
    assert report["networks"][0]["bytes_to_engine"] == 5 + version + Path("policy.bin").stat().st_size
    assert f"{step} bytes a step, {episode} more an episode" in text


def test_a_config_shows_its_schemas_and_what_is_unusual_in_its_settings(inspect, config):
    data = build_config(config.with_settings({"GaeLambda": 0.9}))
    text = " ".join(inspect(write("config.json", data.replace(b'"Seed"', b'"Sead"')))[2].split())
    assert "Enemies: Set 24 7 MaxNum 3" in text
    assert "Use: DiscreteExclusive 3 3 3 4 Num 3" in text
    assert "GaeLambda 0.9 (default 0.95)" in text
    assert "Seed 1234 (not in the file)" in text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_config_saved_on_windows_reads_like_a_clean_one(inspect, config, encoding):
    clean = inspect(write("saved.txt", build_config(config)))
    text = json.dumps(json.loads(build_config(config), parse_int=float), indent=1)
    assert inspect(write("saved.txt", ("\r\n" + text.replace("\n", "\r\n")).encode(encoding))) == clean


@pytest.mark.parametrize("kind", ["snapshot", "model", "uasset"])
def test_a_network_shows_its_layers(inspect, kind):
    data = Path("critic.bin").read_bytes()
    asset = words(0x9E2A83C1) + bytes(5001) + words(len(data) - 24) + data[24:] + b"None"
    code, document, text = inspect(write("x", {"snapshot": data, "model": data[24:], "uasset": asset}[kind]))
    (report,) = document["files"]
    inputs = OBSERVATION.encoded_size + 2
    assert (code, report["kind"], report["snapshot_bytes"]) == (0, kind, len(data))
    assert report["parameters"] == report["layers"][0]["parameters"] == (inputs + 1) * 4 + 20 + 5
    assert f"Biases [4], Weights [{inputs}, 4]" in text
    assert inspect(write("x.uexp", asset[4:]))[1]["files"][0]["layers"] == report["layers"]


def test_a_weight_that_is_not_finite_is_a_finding(inspect):
    write("critic.bin", Path("critic.bin").read_bytes()[:-8] + struct.pack("<2f", np.nan, np.inf))
    code, document, text = inspect("critic.bin")
    finding = "critic.bin: root.Layers[4].Weights is not finite in 2 of 4 values, starting with nan at [2, 0]"
    assert (code, document["findings"]) == (1, [finding])
    assert finding in text


def test_networks_find_their_roles_without_names_and_in_any_order(inspect):
    for name, role in zip("dcba", ROLES, strict=True):
        Path(f"{role}.bin").rename(f"{name}.bin")
    code, document, text = inspect("*.bin", "config.json")
    assert (code, [match["role"] for match in document["fit"]["networks"]]) == (0, ROLES[::-1])
    assert "The networks fit the config" in text
    assert inspect("config.json", "a.bin")[1]["fit"]["missing_roles"] == ROLES[:3]


def test_a_misfit_names_both_sides(inspect):
    make_game(obs.Continuous(17))
    data = Path("encoder.bin").read_bytes()
    make_game(obs.Continuous(18))
    message = "the encoder takes 17 values; the Observations stream has 18"
    others = ["policy.bin", "critic.bin", "decoder.bin"]
    for name, rest in [("encoder.bin", []), ("old.bin", others), ("old.bin", [])]:
        code, document, text = inspect("config.json", write(name, data), *rest)
        assert (code, document["fit"]["fits"]) == (1, False)
        assert message in text


def test_a_layer_that_the_release_cannot_load_is_a_finding(inspect):
    for release, expected in [("5.7", 0), ("5.6", 1)]:
        make_game(release=release, gru=True)
        code, _, text = inspect("config.json", "policy.bin")
        assert code == expected
    assert "engine 5.6 cannot load the GRUCell layer at root.Layers[1]" in text


def test_a_config_that_contradicts_itself_is_a_finding(inspect, config):
    write("config.json", build_config(replace(config, networks=config.networks[:2])))
    code, document, text = inspect("config.json", "decoder.bin")
    assert (code, document["fit"]) == (1, None)
    assert "PPO needs 4 networks" in text


@pytest.mark.parametrize("method", DEFAULT_RELEASE.methods)
def test_the_three_shared_memory_files_are_read_together_or_alone(inspect, method):
    parts = write_parts(make_game(method=method))
    code, document, _ = inspect(*sorted(parts.values(), reverse=True), "policy.bin")
    assert (code, document["files"][0]["method"], len(document["files"][0]["paths"])) == (0, method, 3)
    for part, kind in {"data": "config", "trainer": "trainer-config", "regions": "regions"}.items():
        code, document, _ = inspect(parts[part], "policy.bin")
        assert (code, document["files"][0]["kind"]) == (0, kind)


def test_the_files_of_two_runs_are_joined_by_folder(inspect, config):
    first, second = (write_parts(config.with_settings({"Seed": seed}), f"run{seed}") for seed in (1, 2))
    code, document, text = inspect(
        second["trainer"], first["data"], second["data"], first["trainer"], "policy.bin"
    )
    assert (code, [report["settings"]["Seed"] for report in document["files"][:2]]) == (0, [1, 2])
    assert "give only one config" in text


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("missing", None, "No such file"),
        ("Empty", None, "this is a folder"),
        ("a", b"", "the file is empty"),
        ("a", b"hello", "this is not a config"),
        ("a.uasset", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.json", b"[]", "expected an object"),
        ("a", b'{"Networks": ', "line 1, column 14"),
        ("a", b'{"PolicyNetworkByteNum": 1, "TrainerMethod": "PPO"}', "engine 5.4"),
        ("a", b'{"TrainerMethod": "SAC"}', "'SAC' is not PPO"),
        ("a", model(1, 1, 99, 0), "(at root.Layers[0], offset 16)"),
    ],
)
def test_an_unreadable_file_gets_one_sentence_and_does_not_stop_the_others(inspect, name, data, message):
    Path("Empty").mkdir()
    code, document, text = inspect(name if data is None else write(name, data), "critic.bin")
    assert (code, [report["kind"] for report in document["files"]]) == (2, ["unreadable", "snapshot"])
    assert message in document["files"][0]["error"]
    assert text.endswith(f"lakit: {name}: {document['files'][0]['error']}\n")


def test_the_limits_can_be_changed(inspect):
    assert inspect("config.json", "--limit", "config=1K")[0] == 2
    assert inspect("policy.bin", "--limit", "snapshot=1K")[0] == 2
    deep = write("deep", model(*[1, 1] * 1100, 12, 1))
    assert inspect(deep)[0] == 2
    assert len(inspect(deep, "--limit", "nesting=1100")[1]["files"][0]["layers"]) == 1101


def test_an_unknown_observation_type_is_pointed_out(inspect, config):
    code, _, text = inspect(write("config.json", build_config(config).replace(b'"Set"', b'"SET"')))
    assert code == 0
    assert "Enemies: SET 24 7 UNKNOWN TYPE" in " ".join(text.split())


def test_a_name_cannot_control_the_terminal(inspect):
    make_game(obs.And({"\x1b[2J[red]\nFindings\ud800": obs.Continuous(1)}))
    code, _, text = inspect(write("[a].json", Path("config.json").read_bytes()))
    assert code == 0
    assert "\\x1b[2J[red]\\nFindings\\ud800: Continuous" in text


def test_every_real_file_is_read_and_the_matching_sets_fit(inspect, real_files):
    files = sorted(real_files.glob("*/*"))
    code, document, _ = inspect(*files)
    assert (code, len(document["files"])) == (0, len(files))
    for name, expected in [
        ("ue56-seek/config-merged", 0),
        ("ue55-plane/config", 0),
        ("ue55-plane/config-earlier", 1),
    ]:
        path = real_files / f"{name}.json"
        code, document, _ = inspect(path, *path.parent.glob("*.bin"))
        assert (code, document["fit"]["missing_roles"]) == (expected, [])


UE58 = VECTORS / "ue58"


def test_an_export_is_one_config_with_its_networks_and_its_buffer(inspect):
    code, document, text = inspect(UE58 / "export")
    files = {file["kind"]: file for file in document["files"]}
    assert (code, document["fit"]["fits"], document["fit"]["missing_roles"]) == (0, True, [])
    assert (files["config"]["release"], files["config"]["model"]["MemoryStateSize"]) == ("5.8", 4)
    assert (files["replay-buffer"]["episodes"], files["replay-buffer"]["steps"]) == (2, 200)
    assert "Normalization AutoPerDimension" in text


@pytest.mark.parametrize("name", ["Networks", "ReplayBuffers", "trainer-config.json"])
def test_each_part_of_an_export_reads_alone(inspect, name):
    assert inspect(UE58 / "export" / name)[0] == 0


def test_a_cut_replay_buffer_is_named(inspect):
    buffer = Path("export/ReplayBuffers/replaybuffer_0.bin")
    shutil.copytree(UE58 / "export", "export")
    buffer.write_bytes(buffer.read_bytes()[:-3])
    code, _, text = inspect("export")
    assert code == 2 and f"{buffer}: the file is cut short" in text
    assert "name the export's folder" in inspect(buffer)[2]


def test_a_record_file_and_whether_it_fits_a_config(inspect):
    code, document, _ = inspect(UE58 / "two-episodes.record", UE58 / "cloning/config.json")
    widths = {"observation_width": 4, "action_width": 1, "observation_hash": 11, "action_hash": 22}
    assert (code, document["files"][0]["lengths"]) == (0, [3, 5])
    assert document["files"][0]["schemas"] == [{**widths, "episodes": 2}]
    code, _, text = inspect(UE58 / "two-episodes.record", UE58 / "ppo-no-memory.json")
    assert code == 1 and "the config has 119 and 27" in text


def test_a_hazard_is_a_warning(inspect):
    code, document, text = inspect(UE58 / "ppo-no-memory.json")
    assert (code, [hazard["code"] for hazard in document["files"][0]["hazards"]]) == (0, ["auto-unscaled"])
    assert "arrives in the game's own units" in text
