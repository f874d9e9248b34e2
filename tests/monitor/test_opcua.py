import asyncio
from pathlib import Path

import numpy as np
import pytest
from asyncua import ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from asyncua.crypto.permission_rules import User, UserRole
from cryptography.x509.oid import ExtendedKeyUsageOID
from hypothesis import given
from hypothesis import strategies as st
from live import RATE, as_csv, passes, query, watching
from opc_server import OpcServer

import cutwise
from cutwise.monitor.sources.node_values import Arrays, Change, Singles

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
        wrong = run(*words, f"opc.tcp://shop:hunter3@{place}", "--node", "Fx=ns=2;s=Fx", code=2).err
        assert ("refused us" in wrong, "hunter3" in wrong) == (True, False)
        assert "BadNodeIdUnknown" in run(*words, f"opc.tcp://shop:hunter2@{place}", "--node", "Fx=ns=2;s=F", code=2).err
        options = {"nodes": server.ids, "reading": cutwise.Reading(rate=100), "security": security}
        with watching(None, source=f"opc.tcp://shop:hunter2@{place}", **options) as watched:
            watched.noted(CONNECTED)
            server.write([(k / 100, {"Fx": float(k + 1)}) for k in range(50)])
            watched.status(lambda status: status["counts"].get("samples", 0) >= 49)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=2, max_size=60), st.floats(-0.3, 0.3))
def test_changes_alone_give_back_every_sample(rows, jitter):
    blocks, samples = [], np.array(rows, float)
    values = Singles(2, 50.0, blocks.append)
    for k, row in enumerate(samples):
        for channel in np.flatnonzero(row != samples[k - 1]) if k else (0, 1):
            values.add(Change(1e9 + (k + jitter * (k % 2)) / 50, channel, row[channel]))
    values.add(Change(1e9 + len(samples) / 50, 0, 9.0))
    values.flush()
    assert np.array_equal(np.concatenate(blocks, axis=1).T, samples)


def test_an_unchanged_array_is_held_only_if_it_is_flat():
    blocks, gaps = [], []
    values = Arrays([True, True, True, False], 10.0, blocks.append, gaps.append)
    for time, channel, value in [
        (0, 3, 5.0),
        (0, 0, [1, 2]),
        (0, 1, [0, 0]),
        (0, 2, [3, 4]),
        (0.2, 0, [5, 6]),
        (3.4, 0, [7, 8]),
    ]:
        values.add(Change(time, channel, np.array(value, float) if channel < 3 else value))
    values.end_round()
    assert np.array_equal(blocks[1], [[5, 6], [0, 0], [np.nan] * 2, [5, 5]], equal_nan=True)
    assert gaps == [30]
