"""The specification's chapters, and the requirements that stand in their text."""

from lakit.spec.requirement import Level, Requirement, requirements

__all__ = ["Level", "Requirement", "requirements"]
