"""Ascend operators, called directly through CANN's aclnn interface. This has not run on Ascend hardware."""

from workbench.backends.aclnn.launch import Aclnn

__all__ = ["Aclnn"]
