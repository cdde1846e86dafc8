"""Whether the installed CUDA packages suit each other and the driver."""

from __future__ import annotations

import re
import sys
from importlib import metadata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from gpukit.device.hardware import Gpu

LEAST_CAPABILITY = 7, 0
#: Older cards, such as the V100, search without tensor cores, and CUDA 13 cannot compile for them.
TURING = 7, 5
ON_WINDOWS = (
    "On Windows, gpukit uses a GPU only inside WSL2.",
    "Run `wsl --install`, and install it there.",
)
_PACKAGE = re.compile(r"(cupy|rmm)(?:-cu(?:da)?(\d\d)\w*)?")
# In earlier CuPy, a sort whose allocation fails can return wrongly sorted data in silence.
_LEAST_VERSION = {"cupy": (14, 2), "rmm": (26, 2)}


def installed_packages() -> dict[str, str]:
    """Return the version of each build of CuPy and RMM that is installed."""
    # An uninstalled package may leave its folder of metadata behind, empty.
    files = "METADATA", "PKG-INFO"
    named = (it for it in metadata.distributions() if any(map(it.read_text, files)))
    found = {it.name.lower().replace("_", "-"): it.version for it in named}
    return {name: version for name, version in sorted(found.items()) if _PACKAGE.fullmatch(name)}


def is_too_old(library: str, version: str) -> bool:
    """Compare a version of "cupy" or "rmm" with the least that gpukit works with."""
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < _LEAST_VERSION[library]


def cuda_extra(gpus: Sequence[Gpu], packages: Mapping[str, str]) -> str:
    """Name the extra to install: that of the CuPy which is there, unless the machine cannot run it.

    A second build of CuPy would overwrite the first.
    """
    runs_13 = all(gpu.cuda >= (13, 0) and gpu.capability >= TURING for gpu in gpus)
    built_for = _built_for(packages)
    cupy = {cuda for name, cuda in built_for.items() if name.startswith("cupy")}
    return "cu13" if runs_13 and (cupy or set(built_for.values())) != {12} else "cu12"


def _built_for(packages: Mapping[str, str]) -> dict[str, int]:
    matches = filter(None, map(_PACKAGE.fullmatch, packages))
    return {match[0]: int(match[2]) for match in matches if match[2]}


def mismatches(gpus: Sequence[Gpu], packages: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each problem of a machine that has GPUs, with its remedy."""
    if sys.platform == "win32":
        yield ON_WINDOWS
        return
    driver, built_for = gpus[0].cuda[0], _built_for(packages)
    install = f"install gpukit with its '{cuda_extra(gpus, packages)}' extra"
    if driver < 12:
        yield f"The driver supports only CUDA {driver}.", "Update it to version 525 or later."
    if all(gpu.capability < LEAST_CAPABILITY for gpu in gpus):
        yield (
            f"{gpus[0].name} is older than compute capability 7.0.",
            "Use the CPU, or a newer GPU.",
        )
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
    for name, cuda in built_for.items():
        if cuda > driver >= 12:
            problem = f"{name} needs CUDA {cuda}, and the driver supports {driver}."
            yield problem, f"Update the driver, or uninstall {name} and {install}."
        elif cuda >= 13 and all(LEAST_CAPABILITY <= gpu.capability < TURING for gpu in gpus):
            problem = f"{name} is for CUDA {cuda}, which does not support {gpus[0].name}."
            yield problem, f"Uninstall it, then {install}."
    if len(set(built_for.values())) > 1:
        yield f"{', '.join(built_for)} are for different CUDAs.", f"Uninstall them, then {install}."
