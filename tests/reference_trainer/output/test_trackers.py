import sys
import threading
from urllib.parse import quote

import pytest

from lakit.codec import parse_config
from lakit.reference_trainer import trackers
from tests.reference_trainer.support import Running, lines, play_through, start

PER_GATHER = [f"experience/avg_{name}" for name in ("reward", "reward_sum", "episode_length", "return")]
PER_GATHER += ["critic/explained_variance", "time/steps_per_second", "mine"]
PER_UPDATE = [
    *(f"loss/critic{part}" for part in ("", "_ret", "_reg")),
    *(f"loss/policy{part}" for part in ("", "_surr", "_ent", "_reg")),
    *(f"grads/{role}" for role in ("policy", "critic", "encoder", "decoder")),
    "policy/kl",
    "policy/clip_fraction",
]


def mine(report):
    report.metrics["mine"] = report.checkpoint.gathers


def assert_tracked(history, folder):
    """`history` gives a tag's steps and values."""
    gathers = lines(folder)
    for tag in PER_GATHER:
        assert history(tag) == [(2 * i, pytest.approx(line[tag], rel=1e-5)) for i, line in enumerate(gathers)]
    for tag in PER_UPDATE:
        steps, values = zip(*history(tag), strict=True)
        assert steps == (0, 1, 2, 3)
        assert sum(values[2:]) / 2 == pytest.approx(gathers[1][tag], rel=1e-5)


def test_the_figures_of_a_gather_are_right(tmp_path):
    with Running(tmp_path) as running:
        game = running.join(start(DiscountFactor=0))
        game.play(lengths=[1, 3], rewards=[4, 1, 2, 3])
        game.stop()
        running.outcome()
    (line,) = lines(tmp_path)
    assert [line[tag] for tag in PER_GATHER[:4]] == pytest.approx([3, 5, 2, 2.5])
    assert (line["format"], line["gathers"], line["updates"], line["steps"]) == (1, 1, 2, 4)


def test_the_shown_return_leaves_out_the_episode_that_was_cut_to_fit(tmp_path):
    with Running(tmp_path) as running:
        game = running.join(start(max_steps=9))
        game.play(lengths=[4, 4, 1], rewards=[1] * 9)
        game.stop()
        running.outcome()
    assert lines(tmp_path)[0]["experience/avg_reward_sum"] == 3
    assert "return 4, length 4," in (tmp_path / "train.log").read_text()


def test_tensorboard_reads_back_every_tag(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    play_through(tmp_path, start(UseTensorBoard=True), [0, 1], callbacks=[mine])
    events = reader.EventAccumulator(str(tmp_path / "TensorBoard")).Reload()
    assert_tracked(lambda tag: [(event.step, event.value) for event in events.Scalars(tag)], tmp_path)


@pytest.mark.slow
def test_mlflow_reads_back_every_tag_the_settings_and_the_files(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(trackers, "_CLOSING_WAIT_S", 300)
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / ("é 50%25 b" + "?c" * (sys.platform != "win32"))
    answers, _ = play_through(folder, start(UseMLflow=True, SaveSnapshots=True), [0, 1], callbacks=[mine])
    assert (list(tmp_path.iterdir()), (folder / "mlflow.db").is_file()) == ([folder], True)
    client = mlflow.MlflowClient(f"sqlite:///{quote((folder / 'mlflow.db').as_posix())}")
    (run,) = client.search_runs([client.get_experiment_by_name("Training").experiment_id])
    assert (run.info.status, run.data.params["PolicyWindow"]) == ("FINISHED", "3")
    assert_tracked(
        lambda tag: sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, tag)), folder
    )
    (artifacts,) = folder.glob("mlflow-artifacts/*/artifacts")
    assert (artifacts / "Snapshots/policy_4.bin").read_bytes() == answers[-1][0]
    assert parse_config((artifacts / "config.json").read_bytes()).options.use_mlflow


@pytest.mark.parametrize(
    ("remote", "options", "used"),
    [
        (False, {}, "the game's"),
        (True, {}, ""),
        (True, {"allow_remote_mlflow": True}, "the game's"),
        (True, {"settings": {"MLflowTrackingUri": "the user's"}}, "the user's"),
    ],
)
def test_a_remote_games_mlflow_address_needs_leave(tmp_path, monkeypatch, caplog, remote, options, used):
    addresses = []
    monkeypatch.setattr("lakit.transport.sockets.SocketListener.is_remote", remote)
    monkeypatch.setattr(trackers, "MLflow", lambda address, *rest: addresses.append(address) or 1 / 0)
    play_through(tmp_path, start(UseMLflow=True, MLflowTrackingUri="the game's"), [0], **options)
    assert addresses == [used]
    assert ("--allow-remote-mlflow" in caplog.text) == (not used)


def test_missing_trackers_are_warnings(tmp_path, monkeypatch, caplog):
    for module in ("mlflow", "tensorboard.summary.writer.record_writer"):
        monkeypatch.setitem(sys.modules, module, None)
    _, outcome = play_through(tmp_path, start(UseMLflow=True, UseTensorBoard=True), [0, 1])
    assert outcome.checkpoint.updates == 4
    assert ".[mlflow]" in caplog.text
    assert ".[tensorboard]" in caplog.text


def test_a_tracker_that_hangs_and_then_fails_holds_nothing_up(tmp_path, monkeypatch, caplog):
    release, tries = threading.Event(), []

    class Down:
        def write(self, values, files):
            tries.append(release.wait())
            raise ConnectionError("the server is down")

        def close(self, failed):
            pass

    monkeypatch.setattr(trackers, "MLflow", lambda *arguments: Down())
    with Running(tmp_path) as running:
        game = running.join(start(UseMLflow=True))
        assert all(game.play(seed=seed) for seed in range(3))
        release.set()
        game.stop()
        assert running.outcome().checkpoint.updates == 6
    assert (len(tries), caplog.text.count("the server is down")) == (3, 1)
