import json
from dataclasses import replace

import pytest
from jsonschema import Draft202012Validator

from lakit.codec import RELEASES, Method
from lakit.codec.config import standard_config
from lakit.codec.config_json import config_document, config_file_documents
from lakit.codec.describe.export import describe
from lakit.codec.describe.generators import config_json_schema
from lakit.codec.regions import plan_regions, regions_document
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import schema_to_json
from lakit.codec.words import ROLES
from lakit.spec import golden
from tests.codec.describe.forks import STUDIO
from tests.paths import ROOT


def errors(document, release, part="socket"):
    schema = config_json_schema(
        describe(RELEASES.get(release) if isinstance(release, str) else release), part
    )
    return [error.message for error in Draft202012Validator(schema).iter_errors(document)]


def written(release, method=Method.PPO, flat=False):
    leaf = observations.Continuous(4)
    seen = observations.And(
        {
            "a": observations.Set(2, observations.Encoding(leaf)),
            "b": observations.OrExclusive({"x": observations.Null(), "y": observations.Array(2, leaf)}),
            "c": observations.OrInclusive({"x": leaf}),
        }
    )
    done = actions.OrExclusive({"a": actions.Array(2, actions.DiscreteInclusive(2)), "b": actions.Null()})
    config = standard_config(seen, done, [1] * len(ROLES[method]), method=method, release=release)
    config = replace(config, flat=flat)
    regions = regions_document(config, plan_regions(config))
    return {"socket": config_document(config), **config_file_documents(config, regions, "C:/x")}


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_it_is_a_valid_schema(release):
    Draft202012Validator.check_schema(config_json_schema(describe(release)))


@pytest.mark.parametrize("release", [*RELEASES.values(), STUDIO], ids=lambda release: release.name)
def test_what_we_write_fits(release):
    for method in release.methods:
        for part, document in written(release, method).items():
            assert errors(document, release, part) == []


@pytest.mark.parametrize("release", ["5.6", "5.7", "5.8"])
def test_a_flat_config_fits_and_needs_all_its_settings(release):
    documents = written(RELEASES[release], flat=True)
    assert [errors(document, release, part) for part, document in documents.items()] == [[]] * 4
    del documents["socket"]["TrainerSettings"]["GaeLambda"]
    assert errors(documents["socket"], release) == ["'GaeLambda' is a required property"]


def test_cloning_in_5_8_needs_its_policy_settings():
    document = json.loads((ROOT / "tests/vectors/ue58/cloning/config.json").read_bytes())
    assert errors(document, "5.8") == []
    del document["PolicySettings"]
    assert errors(document, "5.8") == ["'PolicySettings' is a required property"]


def test_the_captured_configs_fit_5_6():
    for file in sorted(ROOT.glob("tests/vectors/captures/*/engine-to-trainer.bin")):
        data = file.read_bytes()
        assert errors(json.loads(data[5 : 5 + int.from_bytes(data[1:5], "little")]), "5.6") == []
    assert data


def test_real_configs_fit(real_files):
    for name in ("config.json", "config-earlier.json"):
        assert errors(json.loads((real_files / "ue55-plane" / name).read_bytes()), "5.5", "whole") == []
    merged = json.loads((real_files / "ue56-seek" / "config-merged.json").read_bytes())
    assert errors(merged, "5.6", "data") == errors(merged, "5.6", "trainer") == []
    assert errors(merged["SharedMemory"], "5.6", "regions") == []


@pytest.mark.parametrize(
    ("writer", "reader"), [("5.5", "5.6"), ("5.6", "5.5"), ("5.6", "5.7"), ("5.7", "5.6")]
)
def test_another_releases_config_does_not_fit(writer, reader):
    assert errors(written(RELEASES[writer])["socket"], reader)


def test_a_node_fits_only_from_its_release():
    document = written(RELEASES["5.8"])["socket"]
    document["Schemas"]["Observations"][0]["Schema"] = schema_to_json(observations.NamedSparse(["a"]))
    assert errors(document, "5.8") == []
    assert errors(document, "5.7")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"MaxStepNum": 10000', '"MaxStepNum": -1', "minimum"),
        ('"MaxStepNum": 10000', '"MaxStepNum": 1e10', "maximum"),
        ('"HasCompletions": true', '"HasCompletions": 1', "boolean"),
        ('"Device": "CPU"', '"Device": "TPU"', "TPU"),
        ('"PPOSettings"', '"Settings"', "PPOSettings"),
        ('"MaxNum"', '"Most"', "MaxNum"),
        ('"Index": 2', '"Place": 2', "Index"),
        ('"DiscreteInclusive"', '"Set"', "Set"),
    ],
)
def test_a_damaged_config_does_not_fit(old, new, complaint):
    text = json.dumps(written(RELEASES["5.7"])["socket"])
    [error] = errors(json.loads(text.replace(old, new)), "5.7")
    assert complaint in error


def test_a_forks_own_keys_and_place_are_asked_for():
    stock = RELEASES["5.7"]
    fork = replace(stock, config=replace(stock.config, trainer_key="Trainer", constants={"Build": {"Id": 7}}))
    assert errors(written(fork)["socket"], fork) == []
    assert errors(written(stock)["socket"], fork) == [
        f"'{k}' is a required property" for k in ("Build", "Trainer")
    ]


def test_the_valid_config_vectors_fit():
    for vector in golden.vectors():
        if vector.kind == "config" and vector.meaning:
            for part, data in vector.files.items():
                assert errors(json.loads(data), vector.release, part) == [], vector
