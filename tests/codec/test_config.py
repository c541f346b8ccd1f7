import codecs
import json
from dataclasses import replace

import pytest

from lakit.codec import (
    RELEASES,
    LimitError,
    Limits,
    Method,
    PPOSettings,
    ProtocolError,
    ReleaseError,
    parse_config,
)
from lakit.codec.config import standard_config
from lakit.codec.config_json import (
    build_config,
    build_config_file,
    config_document,
    config_file_documents,
    format_document,
    parse_config_files,
)
from lakit.codec.forks import find_release
from lakit.codec.keys import keys_of
from lakit.codec.regions import plan_regions, read_regions, regions_document
from lakit.codec.schemas import actions, observations
from tests.codec import samples


def parsed(change=None, **options):
    document = samples.document()
    if change:
        change(document)
    return parse_config(json.dumps(document), **options)


def standard(release, method=Method.PPO):
    sizes = [100, 200, 300, 400][: 4 if method is Method.PPO else 3]
    return standard_config(
        observations.Continuous(2),
        actions.Continuous(1),
        sizes,
        memory_size=5,
        method=method,
        release=RELEASES[release],
    )


def settings(document):
    return document["TrainerSettings"]["PPOSettings"]


def test_a_config_is_read_into_typed_parts():
    config = parsed()
    assert (config.release.name, config.method, config.timestamp) == (
        "5.7",
        Method.PPO,
        "2026-01-02_03-04-05",
    )
    assert config.settings == PPOSettings(iteration_num=8, discount_factor=0.5)
    assert [network.size for network in config.networks] == [30, 31, 32, 33]
    assert (config.memory_size, config.action_schema.modifier_size, config.options.device) == (3, 3, "GPU")


def flatten(document):
    trainer = document["TrainerSettings"]
    trainer |= trainer.pop("PPOSettings") | {"TaskName": "Training"}


def test_a_flat_config_is_read_with_its_settings():
    assert parsed(flatten) == parsed() and parsed(flatten).settings.iteration_num == 8


def test_a_flat_trainer_config_file_is_read_with_its_settings():
    document = samples.document()
    flatten(document)
    trainer = document.pop("TrainerSettings")
    assert parse_config_files([json.dumps(trainer), json.dumps(document)]) == parsed()


def test_a_flat_config_is_written_as_the_engine_writes_it():
    trainer = config_document(parsed(flatten))["TrainerSettings"]
    others = {"TaskName", "TrainerMethod", "TimeStamp", "Device", "UseTensorBoard", "SaveSnapshots"}
    assert others < trainer.keys() and len(trainer) == len(others) + 25 and trainer["DiscountFactor"] == 0.5


def test_a_flat_config_keeps_changed_settings_and_is_nested_for_5_5():
    changed = parsed(flatten).with_settings({"Seed": "7", "IterationsPerSnapshot": "3"})
    read = parse_config(build_config(changed)).settings
    assert (read.seed, read.iterations_per_snapshot) == (7, 3)
    assert config_document(replace(changed, release=RELEASES["5.5"]))["PPOSettings"]["Seed"] == 7


def test_a_config_with_its_settings_nowhere_is_refused():
    with pytest.raises(ProtocolError, match="the key PPOSettings is missing"):
        parsed(lambda document: document["TrainerSettings"].pop("PPOSettings"))


def test_the_defaults_are_the_engines():
    assert [key.default for key in keys_of(PPOSettings).values()] == [
        *(1_000_000, 1e-4, 1e-3, 1, 1e-4, 1024, 4096, 16, 32, 8, 0.2, 1, 1e-3, 0, 1e-4, 0.95),
        *(True, 0, 10, False, 0.5, 0, 0, 1234, 0.99, False, 1000),
    ]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: "\ufeff" + text,
        lambda text: text.replace('"MaxStepNum": 6', '"MaxStepNum": 6.0').replace('"Num": 2', '"Num": 2e0'),
        lambda text: text.replace('"GPU"', '"gpu"'),
        lambda text: json.dumps(json.loads(text), sort_keys=True),
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(save):
    document = samples.document()
    document["Networks"][0]["Name"] = "Política 🎮"
    config = parse_config(save(json.dumps(document, indent=2, ensure_ascii=False)))
    assert config == parse_config(json.dumps(document))
    assert config.networks[0].name == "Política 🎮"


@pytest.mark.parametrize("method", [Method.PPO, Method.CLONING])
@pytest.mark.parametrize("release", ["5.5", "5.6", "5.7"])
def test_each_release_is_recognised_from_what_it_writes(release, method):
    config = parse_config(build_config(standard(release, method)))
    assert (config.release.name, config.method, config.memory_size) == (release, method, 5)
    assert config.replay_buffers == standard(release, method).replay_buffers
    assert build_config(config) == build_config(standard(release, method))


@pytest.mark.parametrize("release", ["5.5", "5.6", "5.7"])
def test_the_shared_memory_files_read_back_in_any_order(release):
    config = standard(release)
    regions = plan_regions(config)
    documents = config_file_documents(config, regions_document(config, regions), "C:/Zoë")
    assert documents.keys() == config.release.config.files.keys()
    files = [build_config_file(document, "\r\n") for document in documents.values()]
    assert sum(file.startswith(b"\xff\xfe{\0\r\0\n\0") for file in files) == 1
    found = parse_config_files(files[::-1])
    assert (found.release.name, found.temp_directory, read_regions(found)) == (release, "C:/Zoë", regions)


def test_keys_stand_where_each_release_has_them():
    old, middle, new = (config_document(standard(name)) for name in ("5.5", "5.6", "5.7"))
    assert (old["TaskName"], old["PPOSettings"]["Device"], len(old["PPOSettings"])) == ("Training", "CPU", 28)
    assert "ActionModifiers" not in old["ReplayBuffers"][0]
    assert "ModifierSize" not in old["Schemas"]["Actions"][0]["Schema"]
    assert (len(settings(middle)), list(middle["TrainerSettings"])) == (
        30,
        ["TrainerMethod", "TimeStamp", "PPOSettings"],
    )
    assert (len(settings(new)), new["TrainerSettings"]["Device"]) == (27, "CPU")
    assert [sorted(n.keys() - {"Id", "Name", "MaxByteNum"}) for n in new["Networks"]] == [
        [],
        ["InputSchemaId"],
        ["InputSchemaId"],
        ["OutputSchemaId"],
    ]


def test_numbers_and_white_space_are_the_engines():
    text = build_config(standard("5.7")).decode()
    assert '\n\t\t\t"LearningRatePolicy": 9.9999997473787516e-05,\n' in text
    assert '"LearningRateDecay": 1,' in text
    assert (
        format_document({"é": [True, {}], "b": []}, "\r\n")
        == '{\r\n\t"é": [\r\n\t\ttrue,\r\n\t\t{}\r\n\t],\r\n\t"b": []\r\n}'
    )


@pytest.mark.parametrize("marks", [{"Normalization": "None"}, {"Type": "Sparse"}, {"EncodingDepth": 1}])
def test_5_8_shows_in_its_schemas(marks):
    assert parsed(lambda d: d["Schemas"]["Observations"][0]["Schema"].update(marks)).release.name == "5.8"


def test_the_merged_form_and_a_data_config_alone_are_read():
    assert parsed(lambda d: d.update(d.pop("TrainerSettings"))) == parsed()
    assert not parsed(lambda d: d.pop("TrainerSettings")).has_trainer_config


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: (d.pop("Networks"), d.update(PolicyNetworkByteNum=5)), "from engine 5.4"),
        (lambda d: d.clear(), "unknown engine release.*no Networks"),
        (lambda d: d["TrainerSettings"].pop("Device"), "unknown engine release.*no Device"),
        (
            lambda d: d["ReplayBuffers"][0].pop("ActionModifiers"),
            "unknown engine release.*no ActionModifiers",
        ),
    ],
)
def test_other_releases_are_refused_by_name(change, words):
    with pytest.raises(ReleaseError, match=words):
        parsed(change)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.pop("Networks"), "give data-config.json too"),
        (lambda d: d["Networks"][2].pop("MaxByteNum"), r"MaxByteNum is missing \(at Networks\[2\]\)"),
        (lambda d: d["Networks"][2].update(Id=3), r"ids are \[0, 1, 3, 3\]"),
        (lambda d: d["Networks"][0].update(MaxByteNum=1.5), "expected a whole number"),
        (lambda d: d["Networks"][0].update(MaxByteNum=True), "expected a whole number, found True"),
        (lambda d: d["Networks"][0].update(MaxByteNum=2**31), "fits in 32 bits"),
        (lambda d: d["ReplayBuffers"][0].update(HasCompletions=1), r"true or false.*\[0\].HasCompletions"),
        (
            lambda d: d["ReplayBuffers"][0]["Rewards"][0].update(VectorDimensionNum=-1),
            r"at least 0.*Rewards\[0\]",
        ),
        (
            lambda d: settings(d).update(PolicyWindow=0),
            "at least 1.*TrainerSettings.PPOSettings.PolicyWindow",
        ),
        (lambda d: settings(d).update(GaeLambda=1.5), "is 1.5, but must be at most 1"),
        (lambda d: settings(d).update(WeightDecay=float("nan")), "expected a number"),
        (lambda d: d["TrainerSettings"].update(Device="TPU"), "'TPU' is not CPU or GPU"),
        (
            lambda d: d["TrainerSettings"].update(TrainerMethod="SAC\x1b"),
            r"'SAC\\x1b' is not PPO or BehaviorCloning",
        ),
        (lambda d: d["Schemas"]["Actions"][0]["Schema"].update(Num=2), r"Schemas.Actions\[0\].Schema"),
    ],
)
def test_a_wrong_config_names_the_key(change, words):
    with pytest.raises(ProtocolError, match=words):
        parsed(change)


@pytest.mark.parametrize(
    ("limit", "enough"),
    [("snapshot_bytes", 33), ("buffer_bytes", 373), ("config_bytes", len(json.dumps(samples.document())))],
)
def test_each_limit_is_exact(limit, enough):
    assert parsed(limits=Limits(**{limit: enough})) == parsed()
    with pytest.raises(LimitError, match=f"{enough} bytes"):
        parsed(limits=Limits(**{limit: enough - 1}))


@pytest.mark.parametrize("text", ["[" * 100_000, "9" * 10_000, "[]"])
def test_json_that_python_chokes_on_is_a_protocol_error(text):
    with pytest.raises(ProtocolError):
        parse_config(text)


def test_settings_change_by_their_keys():
    config = parsed().with_settings(
        {"PolicyWindow": "1", "SaveSnapshots": "True", "GaeLambda": 0, "Device": "cpu"}
    )
    assert config.settings == replace(parsed().settings, policy_window=1, save_snapshots=True, gae_lambda=0)
    assert config.options.device == "CPU"
    with pytest.raises(ProtocolError, match="did you mean PolicyWindow"):
        config.with_settings({"PolicyWindows": "1"})
    with pytest.raises(ProtocolError, match="expected a whole number, found 'many'"):
        config.with_settings({"Seed": "many"})


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("5.4", "different protocol"),
        ("6", "no release '6'"),
        ("nowhere:X", "ModuleNotFoundError"),
        ("json:loads", "is a function"),
    ],
)
def test_a_release_that_cannot_be_found_says_why(name, words):
    with pytest.raises(ValueError, match=words):
        find_release(name)


def test_a_fork_keeps_its_base():
    assert find_release("lakit.codec.releases:UE_5_6").fork("studio").base == "5.6"


@pytest.mark.parametrize(
    ("name", "release", "widths", "regions"),
    [("ue55-plane/config.json", "5.5", (45, 2), 13), ("ue56-seek/config-merged.json", "5.6", (17, 3), 14)],
)
def test_real_configs(real_files, name, release, widths, regions):
    config = parse_config((real_files / name).read_bytes())
    assert (config.release.name, config.memory_size, config.options.device) == (release, 64, "GPU")
    assert (config.observation_schema.vector_size, config.action_schema.vector_size) == widths
    assert len(list(read_regions(config))) == regions
    written = config_document(config)
    written |= written.pop("TrainerSettings", {})
    assert written == {key: config.document[key] for key in written}
