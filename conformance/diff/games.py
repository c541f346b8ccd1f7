"""What changed between two configs of one game, and whether networks trained for the first fit the second."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from lakit.artifacts.settings import game_settings
from lakit.codec import Config, FitError
from lakit.codec.fit import config_misfits
from lakit.codec.keys import write_object
from lakit.codec.schemas.elements import element_changes
from lakit.codec.text import printable
from lakit.conformance.junit import JUnitCase, JUnitSuite

_HEADINGS = {
    "observations": "Observations",
    "actions": "Actions",
    "networks": "Networks",
    "settings": "Settings",
}


@dataclass(frozen=True)
class GameChange:
    part: str
    kind: str
    element: str | None
    message: str

    @property
    def breaks(self) -> bool:
        return self.part != "settings"


def compare_games(old: Config, new: Config) -> list[GameChange]:
    """Raises FitError for a config that contradicts itself."""
    for which, config in (("old", old), ("new", new)):
        if problems := config_misfits(config):
            raise FitError(f"the {which} config: {'; '.join(problems)}")
    changes = [
        GameChange(part, kind, path or None, message)
        for part, schemas in (
            ("observations", (old.observation_schema, new.observation_schema)),
            ("actions", (old.action_schema, new.action_schema)),
        )
        for kind, path, message in element_changes(*schemas)
    ]
    changes += _differing("networks", _shape(old, sizes=not changes), _shape(new, sizes=not changes))
    if old.has_trainer_config and new.has_trainer_config:
        before, after = (
            {"the method": c.method.value, "the engine": c.release.name, **game_settings(c)}
            for c in (old, new)
        )
        changes += _differing("settings", before, after)
    return changes


def _shape(config: Config, *, sizes: bool) -> dict[str, object]:
    """A config shows hidden layers only in its snapshots' sizes, which a changed schema moves as well."""
    shape: dict[str, object] = {"the network that acts": config.roles[0], "the memory": config.memory_size}
    shape |= (
        write_object(config.model, ["MemoryStateSize", "InitialEncodedActionScale"]) if config.model else {}
    )
    named = zip(config.roles, config.networks, strict=True)
    return shape | {f"the {role}'s size in bytes": network.size for role, network in named if sizes}


def _differing(part: str, before: dict[str, object], after: dict[str, object]) -> Iterator[GameChange]:
    for name, was in before.items():
        if after.get(name, was) != was:
            yield GameChange(part, "changed", None, f"{name} is {after[name]} where it was {was}")


def text_report(old: str, new: str, changes: Sequence[GameChange]) -> str:
    lines = []
    for part, heading in _HEADINGS.items():
        if own := [f"  {change.message}" for change in changes if change.part == part]:
            lines += [heading, *own, ""]
    parts = {change.part for change in changes if change.breaks}
    lines.append(f"{old} -> {new}: trained networks {'no longer' if parts else 'still'} fit")
    if parts and "networks" not in parts:
        lines.append("`lakit train --init-from RUN` carries their weights over by element name.")
    return "".join(f"{printable(line)}\n" for line in lines)


def json_report(old: str, new: str, changes: Sequence[GameChange]) -> str:
    breaking = any(change.breaks for change in changes)
    entries = [{**asdict(change), "breaks": change.breaks} for change in changes]
    return (
        json.dumps({"format": 1, "old": old, "new": new, "breaking": breaking, "changes": entries}, indent=2)
        + "\n"
    )


def junit_report(old: str, new: str, changes: Sequence[GameChange]) -> str:
    cases = [
        JUnitCase(c.part, c.message, "failure", c.kind, "trained networks no longer fit")
        for c in changes
        if c.breaks
    ]
    title = printable(f"lakit spec diff {old} -> {new}")
    return JUnitSuite(title, cases or [JUnitCase("game", "trained networks still fit")]).xml()
