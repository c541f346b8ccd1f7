"""`lakit spec`: the requirements, the protocol as data, and what a change to it breaks."""

import difflib
import json
import os
import textwrap
from pathlib import Path

import click

from lakit.artifacts.configs import is_whole_config
from lakit.artifacts.kinds import identify
from lakit.artifacts.loading import load_config
from lakit.cli import BadInput, ExitCode
from lakit.cli.options import ReleaseType
from lakit.cli.report_files import STDOUT, check_outputs, write_output
from lakit.cli.terminal import say, show_columns
from lakit.codec import RELEASES, Config, ProtocolError, Release
from lakit.codec.describe.diff import RULES
from lakit.codec.describe.export import Export, describe, format_json
from lakit.codec.describe.generators import config_json_schema, wireshark_dissector
from lakit.codec.describe.reading import LARGEST_EXPORT, parse_export
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.text import quoted
from lakit.files import blamed, read_file
from lakit.inspection.changes import compare_games, compare_protocols
from lakit.spec import requirements
from lakit.spec.requirement import without_links


@click.group("spec")
def command() -> None:
    """Read the specification; export or compare releases; compare two games."""


@command.command()
@click.argument("name", metavar="[ID]", required=False)
def show(name: str | None) -> ExitCode:
    """Print the requirement ID with its reason. With no ID, list them all."""
    known = requirements()
    if name is None:
        show_columns((entry.id, entry.level, without_links(entry.text)) for entry in known.values())
        return ExitCode.FINE
    if name.upper() not in known:
        near = difflib.get_close_matches(name.upper(), known, 3)
        hint = f"did you mean {' or '.join(near)}?" if near else "`lakit spec show` lists them"
        raise BadInput(f"there is no requirement {quoted(name)}; {hint}")
    entry = known[name.upper()]
    paragraphs = [
        f"{entry.id} ({entry.level})",
        entry.text,
        f"Why: {entry.reason}",
        *([f"No case checks it: {entry.unchecked}"] if entry.unchecked else []),
        f"Holds for {', '.join(entry.releases)}. Chapter: spec/{entry.chapter}",
    ]
    click.echo("\n\n".join(textwrap.fill(without_links(p), 100, break_on_hyphens=False) for p in paragraphs))
    return ExitCode.FINE


@command.command()
@click.argument("named", metavar="[RELEASE]", type=ReleaseType(), required=False)
@click.option(
    "--engine",
    type=ReleaseType(),
    metavar=ReleaseType.name,
    help=f"The same as RELEASE.  [default: {DEFAULT_RELEASE.name}]",
)
@click.option("--json-schema", is_flag=True, help="Write a JSON Schema for the config instead.")
@click.option(
    "--document",
    metavar="NAME",
    help="Which config the JSON Schema is for: socket (the default), or a shared-memory file: "
    "data, trainer or regions, and whole for 5.5.",
)
@click.option("--wireshark", is_flag=True, help="Write a Wireshark dissector in Lua instead.")
@click.option("-o", "--output", default=STDOUT, metavar="FILE", help="Write to FILE, not to standard output.")
def export(
    named: Release | None,
    engine: Release | None,
    json_schema: bool,
    document: str | None,
    wireshark: bool,
    output: str,
) -> ExitCode:
    """Write the protocol of a release or a fork as JSON."""
    if named and engine and named is not engine:
        raise click.UsageError("name the release once, either as the argument or with --engine")
    if wireshark and json_schema:
        raise click.UsageError("choose one of --json-schema and --wireshark")
    if document and not json_schema:
        raise click.UsageError("--document goes with --json-schema")
    protocol = _describe(named or engine or DEFAULT_RELEASE)
    if json_schema:
        try:
            protocol = config_json_schema(protocol, document or "socket")
        except ValueError as error:
            raise BadInput(str(error)) from None
    write_output(output, wireshark_dissector(protocol) if wireshark else format_json(protocol))
    return ExitCode.FINE


def _list_rules(context: click.Context, parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
        for rule in RULES:
            click.echo(f"{rule.id:<25}{rule.verdict:<21}{rule.purpose}")
        context.exit()


@command.command()
@click.argument("old")
@click.argument("new")
@click.option("--json", "json_file", metavar="FILE", help="Also write the changes as JSON.")
@click.option("--junit", "junit_file", metavar="FILE", help="Also write them as JUnit XML.")
@click.option(
    "--accept",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Do not fail on the changes in FILE, a report that --json wrote earlier.",
)
@click.option(
    "--rules", is_flag=True, is_eager=True, expose_value=False, callback=_list_rules, help="List the rules."
)
def diff(old: str, new: str, json_file: str | None, junit_file: str | None, accept: Path | None) -> ExitCode:
    """Say what changed from OLD to NEW, and exit 1 if that breaks a peer.

    Each is a release (5.6), a fork (module:NAME) or a file that `lakit spec export` wrote.

    Or each is a game: a config, a project, a run's output, a recording or an editor's log. It then exits 1
    if networks that were trained for OLD no longer fit NEW.
    """
    check_outputs({"json": json_file, "junit": junit_file}, [old, new, *([accept] if accept else [])])
    before, after = _load(old), _load(new)
    if isinstance(before, Config) and isinstance(after, Config):
        comparison = compare_games(old, new, before, after)
    elif isinstance(before, Config) or isinstance(after, Config):
        raise BadInput("one of these is a game and the other a protocol; give two of a kind")
    else:
        comparison = compare_protocols(old, new, before, after)
    if accept:
        comparison = comparison.accepting(_listed_changes(accept))
    if STDOUT not in (json_file, junit_file):
        click.echo(comparison.text(), nl=False)
    for name, report in ((json_file, comparison.json), (junit_file, comparison.junit)):
        if name:
            write_output(name, report())
    return ExitCode.FINDINGS if comparison.breaks else ExitCode.FINE


def _listed_changes(path: Path) -> list[object]:
    try:
        return list(json.loads(read_file(path, LARGEST_EXPORT))["changes"])
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "it has no list of `changes`"
        raise BadInput(f"{path} is not a report that `lakit spec diff --json` wrote: {cause}") from None


def _load(name: str) -> Export | Config:
    looks_like_path = name.lower().endswith(".json") or "/" in name or "\\" in name
    if name in RELEASES or not (looks_like_path or os.path.exists(name)):  # noqa: PTH110 (never raises)
        return _describe(ReleaseType().convert(name))
    path = Path(name)
    with blamed("read", path):  # a pipe can be read only once, and is taken for an exported protocol
        kind = identify(path) if path.is_dir() or path.is_file() else None
        is_game = kind is not None and (kind != "config" or is_whole_config(path, DEFAULT_LIMITS))
    if is_game:
        return load_config(path, say)
    try:
        return parse_export(read_file(path, LARGEST_EXPORT))
    except ProtocolError as error:
        raise BadInput(f"{name} is not a usable export: {error}") from None


def _describe(release: Release) -> Export:
    try:
        return describe(release)
    except (ValueError, TypeError, KeyError) as error:
        if release in RELEASES.values():
            raise
        raise BadInput(f"the fork {release.name} cannot be described: {error}") from error
