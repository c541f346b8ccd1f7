"""Coverage-guided fuzzing of one of lakit's parsers, with atheris (Linux and macOS).

    python scripts/fuzz_parsers.py messages --seconds 600

The corpus and any input that fails stay in the work folder, so a later run carries on from there.
"""

import argparse
import hashlib
import sys
from pathlib import Path
from random import Random

import atheris

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

with atheris.instrument_imports(include=["lakit", "tests"]):
    from tests.fuzz.parsers import PARSERS

LONGEST_INPUT = 16384


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("target", choices=PARSERS)
    options.add_argument("--seconds", type=int, default=600)
    options.add_argument("--seed", type=int, default=1)
    options.add_argument("--work", type=Path, default=ROOT / "build" / "atheris", help="the work folder")
    arguments = options.parse_args()
    parser, corpus = PARSERS[arguments.target], arguments.work / arguments.target
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = list(parser.seeds())
    if arguments.target == "snapshots":  # every kind of layer
        seeds += [path.read_bytes() for path in (ROOT / "tests" / "vectors" / "networks").glob("*.bin")]
    for seed in seeds:
        if len(seed) <= LONGEST_INPUT:
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    def mutate(data: bytes, longest: int, seed: int) -> bytes:
        # Byte mutations alone seldom leave JSON readable.
        return parser.damage(data, Random(seed))[:longest] if seed % 2 else atheris.Mutate(data, longest)

    flags = {
        "max_total_time": arguments.seconds,
        "seed": arguments.seed,
        "max_len": LONGEST_INPUT,
        "timeout": 30,
        "rss_limit_mb": 1024,
        "artifact_prefix": f"{corpus}-",
        "print_final_stats": 1,
    }
    command = [sys.argv[0], str(corpus), *(f"-{name}={value}" for name, value in flags.items())]
    atheris.Setup(command, parser.run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
