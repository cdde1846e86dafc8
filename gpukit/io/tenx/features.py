"""Chooses among the features of a 10x matrix."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gpukit.errors import InputError
from gpukit.io.matrices.remapped import remapped
from gpukit.io.request import Request
from gpukit.io.source import Source

_GENES = "gene expression"
_log = logging.getLogger("gpukit")


def choose_genome(label: str, genomes: Iterable[str], genome: str | None) -> str:
    """Return the genome that was asked for, or else the only one."""
    known = sorted(genomes)
    if genome is None and len(known) == 1:
        return known[0]
    if genome is not None and genome in known:
        return genome
    fault = "holds several genomes" if genome is None else f"has no genome {genome!r}"
    choices = ", ".join(f"genome={name!r}" for name in known)
    advice = f"Choose from: {choices}." if known else "It names none: leave genome= out."
    raise InputError(f"{label} {fault}. {advice}")


def keep_features(source: Source, request: Request) -> Source:
    """Apply `genome` and `gex_only`."""
    var, kept = source.var, np.ones(len(source.var), bool)
    if request.genome is not None:
        genomes = set(var.get("genome", ())) - {""}
        chosen = choose_genome(source.label, genomes, request.genome)
        kept &= (var["genome"] == chosen).to_numpy()
    if request.gex_only and "feature_types" in var:
        types = var["feature_types"]
        is_gene = (types.str.lower() == _GENES).to_numpy()
        others = ", ".join(map(repr, types[kept & ~is_gene].unique()[:5]))
        kept &= is_gene
        if not kept.any():
            raise InputError(
                f"{source.label} has no Gene Expression features, only {others}. "
                "Open it with gex_only=False."
            )
        if others:
            _log.info("%s: left out %s; gex_only=False keeps them", source.label, others)
    places = np.where(kept, np.cumsum(kept) - 1, -1)
    matrix = remapped(source.label, source.matrix, places, int(kept.sum()))
    return replace(source, matrix=matrix, var=var[kept].copy())
