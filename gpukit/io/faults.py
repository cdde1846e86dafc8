"""Turns the many errors of file libraries into one that names the input."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpukit.errors import GpukitError, InputError


@contextmanager
def reading(label: str, check_unchanged: Callable[[], None] | None = None) -> Iterator[None]:
    """Report a failure as an `InputError`, blaming a change of the input where there was one."""
    try:
        yield
    except (GpukitError, MemoryError, Warning):
        raise
    except Exception as error:
        if check_unchanged is not None:
            check_unchanged()
        raise InputError(f"Cannot read {label}: {str(error) or type(error).__name__}") from error
