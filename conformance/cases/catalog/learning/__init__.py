"""The cases on learning: tiny tasks with known answers. spec/learning.md has the rules that they keep."""

from lakit.conformance.cases.catalog.learning import direction, imitation, policies, steps, values

catalog = [*direction.catalog, *values.catalog, *policies.catalog, *steps.catalog, *imitation.catalog]
