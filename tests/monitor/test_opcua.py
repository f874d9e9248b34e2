import asyncio
import json
import time
from pathlib import Path

import numpy as np
import pytest
from asyncua import ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.monitored_item_service import MonitoredItemService
from asyncua.server.subscription_service import SubscriptionService
from cryptography.x509.oid import ExtendedKeyUsageOID
from hypothesis import given
from hypothesis import strategies as st
from live import RATE, as_csv, passes, query, wait_for, watching
from opc_server import OpcServer

import cutwise
from cutwise.io.recordings import RecordingInfo
from cutwise.monitor.feed import Feed
from cutwise.monitor.sources.opcua_samples import ArraySampler, NodeStream, Notification, ScalarSampler
from cutwise.signals.features import Windowing

NAMES, CONNECTED = ("Fx", "Fy", "Fz"), "The source is connected"


def rounds(samples, start=0, size=500):
    return [
        ((start + first) / RATE, dict(zip(NAMES, samples[first : first + size].T.tolist(), strict=True)))
        for first in range(0, len(samples), size)
    ]


def test_arrays_events_and_a_server_restart(model):
    cuts = passes([0.04, 0.06, 0.08, 0.1])
    Path("whole.csv").write_text(as_csv(np.concatenate(cuts[:2])))
    expected = cutwise.Monitor(model, source="whole.csv", speed=0, new_tool=True).run().cuts.drop("tool").to_dicts()
    server = OpcServer({name: [9.0, 8.0] for name in NAMES} | {"tool": 12, "new_tool": 41, "end_of_cut": False})
    nodes = {name: server.ids[name] for name in NAMES}
    events = {name: node for name, node in server.ids.items() if name not in NAMES}
    with watching(
        model, source=server.url, nodes=nodes, event_nodes=events, reading=cutwise.Reading(rate=RATE)
    ) as watched:
        watched.noted("cannot be reached")
        with server:
            watched.noted(CONNECTED)
            status = watched.status(lambda status: status["tool"] == "12")
            assert "age_unknown" in status["causes"]  # a counter's old value is no new tool
            server.write([(-0.1, {"new_tool": 42}), *rounds(np.concatenate(cuts[:2])), (11, {"end_of_cut": True})])
            found = watched.cuts(2)
            assert [{key: cut[key] for key in expected[0]} for cut in found] == expected
        assert watched.status(lambda status: "silent" in status["causes"])["action"] == "unknown"
        with server:
            watched.noted(CONNECTED, 2)
            later = rounds(np.concatenate(cuts[2:]), 30_000)
            later[32][1]["Fy"] = None
            server.write([*later, (30, {"end_of_cut": True})])
            found = watched.cuts(4)
    assert [(cut["cut"], "gap" in cut["warning"]) for cut in found] == [(1, False), (2, False), (3, True), (4, True)]
    assert found[3]["wear_predicted [mm]"] == pytest.approx(0.1, abs=0.03)  # the bad block was no zero


def test_single_values_are_held_and_none_is_lost():
    rate, random = 100, np.random.default_rng(0)
    load = np.concatenate([np.zeros(200), np.round(30 + random.normal(0, 0.6, 400)), np.zeros(1)])

    async def with_unit(_, nodes):
        await nodes["load"].add_property(0, "EngineeringUnits", ua.EUInformation(DisplayName=ua.LocalizedText("Nm")))

    with OpcServer({"load": 1.0}, with_unit) as server:
        options = {"nodes": server.ids, "reading": cutwise.Reading(rate=rate), "new_tool": True, "journal": "j"}
        with watching(None, source=server.url, **options) as watched:
            watched.noted(CONNECTED)
            server.write([(k / rate, {"load": value}) for k, value in enumerate(load.tolist())])
            watched.cuts(1)  # though nothing is sent in the air after it
    (cut,) = cutwise.export_study("j").to_dicts()
    assert cut["load.mean [Nm]"] == pytest.approx(30, abs=0.2)
    assert cut["load.variance"] == pytest.approx(load[200:600].var(), rel=0.25)
    assert cut["cutting [s]"] == pytest.approx(4, abs=0.1)
    assert query("j", "SELECT count(*) FROM events WHERE kind = 'gap'") == [(0,)]


def test_passwords_encryption_and_wrong_nodes(run, tmp_path):
    class Users:
        def get_user(self, _, username=None, password=None, certificate=None):
            return User(role=UserRole.User) if (username, password) == ("shop", "hunter2") else None

    for name, uri, use in (
        ("server", "urn:freeopcua:python:server", "SERVER_AUTH"),
        ("own", "urn:cutwise:monitor", "CLIENT_AUTH"),
    ):
        files = tmp_path / f"{name}.pem", tmp_path / f"{name}.der"
        asyncio.run(setup_self_signed_certificate(*files, uri, "localhost", [getattr(ExtendedKeyUsageOID, use)], {}))

    async def secure(server, _):
        await server.load_certificate("server.der")
        await server.load_private_key("server.pem")
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])

    with OpcServer({"Fx": 0.0}, secure, user_manager=Users()) as server:
        security, place = (
            "Basic256Sha256,SignAndEncrypt,own.der,own.pem,server.der",
            server.url.removeprefix("opc.tcp://"),
        )
        words = ["wear", "monitor", "--no-page", "--rate", 100, "--security", security, "--source"]
        node = ["--node", "Fx=ns=2;s=Fx"]
        wrong = run(*words, f"opc.tcp://shop:hunter3@{place}", *node, code=2).err
        assert ("refused the connection" in wrong, "hunter3" in wrong) == (True, False)
        assert "BadNodeIdUnknown" in run(*words, f"opc.tcp://shop:hunter2@{place}", "--node", "Fx=ns=2;s=F", code=2).err
        options = {"nodes": server.ids, "reading": cutwise.Reading(rate=100), "security": security}
        with watching(None, source=f"opc.tcp://shop:hunter2@{place}", **options) as watched:
            watched.noted(CONNECTED)
            server.write([(k / 100, {"Fx": float(k + 1)}) for k in range(50)])
            watched.status(lambda status: status["counts"].get("samples", 0) >= 49)

    options["security"] = security.removesuffix(",server.der")  # asyncua then connects to ask for that certificate
    with watching(None, source=f"opc.tcp://shop:hunter2@{place}", **options) as watched:
        watched.noted("Trying again")
        with server:
            watched.noted(CONNECTED)
    assert (
        "does not exist"
        in run(*words[:6], "Basic256Sha256,Sign,no.der,own.pem", "--source", server.url, *node, code=2).err
    )


def on(server, *, channels=("Fx",), rate=100, **options):
    nodes = {name: server.ids[name] for name in channels}
    events = {name: node for name, node in server.ids.items() if name not in channels}
    reading = cutwise.Reading(rate=rate)
    return {"source": server.url, "nodes": nodes, "event_nodes": events, "reading": reading, "journal": "j"} | options


def test_a_counter_is_a_tool_change_only_if_it_has_moved():
    server = OpcServer({"Fx": 0.0, "new_tool": 7, "ap": 3.0, "marker": 0})

    def changes(watched, marker):
        server.write([(marker, {"marker": marker})])
        status = watched.status(lambda status: status["conditions"].get("marker") == marker)
        assert status["conditions"]["ap"] == 3
        return len(query("j", "SELECT id FROM tools")) - 1

    with watching(None, **on(server)) as watched:
        with server:
            watched.noted(CONNECTED)
            server.write([(0, {"new_tool": None, "ap": None}), (0.1, {"new_tool": 7})])
            assert changes(watched, 1) == 0
            server.write([(1.1, {"new_tool": None}), (1.2, {"new_tool": 8})])
            assert changes(watched, 2) == 1
        for connection, (count, expected) in enumerate([(9, 2), (1, 2)], start=2):  # it moved; it was reset
            server.values["new_tool"] = count
            with server:
                watched.noted(CONNECTED, connection)
                assert changes(watched, connection + 1) == expected
    for marker, count, expected in ((5, 1, 2), (6, 2, 3)):  # while the monitor was stopped
        server.values["new_tool"] = count
        with server, watching(None, **on(server)) as watched:
            watched.noted(CONNECTED)
            assert changes(watched, marker) == expected


@pytest.mark.parametrize(("sampling", "queue"), [(100.0, 10_000), (0.0, 1)])
def test_the_rate_that_the_server_grants_is_obeyed(model, monkeypatch, sampling, queue):
    create, subscribe = MonitoredItemService.create_monitored_items, SubscriptionService.create_subscription

    async def grudging(*given):
        results = await create(*given)
        for result in results:
            result.RevisedSamplingInterval, result.RevisedQueueSize = sampling, queue
        return results

    async def slow(self, wanted, *others, **options):
        wanted.RequestedPublishingInterval = 100.0
        return await subscribe(self, wanted, *others, **options)

    monkeypatch.setattr(MonitoredItemService, "create_monitored_items", grudging)
    monkeypatch.setattr(SubscriptionService, "create_subscription", slow)
    with OpcServer(dict.fromkeys(NAMES, 0.0) | {"end_of_cut": 0}) as server:
        options = on(server, channels=NAMES, rate=RATE, new_tool=True, page=False)
        with pytest.raises(cutwise.CutwiseError, match="every 100 ms, which is 10 Hz, and the model needs 2000 Hz"):
            cutwise.Monitor(model, **options).run()
        with watching(None, **options) as watched:
            watched.noted(CONNECTED)
            rows = [(k / 10, dict.fromkeys(NAMES, 300 + 50 * np.sin(k))) for k in range(30)]
            server.write([*rows, (3, {"end_of_cut": 1})])
            watched.cuts(1)
    (cut,) = cutwise.export_study("j").to_dicts()
    assert (cut["sampling [Hz]"], cut["cutting [s]"]) == (10, pytest.approx(3, abs=0.3))


def test_a_node_that_updates_far_below_the_rate_is_refused():
    with (
        OpcServer({"Fx": 0.0}) as server,
        pytest.raises(cutwise.CutwiseError, match=r"every 100 ms.*--rate 10,"),
        watching(None, **on(server, rate=RATE)) as watched,
    ):
        watched.noted(CONNECTED)
        server.write([(k / 10, {"Fx": 300 + 50 * np.sin(k)}) for k in range(30)])
        wait_for(watched.future.done)


def test_a_steady_value_is_cutting_for_as_long_as_it_lasts():
    with OpcServer({"load": 0}) as server, watching(None, **on(server, channels=["load"], new_tool=True)) as watched:
        watched.noted(CONNECTED)
        time.sleep(2.5)
        server.play([(0, {"load": 31}), (7, {"load": 31})])
        assert (status := watched.status())["causes"].keys() == {"no_cut"}, status
        server.play([(7, {"load": 0})])
        (cut,) = watched.cuts(1)
    assert (cut["action"], cut["warning"], watched.record.alarms) == ("continue", "learning", [])
    assert json.loads(query("j", "SELECT features FROM cuts")[0][0])["cutting [s]"] == pytest.approx(7, abs=0.3)
    assert "load.held" not in cutwise.export_study("j").columns


@pytest.mark.parametrize("rate", [10, 100])
@pytest.mark.parametrize("idle", [None, 0, 4])
@pytest.mark.parametrize(("unit", "shake"), [("%", 0), ("%", 1), ("%", 3), ("Nm", 1)])
def test_a_held_load_that_stays_the_same_is_still_one_cut(rate, idle, unit, shake):
    moving = 31.0 + np.random.default_rng(0).integers(-shake, shake + 1, 4 * rate)
    air = [] if idle is None else np.full(6 * rate, float(idle))
    load = np.concatenate([air, moving, np.full(700 * rate, 31.0), moving, air])
    signals, cuts = RecordingInfo(channels=["load"], units=[unit], rate=rate, held=("load",)), []
    feed = Feed(Windowing(), 1.6, cuts.append, pytest.fail, pytest.fail)
    for first in range(0, len(load), rate):
        feed.push(signals, load[None, first : first + rate].copy())
        assert feed.scope.dead() == []
    feed.close(is_cut=idle is None)
    seconds = [found.end - found.start for cut in cuts for found in cut.passes]
    assert (len(seconds), sum(seconds)) == (2, pytest.approx(708, abs=1.5))  # ten minutes, and the rest


@pytest.mark.parametrize("air", [0, 200])
def test_a_force_that_stops_changing_is_still_cutting(air):
    noise = np.random.default_rng(0).normal(0, 1, (4, 400))
    force = np.concatenate(
        [noise[0, :air], 300 + 20 * noise[1], np.full(1500, 310), 300 + 20 * noise[2], noise[3, :air]]
    )
    cuts = []
    feed = Feed(Windowing(), 1.6, cuts.append, pytest.fail, pytest.fail)
    feed.push(RecordingInfo(channels=["Fx"], units=["N"], rate=100.0), force[None])
    feed.close(is_cut=True)
    assert [found.end - found.start for cut in cuts for found in cut.passes] == [pytest.approx(23, abs=0.3)]


@given(st.sampled_from([0, 0.3, -0.3, 10, -10, -7200]), st.sampled_from([0, 0.002]), st.sampled_from([0, 3600, -3600]))
def test_nodes_with_different_clocks_keep_their_samples(skew, drift, step):
    """Two channels and an event node, for a minute. Halfway, the second channel's clock is set."""
    blocks, events, rate = [], [], 100.0
    values = ScalarSampler(2, rate, blocks.append)
    stream = NodeStream(values, 2, 0.02, 0.0, None, lambda *_: events.append(sum(block.shape[1] for block in blocks)))
    stream.add([Notification(node, 0.0, 0, True, False) for node in (0, 1)], 0.0)
    for first in range(0, 6000, 2):
        now, batch = (first + 2) / rate, []
        for node, k in ((node, k) for node in (0, 1) for k in (first, first + 1)):
            stamp = 1e9 + k / rate + node * (skew + drift * k / rate + step * (k >= 3000))
            batch.append(Notification(node, stamp, k, False, False))
        stream.add(batch + [Notification(2, 1e9 + now - 5 * skew, 1, False, False)] * (first == 4000), now)
        stream.release(now)
    samples = np.concatenate(blocks, axis=1)
    assert samples.shape[1] == pytest.approx(6000, abs=30)
    assert np.abs(samples[0] - samples[1]).max() <= 12
    assert min(len(np.unique(channel)) for channel in samples) > 5800
    assert events == [pytest.approx(4000, abs=30)]


def test_arrays_that_the_server_misses_are_gaps():
    gaps = []
    values = ArraySampler([True], 1000.0, 0.1, lambda _: None, gaps.append)
    for k in range(3):
        values.add(0.1 * k, 0, np.arange(20.0))
    assert gaps == [80, 80]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=2, max_size=60), st.floats(-0.3, 0.3))
def test_changes_alone_give_back_every_sample(rows, jitter):
    blocks, samples = [], np.array(rows, float)
    values = ScalarSampler(2, 50.0, blocks.append)
    for k, row in enumerate(samples):
        for channel in np.flatnonzero(row != samples[k - 1]) if k else (0, 1):
            values.add((k + jitter * (k % 2)) / 50, channel, row[channel])
    values.add(len(samples) / 50, 0, 9.0)
    values.flush()
    assert np.array_equal(np.concatenate(blocks, axis=1).T, samples)


def test_an_unchanged_array_is_held_only_if_it_is_flat():
    blocks, gaps = [], []
    values = ArraySampler([True, True, True, False], 10.0, 0.0, blocks.append, gaps.append)
    for seconds, channel, value in [
        (0, 3, 5.0),
        (0, 0, [1, 2]),
        (0, 1, [0, 0]),
        (0, 2, [3, 4]),
        (0.2, 0, [5, 6]),
        (3.4, 0, [7, 8]),
    ]:
        values.add(seconds, channel, np.array(value, float) if channel < 3 else value)
    values.end_round(3.4)
    assert np.array_equal(blocks[1], [[5, 6], [0, 0], [np.nan] * 2, [5, 5]], equal_nan=True)
    assert gaps == [30]


def test_nodes_with_roles_are_a_controls_log():
    with (
        OpcServer({"load": 5, "T": 1}) as server,
        watching(None, **on(server, channels=["load", "T"], roles={"tool": "T"}, new_tool=True)) as watched,
    ):
        watched.noted(CONNECTED)
        steps = [(1, 30, 1), (3, 5, 1), (4, 5, 2), (5, 20, 2), (6.5, 5, 2), (7.5, 5, 1)]
        server.play([(time, {"load": load, "T": tool}) for time, load, tool in steps])
        cuts = watched.cuts(2)
    assert [(cut["tool"], cut["cutting [s]"]) for cut in cuts] == [
        ("1", pytest.approx(2, abs=0.3)),
        ("2", pytest.approx(1.5, abs=0.3)),
    ]
