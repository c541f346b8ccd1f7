"""`--init-from` with networks that are not in a checkpoint."""

import pytest

from lakit.cli import run
from lakit.codec import FitError, Method, parse_config
from lakit.codec.schemas import actions, observations
from lakit.codec.snapshot.files import read_network
from lakit.engine.game import build_game, build_sample_game
from lakit.reference_trainer import Options
from lakit.reference_trainer.origin import Origin
from lakit.transport import Run

ONE, MOVE = observations.Continuous(1), actions.Continuous(2)
SEEN = observations.And({"Place": observations.Continuous(2), "Speed": ONE})


def saved(folder, game, label):
    folder.mkdir(exist_ok=True)
    files = [folder / f"{role}_{label}.bin" for role in game.config.roles]
    for file, data in zip(files, game.snapshots, strict=True):
        file.write_bytes(data)
    return files


def first_state(path, game):
    return Origin(Options(init_from=path)).admit(Run(game.config, game.snapshots), trust_game=True)


@pytest.mark.parametrize("method", [Method.PPO, Method.CLONING])
def test_a_game_of_the_same_sizes_gets_the_weights_with_the_highest_number(tmp_path, method):
    trained, game = (
        build_sample_game(SEEN, MOVE, method=method, seed=1),
        build_sample_game(SEEN, MOVE, seed=2),
    )
    saved(tmp_path / "Snapshots", trained, 1000)
    saved(tmp_path / "Snapshots", build_sample_game(SEEN, MOVE, method=method, seed=3), 200)
    for role, network in first_state(tmp_path, game).networks.items():
        assert network.root == trained.networks.get(role, game.networks[role]).root
        assert network.compatibility_hash == game.networks[role].compatibility_hash


def test_other_sizes_are_refused_by_name(tmp_path):
    saved(tmp_path, build_sample_game(SEEN, MOVE), 0)
    with pytest.raises(FitError, match="the encoder takes 3 values and gives 3, and the game's takes 1"):
        first_state(tmp_path, build_sample_game(ONE, MOVE))


def test_the_files_can_be_named_one_by_one(tmp_path, monkeypatch):
    trained, found = build_sample_game(SEEN, MOVE, seed=1), []
    files = [file.rename(tmp_path / f"{n}.bin") for n, file in enumerate(saved(tmp_path, trained, 0))]

    def stop(self, options):
        found.append(options.init_from)
        raise FitError("far enough")

    with monkeypatch.context() as patch:
        patch.setattr(Origin, "__init__", stop)
        assert run(["train", "--init-from", *map(str, files), "--threads", "1"]) == 2
    assert first_state(found[0], build_sample_game(SEEN, MOVE, seed=2)).snapshots == trained.snapshots


def test_a_real_folder_gives_its_weights_to_its_game(real_files):
    folder = real_files / "ue55-plane"
    state = first_state(folder, build_game(parse_config((folder / "config.json").read_bytes())))
    assert state.snapshots[0][24:] == (folder / "policy.snapshot.bin").read_bytes()[24:]


def test_real_assets_with_a_set_give_their_weights_to_a_game_that_is_built_alike(field_files):
    others = observations.Set(3, observations.And({"Angle": ONE, "Distance": ONE}))
    seen = observations.And({"A": ONE, "Others": others, "B": ONE, "C": ONE})
    done = actions.And(dict.fromkeys("ABCDEFGH", actions.Continuous(1)))
    game = build_sample_game(seen, done, memory=64, hidden_size=128)
    for role, network in first_state(field_files / "ue55-set", game).networks.items():
        asset = field_files / f"ue55-set/DA_FSM{role.title()}2.uasset"
        assert network.root == read_network(asset.read_bytes()).root
    with pytest.raises(FitError, match="the encoder takes 12 values and gives 132"):
        first_state(field_files / "ue55-set", build_sample_game(SEEN, done))
