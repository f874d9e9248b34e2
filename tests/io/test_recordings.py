import json

import numpy as np
import pytest

from cutwise import CutwiseError, CutwiseWarning, read_recording


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "cut.csv").write_text(text)
        return read_recording(tmp_path / "cut.csv", **options)

    return read


@pytest.mark.parametrize(
    ("header", "step", "rate"),
    [
        ("Time", 0.001, 1000),
        ("time [ms]", 0.5, 2000),
        ("t (s)", 2, 0.5),
        ("Time", 1, None),
        ("time [ticks]", 0.001, None),
        ("clock [us]", 20, 50000),
    ],
)
def test_the_rate_comes_from_the_time_column_and_is_never_guessed(read, header, step, rate):
    recording = read(f"{header},Fx [N],T\n" + "".join(f"{5 + k * step},{k},20\n" for k in range(9)))
    assert (recording.rate, recording.channels, recording.units) == (rate, ["Fx", "T"], ["N", None])


def test_options(read):
    text = "".join(f"{k},{-k},{k}\n" for k in range(100))
    recording = read(
        text, rate=10, names=["a [V]", "b [Nm]", "c"], channels=["B", "a"], scale={"a": 200, "b": -1}, start=1, stop=1.2
    )
    assert (recording.channels, recording.units, recording.start) == (["b", "a"], ["Nm", "N"], 1)
    assert recording.samples.tolist() == [[10, 2000], [11, 2200]]


def test_empty_cells_keep_their_place(read):
    assert np.array_equal(read("a\n1\n\nNaN\n 4 \n\n").samples[:, 0], [1, np.nan, np.nan, 4], equal_nan=True)
    assert read("time,a\n0,1\n\n0.1,2\n").samples.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("a,b\n1,2\n3,x\n", {}, "data row 2, column 'b': 'x' is not a number"),
        ("a\n1\ninf\n", {}, "data row 2"),
        ("time,a\n" + "".join(f"{k / 100},1\n" for k in range(50) if k != 20), {}, "data row 21.*even steps"),
        ("time,a\n0,1\n0.01,1\n", {"rate": 50}, "100 Hz, not the 50 Hz"),
        ("a\n1\n", {"channels": ["b"]}, "no column 'b'"),
        ("a\n1\n", {"start": 1}, "rate is not known"),
        ("a\n1\n", {"rate": 1, "start": 5}, "keep nothing"),
        ("a [N],a [V]\n1,2\n", {}, "two channels"),
        ("time,a\n", {}, "no samples"),
    ],
)
def test_bad_recordings_are_named(read, text, options, cause):
    with pytest.raises(CutwiseError, match=cause):
        read(text, **options)


def test_a_torn_last_line_is_left_out(read):
    with pytest.warns(CutwiseWarning, match="cut short"):
        assert read("a,b\n1,250\n2,25").samples.tolist() == [[1, 250]]


@pytest.mark.filterwarnings("ignore::cutwise.CutwiseWarning")
def test_awkward_files_are_read_right_or_refused(data):
    folder, read_right = data / "recordings/awkward", set()
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        try:
            recording = read_recording(folder / name)
        except CutwiseError:
            continue
        assert (recording.rate, len(recording.samples)) == (expected["rate_hz"], expected["n"]), name
        assert recording.samples.mean(axis=0) == pytest.approx(expected["mean"]), name
        read_right.add(name)
    assert read_right >= {"plain.csv", "bom.csv", "zeros_first.csv"}
