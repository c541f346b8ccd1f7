"""TensorBoard and MLflow. Neither can end or hold up a run."""

import contextlib
import importlib
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lakit.artifacts.runs import TENSORBOARD
from lakit.artifacts.settings import without_secrets
from lakit.codec import Config
from lakit.codec.keys import write_object
from lakit.reference_trainer.checkpoint import portable_config
from lakit.reference_trainer.results import GatherReport

log = logging.getLogger("lakit.train")

Scalar = tuple[str, float, int]
"""A tag, its value and the update that it belongs to."""

_LOADING = threading.Lock()
_MOST_WAITING = 2000
_CLOSING_WAIT_S = 20.0
_MLFLOW_BATCH = 1000  # the most that its server takes in one request


def open_trackers(config: Config, folder: Path, task: str, mlflow_address: str) -> list["Background"]:
    """The trackers that the config asks for. An empty address means MLFLOW_TRACKING_URI, if that is set."""
    trackers = []
    if config.options.use_tensorboard:
        trackers.append(Background("TensorBoard", lambda: TensorBoard(folder / TENSORBOARD)))
    if config.options.use_mlflow:
        address = mlflow_address or os.environ.get("MLFLOW_TRACKING_URI", "")
        trackers.append(Background("MLflow", lambda: MLflow(address, folder, task, config), address))
    return trackers


def scalars(report: GatherReport) -> Iterator[Scalar]:
    first = report.checkpoint.updates - max(map(len, report.per_update.values()), default=0)
    for tag, value in report.metrics.items():
        for offset, each in enumerate(report.per_update.get(tag, [value])):
            yield tag, each, first + offset


def _load(module: str) -> Any:
    with _LOADING:  # both trackers import protobuf, and two threads inside one package's imports can fail
        return importlib.import_module(module)


class TensorBoard:
    def __init__(self, folder: Path) -> None:
        records = _load("tensorboard.summary.writer.record_writer")
        self._event = _load("tensorboard.compat.proto.event_pb2").Event
        folder.mkdir(exist_ok=True)
        # TensorBoard's own name for the file adds the host's, which can pass Windows' limit on a path.
        self._writer = records.RecordWriter((folder / f"events.out.tfevents.{int(time.time())}").open("ab"))
        header = self._event(wall_time=time.time(), file_version="brain.Event:2")
        self._writer.write(header.SerializeToString())

    def write(self, values: Sequence[Scalar], files: Sequence[Path]) -> None:
        events: dict[int, Any] = {}
        for tag, value, step in values:
            if step not in events:
                events[step] = self._event(wall_time=time.time(), step=step)
            events[step].summary.value.add(tag=tag, simple_value=value)
        for event in events.values():
            self._writer.write(event.SerializeToString())
        self._writer.flush()

    def close(self, failed: bool) -> None:
        self._writer.close()


class MLflow:
    def __init__(self, address: str, folder: Path, task: str, config: Config) -> None:
        """With no `address`, the store is in the output folder."""
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        mlflow, self._entities = _load("mlflow"), _load("mlflow.entities")
        artifacts = None
        if not address:
            database = _load("sqlalchemy").URL.create("sqlite", database=(folder / "mlflow.db").as_posix())
            address = database.render_as_string()  # which escapes the ? and % of a folder's name
            artifacts = (folder / "mlflow-artifacts").as_uri()
        self._client = client = mlflow.MlflowClient(address)
        found = client.get_experiment_by_name(task)
        experiment = found.experiment_id if found else client.create_experiment(task, artifacts)
        self._run = client.create_run(experiment, run_name=folder.name).info.run_id
        settings = {"TrainerMethod": config.method, "Device": config.options.device}
        settings |= write_object(config.settings)
        client.log_batch(self._run, params=[self._entities.Param(k, str(v)) for k, v in settings.items()])
        self._unsent_config = portable_config(config).decode(errors="replace")

    def write(self, values: Sequence[Scalar], files: Sequence[Path]) -> None:
        now = int(time.time() * 1000)
        metrics = [self._entities.Metric(tag, value, now, step) for tag, value, step in values]
        for begin in range(0, len(metrics), _MLFLOW_BATCH):
            self._client.log_batch(self._run, metrics=metrics[begin : begin + _MLFLOW_BATCH])
        # Artifacts come last: where they cannot be stored, the metrics still arrive.
        if self._unsent_config:
            self._client.log_text(self._run, self._unsent_config, "config.json")
            self._unsent_config = ""
        for file in files:
            self._client.log_artifact(self._run, str(file), "Snapshots")

    def close(self, failed: bool) -> None:
        self._client.set_terminated(self._run, "FAILED" if failed else "FINISHED")


Tracker = TensorBoard | MLflow


class Background:
    """Opens and feeds a tracker from a thread of its own: its import is slow, and its server may be down."""

    def __init__(self, name: str, open_tracker: Callable[[], Tracker], address: str = "") -> None:
        self._name, self._address = name, address
        self._waiting: queue.SimpleQueue[tuple[Sequence[Scalar], Sequence[Path]] | None] = queue.SimpleQueue()
        self._behind = self._failing = self._run_failed = False
        self._thread = threading.Thread(target=self._feed, args=[open_tracker], name=name, daemon=True)
        self._thread.start()

    def write(self, values: Sequence[Scalar], files: Sequence[Path] = ()) -> None:
        behind = self._waiting.qsize() >= _MOST_WAITING
        if behind and not self._behind:
            log.warning("%s cannot keep up and will miss metrics; metrics.jsonl has them", self._name)
        self._behind = behind
        if self._thread.is_alive() and not behind:
            self._waiting.put((values, files))

    def close(self, failed: bool) -> None:
        self._run_failed = failed
        self._waiting.put(None)
        self._thread.join(_CLOSING_WAIT_S)
        if self._thread.is_alive():
            log.warning(
                "%s did not finish in %g s; metrics.jsonl has every figure", self._name, _CLOSING_WAIT_S
            )

    def _feed(self, open_tracker: Callable[[], Tracker]) -> None:
        try:
            tracker = open_tracker()
        except ImportError as error:
            command = f'pip install ".[{self._name.lower()}]"'
            log.warning("%s is off: %s; in a clone of lakit, run: %s", self._name, error, command)
            return
        except Exception as error:
            log.warning("%s is off, since it could not be opened: %s", self._name, self._describe(error))
            return
        for values, files in iter(self._waiting.get, None):
            with self._forgiving():
                tracker.write(values, files)
        with self._forgiving():
            tracker.close(self._run_failed)

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
            self._failing = False
        except Exception as error:
            if not self._failing:
                log.warning("%s failed, and will be tried again: %s", self._name, self._describe(error))
            self._failing = True

    def _describe(self, error: Exception) -> str:
        """MLflow's errors quote the address, with its password."""
        words = str(error).replace(self._address, without_secrets(self._address)).split()
        return " ".join(map(without_secrets, words))[:300]
