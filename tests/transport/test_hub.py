from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import RELEASES, ConfigMessage, InitialNetwork, Method, Stop
from lakit.codec.config_json import build_config
from lakit.transport import Cause, Ending, Tally
from tests.transport.scripted import WORLD, Table, buffer, world


def waiting_game(**policy):
    table = Table(**policy)
    game = table.join()
    game.play()
    assert len(table.gather()) == 1
    return table, game


def test_pings_come_only_while_a_game_waits():
    table = Table()
    game = table.join()
    table.run(5)
    assert game.heard() == ""
    game.play()
    assert [delivery.experience for delivery in table.gather()] == [buffer()]
    table.run(3)
    table.publish(32)
    table.run(5)
    assert game.heard() == "...v32"


def test_a_set_is_one_write():
    table, game = waiting_game()
    table.publish(0)
    assert [len(write) for write in game.writes] == [sum(9 + len(snapshot) for snapshot in WORLD.snapshots)]


def test_no_ping_lands_inside_a_write_that_is_held_up():
    table, game = waiting_game()
    game.room = 100
    table.publish(1)
    game.play()
    table.run(5)
    game.room = 1 << 30
    table.run()
    assert game.heard() == "v1."


def test_a_stuck_learner_lets_the_game_go_and_never_answers_late():
    table, game = waiting_game(stall_limit=3)
    table.run(2)
    table.hub.progress()
    table.run(12)
    table.publish(1)
    assert (game.heard(), game.closed, table.hub.ending.cause) == (".....CCCC", True, Cause.STALLED)


@pytest.mark.parametrize(("release", "completes"), [("5.7", "CCCC"), ("5.5", "C")])
def test_complete_frees_the_engine_and_waits_for_it(release, completes):
    table, game = waiting_game(world=world(release=RELEASES[release]))
    table.hub.complete()
    table.run(3)
    assert (game.heard(), game.shut, table.hub.ending) == (completes, True, None)
    game.ended = True
    table.run()
    assert table.hub.ending.cause is Cause.COMPLETED


def test_the_last_networks_come_before_complete():
    table, game = waiting_game()
    table.hub.publish(WORLD.snapshots, 8)
    table.hub.complete()
    table.run()
    game.play()
    table.run(6)
    assert (game.heard(), table.hub.ending.cause, table.hub.tally.declined) == ("v8CCCC", Cause.COMPLETED, 1)


def test_a_cloning_game_gets_the_newest_set_and_one_complete():
    table, game = waiting_game(world=world(method=Method.CLONING))
    table.run(3)
    game.room = 10
    for version in (1, 2, 3):
        table.publish(version)
    table.hub.complete()
    game.room = 1 << 30
    table.run(60)
    assert (game.heard(), table.hub.ending) == ("v1v3C", None)


def test_an_empty_buffer_gets_the_current_networks():
    table, game = waiting_game()
    table.publish(4)
    game.play(())
    assert table.gather() == []
    assert (game.heard(), table.hub.tally) == ("v4v4", Tally(joined=1, received=2, empty=1, gathered=1))


def test_a_buffer_that_comes_early_waits_in_the_socket():
    table, game = waiting_game()
    game.play((4,))
    assert table.gather() == []
    table.publish(1)
    assert [delivery.experience.step_count for delivery in table.gather()] == [4]


def test_a_gather_waits_for_every_game_until_the_deadline_and_only_once():
    table = Table(gather_deadline=4)
    quick, slow = table.join(), table.join()
    quick.play()
    table.run(3)
    assert table.gather() == []
    table.run(1)
    assert len(table.gather()) == 1
    table.publish(1)
    quick.play()
    assert [(d.played_by.version, d.age) for d in table.gather()] == [(1, 0)]
    table.publish(2)
    slow.play()
    assert table.gather() == []
    quick.play()
    assert [(d.played_by.version, d.age) for d in table.gather()] == [(-1, 2), (2, 0)]
    assert slow.heard() == ""


def test_too_few_games_for_a_batch_play_again():
    table = Table(min_batch=3)
    game = table.join()
    for _ in range(2):
        game.play()
        assert (table.gather(), game.heard()) == ([], "v0")
    game.play()
    assert (len(table.gather()), game.heard()) == (3, "")


def test_buffers_beyond_the_largest_batch_wait_for_the_next():
    table = Table(max_batch=2)
    games = [table.join() for _ in range(3)]
    for game in games:
        game.play()
    assert len(table.gather()) == 2
    table.publish(1)
    assert [game.heard() for game in games] == ["v1", "v1", ""]


def test_with_a_lead_a_game_plays_on_but_only_so_far():
    table, game = waiting_game(lead=1)
    assert game.heard() == "v0"
    game.play()
    table.run(2)
    table.publish(32)
    assert game.heard() == "..v32"
    assert [delivery.age for delivery in table.gather()] == [1]


@pytest.mark.parametrize(
    "junk", [b"", b"GET / HTTP/1.1\r\n", b"\x16\3\1", b"\1\3\0\0\0abc", b"\1\xff\xff\xff\x7f", b"\6junk"]
)
def test_junk_is_dropped_and_ends_nothing(junk):
    table = Table()
    stranger = table.connect()
    stranger.unread += junk
    stranger.ended = True
    table.run()
    assert (stranger.closed, table.hub.ending) == (True, None)


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([ConfigMessage(b'{"Networks": ')], "not JSON"),
        (
            [ConfigMessage(build_config(WORLD.config)), InitialNetwork(1, WORLD.snapshots[1])],
            "network 1 came where network 0",
        ),
        (
            [ConfigMessage(build_config(WORLD.config)), buffer()],
            "sent experience where only initial networks or Stop",
        ),
        ([ConfigMessage(build_config(WORLD.config))] * 2, "has the id 0 again"),
    ],
)
def test_a_game_that_breaks_the_protocol_is_refused(messages, words):
    table = Table()
    table.connect().say(*messages)
    table.run()
    assert table.hub.ending.cause is Cause.REFUSED
    assert words in table.hub.ending.reason


def test_networks_that_do_not_fit_are_refused():
    table = Table(replace(world(3), config=world(4).config))
    table.join(replace(table.world, snapshots=tuple(bytes(n.size) for n in table.world.config.networks)))
    assert table.hub.ending.reason.startswith("network 0: ")


def test_episodes_that_do_not_tile_are_refused():
    table = Table()
    table.join().say(replace(buffer(), lengths=np.array([3, 1])))
    assert (table.gather(), table.hub.ending.cause) == ([], Cause.REFUSED)


def test_a_refusal_does_not_show_an_mlflow_password():
    table = Table()
    table.join()
    table.join(world(settings={"MLflowTrackingUri": "https://me:secret@localhost"}))
    assert "MLflowTrackingUri" in table.hub.tally.refusal and "secret" not in table.hub.tally.refusal


def test_a_game_with_a_flat_config_is_trained_with_its_settings_and_joins_a_nested_one():
    table, nested = Table(), world(settings={"Seed": 7})
    table.join(replace(nested, config=replace(nested.config, flat=True)))
    table.join(nested)
    assert table.hub.tally.joined == 2
    assert table.hub.run.config.flat and table.hub.run.config.settings.seed == 7


def test_a_game_with_another_config_is_refused_with_the_difference(caplog):
    table = Table(world(memory=2))
    table.join()
    welcome = table.join(world(memory=2, settings={"Seed": 5}, release=RELEASES["5.6"], seed=9))
    other = table.join(world(memory=2, settings={"PolicyWindow": 9}))
    assert (welcome.heard(), other.heard(), table.hub.ending) == ("", "CCCC", None)
    assert "TrainerSettings.PPOSettings.PolicyWindow is 9, where the run has 4" in caplog.text


@pytest.mark.parametrize(("keep_waiting", "cause"), [(False, Cause.LOST), (True, None)])
def test_the_session_ends_with_its_last_game(keep_waiting, cause):
    table = Table(keep_waiting=keep_waiting)
    first, second = table.join(), table.join()
    first.say(Stop())
    table.run()
    assert table.hub.ending is None
    second.unread += b"\2\0\0"
    second.ended = True
    table.run()
    assert (table.hub.ending and table.hub.ending.cause) == cause
    assert keep_waiting or "inside Experience.version" in table.hub.ending.reason


def test_a_silent_game_counts_as_gone_until_it_is_back():
    table = Table()
    paused, other = table.join(idle_limit=5), table.join()
    table.run(6)
    assert table.hub.game_count == 1
    paused.play()
    other.play()
    assert (len(table.gather()), table.hub.game_count) == (2, 2)


def test_snapshots_of_another_length_never_reach_the_game():
    table, _ = waiting_game()
    with pytest.raises(ValueError, match="the game's networks have"):
        table.hub.publish([snapshot + b"\0" for snapshot in WORLD.snapshots], 1)


def test_a_refused_game_gets_complete_and_is_read_to_the_end_while_the_run_goes_on():
    table = Table()
    table.join()
    refused = table.join()
    refused.unread += b"\x63" * 100_000
    table.run(30)
    assert (refused.heard(), refused.unread, refused.closed, table.hub.ending) == ("CCCC", b"", False, None)
    refused.ended = True
    table.run()
    assert refused.closed


def test_complete_follows_a_set_that_is_half_sent():
    table, game = waiting_game()
    game.room = 100
    table.publish(1)
    table.hub.end(Ending(Cause.INTERRUPTED, "Ctrl-C"))
    game.room = 1 << 30
    table.run(2)
    assert (game.heard(), game.closed) == ("v1CCCC", False)
    table.run(4)
    assert game.closed
