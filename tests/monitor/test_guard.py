"""Who may reach the page's server, and what it takes from them."""

import httpx
import pytest
from live import watching

from cutwise.monitor.web.guard import Guard

TOKEN = "correct horse battery"


def test_other_sites_and_hosts_change_and_read_nothing(tmp_path):
    event = {"event": "new_tool", "tool": "T2"}
    with (
        watching(None, source=tmp_path, page=True, port=0) as watched,
        httpx.Client(base_url=watched.monitor.url, trust_env=False) as web,
    ):
        for headers in (
            {"Host": "shop.example"},
            {"Host": "127.0.0.1.shop.example"},
            {"Origin": "http://shop.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
        ):
            assert web.get("/api/machines", headers=headers).status_code == 403
            assert web.post("/api/events", json=event, headers=headers).status_code == 403
        assert (
            web.post("/api/events", content='{"event": "new_tool"}', headers={"Content-Type": "text/plain"}).status_code
            == 415
        )
        assert web.post("/api/events", json=event | {"tool": "x" * 99_999}).status_code == 413
        for wrong in ([], {}, event | {"machine": "other"}, {"event": "conditions", "conditions": {"time [s]": 3}}):
            assert web.post("/api/events", json=wrong).status_code == 400
        assert web.get("/../monitor.py").status_code == web.get("/docs").status_code == 404
        assert web.get("/api/machines").json()["machines"][0]["tool"] == "tool"
        assert web.post("/api/events", json=event).json() == {"done": "Tool T2 starts at 0 minutes of cutting time."}
        assert web.get("/api/machines").json()["machines"][0]["tool"] == "T2"
        assert web.get("/api/tool").json() == web.get("/api/history?machine=other").json()["entries"] == []


@pytest.mark.parametrize(
    ("host", "authorization", "status"),
    [
        ("192.0.2.7:8765", f"Bearer {TOKEN}", None),
        ("[2001:db8::1]:8765", "Basic OmNvcnJlY3QgaG9yc2UgYmF0dGVyeQ==", None),
        ("192.0.2.7:8765", "", 401),
        ("192.0.2.7:8765", "Basic \xe9", 401),
        ("localhost", f"Bearer {TOKEN}x", 401),
        ("shop.example", f"Bearer {TOKEN}", 403),
        ("[", f"Bearer {TOKEN}", 403),
    ],
)
def test_any_other_address_needs_the_token(host, authorization, status):
    refusal = Guard("0.0.0.0", TOKEN).refusal({"host": host, "authorization": authorization}, is_the_page=True)
    assert (refusal and refusal[0]) == status
