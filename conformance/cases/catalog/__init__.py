"""Every script, in the order of a report."""

from lakit.conformance.cases.catalog import (
    config,
    connections,
    endings,
    experience,
    launching,
    learning,
    plain,
    timing,
)

SCRIPTS = [
    *plain.catalog,
    *launching.catalog,
    *config.catalog,
    *experience.catalog,
    *connections.catalog,
    *timing.catalog,
    *endings.catalog,
    *learning.catalog,
]
