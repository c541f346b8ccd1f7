"""What `lakit inspect` says about configs and networks."""

from lakit.conformance.inspection.files import Inspection, inspect_files

__all__ = ["Inspection", "inspect_files"]
