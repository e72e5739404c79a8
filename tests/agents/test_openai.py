import pytest
import trio
import trio.testing

from playcall.agents.registry import readiness
from playcall.agents.spec import AgentSpec
from tests.support.fake_model import Hang, HttpError, Stream, Text
from tests.support.processes import eventually


def chunk(content, finish=None):
    return {"choices": [{"delta": {"content": content}, "finish_reason": finish}]}


@pytest.fixture
def endpoint(fake):
    return lambda **fields: AgentSpec("openai", "llama3:8b", base_url=f"{fake.url}/v1/", **fields)


async def test_a_reply_comes_with_its_usage(bench, fake, endpoint, monkeypatch):
    monkeypatch.setenv("MY_KEY", "dummy\n")
    fake.script.append(Text("Yes\u2028é"))
    spec = endpoint(api_key_env="MY_KEY", instruction="Judge.", effort="low")
    reply = await bench.run(spec, "Done?", images=(b"png",))
    assert reply.text == "Yes\u2028é"
    assert (reply.usage.input, reply.usage.cached_input, reply.usage.output) == (100, 40, 20)
    [request] = fake.requests
    assert (request.path, request.body["reasoning_effort"]) == ("/v1/chat/completions", "low")
    assert request.headers["authorization"] == "Bearer dummy"
    system, user = request.body["messages"]
    assert system == {"role": "system", "content": "Judge."}
    assert [part["type"] for part in user["content"]] == ["text", "image_url"]


async def test_openais_key_goes_to_no_other_server_unasked(bench, fake, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    await bench.run(endpoint())
    assert "authorization" not in fake.requests[0].headers


@pytest.mark.parametrize("key", ["", "two\nlines"])
async def test_an_unusable_key_is_named_and_not_shown(key, bench, fake, endpoint, monkeypatch):
    monkeypatch.setenv("MY_KEY", key)
    spec = endpoint(api_key_env="MY_KEY")
    reply = await bench.run(spec)
    assert reply.error == readiness(spec)
    assert reply.error.startswith("MY_KEY ")
    assert "lines" not in reply.error
    assert not fake.requests


async def test_passing_errors_are_retried(bench, fake, endpoint):
    fake.script += [HttpError(500), HttpError(429, {"Retry-After": "0"}), Text("At last.")]
    assert (await bench.run(endpoint())).text == "At last."


@pytest.mark.parametrize(
    ("error", "words", "cause", "wait"),
    [
        (HttpError(401), "set `apiKeyEnv`", "login", None),
        (HttpError(404, body={"error": "no such model"}), "404 no such model", "other", None),
        (HttpError(429, {"Retry-After": "90"}), "limit", "rate_limit", 90),
        (
            HttpError(429, body={"error": {"code": "insufficient_quota"}}),
            "limit",
            "rate_limit",
            None,
        ),
        (
            HttpError(429, {"Retry-After": "1", "retry-after-ms": "7500"}),
            "limit",
            "rate_limit",
            7.5,
        ),
        (HttpError(503, {"Retry-After": "600"}), "503", "outage", 600),
        (
            HttpError(400, body={"error": "exceeds the context size"}),
            "size",
            "context_too_long",
            None,
        ),
        (
            Stream([{"error": {"type": "invalid_request_error", "message": "No."}}]),
            "No.",
            "other",
            None,
        ),
        (
            Stream([{"error": {"code": 429, "message": "try again in 1m5s"}}]),
            "limit",
            "rate_limit",
            65,
        ),
        (Stream([chunk("Half", "model_length")]), "model_length", "other", None),
        (HttpError(200, body={"models": []}), "no complete chat completion", "other", None),
        (HttpError(200, body={"choices": [{"finish_reason": "length"}]}), "length", "other", None),
    ],
)
async def test_a_lasting_error_is_not_retried(error, words, cause, wait, bench, fake, endpoint):
    fake.default = error
    reply = await bench.run(endpoint())
    assert (reply.status, reply.cause, reply.retry_after) == ("error", cause, wait)
    assert words in reply.error
    assert len(fake.requests) == 1


async def test_a_server_that_does_not_stream_is_understood(bench, fake, endpoint):
    choice = {"message": {"content": "Whole."}, "finish_reason": "stop"}
    fake.default = HttpError(200, body={"choices": [choice]})
    reply = await bench.run(endpoint())
    assert (reply.text, reply.usage.input) == ("Whole.", None)


async def test_a_silent_server_fails_after_the_idle_timeout(bench, fake, endpoint):
    fake.default = Hang()
    assert "silent for 0.2 s" in (await bench.run(endpoint(idle_timeout=0.2))).error


async def test_a_refused_connection_names_the_fix(bench, fake, endpoint):
    spec = endpoint()
    fake.go_down()
    assert "start the server, or correct `baseUrl`" in (await bench.run(spec)).error


async def test_content_may_come_as_a_list_of_chunks(bench, fake, endpoint):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    parts = [thought, {"type": "text", "text": "One, "}, {"type": "text", "text": "two, "}]
    fake.script.append(Stream([chunk(parts), chunk("three.", "stop")]))
    assert (await bench.run(endpoint())).text == "One, two, three."
    assert bench.of_kind("reasoning")[0].text == "Hm."


@pytest.mark.parametrize(
    "end", [[chunk("", "abort")], [], [{"error": {"message": "overloaded"}}]], ids=str
)
async def test_a_stream_that_breaks_is_tried_again_and_is_never_an_answer(
    end, bench, fake, endpoint
):
    usage = {"usage": {"prompt_tokens": 7, "completion_tokens": 1}}
    broken = Stream([chunk("Half"), usage, *end])
    fake.script += [broken, Text("Whole.")]
    reply = await bench.run(endpoint())
    assert (reply.text, reply.usage.input) == ("Whole.", 107)
    fake.default = broken
    reply = await bench.run(endpoint())
    assert (reply.status, reply.cause) == ("error", "outage")


async def test_an_unavailable_server_gets_the_time_that_it_asks_for(
    bench, fake, endpoint, mock_clock
):
    mock_clock.rate = 1
    fake.script += [HttpError(503, {"Retry-After": "100"}), Text("Back.")]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(bench.run, endpoint())
        await eventually(lambda: bench.items)
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(50)
        await trio.testing.wait_all_tasks_blocked(0.1)
        assert len(fake.requests) == 1
        mock_clock.jump(50)
    assert bench.of_kind("message")[0].text == "Back."


async def test_cache_writes_are_counted_and_the_effort_may_be_none(bench, fake, endpoint):
    details = {"cached_tokens": 2, "cache_write_tokens": 5}
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_tokens_details": details}
    fake.script.append(Stream([chunk("Yes.", "stop"), {"usage": usage}]))
    assert (await bench.run(endpoint(effort="none"))).usage.cache_write_input == 5
    assert fake.requests[0].body["reasoning_effort"] == "none"


@pytest.mark.parametrize("proxy", ["socks://127.0.0.1:1", "socks4://127.0.0.1:1"])
async def test_a_local_server_is_reached_without_the_proxy(proxy, bench, endpoint, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy)
    assert (await bench.run(endpoint())).status == "ok"


async def test_another_server_is_reached_through_its_proxy_alone(bench, fake, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://unused")
    monkeypatch.setenv("HTTP_PROXY", fake.url)
    await bench.run(AgentSpec("openai", "m", base_url="http://model.invalid/v1"))
    assert fake.requests[0].path == "http://model.invalid/v1/chat/completions"


async def test_a_socks_proxy_is_spoken_to_in_socks_5(bench, monkeypatch):
    body = str(Stream([chunk("Through.", "stop")]))
    response = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    async def proxy(connection):
        for answer in b"\x05\x00", b"\x05\x00\x00\x01" + bytes(6), response:
            await connection.receive_some()
            await connection.send_all(answer)
        await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, proxy, [listener])
        monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{listener.socket.getsockname()[1]}")
        reply = await bench.run(AgentSpec("openai", "m", base_url="http://model.invalid/v1"))
        nursery.cancel_scope.cancel()
    assert reply.text == "Through."


async def test_an_unusable_proxy_is_named_without_its_password(bench, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://me:hunter2@127.0.0.1:1")
    spec = AgentSpec("openai", "m", base_url="http://model.invalid/v1")
    assert (await bench.run(spec)).error == (problem := readiness(spec))
    assert problem.startswith("ALL_PROXY ")
    assert "hunter2" not in problem
    monkeypatch.setenv("NO_PROXY", "model.invalid")
    assert readiness(spec) is None
