"""The commands of `%gpukit`. Each docstring is that command's help."""

import ast
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from IPython.display import display

from gpukit import checkup
from gpukit.config import settings
from gpukit.dataset import Dataset, events, open
from gpukit.engine.cluster.attach import describe_engine
from gpukit.engine.residency import Residency
from gpukit.engine.session import engine_lock
from gpukit.engine.store import stores
from gpukit.errors import GpukitError, InputError
from gpukit.notebook.readouts.table import Table
from gpukit.notebook.readouts.usage import memory_in_use
from gpukit.notebook.readouts.workers import workers_in_use, workers_table
from gpukit.plan.plan import Plan
from gpukit.units import format_bytes, parse_number

# IPython's names for earlier outputs.
_OUTPUT = re.compile(r"_+\d*")
_UNIT = re.compile(r"[kmgt]i?b?|b", re.IGNORECASE)


def status(variables: dict[str, Any]) -> None:
    """Show the backend, the workers, the memory in use, and the datasets that variables hold."""
    memory = [(f"{it.place} memory", str(it)) for it in memory_in_use()]
    display(Table(("backend", describe_engine()), memory))
    if readings := workers_in_use():
        display(workers_table(readings))
    rows = []
    for name, ds in _datasets(variables).items():
        where = ds.residency
        rows.append((name, *map("{:,}".format, ds.shape), str(where), str(len(ds.history))))
        for it in where.workers:
            share = Residency(it.state, it.device_bytes, it.host_bytes)
            rows.append((f"{name} on worker {it.name}", "", "", str(share), ""))
    if rows:
        display(Table(("dataset", "cells", "genes", "counts", "steps"), rows))


def config(_variables: dict[str, Any], changes: list[str]) -> None:
    """Show the settings, after setting those that are given. "auto" restores a default."""
    words: list[str] = []
    for word in filter(None, (it.rstrip(",") for change in changes for it in change.split("=", 1))):
        if words and _UNIT.fullmatch(word):
            words[-1] += f" {word}"
        else:
            words.append(word)
    if len(words) % 2:
        raise InputError("Give each setting as NAME=VALUE, or none to see them all.")
    values = {name: _value(name, text) for name, text in zip(words[::2], words[1::2], strict=True)}
    trial = type(settings)()  # So that a mistake in one leaves all as they were.
    for target in (trial, settings):
        for name, value in values.items():
            setattr(target, name, value)
    rows = [(name, _shown(name), trait.help) for name, trait in settings.traits().items()]
    display(Table(("setting", "value", "meaning"), rows))


def estimate(variables: dict[str, Any], target: str) -> Plan:
    """Plan the standard workflow, without reading the counts."""
    if target.isidentifier() and target not in variables and not Path(target).exists():
        raise InputError(f"There is no variable and no file named {target!r}.")
    source = variables.get(target, target)
    return (source if isinstance(source, Dataset) else open(source)).estimate()


def doctor(_variables: dict[str, Any]) -> checkup.Checkup:
    """Check the driver, the GPUs, the libraries and the memory, and run a short self-test."""
    return checkup.doctor()


def release(variables: dict[str, Any], name: str | None) -> None:
    """Give back the memory that counts take. Results stay, and the next step reads them again."""
    named = None if name is None else _dataset(variables, name)
    if not engine_lock.acquire(blocking=False):
        raise GpukitError("A step is running. Wait for it, or cancel it.")
    try:
        before = _held()
        if named is not None:
            named.release()
        else:
            for store in list(stores):
                store.release()
            for ds in _datasets(variables).values():
                events.announce(ds)
        freed = [(place, format_bytes(before[place] - size)) for place, size in _held().items()]
    finally:
        engine_lock.release()
    display(Table(("memory", "released"), freed))


def dashboard(variables: dict[str, Any], name: str) -> Any:
    """Show the memory, QC and graph panels of a dataset."""
    return _dataset(variables, name).dashboard()


def _held() -> dict[str, int]:
    places = [store.residency for store in list(stores)]
    return {
        "GPU": sum(place.device_bytes for place in places),
        "host": sum(place.host_bytes for place in places),
    }


def _datasets(variables: dict[str, Any]) -> dict[str, Dataset]:
    found = ((name, it) for name, it in list(variables.items()) if isinstance(it, Dataset))
    return {name: ds for name, ds in found if not _OUTPUT.fullmatch(name)}


def _dataset(variables: dict[str, Any], name: str) -> Dataset:
    if not isinstance(ds := variables.get(name), Dataset):
        known = ", ".join(_datasets(variables)) or "none yet, so call gk.open first"
        raise InputError(f"{name!r} is not a variable that holds a dataset. Datasets: {known}.")
    return ds


def _value(name: str, text: str) -> object:
    if text == "auto" and settings.has_trait(name):
        return settings.trait_defaults(name)
    if name == "progress":
        if text.lower() not in ("true", "false"):
            raise InputError(f"settings.progress must be True or False, not {text!r}.")
        return text.lower() == "true"
    with suppress(InputError):
        return parse_number(text)
    with suppress(ValueError, SyntaxError):
        return text if "," in text else ast.literal_eval(text)
    return text


def _shown(name: str) -> str:
    if (value := getattr(settings, name)) is None:
        return "auto" if name.endswith(("_budget", "_size")) else "None"
    return format_bytes(value) if name.endswith("_budget") else str(value)
