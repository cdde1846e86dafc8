"""Every kernel becomes a cubin for each architecture, with no GPU at hand."""

import importlib.util
from pathlib import Path

import pytest

from gpukit.backends.cuda import shapes
from gpukit.backends.cuda.sources import kernel_source
from gpukit.backends.harmony import kernel_constants
from gpukit.backends.protocol import GROUP_BITS

LAYOUTS = [{"VALUE_BYTES": size} for size in (2, 4, 8)]
SEARCHES = [shapes.SearchShape(1, *size) for size in ((9, 1), (50, 14), (96, 199), (1024, 14))]
VARIANTS = {
    "bitpacking.cu": LAYOUTS,
    "by_cell.cu": LAYOUTS,
    "by_gene.cu": [{**layout, "THREADS": shapes.GENE_THREADS} for layout in LAYOUTS],
    "by_group.cu": LAYOUTS,
    "checksum.cu": [{}],
    "graph.cu": [{}],
    "harmony.cu": [kernel_constants(clusters) for clusters in (100, 256, 1000)],
    "index.cu": [
        {"PART": part, "BY_PRODUCT": by_product, **shapes.LEAST_KEYS}
        for part, by_product in ((4, 0), (0, 1))
    ],
    "kmeans.cu": [{}],
    "leiden.cu": [{"BATCHES": shapes.LEIDEN_BATCHES}],
    "marked_neighbors.cu": [{}],
    "ranks.cu": [{**layout, "GROUP_BITS": GROUP_BITS} for layout in LAYOUTS],
    "regression.cu": [{}],
    "search_direct.cu": [{"KEPT": 32}, {"KEPT": 256}],
    "search_exact.cu": [{}],
    "search_tensor.cu": [{"OCTETS": it.octets, "KEPT": it.kept, "PORTABLE": 0} for it in SEARCHES],
    "shortlist_products.cu": [shapes.LEAST_KEYS],
    "trajectories.cu": [{}],
    "umap.cu": [{"DIMS": dims} for dims in (2, 3, 9, 100)],
}


def test_no_kernel_file_is_left_out():
    folder = Path(importlib.util.find_spec("gpukit.backends.cuda").origin).parent / "kernels"
    assert sorted(path.name for path in folder.glob("*.cu")) == sorted(VARIANTS)


@pytest.mark.parametrize("architecture", ["sm_70", "sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize("file", VARIANTS)
def test_compiles(file, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    if architecture == "sm_70" and (file == "search_tensor.cu" or nvrtc.nvrtcVersion()[1] > 12):
        pytest.skip("a V100 searches directly, and needs CUDA 12")
    for constants in VARIANTS[file]:
        source = kernel_source(file, **constants).encode()
        _, program = nvrtc.nvrtcCreateProgram(source, file.encode(), 0, [], [])
        options = [f"-arch={architecture}".encode(), b"--std=c++17"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
        assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
        nvrtc.nvrtcDestroyProgram(program)
