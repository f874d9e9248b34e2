"""Recordings as instruments, loggers and people lay them out. Each holds the same samples, at 100 Hz."""

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from cutwise import CutwiseError, CutwiseWarning, Dialect, read_recording
from cutwise.io.readers import is_recording

SAMPLES = np.random.default_rng(0).normal(0, 5, (300, 2)).round(2)
EPOCH = 1_700_000_000


def lines_of(pattern, start="2024-03-04T23:59:58.500"):
    """`pattern` is a line, with fields for the samples and for each way of counting them."""
    for k, (a, b) in enumerate(SAMPLES):
        moment = (np.datetime64(start) + np.timedelta64(10 * k, "ms")).item()
        stamp, milli = f"{moment:%H:%M:%S}", f"{moment.microsecond // 1000:03}"
        yield pattern.format(
            a=a, b=b, k=k, t=k / 100, ms=10 * k, byte=k % 256, date=f"{moment:%Y-%m-%d}", clock=f"{stamp}.{milli}",
            colons=f"{stamp}:{milli}", half=f"{moment:%I:%M:%S}.{milli} {'AP'[moment.hour // 12]}M",
            minutes=f"{10 + k // 6000}:{k / 100:05.2f}", epoch_s=f"{EPOCH + k / 100:.2f}",
            epoch_ms=EPOCH * 10**3 + 10 * k, epoch_us=EPOCH * 10**6 + 10**4 * k, epoch_ns=EPOCH * 10**9 + 10**7 * k,
        )  # fmt: skip


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("layouts") / "cut.csv"

    def save(head, lines):
        lines = lines_of(lines) if isinstance(lines, str) else lines
        path.write_text(head + "".join(f"{line}\n" for line in lines), encoding="utf-8")
        return path

    return save


def described(recording):
    assert np.array_equal(recording.samples, SAMPLES)
    names = [f"{name} {unit}" if unit else name for name, unit in zip(recording.channels, recording.units, strict=True)]
    return ", ".join(names)


NAMELESS = "channel 1, channel 2"


@pytest.mark.parametrize(
    ("head", "line", "channels"),
    [
        # Times
        ("time,a,b\n", "{epoch_s},{a},{b}", "a, b"),
        ("timestamp,a,b\n", "{epoch_ms},{a},{b}", "a, b"),
        ("a,logged,b\n", "{a},{epoch_us},{b}", "a, b"),
        ("time,seconds_elapsed,a,b\n", "{epoch_ns},{t},{a},{b}", "a, b"),
        ("", "{epoch_ms},{a},{b}", NAMELESS),
        ("millis,a,b\n", "{ms},{a},{b}", "a, b"),
        ("a,b,t_ms\n", "{a},{b},{ms}", "a, b"),
        ("Second,a,b\n", "{t},{a},{b}", "a, b"),
        ("Elapsed Time,a,b\n", "{t},{a},{b}", "a, b"),
        ("a,b,since trigger (ms)\n", "{a},{b},{ms}", "a, b"),
        ("when,a,b\n", "{date}T{clock}+01:00,{a},{b}", "a, b"),
        ("when,a,b\n", "{date} {clock} -0500,{a},{b}", "a, b"),
        ("Date;Uhrzeit;a;b\n", "{date};{colons};{a};{b}", "a, b"),
        ("Date,Time,a,b\n", "{date},{half},{a},{b}", "a, b"),
        ("Time,a,b\n", "{minutes},{a},{b}", "a, b"),
        ("Time (local),a,b\n", "{clock},{a},{b}", "a, b"),
        ("", "{date} {clock},{a},{b}", NAMELESS),
        ("", "{clock} -> {a},{b}", NAMELESS),
        ("", "{clock} -> {a} {b}", NAMELESS),
        ("", "[{date} {clock}] {a};{b}", NAMELESS),
        ("", "{clock} {a},{b}", NAMELESS),
        ("23:59:58.490 -> Fx\tFy\n", "{clock} -> {a}\t{b}", "Fx, Fy"),
        ("date time a b\n", "{date} {clock} {a} {b}", "a, b"),
        ("X,CH1 (V),CH2 (mV)\n", "{t},{a},{b}", "CH1 V, CH2 mV"),
        ("in s,a,b\n", "{t},{a},{b}", "a, b"),
        ("Date,Time,a,b\n", "{date},{clock:.8},{a},{b}", "a, b"),
        # Counters
        ("time,loggingSample(N),a,b\n", "{t},{k},{a},{b}", "a, b"),
        ("Index,Date,ClockTime,RawTime,a,b\n", "{k},{date},{clock},{epoch_ns},{a},{b}", "a, b"),
        ("time,Sample No.,a,b\n", "{t},{k},{a},{b}", "a, b"),
        ("time,a,b,PacketCounter\n", "{t},{a},{b},{byte}", "a, b"),
        ("Year,Month,Day,time,a,b\n", "2024,3,4,{t},{a},{b}", "a, b"),
        # Stated steps
        ("# Sampling period is 10000000 ns\na;b\n", "{a};{b}", "a, b"),
        ("Sample interval [ms],10\na,b\n", "{a},{b}", "a, b"),
        ("Sample rate [Hz]:,1.0E+02\na,b\n", "{a},{b}", "a, b"),
        ("X,a,b,Start,Increment,\nSequence,Volt,Volt,-1.0e-1,1.0e-2\n", "{k},{a},{b},", "a Volt, b Volt"),
        # Units and headers of several rows
        ("x-axis,1,2\nsecond,Volt,Volt\n", "{t},{a},{b}", "1 Volt, 2 Volt"),
        ("Time,a,b\ns,counts,counts\n", "{t},{a},{b}", "a counts, b counts"),
        ("Time,a,b\nhh:mm:ss.000,N,counts\n", "{clock},{a},{b}", "a N, b counts"),
        ("t / s\tF / N\ta / (m/s^2)\n", "{t}\t{a}\t{b}", "F N, a m/s^2"),
        ("t / s  F / N  s / mm\n", "{t}  {a}  {b}", "F N, s mm"),
        ("t/ms,Fx/N,U/mV\n", "{ms},{a},{b}", "Fx N, U mV"),
        ("time,Force (left),Force (right)\n", "{t},{a},{b}", "Force (left), Force (right)"),
        ("time,Load[0],Load[1]\n", "{t},{a},{b}", "Load[0], Load[1]"),
        ("Time,Force,\n,x,y\ns,N,kN\n", "{t},{a},{b}", "Force x N, Force y kN"),
        ("Time,Spindle,Table\n,Load,Load\n", "{t},{a},{b}", "Spindle Load, Table Load"),
        ("Time,a,b\ns,N,N\n,feed side,back side\n", "{t},{a},{b}", "a N, b N"),
        ("Time\ta\tb\ns\tN\tN\nfrom trigger\tfeed side\tback side\n", "{t}\t{a}\t{b}", "a N, b N"),
        ("a\tb\tTime 1 - slow\nN\tN\ts\ndt =10 ms\tdt =10 ms\tdt =10 ms\n\n", "{a}\t{b}\t{t}\t", "a N, b N"),
        ('"TOA5","rig"\n"TIMESTAMP","RECORD","a","b"\n"TS","RN","mV","mV"\n"","","Smp","Smp"\n',
         '"{date} {clock}",{k},{a},{b}', "a mV, b mV"),
        ("Model,M1\nTraceName,a,b\nBlockSize,300,300\nVUnit,V,A\nSample interval [s],0.01,0.01\n"
         "HUnit,s,s\nHOffset,0,0\n", ",{a},{b}", "a V, b A"),
        ("time,a,b\ns,N,1\n", "{t},{a},{b}", "a N, b"),
        ("time,a,b\ndouble,REAL,REAL\n", "{t},{a},{b}", "a REAL, b REAL"),
        ("D,z,ap\n10,4,2\n\ntime,a,b\n", "{t},{a},{b}", "a, b"),
    ],
)  # fmt: skip
def test_layouts(saved, head, line, channels):
    path = saved(head, line)
    recording = read_recording(path)
    assert (described(recording), recording.rate) == (channels, 100)
    assert is_recording(path, Dialect())


def test_settings_beside_the_samples(saved):
    def block(channel, column):
        settings = [
            "Record Length,300,Points",
            "Sample Interval,1.0e-02,s",
            ",,",
            f"Source,{channel},",
            "Vertical Units,V,",
        ]
        return [f"{(settings[k:] or [',,'])[0]},{k / 100},{value}" for k, value in enumerate(SAMPLES[:, column])]

    recording = read_recording(saved("", map(",,".join, zip(block("CH1", 0), block("CH2", 1), strict=True))))
    assert (described(recording), recording.rate) == ("CH1 V, CH2 V", 100)


@given(
    st.permutations(["a", "b", "clock", "counter"]).filter(lambda order: order.index("a") < order.index("b")),
    st.sampled_from(
        [("Time [ms]", "ms"), ("stamp", "epoch_us"), ("Zeit / s", "t"), ("PC", "clock"), ("time_ms", "ms")]
    ),
    st.sampled_from([("Index", "k"), ("Seq", "byte"), ("Nr.", "k"), ("sample_id", "ms")]),
    st.sampled_from(",;\t"),
)
def test_times_and_counters_may_stand_in_any_column(saved, order, clock, counter, separator):
    columns = [{"clock": clock, "counter": counter}.get(name, (name, name)) for name in order]
    head, line = separator.join(name for name, _ in columns), separator.join(f"{{{own}}}" for _, own in columns)
    recording = read_recording(saved(f"{head}\n", line))
    assert (described(recording), recording.rate) == ("a, b", 100)


@pytest.mark.parametrize("name", ["X [mm]", "position", "Real-time position", "Sample temperature", "count [mm]", "s"])
def test_a_rising_signal_is_a_channel(saved, name):
    assert len(read_recording(saved(f"time,{name},a\n", "{t},{t},{a}")).channels) == 2


def test_a_noisy_duration_is_a_channel(saved):
    assert described(read_recording(saved("time,cycle time,rise [us]\n", "{t},{a},{b}"))) == "cycle time, rise us"


def test_a_doubtful_column_is_named_with_the_option_that_settles_it(saved):
    with pytest.warns(CutwiseWarning, match="left out: Takt. To keep one, name it with --channels"):
        assert described(read_recording(path := saved("time,a,Takt,b\n", "{t},{a},{k},{b}"))) == "a, b"
    assert read_recording(path, channels=["Takt"]).samples[:, 0].tolist() == [*range(300)]
    with pytest.warns(CutwiseWarning, match="'X' rises in even steps.*--names"):
        recording = read_recording(path := saved("X,Y,Z\n", "{t},{a},{b}"))
    assert (recording.channels, recording.rate) == (["X", "Y", "Z"], None)
    assert read_recording(path, names=["time [s]", "Y", "Z"]).rate == 100
    with pytest.warns(CutwiseWarning, match="left out, because its cells are text, such as 'Fy:"):
        assert read_recording(saved("", "{t},{a},Fy:{b}")).channels == ["channel 1"]


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("time,a,b\n", "{ms},{a},{b}"),
        ("time,a,b\n", "17000{ms:05},{a},{b}"),  # milliseconds since a machine started, and not seconds since 1970
        ("Increment: 0.01\na,b\n", "{a},{b}"),
        ("Sampling time: 3 s\na,b\n", "{a},{b}"),
        ("dt =10 ms,dt =20 ms\na,b\n", "{a},{b}"),
    ],
)
def test_a_rate_is_not_guessed(saved, head, line):
    assert read_recording(saved(head, line)).rate is None


def test_a_spreadsheets_dates_are_days(saved):
    lines = (f"{45355.25 + k / 8_640_000:.10f},{a},{b}" for k, (a, b) in enumerate(SAMPLES))
    assert read_recording(saved("Time,a,b\n", lines)).rate == pytest.approx(100, rel=1e-5)


def test_a_first_column_that_creeps_up_does_not_vanish_in_silence(saved):
    path = saved("", (f"{20 + k // 30 / 10},{a}" for k, (a, _) in enumerate(SAMPLES)))
    with pytest.warns(CutwiseWarning, match="left out: unnamed 1"):
        assert read_recording(path).channels == ["channel 1"]
    assert read_recording(path, names=["T", "a"]).channels == ["T", "a"]


def test_a_time_beside_each_channel_under_labelled_rows(saved):
    head = "Name,a,Name,b\nType,REAL,Type,REAL\nSampleTime[ms],10,SampleTime[ms],10\nUnit,N,Unit,(None)\n\n"
    with pytest.warns(CutwiseWarning, match="left out: unnamed 3"):
        recording = read_recording(saved(head, [*lines_of("{ms},{a},{ms},{b}"), "EOF"]))
    assert (described(recording), recording.rate) == ("a N, b", 100)


def test_channels_keep_their_own_times(saved):
    path = saved("t1 [s],a,t2 [ms],b\n", "{t},{a},{k},{b}")
    assert [read_recording(path, channels=[name]).rate for name in "ab"] == [100, 1000]
    with pytest.warns(CutwiseWarning), pytest.raises(CutwiseError, match="--channels"):
        read_recording(path).known_rate()


@pytest.mark.parametrize("mark", ["*", "."])
def test_missing_marks_keep_their_place(saved, mark):
    samples = read_recording(saved("a,b\n", ["1,2", f"{mark},{mark}", f"3,{mark}", "4,5"])).samples
    assert np.array_equal(samples, [[1, 2], [np.nan, np.nan], [3, np.nan], [4, 5]], equal_nan=True)


def test_times_and_counters_in_other_formats(tmp_path):
    count = np.arange(len(SAMPLES))
    columns = {"index": count, "a": SAMPLES[:, 0], "time_ms": 10 * count, "b": SAMPLES[:, 1]}
    savemat(tmp_path / "cut.mat", columns)
    pl.DataFrame(columns).write_parquet(tmp_path / "cut.parquet")
    with xlsxwriter.Workbook(tmp_path / "cut.xlsx") as book:
        sheet, rows = book.add_worksheet(), pl.DataFrame(columns).rows()
        for k, row in enumerate([columns, *rows[:100], columns, *rows[100:]]):
            sheet.write_row(k, 0, row)
    for path in tmp_path.iterdir():
        recording = read_recording(path)
        assert (described(recording), recording.rate) == ("a, b", 100), path


@pytest.mark.parametrize("short_bytes", [0, 2**20])
@pytest.mark.parametrize("last", ["", "\n", "# end\n"])
def test_a_file_gives_its_samples_whether_it_is_parsed_at_once_or_in_parts(tmp_path, monkeypatch, short_bytes, last):
    monkeypatch.setattr("cutwise.io.delimited._SHORT_BYTES", short_bytes)
    (tmp_path / "cut.csv").write_text("time [s],Fx [N],Fy [N]\n" + "".join(lines_of("{t},{a},{b}\n")) + last)
    recording = read_recording(tmp_path / "cut.csv")
    assert recording.rate == 100 and np.array_equal(recording.samples, SAMPLES)
