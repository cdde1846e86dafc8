"""Count tables as spreadsheets, R and Windows save them."""

import gzip
import os

import numpy as np
import pytest
from io_support import dense_of

from gpukit.errors import GpukitWarning, InputError
from gpukit.io import limits, open_source

CELLS = ["AAACCTGAGAAG-1", "CCCTTGAGTTAG-1", "GGGTCATCAAGC-1"]
HEADER = ",".join(["gene", *CELLS])
CLEAN = f"{HEADER}\nActb,1,0,1234\nmt-Nd1,0,0,0\nNA,0,5,6\n"
CORNERLESS = CLEAN.removeprefix("gene,")


def each_line(pattern, text=CLEAN):
    return "".join(pattern.format(line) + "\n" for line in text.splitlines())


def quoted(text):
    return each_line('"{}"', text).replace(",", '","')


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "aligned": each_line(" {}").replace(",", "   "),
    "spaces after commas": quoted(CLEAN).replace(",", ", "),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n\r\n",
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty corner": CLEAN.removeprefix("gene"),
    "no corner": CORNERLESS.replace(",", "\t"),
    "no corner, but a last tab": CORNERLESS.replace("\n", ",\n", 1).replace(",", "\t"),
    "write.table": quoted(CORNERLESS).replace(",", " "),
    "row numbers": f'"",{HEADER}\n1,Actb,1,0,1234\n2,mt-Nd1,0,0,0\n3,NA,0,5,6\n',
    "titles": "Counts, run 2,,\n# made in 2024\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\nNA", "\n\n,,,\nNA") + ",,,\n",
    "margins": each_line(",{},,"),
    "remarks": each_line("{},checked"),
    "notation": CLEAN.replace("1234", "1.234E+03").replace("5", "5.0"),
}


def table(text, folder, name="a.csv"):
    (path := folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("form", SAVED)
def test_same_as_the_clean_table(form, tmp_path):
    source = open_source(table(SAVED[form], tmp_path))
    assert dense_of(source).T.tolist() == [[1, 0, 1234], [0, 0, 0], [0, 5, 6]]
    assert source.obs.index.tolist() == CELLS
    assert source.var.index.tolist() == ["Actb", "mt-Nd1", "NA"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",5,", ",,"), f"Line 4 .* has '' under '{CELLS[1]}'"),
        (CLEAN.replace(",5,", ",NA,"), "Line 4 .* has 'NA' under"),
        (CLEAN.replace("1234", '"1,234"'), "Line 2 .* has '1,234' .* no thousands separator"),
        (CLEAN.replace(",", ";").replace(";5", ";5,5"), "has '5,5' .* a point for decimals"),
        (CLEAN.replace(",", "\t").replace("1234", "1.234"), "'1.234', .* thousands or decimals"),
        (CLEAN[:-3], "Line 4 .* has 3 fields and not 4"),
        (CLEAN + "Total,1,5,1240\n", "named 'Total'"),
        (CLEAN.replace("Actb", ""), "Line 2 .* has no name"),
        (CLEAN.replace(CELLS[1], ""), "Column 3 .* has no name"),
        (CLEAN.replace(HEADER, HEADER + ",extra"), "header .* has 5 fields, but its rows have 4"),
        (CLEAN.removeprefix(HEADER), "seems to have no header"),
        (",".join(CELLS) + "\n1,0,2\n0,0,3\n", "rows .* seem to have no names"),
        (HEADER, "not a count table"),
        (CLEAN.encode("utf-16"), "not UTF-8 text"),
    ],
)
def test_refused_with_the_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=message) as caught:
        open_source(table(text, tmp_path))
    assert "a.csv" in str(caught.value)


def test_header_without_a_corner_that_was_cut_with_its_rows(tmp_path):
    with pytest.warns(GpukitWarning, match="last name, 'TTTTTTTTTTTT-1', is left out"):
        source = open_source(table(CORNERLESS.replace("\n", ",TTTTTTTTTTTT-1\n", 1), tmp_path))
    assert source.obs.index.tolist() == CELLS


def test_decimals_are_kept_exactly(tmp_path):
    text = CLEAN.replace(",", "\t").replace("1234", "1.234").replace("\t5", "\t0.693")
    assert dense_of(open_source(table(text, tmp_path)))[1:].tolist() == [
        [0, 0, 0.693],
        [1.234, 0, 6],
    ]


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        (f",a,b\n{CELLS[0]},1,2\n", CELLS[:1]),
        (",ENSG00000000003.15,ENSG00000000005.6\nx,1,2\n", ["x"]),
        (",0,1\nENSMUSG00000000001,1,2\n", ["0", "1"]),
    ],
)
def test_orientation_from_names(text, cells, tmp_path):
    assert open_source(table(text, tmp_path)).obs.index.tolist() == cells


def test_orientation_from_the_argument(tmp_path):
    path = table(",a,b\nx,1,2\n", tmp_path)
    with pytest.raises(InputError, match="like 'x' .* like 'a'. Give genes_in="):
        open_source(path)
    assert dense_of(open_source(path, genes_in="rows")).tolist() == [[1], [2]]
    assert dense_of(open_source(path, genes_in="columns")).tolist() == [[1, 2]]
    with pytest.warns(GpukitWarning, match="its names suggest 'rows'"):
        open_source(table(CLEAN, tmp_path), genes_in="columns")


def test_columns_of_text_are_annotations(tmp_path):
    text = "id,symbol,a,b\nENSG00000198888,MT-ND1,1,2\nENSG00000075624,ACTB,3,4\n"
    source = open_source(table(text, tmp_path))
    assert source.var["symbol"].tolist() == ["MT-ND1", "ACTB"]
    np.testing.assert_array_equal(dense_of(source), [[1, 3], [2, 4]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("Actb", "2-Sep", "into dates, such as '2-Sep'"), (CELLS[0], "entrez", "no barcode")],
)
def test_suspect_names(old, new, message, tmp_path):
    with pytest.warns(GpukitWarning, match=message):
        open_source(table(CLEAN.replace(old, new), tmp_path))


def test_gzipped(tmp_path):
    path = table(gzip.compress(CLEAN.encode()), tmp_path, "A.TXT.GZ")
    assert dense_of(open_source(path)).sum() == 1246
    os.truncate(path, path.stat().st_size - 12)
    with pytest.raises(InputError, match="A.TXT.GZ is truncated"):
        open_source(path)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("MOST_TABLE_BYTES", "bytes, and gpukit reads at most 2"),
        ("MOST_LINE_CHARACTERS", "line of over 2 characters"),
        ("MOST_GENES", "3 features"),
    ],
)
def test_limits(limit, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InputError, match=message):
        open_source(table(CLEAN, tmp_path))
