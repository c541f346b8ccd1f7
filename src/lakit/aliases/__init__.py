"""Names that an earlier release exported, and where each is now. New code does not use them.

A package that has such names ends with `__getattr__ = released_names(__name__)`.
"""

from collections.abc import Callable
from typing import Any

MOVED: dict[str, dict[str, str]] = {
    "lakit.codec": {},
    "lakit.transport": {"Policy": "lakit.transport:SessionOptions"},
    "lakit.reference_trainer": {
        "Outcome": "lakit.reference_trainer:TrainingResult",
        "Report": "lakit.reference_trainer:GatherReport",
    },
    "lakit.conformance": {},
    "lakit.conformance.diff": {
        "Change": "lakit.conformance.diff.changes:Change",
        "ExportError": "lakit.conformance.diff.reading:ExportError",
        "Rule": "lakit.conformance.diff.rules:Rule",
        "Verdict": "lakit.conformance.diff.rules:Compatibility",
    },
    "lakit.conformance.engine": {
        "LoadCheck": "lakit.conformance.engine.loading:LoadCheck",
        "Reception": "lakit.conformance.engine.responses:Reception",
        "Response": "lakit.conformance.engine.responses:Response",
        "Watched": "lakit.conformance.engine.waiting:Watched",
        "Wire": "lakit.conformance.engine.wire:Wire",
        "framing_hint": "lakit.conformance.engine.framing:framing_hint",
        "guess_framing": "lakit.conformance.engine.framing:guess_framing",
        "turns_allowed": "lakit.conformance.engine.waiting:turns_allowed",
        "HeldNetworks": "lakit.conformance.engine.loaded:LoadedNetworks",
        "Verdict": "lakit.conformance.engine.loading:LoadResult",
    },
    "lakit.conformance.launching": {
        "EditDocuments": "lakit.conformance.launching.launch:EditDocuments",
        "Stage": "lakit.conformance.launching:TrainerLaunch",
    },
    "lakit.conformance.probe": {
        "Broken": "lakit.conformance.judge:Broken",
        "Finding": "lakit.conformance.judge:Finding",
        "Moment": "lakit.conformance.judge:Moment",
        "ReceivedSet": "lakit.conformance.judge.conversation:ReceivedSet",
        "Timeline": "lakit.aliases.judging:Timeline",
        "Unsupported": "lakit.conformance.judge:Unsupported",
        "judge_snapshot": "lakit.aliases.judging:judge_snapshot",
        "World": "lakit.conformance.games:SampleGame",
        "build_world": "lakit.conformance.games:build_sample_game",
    },
    "lakit.conformance.engine_check": {
        "EngineCase": "lakit.conformance.engine_check.cases:EngineCase",
    },
    "lakit.conformance.games": {
        "GAMES": "lakit.conformance.games.catalogue:GAMES",
    },
    "lakit.conformance.networks": {
        "Networks": "lakit.conformance.networks.stacks:Networks",
        "perturb": "lakit.conformance.networks.stacks:perturb",
    },
    "lakit.conformance.recording": {
        "Damage": "lakit.conformance.recording.format:Damage",
        "write_pcap": "lakit.conformance.recording.pcap:write_pcap",
    },
    "lakit.conformance.reports": {
        "Shell": "lakit.conformance.reports.shells:Shell",
        "headline": "lakit.conformance.reports.explanation:headline",
    },
    "lakit.fuzz.campaign": {
        "Campaign": "lakit.fuzz.campaign.search:Campaign",
        "Failure": "lakit.fuzz.campaign.search:Failure",
        "Progress": "lakit.fuzz.campaign.search:Progress",
        "reproduce": "lakit.fuzz.campaign.search:reproduce",
        "run_campaign": "lakit.fuzz.campaign.search:run_campaign",
        "build_reproduction": "lakit.fuzz.campaign.reproduction:build_reproduction",
        "parse_reproduction": "lakit.fuzz.campaign.reproduction:parse_reproduction",
    },
    "lakit.fuzz.machines": {
        "ShortRun": "lakit.fuzz.machines.handshakes:ShortRun",
        "TrainerResult": "lakit.fuzz.machines.handshakes:TrainerResult",
        "Exploration": "lakit.fuzz.machines.interleavings:Exploration",
        "Port": "lakit.fuzz.machines.interleavings:Port",
        "explore": "lakit.fuzz.machines.interleavings:explore",
        "JoinedEnds": "lakit.fuzz.machines.joined:JoinedEnds",
        "SharedMemoryTimeouts": "lakit.fuzz.machines.timeouts:SharedMemoryTimeouts",
        "SocketTimeouts": "lakit.fuzz.machines.timeouts:SocketTimeouts",
    },
    "lakit.fuzz.strategies": {"worlds": "lakit.fuzz.strategies:sample_games"},
}
"""For each package, its old names and their places, as `module:name`."""


def released_names(package: str) -> Callable[[str], Any]:
    def look_up(name: str) -> Any:
        import pkgutil  # late: every pytest run loads this package for the plugin

        if name not in MOVED[package]:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return pkgutil.resolve_name(MOVED[package][name])

    return look_up
