import json

import pytest

from lakit import cli
from lakit.codec import RELEASES
from lakit.codec.config import standard_config
from lakit.codec.config_json import build_config
from lakit.codec.schemas import actions, observations
from tests.inspection.logs import play, write_log


def game(widths, sizes=(9, 9, 9, 9), **more):
    seen = observations.And({name: observations.Continuous(width) for name, width in widths.items()})
    return standard_config(seen, actions.Continuous(1), sizes, **more)


@pytest.fixture
def diff(tmp_path, capsys):
    def diff(new):
        write_log(tmp_path / "Game.log", *play(game({"A": 1, "B": 2})))
        (tmp_path / "new.json").write_bytes(build_config(new))
        code = cli.run(
            ["spec", "diff", str(tmp_path / "Game.log"), str(tmp_path / "new.json"), "--json", "-"]
        )
        return code, [(c["kind"], c["element"]) for c in json.loads(capsys.readouterr().out)["changes"]]

    return diff


@pytest.mark.parametrize(
    ("new", "changes"),
    [
        (game({"A": 1, "C": 1, "B": 2}), [("added", "C")]),
        (game({"B": 2}), [("removed", "A")]),
        (game({"B": 2, "A": 1}), [("moved", "A"), ("moved", "B")]),
        (game({"A": 3, "B": 2}), [("resized", "A")]),
        (game({"A": 1, "B": 2}, memory_size=8), [("changed", None)]),
        (game({"A": 1, "B": 2}, sizes=(99, 9, 9, 9)), [("changed", None)]),
    ],
)
def test_a_change_that_networks_do_not_survive_is_named(diff, new, changes):
    assert diff(new) == (1, changes)


def test_networks_survive_a_changed_setting(diff):
    assert diff(game({"A": 1, "B": 2}).with_settings({"Seed": 1})) == (0, [("changed", None)])


def test_networks_of_5_5_do_not_fit_the_same_game_on_a_later_engine(diff):
    assert diff(game({"A": 1, "B": 2}, release=RELEASES["5.6"]))[0] == 0
    assert diff(game({"A": 1, "B": 2}, release=RELEASES["5.5"]))[0] == 1


def test_a_game_is_not_compared_with_a_protocol(tmp_path, capsys):
    assert cli.run(["spec", "diff", "5.6", str(write_log(tmp_path / "a.log", *play(game({"A": 1}))))]) == 2
    assert "two of a kind" in capsys.readouterr().err
