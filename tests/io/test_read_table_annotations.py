"""Rows and columns of a table that are no counts, and tables that hold none."""

import numpy as np
import pytest
from io_support import barcodes, dense_of

import gpukit as gk
from gpukit.errors import GpukitWarning, InputError
from gpukit.io import open_source
from gpukit.io.tables.headings import is_annotation

CELLS = barcodes(3)
GENES = [f"Gene{letter}" for letter in "ABCDEF"]
COUNTS = np.arange(18).reshape(3, 6) % 4


def saved(rows, folder, separator=","):
    text = "".join(separator.join(map(str, row)) + "\n" for row in rows)
    (path := folder / "a.txt").write_text(text)
    return path


def by_genes():
    return [["gene", *CELLS], *([name, *row] for name, row in zip(GENES, COUNTS.T, strict=True))]


def transposed(rows):
    return [list(row) for row in zip(*rows, strict=True)]


def assert_clean(source):
    assert (source.obs.index.tolist(), source.var.index.tolist()) == (CELLS, GENES)
    np.testing.assert_array_equal(dense_of(source), COUNTS)


@pytest.mark.parametrize("turn", [list, transposed])
@pytest.mark.parametrize("at", [1, 3, 7])
@pytest.mark.parametrize(
    "names",
    [
        ["__no_feature", "__ambiguous", "__too_low_aQual", "__alignment_not_unique"],
        ["no_feature", "ambiguous", "not_aligned"],
        ["X__no_feature", "X__ambiguous"],
        ["_ambiguous", "_ambiguous_readpair_position", "_empty", "_lowaqual", "_notaligned"],
        ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"],
        ["Assigned", "Unassigned_NoFeatures"],
        ["CLUSTER"],
        ["nCount_RNA", "percent.mt", "RNA_snn_res.0.8", "UMAP_1", "doublet score"],
    ],
    ids=lambda names: names[0],
)
def test_descriptions_of_cells_go_to_obs(names, at, turn, tmp_path):
    rows = by_genes()
    rows[at:at] = [[name, 500, 0, 0.25] for name in names]
    with pytest.warns(GpukitWarning, match=f"'{names[0]}'.* kept in obs and not counted"):
        source = open_source(saved(turn(rows), tmp_path))
    assert_clean(source)
    assert source.obs.to_dict("list") == {name: [500, 0, 0.25] for name in names}


@pytest.mark.parametrize("turn", [list, transposed])
@pytest.mark.parametrize("at", [1, 2, 4])
@pytest.mark.parametrize("name", ["gene_length", "Length", "anything else"])
def test_descriptions_of_genes_go_to_var(name, at, turn, tmp_path):
    rows = transposed(by_genes())
    rows.insert(at, [name, *range(1000, 1006)])
    with pytest.warns(GpukitWarning, match=f"'{name}' is no barcode, so it is kept in var"):
        source = open_source(saved(turn(rows), tmp_path))
    assert_clean(source)
    assert source.var[name].tolist() == list(range(1000, 1006))


def test_an_annotation_first_and_the_names_last(tmp_path):
    rows = [[at or "CLUSTER", *it[1:], it[0]] for at, it in enumerate(transposed(by_genes()))]
    with pytest.warns(GpukitWarning, match="'CLUSTER' is no gene"):
        assert_clean(open_source(saved(rows, tmp_path)))


@pytest.mark.parametrize(("separator", "expected"), [(",", 1.5), (";", "1.500")])
@pytest.mark.filterwarnings("ignore:In .* is no barcode")
def test_an_annotation_whose_point_may_mark_thousands(separator, expected, tmp_path):
    rows = [["gene", "length", *CELLS], ["Actb", "1.500", 1, 2, 3]]
    assert open_source(saved(rows, tmp_path, separator)).var["length"].tolist() == [expected]


def test_cells_of_another_protocol_stay_cells(tmp_path):
    cells = [*barcodes(40), *(f"plate1_A{number}" for number in range(21))]
    source = open_source(saved([["", *cells], ["Actb", *[1] * 61]], tmp_path))
    assert source.obs.index.tolist() == cells


@pytest.mark.parametrize("turn", [list, transposed])
def test_barcodes_with_an_n_and_numbered_names_stay_cells(turn, tmp_path):
    cells = [*barcodes(20), "ACGTANCGTACG", "ACGTACGT-TTGGCCAA", "well_A1"]
    with pytest.warns(GpukitWarning, match="'well_A1' in .* is read as a cell"):
        source = open_source(saved(turn([["", *cells], ["Actb", *[1] * 23]]), tmp_path))
    assert source.obs.index.tolist() == cells


def test_names_of_genes_and_cells_are_no_annotations():
    genes = (
        "GC N y z RANK pct-1 end-1 age-1 ID1 TPM1 PC SET Stim n-syb HLA-A Cluster-12.0 ERCC-0002"
    )
    cells = f"cluster1 sample_2 batch3 PC_1 Unassigned_7 Unassigned_{CELLS[0][:-2]} control_sample"
    genes += " GRCh38_IDS mm10___Ids ENSG00000010404_IDS dm6_px"
    cells += " wild_type Total_A1 MCF7_res_1 cluster_3_12 fraction_B_2"
    assert [name for name in f"{genes} {cells}".split() if is_annotation(name)] == []


@pytest.mark.parametrize("separator", ["\t", ","])
def test_feature_counts(separator, tmp_path):
    exons = ";".join(["1"] * 9), ";".join(["11869"] * 9), ";".join(["12227"] * 9), "+;+"
    rows = [
        ['# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "genes.gtf"'],
        ["Geneid", "Chr", "Start", "End", "Strand", "Length", "a.bam", "b.bam"],
        ["DDX11L1", *exons, 1735, 3, 0],
        ["MT-ND1", "MT", 3307, 4262, "-", 956, 0, 7],
    ]
    with pytest.warns(GpukitWarning, match="'Length' is no cell"):
        source = open_source(saved(rows, tmp_path, separator))
    assert dense_of(source).tolist() == [[3, 0], [0, 7]]
    assert source.var.loc["MT-ND1"].tolist() == ["MT", "3307", "4262", "-", 956]


@pytest.mark.usefixtures("cpu")
@pytest.mark.filterwarnings("ignore:No mitochondrial")
@pytest.mark.parametrize("one", ["1", "1.0"])
def test_cosmx(one, tmp_path):
    rows = [
        ["fov", "cell_ID", "cell", "CD3D", "LYZ", "NegPrb1"],
        [one, 0, "c_1_1_0", 900, 900, 9],
        [one, 1, "c_1_1_1", 3, 0, 1],
        [2, one, "c_1_2_1", 0, 4, 0],
    ]
    with pytest.warns(GpukitWarning, match=r"rows with cell_ID 0 \(1\) are left out"):
        ds = gk.open(saved(rows, tmp_path))
    assert ds.obs.to_dict("index") == {
        "1_1": {"fov": 1, "cell_ID": 1, "cell": "c_1_1_1"},
        "1_2": {"fov": 2, "cell_ID": 1, "cell": "c_1_2_1"},
    }
    ds.calculate_qc_metrics(qc_vars=["control_probe"])
    assert ds.obs["total_counts"].tolist() == [4, 4]
    assert ds.obs["pct_counts_control_probe"].tolist() == [25, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Barcode,Cluster|{a},1|{b},2", "not a count table: .*'Cluster'"),
        ("Barcode,UMAP-1,UMAP-2|{a},1.5,2|{b},2,3", "not a count table: .*'UMAP-2'"),
        ("barcode,in_tissue,array_row,array_col|{a},1,0,0|{b},0,1,1", "not a count table"),
        (",orig.ident,nCount_RNA,nFeature_RNA,other|{a},x,9,5,1|{b},x,8,4,1", "describes cells"),
        ("Barcode,PC-1,PC-2|{a},1.5,2|{b},2,3", "describes cells, .* 'PC-1'"),
        (",p_val,avg_log2FC,pct.1|ENSG00000000003,0,2.5,1", "columns such as 'p_val'"),
        ("Name,Length,EffectiveLength,TPM,NumReads|ENSG00000000003,9,8,1,2", "such as 'TPM'"),
        ("gene,cell,count|ENSG00000000003,{a},1|ENSG00000000005,{b},2", "each pair of a cell"),
        ("a,b,c|{a},Actb,1|{a},Cd3d,2|{b},Actb,2|{b},Lyz2,2", "each pair of a cell"),
        ("fov,cell_ID,x_global_px,y_global_px,z,target|1,1,5,5,0,CD3D", "'x_global_px'"),
        ("fov,cell_ID,CenterX_global_px,Mean.DAPI,Max.DAPI|1,1,5,5,9", "'CenterX_global_px'"),
        (",x,y|{a},1.5,2|{b},2,3", "describes cells, .* 'x'"),
        ("fov,cell_ID,CD3D|1,NA,5|1,2,5", "fov or cell_ID is not a whole number"),
        ("Status,a.bam|Assigned,770|Unassigned_NoFeatures,100", "all its rows are like"),
        ("N_unmapped,7,7,7|ENSG00000000003,1,0,1", "no header"),
        ("ENSG00000000003,1,2,3,4,5,6,7,8,9,10|ENSG00000000005" + ",0" * 10, "no header"),
        ("gene,{a},{b}|CLUSTER,T,B|Actb,1,2", "the row 'CLUSTER', holds text"),
        ("gene,{a},{b},{c}|Actb,1\xa0234,2,3", "not a plain number"),
        ("gene,{a},{b}|Actb,NaN,2|Cd3d,1,1", "Line 2 .* has 'NaN'"),
        ("gene,{a},{b}|Actb,1e999,2", "Line 2 .* has '1e999'"),
    ],
)
def test_no_matrix_of_counts(text, message, tmp_path):
    lines = text.format(a=CELLS[0], b=CELLS[1], c=CELLS[2]).split("|")
    with pytest.raises(InputError, match=message):
        open_source(saved([[line] for line in lines], tmp_path))


def test_other_spellings_of_annotations():
    names = "ClusterID percentMito numGenes totalUMI sampleID CellCycle geneLen res.0.8 subcluster"
    names += " CLUSTERID X_empty bad_struct no_match mt_frac sum_umi embryo.time Cluster.Name"
    assert [name for name in [*names.split(), "Unnamed: 0"] if not is_annotation(name)] == []
    assert not any(map(is_annotation, ["CycE", "mRpL3", "TfIID", "tdTomato", "TotalSeq_A"]))


@pytest.mark.parametrize("turn", [list, transposed])
def test_any_name_amid_annotations_is_one(turn, tmp_path):
    genes = [f"Gene{number}" for number in range(60)]
    rows = [["", "nCount_RNA", "Stress1", "seurat_clusters", *genes]]
    rows += [[cell, 60, 0.5, 3, *[1] * 60] for cell in CELLS]
    with pytest.warns(GpukitWarning, match="'Stress1', 'seurat_clusters' are no genes"):
        source = open_source(saved(turn(rows), tmp_path))
    assert (source.var.index.tolist(), source.obs["Stress1"].tolist()) == (genes, [0.5] * 3)


@pytest.mark.parametrize(("turn", "way"), [(list, "rows"), (transposed, "columns")])
@pytest.mark.parametrize("form", ["N{}_nuclear_fraction", "P{}_ID", "c{}_motor_area", "__{}"])
def test_numbered_cells_that_are_named_like_annotations(form, turn, way, tmp_path):
    cells = [*map(form.format, range(8)), *(f"N{number}_cytosol" for number in range(8))]
    rows = [["", *cells], *([gene, *[1] * 16] for gene in GENES)]
    assert open_source(saved(turn(rows), tmp_path), genes_in=way).obs.index.tolist() == cells


def table_of(cells, turn, folder, genes=tuple(f"ENSG{it:011}" for it in range(3))):
    rows = [[gene, *range(at, at + len(cells))] for at, gene in enumerate(genes)]
    return saved(turn([["gene_id", *cells], *rows]), folder)


def assert_cells(source, cells):
    assert (source.obs.index.tolist(), source.var.shape) == (cells, (3, 0))
    assert dense_of(source).tolist() == [[at, at + 1, at + 2] for at in range(len(cells))]


@pytest.mark.filterwarnings("error::gpukit.errors.GpukitWarning")
@pytest.mark.parametrize(("turn", "way"), [(list, "rows"), (transposed, "columns")])
@pytest.mark.parametrize("count", [1, 3, 250])
@pytest.mark.parametrize("form", ["Leiden_{}", "louvain {} donor A", "res.0.{}", "P{}_cluster"])
def test_clusters_as_cells(form, count, turn, way, tmp_path):
    cells = list(map(form.format, range(count)))
    assert_cells(open_source(table_of(cells, turn, tmp_path)), cells)
    assert_cells(open_source(table_of(cells, turn, tmp_path, GENES[:3]), genes_in=way), cells)


@pytest.mark.parametrize(("turn", "way"), [(list, "rows"), (transposed, "columns")])
def test_the_refusal_gives_the_argument_that_reads_such_cells(turn, way, tmp_path):
    path = table_of(cells := ["Leiden_T", "Leiden_B", "Unassigned"], turn, tmp_path)
    with pytest.raises(InputError, match=f'If they are cells, give genes_in="{way}"'):
        open_source(path)
    with pytest.warns(GpukitWarning, match="cells named like annotations"):
        assert_cells(open_source(path, genes_in=way), cells)


@pytest.mark.parametrize("way", [None, "columns"])
def test_clusterings_of_barcodes_are_no_genes(way, tmp_path):
    rows = [["", "leiden_1", "leiden_2"], *([cell, 1, 2] for cell in CELLS)]
    with pytest.raises(InputError, match="not a count table"):
        open_source(saved(rows, tmp_path), genes_in=way)


def test_one_gene_among_many_may_be_named_like_a_statistic(tmp_path):
    genes = ["Tpm", *(f"Gene{number}" for number in range(60))]
    rows = [["", *genes], *([cell, *[1] * 61] for cell in CELLS)]
    assert open_source(saved(rows, tmp_path)).var.index.tolist() == genes


def test_cosmx_saved_again_with_row_numbers_and_clusters(tmp_path):
    rows = [["", "fov", "cell_ID", "CD3D", "CLUSTER"], [0, 1, 1, 3, 9], [1, 2, 1, 4, 9]]
    with pytest.warns(GpukitWarning, match="a.txt, 'CLUSTER' is no gene"):
        source = open_source(saved(rows, tmp_path))
    assert (source.obs.index.tolist(), dense_of(source).tolist()) == (["1_1", "1_2"], [[3], [4]])
