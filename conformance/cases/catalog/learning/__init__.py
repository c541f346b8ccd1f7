"""The cases on learning: tiny tasks with known answers. spec/learning.md has the rules that they keep."""

from lakit.conformance.cases.catalog.learning import imitation, policies, values, weights

catalog = [*weights.catalog, *values.catalog, *policies.catalog, *imitation.catalog]
