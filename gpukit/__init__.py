"""Single-cell analysis on any GPU, or none."""

from gpukit.config import settings
from gpukit.errors import (
    DeviceError,
    GpukitError,
    GpukitWarning,
    InputError,
    MemoryBudgetError,
    VerificationError,
)

__all__ = [
    "DeviceError",
    "GpukitError",
    "GpukitWarning",
    "InputError",
    "MemoryBudgetError",
    "VerificationError",
    "settings",
]
