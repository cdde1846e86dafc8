"""Kernel source text. Reading it needs neither CuPy nor a GPU."""

import re
from importlib.resources import files

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def kernel_source(name: str, **constants: int) -> str:
    """Return a file of `kernels/` as one text, so that CuPy's cache notices any change."""
    defines = "".join(f"#define {key} {int(value)}\n" for key, value in constants.items())
    text = (files(__package__) / "kernels" / name).read_text(encoding="utf-8")
    return defines + _INCLUDE.sub(lambda include: kernel_source(include[1]), text)
