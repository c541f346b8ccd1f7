"""Where two runs differ, and what is no difference."""

import numpy as np
import pytest

from lakit.codec import Snapshot, build_snapshot
from lakit.codec.snapshot import replace_fields
from lakit.conformance.judge.numbers import Answer, Numbers, SavedFile, first_difference, repeated
from lakit.engine.networks import blocks


def network(mean=0.5, size=2):
    snapshot = Snapshot.of(blocks.sequence(blocks.affine(size), blocks.affine(size)))
    means = {"root.Layers[1]": {"Mean": np.full(size, mean)}}
    return build_snapshot(replace_fields(snapshot, lambda path, _: means.get(path, {})))


def run(*critics, saved=(), versions=(0,)):
    answers = [
        Answer(f"buffer {n}", {"policy": network(), "critic": critic} if critic else {}, versions)
        for n, critic in enumerate(critics, 1)
    ]
    return Numbers(answers, [SavedFile(name, "policy", data) for name, data in saved], "it exited")


@pytest.mark.parametrize(("was", "now"), [(0.5, 0.5 + 1e-6), (1000, 1000.001), (np.nan, np.nan)])
def test_rounding_is_no_difference(was, now):
    assert first_difference(run(network(was)), run(network(now))) is None


@pytest.mark.parametrize(("was", "now"), [(0.5, 0.5 + 4e-5), (0.5, np.nan), (np.nan, 0.5), (np.inf, 0.5)])
def test_the_first_buffer_network_and_layer_are_named(was, now):
    before = run(network(), network(was), network(was))
    found = first_difference(before, run(network(), network(now), network(7)))
    assert found.got.startswith(
        "in the answer to buffer 2, the critic differs first at root.Layers[1].Mean, by"
    )


@pytest.mark.parametrize(
    ("now", "words", "effect"),
    [
        (run(network(7)), "the critic differs", "gets another critic"),
        (run(network(size=3)), "has another structure", "gets another critic"),
        (run(b"junk"), "cannot be compared", "gets another critic"),
        (run(None), "Complete came in place of networks", "ends sooner"),
        (run(), "got no answer to buffer 1: it exited", "breaks off"),
        (run(network(), versions=(1,)), "the versions are [1], and were [0]", "other versions"),
        (run(network()), "policy_8.bin was not saved", "the same networks as before"),
        (run(network(), saved=[("policy_8.bin", network(7))]), "the saved policy_8.bin", "snapshots differ"),
    ],
)
def test_each_kind_of_difference_is_told_with_its_own_effect(now, words, effect):
    found = first_difference(run(network(), saved=[("policy_8.bin", network())]), now)
    assert words in found.got and effect in found.consequence


def test_a_saved_file_is_known_by_its_role_and_number():
    before = run(network(), saved=[("policy_8.bin", network()), ("policy_best.bin", network(1))])
    renamed = [("a-policy.bin", network(2)), ("top-policy.bin", network(1)), ("Policy-008.bin", network())]
    assert first_difference(before, run(network(), network(), saved=renamed)) is None
    assert "policy_8.bin was not saved" in first_difference(before, run(network(), saved=renamed[:2])).got
    assert first_difference(before, Numbers(before.answers, hides_files=True)) is None


def test_only_what_both_runs_have_is_repeated():
    first = run(network(), network(), saved=[("policy_1.bin", network()), ("policy_1201.bin", network())])
    second = run(network(), saved=[("policy_1.bin", network()), ("policy_1202.bin", network())])
    assert repeated(first, second) == Numbers(first.answers[:1], first.saved[:1])
    with pytest.raises(ValueError, match="the critic differs"):
        repeated(first, run(network(1)))
