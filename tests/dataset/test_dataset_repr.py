from html.parser import HTMLParser

import anndata
import numpy as np
from builders import to_clusters

import gpukit as gk

MARKUP = "<marquee>a&b</marquee>"


class Page(HTMLParser):
    def __init__(self, ds):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(ds._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_shows_shape_results_and_backend_without_scripts(backend, small):
    ds = to_clusters(small)
    page = Page(ds)
    assert "script" not in page.tags
    for word in (*map(str, ds.shape), "cell_type", "X_pca", "leiden", ds.residency.state):
        assert word in page.text
    assert backend in page.text.lower()
    assert all(str(size) in repr(ds) for size in ds.shape)


def test_names_stay_text(cpu, small, tmp_path):
    path = tmp_path / "<blink>.h5ad"
    with anndata.settings.override(allow_write_nullable_strings=True):
        small.copy().write_h5ad(path)
    ds = gk.open(path)
    ds.obs[MARKUP], ds.var[MARKUP], ds.uns[MARKUP] = 1, 1, MARKUP
    ds.obsm[MARKUP] = np.zeros((ds.shape[0], 2))
    ds.filter_cells(query=f"cell_type != '{MARKUP}'")
    page = Page(ds)
    assert not {"marquee", "blink"} & page.tags
    assert MARKUP in page.text


def test_showing_a_dataset_reads_no_counts(backend, small, tmp_path):
    with anndata.settings.override(allow_write_nullable_strings=True):
        small.copy().write_h5ad(tmp_path / "counts.h5ad")
    ds = gk.open(tmp_path / "counts.h5ad")
    assert "counts.h5ad" in Page(ds).text
    assert ds.residency.state == "disk"
