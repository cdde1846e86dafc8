"""Whatever goes wrong, no half file appears and an older one stays whole."""

import asyncio
import errno
import gc
import os
import shutil
import subprocess
import sys
import threading

import pytest
import zarr
from builders import to_logged
from writing_support import assert_holds, both_formats, read, save, snapshot
from zarr.storage import LocalStore

import gpukit as gk
from gpukit import progress
from gpukit.backends import selection
from gpukit.io.writing import atomic, containers

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")

_WRITER = """
import sys
import gpukit as gk

gk.settings.backend, gk.settings.chunk_size = "cpu", 50
ds = gk.open(sys.argv[1]).log1p()
paths = sys.argv[2:]
"""
_STALLING = """
import threading
from gpukit import progress

def stall(activity, done, total):
    if done > total / 2:
        print("midway", flush=True)
        threading.Event().wait()

with progress.watched_by(stall):
    ds.write(paths[0], overwrite=True)
"""
# The kernel refuses to let a file grow past the limit, as it does when the disk is full.
_RUNNING_OUT = """
import resource

for path, limits in zip(paths, ([500, 5_000, 20_000, 60_000, 200_000, 400_000], [50, 20_000])):
    for limit in limits:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            ds.write(path, overwrite=True)
        except gk.GpukitError as error:
            print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
ds.write(sys.argv[1] + ".afterwards.h5ad")
"""


@pytest.fixture(scope="module")
def source(small, tmp_path_factory):
    return save(small.copy(), tmp_path_factory.mktemp("source") / "in.h5ad")


@pytest.fixture
def older(cpu, small, tmp_path):
    """Give a function that writes an older file, and returns its path."""

    def write(kind):
        gk.open(small)[:5].write(tmp_path / f"out.{kind}")
        return tmp_path / f"out.{kind}"

    return write


@posix_only
@both_formats
def test_a_kill_midway_leaves_the_older_file(older, source, tmp_path, kind):
    path = older(kind)
    before = snapshot(tmp_path)
    command = [sys.executable, "-c", _WRITER + _STALLING, source, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
        try:
            assert writer.stdout.readline() == "midway\n"
            (partial,) = tmp_path.glob(".*")
            atomic._remove_abandoned(tmp_path, ".")
            assert (partial / "draft").exists()
        finally:
            writer.kill()
    assert before.items() <= snapshot(tmp_path).items()
    assert read(path).n_obs == 5
    gk.open(source).write(path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]


@posix_only
def test_running_out_of_room_leaves_the_older_file(older, source, tmp_path):
    paths = older("h5ad"), older("zarr")
    before = snapshot(tmp_path)
    command = [sys.executable, "-c", _WRITER + _RUNNING_OUT, source, *paths]
    writer = subprocess.run(command, capture_output=True, text=True, check=False)
    assert writer.returncode == 0, writer.stderr
    assert writer.stdout.count("Nothing there was changed") == 8, writer.stdout
    assert snapshot(tmp_path) == before


def test_a_slow_write_beside_a_failed_one_leaves_nothing(tmp_path, monkeypatch):
    real, ended = LocalStore.set, threading.Event()

    async def uneven(store, key, value):
        if key.endswith(".zattrs"):
            raise OSError(errno.ENOSPC, "full")
        await asyncio.sleep(0.3)
        await real(store, key, value)
        ended.set()

    monkeypatch.setattr(LocalStore, "set", uneven)
    # In format 2 a group has two files, which are written side by side.
    with (
        pytest.raises(OSError, match="full"),
        atomic.staged(tmp_path / "a.zarr", overwrite=False) as draft,
        containers._local_store(draft) as opened,
    ):
        zarr.open_group(opened, mode="w", zarr_format=2)
    assert ended.wait(10)
    assert not list(tmp_path.iterdir())


@both_formats
def test_a_full_disk_reported_late_is_named(older, small, tmp_path, kind, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "")

    path = older(kind)
    before = snapshot(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(gk.GpukitError, match=rf"out\.{kind}: No space left.*Free some"):
        gk.open(small).write(path, overwrite=True)
    assert snapshot(tmp_path) == before


@posix_only
def test_the_disk_starts_early_and_a_failure_then_is_not_lost(tmp_path, monkeypatch):
    def fail_once(descriptor):
        if not tried.is_set():
            tried.set()
            raise OSError(errno.EIO, "reported once")

    def write():
        with atomic.staged(tmp_path / "out", overwrite=False) as draft:
            draft.write_bytes(bytes(2**20))
            assert tried.wait(120)

    tried = threading.Event()
    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(OSError, match="reported once"):
        write()
    assert not list(tmp_path.iterdir())


@both_formats
def test_an_interrupt_leaves_the_older_file(backend, small, tmp_path, kind):
    def interrupt(activity, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    path = tmp_path / f"out.{kind}"
    with gk.settings.override(chunk_size=20):
        ds = to_logged(small)
        ds[:5].write(path)
        before = snapshot(tmp_path)
        with progress.watched_by(interrupt), pytest.raises(KeyboardInterrupt):
            ds.write(path, overwrite=True)
        assert snapshot(tmp_path) == before
        ds.write(path, overwrite=True)
        assert_holds(path, ds)


def test_a_store_is_replaced_where_folders_cannot_be_swapped(older, small, tmp_path, monkeypatch):
    path = older("zarr")
    monkeypatch.setattr(atomic, "_exchange", lambda one, other: False)
    gk.open(small).write(path, overwrite=True)
    assert read(path).shape == small.shape
    assert list(tmp_path.iterdir()) == [path]


@both_formats
def test_replacing_must_be_asked_for(older, small, kind):
    path = older(kind)
    with pytest.raises(gk.InputError, match="overwrite=True"):
        gk.open(small).write(path)
    assert read(path).n_obs == 5


@both_formats
def test_a_source_in_use_is_never_replaced(older, small, tmp_path, kind):
    path, link = older(kind), tmp_path / f"link.{kind}"
    link.symlink_to(path)
    reader, other = gk.open(path), gk.open(small)
    for ds, target in ((reader, path), (reader[:2], link), (other, path)):
        with pytest.raises(gk.InputError, match="an open dataset reads"):
            ds.write(target, overwrite=True)
    del reader
    gc.collect()
    other.write(link, overwrite=True)
    assert link.is_symlink()
    assert read(path).shape == small.shape


def test_nothing_is_written_into_a_store_in_use(older):
    path = older("zarr")
    with pytest.raises(gk.InputError, match="an open dataset reads"):
        gk.open(path).write(path / "layers" / "inner.zarr")


def test_a_folder_of_other_things_is_never_replaced(cpu, small, tmp_path):
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.zarr" / "thesis.txt").write_text("draft")
    with pytest.raises(gk.InputError, match="no zarr store"):
        gk.open(small).write(tmp_path / "notes.zarr", overwrite=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.csv", r"end in \.h5ad, \.zarr or \.gpukit"), ("no/out.h5ad", "not exist")],
)
def test_a_bad_path_is_named(small, tmp_path, name, message):
    with pytest.raises(gk.InputError, match=message):
        gk.open(small).write(tmp_path / name)


@posix_only
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("n" * 300 + ".h5ad", "too long.*shorter name"),
        ("n" * 300 + "/out.zarr", "too long.*shorter name"),
        ("loop/out.h5ad", "symbolic links"),
        ("file/out.h5ad", "does not exist"),
        ("a\0b.h5ad", "null"),
    ],
    ids=["long name", "long folder", "loop", "file", "null"],
)
def test_a_name_that_the_system_refuses_is_explained(small, tmp_path, name, message):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").touch()
    with pytest.raises(gk.GpukitError, match=message):
        gk.open(small).write(tmp_path / name)


@posix_only
def test_a_working_folder_that_is_gone_is_explained(small, tmp_path, monkeypatch):
    ds = gk.open(small)
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(gk.GpukitError, match="folder is gone"):
        ds.write("out.h5ad")


@both_formats
def test_a_folder_that_goes_midway_gives_no_half_file(cpu, small, tmp_path, kind):
    def remove(activity, done, total):
        if total / 2 < done < total:
            shutil.rmtree(tmp_path, ignore_errors=True)

    with gk.settings.override(chunk_size=50):
        ds = to_logged(small)
        with progress.watched_by(remove), pytest.raises(gk.GpukitError, match="folder is gone"):
            ds.write(tmp_path / f"out.{kind}")
    assert not (tmp_path / f"out.{kind}").exists()


@both_formats
@pytest.mark.parametrize(
    ("call", "code", "message"),
    [("stat", errno.EACCES, "denied.*permissions"), ("mkdir", errno.EROFS, "Read-only")],
)
def test_a_closed_folder_is_explained(small, tmp_path, monkeypatch, kind, call, code, message):
    real = getattr(os, call)

    def refuse(path, *arguments, **keywords):
        if str(path).startswith(f"{tmp_path}{os.sep}"):
            raise OSError(code, "")
        return real(path, *arguments, **keywords)

    monkeypatch.setattr(os, call, refuse)  # Permissions do not bind the superuser.
    with pytest.raises(gk.GpukitError, match=message):
        gk.open(small).write(tmp_path / f"out.{kind}")


def test_results_are_written_after_the_gpu_has_failed(backend, small, tmp_path, monkeypatch):
    ds = to_logged(small).pca(n_comps=5)
    monkeypatch.setattr(selection, "cuda_obstacle", lambda device: "it failed earlier.")
    with gk.settings.override(backend="cuda"):
        with pytest.warns(gk.GpukitWarning, match="without the GPU"):
            ds.write(tmp_path / "out.h5ad")
        assert gk.settings.backend == "cuda"
    with gk.settings.override(backend="cpu"):
        assert_holds(tmp_path / "out.h5ad", ds)
