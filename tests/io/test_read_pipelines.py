"""Matrix Market files of other pipelines than Cell Ranger, and lists that were saved again."""

import pickle
import shutil

import numpy as np
import pytest
from io_support import barcodes, dense_of, read_dense, tenx_like, write_market

import gpukit as gk
from gpukit.errors import GpukitWarning, InputError
from gpukit.io import open_source

pytestmark = pytest.mark.filterwarnings("error::gpukit.errors.GpukitWarning")

BANNER = "%%MatrixMarket matrix coordinate integer general\n%\n"
CELLS, IDS = barcodes(2), [f"ENSG{number:011}" for number in range(3)]
SYMBOLS, COUNTS = ["CD3D", "LYZ", "MT-CO1"], [[7, 0, 1], [0, 2, 0]]
BY_GENES, BY_CELLS = "3 2 3\n1 1 7\n3 1 1\n2 2 2\n", "2 3 3\n1 1 7\n1 3 1\n2 2 2\n"


def genes(pattern, header=""):
    rows = enumerate(zip(IDS, SYMBOLS, strict=True), 1)
    return header + "".join(pattern.format(n=n, id=it, name=name) + "\n" for n, (it, name) in rows)


def cells(pattern, header=""):
    return header + "".join(pattern.format(n=n, cell=it) + "\n" for n, it in enumerate(CELLS))


TENX = {
    "matrix.mtx": BANNER + BY_GENES,
    "features.tsv": genes("{id}\t{name}\tGene Expression"),
    "barcodes.tsv": cells("{cell}"),
}


def saved(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def assert_clean(source, cell_names=CELLS):
    assert (source.obs.index.tolist(), source.var.index.tolist()) == (cell_names, SYMBOLS)
    assert dense_of(source).tolist() == COUNTS


@pytest.mark.parametrize(
    "text",
    [
        genes("{id},{name},Gene Expression"),
        genes("{id};{name};Gene Expression;;") + ";;\n",
        genes("{id} {name} Gene Expression"),
        genes("{id}   {name}"),
        genes("{id},{name},Gene Expression").replace("LYZ", "LYZ\t"),
        genes('"{id}" "{name}" "Gene Expression"'),
        genes("{id}\t{name}\tGene\xa0Expression"),
        genes("{id}\t{name}\tgene_expression"),
        genes("{name}\t{id}"),
        genes("Gene Expression\t{name}\t{id}"),
        genes("{name}\tGene Expression"),
        genes("{name} Gene Expression"),
        genes("{name}"),
        genes("{name}\tprotein_coding"),
        genes("{name},{n}2,True", ",n_cells,highly_variable\n"),
        genes("{id}|{name}"),
        genes('"{n}","{id}","{name}","Gene Expression"', '"","V1","V2","V3"\n'),
        genes('"{n}" "{name}"', '"x"\n'),
        genes("{id}\t{name}\tGene Expression", "0\t1\t2\n"),
        genes("{name},{id},Gene Expression", ",gene_ids,feature_types\n"),
        genes("{id},chr1,{name}", "Genes of run 2\n\nEnsembl ID,chromosome,Gene symbol\n"),
    ],
)
def test_features_saved_again(text, tmp_path):
    source = open_source(saved(tmp_path, TENX | {"features.tsv": text}))
    assert_clean(source)
    assert list(source.var.get("gene_ids", [])) == (IDS if "ENSG" in text else [])


@pytest.mark.parametrize(
    "text",
    [
        cells("{cell},"),
        cells('"{cell}"', '"x"\n'),
        cells("{n},{cell}", ",0\n"),
        cells('"{n}" "{cell}"', '"V1"\n'),
        cells("{n}\t{cell}"),
        cells("{cell},day1"),
        cells("{cell} day1"),
        cells("day1,{cell}", "sample,Barcode\n"),
    ],
)
def test_barcodes_saved_again(text, tmp_path):
    source = open_source(saved(tmp_path, TENX | {"barcodes.tsv": text}))
    assert_clean(source)
    assert source.obs.to_numpy().ravel().tolist() == ["day1"] * text.count("day1")


@pytest.mark.parametrize(
    "names",
    [
        ["plate 1", "plate 2"],
        ["A1 day 2", "B1 day 2"],
        ["0", "1"],
        ["V1", "V2"],
        ["a", "cell"],
        ["5", "1742"],
        ["0", "1742"],
        ["1 A", "2 A"],
    ],
)
def test_names_that_only_look_like_columns_or_a_header(names, tmp_path):
    assert_clean(open_source(saved(tmp_path, TENX | {"barcodes.tsv": "\n".join(names)})), names)


@pytest.mark.parametrize("form", ["{} {}", "{} exon {}", "{},{}", "{};Alt{}", "{}|{}", "gene,{1}"])
@pytest.mark.parametrize("file", ["genes.tsv", "genes.txt"])
def test_names_with_a_separator_stay_whole(form, file, tmp_path, caplog):
    gene_names, cell_names = (
        [form.format(it, number) for number, it in enumerate(names)]
        for names in (SYMBOLS, ["A1", "B1"])
    )
    lists = {file: "\n".join(gene_names), "barcodes.tsv": "\n".join(cell_names)}
    source = open_source(saved(tmp_path, {"matrix.mtx": TENX["matrix.mtx"], **lists}))
    assert (source.var.index.tolist(), source.obs.index.tolist()) == (gene_names, cell_names)
    assert (source.var.shape[1], source.obs.shape[1], caplog.text) == (0, 0, "")


def test_splitting_what_could_be_one_name_is_said(tmp_path, caplog):
    assert_clean(open_source(saved(tmp_path, TENX | {"features.tsv": genes("{id} {name}")})))
    assert "features.tsv has no tabs, so its lines are split at ' '" in caplog.text
    caplog.clear()
    source = open_source(saved(tmp_path, {"features.tsv": genes('"{id} {name}"')}))
    assert (source.var.index[0], caplog.text) == (f"{IDS[0]} CD3D", "")


@pytest.mark.parametrize(
    "files",
    [
        {"genes.csv": genes("g{n},{name}")},
        {"genes.txt": genes("g{n} {name}", "gene_id gene_name\n")},
        {"genes.tsv": genes("g{n};{name}", "id;symbol\n")},
    ],
)
def test_a_header_or_the_suffix_shows_columns(files, tmp_path, caplog):
    others = {name: TENX[name] for name in ("matrix.mtx", "barcodes.tsv")}
    assert_clean(source := open_source(saved(tmp_path, others | files)))
    assert (source.var["gene_ids"].tolist(), caplog.text) == (["g1", "g2", "g3"], "")


def test_what_is_left_out_of_the_lists_is_named(tmp_path):
    with pytest.warns(GpukitWarning, match="'Run 2' and any line above it are left out"):
        assert_clean(
            open_source(saved(tmp_path, TENX | {"barcodes.tsv": cells("{cell}", "Run 2\n")}))
        )
    text = TENX["features.tsv"].replace("Expression", "Expresion", 1)
    with pytest.warns(GpukitWarning, match="unknown type 'Gene Expresion' are left out"):
        open_source(saved(tmp_path, TENX | {"features.tsv": text}))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"barcodes.tsv": f"barcode\n{CELLS[0]}\n"},
            "barcodes.tsv 1 barcodes.*'barcode' starts a header",
        ),
        ({"features.tsv": TENX["features.tsv"][:-17]}, "its type is missing"),
        ({"features.tsv": genes("{id} {name} Gene Expression").replace("LYZ", "L Z")}, "separator"),
        ({"features.tsv": f"{IDS[0]}\tCD3D\nLYZ\t{IDS[1]}\n{IDS[2]}\tCD4\n"}, "in either column"),
        ({"matrix.mtx": BANNER + "3 2 1\n1 1 7 2 0\n"}, "3 values on line 4.*STARsolo"),
        ({"matrix.mtx": BANNER + "3 2 2\n1 1 7\n2 1 7 2\n"}, "2 values on line 5"),
        ({"matrix.mtx": BANNER + "3 2 3\n1 1 7\n2 1\n2 2 7 2\n"}, "line 5, '2 1'"),
        ({"matrix.mtx": BANNER.replace("integer", "pattern") + BY_GENES}, "header allows 0"),
    ],
)
def test_refused_with_the_cause(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        dense_of(open_source(saved(tmp_path, TENX | files)))


@pytest.mark.parametrize("banner", [BANNER, BANNER.replace("integer", "float"), "%%\n%\n"])
def test_starsolo(banner, tmp_path):
    shared = banner + "3 2 2\n1 1 0.5\n2 1 0\n"
    raw = saved(tmp_path / "Gene/raw", TENX | {"UniqueAndMult-EM.mtx": shared})
    saved(raw, {"UniqueAndMult-Rescue_umiDedup-1MM_CR.mtx": shared})
    assert_clean(open_source(raw))
    for path in raw.glob("Unique*"):
        assert dense_of(open_source(path)).tolist() == [[0.5, 0, 0], [0, 0, 0]]
    assert open_source(saved(tmp_path / "Gene/filtered", TENX).parent).paths[0].parent != raw
    (raw / "matrix.mtx").rename(raw / "spliced.mtx")
    saved(raw, {"unspliced.mtx": shared})
    assert_clean(open_source(raw / "spliced.mtx"))
    with pytest.raises(InputError, match="counts of the same cells: .*spliced.mtx, unspliced.mtx"):
        open_source(raw)


@pytest.mark.parametrize(
    "form", ["GSM1_count_{}.{}", "GSM1_all_{}.{}", "{}_T_cells.{}", "dge_{}.{}"]
)
def test_another_pipeline_s_word_in_a_sample_s_name(form, tmp_path):
    names = (name.replace("features", "genes").split(".") for name in TENX)
    files = {form.format(*name): text for name, text in zip(names, TENX.values(), strict=True)}
    assert_clean(open_source(saved(tmp_path, files)))


def test_a_matrix_takes_no_other_sample_s_lists(tmp_path):
    saved(tmp_path, TENX | {"GSM2_matrix.mtx": TENX["matrix.mtx"]})
    with pytest.raises(InputError, match="needs GSM2_barcodes.tsv"):
        open_source(tmp_path / "GSM2_matrix.mtx")


def test_kallisto(tmp_path):
    files = {
        "mtx": BANNER + BY_CELLS,
        "barcodes.txt": cells("{cell}"),
        "genes.txt": genes("{name}"),
    }
    saved(tmp_path, {f"cells_x_genes.{end}": text for end, text in files.items()})
    assert_clean(open_source(tmp_path))


@pytest.mark.parametrize(("prefix", "name"), [("", "count_matrix.mtx"), ("GSM1_", "DGE.mtx")])
def test_parse(prefix, name, tmp_path):
    files = {
        name: BANNER + "%Rows=cells (2), Cols=genes (3)\n" + BY_CELLS,
        "all_genes.csv": genes("{id},{name},hg38", "gene_id,gene_name,genome\n"),
        "cell_metadata.csv": "bc_wells,sample,tscp_count\n01_01_05,01,8\n01_02_05,02,2\n",
    }
    saved(tmp_path / "DGE_filtered", {prefix + name: text for name, text in files.items()})
    assert_clean(source := open_source(tmp_path, genome="hg38"), ["01_01_05", "01_02_05"])
    assert source.obs.to_dict("list") == {"sample": ["01", "02"], "tscp_count": [8, 2]}
    assert source.var.to_dict("list") == {"gene_ids": IDS, "genome": ["hg38"] * 3}


def alevin(folder, matrix, columns):
    files = {".mtx": BANNER + matrix, "_rows.txt": cells("{cell}"), "_cols.txt": columns}
    return saved(folder, {f"alevin/quants_mat{end}": text for end, text in files.items()})


def test_alevin(tmp_path):
    alevin(tmp_path, BY_CELLS, genes("{id}"))
    assert open_source(tmp_path).var.index.tolist() == IDS
    assert_clean(open_source(saved(tmp_path, {"gene_id_to_name.tsv": genes("{id}\t{name}")})))
    assert_clean(open_source(saved(tmp_path, {"gene_id_to_name.tsv": genes('"{name}";"{id}"')})))
    with pytest.warns(GpukitWarning, match="symbols for none of the genes"):
        open_source(saved(tmp_path, {"gene_id_to_name.tsv": ""}))
    with pytest.raises(InputError, match="no layer 'spliced'"):
        open_source(tmp_path, layer="spliced")


@pytest.mark.usefixtures("cpu")
def test_alevin_with_three_counts_a_gene(tmp_path):
    columns = genes("{name}") + genes("{name}-U") + genes("{name}-A")
    alevin(tmp_path, "2 9 5\n1 1 4\n1 4 10\n1 7 3\n1 3 1\n2 8 2\n", columns)
    with pytest.warns(GpukitWarning, match="Spliced and ambiguous counts are summed"):
        assert_clean(source := open_source(tmp_path))
    assert read_dense(source.matrices["unspliced"](), 0, 2).tolist() == [[10, 0, 0], [0, 0, 0]]
    ds = gk.open(tmp_path, layer="total").calculate_qc_metrics()
    assert ds.obs[["total_counts", "n_genes_by_counts"]].to_numpy().tolist() == [[18, 2], [2, 1]]
    zipped = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "alevin")
    assert dense_of(open_source(zipped, layer="total")).sum() == 20
    reopen = pickle.loads(pickle.dumps(open_source(tmp_path, layer="total").matrix.opener(0, 1)))
    assert read_dense(reopen(2**30), 0, 1).tolist() == [[17, 0, 1]]


def test_orientation_of_a_square_matrix(tmp_path):
    square, by_genes, by_cells = "2 2 1\n1 2 7\n", [[0, 0], [7, 0]], [[0, 7], [0, 0]]
    assert dense_of(open_source(alevin(tmp_path / "a", square, "A\nB\n"))).tolist() == by_cells
    folder = write_market(tenx_like(np.ones((2, 2))), tmp_path / "b")
    for comment, expected in [("%metadata_json: {}", by_genes), ("%Rows=cells (2)", by_cells)]:
        saved(folder, {"matrix.mtx": f"{BANNER}{comment}\n{square}"})
        assert dense_of(open_source(folder)).tolist() == expected
    saved(folder, {"matrix.mtx": BANNER + square})
    with pytest.warns(GpukitWarning, match="named as Cell Ranger's, so its rows are read as genes"):
        assert dense_of(open_source(folder)).tolist() == by_genes
    (folder / "matrix.mtx").rename(folder / "counts.mtx")
    with pytest.raises(InputError, match="does not show which way it lies. Give genes_in="):
        open_source(folder)
    assert dense_of(open_source(folder, genes_in="columns")).tolist() == by_cells
    with pytest.warns(GpukitWarning, match="genes_in='columns' does not fit"):
        assert_clean(open_source(saved(tmp_path / "c", TENX), genes_in="columns"))


@pytest.mark.usefixtures("cpu")
def test_mitochondrial_genes_behind_a_genome():
    found = "MT-CO1 GRCh38-MT-CO1 GRCh38_MT-ND4L mm10---mt-Cytb mm10___mt-Tf GRCh38.MT.ATP6"
    found += " GRCh38-2020-A_MT-RNR1 Mmul_10_MT-CO2 dm6-mt:CoI dm6-mt:lrRNA ENSG00000198888|MT-ND1"
    others = "GRCh38-MTOR GRCh38-MT1A GRCh38-INMT-FAM188B mm10---Mt2 GRCh38-MTND1P23 RP11-MT-1"
    names = f"{found} {others}".split()
    ds = gk.open(tenx_like(np.ones((2, len(names))), names)).calculate_qc_metrics()
    assert ds.var_names[ds.var["mt"]].tolist() == found.split()


@pytest.mark.parametrize("second", ["Gene", "chr1", "MissingGeneName"])
def test_a_column_that_repeats_names_no_genes(second, tmp_path):
    names = [f"Cd{number}" for number in range(12)]
    files = {"matrix.mtx": BANNER + "12 2 1\n1 1 7\n"}
    files["features.tsv"] = "".join(f"{name}\t{second}\n" for name in names)
    var = open_source(saved(tmp_path, TENX | files)).var
    assert (var.index.tolist(), var.to_numpy().ravel().tolist()) == (names, [second] * 12)


def test_a_bar_in_the_names_of_genes(tmp_path):
    var = open_source(saved(tmp_path, TENX | {"features.tsv": genes("{name}|{n}57")})).var
    assert var.index.tolist() == ["CD3D|157", "LYZ|257", "MT-CO1|357"]


def test_cells_that_have_only_numbers(tmp_path):
    source = open_source(saved(tmp_path, TENX | {"barcodes.tsv": cells("{n}\ta\tT\t3")}))
    assert_clean(source, ["0", "1"])
    with pytest.warns(GpukitWarning, match="'0' and any line above it are left out"):
        source = open_source(saved(tmp_path, TENX | {"barcodes.tsv": "0\n552\n1742\n"}))
    assert_clean(source, ["552", "1742"])


def test_lists_with_a_shorter_prefix(tmp_path):
    matrix, features, barcodes = TENX.values()
    saved(tmp_path, {"GSE1_raw_counts.mtx": matrix, "GSE1_genes.tsv": features})
    with pytest.raises(InputError, match="needs GSE1_raw_counts_barcodes.tsv"):
        open_source(tmp_path)
    assert_clean(open_source(saved(tmp_path, {"GSE1_barcodes.tsv": barcodes})))
    saved(tmp_path, {"GSE1_b_matrix.mtx": matrix})
    with pytest.raises(InputError, match="needs GSE1_b_barcodes.tsv"):
        open_source(tmp_path / "GSE1_b_matrix.mtx")
    saved(tmp_path, {"GSE1_b_barcodes.tsv": barcodes})
    assert_clean(open_source(tmp_path / "GSE1_b_matrix.mtx"))


def test_three_counts_a_gene_under_cell_ranger_s_names(tmp_path):
    files = {"features.tsv": "CD3D\nCD3D-U\nCD3D-A\n"}
    with pytest.warns(GpukitWarning, match="each gene three times.*put quants_mat"):
        assert dense_of(open_source(saved(tmp_path, TENX | files))).tolist() == COUNTS
    (tmp_path / "matrix.mtx").rename(tmp_path / "quants_mat.mtx")
    assert dense_of(open_source(tmp_path, layer="total")).tolist() == [[8], [2]]
