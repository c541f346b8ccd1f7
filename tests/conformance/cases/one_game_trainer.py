"""`one_game_trainer.py FAULT NAME SIZES ARGUMENTS...`: sound, for the one game that observes NAME.

FAULT is `only`, which also serves no other game, or one of two faults that show only on that game.
"""

import sys

from lakit.conformance.minimal import train
from lakit.transport import Session


def trip_if(condition, reason):
    if condition:
        print(reason, flush=True)  # a traceback would come only after the session has let the game go
        sys.exit(1)


class Watched:
    def __init__(self, session, fault):
        self.session, self.fault = session, fault
        self.publish, self.complete = session.publish, session.complete

    def __iter__(self):
        for received in self.session:
            trip_if(self.fault == "steps" and received[0].experience.step_count >= 2**13, "too many steps")
            yield received


fault, name, sizes, *arguments = sys.argv[1:]
with Session(arguments) as session:
    if run := session.start():
        config = run.config
        is_ours = name in getattr(config.observation_schema, "elements", ())
        if fault == "only":
            assert is_ours and ",".join(str(network.size) for network in config.networks) == sizes
        trip_if(fault == "batch" and is_ours and config.settings.policy_batch_size > 1024, "out of memory")
        train(Watched(session, fault if is_ours else ""))
