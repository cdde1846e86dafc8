"""A report: the packaged notebook, run on some data and saved as one HTML file."""

import ast
import os
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import nbformat
import papermill

from gpukit.errors import InputError, warn
from gpukit.notebook.execute import execute
from gpukit.notebook.export import to_html

# These name a column or a layer, which may well be called "2024".
_NAMES = ("layer", "batch_key", "by")
_WORDS = {"none": None, "true": True, "false": False}


def write_report(
    data: str | None, output: Path, options: Iterable[tuple[str, str]], *, progress: bool
) -> None:
    """Report on the file `data`, or on simulated counts. `options` are as typed in a shell."""
    notebook = nbformat.reads(files(__package__).joinpath("report.ipynb").read_text("utf-8"), 4)
    parameters = {"data": data, **parse_options(options, notebook)}
    output = output.expanduser().resolve()
    _check_output(output, data)

    # Made before the work, so that a folder that cannot be written to costs no time.
    partial = output.with_name(f".gpukit-{os.getpid()}.partial")
    try:
        partial.touch()
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from error
    try:
        executed = execute(notebook, parameters, progress=progress)
        title = "Simulated counts" if data is None else Path(data).name
        partial.write_text(to_html(executed, title), encoding="utf-8", errors="replace")
        partial.replace(output)
    finally:
        partial.unlink(missing_ok=True)
    for message in _warnings(executed):
        warn(message)


def parse_options(options: Iterable[tuple[str, str]], notebook: Any) -> dict[str, Any]:
    """Turn pairs of name and text into values for the notebook's parameters."""
    known = [name for name in papermill.inspect_notebook(notebook) if name != "data"]
    parameters = {}
    for name, text in options:
        if name not in known:
            raise InputError(f"The report has no parameter {name!r}. Known: {', '.join(known)}.")
        parameters[name] = text if name in _NAMES else _parse_value(text)
    return parameters


def _parse_value(text: str) -> object:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        value = None
    return value if isinstance(value, int | float) else _WORDS.get(text.lower(), text)


def _check_output(output: Path, data: str | None) -> None:
    if not output.exists():
        return
    if not output.is_file():
        raise InputError(f"Cannot write {output}: it is not a file. Give the name of an HTML file.")
    if (
        data is not None
        and (source := Path(data).expanduser()).exists()
        and output.samefile(source)
    ):
        raise InputError(f"The report would overwrite its own data, {data}. Choose another output.")


def _warnings(executed: Any) -> list[str]:
    outputs = (output for cell in executed.cells for output in cell.get("outputs", []))
    messages = (output.get("metadata", {}).get("gpukit_warning") for output in outputs)
    return [message for message in messages if message]
