"""Recordings of 5.8 games in raw units, and what the stand-in makes of the networks that learnt from them."""

import numpy as np

from lakit.codec import RELEASES, Experience, Method, build_snapshot
from lakit.codec.config import standard_config
from lakit.codec.schemas import actions, observations
from lakit.engine.networks.building import declaring, networks_for
from lakit.engine.networks.forward import evaluate
from lakit.transport.link import OfflineJob

AUTO = {"Normalization": "AutoPerDimension"}
PLACE, PUSH = observations.Continuous(2, extra=AUTO), actions.Continuous(2, extra=AUTO)


def courier(steps, seed=0):
    """Observations about 120 m from the origin, and the expert's actions."""
    near = np.random.default_rng(seed).normal(size=(steps, 2))
    return near * [300, 40] + [12_000, -8000], np.c_[np.tanh(near[:, 0]) * 500, near.sum(1) * 20] + 900


def job(
    seen,
    done,
    observation=PLACE,
    action=PUSH,
    *,
    method=Method.CLONING,
    lengths=None,
    chunk_size=1,
    **settings,
):
    config = standard_config(observation, action, [0] * 3, method=method, release=RELEASES["5.8"])
    own = {"Window": 1} if method is Method.CLONING else {"ActionChunkSize": chunk_size}
    usual = {"Device": "CPU", "HiddenLayerSize": 32, "EmbedNormalizationsInWeights": True}
    config = config.with_settings(usual | own | settings)
    networks = list(networks_for(config).values())
    lengths = np.array(lengths or [len(seen)], np.int32)
    recording = Experience(
        step_count=len(seen),
        starts=np.int32(np.cumsum(lengths) - lengths),
        lengths=lengths,
        observations=(np.float32(seen),),
        actions=(np.float32(done),),
    )
    return OfflineJob(declaring(config, networks), tuple(map(build_snapshot, networks)), recording)


def means(networks, seen):
    encoded = evaluate(networks["policy"], evaluate(networks["encoder"], seen))
    return evaluate(networks["decoder"], encoded)[:, :2]


def r_squared(found, expected):
    """Of the worst column."""
    return (1 - ((found - expected) ** 2).mean(0) / expected.var(0)).min()
