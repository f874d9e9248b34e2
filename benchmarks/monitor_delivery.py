"""What reaches the journal from mosquitto through kills, a full disk and a long backlog. The signals are simulated."""

import json
import subprocess
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
from live import COMMAND, HEADERS, RATE, Mosquitto, block, disk_of, passes, query, watching
from measuring import print_header, print_row
from monitor_load import RATE as FAST_RATE
from monitor_load import fast_pass, megabytes

KILLS, CUTS_OF_A_TOOL, LAST = 20, 4, json.dumps({"event": "acknowledge"})


def messages(cuts, rate, size):
    """One unbroken stream. A reading follows each cut, and a new tool every fourth. Events have no numbers."""
    seq = 0
    for number, cut in enumerate(cuts):
        for first in range(0, len(cut), size):
            yield block(cut[first : first + size], seq, rate=rate, headers=HEADERS)
            seq += 1
        yield json.dumps({"event": "measured_wear", "wear_mm": (number + 1) / 1000})
        if (number + 1) % CUTS_OF_A_TOOL == 0:
            yield json.dumps({"event": "new_tool"})
    yield LAST


def send(broker, topic, payloads, pause=0.0):
    with broker.client() as client:
        for number, payload in enumerate(payloads):
            sent = client.publish(topic, payload, 1)
            time.sleep(pause)
            if number % 100 == 0:
                sent.wait_for_publish(60)
        sent.wait_for_publish(60)


def has_ended(journal):
    return query(journal, "SELECT id FROM events WHERE kind = 'acknowledge'")


def tally(name, journal, count, seconds):
    """`seconds` is each cut's true length, from the first touch of the work to the last."""
    cuts = query(journal, "SELECT measured_mm, json_extract(result, '$.warning') FROM cuts ORDER BY id")
    readings = Counter(round(1000 * wear) for wear, _ in cuts if wear)
    ages = [age for (age,) in query(journal, "SELECT age_s FROM tools WHERE cuts > 0")]
    changes = len(query(journal, "SELECT id FROM tools")) - 1
    print_row(
        name,
        f"{len(cuts)} of {count}",
        f"{sum(readings[number + 1] == 1 for number in range(count))} of {count}",
        f"{changes} of {count // CUTS_OF_A_TOOL}",
        sum("gap" in warning for _, warning in cuts),
        f"{max(abs(age / (CUTS_OF_A_TOOL * seconds) - 1) for age in ages):.1%}",
    )


def main():
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto(Path(name), "allow_anonymous true", "max_queued_messages 0") as broker,
    ):
        folder, random = Path(name), np.random.default_rng(0)

        def subscribed(topic):
            with watching(None, source=f"{broker.url}/{topic}", journal=folder / topic, new_tool=True) as watched:
                watched.noted("connected")
            return ["--no-page", "--journal", str(folder / topic), "--source", f"{broker.url}/{topic}"]

        def to_the_end(topic, words):
            """Gives the seconds that it took, and the most memory."""
            start, sizes = time.monotonic(), []
            with subprocess.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
                while not has_ended(folder / topic):
                    sizes.append(megabytes(process))
                    time.sleep(0.1)
                process.terminate()
            return time.monotonic() - start, max(sizes, default=0)

        print_header("case", "cuts", "readings", "tool changes", "flagged gap", "worst error of a tool's age")
        cuts = passes([0.05] * 48, seconds=10)
        words = subscribed("calm")
        send(broker, "calm", messages(cuts, RATE, 100))
        to_the_end("calm", words)
        tally("undisturbed, with cuts of 10 s", folder / "calm", len(cuts), 10)

        words = subscribed("kills")
        sender = threading.Thread(target=send, args=(broker, "kills", messages(cuts, RATE, 100), 0.004))
        sender.start()
        for _ in range(KILLS):  # while it catches up, or once it has
            with subprocess.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
                next(line for line in process.stderr if b"The journal is" in line)
                time.sleep(random.uniform(0, 1))
                process.kill()
        to_the_end("kills", words)
        tally(f"{KILLS} kills", folder / "kills", len(cuts), 10)

        short = passes([0.05] * 400, seconds=2)
        words = subscribed("short")
        send(broker, "short", messages(short, RATE, 100))
        to_the_end("short", words)
        tally("undisturbed, with cuts of 2 s", folder / "short", len(short), 2)
        for topic, size in (("spool", 60_000), ("journal", 400_000)):
            words = subscribed(topic)
            send(broker, topic, messages(short, RATE, 100))
            ended = subprocess.run([*COMMAND, *words], capture_output=True, text=True, preexec_fn=disk_of(size))
            assert "the disk is full" in ended.stderr, ended.stderr
            to_the_end(topic, words)
            tally(f"a full disk under the {topic}", folder / topic, len(short), 2)

        words, count = subscribed("backlog"), 48
        fast = (fast_pass(0.1, random, 10.5)[:, :3] for _ in range(count))
        send(broker, "backlog", messages(fast, FAST_RATE, FAST_RATE // 100))
        seconds, memory = to_the_end("backlog", words)
        tally("a backlog of 10 min at 3 x 50 kHz", folder / "backlog", count, 10.5)
        print(f"\nThe backlog took {seconds:.0f} s and at most {memory:.0f} MB.")
