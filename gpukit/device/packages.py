"""Whether the installed CUDA packages suit each other and the driver."""

from __future__ import annotations

import re
from importlib import metadata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from gpukit.device.hardware import Gpu

LEAST_CAPABILITY = 7, 5
_PACKAGE = re.compile(r"(cupy|rmm)(?:-cu(?:da)?(\d\d)\w*)?")
# In earlier CuPy, a sort whose allocation fails can return wrongly sorted data in silence.
_LEAST_VERSION = {"cupy": (14, 2), "rmm": (26, 2)}


def installed_packages() -> dict[str, str]:
    """Return the version of each build of CuPy and RMM that is installed."""
    found = {it.name.lower().replace("_", "-"): it.version for it in metadata.distributions()}
    return {name: version for name, version in sorted(found.items()) if _PACKAGE.fullmatch(name)}


def is_too_old(library: str, version: str) -> bool:
    """Compare a version of "cupy" or "rmm" with the least that gpukit works with."""
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < _LEAST_VERSION[library]


def mismatches(gpus: Sequence[Gpu], packages: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each problem of a machine that has GPUs, with its remedy."""
    driver = gpus[0].cuda[0]
    install = f"install gpukit with its 'cu{min(max(driver, 12), 13)}' extra"
    if driver < 12:
        yield f"The driver supports only CUDA {driver}.", "Update it to version 525 or later."
    if all(gpu.capability < LEAST_CAPABILITY for gpu in gpus):
        yield (
            f"{gpus[0].name} is older than compute capability 7.5.",
            "Use the CPU, or a newer GPU.",
        )
    built_for = {}
    for library, least in _LEAST_VERSION.items():
        builds = [name for name in packages if name.startswith(library)]
        if not builds:
            yield f"{library} is not installed.", f"To use the GPU, {install}."
        if len(builds) > 1:
            yield (
                f"{' and '.join(builds)} overwrite each other.",
                f"Uninstall both, then {install}.",
            )
        for name in builds:
            if is_too_old(library, packages[name]):
                yield (
                    f"{name} {packages[name]} is too old.",
                    "Upgrade it to {}.{} or later.".format(*least),
                )
            if (match := _PACKAGE.fullmatch(name)) and match[2]:
                built_for[name] = int(match[2])
    for name, cuda in built_for.items():
        if cuda > driver >= 12:
            problem = f"{name} needs CUDA {cuda}, and the driver supports {driver}."
            yield problem, f"Update the driver, or uninstall {name} and {install}."
    if len(set(built_for.values())) > 1:
        yield f"{', '.join(built_for)} are for different CUDAs.", f"Uninstall them, then {install}."
