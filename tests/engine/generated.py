"""A matrix of any size that is made as it is read."""

import numpy as np
import pandas as pd

import gpukit as gk
from gpukit.dataset.annotations import Annotations
from gpukit.engine.store import Store
from gpukit.io import Matrix, Source


class Generated(Matrix):
    """Row r holds 1 + r % 7 in each of its first `width` genes."""

    read_bytes_per_entry = 8

    def __init__(self, n_obs, width, n_vars=None):
        self.shape, self.width, self.entries_read = (n_obs, n_vars or width), width, []
        self._offsets = np.arange(n_obs + 1, dtype=np.int64) * width

    def offsets(self):
        return self._offsets

    def read(self, start, stop):
        self.entries_read.append((stop - start) * self.width)
        genes = np.tile(np.arange(self.width, dtype=np.int32), stop - start)
        return genes, np.repeat(self.values(start, stop).astype(np.float32), self.width)

    def values(self, start, stop):
        return 1 + np.arange(start, stop) % 7

    def check_unchanged(self):
        """It cannot change."""

    def open(self):
        obs, var = (pd.DataFrame(index=pd.RangeIndex(size).astype(str)) for size in self.shape)
        var["mt"] = var.index == "0"
        source = Source(self, obs, var, "generated counts")
        return gk.Dataset(Store(source), Annotations.of_source(source), ())
