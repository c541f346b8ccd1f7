"""What `lakit inspect` says about configs, networks and recordings."""

from lakit.inspection.files import Inspection, inspect_files

__all__ = ["Inspection", "inspect_files"]
