"""What a process runs. Workers that run other code could give other numbers."""

from __future__ import annotations

import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from gpukit.errors import VerificationError

if TYPE_CHECKING:
    from collections.abc import Mapping

_LIBRARIES = "anndata", "dask", "distributed", "h5py", "numba", "numpy", "pandas", "scipy", "zarr"
_NEVER_ON_WORKERS = {"checkup.py", "cli.py", "notebook", "plan", "plot"}


@cache
def own_versions() -> dict[str, str]:
    """Return the versions of Python and the libraries, and a digest of gpukit's source."""
    versions = {"Python": "{}.{}".format(*sys.version_info), "gpukit's source": _source_digest()}
    for name in _LIBRARIES:
        versions[name] = next((it.version for it in metadata.distributions(name=name)), "unknown")
    return versions


def require_same(
    expected: Mapping[str, str], whose: str, found: Mapping[str, Mapping[str, str]], protocol: str
) -> None:
    """Refuse workers whose versions, given by address, are not those of `whose`."""
    differences = [
        f"{address} has {name} {versions.get(name)}, and {whose} has {version}"
        for address, versions in found.items()
        for name, version in expected.items()
        if versions.get(name) != version
    ]
    if differences:
        raise VerificationError(
            f"The cluster (protocol: {protocol}) runs other code: {'; '.join(differences)}. "
            "Use one environment everywhere, and after an upgrade restart the kernel and workers."
        )


def cannot_import(address: str, error: Exception, protocol: str) -> VerificationError:
    """Return the error for a worker that lacks gpukit, or has another release."""
    return VerificationError(
        f"The worker {address} (protocol: {protocol}) cannot import this gpukit: {error}. "
        "Install the same release there, and start the worker again."
    )


def _source_digest() -> str:
    """Tell apart checkouts that carry the same version number."""
    package, digest = Path(__file__).parents[2], xxhash.xxh3_64()
    for parts in sorted(path.relative_to(package).parts for path in package.rglob("*.*")):
        is_hidden = any(part.startswith(".") for part in parts)
        is_source = parts[-1].endswith((".py", ".cu", ".cuh")) and not is_hidden
        if is_source and parts[0] not in _NEVER_ON_WORKERS:
            digest.update(package.joinpath(*parts).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
