"""Tells the names of annotations, summaries and statistics from those of cells and genes.

No word here may be a gene's symbol in any usual organism, also after a genome's name: GC, N, y,
pct-1, RANK, IDS and px are. Nor may a phrase fit numbered cells, such as Total_A1 or MCF7_res_1.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from gpukit.errors import warn
from gpukit.io.names import BARCODE, GENE_ID, plain

# HTSeq (which later put "__" before them, and R an X before that), DEXSeq, STAR, featureCounts
# and CITE-seq-Count.
_SUMMARY = re.compile(
    r"(x_)?(no_feature|ambiguous|too_low_aqual|not_aligned|alignment_not_unique)"
    r"|ambiguous_readpair_position|lowaqual|notaligned"
    r"|n_(unmapped|multimapping|nofeature|ambiguous)|unassigned_[a-z_]+|bad_struct|no_match"
)
_WORDS = frozenset(
    re.findall(
        r"\w+",
        """
        ambiguous assigned unassigned unmapped total totals sum mean median variance
        cluster clusters leiden louvain celltype class label labels group type ident id index
        batch sample donor patient subject condition treatment replicate plate well lane tissue
        age sex time timepoint day stage phase pseudotime score doublet depth sizefactor libsize
        numi numis ngene ngenes ncount ncounts nfeature nfeatures nreads mito
        fov area volume xcoord ycoord umap1 umap2 umap3 tsne1 tsne2 tsne3
        length genelength width chr chrom chromosome seqnames start end strand position
        counts detected subcluster subclusters umi umis
        clusterid sampleid batchid cellid patientid donorid
        entrez entrezid entrezgene geneid biotype
        """,
    )
)
_ENDING = re.compile(
    r".+_(clusters?|scores?|id|idents?|labels?|(?<!wild_)type|len|length|area|pct|percent|frac"
    r"|fraction|ratio|pseudotime|position|centroid|coord|(global|local)_px)"
)
_PHRASE = re.compile(
    rf"{_ENDING.pattern}|(pct|percent|percentage|frac|fraction|total)_[a-z_]+"
    r"|(.*[sw]nn_)?res_\d_\d+|.*[sw]nn_res_\d+|unnamed_\d+|[a-z]+_time|(cell|nucleus)_size"
    r"|(pct_counts|total_counts|log1p|ncount|nfeature|leiden|louvain)_.+|(gene|cell|entrez)_ids"
    r"|(n|num|number_of|sum)_(genes?|counts?|umis?|cells|reads|features|exons)(_.*)?"
    r"|(gene|umi|read|mread|tscp|transcript|probe|codeword|nucleus)_counts?"
    r"|(x_)?(umap|t_?sne)_?[123xy]|(center|centroid|min|max|spatial)_[xyz]"
    r"|clusters?_(res[\d_]+|number|num|no|name)"
    r"|(size|norm)_factors?|lib(rary)?_size|gc_content|chromosome_name|(gene|tx)_(start|end)"
    r"|in_tissue|array_(row|col)|pxl_.*_in_fullres|is_cell|time_point|cell_cycle|grand_total"
    rf"|{_SUMMARY.pattern}"
)
# Tests of genes, the output of salmon, kallisto and RSEM for one sample, and lists of molecules.
_STATISTIC = re.compile(
    r"p_?val(ue)?s?(_adj)?|padj|adj_p_val|fdr|(avg_)?log2?_?(fc|fold_?changes?)|basemean"
    r"|tpm|fpkm|rpkm|numreads|est_counts|expected_count|(center)?[xy]_(global_px|location)"
)
_COUNTER = re.compile(r"__\D|X?_empty$")
# Two small letters, since fly genes such as CycE and mRpL3 have capitals inside too.
_CAMEL_CASE = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")
_NUMBER = re.compile(r"(?<!log)\d")
_LEAST_SERIES, _MOST_ENCLOSED = 6, 5
_OF_CELL = re.compile(r"(cell_?)?(barcodes?|bc|cb)|cells?(_?(id|name|index))?")
_OF_GENE = re.compile(r"(genes?|features?)(_?(id|name|symbol))?")


@lru_cache(2**16)  # The tables of a series have the same genes.
def is_annotation(name: str) -> bool:
    """Tell whether a row or column of this name describes cells or genes, and is neither."""
    if name.lower() in _WORDS:
        return True
    spaced = _CAMEL_CASE.sub("_", name) if name.isalnum() else name
    if spaced.isalnum():
        return False
    words = plain(spaced)
    known = _COUNTER.match(name) or words in _WORDS or _PHRASE.fullmatch(words)
    return bool(known) and not BARCODE.search(name) and not GENE_ID.search(name)


def find_annotations(
    names: Sequence[str], *, has_corner: bool = False, of_cells: bool = False
) -> list[int]:
    """Return the places of the annotations among the names along one side of a table."""
    found = [at for at, name in enumerate(names) if is_annotation(name)]
    # Many numbered names are cells: any where cells belong, as Leiden_1, and elsewhere those
    # that only end like an annotation, as N1_nuclear_fraction.
    numbered = {at for at in found if _NUMBER.search(names[at])}
    if not of_cells:
        numbered = {at for at in numbered if _ENDING.fullmatch(plain(names[at]))}
    are_most = of_cells and 2 * len(numbered) > len(names) - has_corner
    if are_most or len(numbered) >= max(_LEAST_SERIES, len(names) // 3):
        return [at for at in found if at not in numbered]
    # What stands amid a block of annotations is one too, whatever its name.
    most = min(_MOST_ENCLOSED, len(names) // 20)
    gaps = (
        range(one + 1, other) for one, other in pairwise(it for it in found if it >= has_corner)
    )
    return sorted({*found, *(at for gap in gaps if len(gap) <= most for at in gap)})


def warn_of_cell_names(path: Path, example: str) -> None:
    """Say that `genes_in` has made cells of what would be refused without it."""
    warn(f"{path} has cells named like annotations, such as {example!r}. Is it a table of counts?")


def is_summary(name: str) -> bool:
    """Tell whether a counter lists under this name the reads that it gave to no gene."""
    return _SUMMARY.fullmatch(plain(name)) is not None and not BARCODE.search(name)


def find_statistic(header: Sequence[str]) -> str | None:
    """Return a heading that no matrix of counts has. One among many may be a gene, as Tpm is."""
    found = [name for name in header if _STATISTIC.fullmatch(plain(name))]
    return found[0] if found and 50 * len(found) >= len(header) else None


def names_cells_and_genes(headings: Sequence[str]) -> bool:
    """Tell whether one column is for cells and another for genes."""
    return all(any(kind.fullmatch(plain(it)) for it in headings) for kind in (_OF_CELL, _OF_GENE))


def is_feature_counts(header: Sequence[str]) -> bool:
    """Recognise the columns that featureCounts puts before the samples."""
    return {"chr", "start", "end", "strand", "length"} <= set(map(str.lower, header[:20]))


def is_cosmx(header: Sequence[str]) -> bool:
    """Recognise the columns that say which cell of which field of view a row is."""
    starts_so = [plain(name) for name in header[:2]] == ["fov", "cell_id"]
    return starts_so or ("cell_ID" in header and "fov" in map(str.lower, header))
