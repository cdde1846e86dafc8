import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from gpukit import InputError
from gpukit.simulate import simulate


@pytest.fixture(scope="module")
def simulated():
    # More than one row block.
    return simulate(1500, 2000)


def totals(adata):
    return np.asarray(adata.X.sum(axis=1)).ravel()


def mito_percent(adata):
    return 100 * totals(adata[:, adata.var_names.str.startswith("MT-")]) / totals(adata)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (3, 7), (50, 1), (2, 70_000), (1500, 2000)])
def test_counts_are_canonical_float32_csr(shape):
    adata = simulate(*shape)
    counts = adata.X
    assert (counts.shape, counts.format, counts.dtype) == (shape, "csr", np.float32)
    counts.check_format(full_check=True)
    assert counts.has_canonical_format
    assert (counts.data >= 1).all()
    assert (counts.data == np.round(counts.data)).all()
    assert adata.obs_names.is_unique
    assert adata.var_names.is_unique


def test_the_seed_decides_the_result(simulated):
    again = simulate(1500, 2000, seed=0)
    assert (again.X != simulated.X).nnz == 0
    assert again.obs.equals(simulated.obs)
    assert (simulate(1500, 2000, seed=1).X != simulated.X).nnz > 0


def test_most_cells_pass_the_usual_filters_and_some_do_not(simulated):
    percent = mito_percent(simulated)
    good = (simulated.X.getnnz(axis=1) >= 200) & (percent < 20)
    assert 2 < np.median(percent) < 5
    assert 0.9 < good.mean() < 0.99


def test_samples_differ_in_depth(simulated):
    depths = simulated.obs.assign(total=totals(simulated)).groupby("sample", observed=True).total
    assert depths.median().max() > 1.5 * depths.median().min()


def test_cell_types_are_unequal_and_can_be_found(simulated):
    good = simulated[mito_percent(simulated) < 10]
    logged = np.log1p(good.X.toarray() / totals(good)[:, None] * 1e4)
    scores = PCA(10, random_state=0).fit_transform(logged)
    types = good.obs["cell_type"]
    sizes = types.value_counts()
    assert sizes.max() > 5 * sizes.min()
    assert cross_val_score(KNeighborsClassifier(), scores, types.cat.codes).mean() > 0.98


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ((0, 5), "n_obs"),
        ((2.5, 5), "n_obs"),
        ((True, 5), "n_obs"),
        ((5, -1), "n_vars"),
        ((5, "9"), "n_vars"),
        ((5, 5, -1), "seed"),
        ((5, 5, None), "seed"),
    ],
)
def test_bad_arguments_are_named(arguments, name):
    with pytest.raises(InputError, match=name):
        simulate(*arguments)
