"""Sizes in bytes, from text and to text."""

import math
import numbers
import re

from gpukit.errors import InputError

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_bytes(size: float | str) -> int:
    """Read a positive size: bytes, or text such as "20GB" or "20GiB".

    >>> parse_bytes("1.5 GB"), parse_bytes("1KiB")
    (1500000000, 1024)
    """
    amount = 0.0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        amount = float(number) * (1024 if binary else 1000) ** power
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        amount = float(size)
    if not 1 <= amount < math.inf:
        raise InputError(f"{size!r} is not a size. Give bytes, or text such as '20GB' or '20GiB'.")
    return round(amount)


def format_bytes(size: float) -> str:
    """Write a size with three digits and a decimal unit.

    >>> format_bytes(39_200_000_000)
    '39.2 GB'
    """
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
