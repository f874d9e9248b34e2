"""Tables as people, spreadsheets and statistics programs lay them out."""

import csv
import io

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from cutwise import CutwiseError, CutwiseWarning, read_table
from cutwise.report.contents import table_contents


@pytest.fixture(scope="module", params=["csv", "xlsx"])
def read(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("headers") / f"table.{request.param}"

    def read(text, **options):
        if request.param == "csv":
            path.write_text(text, encoding="utf-8")
        else:
            with xlsxwriter.Workbook(path, {"strings_to_numbers": True}) as book:
                sheet = book.add_worksheet()
                for k, row in enumerate(csv.reader(io.StringIO(text))):
                    sheet.write_row(k, 0, row)
        return read_table(path, **options)

    return read


ROWS = [(run, 100 + run, run / 8, run / 4, run / 2) for run in range(1, 5)]
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("head", "columns"),
    [
        ("run,vc,Ra [um],,\n,,1,2,3", "run|vc|Ra 1 [um]|Ra 2 [um]|Ra 3 [um]"),
        ("run,vc,Ra,Ra,Ra\n,,1,2,3", "run|vc|Ra 1|Ra 2|Ra 3"),
        ("Trials,,,,\nrun,vc,Ra (um),,\n,,left,mid,right", "run|vc|Ra left [um]|Ra mid [um]|Ra right [um]"),
        ("run,vc,Ra,,\n,m/min,1,2,3", "run|vc [m/min]|Ra 1|Ra 2|Ra 3"),
        ("run,vc,Force,,\n,,Fx,Fy,Fz\n-,m/min,N,N,kN", "run|vc [m/min]|Force Fx [N]|Force Fy [N]|Force Fz [kN]"),
        ("run,Dry,,Wet,\n,Ra,Rz,Ra,Rz", "run|Dry Ra|Dry Rz|Wet Ra|Wet Rz"),
        (",Dry,,Wet,\nrun,1,2,1,2", "run|Dry 1|Dry 2|Wet 1|Wet 2"),
        ('run,Side,,,\n,E1,,E2,\n,"VB\n(mm)",KT,"VB\n(mm)",KT',
         "run|Side E1 VB [mm]|Side E1 KT|Side E2 VB [mm]|Side E2 KT"),
        ("run,,,Ra,\n,vc,f,a,b", "run|vc|f|Ra a|Ra b"),
        ("run,vc,f,Surface,Cutting\n,,,roughness,force", "run|vc|f|Surface roughness|Cutting force"),
        ("run,vc,f,Ra,Fc\n,m/min,mm/rev,um,N\n,set,set,mean of 3,peak", "run|vc [m/min]|f [mm/rev]|Ra [um]|Fc [N]"),
        ("D,z,ap,ae\n10,4,2,1\n\nrun,vc,f,Ra,Fc", "run|vc|f|Ra|Fc"),
        # The lowest row names each column once, so the rows above it add nothing.
        (",Inputs,,Outputs,\nrun,vc,f,Ra,Fc", "run|vc|f|Ra|Fc"),
        (",Inputs,,Outputs,\nrun,vc,f,Ra,Fc\n,m/min,mm,um,N", "run|vc [m/min]|f [mm]|Ra [um]|Fc [N]"),
        ("Factors,,,,Response\nA,V,N,C,S/N", "A|V|N|C|S/N"),
        ("C1,C2,C3,C4,C5\nrun,vc,f,Ra,Fc", "run|vc|f|Ra|Fc"),
        ("Trials,,,,\n,vc,f,Ra,Fc", "unnamed 1|vc|f|Ra|Fc"),
    ],
)  # fmt: skip
def test_headers_of_several_rows(read, head, columns):
    table = read(f"{head}\n{BODY}")
    assert ("|".join(table.columns), table.rows()) == (columns, ROWS)


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.sampled_from([["1", "2", "3"], ["lo", "mid", "hi"]]))
def test_groups_of_any_width(read, sizes, names):
    cells = [
        (f"G{group}" * (k == 0), names[k] * (size > 1)) for group, size in enumerate([2, *sizes]) for k in range(size)
    ]
    rows = [tuple(run + k / 4 for k in range(len(cells) + 1)) for run in range(1, 4)]
    lines = [*zip(("run", ""), *cells, strict=True), *rows]
    table = read("".join(",".join(map(str, line)) + "\n" for line in lines))
    expected = [
        f"G{group} {names[k]}" if size > 1 else f"G{group}"
        for group, size in enumerate([2, *sizes])
        for k in range(size)
    ]
    assert (table.columns, table.rows()) == (["run", *expected], rows)


@pytest.mark.parametrize("first", ["T0,,,", "T0,1,,broken", "T0,,,broken", ",1,2,3", "T0,broken,broken,broken"])
def test_a_first_row_with_gaps_or_remarks_is_data(read, first):
    table = read(f"tool,cut,f,wear\n{first}\n" + "T1,2,0.1,0.2\n" * 3)
    assert (table.columns, table.height) == (["tool", "cut", "f", "wear"], 4)


def test_rows_with_remarks_and_gaps_do_not_join_the_header(read):
    table = read("f,Ra,Rz\n0.1,broken,2\n0.2,1.5,\n" + "0.3,1.6,3\n" * 3)
    assert (table.columns, table.height) == (["f", "Ra", "Rz"], 5)


@pytest.mark.parametrize("mark", ["*", "."])
def test_missing_marks(read, mark):
    assert read(f"run,Ra\n1,{mark}\n2,1.5\n3,{mark}\n")["Ra"].to_list() == [None, 1.5, None]


@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("cut,VB\n1,0.1\n2,0.2\n\ncut,VB\n1,0.3\n", None),
        ("cut,VB,T1\n1,0.1,\n2,0.2,\n\ncut,VB,T2\n1,0.3,\n", ["T1", "T1", "T2"]),
        ("Tool A\ncut,VB\n1,0.1\n2,0.2\n\nTool B\ncut,VB\n1,0.3\n", ["Tool A", "Tool A", "Tool B"]),
        ("Wear\ncut,VB\n1,0.1\n2,0.2\nWear\ncut,VB\n1,0.3\n", None),
    ],
)
def test_stacked_blocks(read, text, blocks):
    expected = {"cut": [1, 2, 1], "VB": [0.1, 0.2, 0.3]} | ({"block": blocks} if blocks else {})
    assert read(text).to_dict(as_series=False) == expected


@pytest.mark.parametrize("second", ["cut,VB [um]", "pass,wear [mm]"])
def test_a_second_header_that_differs_is_refused(read, second):
    with pytest.raises(CutwiseError, match="data row 3: a second header"):
        read(f"cut,VB [mm]\n1,0.1\n2,0.2\n{second}\n1,300\n")


def trials(tmp_path, alloys):
    rows = "".join(f"{k},{alloy},{k % 7},{k * k}\n" for k, alloy in enumerate(alloys * 3))
    (tmp_path / "t.csv").write_text(f"run,alloy,f,Ra\n{rows}", encoding="utf-8")
    return "response", "fit", "t.csv", "--outputs", "Ra", "--method", "linear", "--jobs", 1, "-o", "m.cutwise"


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        *((mark, "is a ditto mark") for mark in ['""""', "\u3003", "''", "-do-", "ditto", "\u201d"]),
        *((text, "differ only in punctuation") for text in ["Alpha 1.", "alpha-1", "Alpha1"]),
    ],
)
def test_slips_among_categories_are_named(run, tmp_path, slip, cause):
    fit = trials(tmp_path, ["Alpha 1", slip, "Beta"])
    with pytest.warns(CutwiseWarning, match=cause):
        table_contents(read_table("t.csv"), tmp_path)
    assert cause in run(*fit, "--inputs", "alloy,f", code=2).err
    assert cause in run(*fit, "--inputs", "f", "--where", "alloy==Alpha 1", code=2).err
    run(*fit, "--inputs", "f")


def test_unquoted_ditto_marks_swallow_no_rows(run, tmp_path):
    trials(tmp_path, ["Alpha", '"', '"'])
    assert 'line 3: " is a ditto mark' in run("inspect", "t.csv", code=2).err


def test_categories_may_be_nearly_alike(run, tmp_path):
    trials(tmp_path, ["A", "A+", "A-", "T1-1", "T11", "T1.1"])
    assert run("inspect", "t.csv").err == ""


def test_underlined_names_may_contain_spaces(tmp_path):
    lines = ["Run Cutting speed Ra [um]", "--- ------------- -------", "  1         80.00     4.6", "  2  42.00  6.2"]
    (tmp_path / "printed.txt").write_text("\n".join(lines))
    table = read_table(tmp_path / "printed.txt")
    assert (table.columns, table.rows()) == (["Run", "Cutting speed", "Ra [um]"], [(1, 80, 4.6), (2, 42, 6.2)])
