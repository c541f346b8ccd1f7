"""Putting the reference trainer into an Unreal project, and checking that set-up. No torch."""

from lakit.reference_trainer.dropin.doctor import Diagnosis, diagnose
from lakit.reference_trainer.dropin.project import (
    MODULE,
    Installation,
    InstallError,
    install,
    module_path,
    read_installation,
)

__all__ = [
    "MODULE",
    "Diagnosis",
    "InstallError",
    "Installation",
    "diagnose",
    "install",
    "module_path",
    "read_installation",
]
