import os
import shutil
import time

import polars as pl
import pytest
from live import query, wait_for, watching
from polars.testing import assert_frame_equal

import cutwise

NEW_TOOL = '{"event": "new_tool"}'


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "daq").mkdir()
    return tmp_path / "daq"


def test_each_file_is_read_once_in_order_across_restarts(model, recordings, folder):
    options = {"source": folder, "new_tool": True, "settle": 0.3, "out": folder / "rows.csv"}
    for number in (10, 9, 8):  # copied together, in any order
        shutil.copy(recordings[number - 8], folder / f"cut{number}.csv")
    with watching(model, **options) as watched:
        watched.cuts(3)
        wait_for(lambda: (folder / "rows.csv").exists() and pl.read_csv(folder / "rows.csv").height == 3)
    os.utime(folder / "cut8.csv")
    (folder / "cut9.csv").rename(folder / "kept.csv")
    shutil.copy(recordings[3], folder / "cut11.csv")
    with watching(model, **options) as watched:
        watched.cuts(1)
        shutil.copy(recordings[4], folder / "cut11.csv")  # a program that always writes to one name
        watched.cuts(2)
    assert_frame_equal(watched.record.cuts, model.predict(recordings[:5], new_tool=True))


def test_a_file_is_read_only_when_it_is_finished(model, recordings, folder):
    lines = recordings[0].read_text().splitlines(keepends=True)
    with watching(model, source=folder, new_tool=True, settle=0.1) as watched:
        with (folder / "open.csv").open("w") as file:
            file.writelines(lines[:6000])
            file.flush()
            time.sleep(0.8)
            assert not watched.told["cut"]
            file.writelines(lines[6000:])
        watched.cuts(1)

        text = recordings[1].read_text()
        middle = text.index("\n", len(text) * 2 // 3)
        (folder / "appended.csv").write_text(text[: middle - 2])
        time.sleep(0.8)
        assert len(watched.told["cut"]) == 1
        for count, part in ((2, text[middle - 2 : middle + 1]), (3, text[middle + 1 :])):
            with (folder / "appended.csv").open("a") as file:
                file.write(part)
            watched.cuts(count)  # it looked finished, and is judged again when it grows
    assert_frame_equal(watched.record.cuts, model.predict(recordings[:2], new_tool=True))


def test_a_bad_file_is_an_alarm_and_the_next_goes_on(model, recordings, folder):
    with watching(model, source=folder, new_tool=True, settle=0.1) as watched:
        shutil.copy(recordings[0], folder / "1.csv")
        watched.status(lambda status: status["action"] == "continue")
        (folder / "2.csv").write_text("a,b\n1,2\n")
        status = watched.status(lambda status: status["alarms"])
        assert (status["action"], status["alarms"][0]["kind"]) == ("unknown", "unreadable")
        assert "2.csv" in status["causes"]["refused"]
        shutil.copy(recordings[1], folder / "3.csv")
        watched.status(lambda status: status["action"] == "continue" and status["cuts"] == 2)
        shutil.rmtree(folder)
        assert "cannot be read" in watched.status(lambda status: status["action"] == "unknown")["causes"]["silent"]


def test_a_new_tool_comes_after_the_files_that_are_already_there(model, recordings, folder):
    with watching(model, source=folder, already_cut=26, settle=0.5) as watched:
        shutil.copy(recordings[14], folder / "worn.csv")
        watched.send({"event": "new_tool", "tool": "second"})
        shutil.copy(recordings[0], folder / "fresh.csv")
        time.sleep(0.02)
        (folder / "change.json").write_text('{"event": "new_tool", "tool": "third"}')
        time.sleep(0.02)
        shutil.copy(recordings[1], folder / "again.csv")
        cuts = watched.cuts(3)
    assert [(cut["tool"], cut["action"]) for cut in cuts] == [
        ("tool", "change"),
        ("second", "continue"),
        ("third", "continue"),
    ]


def test_a_model_takes_over_a_journal_that_was_begun_without_one(model, recordings, folder):
    for judge, first in ((None, 0), (model, 4)):
        for file in recordings[first : first + 4]:
            shutil.copy(file, folder)
        with watching(judge, source=folder, new_tool=True, settle=0.1) as watched:
            watched.cuts(4)
    expected = model.predict(recordings[:8], new_tool=True)[4:]
    assert_frame_equal(watched.record.cuts[4:].drop("level"), expected)


def test_a_copied_recording_counts_once(model, recordings, folder):
    with watching(model, source=folder, new_tool=True, settle=0.1) as watched:
        for count, file in enumerate(recordings[:2], start=1):
            shutil.copy(file, folder / "latest.csv")
            watched.cuts(count)
        watched.send({"event": "new_tool"})
        shutil.copy(recordings[0], folder / "archive 1.csv")
        shutil.copy2(folder / "latest.csv", folder / "latest - Copy.csv")
        watched.noted("It counts once", 2)
    assert_frame_equal(watched.record.cuts, model.predict(recordings[:2], new_tool=True))


def test_an_event_file_counts_once_and_the_same_text_in_a_new_file_counts_again(folder):
    def tools_after(watched):
        watched.send({"event": "end_of_cut"})  # it waits for the folder
        return len(query("j", "SELECT id FROM tools")) - 1

    options = {"source": folder, "settle": 0.05, "journal": "j"}
    with watching(None, **options) as watched:
        (folder / "new.json").write_text(NEW_TOOL)
        assert tools_after(watched) == 1
        os.utime(folder / "new.json", (1e9, 1e9))
        assert tools_after(watched) == 1
        (folder / "new.json").rename(folder / "done.json")
        assert tools_after(watched) == 1
        (folder / "new.json").write_text(NEW_TOOL)
        assert tools_after(watched) == 2
        (folder / "draft").write_text(NEW_TOOL)
        (folder / "draft").replace(folder / "new.json")
        assert tools_after(watched) == 3
    os.utime(folder / "done.json")
    (folder / "new.json").rename(folder / "kept.json")
    with watching(None, **options) as watched:
        assert tools_after(watched) == 3
        (folder / "new.json").write_text(NEW_TOOL)
        assert tools_after(watched) == 4


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx", "rows.parquet"])
def test_the_table_of_results_replaces_only_an_earlier_one(model, recordings, folder, name):
    for _ in range(2):  # it has no rows yet
        with watching(model, source=folder, out=folder / name):
            pass
    shutil.copy(recordings[0], folder / name)
    with pytest.raises(cutwise.CutwiseError, match="would be lost"):
        cutwise.Monitor(model, source=folder, out=folder / name).run()
    assert (folder / name).read_bytes() == recordings[0].read_bytes()
