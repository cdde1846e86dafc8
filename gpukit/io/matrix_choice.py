"""Which of an AnnData's matrices to read."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count

from gpukit.errors import InputError, warn

RAW = "raw/X"
_log = logging.getLogger("gpukit")


@dataclass(frozen=True)
class MatrixChoice:
    """The caller's choice of matrix."""

    layer: str | None = None
    use_raw: bool = False

    def resolve(self, label: str, *, layers: Collection[str], has_x: bool, has_raw: bool) -> str:
        """Return the matrix's place: "X", "raw/X" or "layers/NAME"."""
        if self.layer is not None and self.layer in list(layers):
            return f"layers/{self.layer}"
        if has_raw and (self.use_raw or self.layer == "raw"):
            return RAW
        if has_x and self.layer is None and not self.use_raw:
            return "X"

        if self.layer is not None:
            missing = f"layer {self.layer!r}"
        else:
            missing = "raw" if self.use_raw else "X"
        choices = ["X (the default)"] * has_x + ["use_raw=True"] * has_raw
        choices += [f"layer={name!r}" for name in sorted(layers)]
        advice = f"Choose from: {', '.join(choices)}." if choices else "It holds no matrix at all."
        raise InputError(f"There is no {missing} in {label}. {advice}")


def other_places(
    opened: str,
    label: str = "the input",
    *,
    layers: Collection[str],
    has_x: bool,
    same_genes: bool = True,
) -> dict[str, str]:
    """Return the place of X and of each layer by name, leaving out the one that is `opened`."""
    if not same_genes:
        if layers:
            names = ", ".join(map(repr, layers))
            _log.warning("The raw of %s has other genes, so these layers go: %s", label, names)
        return {}
    places = {name: f"layers/{name}" for name in layers if f"layers/{name}" != opened}
    if "X" in places:
        free = next(it for n in count(1) if (it := "X" + "_" * n) not in layers)
        warn(f"The layer 'X' of {label} is called {free!r} from here on, to tell it from X itself.")
        places[free] = places.pop("X")
    return places | ({"X": "X"} if has_x and opened != "X" else {})
