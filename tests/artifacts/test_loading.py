"""Loading a game. tests/cli/test_same_files.py takes the loader through every command."""

from lakit.artifacts.loading import load_game
from lakit.codec import RELEASES
from lakit.engine.agents import prepare
from tests.conformance.recording.support import ENGINE, opening, save


def test_the_release_to_be_played_has_no_say_in_how_a_recordings_config_is_read(tmp_path):
    game = prepare("cartpole", release=RELEASES["5.5"], memory=0).game
    path = save(tmp_path / "run.lakit", (ENGINE, opening(game)))
    assert load_game([path], release=RELEASES["5.7"]).config.release == RELEASES["5.5"]
