"""Every script, in the order of a report.

A script only provokes the trainer: the judge watches its conversation and finds what is broken. `plain` has
the conversation that all others depend on, and the other modules follow the chapters of the specification.
"""

from lakit.conformance.cases.catalog import (
    baseline,
    config,
    connections,
    endings,
    experience,
    launching,
    learning,
    plain,
    teams,
    timing,
)

SCRIPTS = [
    *plain.catalog,
    *launching.catalog,
    *config.catalog,
    *experience.catalog,
    *connections.catalog,
    *teams.catalog,
    *timing.catalog,
    *endings.catalog,
    *learning.catalog,
    *baseline.catalog,
]
