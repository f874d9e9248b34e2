"""A real `dask scheduler` and two `dask worker` processes on loopback, in another working folder than the command's."""

import os
import re
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from beams import AIM, LEAST_AREA, results
from distributed import Client
from live import free_port, wait_for
from processes import IS_WINE, PYTHON, is_alive
from samples import write_study

import cutwise
from cutwise.runtime import cluster as cluster_module
from cutwise.runtime.parallel import parallel_map

pytestmark = pytest.mark.skipif(IS_WINE, reason="Dask waits for ever for Windows' coarse clock, which Wine lacks")

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SOLVER = """\
import os, sys, time
with open(sys.argv[2], "a") as log:
    print(sys.argv[1], os.getppid(), os.getpid(), file=log)
time.sleep(float(sys.argv[3]))
print("Y =", 2 * float(open("deck.txt").read()))
"""


class Cluster:
    def __init__(self, folder):
        port, self.folder, self.workers = free_port(), folder, []
        self.address, self.file = f"tcp://127.0.0.1:{port}", folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", port, "--scheduler-file", self.file)

    def _start(self, *words):
        command = [sys.executable, "-m", "dask", *map(str, words), *LOOPBACK]
        return subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL)

    def fill(self, count=2):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            self.workers.append(self._start("worker", self.address, "--nthreads", 1, "--no-nanny"))
        with Client(self.address, set_as_default=False, timeout=60) as client:
            wait_for(lambda: len(client.nthreads()) == count)
        return self

    def kill(self, process):
        process.kill()
        process.wait()

    def close(self):
        for process in (*self.workers, self.scheduler):
            self.kill(process)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    started = Cluster(tmp_path_factory.mktemp("elsewhere"))
    yield started
    started.close()


@pytest.fixture
def cluster(started):
    return started.fill()


@pytest.fixture
def solving(tmp_path):
    """The words of `doe run`, for a solver that logs its value, its worker and itself, and then takes some seconds."""
    (tmp_path / "solver.py").write_text(SOLVER)
    (tmp_path / "deck.txt").write_text("{A}")
    (tmp_path / "plan.csv").write_text("A\n" + "".join(f"{a}\n" for a in range(1, 9)))
    (tmp_path / "log").touch()

    def words(seconds):
        command = f"{PYTHON} solver.py {{A}} {tmp_path / 'log'} {seconds}"
        return "doe", "run", "plan.csv", "--command", command, "--template", "deck.txt", "--outputs", "Y", "-o", "y.csv"

    return words


def logged(folder):
    return [tuple(map(int, line.split())) for line in (folder / "log").read_text().splitlines()]


@pytest.mark.parametrize(
    "words",
    [
        "features cut?.csv -o out.csv",
        "wear fit study.csv -o out.cutwise",
        "wear fit study.csv --method paper -o out.cutwise",
        "response fit trials.csv --inputs a,b --outputs y -o out.cutwise",
    ],
)
def test_the_same_bytes_and_warnings_as_a_local_run(cluster, run, tmp_path, monkeypatch, words):
    monkeypatch.setenv("CUTWISE_CACHE", "off")
    write_study(tmp_path)
    Path("cut3.csv").write_text(Path("cut3.csv").read_text() + "2.0,1")
    pl.DataFrame([{"a": a, "b": b, "y": a * b**0.5} for a in range(1, 5) for b in range(1, 5)]).write_csv("trials.csv")
    results = []
    for options in ((), ("--cluster", cluster.file)):
        with warnings.catch_warnings(action="always", category=cutwise.CutwiseWarning):
            printed = run(*words.split(), *options)
        said = [line for line in printed.err.splitlines() if line.startswith("Warning")]
        results.append((Path(words.split()[-1]).read_bytes(), printed.out, said))
    assert results[0] == results[1]
    assert any("cut3.csv: the last line" in line for line in said) == ("response" not in words)


def test_solver_runs_survive_a_worker_killed_midway(cluster, run, tmp_path, solving):
    victim = cluster.workers[0]

    def kill_in_its_second_run():
        own = wait_for(lambda: [line for line in logged(tmp_path) if line[1] == victim.pid][1:])
        cluster.kill(victim)
        return own[0][0]

    with ThreadPoolExecutor() as pool:
        lost = pool.submit(kill_in_its_second_run)
        run(*solving(0.5), "--cluster", cluster.address)
    assert cutwise.read_table("y.csv").rows() == [(a, 2 * a, "ok") for a in range(1, 9)]
    assert sorted(line[0] for line in logged(tmp_path)).count(lost.result()) == 2
    assert {line[1] for line in logged(tmp_path)} == {worker.pid for worker in cluster.workers}
    assert "not run again: 8" in run(*solving(0.5)).out


def test_features_survive_a_worker_killed_midway(cluster, run, tmp_path):
    write_study(tmp_path, tools=[f"T{tool}" for tool in range(30)])
    victim = cluster.workers[0]
    with Client(cluster.address, set_as_default=False) as client, ThreadPoolExecutor() as pool:
        killing = pool.submit(lambda: wait_for(lambda: all(client.processing().values())) and cluster.kill(victim))
        run("features", "cut*.csv", "-o", "there.parquet", "--cluster", cluster.address)
        killing.result()
    run("features", "cut*.csv", "-o", "here.parquet")
    assert pl.read_parquet("there.parquet").equals(pl.read_parquet("here.parquet"))


def test_jobs_bounds_the_runs_and_a_killed_command_ends_its_solver(cluster, tmp_path, solving):
    words = [sys.executable, "-m", "cutwise", *solving(100), "--cluster", cluster.address, "--jobs", "1"]
    with subprocess.Popen(words, cwd=tmp_path) as command:
        solver = wait_for(lambda: logged(tmp_path))[0][2]
        threading.Event().wait(1)
        command.kill()
    wait_for(lambda: not is_alive(solver), 20)
    assert len(logged(tmp_path)) == 1


def test_the_manuals_commands(cluster, run):
    lines = re.findall(r"^cutwise [a-z].*$", (Path(__file__).parents[2] / "docs/cluster.md").read_text(), re.MULTILINE)
    for line in lines:
        run(*line.replace("tcp://127.0.0.1:8786", cluster.address).split()[1:])
    assert cutwise.load("wear.cutwise").validation_ == cutwise.load("demo/wear.cutwise").validation_


def test_a_function_runs_on_the_workers(cluster):
    with cutwise.use_cluster(cluster.address):
        results = cutwise.run_plan(pl.DataFrame({"A": range(6)}), lambda row: os.getpid(), outputs="pid")
        lock = threading.Lock()
        with pytest.raises(cutwise.CutwiseError, match="cannot be sent"):
            cutwise.run_plan(pl.DataFrame({"A": [1]}), lambda row: lock.locked(), outputs="Y")
    assert set(results.table["pid"]) == {worker.pid for worker in cluster.workers}


def test_a_refinement_keeps_both_workers_busy(cluster, tmp_path):
    def solve(row):  # it ends only when both workers have started a run
        (tmp_path / f"worker {os.getpid()}").touch()
        while len(list(tmp_path.glob("worker *"))) < 2:
            threading.Event().wait(0.01)
        return {"area": row["b"] * row["h"], "sag": 1 / (row["b"] * row["h"] ** 3)}

    table = results()
    with cutwise.use_cluster(cluster.address):
        refined = cutwise.refine_design(table, solve, budget=8, jobs=2, **AIM)
    assert {path.name for path in tmp_path.glob("worker *")} == {f"worker {own.pid}" for own in cluster.workers}
    assert refined.best["area"][0] == pytest.approx(LEAST_AREA, rel=0.01)


def test_a_bad_file_gets_the_local_message(cluster, run, tmp_path):
    write_study(tmp_path)
    for name in ("cut2.csv", "cut5.csv"):
        Path(name).write_text("time [s],Fx [N],Fy [N]\n")
    words = "features", "cut?.csv", "-o", "out.csv"
    assert run(*words, "--cluster", cluster.address, code=2).err == run(*words, code=2).err


def test_workers_with_other_code_are_refused(cluster, monkeypatch):
    monkeypatch.setattr(cluster_module, "code_digest", lambda: "other")
    with cutwise.use_cluster(cluster.address), pytest.raises(cutwise.CutwiseError, match="another version"):
        parallel_map("", abs, [1], jobs=1)


def test_a_cluster_that_is_empty_or_gone_gets_one_message(run, tmp_path, monkeypatch, solving):
    monkeypatch.setattr(cluster_module, "_SECONDS_WITHOUT_WORKERS", 0.5)
    monkeypatch.setattr(cluster_module, "_SECONDS_TO_CONNECT", 1)
    own = Cluster(tmp_path)
    try:
        assert "no worker" in run(*solving(100), "--cluster", own.fill(0).address, code=2).err
        own.fill(1)
        with ThreadPoolExecutor() as pool:
            pool.submit(lambda: wait_for(lambda: logged(tmp_path)) and own.kill(own.scheduler))
            assert "scheduler was lost" in run(*solving(100), "--cluster", own.address, code=2).err
    finally:
        own.close()
    for address in (own.address, own.file, "plan.csv", "nowhere", "", "udp://127.0.0.1:1", "127.0.0.1:port"):
        assert "no Dask scheduler" in run(*solving(0), "--cluster", address, code=2).err
    assert not Path("y.csv").exists()


def test_a_scheduler_that_goes_silent_gets_one_message(tmp_path):
    """Its connections stay open, as when its computer freezes. Dask's own threads never end, so a process is used."""
    program = """
import sys, psutil, cutwise
from cutwise.runtime import cluster, parallel
cluster._SECONDS_TO_CONNECT = 1
try:
    with cutwise.use_cluster(sys.argv[1]):
        cluster._SECONDS_TO_ANSWER = 1
        psutil.Process(int(sys.argv[2])).suspend()
        parallel.parallel_map("", abs, [1], jobs=1)
except cutwise.CutwiseError as failure:
    print(failure)
"""
    own = Cluster(tmp_path)
    try:
        words = [sys.executable, "-c", program, own.fill(0).address, str(own.scheduler.pid)]
        for message in ("scheduler was lost", "no Dask scheduler"):
            printed = subprocess.run(words, capture_output=True, text=True, timeout=60, check=True)
            assert message in printed.stdout and "silent" in printed.stdout and not printed.stderr
    finally:
        own.close()


def test_garbage_collection_during_the_next_connection_does_not_deadlock():
    program = """
import gc, threading, cutwise, distributed
gc.disable()
start = threading.Thread.start
threading.Thread.start = lambda thread: (gc.collect() if thread.name == "IO loop" else None, start(thread))
for _ in range(3):
    try:
        with cutwise.use_cluster("udp://127.0.0.1:1"):
            pass
    except cutwise.CutwiseError as failure:
        print(failure)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60, check=True)
    assert printed.stdout.count("unknown address scheme") == 3
