"""What the monitor's tests and benchmarks share: simulated passes, a real broker, and monitors that run beside them."""

import json
import os
import queue
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import paho.mqtt.client as mqtt
import polars as pl

import cutwise
from cutwise.examples import milling

RATE, HEADERS = milling.RATE, ["Fx [N]", "Fy [N]", "Fz [N]"]
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
COMMAND = [sys.executable, "-m", "cutwise", "wear", "monitor"]


def passes(wears, *, seed=0, seconds=3.0, change=lambda number, forces: forces):
    """One tool's passes, (samples, 3) each, with air around them and one offset for all."""
    random = np.random.default_rng(seed)
    tool, offset, air, found = milling.make_tool(random), random.normal(0, 40, 3), np.zeros((int(1.25 * RATE), 3)), []
    for number, wear in enumerate(wears):
        forces = milling.record_cut(tool, wear, seconds, random)
        times = np.arange(len(forces)) / RATE
        forces = change(number, forces * np.clip(np.minimum(times, times[-1] - times) / 0.25, 0, 1)[:, None])
        signal = np.concatenate([air, forces, air])
        found.append((signal + offset + random.normal(0, 6, signal.shape)).astype(np.float32).astype(float))
    return found


def broken(forces, at=1.8):
    """A spike of 30 ms, and then nothing."""
    first = int(at * RATE)
    return np.concatenate([forces[:first], 2.5 * forces[first : first + 60], 0 * forces[first + 60 :]])


def as_csv(samples, *, has_header=True, start=0):
    times = (start + np.arange(len(samples))) / RATE
    return pl.DataFrame({"time [s]": times, **dict(zip(HEADERS, samples.T, strict=True))}).write_csv(
        include_header=has_header
    )


def block(samples, seq, *, run="a", rate=RATE, headers=HEADERS):
    header = {"run": run, "seq": seq, "rate": rate, "channels": headers}
    return json.dumps(header).encode() + b"\0" + samples.astype("<f4").tobytes()


def wait_for(look, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def query(journal, statement):
    with closing(sqlite3.connect(journal)) as database:
        return database.execute(statement).fetchall()


def disk_of(size):
    """For `preexec_fn`: no file of that process can grow past this size."""
    import resource

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Watched:
    """A monitor in a thread, and all that it has told."""

    def __init__(self, model, **options):
        self.told = {"cut": [], "alarm": [], "note": [], "state": []}
        options = {"page": False} | options
        self.monitor = cutwise.Monitor(model, on_news=lambda kind, news: self.told[kind].append(news), **options)
        self.send = self.monitor.send

    def cuts(self, count):
        wait_for(lambda: len(self.told["cut"]) >= count or self._has_failed())
        return self.told["cut"]

    def status(self, test=lambda status: True, machine="machine"):
        def look():
            self._has_failed()
            return next((s for s in self.monitor.statuses() if s["machine"] == machine and test(s)), None)

        return wait_for(look)

    def noted(self, words, times=1):
        wait_for(lambda: sum(words in note["text"] for note in self.told["note"]) >= times or self._has_failed())

    def _has_failed(self):
        return self.future.done() and self.future.result() and False


@contextmanager
def watching(model, **options):
    watched = Watched(model, **options)
    with ThreadPoolExecutor(1) as pool:
        watched.future = pool.submit(watched.monitor.run)
        try:
            wait_for(lambda: watched.monitor.is_running.is_set() or watched.future.done(), 120)
            yield watched
        finally:
            watched.monitor.stop()
            watched.record = watched.future.result()


class Mosquitto:
    def __init__(self, folder, *lines):
        self.port, self._settings = free_port(), folder / "mosquitto.conf"
        self.url = f"mqtt://127.0.0.1:{self.port}"
        user = ["user root"] * IS_ROOT  # else it becomes a user who cannot read the test's files
        lines = [f"listener {self.port} 127.0.0.1", "set_tcp_nodelay true", *user, *(lines or ["allow_anonymous true"])]
        self._settings.write_text("\n".join(lines) + "\n")

    def __enter__(self):
        self.process = subprocess.Popen([MOSQUITTO, "-c", self._settings], stderr=subprocess.DEVNULL)
        wait_for(self._is_listening)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def restart(self, pause=0.0):
        self.__exit__()
        time.sleep(pause)
        self.__enter__()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def client(self, topic=None, prepare=lambda client: None):
        """With a topic, its messages arrive in `client.messages`, each with the time when it came."""
        client, is_ready = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2), threading.Event()
        client.messages = messages = queue.Queue()
        client.on_message = lambda _, __, m: messages.put((m.topic, json.loads(m.payload), time.perf_counter()))
        client.on_connect = lambda own, *_: own.subscribe(topic, 1) if topic else is_ready.set()
        client.on_subscribe = lambda *_: is_ready.set()
        client.on_socket_open = lambda _, __, opened: opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        prepare(client)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            assert is_ready.wait(30)
            yield client
        finally:
            client.disconnect()
            client.loop_stop()


class Sender:
    def __init__(self, client, topic, run="a"):
        self.client, self.topic, self.run, self.seq = client, topic, run, 0

    def raw(self, payload, **options):
        self.client.publish(self.topic, payload, qos=1, **options).wait_for_publish(30)

    def samples(self, samples, size=200, *, lost=(), twice=()):
        for number, first in enumerate(range(0, len(samples), size)):
            for _ in range(0 if number in lost else 2 if number in twice else 1):
                self.raw(block(samples[first : first + size], self.seq, run=self.run))
            self.seq += 1

    def event(self, event, **fields):
        self.raw(json.dumps({"event": event, **fields}))
