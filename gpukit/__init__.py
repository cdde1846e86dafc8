"""Single-cell analysis on any GPU, or none."""

from typing import TYPE_CHECKING, Any

from gpukit import caches
from gpukit.config import settings
from gpukit.errors import (
    DeviceError,
    GpukitError,
    GpukitWarning,
    InputError,
    MemoryBudgetError,
    VerificationError,
)
from gpukit.imports import import_large

# Not lazy, since importing the module of this name would then hide the function.
from gpukit.simulate import simulate

__version__ = "0.1.0"

#: The module of each name that is imported on first use, so that `%load_ext gpukit` is quick.
_LAZY = {
    "Dataset": "gpukit.dataset",
    "Index": "gpukit.vectors",
    "Plan": "gpukit.plan.plan",
    "Vectors": "gpukit.vectors",
    "doctor": "gpukit.checkup",
    "estimate": "gpukit.plan.hypothetical",
    "load_index": "gpukit.vectors",
    "open": "gpukit.dataset",
    "open_vectors": "gpukit.vectors",
    "save_figure": "gpukit.plot.export",
    "start_dask": "gpukit.engine.cluster.start",
}

if TYPE_CHECKING:
    from gpukit.checkup import doctor
    from gpukit.dataset import Dataset, open
    from gpukit.engine.cluster.start import start_dask
    from gpukit.plan.hypothetical import estimate
    from gpukit.plan.plan import Plan
    from gpukit.plot.export import save_figure
    from gpukit.vectors import Index, Vectors, load_index, open_vectors
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'gpukit' has no attribute {name!r}")
        globals()[name] = getattr(import_large(_LAZY[name]), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_LAZY})


def _attach(client: object) -> None:
    from gpukit.engine.cluster.attach import attach

    attach(client)


# Every layer reads the settings, so they cannot import the cluster code themselves.
settings._test_client = _attach
caches.redirect_caches()


def load_ipython_extension(shell: Any) -> None:
    """Add `%gpukit` and `%%gpukit_profile`. IPython calls this for `%load_ext gpukit`."""
    from gpukit.notebook.magics import GpukitMagics

    shell.register_magics(GpukitMagics)


__all__ = [
    "Dataset",
    "DeviceError",
    "GpukitError",
    "GpukitWarning",
    "Index",
    "InputError",
    "MemoryBudgetError",
    "Plan",
    "Vectors",
    "VerificationError",
    "doctor",
    "estimate",
    "load_index",
    "open",
    "open_vectors",
    "save_figure",
    "settings",
    "simulate",
    "start_dask",
]
