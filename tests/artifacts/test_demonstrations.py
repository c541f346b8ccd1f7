"""Recording assets, and recordings that are wider than the game."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

from lakit.artifacts.assets import RecordingAsset
from lakit.artifacts.demonstrations import kept_columns
from lakit.artifacts.offline import load_job
from lakit.codec import RELEASES, FitError, Method, ProtocolError, parse_snapshot
from lakit.codec.config_json import build_config
from lakit.codec.schemas import actions
from lakit.codec.schemas import observations as obs
from lakit.codec.schemas.nodes import schema_to_json
from lakit.codec.stored import Record, build_records
from lakit.engine.game import build_sample_game
from lakit.engine.networks.building import policy_hash
from lakit.inspection.files import inspect_files
from tests.paths import VECTORS

DEMOS = VECTORS / "reports/demos"
ONE, TWO, MOVE = obs.Continuous(1), obs.Continuous(2), actions.Continuous(2)


def test_an_asset_gives_the_same_job_as_its_record_file():
    asset, record = (
        load_job([DEMOS / name], [DEMOS / "config.json"]) for name in ("Demos.uasset", "demos.record")
    )
    assert asset == record and asset.recording.lengths.tolist() == [40, 25, 35]
    assert [parse_snapshot(data).compatibility_hash for data in asset.snapshots[1:]] == [
        0x1234ABCD,
        0x8BADF00D,
    ]
    assert "0x8BADF00D" in inspect_files([DEMOS / "Demos.uasset"]).to_text()


def test_every_cut_of_an_assets_records_is_refused():
    data = (DEMOS / "Demos.uasset").read_bytes()
    for length in range(0, len(data) - 50, 7):
        with pytest.raises(ProtocolError):
            list(RecordingAsset(memoryview(data[:length])).records())


def test_a_real_asset(field_files):
    folder, config = field_files / "ue55-recording", [DEMOS / "config-human.json"]
    told = []
    recording = load_job([folder], config, tell=told.append).recording
    assert recording.lengths.tolist() == [2600, 2670, 2595, 1169] and "AI.uasset is empty" in told[0]
    assert recording.observations[0][:2600].sum(dtype=float) == pytest.approx(18_372.29, abs=0.01)
    with pytest.raises(FitError, match="is empty"):
        load_job([folder / "REC_Character_AI.uasset"], config)


def asset_of_5_8(episodes, schemas):
    """The arrays lie in objects of their own, here in the reverse order of the records."""
    names = ["/Script/LearningAgentsTraining.LearningAgentsRecording"]

    def text(value):
        return struct.pack("<i", len(value) + 1) + value.encode() + b"\0"

    def name(value):
        names.extend([value] if value not in names else [])
        return struct.pack("<2i", names.index(value), 0)

    def tag(key, kind, value):
        return name(key) + name(kind) + struct.pack("<2iB", 0, len(value), 0) + value

    records, blobs = struct.pack("<i", len(episodes)), b""
    for index, (seen, done) in enumerate(episodes):
        sizes = {"StepNum": len(seen), "ObservationDimNum": seen.shape[1], "ActionDimNum": done.shape[1]}
        for key, value in (sizes | {"Blob": 9 - index}).items():
            records += tag(key, "IntProperty", struct.pack("<i", value))
        records += name("None")
        arrays = zip(("ObservationData", "ActionData"), (seen, done), strict=True)
        blobs = (
            b"".join(tag(k, "ArrayProperty", struct.pack("<i", a.size) + a.tobytes()) for k, a in arrays)
            + blobs
        )
    body = b"".join(tag(f"{key}Json", "StrProperty", text(json.dumps(node))) for key, node in schemas.items())
    body += tag("Records", "ArrayProperty", records) + blobs
    table = b"".join(text(each) + b"hash" for each in names)
    header = struct.pack("<I5i20x2i", 0x9E2A83C1, -9, 864, 522, 1017, 0, 100 + len(table), 0) + text(
        "/Game/R"
    )
    return (header + struct.pack("<3i", 0, len(names), 100)).ljust(100, b"\0") + table + body


@pytest.fixture
def wide(tmp_path, monkeypatch):
    """A recording with the member Wind, which the game lacks."""
    monkeypatch.chdir(tmp_path)
    seen = np.arange(40, dtype=np.float32).reshape(10, 4)
    recorded = obs.And({"Place": TWO, "Wind": ONE, "Speed": ONE})
    schemas = {"ObservationSchema": schema_to_json(recorded), "ActionSchema": schema_to_json(MOVE)}
    Path("Recordings").mkdir()
    Path("Recordings/schema-config.json").write_text(json.dumps(schemas), "utf-16")
    Path("Recordings/a.record").write_bytes(b"".join(build_records([Record(seen, seen[:, :2].copy(), 5, 6)])))
    Path("a.uasset").write_bytes(
        asset_of_5_8([(rows, rows[:, :2]) for rows in (seen[:3], seen[3:])], schemas)
    )
    game = build_sample_game(obs.And({"Place": TWO, "Speed": ONE}), MOVE, method=Method.CLONING)
    Path("config.json").write_bytes(build_config(game.config))
    return seen


@pytest.mark.parametrize("path", ["Recordings", "Recordings/a.record", "a.uasset"])
def test_a_wider_recording_is_narrowed_by_its_schemas(wide, path):
    job = load_job([Path(path)], [Path("config.json")])
    assert np.array_equal(job.recording.observations[0], wide[:, [0, 1, 3]])
    assert parse_snapshot(job.snapshots[1]).compatibility_hash != 5  # which is the wider schema's


def test_a_wider_recording_without_schemas_says_what_is_needed(wide):
    with pytest.raises(FitError, match=r"has 4 observations.*With the schema-config\.json"):
        load_job([Path(shutil.copy("Recordings/a.record", "b.record"))], [Path("config.json")])


def test_a_recorders_schemas_are_shown_and_can_stand_for_a_config(wide):
    inspection = inspect_files([Path("Recordings/schema-config.json")])
    assert not inspection.errors and "Wind: Continuous" in inspection.to_text()
    for configs in ([], [Path("Recordings/schema-config.json")]):
        job = load_job([Path("Recordings")], configs)
        assert job.config.method is Method.CLONING and np.array_equal(job.recording.observations[0], wide)


@pytest.mark.parametrize(
    ("recorded", "game", "columns"),
    [
        (obs.And({"A": ONE, "B": TWO, "C": ONE}), obs.And({"C": ONE, "A": ONE}), [3, 0]),
        (obs.NamedDiscreteExclusive(["A", "B", "C"]), obs.NamedDiscreteExclusive(["A", "C"]), [0, 2]),
        (obs.Set(2, obs.And({"A": ONE, "B": ONE})), obs.Set(2, obs.And({"B": ONE})), [1, 3, 4, 5]),
        (obs.OrInclusive({"A": ONE, "B": TWO}), obs.OrInclusive({"B": TWO}), [1, 2, 4]),
        (obs.OrExclusive({"A": TWO, "B": ONE}), obs.OrExclusive({"B": ONE}), [0, 3]),
    ],
)
def test_columns_are_matched_by_name(recorded, game, columns):
    assert kept_columns(recorded, game).tolist() == columns


@pytest.mark.parametrize(
    ("game", "words"),
    [
        ({"A": ONE}, "A has other counts"),
        ({"Z": ONE}, "lacks Z"),
        ({"A": obs.DiscreteInclusive(2)}, "A was recorded"),
    ],
)
def test_counts_types_and_names_must_agree(game, words):
    with pytest.raises(FitError, match=words):
        kept_columns(obs.And({"A": TWO, "B": ONE}), obs.And(game))


def test_a_new_denoiser_has_the_engines_hash(tmp_path):
    flow = build_sample_game(obs.Continuous(3), MOVE, method=Method.FLOW, release=RELEASES["5.8"]).config
    (tmp_path / "flow.json").write_bytes(build_config(flow.with_settings({"ActionChunkSize": 4})))
    told = []
    job = load_job([DEMOS / "demos.record"], [tmp_path / "flow.json"], tell=told.append)
    assert parse_snapshot(job.snapshots[0]).compatibility_hash == policy_hash(3, 8, 1) and not told


def test_the_same_elements_in_another_order_are_put_into_the_games(wide):
    game = build_sample_game(obs.And({"Speed": ONE, "Place": TWO, "Wind": ONE}), MOVE, method=Method.CLONING)
    Path("config.json").write_bytes(build_config(game.config))
    job = load_job([Path("Recordings")], [Path("config.json")])
    assert np.array_equal(job.recording.observations[0], wide[:, [3, 0, 1, 2]])


def test_inspect_finds_what_training_would_refuse():
    (finding,) = inspect_files([VECTORS / "ue58/export", VECTORS / "ue58/two-episodes.record"]).findings
    assert "other schema hashes" in finding
