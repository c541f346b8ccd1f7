"""Every script, in the order of a report."""

from lakit.conformance.cases.catalog import (
    config,
    connections,
    endings,
    experience,
    launching,
    learning,
    own_game,
    plain,
    sizes,
    soak,
    timing,
)

SCRIPTS = [
    *plain.catalog,
    *own_game.catalog,
    *launching.catalog,
    *config.catalog,
    *experience.catalog,
    *sizes.catalog,
    *connections.catalog,
    *timing.catalog,
    *endings.catalog,
    *soak.catalog,
    *learning.catalog,
]
