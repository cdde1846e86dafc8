import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from vector_support import conditioned, embedding, repeated_numbers, saved

import gpukit as gk


def _assert_factors(tall, rest, array, tolerance):
    tall = tall.to_numpy().astype(np.float64)
    assert_allclose(tall.T @ tall, np.eye(tall.shape[1]), rtol=0, atol=tolerance)
    scale = np.linalg.norm(array.astype(np.float64), 2)
    assert_allclose(tall @ rest, array, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("chunk_size", [1, 7, 128, None])
def test_singular_values_at_condition_1e8(backend, chunk_size):
    array = conditioned(1e8, size=200)
    expected = np.linalg.svd(array, compute_uv=False)
    with gk.settings.override(chunk_size=chunk_size):
        u, s, vt = gk.open_vectors(array).svd(12)
        assert_allclose(s, expected, rtol=0, atol=1e-12 * expected[0])
        _assert_factors(u, s[:, None] * vt, array, 1e-12)


MATRICES = {
    "well conditioned": lambda: conditioned(10),
    "condition 1e8": lambda: conditioned(1e8),
    "condition 1e16": lambda: conditioned(1e16),
    "tiny": lambda: conditioned(1e4) * 1e-100,
    "rank one": lambda: repeated_numbers().astype(np.float64),
    "zero": lambda: np.zeros((40, 5)),
    "square": lambda: conditioned(1e8, size=12),
    "one column": lambda: embedding(50, 1, np.float64),
    "float32": embedding,
    "float16": lambda: embedding(dtype=np.float16),
}


@pytest.mark.parametrize("name", MATRICES)
def test_qr_is_orthonormal_and_restores_the_matrix(backend, name):
    array = MATRICES[name]()
    with gk.settings.override(chunk_size=130):
        q, r = gk.open_vectors(array).qr()
        assert q.dtype == np.promote_types(array.dtype, np.float32)
        assert_array_equal(r, np.triu(r))
        assert (r.diagonal() >= 0).all()
        _assert_factors(q, r, array, 1e-12 if q.dtype == np.float64 else 1e-6)


def test_factor_stays_orthonormal_under_other_settings(backend):
    array = conditioned(1e8)
    q, r = gk.open_vectors(array).qr()
    with gk.settings.override(backend="cpu", chunk_size=1):
        _assert_factors(q, r, array, 1e-12)


@pytest.mark.parametrize("shape", [(600, 16), (5, 16), (40_000, 16)])
def test_truncated_svd_is_numpys(backend, shape):
    array = embedding(*shape, np.float64)
    left, values, right = np.linalg.svd(array, full_matrices=False)
    u, s, vt = gk.open_vectors(array).svd(3)
    signs = np.sign((vt * right[:3]).sum(axis=1))
    assert_allclose(s, values[:3], rtol=1e-12)
    assert_allclose(vt, right[:3] * signs[:, None], atol=1e-10)
    assert_allclose(u.to_numpy(), left[:, :3] * signs, atol=1e-10)


def test_factor_is_vectors_again(backend, tmp_path):
    u = gk.open_vectors(embedding()).svd(4)[0]
    u.write(tmp_path / "u.npy")
    assert_array_equal(np.load(tmp_path / "u.npy"), u.to_numpy(), strict=True)
    assert u.audit().ok
    assert_allclose(u.svd(4)[1], 1, atol=1e-6)
    assert_array_equal(u.neighbors(3)[1], gk.open_vectors(tmp_path / "u.npy").neighbors(3)[1])


def test_what_cannot_be_factorised_is_refused(backend):
    array = embedding()
    array[77, 3] = np.nan
    with pytest.raises(gk.InputError, match="row 77"):
        gk.open_vectors(array).qr()
    with pytest.raises(gk.InputError, match="k must be"):
        gk.open_vectors(array).svd(17)
    with pytest.raises(gk.InputError, match="as many rows"):
        gk.open_vectors(array[:3]).qr()


def test_write_replaces_nothing_unasked_and_never_a_source(cpu, tmp_path):
    source, other = saved(tmp_path / "a.npy", embedding()), saved(tmp_path / "b.npy", np.eye(2))
    q = gk.open_vectors(source).qr()[0]
    with pytest.raises(gk.InputError, match="is read from it"):
        q.write(source, overwrite=True)
    with pytest.raises(gk.InputError, match="overwrite=True"):
        q.write(other)
    with pytest.raises(gk.InputError, match="ends in .npy"):
        q.write(tmp_path / "q.h5")
    q.write(other, overwrite=True)
    assert np.load(other).shape == q.shape


def test_failed_write_leaves_nothing(cpu, tmp_path):
    vectors = gk.open_vectors(saved(tmp_path / "a.npy", embedding()))
    (tmp_path / "a.npy").unlink()
    with pytest.raises(gk.InputError, match="removed"):
        vectors.write(tmp_path / "b.npy")
    assert not list(tmp_path.iterdir())
