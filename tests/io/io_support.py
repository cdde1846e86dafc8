"""Builders and comparers for the readers' tests."""

import gzip
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import zarr
from anndata.io import write_elem
from scipy import sparse
from scipy.io import mmwrite


def counts(n_obs=61, n_vars=37, seed=0):
    """Sparse counts as a dense array, with empty cells at both ends and inside."""
    values = np.random.default_rng(seed).poisson(0.4, (n_obs, n_vars)).astype(np.float32)
    values[[0, n_obs // 2, -1]] = 0
    return values


def names(prefix, count):
    return pd.DataFrame(index=[f"{prefix}{number}" for number in range(count)])


def annotated(x):
    """An AnnData with something in every slot. Its raw has other genes than its X."""
    n_obs, n_vars = x.shape
    adata = ad.AnnData(x, obs=names("cell", n_obs), var=names("gene", n_vars))
    adata.obs["depth"] = np.arange(n_obs)
    adata.obs["kind"] = pd.Categorical(["a", "b"] * n_obs)[:n_obs]
    adata.layers["doubled"] = sparse.csr_matrix(2 * counts(n_obs, n_vars))
    adata.obsm["place"] = np.ones((n_obs, 2))
    adata.varm["load"] = np.ones((n_vars, 2))
    adata.obsp["graph"] = sparse.identity(n_obs, format="csr")
    adata.varp["links"] = np.eye(n_vars)
    adata.uns["notes"] = {"sizes": np.arange(3)}
    raw = sparse.csr_matrix(counts(n_obs, n_vars + 3, seed=1))
    adata.raw = ad.AnnData(raw, obs=names("cell", n_obs), var=names("raw", n_vars + 3))
    return adata


def write(adata, path):
    with warnings.catch_warnings(action="ignore"):
        (adata.write_h5ad if path.suffix == ".h5ad" else adata.write_zarr)(path)
    return path


def store(path, x, *, zarr_format=3, **layout):
    """Write a file whose matrix is laid out as h5py's or zarr's keywords say."""
    if path.suffix == ".h5ad":
        with h5py.File(path, "w", userblock_size=layout.pop("userblock_size", None)) as root:
            _fill(root, root.create_dataset, x, layout)
    else:
        root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
        _fill(root, root.create_array, x, layout)
    return path


def _fill(root, create, x, layout):
    with warnings.catch_warnings(action="ignore"):
        write_elem(root, "obs", names("cell", x.shape[0]))
        write_elem(root, "var", names("gene", x.shape[1]))
    if isinstance(x, np.ndarray):
        create("X", data=x, **layout)
        return
    root.create_group("X").attrs.update({"encoding-type": f"{x.format}_matrix", "shape": x.shape})
    create("X/indptr", data=x.indptr)
    create("X/indices", data=x.indices, **layout)
    create("X/data", data=x.data, **layout)


def barcodes(count):
    digits = (np.arange(count)[:, None] >> 2 * np.arange(14)) % 4
    return ["".join(bases) + "-1" for bases in np.array(list("ACGT"))[digits]]


def tenx_like(x, symbols=None):
    """An AnnData with the names that Cell Ranger gives."""
    n_obs, n_vars = x.shape
    var = pd.DataFrame(
        {"gene_ids": [f"ENSG{number:011}" for number in range(n_vars)]},
        index=names("gene", n_vars).index if symbols is None else symbols,
    ).assign(feature_types="Gene Expression", genome="GRCh38")
    with warnings.catch_warnings(action="ignore"):
        return ad.AnnData(sparse.csr_matrix(x), pd.DataFrame(index=barcodes(n_obs)), var)


def write_tenx_hdf5(adata, path, genome=None):
    """Write Cell Ranger 3's layout or, given a genome, add a group in Cell Ranger 2's."""
    x, var = adata.X, adata.var
    texts = {"barcodes": adata.obs_names}
    if genome:
        texts |= {"gene_names": var.index, "genes": var["gene_ids"]}
    else:
        texts |= {"features/name": var.index, "features/id": var["gene_ids"]}
        texts["features/feature_type"] = var.get("feature_types", ["Gene Expression"] * len(var))
        texts["features/genome"] = var.get("genome", [""] * len(var))
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "a") as file:
        group = file.create_group(genome or "matrix")
        group.update({name: np.array(list(values), "S") for name, values in texts.items()})
        group.update(shape=x.shape[::-1], indptr=x.indptr, indices=x.indices.astype(np.int64))
        group["data"] = x.data.astype(np.int32)
    return path


def write_market(adata, folder, name="{}", *, legacy=False):
    """Write three files, named as `name` says and gzipped if it ends so."""
    folder.mkdir(parents=True, exist_ok=True)
    var = adata.var
    columns = [var["gene_ids"], var.index]
    columns += [] if legacy else [var.get("feature_types", ["Gene Expression"] * len(var))]
    lists = {
        "genes.tsv" if legacy else "features.tsv": map("\t".join, zip(*columns, strict=True)),
        "barcodes.tsv": adata.obs_names,
    }
    for role, lines in lists.items():
        with _create(folder / name.format(role)) as file:
            file.write("".join(f"{line}\n" for line in lines).encode())
    with _create(folder / name.format("matrix.mtx")) as file:
        mmwrite(file, adata.X.T.astype(np.result_type(adata.X.dtype, np.int64)), symmetry="general")
    return folder


def write_table(adata, path, genes_in, separator=","):
    x, rows, columns = sparse.csr_matrix(adata.X), adata.obs_names, adata.var_names
    if genes_in == "rows":
        x, rows, columns = x.T.tocsr(), columns, rows
    with _create(path) as file:
        file.write((separator.join(["", *columns]) + "\n").encode())
        for name, (low, high) in zip(rows, pairwise(x.indptr), strict=True):
            # Runs of zeros at once, since a field at a time is slow for real data.
            gaps = np.diff([-1, *np.sort(x.indices[low:high]), len(columns)]) - 1
            values = x.data[low:high][np.argsort(x.indices[low:high])].tolist()
            ends = [f"{separator}{value:.17g}" for value in values] + ["\n"]
            runs = (
                f"{separator}0" * gap + end for gap, end in zip(gaps.tolist(), ends, strict=True)
            )
            file.write((name + "".join(runs)).encode())
    return path


def _create(path):
    return gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb")


def dense_of(source):
    return read_dense(source.matrix, 0, source.matrix.shape[0])


def read_dense(matrix, start, stop):
    """Read rows, hold them to the contract, and spread them out."""
    offsets = matrix.offsets()
    indices, values = matrix.read(start, stop)
    assert offsets.dtype == np.int64
    for array in (indices, values):
        assert array.shape == (offsets[stop] - offsets[start],)
        assert array.flags.c_contiguous
        assert array.dtype.isnative
    dense = np.zeros((stop - start, matrix.shape[1]))
    rows = np.repeat(np.arange(stop - start), np.diff(offsets[start : stop + 1]))
    np.add.at(dense, (rows, indices), values)
    return dense


def assert_reads(matrix, expected):
    """Compare reads that are whole, empty, in order, and in any order from several threads."""
    expected = np.asarray(expected, np.float64)
    n_obs = len(expected)
    assert matrix.shape == expected.shape
    assert matrix.estimate_entries() >= np.count_nonzero(expected)
    assert np.isin(np.nan_to_num(matrix.sample_values()), np.nan_to_num(expected)).all()

    def compare(span):
        np.testing.assert_array_equal(read_dense(matrix, *span), expected[slice(*span)])

    for span in [*pairwise([*range(0, n_obs, n_obs // 6 + 1), n_obs]), (1, 1), (0, 1), (0, n_obs)]:
        compare(span)
    matrix.release_buffers()
    with ThreadPoolExecutor(3) as threads:
        spans = np.sort(np.random.default_rng(0).integers(0, n_obs + 1, (6, 2)))
        list(threads.map(compare, spans.tolist()))
    assert matrix.estimate_entries() == matrix.offsets()[-1]
    matrix.check_unchanged()
