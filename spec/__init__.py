"""The specification's chapters, and the requirements that stand in their text."""

from lakit.spec.requirement import Level, Requirement, read_requirements, requirements

__all__ = ["Level", "Requirement", "read_requirements", "requirements"]
