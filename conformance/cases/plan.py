"""Which scripts share a launch. Starting a torch trainer takes far longer than most conversations do.

A script's Setup says what is unusual about its launch and its game, and its Turn says where it can stand in a
conversation. Scripts whose Setups and Turns do not clash run one after another on one launch, which gets all
their Setups at once. `SHARED` lists these launches. A script that it does not list gets a launch of its own,
or joins the scripts that have the same Setup and can run at any point.

Sharing changes no verdict: when a script fails, `sharing` launches again to find the case that is to blame.
"""

from collections.abc import Sequence

from lakit.codec import Method
from lakit.conformance.cases.case import Script, Setup, Turn
from lakit.conformance.cases.catalog import SCRIPTS

# Each row is a launch, with its scripts in order, each named by one of its cases. Every way of ending needs
# a launch, so the other scripts are spread over those. The rows that are likeliest to fail come first.
# The many buffers are spread over the first two, since one launch with all would run on alone at the end.
#
# One script's Setup must not hide what another looks for. An accent turns a config file into UTF-16, so the
# other cases about text keep away from it. A batch of one row, or a window that no episode fills, can spare a
# trainer the work that an unusual schema would trip, so those settings go with plain schemas. Teams are told
# apart by their first weights, so they come before the many buffers.
SHARED = (
    "reply.each  teams.shared  experience.many-rounds  stop.inside-set",
    "socket.coalesced  config.crlf  launch.other-address  socket.dribbled  experience.alignment"
    "  teams.separate  stop.signal",
    "timing.long-play  schema.every-type  config.unknown-keys  launch.path-spaces  death.waiting",
    "timing.late-config  launch.empty-argument  launch.task-name  learning.direction  stop.waiting",
    "socket.silent-stranger  launch.first-play  config.repeated-names  config.opposite-settings",
    "complete.sent  schema.newer-layers",
    "timing.long-update  config.non-ascii  hostile.counts",
    "socket.hitch  experience.wide  config.unusual-settings  death.inside-set",
    "reply.slow-game  schema.edges  launch.path-long  death.playing",
    "socket.config-in-pieces  experience.large  experience.no-memory  schema.no-cell  launch.path-accents"
    "  death.inside-experience",
    "experience.long-episode  config.large  config.streams  config.compressed  stop.playing",
    "socket.port-probe  teams.extra-networks  launch.working-folder  config.no-observations  config.trims"
    "  teams.networks-again  socket.second-game  shm.left-alone",
    "launch.address  death.before-config",
)

_QUICK = """
    reply.each  stop.inside-set
    schema.every-type  config.unknown-keys  launch.path-spaces  death.waiting
    launch.empty-argument  launch.task-name  learning.direction  stop.waiting
    socket.coalesced  config.crlf  launch.other-address  stop.signal
        shm.stale-rows  experience.alignment  experience.one-step  experience.short
        experience.uniform  experience.extreme  experience.empty  experience.non-finite
    complete.sent  schema.newer-layers
"""
"""The scripts of --quick, each named by one of its cases. In PPO they share five launches."""
_QUICK_S = 10
"""A script that an option adds is left out of --quick if it takes this long."""


def is_quick(script: Script) -> bool:
    if script.option:  # the user has asked for it
        return script.seconds < _QUICK_S
    return any(case.id in _QUICK.split() for case in script.cases)


def plan_launches(scripts: Sequence[Script], method: Method) -> list[list[Script]]:
    """The scripts of each launch, in order. Any choice of scripts keeps those together that SHARED does."""
    script_of = {case.id: script for script in SCRIPTS for case in script.cases}
    common = {script.setup for script in SCRIPTS if script.turn is Turn.ANY}

    def unit(script: Script) -> Script | Setup:
        return script.setup if script.setup in common else script

    units: dict[Script | Setup, list[Script]] = {}
    for script in scripts:
        units.setdefault(unit(script), []).append(script)
    launches = [[s for id in row.split() for s in units.pop(unit(script_of[id]), ())] for row in SHARED]
    launches = [launch for launch in (*launches, *units.values()) if launch]
    return launches if method is Method.PPO else [part for launch in launches for part in _one_buffer(launch)]


def _one_buffer(launch: list[Script]) -> list[list[Script]]:
    """An imitation game sends only one buffer, so only one script of a launch can send its own."""
    passive = [script for script in launch if script.turn is Turn.NONE]
    parts = [[script] for script in launch if script.turn is not Turn.NONE]
    if parts and parts[0][0].turn is not Turn.LAST:
        return [parts[0] + passive, *parts[1:]]
    return [passive, *parts] if passive else parts
