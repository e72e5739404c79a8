"""The JSON API and its guards, over HTTP."""

import contextlib
import http.client
import json

import httpx
import psutil
import pytest

from playcall.host import explain, open_run, open_store, prepare
from playcall.web.window import Window
from tests.authoring.release import StandIns, agent, marked
from tests.authoring.test_pages import playbook
from tests.support.processes import wait_until


@pytest.fixture
def waiting(cli):
    states = {"a": {"run": "true", "next": "ask"}, "ask": {"ask": "Well?", "next": "done"}}
    return cli("run", cli.playbook("p", states), "--json").json["sessionId"]


def test_only_the_holder_of_the_token_on_its_own_pages_is_served(server, waiting):
    (listening,) = psutil.Process(server.process.pid).net_connections()
    assert listening.laddr.ip == "127.0.0.1"
    here, token = f"127.0.0.1:{server.port}", {"Authorization": f"Bearer {server.token}"}
    refused = [
        (401, {}),
        (401, {"Authorization": "Bearer"}),
        (401, {"Authorization": f"Bearer {server.token[:-1]}"}),
        (401, {"Cookie": f"token={server.token}"}),
        (403, token | {"Host": f"example.org:{server.port}"}),
        (403, token | {"Host": "127.0.0.1.example.org"}),
        (403, token | {"Origin": "http://example.org"}),
        (403, token | {"Origin": "http://127.0.0.1:1"}),
        (403, token | {"Origin": "null"}),
    ]
    reads = "/", f"/sessions/{waiting}", "/api/events", f"/api/sessions/{waiting}/trace", "/nothing"
    with httpx.Client(base_url=f"http://{here}") as client:
        for status, headers in refused:
            assert {client.get(it, headers=headers).status_code for it in reads} == {status}
            sent = client.post(
                f"/api/sessions/{waiting}/answer", headers=headers, json={"text": "x"}
            )
            assert sent.status_code == status
        assert client.get("/", params={"token": "é"}).status_code == 401
        served = client.get("/", headers=token | {"Origin": f"http://{here}"})
    assert served.status_code == 200
    assert "set-cookie" not in served.headers
    for rule in ("default-src 'none'", "frame-ancestors 'none'", "script-src 'sha256-"):
        assert rule in served.headers["content-security-policy"]
    assert server.status(waiting) == "waiting"


def test_an_answer_that_comes_before_the_body_does_not_lose_the_next_request(server, waiting):
    token = {"Authorization": f"Bearer {server.token}"}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as client:
        for status, path, headers, length in [
            (401, f"/api/sessions/{waiting}/answer", {}, 2),
            (404, "/nothing", token, 2),
            (413, f"/api/sessions/{waiting}/answer", token, 2**30),
        ]:
            client.request("POST", path, headers=headers | {"Content-Length": length})
            with client.getresponse() as early:
                assert (early.status, bool(early.read())) == (status, True)
            client.request("GET", f"/api/sessions/{waiting}", headers=token)
            assert json.load(client.getresponse())["status"] == "waiting"


def test_a_bad_request_is_explained_and_changes_nothing(server, waiting):
    for action, body, status, words in [
        ("answer", "{", 400, "not JSON"),
        ("answer", "[" * 100_000, 400, "not JSON"),
        ("answer", '{"txet": "x"}', 400, "txet"),
        ("answer", '{"text": 1}', 400, "text"),
        ("answer", '{"text": " "}', 409, "blank"),
        ("answer", '{"text": "x", "questionId": "other"}', 409, "ask"),
        ("approve", '{"id": "1", "decision": "maybe"}', 400, "accept"),
        ("approve", '{"id": "1", "decision": "accept"}', 409, "1"),
        ("steer", '{"text": ""}', 409, "blank"),
        ("abort", "", 409, "waiting"),
        ("resume", '{"maxUsd": -1}', 400, "maxUsd"),
        ("fork", '{"at": "nowhere"}', 409, "nowhere"),
    ]:
        answer = server.api.post(f"/sessions/{waiting}/{action}", content=body)
        assert (action, answer.status_code) == (action, status)
        assert words in answer.json()["error"]["message"]
    for path, status in {
        "/sessions/nothing": 404,
        "/sessions/nothing/events": 404,
        "/sessions?limit=-1": 400,
        f"/sessions/{waiting}/events?after=x": 400,
        f"/sessions/{waiting}/diff": 400,
        f"/sessions/{waiting}/abort": 405,
    }.items():
        assert server.api.get(path).status_code == status
    assert [it["status"] for it in server.api.get("/sessions").json()["sessions"]] == ["waiting"]


def test_a_script_reads_pages_backwards_and_then_follows(cli, server):
    routes = [{"when": "visits.work < 70", "to": "work"}, {"to": "ask"}]
    states = {
        "work": {"role": "coder", "prompt": "Go", "next": routes},
        "ask": {"ask": "Well?", "next": "done"},
    }
    cli.configure(players={"coder": {"adapter": "scripted", "replies": [marked("Ok.")]}})
    states["work"]["max_visits"] = 70
    name = cli.playbook("p", states, roles=["coder"], adjudicate="marker")
    path = f"/sessions/{cli('run', name, '--json').json['sessionId'][:8]}"
    session, events, query = server.api.get(path).json(), [], {}
    assert (session["status"], session["spend"]["calls"]) == ("waiting", 70)
    shown = {steps: httpx.get(f"{server.url(path)}&steps={steps}").text for steps in (5, 100)}
    assert shown[5].count('class="row role"') < shown[100].count('class="row role"') == 70
    assert ["Show earlier steps" in it for it in shown.values()] == [True, False]
    while (page := server.api.get(f"{path}/trace", params=query).json())["before"]:
        events[:0], query = page["events"], {"before": page["before"]}
        assert len(page["events"]) < 500

    with server.api.stream("GET", f"{path}/events", params={"after": session["cursor"]}) as stream:
        assert server.api.post(f"{path}/answer", json={"text": "Fine"}).status_code == 200
        for line in stream.iter_lines():
            if line.startswith("data: "):
                events += (change := json.loads(line[6:]))["events"]
                if change["session"]["status"] == "succeeded" and change["caughtUp"]:
                    break
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    assert events[-1]["type"] == "session.disposed"


def test_a_resume_takes_a_cap_and_an_edit(cli, server):
    name = cli.playbook("p", {"a": {"run": "false", "next": "done"}})
    session_id = cli("run", name, "--json").json["sessionId"]
    cli.playbook("p", {"a": {"run": "touch mended", "next": "done"}})
    path = f"/sessions/{session_id}"
    assert server.api.post(f"{path}/resume", json={"reload": True, "maxUsd": 5}).status_code == 200
    wait_until(lambda: server.status(session_id) == "succeeded")
    assert (server.api.get(path).json()["maxUsd"], (cli.work / "mended").exists()) == (5, True)
    [step] = server.api.get(f"{path}/steps").json()["steps"]
    assert server.api.get(f"{path}/diff?at={step['at']}").json() == {"step": step, "diff": None}


def test_a_port_that_is_taken_is_named(cli, server):
    refused = cli("serve", "--port", server.port)
    assert (refused.code, str(server.port) in refused.err) == (1, True)


class Counting:
    """A store that counts the records and events which are read from it."""

    def __init__(self, store):
        self.store, self.count = store, 0

    def __getattr__(self, name):
        return getattr(self.store, name)

    async def records(self, *arguments, **keys):
        found = await self.store.records(*arguments, **keys)
        self.count += len(found)
        return found

    async def trace_pages(self, *arguments, **keys):
        async with contextlib.aclosing(self.store.trace_pages(*arguments, **keys)) as pages:
            async for cursor, events in pages:
                self.count += len(events)
                yield cursor, events


async def test_no_more_is_read_of_a_long_session_than_of_a_short_one(tmp_path):
    counts = []
    async with open_store(tmp_path / "sessions.db") as store:
        for steps in (120, 360):
            routes = [{"when": f"visits.work < {steps}", "to": "work"}, {"to": "done"}]
            work = {"role": "coder", "prompt": "Go", "next": routes, "max_visits": steps}
            plan = prepare(
                playbook({"work": work}), players={"coder": agent("coder")}, cwd=tmp_path
            )
            async with open_run(
                plan, StandIns({"coder": [marked("Ok.")]}).settings, store=store
            ) as run:
                await run.start()
            whole = await explain(store, run.session_id)
            window = await Window.read(counting := Counting(store), whole.listing, 20)
            counts.append(counting.count)
            assert (window.session.report, window.whole) == (whole.report, False)
            ended = [row for row in window.timeline.tree if row.calls]
            assert [row.spend.usd for row in ended] == [0.04] * len(ended)
            assert len(ended) >= 20
    assert counts[1] <= counts[0] * 1.2
