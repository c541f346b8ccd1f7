import json
import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lakit.artifacts.loading import load_game
from lakit.cli import run
from lakit.codec import RELEASES, Method, Transport, build_snapshot, encode, parse_config, parse_snapshot
from lakit.codec.config import standard_config
from lakit.codec.config_json import build_config
from lakit.codec.schemas import actions, observations
from lakit.conformance.cases.case import Script, Setup, flat, ordinary_conversation
from lakit.conformance.cases.check import all_cases
from lakit.engine.game import GameError, OtherGameNeeded, build_game
from lakit.engine.networks.building import declaring, networks_for
from lakit.engine.networks.forward import evaluate
from lakit.fuzz.reproduction import read_reproduction
from tests.conformance.cases import trainers

TRAINER = Path(__file__).with_name("one_game_trainer.py")
SEEN = observations.And({"Beacon": observations.Continuous(3), "Speed": observations.Continuous(1)})
MOVES = actions.And({"Thrust": actions.Continuous(2), "Gear": actions.DiscreteExclusive(3)})


def rover(release="5.6", method=Method.PPO, seen=SEEN, shape=None, **more):
    """A config and its networks."""
    sizes = [0] * (4 if method is Method.PPO else 3)
    more = {"memory_size": 6, **more}
    config = standard_config(seen, MOVES, sizes, method=method, release=RELEASES[release], **more)
    config = config.with_settings({"PolicyBatchSize": 2048} if method is Method.PPO else {})
    networks = networks_for(config, seed=5, **(shape or {"hidden_size": 20}))
    return declaring(config, list(networks.values())), networks


def rover_game(**more):
    config, _ = rover(**more)
    return build_game(config)


def save(config, networks, folder=Path()):
    (folder / "game.json").write_bytes(build_config(config))
    for role, network in networks.items():
        (folder / f"{role}.bin").write_bytes(build_snapshot(network))
    return [
        "--config",
        str(folder / "game.json"),
        "--networks",
        *(str(folder / f"{r}.bin") for r in networks),
    ]


def trainer(fault, config):
    name, sizes = next(iter(config.observation_schema.elements)), (str(n.size) for n in config.networks)
    return ["--", sys.executable, str(TRAINER), fault, name, ",".join(sizes)]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["rover", "ue56-seek"])
def game(request):
    """The config, and the arguments that name it without networks."""
    if request.param == "rover":
        config, networks = rover()
        return config, save(config, networks)[:2]
    if not (folder := os.environ.get("LAKIT_REAL_FILES")):
        pytest.skip("LAKIT_REAL_FILES is not set")
    path = Path(folder, "ue56-seek", "config-merged.json")
    return parse_config(path.read_bytes()), ["--config", str(path)]


def check(only, *arguments):
    chosen = [word for id in only.split() for word in ("--only", id)]
    code = run(["check", "--transport", "socket", "--json", "out.json", *chosen, *arguments])
    return code, {case["id"]: case for case in json.loads(Path("out.json").read_bytes())["cases"]}


def verdicts(cases):
    return {id: case["verdict"] for id, case in cases.items()}


@pytest.mark.slow
def test_a_trainer_for_one_game_passes_with_its_config_only(game):
    config, named = game
    code, cases = check("config.crlf experience.non-finite schema.edges", *named, *trainer("only", config))
    expected = {"config.crlf": "pass", "experience.non-finite": "pass", "schema.edges": "skipped"}
    assert (code, verdicts(cases)) == (0, expected)
    assert cases["config.crlf"]["engine"] == "5.6" and "other schemas" in cases["schema.edges"]["message"]
    assert check("reply.each", *trainer("only", config))[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "id"), [("batch", "game.own-settings"), ("steps", "experience.cut")])
def test_a_trainer_that_trips_on_one_game_fails_with_its_config_only(game, fault, id):
    config, named = game
    code, cases = check(id, *named, *trainer(fault, config))
    assert (code, verdicts(cases)) == (1, {id: "fail"})
    assert {"batch": "out of memory", "steps": "too many steps"}[fault] in cases[id]["output"]
    assert " ".join(named) in cases[id]["rerun"].replace("'", "").replace('"', "")
    assert check("experience.cut", *trainer(fault, config))[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "id", "verdict"),
    [("slow-on-real-work", "game.in-time", "fail"), ("never-pings", "game.pings", "warn")],
)
def test_silence_under_the_games_own_settings_is_caught(fault, id, verdict):
    own = rover_game(max_steps=400)
    selection = {"game": own, "release": own.config.release, "transports": (Transport.SOCKET,)}
    assert [result.verdict for result in trainers.check(fault, id, **selection)] == [verdict]


def test_the_list_marks_the_cases_that_would_be_skipped(capsys):
    assert run(["check", "--list", *save(*rover())]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "skipped: it needs other schemas" in lines["schema.edges"] and "skipped" not in lines["game.pings"]


@pytest.mark.slow
def test_small_limits_skip_the_buffers_that_pass_them_and_shorten_the_rest():
    config, networks = rover(max_episodes=3, max_steps=20, memory_size=0)
    only = "experience.alignment experience.full-* experience.cut experience.non-finite game.own-settings"
    code, cases = check(only, *save(config, networks), *trainer("only", config))
    assert "MaxEpisodeNum of 3" in cases["experience.alignment"]["message"]
    assert cases.pop("experience.alignment")["verdict"] == "skipped"
    assert (code, set(verdicts(cases).values())) == (0, {"pass"})


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs POSIX quoting")
def test_a_fuzz_reproduction_holds_the_game(capsys):
    config, networks = rover()
    named, limits = save(config, networks), ["--seed", "1", "--shrink-seconds", "0", "--jobs", "2"]
    assert run(["fuzz", *named, *limits, "--conversations", "4", *trainer("only", config)]) == 0
    assert run(["fuzz", *named, *limits, "--conversations", "12", *trainer("steps", config)]) == 1
    found, _, rest = capsys.readouterr().out.partition("\n  rerun ")
    assert "| too many steps" in found
    replay = shlex.split(rest.splitlines()[0])
    for path in Path().glob("*.*"):
        path.unlink()
    (saved,) = Path("lakit-output", "fuzz").iterdir()
    assert read_reproduction(saved, None).game().snapshots == tuple(map(build_snapshot, networks.values()))
    assert run(replay[replay.index("fuzz") :]) == 1


@pytest.mark.parametrize("command", ["check", "fuzz"])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--config game.json --method cloning", "trains with PPO"),
        ("--config game.json --engine 5.5", "has no DiscreteExclusive observation"),
        ("--networks policy.bin critic.bin encoder.bin decoder.bin", "give its config"),
        ("--config game.json --networks policy.bin policy.bin encoder.bin decoder.bin", "critic"),
    ],
)
def test_what_contradicts_the_game_is_bad_usage(command, arguments, words, capsys):
    save(*rover("5.7", seen=observations.DiscreteExclusive(3)))
    assert run([command, *arguments.split(), "--", sys.executable]) == 2
    assert words in capsys.readouterr().err


def test_the_release_and_the_method_are_the_configs(capsys):
    save(*rover("5.5", Method.CLONING))
    _, cases = check("schema.edges", "--config", "game.json")
    assert "engine 5.5; method cloning" in capsys.readouterr().out
    _, cases = check("schema.edges", "--config", "game.json", "--engine", "5.8")
    assert cases["schema.edges"]["engine"] == "5.8"


@pytest.mark.parametrize(
    "shape", [{"hidden_size": 37}, {"hidden_size": 300, "hidden_layers": 3}, {"hidden_size": 64, "gru": True}]
)
def test_networks_are_built_to_the_declared_sizes(shape):
    config, _ = rover("5.7", shape=shape)
    built = build_game(config)
    assert list(map(len, built.snapshots)) == [network.size for network in config.networks]
    assert not built.origin.notes


def test_a_size_that_no_network_has_is_approached_and_named():
    config, _ = rover()
    config = replace(config, networks=(replace(config.networks[0], size=300_001), *config.networks[1:]))
    built = build_game(config)
    assert len(built.snapshots[0]) == pytest.approx(300_001, rel=0.03) and "300,001" in built.origin.notes[0]


def test_a_games_tracking_server_is_left_alone(tmp_path):
    (tmp_path / "config.json").write_bytes(build_config(rover()[0].with_settings({"UseMLflow": True})))
    assert not load_game([tmp_path / "config.json"]).config.options.use_mlflow


def test_every_case_that_runs_keeps_the_games_schemas_sizes_and_names():
    own = rover_game()
    for script in {
        case.script
        for case in all_cases()
        if not (case.script.misfit(own) or case.script.option == "baseline")
    }:
        sent = script.setup.game(own.config.release, Method.PPO, own)
        assert replace(sent.config, settings=own.config.settings, options=own.config.options) == own.config
        assert sent.snapshots == own.snapshots


@pytest.mark.parametrize("own", [{"schemas": flat(9)}, {"memory": 0}, {"max_steps": 9}, {"adjust": str}])
def test_a_case_with_a_game_of_its_own_is_skipped_unless_any_will_do(own):
    assert Script(ordinary_conversation, Setup(**own)).misfit(rover_game())
    assert not Script(ordinary_conversation, Setup(**own, any_game=True)).misfit(rover_game())


def test_a_buffer_that_would_take_long_to_play_repeats_episodes_that_the_policy_played():
    own = rover_game(max_steps=10**7, max_episodes=10**5, shape={"hidden_size": 128})
    policy, _, encoder, _ = networks = [parse_snapshot(data) for data in own.snapshots]
    played = own.play(networks, [30, 7] * 2000, np.random.default_rng(0))
    assert played.step_count == 74_000 and encode(played, own.config)
    last = played.starts[-2:] + played.lengths[-2:] - 1
    inputs = np.hstack([evaluate(encoder, played.observations[0][last]), played.memory_states[0][last]])
    assert evaluate(policy, inputs)[:, -6:] == pytest.approx(played.final_memory_states[0][-2:], abs=1e-5)
    with pytest.raises(OtherGameNeeded, match="256 MiB"):
        own.play(networks, [1000] * 10**4, np.random.default_rng(0))


def test_a_buffer_without_room_is_refused():
    with pytest.raises(GameError, match="no room"):
        rover_game(max_steps=0)
