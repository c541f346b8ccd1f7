"""The cases of `--learning`: tiny tasks with known answers. spec/learning.md has the rules that they keep."""

from lakit.conformance.cases.catalog.learning import (
    cloning,
    experts,
    memory,
    policies,
    rates,
    trimming,
    values,
)

catalog = [
    *values.catalog,
    *trimming.catalog,
    *policies.catalog,
    *memory.catalog,
    *rates.catalog,
    *cloning.catalog,
    *experts.catalog,
]
