"""The cases on learning: tiny tasks with known answers. spec/learning.md has the rules that they keep."""

from lakit.conformance.cases.catalog.learning import imitation, policies, steps, values

catalog = [*steps.catalog, *policies.catalog, *values.catalog, *imitation.catalog]
