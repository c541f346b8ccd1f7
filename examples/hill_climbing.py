"""A whole trainer on lakit.transport, with an algorithm of its own: try a random change, keep it if it helps.

    lakit check -- python examples/hill_climbing.py
    lakit play cartpole --memory 0 --steps 2000 --iterations 100 -- python examples/hill_climbing.py

The session speaks both transports, pings, and refuses what does not fit. It needs no torch.
"""

import sys

import numpy as np

from lakit.codec import Method, Snapshot, build_snapshot, parse_snapshot
from lakit.codec.snapshot import Layer, replace_fields
from lakit.transport import Delivery, Run, Session

STEP_SIZE = 0.2


def mutate(policy: Snapshot, rng: np.random.Generator) -> Snapshot:
    def change(path: str, layer: Layer) -> dict[str, object]:
        names = [
            tensor.name for tensor in layer.schema.tensors if tensor.trainable and tensor.dtype.kind == "f"
        ]
        return {name: layer[name] + rng.normal(0, STEP_SIZE, layer[name].shape) for name in names}

    return replace_fields(policy, change)


def mean_return(deliveries: list[Delivery]) -> float:
    total = sum(float(delivery.experience.rewards[0].sum(dtype=np.float64)) for delivery in deliveries)
    return total / sum(delivery.experience.episode_count for delivery in deliveries)


def climb(session: Session, run: Run) -> None:
    settings = run.config.settings
    rng = np.random.default_rng(abs(settings.seed))
    best = candidate = parse_snapshot(run.snapshots[0])
    best_return = -np.inf
    for trial, deliveries in enumerate(session):
        if trial >= settings.iteration_num:
            session.complete()
            return
        score = mean_return(deliveries)
        if np.isfinite(score) and score >= best_return:
            best, best_return = candidate, score
            print(f"trial {trial}: return {score:.1f}", flush=True)
        candidate = mutate(best, rng)
        # The critic, the encoder and the decoder go back as they came.
        session.publish([build_snapshot(candidate), *run.snapshots[1:]], version=trial)


def main() -> None:
    with Session(sys.argv[1:]) as session:
        if run := session.start():
            if run.config.method is not Method.PPO:
                sys.exit("hill climbing needs rewards, which a recording does not have")
            climb(session, run)
        print(session.ending.reason if session.ending else "done")


if __name__ == "__main__":
    main()
