"""The smallest conforming trainer: `python -m lakit.conformance.minimal`.

It speaks the whole protocol and learns nothing: every buffer is answered with the game's own networks.
"""

import sys
from collections import Counter

from lakit.codec import PPOSettings
from lakit.transport import Cause, LaunchError, Session, SessionOptions, Team


def train(session: Session) -> None:
    print("lakit: the minimal trainer learns nothing by design", file=sys.stderr)
    updates: Counter[Team] = Counter()
    for deliveries in session:
        team = deliveries[0].team
        settings = team.run.config.settings
        if not isinstance(settings, PPOSettings):
            updates[team] = settings.iteration_num
            session.publish(team.networks.snapshots, updates[team])
        elif updates[team] < settings.iteration_num:
            session.publish(team.networks.snapshots, updates[team])
            updates[team] += settings.iterations_per_gather
        if updates[team] >= settings.iteration_num:
            session.complete(team)


def main() -> int:
    try:
        # It looks inside nothing, so it can serve any networks and streams.
        session = Session(sys.argv[1:], SessionOptions(admit=lambda run, limits: None, max_teams=64))
    except LaunchError as error:
        print(f"lakit: {error}", file=sys.stderr)
        return 2
    with session:
        if session.start():
            train(session)
    assert session.ending
    print(f"lakit: {session.ending.reason}", file=sys.stderr)
    return 2 if session.ending.cause is Cause.REFUSED else 0


if __name__ == "__main__":
    sys.exit(main())
