import copy
import json
from dataclasses import replace
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lakit import codec
from lakit.codec import RELEASES, Experience, Scalar
from lakit.codec.describe.diff import RULES, Compatibility, compare
from lakit.codec.describe.export import describe, format_json
from lakit.codec.describe.reading import parse_export
from lakit.inspection.changes import compare_protocols
from lakit.spec import golden
from tests.codec.describe.forks import STUDIO

BEFORE = golden.export("5.7")
GONE = object()
TRAINERS, ENGINES, BOTH, FINE = (
    Compatibility.OLD_TRAINERS,
    Compatibility.OLD_ENGINES,
    Compatibility.BOTH,
    Compatibility.COMPATIBLE,
)


def edited(export, path, value):
    """A copy with `value` at `path`. Only the objects on the way are copied."""
    step, *rest = path.split("/") if isinstance(path, str) else path
    node = copy.copy(export)
    step = int(step) if isinstance(node, list) else step
    if rest:
        node[step] = edited(node[step], rest, value)
    elif value is GONE:
        del node[step]
    else:
        node[step] = value(node[step]) if callable(value) else value
    return node


FIELDS = "messages/Experience/fields"
PPO = "config_keys/PPOSettings/keys"
NODES = "schema_nodes/Actions/types"

# For each rule: its verdict, and the one edit of the 5.7 export that brings it about.
EXAMPLES = {
    "release-renamed": (FINE, "release/name", "mine"),
    "byte-order-changed": (BOTH, "byte_order", "big"),
    "default-address-changed": (BOTH, "default_address/port", 1),
    "signal-renumbered": (BOTH, "signals/RecvPing", 8),
    "signal-listed": (FINE, "signals/Spare", 8),
    "engine-message-added": (TRAINERS, "messages/Pause", BEFORE["messages"]["Stop"]),
    "answer-added": (BOTH, "messages/Welcome", BEFORE["messages"]["Ping"] | {"answers": "Hello"}),
    "trainer-message-added": (ENGINES, "messages/Pause", BEFORE["messages"]["Ping"]),
    "engine-message-removed": (ENGINES, "messages/Stop", GONE),
    "trainer-message-removed": (TRAINERS, "messages/Ping", GONE),
    "message-rerouted": (BOTH, "messages/Ping/sender", "engine"),
    "field-added": (BOTH, "messages/Ping/fields", [{"name": "load", "type": "f32", "shape": []}]),
    "field-removed": (BOTH, f"{FIELDS}/0", GONE),
    "field-moved": (BOTH, FIELDS, lambda fields: [*fields[1:], fields[0]]),
    "field-retyped": (BOTH, f"{FIELDS}/0/type", "i64"),
    "field-reshaped": (BOTH, f"{FIELDS}/4/shape", ["step_count"]),
    "field-condition-changed": (BOTH, f"{FIELDS}/6/when", GONE),
    "field-bound-changed": (BOTH, f"{FIELDS}/2/most", "MaxStepNum"),
    "field-relocated": (BOTH, f"{FIELDS}/0/control", "NetworkId"),
    "completion-mode-added": (TRAINERS, "completion_modes/Aborted", 3),
    "completion-mode-changed": (BOTH, "completion_modes/Truncated", 3),
    "method-added": (TRAINERS, "networks/SAC", ["policy"]),
    "method-removed": (ENGINES, "networks/PPO", GONE),
    "memory-cell-added": (TRAINERS, "memory_cells/LSTM", {}),
    "memory-cell-removed": (ENGINES, "memory_cells/StandardGRU", GONE),
    "networks-changed": (BOTH, "networks/PPO", lambda roles: roles[::-1]),
    "order-changed": (BOTH, "order/PPO/waiting/Ping", GONE),
    "control-added": (ENGINES, "controls/Level", 10),
    "control-removed": (TRAINERS, "controls/ReplayBufferId", GONE),
    "control-renumbered": (BOTH, "controls/PingSignal", 10),
    "region-added": (ENGINES, "regions/LevelGuid", BEFORE["regions"]["EpisodeStartsGuid"]),
    "region-removed": (TRAINERS, "regions/RewardsGuids", GONE),
    "region-changed": (BOTH, "regions/RewardsGuids/type", "f64"),
    "config-file-added": (ENGINES, "config_files/model", "model-config.json"),
    "config-file-removed": (TRAINERS, "config_files/trainer", GONE),
    "config-file-renamed": (BOTH, "config_files/data", "data.json"),
    "stored-file-added": (FINE, "export_files/model", "model-config.json"),
    "stored-file-changed": (BOTH, "stored/record/0/type", "i64"),
    "normalization-added": (TRAINERS, f"{NODES}/Continuous/Normalization", {"type": "string"}),
    "memory-width-moved": (TRAINERS, "config_keys/MemoryStateNum", GONE),
    "config-form-added": (TRAINERS, "config_forms/compact", []),
    "config-form-removed": (ENGINES, "config_forms/flat", GONE),
    "config-form-changed": (BOTH, "config_forms/flat/0", "Iterations"),
    "key-added": (FINE, f"{PPO}/Epochs", {"type": "integer", "default": 1}),
    "required-key-added": (ENGINES, f"{PPO}/Epochs", {"type": "integer"}),
    "key-removed": (TRAINERS, "config_keys/ReplayBuffers/keys/Rewards/keys/Name", GONE),
    "key-moved": (BOTH, "config_keys/Device/places/socket", ["Device"]),
    "key-retyped": (BOTH, f"{PPO}/Seed/type", "string"),
    "key-presence-changed": (BOTH, f"{PPO}/Seed/optional", True),
    "key-default-changed": (FINE, f"{PPO}/Seed/default", 1),
    "key-range-widened": (TRAINERS, "config_keys/Device/choices", ["CPU", "GPU", "NPU"]),
    "key-range-narrowed": (ENGINES, f"{PPO}/GaeLambda/most", 0.5),
    "observation-node-added": (FINE, "schema_nodes/Observations/types/Image", {}),
    "action-node-added": (TRAINERS, f"{NODES}/Beta", {}),
    "node-removed": (ENGINES, f"{NODES}/Array", GONE),
    "node-key-added": (FINE, f"{NODES}/Array/Note", {"type": "string", "optional": True}),
    "required-node-key-added": (ENGINES, f"{NODES}/Array/Stride", {"type": "integer"}),
    "node-key-removed": (TRAINERS, "schema_nodes/Actions/common/ModifierSize", GONE),
    "node-key-changed": (BOTH, f"{NODES}/Array/Num/type", "string"),
    "snapshot-header-changed": (BOTH, "snapshot/header/1/value", 2),
    "layer-kind-added": (TRAINERS, "layer_kinds/Softmax", {"number": 31, "fields": []}),
    "layer-kind-removed": (ENGINES, "layer_kinds/GELU", GONE),
    "layer-kind-renumbered": (BOTH, "layer_kinds/GELU/number", 40),
    "layer-kind-changed": (BOTH, "layer_kinds/Linear/fields/3/alignment", 16),
    "argument-added": (TRAINERS, "launch/command_lines/socket", lambda words: ["--fast", *words]),
    "command-line-changed": (BOTH, "launch/command_lines/socket", lambda words: words[::-1]),
    "hook-changed": (BOTH, "launch/hook_arguments", 4),
    "work-folder-changed": (FINE, "launch/work_folder", "Learning"),
    "timeout-fixed": (TRAINERS, "timing/signal_timeout_s", 10),
    "timeout-freed": (FINE, "timing/signal_timeout_s", None),
    "timeout-shortened": (TRAINERS, "timing/signal_timeout_s", 5),
    "timeout-lengthened": (FINE, "timing/default_timeout_s", 30),
    "receiving-changed": (BOTH, "timing/drains_queue", False),
    "unknown-change": (BOTH, "compression", "zstd"),
}


def found(old, new):
    return {(change.rule.id, change.path) for change in compare(old, new)}


def reread(export):
    return parse_export(json.dumps(export).encode())


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.id)
def test_before_and_after(rule):
    verdict, path, value = EXAMPLES[rule.id]
    before = edited(BEFORE, path, None) if rule.id == "timeout-fixed" else BEFORE
    [change] = compare(before, reread(edited(before, path, value)))
    assert (change.rule, rule.verdict, change.breaks) == (rule, verdict, verdict is not FINE)
    assert change.message


def test_rule_ids_are_unique():
    assert [rule.id for rule in RULES] == list(EXAMPLES)


@pytest.mark.parametrize(
    ("path", "value", "rule"),
    [
        ("timing/turn_s", 0.002, "timeout-shortened"),
        (f"{PPO}/GaeLambda/least", -1, "key-range-widened"),
        (f"{PPO}/GaeLambda/most", GONE, "key-range-widened"),
        (f"{PPO}/Seed/least", 0, "key-range-narrowed"),
        ("config_keys/Device/choices", ["CPU"], "key-range-narrowed"),
        ("timing/drains_queue", 1, "receiving-changed"),
    ],
)
def test_the_direction_of_a_change_decides(path, value, rule):
    assert [change.rule.id for change in compare(BEFORE, edited(BEFORE, path, value))] == [rule]


def test_key_order_and_the_spelling_of_numbers_are_no_change():
    other = json.loads(json.dumps(edited(BEFORE, "timing/default_timeout_s", 10), sort_keys=True))
    assert compare(BEFORE, other) == []


def places(node, path=()):
    for step, inner in node.items() if isinstance(node, dict) else enumerate(node):
        yield (*path, step), inner
        if isinstance(inner, dict | list):
            yield from places(inner, (*path, step))


def another(value):
    if isinstance(value, bool):
        return not value
    return 1 if value is None else value + ("x" if isinstance(value, str) else 1)


@pytest.mark.parametrize("section", sorted(BEFORE.keys() - {"format"}))
def test_every_value_of_an_export_is_covered_by_a_rule_of_its_own(section):
    whole = BEFORE[section]
    for path, value in places(whole, (section,)) if isinstance(whole, dict) else [((section,), whole)]:
        if not isinstance(value, dict | list):
            before = {
                section: {path[1]: BEFORE[section][path[1]]} if path[1:] else BEFORE[section]
            }  # for speed
            changes = compare(before, edited(before, path, another(value)))
            assert changes and all(change.rule.id != "unknown-change" for change in changes), path


PLACES = [path for path, _ in places(BEFORE) if path[0] != "layer_kinds" or path[1:2] in [(), ("Linear",)]]
JUNK = [
    GONE,
    None,
    True,
    -1,
    0.5,
    "",
    "\x1b\ud800",
    [],
    [1],
    [[]],
    [{"name": "a"}],
    {},
    {"a": {}},
    {"type": "x"},
]


@given(st.lists(st.tuples(st.sampled_from(PLACES), st.sampled_from(JUNK)), min_size=4, max_size=4))
def test_any_edit_is_refused_or_reported(edits):
    for path, value in edits:
        after = edited(BEFORE, path, value)
        try:
            after = reread(after)
        except codec.ProtocolError:
            continue
        for old, new in ((BEFORE, after), (after, BEFORE)):
            changes = compare_protocols("old", "new", old, new)
            assert changes.differences or old == new
            assert b"\x1b" not in (changes.text() + changes.json() + changes.junit()).encode()


def test_5_5_to_5_6():
    assert found(golden.export("5.5"), golden.export("5.6")) >= {
        ("field-added", "messages.Experience.fields.version"),
        ("field-added", "messages.TrainedNetwork.fields.version"),
        ("field-added", "messages.Experience.fields.action_modifiers"),
        ("region-added", "regions.ActionModifiersGuids"),
        ("required-node-key-added", "schema_nodes.Actions.common.ModifierSize"),
        *(
            ("key-added", f"config_keys.{k}")
            for k in ("ReplayBuffers.ActionModifiers", "UseMLflow", "MLflowTrackingUri")
        ),
        *(
            ("key-moved", f"config_keys.{k}.places")
            for k in ("TrainerMethod", "TimeStamp", "PPOSettings", "TempDirectory")
        ),
        *(
            ("key-removed", f"config_keys.{k}")
            for k in ("TaskName", "LoggingEnabled", "SharedMemory.ProcessNum")
        ),
        ("config-file-removed", "config_files.whole"),
        *(("config-file-added", f"config_files.{part}") for part in ("data", "trainer", "regions")),
        *(("layer-kind-added", f"layer_kinds.{k}") for k in ("Tile", "Spread", "Slice", "Residual", "FiLM")),
        ("action-node-added", "schema_nodes.Actions.types.NamedDiscreteExclusive"),
        ("command-line-changed", "launch.command_lines.shm"),
        ("timeout-fixed", "timing.signal_timeout_s"),
        ("hook-changed", "launch.hook_arguments"),
    }


def test_5_6_to_5_7():
    moved = ("Device", "UseTensorBoard", "UseMLflow", "MLflowTrackingUri")
    cloning = """LearningRateDecayStepSize ObservationNoiseScale IterationsPerSnapshot RunEvaluation
        TrainEvalDatasetSplit EvaluationFrequency BatchCountPerEvaluation"""
    assert found(golden.export("5.6"), golden.export("5.7")) == {
        *(("release-renamed", f"release.{key}") for key in ("name", "base")),
        *(("key-moved", f"config_keys.{key}.places") for key in moved),
        ("key-added", "config_keys.PPOSettings.IterationsPerSnapshot"),
        *(("key-added", f"config_keys.BehaviorCloningSettings.{key}") for key in cloning.split()),
        *(("memory-cell-added", f"memory_cells.{cell}") for cell in ("NoMemoryCell", "StandardGRU")),
        *(("stored-file-added", f"export_files.{part}") for part in ("trainer", "network", "data", "buffer")),
        ("stored-file-added", "stored.replay_file"),
        *(("layer-kind-added", f"layer_kinds.{kind}") for kind in ("GRUCell", "Conv1d", "Conv2d")),
        *(("observation-node-added", f"schema_nodes.Observations.types.Conv{n}d") for n in (1, 2)),
    }


def test_5_7_to_5_8():
    assert found(golden.export("5.7"), golden.export("5.8")) >= {
        ("layer-kind-added", "layer_kinds.Softmax"),
        ("argument-added", "launch.command_lines.socket"),
        ("node-key-added", "schema_nodes.Actions.types.Encoding.EncodingDepth"),
        ("observation-node-added", "schema_nodes.Observations.types.Sparse"),
    }


def test_what_breaks_a_trainer_in_5_8():
    changes = compare(golden.export("5.7"), golden.export("5.8"))
    assert {change.path for change in changes if change.rule.verdict in (TRAINERS, BOTH)} == {
        "config_keys.MemoryStateNum",
        "config_keys.EmbedNormalizationsInWeights",
        *(f"schema_nodes.{side}.types.Continuous.Normalization" for side in ("Observations", "Actions")),
        "networks.FlowMatching",
        "layer_kinds.Softmax",
        *(f"launch.command_lines.{transport}" for transport in ("socket", "shm")),
    }


FIRST_REVISION = json.loads(files("lakit.codec.describe").joinpath("revision-1.json").read_bytes())


@pytest.mark.parametrize("release", RELEASES)
def test_lakits_own_corrections_are_no_change_of_a_stored_export(release):
    assert found(reread(FIRST_REVISION[release]), golden.export(release)) == set()


@pytest.mark.parametrize("release", RELEASES)
def test_an_export_from_before_the_flat_form_was_known_shows_no_change(release):
    stored = edited(edited(golden.export(release), "config_forms", GONE), "revision", 2)
    assert found(reread(stored), golden.export(release)) == set()


def test_a_stored_export_keeps_its_forks_changes():
    stored = edited(FIRST_REVISION["5.8"], "config_keys/BehaviorCloningSettings/keys/Seed", GONE)
    changes = found(golden.export("5.8"), reread(stored))
    assert changes == {("key-removed", "config_keys.BehaviorCloningSettings.Seed")}


def test_the_example_fork():
    assert found(BEFORE, describe(STUDIO)) == {
        ("release-renamed", "release.name"),
        ("field-added", "messages.Experience.fields.level_id"),
        ("field-added", "messages.Experience.fields.difficulty"),
        ("region-added", "regions.EpisodeDifficultyGuid"),
        ("required-key-added", "config_keys.SharedMemory.ReplayBuffers.EpisodeDifficultyGuid"),
    }


STOCK = RELEASES["5.7"]


@pytest.mark.parametrize(
    ("fork", "rules"),
    [
        (STOCK.with_layout(replace(STOCK.layout(codec.Ping), signal=9)), {"signal-renumbered"}),
        (replace(STOCK, controls=STOCK.controls[::-1]), {"control-renumbered"}),
        (replace(STOCK, controls=(*STOCK.controls, "Level")), {"control-added"}),
        (replace(STOCK, config=replace(STOCK.config, constants={"Build": 7})), {"key-added"}),
        (replace(STOCK, config=replace(STOCK.config, trainer_key="Trainer")), {"key-moved"}),
        (
            replace(STOCK, config=replace(STOCK.config, absent_keys=STOCK.config.absent_keys | {"Seed"})),
            {"key-removed"},
        ),
        (replace(STOCK, timing=replace(STOCK.timing, signal_timeout_s=2)), {"timeout-shortened"}),
        (replace(STOCK, schema_types=STOCK.schema_types | {"Image"}), {"observation-node-added"}),
        (
            STOCK.with_layout(STOCK.layout(Experience).without("version").adding("version" / Scalar("u8"))),
            {"field-moved", "field-retyped"},
        ),
    ],
)
def test_a_change_to_the_table_reaches_the_diff(fork, rules):
    assert {rule for rule, _ in found(BEFORE, reread(describe(fork)))} == rules


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_export_reads_however_it_was_saved(encoding):
    assert parse_export(format_json(BEFORE).replace("\n", "\r\n").encode(encoding)) == BEFORE


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not JSON"),
        (b"\xff\x00\xfe", "neither UTF-8 nor UTF-16"),
        (b"[]", "no `format`"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * (5 << 20), "larger than"),
        (b'{"format": 1, "format": 1}', "twice"),
        (b'{"format": 1, "a": NaN}', "finite"),
        (b'{"format": 1, "a": 1e999}', "finite"),
        (edited(BEFORE, "format", 2), "format is 2"),
        (edited(BEFORE, "timing", GONE), "`timing` is missing"),
        (edited(BEFORE, "signals/RecvPing", "7"), "signals.RecvPing"),
        (edited(BEFORE, "signals/RecvPing", GONE), "not in `signals`"),
        (edited(BEFORE, f"{FIELDS}/1/name", "version"), "same name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_export_is_refused_with_the_cause(data, words):
    with pytest.raises(codec.ProtocolError, match=words):
        parse_export(data if isinstance(data, bytes) else json.dumps(data).encode())
