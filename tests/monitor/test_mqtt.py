import json
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from live import COMMAND, HEADERS, RATE, Mosquitto, Sender, as_csv, block, broken, passes, query, watching

import cutwise
from cutwise.monitor.address import parse_address
from cutwise.monitor.sources.mqtt import decode

CONNECTED = "The source is connected"


def undisturbed(model, cuts):
    Path("whole.csv").write_text(as_csv(np.concatenate(cuts)))
    return cutwise.Monitor(model, source="whole.csv", speed=0, new_tool=True).run().cuts.to_dicts()


def rows(watched, machine="machine"):
    return [
        {k: v for k, v in cut.items() if k != "machine"} for cut in watched.told["cut"] if cut["machine"] == machine
    ]


def test_machines_are_kept_apart_and_bad_messages_stop_none(broker, model):
    cuts = {name: passes([0.04, 0.08, 0.12], seed=seed) for seed, name in enumerate(("mill 1", "mill 2"))}
    bad = [
        b"",
        b"\xff\xfe",
        b"[]",
        b"{" * 99_999,
        b'{"event": "explode"}',
        block(np.ones((5, 3)), 0)[:-1],
        b"0" * 2**23 + b"0",
    ]
    bad += [block(np.ones((5, 3)), 9, rate=1000), block(np.ones((5, 1)), 9, headers=["Fx [N]"])]
    with broker.client() as client:
        senders = {name: Sender(client, f"shop/{name}/signals") for name in cuts}
        senders["mill 1"].raw(json.dumps({"event": "new_tool", "tool": "stale"}), retain=True)
        with watching(model, source=f"{broker.url}/shop/+/signals", silence=0.5) as watched:
            watched.noted(CONNECTED)
            for sender in senders.values():
                sender.event("new_tool")
            for number in range(3):
                for name, sender in senders.items():
                    sender.samples(cuts[name][number], twice=(3, 20))
                for payload in bad[number::3]:
                    senders["mill 2"].raw(payload)
            watched.cuts(6)
            counts = watched.status(lambda status: status["cuts"] == 3, "mill 2")["counts"]
    for name in cuts:
        assert rows(watched, name) == undisturbed(model, cuts[name])
    assert (counts["dropped"], counts["duplicates"], counts.get("gaps")) == (len(bad), 6, None)
    assert watched.record.cuts["machine"].sort().to_list() == ["mill 1"] * 3 + ["mill 2"] * 3


@pytest.mark.parametrize(("lost", "flags"), [(range(25, 27), [0, 1, 0]), (range(10, 50), [0, 1])])
def test_lost_blocks_are_flagged(broker, model, lost, flags):
    cuts = passes([0.04, 0.06, 0.08])
    with broker.client() as client, watching(model, source=f"{broker.url}/m", new_tool=True, silence=0.5) as watched:
        watched.noted(CONNECTED)
        sender = Sender(client, "m")
        for number, cut in enumerate(cuts):
            sender.samples(cut, lost=lost if number == 1 else ())
        found = watched.cuts(len(flags))
    flagged = ["gap" in cut["warning"] for cut in found]
    assert flagged[-len(flags) + 1 :] == flags[1:]
    assert query(next(Path().glob("monitor-*.sqlite")), "SELECT count(*) FROM events WHERE kind = 'gap'") == [(1,)]


def test_silence_and_a_dead_channel_take_continue_off_the_screen(broker, model):
    cuts = passes([0.04, 0.06], seconds=5)
    cuts[1][:, 1] = 0.0
    with broker.client() as client, watching(model, source=f"{broker.url}/m", new_tool=True, silence=1.0) as watched:
        assert watched.status()["action"] == "unknown"
        watched.noted(CONNECTED)
        sender = Sender(client, "m")
        sender.samples(np.concatenate([cuts[0], cuts[0][:2400], cuts[0][:2400]]))
        watched.status(lambda status: status["action"] == "continue")
        assert list(watched.status(lambda status: status["action"] == "unknown")["causes"]) == ["silent"]
        sender.samples(cuts[1][:8000])
        status = watched.status(lambda status: "dead_channel" in status["causes"])
        assert (status["action"], status["causes"]["dead_channel"]) == ("unknown", "Channel Fy is dead.")


def test_a_backlog_shows(broker, model):
    with broker.client() as client, watching(model, source=f"{broker.url}/m", new_tool=True, silence=60) as watched:
        watched.noted(CONNECTED)
        sender, (cut,) = Sender(client, "m"), passes([0.04])
        sender.samples(np.concatenate([cut, cut[:2400], cut[:2400]]))
        watched.status(lambda status: status["action"] == "continue")
        watched.monitor._shop.connections[0].submit(lambda _: time.sleep(2.6))
        sender.samples(cut[:400])
        assert "backlog" in watched.status(lambda status: status["action"] == "unknown")["causes"]
        watched.status(lambda status: status["action"] == "continue" and status["alarms"])
    assert [alarm["kind"] for alarm in watched.record.alarms] == ["backlog"]


def test_an_alarm_comes_within_the_cut_and_stays_until_acknowledged(broker, model):
    cuts = passes([0.04] * 6, change=lambda number, forces: broken(forces) if number == 0 else forces)
    source = f"{broker.url}/m"
    with broker.client("out/+/alarm") as client:
        sender = Sender(client, "m")
        with watching(model, source=source, new_tool=True, publish=f"{broker.url}/out", silence=60) as watched:
            watched.noted(CONNECTED)
            sender.samples(cuts[0][:6200])
            topic, alarm, _ = client.messages.get(timeout=30)
            assert (topic, alarm["kind"], watched.told["cut"]) == ("out/machine/alarm", "breakage", [])
            sender.samples(np.concatenate([cuts[0][6200:], *cuts[1:5]]))
            sender.event("end_of_cut")
            watched.cuts(5)
        with watching(model, source=source, silence=60) as watched:
            sender.samples(cuts[5])
            sender.event("end_of_cut")
            status = watched.status(lambda status: status["cuts"] == 6)
            assert "breakage" in [alarm["kind"] for alarm in status["alarms"]]
            assert status["action"] == "inspect"
            watched.send({"event": "acknowledge"})
            assert watched.status()["alarms"] == []


def test_a_broker_restart_and_events_while_the_monitor_is_away(broker, model):
    cuts, source = passes([0.04, 0.06, 0.08]), f"{broker.url}/m"
    with watching(model, source=source, new_tool=True, silence=60) as watched:
        watched.noted(CONNECTED)
        with broker.client() as client:
            sender = Sender(client, "m")
            sender.samples(np.concatenate(cuts[:2])[:16_000])
        watched.status(lambda status: status["counts"].get("samples") == 16_000)
        broker.restart()
        assert "broker" in watched.status(lambda status: status["causes"].get("silent"))["causes"]["silent"]
        watched.noted(CONNECTED, 2)
        with broker.client() as sender.client:
            sender.samples(np.concatenate(cuts)[16_000:])
            sender.event("end_of_cut")
        watched.cuts(3)
    assert rows(watched) == undisturbed(model, cuts)

    with broker.client() as sender.client:
        sender.event("new_tool", tool="T2")
        sender.samples(cuts[0])
        sender.event("end_of_cut")
    with watching(model, source=source) as watched:
        (cut,) = watched.cuts(1)
    assert (cut["tool"], cut["cut"], cut["warning"]) == ("T2", 1, "simulated_model")


def test_a_kill_sends_the_will_and_the_cut_under_way_goes_on(broker, demo, model):
    cuts = passes([0.04, 0.06, 0.08])
    words = [demo / "wear.cutwise", "--source", f"{broker.url}/m", "--new-tool", "--no-page", "--publish", broker.url]
    with broker.client("cutwise/#") as client:

        def next_on(wanted):
            while (message := client.messages.get(timeout=60))[0] != wanted:
                pass
            return message[1]

        sender = Sender(client, "m")
        with subprocess.Popen(
            [*COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            assert next_on("cutwise/status") == {"online": True}
            next(line for line in process.stderr if CONNECTED in line)
            sender.samples(np.concatenate(cuts)[:16_000])
            assert next_on("cutwise/machine/cut")["action"] == "continue"
            while next_on("cutwise/machine/state")["counts"]["samples"] < 16_000:
                pass
            process.kill()
        assert next_on("cutwise/status") == {"online": False, "action": "unknown"}
        sender.samples(np.concatenate(cuts)[16_000:])
        sender.event("end_of_cut")
    with watching(model, source=f"{broker.url}/m", new_tool=True) as watched:
        watched.cuts(2)
    assert watched.record.cuts.to_dicts() == undisturbed(model, cuts)


@pytest.mark.usefixtures("has_mosquitto")
@pytest.mark.filterwarnings("ignore:unclosed <ssl.SSLSocket")  # paho's, after a failed handshake
def test_passwords_and_tls(run, tmp_path, monkeypatch):
    secret = "p@ss/w#rd:1"
    subprocess.run(["mosquitto_passwd", "-c", "-b", "users", "shop", secret], check=True)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=broker"
    subprocess.run([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    lines = f"password_file {tmp_path}/users", f"certfile {tmp_path}/ca.pem", f"keyfile {tmp_path}/key.pem"
    with Mosquitto(tmp_path, *lines) as broker:
        place, words = f"127.0.0.1:{broker.port}/m", ["wear", "monitor", "--no-page", "--journal", "j", "--source"]
        untrusted = run(*words, f"mqtts://shop:{secret}@{place}", code=2).err
        wrong = run(*words, f"mqtts://shop:x{secret}@{place}", "--ca-file", "ca.pem", code=2).err
        assert ("not trusted" in untrusted, "refused the connection" in wrong, secret in untrusted + wrong) == (
            True,
            True,
            False,
        )

        def sign_in(client):
            client.username_pw_set("shop", secret)
            client.tls_set("ca.pem")

        monkeypatch.setenv("CUTWISE_SOURCE_PASSWORD", secret)
        options = {"source": f"mqtts://shop@{place}", "publish": f"mqtts://shop:{secret}@{place}/out", "journal": "j"}
        with broker.client(prepare=sign_in) as client, watching(None, ca_file=Path("ca.pem"), **options) as watched:
            watched.noted(CONNECTED)
            Sender(client, "m").event("new_tool", tool="T7")
            watched.status(lambda status: status["tool"] == "T7")
    assert secret not in str(watched.told) + repr(watched.monitor)
    assert secret.encode() not in (tmp_path / "j").read_bytes()


def test_the_manuals_sender(broker, model, recordings, tmp_path):
    code = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/live.md").read_text(), re.DOTALL)[1]
    with watching(model, source=f"{broker.url}/shop/+/signals", new_tool=True) as watched:
        watched.noted(CONNECTED)
        for file in recordings[:2]:
            (tmp_path / "cut.csv").write_bytes(file.read_bytes())
            exec(code.replace("1883", str(broker.port)).replace("localhost", "127.0.0.1"), {})
        cuts = watched.cuts(2)
    for cut, expected in zip(cuts, model.predict(recordings[:2], new_tool=True).to_dicts(), strict=True):
        assert cut == pytest.approx({"machine": "mill3", **expected}, abs=1e-4)


@given(arrays(np.float32, st.tuples(st.integers(1, 20), st.just(3))), st.integers(0, 2**62), st.sampled_from([None, 2]))
def test_both_forms_of_a_block_give_the_samples(samples, seq, indent):
    columns = [[value if np.isfinite(value) else None for value in column] for column in samples.T.tolist()]
    text = json.dumps({"seq": seq, "rate": RATE, "samples": dict(zip(HEADERS, columns, strict=True))}, indent=indent)
    for payload in (block(samples, seq), text.encode()):
        found, is_finite = decode(payload), np.isfinite(samples.T)
        assert (found.seq, found.rate, list(found.headers)) == (seq, RATE, HEADERS)
        assert np.array_equal(np.isfinite(found.values), is_finite)
        assert np.array_equal(found.values[is_finite], samples.T[is_finite])


@given(st.binary(max_size=9), st.integers(0, 90))
def test_a_damaged_block_is_read_or_refused(noise, place):
    payload = block(np.ones((2, 3)), 5)
    try:
        assert decode(payload[:place] + noise + payload[place + 1 :]).values.shape[0] <= 3
    except cutwise.CutwiseError as refusal:
        assert len(str(refusal)) < 400


@given(st.text(min_size=1).filter(lambda text: "%" not in text))
def test_any_password_stays_out_of_sight(password):
    address = parse_address(f"mqtt://me:{password}@plc-7:1884/a/+", "source", {"mqtt": 1883})
    assert (address.password, str(address)) == (password, "mqtt://plc-7:1884/a/+")
