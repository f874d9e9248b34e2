import csv
import io
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from cutwise import CutwiseError, read_recording, read_table
from cutwise.io.columns import find_column
from cutwise.io.output import check_outputs, table_bytes, write_files
from cutwise.units import factor, split_header


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table [1].csv"  # brackets are no pattern

    def save(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@given(
    rows=st.lists(
        st.tuples(st.text('ab,"=+@ é\n', max_size=6).map(lambda text: f"{text}x".strip()), st.floats(-1e9, 1e9)),
        min_size=1,
    ),
    mark=st.sampled_from(["", "\ufeff"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    blank=st.sampled_from([[], [""], ["", ""]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_reads_back(saved, rows, mark, ending, blank, quoting):
    text = io.StringIO()
    csv.writer(text, lineterminator=ending, quoting=quoting).writerows(
        [blank, ["name", " f [mm] "], rows[0], blank, *rows[1:], blank]
    )
    table = read_table(saved(mark + text.getvalue()))
    assert (table.columns, table.rows()) == (["name", "f [mm]"], rows)


@given(
    st.one_of(
        st.binary(max_size=60), st.text('a1.,;"\n\r -t[s]', max_size=40), st.binary(max_size=30).map(b"PAR1".__add__)
    )
)
@pytest.mark.filterwarnings("ignore::cutwise.CutwiseWarning")
def test_mangled_input_gives_a_result_or_our_error(saved, content):
    for read in (read_table, read_recording):
        try:
            assert read(saved(content)) is not None
        except CutwiseError as failure:
            assert "table [1].csv" in str(failure)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a;b\n1,5;2\n", "separator"),
        ("a,b\n1,5,2\n", "more cells"),
        ("a,b\n1,2\n1,5,2\n", "more fields"),
        ("A title,\na,b\n1,2\n", "header first"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        ("1,2\n3,4\n", "not names"),
        ("a,b\n1,2\n".encode("utf-16"), "format"),
    ],
)
def test_what_cannot_be_read_is_named(saved, content, cause):
    with pytest.raises(CutwiseError, match=cause):
        read_table(saved(content))


@pytest.mark.parametrize(
    ("where", "runs"),
    [("Status==ok", [1, 3]), ("status != OK", [2]), ("f>=0.2", [2]), ("f!=0.1", [2, 3]), (["status=ok", "run>1"], [3])],
)
def test_where(saved, where, runs):
    path = saved("run,f [mm],Status\n1,0.1,ok\n2,0.20,error\n3,,OK\n")
    assert read_table(path, where=where)["run"].to_list() == runs


@pytest.mark.parametrize(
    ("name", "header"),
    [("f", "f [mm]"), ("F", "F (N)"), (" VC ", "vc [m/min]"), ("F [N]", "F (N)"), ("vc [m/s]", None)],
)
def test_columns_match_by_exact_spelling_first(name, header):
    assert find_column(["f [mm]", "F (N)", "vc [m/min]"], name, source="") == header


def test_units():
    assert split_header(" Accel X (m/s^2) ") == ("Accel X", "m/s^2")
    assert [factor("kN", "N"), factor("\u00b5m", "mm"), factor("V", "N"), factor(None, "N")] == [
        1000,
        0.001,
        None,
        None,
    ]


TEXTS = pl.DataFrame({"=name": ["=1+1", "{=A1}", "@x", "http://a"], "f": [-1.5, 2.0, None, 4.0], "F": [1, 2, 3, 4]})


def test_text_stays_text_in_csv(saved):
    content = table_bytes(TEXTS, Path("out.csv"))
    assert content.decode().splitlines()[:2] == ["'=name,f,F", "'=1+1,-1.5,1"]
    assert read_table(saved(content)).equals(TEXTS)


def test_text_stays_text_in_xlsx():
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(table_bytes(TEXTS, Path("out.XLSX"))))
    sheet = workbook.get_sheet_by_index(0, load_merged_cells=False)
    assert sheet.to_python() == [
        ["=name", "f", "F"],
        ["=1+1", -1.5, 1],
        ["{=A1}", 2, 2],
        ["@x", "", 3],
        ["http://a", 4, 4],
    ]


def test_a_failed_write_leaves_everything_as_it_was(tmp_path):
    kept = tmp_path / "kept.csv"
    kept.write_text("old")
    with pytest.raises(CutwiseError, match="cannot be written"):
        write_files({kept: b"new", tmp_path / "missing" / "b.csv": b"new"})
    assert (list(tmp_path.iterdir()), kept.read_text()) == ([kept], "old")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sub/../in.csv", "one of the inputs"),
        ("out.txt", "extension"),
        ("no/out.csv", "folder"),
        ("report.csv", "two outputs"),
    ],
)
def test_outputs_are_checked(tmp_path, name, cause):
    (tmp_path / "sub").mkdir()
    (tmp_path / "in.csv").touch()
    with pytest.raises(CutwiseError, match=cause):
        check_outputs(tables=[tmp_path / name], others=[tmp_path / "report.csv"], inputs=[tmp_path / "in.csv"])
