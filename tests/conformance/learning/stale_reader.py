"""The textbook trainer, taking the most rows that it has ever been sent for the size of every buffer."""

import sys

from lakit.codec import Control
from lakit.codec.regions import read_experience
from lakit.transport import Session, shared_memory

_most = {Control.ExperienceEpisodeNum: 0, Control.ExperienceStepNum: 0}


def _read_too_much(config, regions, arrays, control):
    for count in _most:
        _most[count] = max(_most[count], control(count))
    return read_experience(config, regions, arrays, lambda word: _most.get(word, control(word)))


if __name__ == "__main__":
    shared_memory.read_experience = _read_too_much
    with Session(sys.argv[1:]) as session:
        from tests.conformance.learning.textbook import train  # torch, once the game has been heard

        train(session)
