import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from lakit.codec import ConfigMessage, InitialNetwork, Method, Stop
from lakit.codec.config_json import build_config
from lakit.transport import Cause, Ending, Session, SessionOptions
from lakit.transport.link import Peer
from tests.team_game import Socket, Team
from tests.transport.scripted import Table, buffer, world


def named(pattern, **options):
    game = world(**options)
    networks = tuple(replace(n, name=pattern.format(n.name)) for n in game.config.networks)
    return replace(game, config=replace(game.config, networks=networks))


RED, BLUE = named("Red{}"), named("Blue{}", seed=1)
FIRST, SECOND = named("{}Network_0"), named("{}Network_1", seed=1)


def answer(table):
    """Returns the gather's team and how many buffers it had, or None if none is due."""
    if not (deliveries := table.gather()):
        return None
    team = deliveries[0].team
    table.hub.publish(team.networks.snapshots, 1)
    table.hub.step()
    return team.name, len(deliveries)


@pytest.mark.parametrize("other", [BLUE, named("Red{}", width=3), named("Red{}", memory=7)])
def test_other_assets_schemas_or_sizes_are_a_team_that_nobody_waits_for(other):
    table = Table(max_teams=2)
    red, _ = table.join(RED), table.join(other)
    red.play()
    assert (answer(table), len(table.hub.roster.teams)) == (("RedPolicy", 1), 2)


def test_a_learner_for_one_team_never_gives_a_second_its_networks():
    table = Table()
    red, blue = table.join(RED), table.join(BLUE)
    red.play()
    assert (answer(table), red.heard(), blue.heard()) == (("RedPolicy", 1), "v1", "CCCC")
    assert "serves one team only" in table.hub.tally.refusal


def test_generated_names_that_take_turns_are_teams_and_wait_only_once(caplog):
    caplog.set_level("INFO")
    table = Table(max_teams=2)
    first, second = table.join(FIRST), table.join(SECOND)
    first.play()
    assert answer(table) is None
    table.run(2)
    assert answer(table) == ("PolicyNetwork_0", 1)
    for game, name in ((second, "PolicyNetwork_1"), (first, "PolicyNetwork_0")):
        game.play()
        assert answer(table) == (name, 1)
    assert "is taken for a new team" in caplog.text


def test_a_slow_copy_that_was_taken_for_a_team_is_pooled_once_it_waits_beside_the_other():
    table = Table(max_teams=2)
    first, second = table.join(FIRST), table.join(SECOND)
    first.play()
    table.run(2)
    answer(table)
    for _ in range(2):
        first.play()
        second.play()
        answers = list(iter(lambda: answer(table), None))
    assert answers == [("PolicyNetwork_0", 2)]


@pytest.mark.parametrize("max_teams", [1, 2])
def test_a_game_that_is_undecided_at_the_end_is_neither_made_a_team_nor_refused(max_teams):
    table = Table(max_teams=max_teams)
    first, _ = table.join(FIRST), table.join(SECOND)
    first.play()
    table.run(2)
    table.hub.end(Ending(Cause.INTERRUPTED, "Ctrl-C"))
    assert table.gather() == []
    assert (len(table.hub.roster.teams), table.hub.tally.refusal) == (1, "")


def test_a_game_on_another_machine_is_a_copy_without_any_wait():
    table = Table(max_teams=2, gather_deadline=0)
    first, _ = table.join(FIRST), table.join(SECOND)
    for index, game in enumerate(table.hub._games):
        game.link.peer = Peer((f"10.0.0.{index}", 1))
    first.play()
    assert (answer(table), len(table.hub.roster.teams)) == (("PolicyNetwork_0", 1), 1)


def test_a_team_of_the_same_process_does_not_inherit_from_one_that_has_left(monkeypatch):
    monkeypatch.setattr(Peer, "is_same_process", lambda self, other: True)
    table = Table(max_teams=2)
    first, second = table.join(FIRST), table.join(SECOND)
    first.say(Stop())
    second.play()
    table.run(2)
    assert (answer(table), len(table.hub.roster.teams)) == (("PolicyNetwork_1", 1), 2)


def test_copies_of_a_game_without_networks_can_join_a_learner_that_admits_anything():
    bare = replace(RED, config=replace(RED.config, networks=()), snapshots=())
    table = Table(bare, admit=lambda run, limits: None)
    table.join()
    table.join()
    assert [team.game_count for team in table.hub.roster.teams] == [2]


def test_a_connection_is_traced_to_its_process():
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()}).recv(1)"
        with subprocess.Popen([sys.executable, "-S", "-c", code]), server.accept()[0] as theirs:
            ours = [socket.create_connection(server.getsockname()) for _ in range(2)]
            one, two, other = (
                Peer(address, True) for address in (*(s.getsockname() for s in ours), theirs.getpeername())
            )
            found = one.is_same_process(two), one.is_same_process(other)
    for each in ours:
        each.close()
    assert found == ((None, None) if sys.platform == "darwin" else (True, False))


def test_copies_of_a_game_with_two_teams_do_not_wait_for_each_other_crosswise():
    table = Table(max_teams=2)
    red, _, _, blue = (table.join(side) for side in (RED, BLUE, RED, BLUE))
    red.play()
    assert answer(table) is None
    blue.play()
    assert answer(table) == ("RedPolicy", 1)


def test_two_communicators_for_one_policy_stop_waiting_for_each_other():
    table = Table(gather_deadline=4)
    games = [table.join(), table.join()]
    for game in games:
        game.play()
        table.run(4)
        assert answer(table)
    for game in games * 2:
        game.play()
        assert answer(table) == ("Policy", 1)


@pytest.mark.parametrize(
    ("plays", "names"),
    [
        ([[RED], [BLUE]], ["BluePolicy"]),
        (
            [[FIRST, SECOND], [named("{}Network_3"), named("{}Network_2")]],
            ["PolicyNetwork_2", "PolicyNetwork_3"],
        ),
    ],
    ids=["renamed", "renumbered"],
)
def test_the_next_play_has_the_same_teams(plays, names):
    table = Table(max_teams=9, keep_waiting=True)
    for sides in plays:
        games = list(map(table.join, sides))
        for game in games:
            game.play()
            table.run(2)
            assert answer(table)
        for game in games:
            game.say(Stop())
        table.run()
    assert [team.name for team in table.hub.roster.teams] == names


def test_a_changed_game_at_the_next_play_is_no_new_team():
    table = Table(max_teams=9, keep_waiting=True)
    table.join(RED).say(Stop())
    table.run()
    assert table.join(named("Red{}", width=3)).heard() == "CCCC"


def test_a_team_with_its_own_communicator_ends_alone():
    table = Table(max_teams=2)
    red, blue = table.join(RED), table.join(BLUE)
    table.hub.complete(table.hub.roster.teams[0])
    red.play()
    table.run()
    red.ended = True
    blue.play()
    assert (answer(table), red.heard(), blue.heard(), table.hub.ending) == (
        ("BluePolicy", 1),
        "CCCC",
        "v1",
        None,
    )


def test_a_cloning_team_takes_three_ids_and_gets_no_sets_beside_another_team():
    cloning = named("Red{}", method=Method.CLONING)
    table = Table(max_teams=2)
    game = table.join(cloning)
    game.play()
    game.world = replace(BLUE, config=BLUE.config.numbered_from(3, 1))
    game.say(ConfigMessage(build_config(game.world.config)))
    game.say(*(InitialNetwork(3 + i, snapshot) for i, snapshot in enumerate(BLUE.snapshots)))
    assert (answer(table), game.writes) == (("RedPolicy", 1), [])
    game.say(replace(buffer(world=BLUE), buffer_id=1))
    assert answer(table) == ("BluePolicy", 1)
    assert game.writes == [
        b"".join(b"\3%c\0\0\0\1\0\0\0%b" % (3 + i, s) for i, s in enumerate(BLUE.snapshots))
    ]
    table.hub.complete()
    table.run()
    assert game.writes[1:] == [b"\5" * 4]


def test_the_manuals_loop_serves_each_team():
    with Session(["Socket", "127.0.0.1:0"], SessionOptions(max_teams=2)) as session:
        end = Socket(session.place)
        teams = [end.begin(Team("Red", 1)), end.begin(Team("Blue", 1, width=2))]
        with ThreadPoolExecutor() as game:
            game.submit(lambda: [*(team.exchange() for team in teams), end.stop()])
            seen = []
            for deliveries in session:
                team = deliveries[0].team
                seen.append((team.name, team.run.config.networks[0].id, deliveries[0].experience.buffer_id))
                session.publish(team.networks.snapshots, 0)
    assert seen == [("RedPolicy", 0, 0), ("BluePolicy", 0, 0)]
