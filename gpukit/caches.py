"""Where compiled kernels are kept when the usual folders are read-only, as under Apptainer."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path


def redirect_caches() -> None:
    """Point Numba and CuPy at a temporary folder, if they would fail to write their own.

    The variables also reach other libraries' kernels, Dask's workers and a report's process.
    """
    if sys.platform != "linux":
        return
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    own = Path(__file__).with_name("__pycache__")
    choices = {
        "NUMBA_CACHE_DIR": (os.environ.get("NUMBA_CACHE_DIR"), own, f"{user_cache}/numba"),
        "CUPY_CACHE_DIR": (os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache",),
    }
    for variable, folders in choices.items():
        if not any(_can_write(folder) for folder in folders if folder):
            with suppress(OSError):  # With no temporary folder either, the library says so.
                os.environ[variable] = str(_private_folder() / variable.partition("_")[0].lower())
            if numba_config := sys.modules.get("numba.core.config"):
                numba_config.reload_config()


def _can_write(folder: str | Path) -> bool:
    try:
        path = Path(folder).expanduser().absolute()
        nearest = next(it for it in (path, *path.parents) if it.exists())
    except (OSError, RuntimeError):  # The home folder cannot be entered, or is not known.
        return False
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _private_folder() -> Path:
    """Return a folder that only this user can write to, since what is in it is run."""
    folder = Path(tempfile.gettempdir()) / f"gpukit-cache-{os.getuid()}"
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
        return folder
    return Path(tempfile.mkdtemp(prefix="gpukit-cache-"))
