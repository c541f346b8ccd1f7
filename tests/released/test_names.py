"""The Python names that a released manual has shown still work, and lakit exports only what it documents."""

import ast
import importlib.util
import pkgutil
import re

import pytest

from tests.paths import ROOT

RELEASED = {
    "codec": """CompletionMode Decoder Experience FitError LimitError Limits Method Party ProtocolError
        RELEASES Release ReleaseError Scalar Snapshot Tensor build_snapshot decode encode parse_action_schema
        parse_config parse_snapshot""",
    "codec.snapshot": "Layer replace_fields",
    "transport": """Delivery Run SessionOptions Session.start Session.gather Session.publish Session.complete
        Session.progress Session.ending Session.tally Session.stop_on_signals""",
    "conformance": "evaluate pytest_plugin.conformance_tests",
    "spec.golden": "export vectors",
    "fuzz.strategies": """action_rows action_schemas configs conversations experiences layers messages names
        observation_rows observation_schemas releases sample_games snapshots splits streams""",
    "reference_trainer": """ActionDistribution Algorithm FastPPO GatherReport Network Options Rollout Trainer
        TrainingError TrainingResult read_checkpoint""",
}
PAGE = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("package", RELEASED)
def test_released_names_remain(package):
    if package == "reference_trainer" and not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    for name in RELEASED[package].split():
        pkgutil.resolve_name(f"lakit.{package}.{name}")


def exported():
    """Each module's `__all__`, read without importing it."""
    folders = {"lakit": ROOT / "src" / "lakit"}
    folders |= {f"lakit.{path.parent.name}": path.parent for path in ROOT.glob("*/__init__.py")}
    del folders["lakit.tests"]
    return {
        ".".join([package, *path.relative_to(folder).with_suffix("").parts]).removesuffix(".__init__"): set(
            ast.literal_eval(found[1])
        )
        for package, folder in folders.items()
        for path in folder.rglob("*.py")
        if (found := re.search(r"^__all__ = (\[.*?\])", path.read_text(encoding="utf-8"), re.M | re.S))
    }


def test_the_exported_names_are_those_of_the_manual():
    rows = re.findall(r"^\| `(lakit[\w.]*)` \|(.*)", PAGE, re.MULTILINE)
    documented = {package: set(re.findall(r"`(\w+)`", names)) for package, names in rows}
    strategies = PAGE[PAGE.index("| Strategy |") :]
    documented["lakit.fuzz.strategies"] = set(re.findall(r"`(\w+)\(", strategies))
    assert exported() == documented
    assert sum(map(len, documented.values())) <= 120
