"""What `inspect` says about an editor's log."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from lakit.artifacts.editor_log import EditorLog, LogFile, Play, Problem
from lakit.artifacts.settings import game_settings
from lakit.codec import Limits, ProtocolError
from lakit.codec.text import counted
from lakit.inspection.configs import schema_lines, schema_nodes
from lakit.inspection.report import Json, Report

_GATHERS_AVERAGED = 10


def log_report(file: LogFile) -> Report:
    log = file.log
    plays = [_play(play, log.limits) for play in log.plays]
    details = {"release": log.release, "config_count": log.config_count, "plays": plays}
    failed = [play for play in log.plays if play.errors] or filter(None, [log.last_with_error])
    findings = [f"Play {play.number}, line {play.errors[0].line:,}: {play.errors[0].text}" for play in failed]
    unchecked = [] if log.is_console else ["lines that are not from Learning Agents, except for crashes"]
    return Report(file.paths, file.kind, details, list(_log_lines(log, plays)), findings, unchecked)


def _play(play: Play, limits: Limits) -> Json:
    return {
        **{name: getattr(play, name) for name in ("number", "line", "time", "release", "agents")},
        "trained": play.trains,
        "config": _config(play, limits),
        "gathers": len(play.reward_sums),
        "reward_sums": [value if math.isfinite(value) else None for value in play.reward_sums],
        "errors": list(map(_problem, play.errors)),
        "warnings": list(map(_problem, play.warnings)),
    }


def _problem(problem: Problem) -> Json:
    explained = {name: getattr(problem.explanation, name, None) for name in ("code", "cause", "cure")}
    return {"line": problem.line, "text": problem.text, "count": problem.count, **explained}


def _config(play: Play, limits: Limits) -> Json | None:
    try:
        config = play.config(limits)
    except ProtocolError as error:
        return {"error": str(error)}
    if config is None:
        return None
    if not (config.observation_schemas and config.action_schemas and config.replay_buffers):
        return {"error": f"the config of Play {play.number} lacks a schema or a replay buffer"}
    return {
        "release": config.release.name,
        "method": config.method.value,
        "memory_size": config.memory_size,
        "observation_size": config.observation_schema.vector_size,
        "action_size": config.action_schema.vector_size,
        "observations": schema_nodes(config.observation_schema),
        "actions": schema_nodes(config.action_schema),
        "settings": game_settings(config),
    }


def _log_lines(log: EditorLog, plays: Sequence[Json]) -> Iterator[str]:
    count = log.plays[-1].number if log.plays else 0
    engine = f"engine {log.release}" if log.release else "an unnamed engine"
    what = "output of a trainer" if log.is_console else f"log of {engine}"
    yield f"{what}, {counted(count, 'Play')}, {counted(log.config_count, 'config')}"
    if not count:
        yield "It has no line from Learning Agents."
    elif count > len(log.plays):
        yield f"These are the last {len(log.plays)}."
    for play, details in zip(log.plays, plays, strict=True):
        yield from ("", *_play_lines(log, play, details["config"]))
    if (last := log.last_with_config) and "error" not in (config := _config(last, log.limits) or {}):
        for side in ("observations", "actions"):
            yield from schema_lines(f"The {side} of Play {last.number}", config[side])


def _play_lines(log: EditorLog, play: Play, config: Json | None) -> Iterator[str]:
    when = f", {play.time}" if play.time else ""
    release = f", engine {play.release}" if play.release != log.release else ""
    agents = "" if log.is_console else f"{counted(play.agents, 'agent')}, "
    doing = "training" if play.trains or play.reward_sums else "no training"
    yield f"Play {play.number}, from line {play.line:,}{when}{release}: {agents}{doing}"
    if config:
        sizes = "{method}, {observation_size} observations, {action_size} actions, memory {memory_size}"
        yield f"  {config.get('error') or 'Config: ' + sizes.format_map(config)}"
    if sums := play.reward_sums:
        yield f"  {counted(len(sums), 'gather')}; the reward sum {_course(sums)}"
    elif play.trains and play.stopped and not play.errors:
        yield "  The trainer reported no gather; the Play was stopped before one"
    elif play.trains:
        yield "  The trainer reported no gather"
    for index, problem in enumerate([*play.errors, *play.warnings]):
        label = ("Error" if index else "First error") if problem.is_error else "Warning"
        times = f", {problem.count:,} times" if problem.count > 1 else ""
        yield f"  {label}, line {problem.line:,}{times}: {problem.text}"
        if known := problem.explanation:
            yield from (f"    Likely cause: {known.cause}", f"    To do: {known.cure}")


def _course(sums: Sequence[float]) -> str:
    """Single gathers are noisy, so a long Play is judged by averages."""
    best = f"was {max(sums):.2f} at best"
    if len(sums) <= 3:
        return f"was {', '.join(f'{value:.2f}' for value in sums)}"
    if len(sums) < 2 * _GATHERS_AVERAGED or not all(abs(value) < 1e300 for value in sums):
        return f"went from {sums[0]:.2f} to {sums[-1]:.2f}, and {best}"
    first, last = fmean(sums[:_GATHERS_AVERAGED]), fmean(sums[-_GATHERS_AVERAGED:])
    verb = "rose" if last > first else "fell" if last < first else "stayed level"
    return f"{verb}: the first ten average {first:.2f} and the last ten {last:.2f}. It {best}"
