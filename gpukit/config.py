"""The settings of the whole process."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import traitlets

from gpukit.errors import InputError
from gpukit.units import parse_bytes


class _Choice(traitlets.Enum[str]):
    def error(self, obj: Any, value: Any, error: Any = None, info: Any = None) -> NoReturn:
        raise InputError(f"settings.{self.name} must be one of {self.values}, not {value!r}.")


class _Count(traitlets.TraitType[Any, Any]):
    def validate(self, obj: Any, value: Any) -> int:
        least = self.metadata["least"]
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
            raise InputError(
                f"settings.{self.name} must be a whole number from {least} up, not {value!r}."
            )
        return int(value)


class _Size(traitlets.TraitType[int | None, float | str | None]):
    def validate(self, obj: Any, value: Any) -> int:
        return parse_bytes(value)


class _Client(traitlets.TraitType[Any, Any]):
    def validate(self, obj: Any, value: Any) -> Any:
        # What `override` puts back was tested before, and may have been closed since.
        if value is not obj.client and value is not obj._returning_to:
            from gpukit.engine.cluster.attach import attach

            attach(value)
        return value


class Settings(traitlets.HasTraits):
    """How gpukit computes. A change takes effect at the next step."""

    backend = _Choice(("auto", "cuda", "cpu"), "auto", help="Where steps run.")
    device = _Count(0, help="Which GPU to use.").tag(least=0)
    allocator = _Choice(
        ("async", "pool", "plain", "managed", "keep"), "async", help="How GPU memory is taken."
    )
    chunk_size = _Count(None, allow_none=True, help="Cells a block; None plans it.").tag(least=1)
    device_budget = _Size(
        None, allow_none=True, help="GPU memory to use; None follows what is free."
    )
    host_budget = _Size(
        None, allow_none=True, help="Host memory to use; None follows what is free."
    )
    progress = traitlets.Bool(True, help="Show a progress bar on long work.")
    client = _Client(None, allow_none=True, help="The Dask client whose workers run the steps.")
    _returning_to: Any = None

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            self._refuse(name)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self.trait_values().items())
        return f"Settings({values})"

    @contextmanager
    def override(self, **values: Any) -> Iterator[None]:
        """Change settings for the length of a `with` block.

        >>> with settings.override(host_budget="2GB"):
        ...     settings.host_budget
        2000000000
        """
        for name in values:
            if not self.has_trait(name):
                self._refuse(name)
        before = {name: getattr(self, name) for name in values}
        try:
            for name, value in values.items():
                setattr(self, name, value)
            yield
        finally:
            self._returning_to = before.get("client")
            for name, value in before.items():
                setattr(self, name, value)
            self._returning_to = None

    def _refuse(self, name: str) -> NoReturn:
        raise InputError(f"There is no setting {name!r}. Known: {', '.join(self.trait_names())}.")


settings = Settings()
