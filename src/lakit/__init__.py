"""Specification, conformance kit and reference trainer for the Learning Agents trainer protocol."""

__version__ = "0.2.0"
