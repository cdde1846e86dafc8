"""The ways in: the wheel, and `make demo`."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT, cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_file(wheel):
    files = (path for path in (CHECKOUT / "gpukit").rglob("*") if path.is_file())
    sources = {path.relative_to(CHECKOUT).as_posix() for path in files}
    sources = {name for name in sources if "__pycache__" not in name}
    assert any(name.endswith(".cu") for name in sources)
    assert sources <= set(zipfile.ZipFile(wheel).namelist())


def test_the_installed_wheel_writes_a_report(wheel, simulated, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-deps", "--no-index", wheel, cwd=tmp_path)
    # Borrow the dependencies. The .pth file that points at the checkout is not read this way.
    site = next(tmp_path.glob("env/lib/*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    imported = run(python, "-c", "import gpukit; print(gpukit.__file__)", cwd=tmp_path)
    assert Path(imported).is_relative_to(site)

    simulated.write_h5ad(tmp_path / "counts.h5ad")
    run(python.with_name("gpukit"), "report", "counts.h5ad", "-p", "umap", "False", cwd=tmp_path)
    assert "cells kept of 600" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("path", ["", "-a b.h5ad", 'it\'s "$(error x)" $HOME `id` #%;\\.h5ad'])
def test_make_demo_passes_the_path_as_text(path, tmp_path):
    echo = tmp_path / "bin" / "gpukit"
    echo.parent.mkdir()
    echo.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    echo.chmod(0o755)
    make = ("make", "--silent", "--no-print-directory", "demo", "PYTHON=true", f"VENV={tmp_path}")
    arguments = run(*make, f"DATA={path}", cwd=CHECKOUT).splitlines()
    assert arguments == ["report", "-o", "report.html", *(["--", path] if path else ["--demo"])]
