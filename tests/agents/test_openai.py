import pytest

from playcall.agents.registry import readiness
from playcall.agents.spec import AgentSpec
from tests.support.fake_model import Hang, HttpError, Text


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
        (HttpError(200, body={"error": {"message": "overloaded"}}), "overloaded", "other", None),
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
    fake.__exit__()
    assert "start the server, or correct `baseUrl`" in (await bench.run(spec)).error
