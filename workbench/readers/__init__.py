"""Outside formats, read as cases."""

from workbench.case.folder import read_folder as load

__all__ = ["load"]
