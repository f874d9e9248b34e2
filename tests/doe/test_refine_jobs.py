import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from beams import AIM, LEAST_AREA, beam, results
from live import wait_for
from processes import PYTHON, is_alive

import cutwise

SOLVER = """\
import os, sys, time
b, h = map(float, sys.argv[1:3])
log = sys.argv[3]
with open(log, 'a') as file:
    print(b, h, os.getpid(), file=file)
try:  # the first run hangs, while the other jobs go on
    os.mkdir(log + '.first')
    time.sleep(60)
except FileExistsError:
    print(f'area = {b * h}\\nsag = {1 / b / h**3}')
"""


def test_as_many_runs_as_jobs_are_under_way_at_different_settings():
    together, running, counts = threading.Barrier(3, timeout=60), set(), []

    def solve(row):
        running.add(key := (row["b"], row["h"]))
        counts.append(len(running))
        together.wait()
        running.remove(key)
        return beam(row)

    refined = cutwise.refine_design(results(), solve, budget=12, jobs=3, **AIM)
    assert max(counts) == 3
    assert refined.table.select("b", "h").is_unique().all()
    assert all(beam(row)["sag"] == row["sag"] for row in refined.table.iter_rows(named=True))
    assert refined.best["area"][0] == pytest.approx(LEAST_AREA, rel=0.01)


@pytest.mark.parametrize("how", [signal.SIGTERM] if os.name == "nt" else [signal.SIGKILL, signal.SIGINT])
def test_a_slow_run_holds_up_no_other_and_a_kill_loses_only_that_run(run, tmp_path, how):
    def calls():
        return [line.split() for line in Path("log").read_text().splitlines()]

    Path("solver.py").write_text(SOLVER)
    Path("log").touch()
    results().write_csv("results.csv")
    words = "doe", "refine", "results.csv", "--command", f"{PYTHON} solver.py {{b}} {{h}} {tmp_path}/log"
    words += "--minimize", "area", "--subject-to", "sag<=0.05"
    heeding = None if os.name == "nt" else lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    command = [sys.executable, "-m", "cutwise", *words, "--budget", "5", "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heeding) as process:
        for _ in range(4):
            assert any(line.startswith("Run ") for line in process.stderr)
        process.send_signal(how)
    wait_for(lambda: not any(is_alive(int(call[2])) for call in calls()))
    document = run(*words, "--budget", 7, "--jobs", 3, "--json")
    assert sum(outcome["is_reused"] for outcome in document["outcomes"]) == 4
    assert (len(calls()), len({tuple(call[:2]) for call in calls()})) == (8, 7)
    assert run(*words, "--budget", 7, "--json")["best"] == document["best"]
    assert len(calls()) == 8


def test_one_job_makes_the_same_runs_whether_or_not_it_is_stopped(tmp_path):
    whole = cutwise.refine_design(results(), beam, budget=5, **AIM).table
    cutwise.refine_design(results(), beam, budget=3, folder=tmp_path, **AIM)
    assert cutwise.refine_design(results(), beam, budget=5, folder=tmp_path, **AIM).table.equals(whole)


def test_more_jobs_than_settings_left():
    refined = cutwise.refine_design(results(), beam, budget=20, jobs=8, factors=["b=1,4", "h=2,3,4"], **AIM)
    assert refined.best.select("b", "h").row(0) == (1, 3)
    assert refined.table[9:].select("b", "h").is_unique().all()
