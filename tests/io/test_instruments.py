"""Binary formats, written by their own libraries."""

import h5py
import numpy as np
import polars as pl
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

from cutwise import CutwiseError, CutwiseWarning, read_recording

SAMPLES = np.random.default_rng(0).uniform(-1, 1, (9000, 2))
TIMES = np.arange(len(SAMPLES)) / 500


def tdms(path):
    with TdmsWriter(path) as writer:
        for part in np.array_split(SAMPLES, 7):
            facts = {"wf_increment": 1 / 500, "unit_string": "N"}
            writer.write_segment([ChannelObject("run", name, part[:, k], facts) for k, name in enumerate(["Fx", "Fy"])])


def hdf5_matrix(path):
    with h5py.File(path, "w") as file:
        file.attrs["Sample Rate"] = 500
        file.create_dataset("run/forces", data=SAMPLES.T).attrs.update(units="N", channels=["Fx", "Fy"])


def hdf5_table(path):
    with h5py.File(path, "w") as file:
        file["run"] = np.rec.fromarrays([TIMES, *SAMPLES.T], names=["time [s]", "Fx [N]", "Fy [N]"])


def matlab_struct(path):
    savemat(path, {"run": {"t": TIMES, "Fx": SAMPLES[:, 0], "Fy": SAMPLES[:, 1], "note": "steel"}})


def picoscope(path):
    savemat(path, {"Fx": SAMPLES[:, :1], "Fy": SAMPLES[:, 1:], "Tinterval": 1 / 500, "Length": 9000}, format="4")


def wav(path):
    soundfile.write(path, SAMPLES, 500, "DOUBLE", format="WAV")


def parquet(path):
    times = np.datetime64("2026-03-01T12:00") + (TIMES * 1e6).round().astype("timedelta64[us]")
    pl.DataFrame({"Fx": SAMPLES[:, 0], "timestamp": times, "Fy": SAMPLES[:, 1], "state": "run"}).write_parquet(path)


def lvm(path):
    head = "LabVIEW Measurement,\nSeparator,Comma\nX_Columns,No\n***End_of_Header***,\n"
    head += "***Start_Special***\n1,2\n***End_Special***\n"
    segment = ",\nChannels,2\nTime,{}\nDelta_X,0.002000,0.002000\n***End_of_Header***\nX_Value,Fx,Fy,Comment\n"
    parts = (segment.format(k) + "".join(f",{x},{y}\n" for x, y in part) for k, part in enumerate(np.split(SAMPLES, 3)))
    path.write_text(head + "".join(parts))


WRITERS = [tdms, hdf5_matrix, hdf5_table, matlab_struct, picoscope, wav, parquet, lvm]


@pytest.mark.parametrize("write", WRITERS)
def test_formats_read_back_in_blocks(write, tmp_path, monkeypatch):
    monkeypatch.setattr("cutwise.io.source.BLOCK_VALUES", 1000)
    write(tmp_path / "cut.mat")
    recording = read_recording(tmp_path / "cut.mat", channels=() if write is wav else ("Fx", "Fy"))
    assert recording.rate == pytest.approx(500)
    assert np.array_equal(recording.samples, SAMPLES)
    assert recording.units == ["N", "N"] or write not in (tdms, hdf5_matrix, hdf5_table)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("write", WRITERS)
def test_damaged_files_give_a_result_or_our_error(write, tmp_path):
    write(path := tmp_path / "cut.mat")
    whole = path.read_bytes()

    @given(st.integers(0, len(whole)), st.integers(4, 100), st.binary(min_size=1, max_size=1))
    def damage(length, place, byte):
        path.write_bytes((whole[:place] + byte + whole[place + 1 :])[:length])
        try:
            assert len(read_recording(path).samples)
        except CutwiseError as failure:
            assert "cut.mat" in str(failure)

    damage()


def test_channels_at_different_rates_are_named(tmp_path):
    with TdmsWriter(path := tmp_path / "cut.tdms") as writer:
        writer.write_segment(
            [
                ChannelObject(group, "F", np.ones(rate), {"wf_increment": 1 / rate})
                for group, rate in (("a", 10), ("b", 500))
            ]
        )
    with pytest.warns(CutwiseWarning), pytest.raises(CutwiseError, match=r"10 Hz \(a/F\), 500 Hz \(b/F\).*--channels"):
        read_recording(path, rate=500).known_rate()
    assert read_recording(path, channels=["b/F"]).rate == 500


def test_a_wav_cut_short_says_so(tmp_path):
    wav(path := tmp_path / "cut.wav")
    path.write_bytes(path.read_bytes()[:-1600])
    with pytest.warns(CutwiseWarning, match="cut short"):
        assert np.array_equal(read_recording(path).samples, SAMPLES[:-100])


def test_hdf5_never_reads_another_file(tmp_path):
    (tmp_path / "private").write_bytes(bytes(range(200)))
    with h5py.File(tmp_path / "cut.h5", "w") as file:
        file.create_dataset("Fx", (200,), "u1", external=[(str(tmp_path / "private"), 0, 200)])
    with pytest.raises(CutwiseError, match="no samples"):
        read_recording(tmp_path / "cut.h5")
