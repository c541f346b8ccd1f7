"""The legal order of messages, on either transport. A set is one team's networks, in id order.

A game reads nothing while it plays. A set or a Complete that is sent then waits, and answers its next buffer.

The state is the communicator's, however many teams share it. Between two exchanges of PPO, another team may
send its config and initial networks, and a team may send its networks again.
"""

from collections.abc import Mapping
from enum import StrEnum

from lakit.codec.config import Config
from lakit.codec.errors import ProtocolError
from lakit.codec.releases import DEFAULT_RELEASE, Release
from lakit.codec.words import ROLES, Method, Party


class State(StrEnum):
    CONNECTED = "connected"
    CONFIGURED = "configured"
    PLAYING = "playing"
    QUEUED = "queued"
    """The game plays, and a set is waiting for it."""
    WAITING = "waiting"
    POLLING = "polling"
    COMPLETING = "completing"
    """The game plays, and Complete is waiting for it."""
    COMPLETED = "completed"
    STOPPED = "stopped"


class Event(StrEnum):
    CONFIG = "config"
    INITIAL_SET = "initial networks"
    EXPERIENCE = "experience"
    STOP = "Stop"
    SET = "set of networks"
    PING = "Ping"
    COMPLETE = "Complete"

    @property
    def sender(self) -> Party:
        return Party.TRAINER if self in (Event.SET, Event.PING, Event.COMPLETE) else Party.ENGINE


_Table = Mapping[State, Mapping[Event, State]]
_STOP = {Event.STOP: State.STOPPED}

_COMMON: _Table = {
    State.CONNECTED: {Event.CONFIG: State.CONFIGURED, Event.PING: State.CONNECTED, **_STOP},
    State.CONFIGURED: {Event.INITIAL_SET: State.PLAYING, Event.PING: State.CONFIGURED, **_STOP},
    State.COMPLETING: {Event.EXPERIENCE: State.COMPLETED, Event.COMPLETE: State.COMPLETING, **_STOP},
    State.COMPLETED: {Event.COMPLETE: State.COMPLETED, **_STOP},
    State.STOPPED: {},
}

_POLLED: _Table = {
    **_COMMON,
    State.PLAYING: {
        Event.EXPERIENCE: State.POLLING,
        Event.PING: State.PLAYING,
        Event.COMPLETE: State.COMPLETING,
        **_STOP,
    },
    State.POLLING: {
        Event.SET: State.POLLING,
        Event.PING: State.POLLING,
        Event.COMPLETE: State.COMPLETED,
        **_STOP,
    },
}

ORDER: Mapping[Method, _Table] = {
    Method.PPO: {
        **_COMMON,
        State.COMPLETING: {
            **_COMMON[State.COMPLETING],
            Event.CONFIG: State.COMPLETING,
            Event.INITIAL_SET: State.COMPLETING,
        },
        State.PLAYING: {
            Event.EXPERIENCE: State.WAITING,
            Event.CONFIG: State.CONFIGURED,
            Event.INITIAL_SET: State.PLAYING,
            Event.PING: State.PLAYING,
            Event.SET: State.QUEUED,
            Event.COMPLETE: State.COMPLETING,
            **_STOP,
        },
        State.QUEUED: {
            Event.EXPERIENCE: State.PLAYING,
            Event.CONFIG: State.QUEUED,
            Event.INITIAL_SET: State.QUEUED,
            Event.PING: State.QUEUED,
            Event.SET: State.QUEUED,
            Event.COMPLETE: State.COMPLETING,
            **_STOP,
        },
        State.WAITING: {
            Event.SET: State.PLAYING,
            Event.PING: State.WAITING,
            Event.COMPLETE: State.COMPLETED,
            Event.EXPERIENCE: State.WAITING,  # 5.5 takes queued sets one for each buffer
            **_STOP,
        },
    },
    Method.CLONING: _POLLED,
    Method.FLOW: _POLLED,
}


def next_state(method: Method, state: State, event: Event) -> State:
    allowed = ORDER[method][state]
    if event not in allowed:
        expected = " or ".join(e for e in allowed if e.sender is event.sender) or "nothing"
        raise ProtocolError(f"the {event.sender} sent {event} where only {expected} can come")
    return allowed[event]


def completes_needed(config: Config | None, release: Release = DEFAULT_RELEASE) -> int:
    """How many Completes end the engine's wait at once. From 5.6, PPO reads one for each of its networks.

    Without a config it is the most that `release` usually needs, since too many do no harm.
    """
    if config is None:
        return len(ROLES[Method.PPO]) if release.timing.reads_on_after_failure else 1
    reads_on = config.method is Method.PPO and config.release.timing.reads_on_after_failure
    return len(config.networks) if reads_on else 1
