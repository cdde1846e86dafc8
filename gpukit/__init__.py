"""Single-cell analysis on any GPU, or none."""

from gpukit.checkup import doctor
from gpukit.config import settings
from gpukit.dataset import Dataset, open
from gpukit.errors import (
    DeviceError,
    GpukitError,
    GpukitWarning,
    InputError,
    MemoryBudgetError,
    VerificationError,
)
from gpukit.plan.hypothetical import estimate
from gpukit.plan.plan import Plan
from gpukit.simulate import simulate

__all__ = [
    "Dataset",
    "DeviceError",
    "GpukitError",
    "GpukitWarning",
    "InputError",
    "MemoryBudgetError",
    "Plan",
    "VerificationError",
    "doctor",
    "estimate",
    "open",
    "settings",
    "simulate",
]
