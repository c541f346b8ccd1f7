"""Released flags, requirement ids and case ids keep working. `words.txt` lists them."""

from pathlib import Path

from tests.released.surface import words

RELEASED = dict(line.split(":", 1) for line in Path(__file__).with_name("words.txt").read_text().splitlines())


def test_released_flags_and_ids_remain():
    present = words()
    missing = {kind: set(listed.split()) - set(present[kind]) for kind, listed in RELEASED.items()}
    assert {kind: lost for kind, lost in missing.items() if lost} == {}
