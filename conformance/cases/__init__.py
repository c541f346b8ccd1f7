"""The conformance cases, and running them against a trainer. CONTRIBUTING.md explains how to add one."""
