import warnings

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from io_support import annotated, assert_reads, counts, write
from scipy import sparse

from gpukit.errors import GpukitWarning, InputError
from gpukit.io import open_source


@pytest.fixture(scope="module", params=["memory", "a.h5ad", "a.zarr"])
def given(request, tmp_path_factory):
    adata = annotated(sparse.csr_matrix(counts()))
    if request.param == "memory":
        return adata
    return write(adata, tmp_path_factory.mktemp("annotated") / request.param)


def test_every_slot_arrives(given):
    source = open_source(given)
    assert source.obs["depth"].tolist() == list(range(61))
    assert list(source.obs["kind"].cat.categories) == ["a", "b"]
    assert source.var.index[-1] == "gene36"
    slots = source.obsm, source.varm, source.obsp, source.varp, source.uns
    assert [list(slot) for slot in slots] == [["place"], ["load"], ["graph"], ["links"], ["notes"]]
    assert source.location == (None if isinstance(given, ad.AnnData) else str(given))
    assert source.options == {}
    assert_reads(source.matrix, counts())


def test_layer(given):
    source = open_source(given, layer="doubled")
    assert source.options == {"layer": "doubled"}
    assert_reads(source.matrix, 2 * counts())


@pytest.mark.parametrize("options", [{"use_raw": True}, {"layer": "raw"}])
def test_raw_brings_its_own_genes(given, options):
    source = open_source(given, **options)
    assert (source.var.index[-1], source.varm, source.varp) == ("raw39", {}, {})
    assert source.options == options
    assert_reads(source.matrix, counts(61, 40, seed=1))


def test_unknown_layer_lists_the_known(given):
    with pytest.raises(InputError, match="no layer 'spliced'.*use_raw=True, layer='doubled'"):
        open_source(given, layer="spliced")


def test_layer_named_raw_comes_first():
    adata = annotated(counts())
    adata.layers["raw"] = 3 * counts()
    assert_reads(open_source(adata, layer="raw").matrix, 3 * counts())


def test_annotations_are_copies():
    adata = annotated(counts())
    source = open_source(adata)
    source.obs.iloc[0, 0] = -1
    source.obs.index.name = source.var["new"] = "changed"
    arrays = [source.obsm["place"], source.varm["load"], source.varp["links"]]
    for array in [*arrays, source.obsp["graph"].data, source.uns["notes"]["sizes"]]:
        array[:] = -1
    assert (adata.obs.index.name, list(adata.var)) == (None, [])
    kept = [adata.obs["depth"], adata.obsm["place"], adata.varm["load"], adata.varp["links"]]
    assert all(a.min() >= 0 for a in [*kept, adata.obsp["graph"], adata.uns["notes"]["sizes"]])


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas 3 brought this type")
def test_text_with_gaps_is_read_as_anndata_reads_it(tmp_path):
    given, path = ad.AnnData(counts(3, 2)), tmp_path / "a.h5ad"
    given.obs["text"] = pd.array(["é", None, ""], dtype="str")
    with ad.settings.override(allow_write_nullable_strings=True):
        given.write_h5ad(path, convert_strings_to_categoricals=False)
    pd.testing.assert_frame_equal(open_source(path).obs, ad.read_h5ad(path).obs)


@pytest.mark.parametrize("from_file", [False, True])
def test_nullable_strings_can_be_written_again(from_file, tmp_path):
    def strings(*values):
        return pd.array(values, dtype="string")

    given = ad.AnnData(np.ones((3, 2)))
    given.obs = pd.DataFrame(
        {
            "whole": strings("x", "y", "z"),
            "gaps": strings("x", None, "z"),
            "kind": pd.Categorical(strings("p", "q", "p")),
        },
        index=pd.Index(strings("a", "b", "c")),
    )
    given.obsm["table"] = given.obs[["whole"]]
    given.uns["deep"] = {"labels": strings("m", "n")}
    if from_file:
        with ad.settings.override(allow_write_nullable_strings=True):
            given.write_h5ad(tmp_path / "in.h5ad", convert_strings_to_categoricals=False)
    source = open_source(tmp_path / "in.h5ad" if from_file else given)
    result = ad.AnnData(obs=source.obs, var=source.var, obsm=source.obsm, uns=source.uns)
    again = ad.read_h5ad(write(result, tmp_path / "out.h5ad"))
    assert list(again.obs_names) == ["a", "b", "c"]
    assert again.obs["gaps"].isna().tolist() == [False, True, False]
    assert again.obs["kind"].tolist() == ["p", "q", "p"]


def test_unreadable_extra_is_left_out_with_a_warning(tmp_path):
    path = write(annotated(counts()), tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["obsm/place"].attrs["encoding-type"] = "foreign"
    with pytest.warns(GpukitWarning, match=r"obsm\['place'\] in .*a.h5ad"):
        assert open_source(path).obsm == {}


@pytest.mark.parametrize(
    "name",
    [
        "formats/h5ad/anndata_v0.7.0.h5ad",
        "formats/h5ad/mini_mat.anndata-v0.6.22.h5ad",
        "formats/h5ad/dup_cell.h5ad",
        "formats/h5ad/example_valid.h5ad",
        "formats/h5ad/nan.h5ad",
        "formats/h5ad/pbmc-small-x-csc.h5ad",
        "formats/zarr/anndata0.8_csc.zarr",
        "formats/zarr/anndata_v0.7.8.zarr.zip",
    ],
)
def test_samples_open_as_in_anndata(name, data_file):
    from zarr.storage import ZipStore

    path = data_file(name)
    with warnings.catch_warnings(action="ignore"):
        read = ad.read_h5ad if path.suffix == ".h5ad" else ad.read_zarr
        expected = read(ZipStore(path, mode="r") if path.suffix == ".zip" else path)
    with warnings.catch_warnings(action="error"):
        source = open_source(path)
    assert_reads(source.matrix, sparse.csr_matrix(expected.X).toarray())
    for ours, theirs in ((source.obs, expected.obs), (source.var, expected.var)):
        assert ours.astype(str).to_dict("split") == theirs.astype(str).to_dict("split")
    assert (set(source.obsm), set(source.uns)) == (set(expected.obsm), set(expected.uns))


def test_pbmc3k(pbmc3k_path, tmp_path):
    source = open_source(pbmc3k_path)
    assert source.matrix.offsets()[1] == 781
    assert source.matrix.read(0, 2700)[1].sum(dtype=np.float64) == 6_390_631
    written = write(ad.AnnData(obs=source.obs, var=source.var), tmp_path / "a.h5ad")
    assert ad.read_h5ad(written).shape == (2700, 32738)
