"""The page's views with a year in the journal, while 16 machines of 40 tools go on cutting."""

import json
import sqlite3
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
from live import COMMAND, RATE, Mosquitto, Sender, block, free_port, passes, query, watching
from measuring import print_header, print_row
from monitor_load import cpu_seconds, started

import cutwise
from cutwise.examples.milling import write_wear_study
from cutwise.io.output import table_bytes
from cutwise.monitor.history import Selection, history, history_table
from cutwise.monitor.journal import reading

MACHINES, TOOLS, CUTS_PER_EDGE, MINUTES_PER_CUT, DAYS = 16, 40, 20, 10, 365
ROUNDS, BLOCK = 5, int(RATE) // 20  # cuts that each machine makes during a run, and samples in a message


def one_edge(broker, folder, model):
    """A journal with one simulated edge, from new to worn out, which every edge of the year repeats."""
    path = folder / "edge.sqlite"
    with broker.client() as client, watching(model, source=f"{broker.url}/first", journal=path) as watched:
        watched.noted("connected")
        sender = Sender(client, "first")
        sender.event("new_tool", tool="T1")
        for samples in passes(np.linspace(0.04, 0.3, CUTS_PER_EDGE)):
            sender.samples(samples, size=len(samples))
            sender.event("end_of_cut")
        watched.cuts(CUTS_PER_EDGE)
    return path


def write_journal(first, path, edges):
    """Give each tool this many edges. Each old edge has a reading and two alarms, and the latest is partly used."""
    path.write_bytes(first.read_bytes())
    count, per_round = MACHINES * TOOLS * edges, MACHINES * TOOLS
    minutes = MINUTES_PER_CUT * CUTS_PER_EDGE / MACHINES

    def moment(edge):
        shift = f"(({edge} - {count + per_round + 1}) * {minutes}) || ' minutes'"
        return f"strftime('%Y-%m-%dT%H:%M:%S+00:00', 'now', {shift})"

    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            CREATE TEMP TABLE own AS SELECT * FROM cuts;
            CREATE TEMP TABLE edge AS SELECT * FROM tools WHERE cuts;
            DELETE FROM cuts; DELETE FROM tools; DELETE FROM alarms; DELETE FROM machines; DELETE FROM receipts;
            WITH RECURSIVE numbers(k) AS (SELECT 0 UNION ALL SELECT k + 1 FROM numbers WHERE k + 1 < {count})
            INSERT INTO tools (id, machine, name, key, started, already_cut_min, cuts, edge, replaces, is_latest)
            SELECT k + 1, 'm' || (k % {MACHINES}), 'T' || (k / {MACHINES} % {TOOLS}), 't' || (k / {MACHINES} % {TOOLS}),
                {moment("k")}, 0, iif(k < {count - per_round}, {CUTS_PER_EDGE}, 1 + k * 7 % 17), k / {per_round} + 1,
                iif(k < {per_round}, NULL, k + 1 - {per_round}), k >= {count - per_round} FROM numbers;
            UPDATE tools SET ended = iif(is_latest, NULL, 'worn'), (age_s, model_age, model_age_unit) = (
                SELECT age_s * tools.cuts / cuts, model_age * tools.cuts / cuts, model_age_unit FROM edge);
            INSERT INTO cuts (tool, finished, age_s, measured_mm, result, settings, features)
            SELECT tools.id, {moment(f"tools.id + own.id * {per_round // CUTS_PER_EDGE}")}, own.age_s,
                iif(own.id = {CUTS_PER_EDGE}, 0.3, NULL), result, settings, features
            FROM tools CROSS JOIN own WHERE own.id <= tools.cuts;
            INSERT INTO alarms (machine, tool, kind, message, raised, acknowledged, cuts_to_clear, cut)
            SELECT machine, id, column1, 'Look at the tool.', {moment(f"id + {per_round}")}, started, 0, cuts
            FROM tools CROSS JOIN (VALUES ('inspect'), ('change')) WHERE NOT is_latest;
            INSERT INTO machines SELECT machine, json_object('tool', max(id)) FROM tools GROUP BY machine;
        """)
    return path


def views(journal):
    ((edge,),) = query(journal, "SELECT min(id) FROM tools WHERE machine = 'm3'")
    day = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 180 * 86400))
    return {
        "the tiles": "machines",
        "a magazine": "magazine?machine=m3",
        "due next": "due",
        "the signals": "signal?machine=m3",
        "the curve of the edge in use": "tool?machine=m3",
        "the curve of the oldest edge": f"tool?machine=m3&edge={edge}",
        "a tool's edges, for a form": f"edges?machine=m3&edge={edge}",
        "the history of the shop": "history",
        "the history of one machine": "history?machine=m3",
        "one day, half a year ago": f"history?since={day}&until={day}",
        "that day of one machine, saved as a table": f"history.csv?machine=m3&since={day}&until={day}",
    }


def ask_in_turn(port, paths, is_over, times, causes):
    """Ten requests a second, which is more than an open page makes."""
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/api/", trust_env=False) as web:
        while not is_over.is_set():
            for name, path in paths.items():
                start = time.perf_counter()
                answer = web.get(path).raise_for_status()
                times.setdefault(name, []).append(time.perf_counter() - start)
                if path == "machines":
                    causes.update(code for status in answer.json()["machines"] for code in status["causes"])
                is_over.wait(0.1)


def cut_in_real_time(client):
    """Each cut is by another tool, which the monitor must first rebuild. Returns when each cut's end was sent."""
    (samples,), start, ends = passes([0.1]), time.monotonic(), {}
    blocks = len(samples) // BLOCK
    for step in range((ROUNDS + 1) * blocks):
        time.sleep(max(0, start + step * BLOCK / RATE - time.monotonic()))
        for machine in range(MACHINES):
            seq, topic = step - machine * blocks // MACHINES, f"shop/m{machine}"
            cut, place = divmod(seq, blocks)
            if not 0 <= cut < ROUNDS:
                continue
            if place == 0:
                client.publish(topic, json.dumps({"event": "tool", "tool": f"T{cut}"}), 1)
            client.publish(topic, block(samples[place * BLOCK : (place + 1) * BLOCK], seq), 1)
            if place == blocks - 1:
                ends[f"m{machine}", f"T{cut}"] = time.perf_counter()
                client.publish(topic, json.dumps({"event": "end_of_cut"}), 1)
    return ends


def run(broker, folder, journal, paths):
    """Prints how the monitor keeps up, and returns the times of the views."""
    port, is_over, times, causes = free_port(), threading.Event(), {}, set()
    words = ["--source", f"{broker.url}/shop/+", "--journal", journal, "--port", port, "--publish", f"{broker.url}/out"]
    broker.restart()
    with broker.client("out/+/cut") as client, started([*COMMAND, "wear.cutwise", *words], folder) as process:
        asking = threading.Thread(target=ask_in_turn, args=(port, paths or {"": "machines"}, is_over, times, causes))
        asking.start()
        before, start, ends = cpu_seconds(process), time.monotonic(), cut_in_real_time(client)
        told = [client.messages.get(timeout=60) for _ in ends]
        used = (cpu_seconds(process) - before) / (time.monotonic() - start)
        is_over.set()
        asking.join()
        process.kill()  # at an orderly stop, it would first make a table of the year's cuts
    delays = [1000 * (moment - ends[row["machine"], row["tool"]]) for _, row, moment in told]
    ((cuts,),) = query(journal, "SELECT count(*) FROM cuts")
    figures = *(f"{delay:.0f}" for delay in np.quantile(delays, [0.5, 1])), "backlog" in causes, f"{used:.0%}"
    print_row(f"{cuts:,}", "all" if paths else "the tiles", *figures)
    return times


def save_all(journal):
    with reading(journal) as record:
        start, table = time.perf_counter(), history_table(history(record, Selection()))
        table_bytes(table, Path("history.csv"))
    print(f"\nThe whole history as one table, {table.height:,} rows, takes {time.perf_counter() - start:.1f} s.")


def main():
    with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name)) as broker:
        folder = Path(name)
        cutwise.save(model := cutwise.WearModel().fit(write_wear_study(folder, seed=0).study), folder / "wear.cutwise")
        first, edges = one_edge(broker, folder, model), DAYS * 1440 // (MINUTES_PER_CUT * CUTS_PER_EDGE * TOOLS) + 1
        new, year = write_journal(first, folder / "new", 1), write_journal(first, folder / "year", edges)
        print(f"Simulated: {MACHINES * TOOLS * edges:,} edges in {year.stat().st_size / 1e9:.1f} GB.\n")
        print_header("cuts in the journal", "views", "median delay of a cut [ms]", "longest", "backlog", "core used")
        run(broker, folder, new, None)
        times = run(broker, folder, year, views(year))
        print_header("view", "median [ms]", "longest [ms]")
        for view, own in times.items():
            print_row(view, *(f"{1000 * value:.0f}" for value in np.quantile(own, [0.5, 1])))
        save_all(year)
