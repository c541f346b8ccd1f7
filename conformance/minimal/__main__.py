"""Speaks the whole protocol, and answers every buffer with the networks that it was given."""

import sys

from lakit.codec import PPOSettings
from lakit.transport import Cause, LaunchError, Run, Session, SessionOptions


def train(session: Session, run: Run) -> None:
    print("lakit: the minimal trainer learns nothing by design", file=sys.stderr)
    settings, updates = run.config.settings, 0
    for _ in session:
        if not isinstance(settings, PPOSettings):
            session.publish(run.snapshots, settings.iteration_num)
        elif updates < settings.iteration_num:
            session.publish(run.snapshots, updates)
            updates += settings.iterations_per_gather
            continue
        session.complete()


def main() -> int:
    try:
        # It looks inside nothing, so it can serve any networks and streams.
        session = Session(sys.argv[1:], SessionOptions(admit=lambda run, limits: None))
    except LaunchError as error:
        print(f"lakit: {error}", file=sys.stderr)
        return 2
    with session:
        if run := session.start():
            train(session, run)
    assert session.ending
    print(f"lakit: {session.ending.reason}", file=sys.stderr)
    return 2 if session.ending.cause is Cause.REFUSED else 0


if __name__ == "__main__":
    sys.exit(main())
