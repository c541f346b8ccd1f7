"""The fuzzer's teams: drawn, shrunk, stored, and refused without a failure."""

import json
from dataclasses import replace
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lakit.codec import ProtocolError, Transport
from lakit.engine.stand_in import EngineCrash
from lakit.fuzz import search
from lakit.fuzz.conversation import Buffer, Conversation, Team
from lakit.fuzz.reproduction import build_reproduction, parse_reproduction
from lakit.fuzz.search import Campaign, run_campaign, supply
from lakit.fuzz.strategies import conversations
from tests.conformance.cases.test_teams import team_trainer
from tests.engine.stand_in.scripts import script, snapshot, socket_end

TEAMS = (Team(pace=(2, 0)), Team(mirrored=False, begins=1))
BUSY = Conversation(buffers=(Buffer(),) * 3, crlf=True, teams=TEAMS)


def searching(monkeypatch, fault, conversation, **options):
    monkeypatch.setattr(search, "supply", lambda strategy, seed: iter([conversation] * 2))
    return run_campaign(Campaign(team_trainer(fault), most=3, jobs=2, seconds=900, **options))


@pytest.mark.slow
def test_teams_of_each_kind_are_drawn():
    teams = [team for drawn in islice(supply(conversations(), 1), 48) for team in drawn.teams]
    for trait in (lambda t: t.shared, lambda t: t.mirrored, lambda t: t.begins, lambda t: 0 in t.pace):
        assert {bool(trait(team)) for team in teams} == {True, False}


@pytest.mark.slow
def test_a_mix_up_is_shrunk_to_one_plain_team_and_stored(monkeypatch):
    (failure,) = searching(monkeypatch, "one-policy", BUSY).failures
    assert (failure.requirement, failure.conversation.teams) == ("TEAM-OWN", (Team(),))
    assert failure.words == "another team on the same communicator, 1 episode of 8 steps"
    assert parse_reproduction(build_reproduction(failure)) == failure.conversation


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["none", "refuses-by-exiting", "refuses-with-complete"])
@pytest.mark.parametrize(("transport", "shared"), [("socket", True), ("socket", False), ("shm", True)])
def test_serving_and_refusing_are_no_failures(monkeypatch, fault, transport, shared):
    teams = tuple(replace(team, shared=shared) for team in TEAMS)
    conversation = replace(BUSY, transport=Transport(transport), teams=teams)
    progress = searching(monkeypatch, fault, conversation, transport=Transport(transport), strict=True)
    assert (progress.failures, progress.conversations) == ([], 3)
    assert progress.buffers == 2 + 2 * (3 + 4 + 2 if fault == "none" else 3)


@pytest.mark.parametrize(
    ("conversation", "words"),
    [
        ({"teams": [{"pace": []}]}, "pace is empty"),
        ({"teams": [{"pace": [99]}]}, "from 0 to 16"),
        ({"teams": [{"shared": False}], "transport": "shm"}, "needs a socket"),
    ],
)
def test_an_impossible_team_is_refused(conversation, words):
    with pytest.raises(ProtocolError, match=words):
        parse_reproduction(json.dumps({"format": 1, "engine": "5.7", "conversation": conversation}).encode())


@given(
    st.lists(st.tuples(st.integers(0, 2), st.lists(st.integers(0, 2), max_size=3)), min_size=1, max_size=8)
)
def test_queued_sets_are_drained_only_if_they_are_the_waiting_teams(turns):
    """Each turn is the team that waits, and the teams whose sets are queued behind its answer."""
    end, trainer = socket_end()
    configs = [end.config, *(end.add_team(end.config, [snapshot(-100)] * 4) for _ in range(2))]
    version, newest = 0, [-100] * 3
    for team, queued in turns:
        for owner in (team, *queued):
            version += 1
            trainer.trainer_writes(script(*(f"network:{i}:{version}" for i in configs[owner].network_ids)))
        end.config, newest[team] = configs[team], version
        if set(queued) - {team}:
            with pytest.raises(EngineCrash, match=f"expected network {4 * team} and got"):
                end.receive_networks()
            return
        assert (end.receive_networks().reason, end.version) == ("", version)
        assert end.loaded.snapshots == [snapshot(each) for each in newest for _ in range(4)]
