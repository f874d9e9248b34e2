"""An MTConnect agent as the source, and its adapter's log as a file."""

import asyncio
import ssl
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest
from agent import DEVICES, Agent
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from cryptography.x509.oid import ExtendedKeyUsageOID
from hypothesis import given
from hypothesis import strategies as st
from live import query, wait_for, watching
from polars.testing import assert_frame_equal
from production import adapter_lines, flagged, log_of

import cutwise
from cutwise.io import mtconnect

LINES = adapter_lines(log_of(6, 2, gains={(5, "2"): 0}))


def from_file(lines):
    Path("day.txt").write_text("\n".join(lines) + "\n")
    Path("Devices.xml").write_text(DEVICES)
    return cutwise.Monitor(source="day.txt", devices="Devices.xml", speed=0, new_tool=True).run().cuts


def watched(agent, *steps, device="mill", **options):
    """Run a monitor on one journal. After each step, wait until it has read all that the agent has."""
    with watching(None, source=f"{agent.url}/{device}", journal="j", new_tool=True, **options) as running:
        running.noted("is connected")
        for step in steps:
            step() if callable(step) else agent.feed(step)
            wait_for(agent.is_read)
    agent.asked = 0
    return running.record


def gaps():
    return [cause for (cause,) in query("j", "SELECT details ->> 'cause' FROM events WHERE kind = 'gap'")]


def test_an_agent_gives_the_cuts_of_its_adapters_log():
    expected = from_file(LINES)
    assert expected["tool", "operation", "part"].rows() == [(k, 10 * k, n) for n in range(1, 7) for k in (1, 2, 3)]
    assert flagged(expected) == [(5, 2, "change", "missing_tool")]
    with Agent() as agent:
        assert_frame_equal(watched(agent, LINES[:333], LINES[333:]).cuts, expected)


def test_a_restart_goes_on_from_the_journal_with_nothing_counted_twice():
    stops = [0, 40, *(len(LINES) * k // 5 for k in range(1, 6))]
    with Agent() as agent:
        watched(agent, [])
        for first, stop in pairwise(stops):
            agent.feed(LINES[first : (first + stop) // 2])  # while the monitor is stopped
            record = watched(agent, LINES[(first + stop) // 2 : stop])
    assert_frame_equal(record.cuts, from_file(LINES), abs_tol=0.11)
    assert gaps() == []


def test_tls_with_a_certificate_that_must_be_trusted():
    key, certificate, uses = Path("key.pem"), Path("agent.der"), [ExtendedKeyUsageOID.SERVER_AUTH]
    asyncio.run(setup_self_signed_certificate(key, certificate, "urn:agent", "localhost", uses, {}))
    Path("agent.pem").write_text(ssl.DER_cert_to_PEM_cert(certificate.read_bytes()))
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("agent.pem", key)
    with Agent(is_recent=True, tls=tls) as agent:
        with watching(None, source=agent.url) as running:
            running.noted("certificate verify failed")
        record = watched(agent, LINES, device="U-1", ca_file=Path("agent.pem"))
    assert_frame_equal(record.cuts, from_file(LINES))


def test_the_agents_own_clock_and_trimmed_time_stamps_change_nothing():
    lines = [line.replace(".000Z", "Z").replace(".500Z", ".5Z") for line in LINES]
    lines[500:500] = ["2030-01-01T00:00:00Z|changed|T7"]
    with Agent() as agent:
        assert_frame_equal(watched(agent, lines).cuts, from_file(LINES))


def test_the_context_comes_from_the_path_of_the_tool():
    second = DEVICES[DEVICES.index("<Path") : DEVICES.index("</Path>") + 7].replace('name="', 'name="b_')
    devices = DEVICES.replace("</Path>", "</Path>" + second.replace('id="p', 'id="q').replace("LINE", "LINE_NUMBER"))
    items = mtconnect.data_items(mtconnect.find_device(mtconnect.parse_xml(devices.encode(), ""), None, ""))
    for given_roles, prefix in (({}, ""), ({"tool": "b_asset"}, "b_")):
        context = mtconnect.columns_of(items, given_roles, (), "").roles.context
        assert set(context.values()) == {prefix + name for name in ("asset", "n", "made", "doing")}


@pytest.mark.parametrize("way", ["overrun", "overrun in 2.6", "overrun in silence", "restarted", "no values", "text"])
def test_what_is_lost_is_a_flagged_gap(way):
    cause = "no values" if way == "text" else way.partition(" in ")[0]
    first = next(k for k, line in enumerate(LINES) if line.endswith("|made|4")) + 18  # in tool 1's cut
    parts = [LINES[k : min(k + 100, first)] for k in range(0, first, 100)]
    stamp, latest = LINES[first].split("|")[0], {line.split("|")[1]: line for line in LINES[:first]}
    values = [f"{stamp}|{line.partition('|')[2]}" for line in latest.values()]
    with Agent(size=400, is_recent="2.6" in way) as agent:
        agent.skips = "silence" in way
        lose = {
            "overrun": [f"{stamp}|Xload|{k}" for k in range(500)],
            "restarted": agent.restart,
            "no values": [f"{stamp}|Sload|error"]
            if way == "text"
            else [f"{stamp}|{key}|UNAVAILABLE" for key in latest],
        }[cause]
        record = watched(agent, *parts, lose, values, *(LINES[k : k + 100] for k in range(first, len(LINES), 100)))
    assert cause in gaps()[0]
    assert record.cuts.height == 18
    assert [row[:2] for row in record.cuts["part", "tool", "warning"].rows() if "gap" in row[2]] == [(4, 1)]
    assert [alarm["kind"] for alarm in record.alarms] == ["missing_tool"]


def test_an_overload_is_raised_once_while_the_use_is_under_way():
    log = log_of(5, 2)
    since = pl.col("time [s]") - log.filter(part=5)["time [s]"][0] - 6.2  # s in tool 1's cut
    log = log.with_columns(pl.when(since.is_between(3, 4)).then(95).otherwise("load [%]").alias("load [%]"))
    lines, stop = adapter_lines(log), len(adapter_lines(log.filter(since < 8)))
    with Agent() as agent:
        watched(agent, *(lines[k : min(k + 40, stop)] for k in range(0, stop, 40)))
        assert (query("j", "SELECT kind FROM alarms"), len(query("j", "SELECT id FROM cuts"))) == ([("overload",)], 12)
        record = watched(agent, lines[stop:])
    assert (flagged(record.cuts), len(record.alarms)) == ([(5, 1, "inspect", "overload")], 1)


def test_an_unknown_device_is_refused_with_the_names_of_the_others():
    with Agent() as agent, pytest.raises(cutwise.CutwiseError, match=r"no device 'lathe'.*mill"):
        cutwise.Monitor(source=f"{agent.url}/lathe", page=False).run()


def test_entities_are_refused():
    with pytest.raises(cutwise.CutwiseError, match="DOCTYPE"):
        mtconnect.parse_xml(b'<!DOCTYPE a [<!ENTITY b "text">]><a>&b;</a>', "reply")


@given(st.integers(0, len(DEVICES)), st.binary(max_size=4))
def test_a_damaged_document_is_read_or_refused(place, noise):
    try:
        document = mtconnect.parse_xml(DEVICES.encode()[:place] + noise + DEVICES.encode()[place + 1 :], "reply")
        columns = mtconnect.columns_of(mtconnect.data_items(mtconnect.find_device(document, None, "")), {}, (), "")
    except cutwise.CutwiseError:
        return
    assert columns.roles.headers


def test_the_reference_agents_replies(data):
    replies = {
        path.stem: mtconnect.parse_xml(path.read_bytes(), "") for path in (data / "control/agent_replies").iterdir()
    }
    roles = mtconnect.roles_by_type(mtconnect.data_items(mtconnect.find_device(replies["probe"], "mazak01", "")))
    assert (roles.loads, roles.speeds) == (["Sload [%]", "S2load [%]"], ["Srpm", "S2rpm"])
    assert (roles.context["tool"], roles.context["feed_override"]) == ("Tool_number", "Fovr")
    assert sorted(own[0] for own in mtconnect.observations(replies["sample_2"])) == list(range(8600, 8700))


def test_the_mazaks_day_by_file_and_by_agent(data):
    day, probe = data / "control/mazak01_day.txt", data / "control/agent_replies/probe.xml"
    result = cutwise.Monitor(source=day, devices=data / "control/Devices.xml", device="Mazak01", speed=0).run()
    seconds = dict(result.tools["tool", "cutting [s]"].rows())
    assert [seconds[tool] for tool in (16, 1, 19)] == pytest.approx(
        [2572, 2365, 1208], rel=0.1
    )  # the control's counter
    assert result.alarms == []
    with Agent(probe.read_text()) as agent, watching(None, source=agent.url) as running:
        running.noted("is connected")
        agent.feed(day.read_text().splitlines())
        wait_for(agent.is_read)
        running.cuts(result.cuts.height)
    assert dict(running.record.tools["tool", "cutting [s]"].rows()) == pytest.approx(seconds, rel=0.02)
