import pytest
import trio

import playcall
from playcall import CaptainResult, PlayerResult, RoleBinding, ScriptResult
from tests.runtime.kit import DONE, ONE, TWO, book, endings, forever, run, running, team

BROKEN = PlayerResult("error", error="no luck")


async def test_starting_calls_no_agent_and_parks_in_ready():
    ports = team()
    async with running(ONE, ports) as session:
        assert playcall.to_json(session.describe().state) == {
            "value": "ready",
            "activeStateIds": ["ready"],
            "tags": ["playbook.parked"],
            "status": "active",
            "quiescent": True,
            "stateId": "ready",
        }
    assert ports.calls == []


async def test_a_final_state_gives_its_description_output_and_success():
    playbook = book("""
        work: {role: coder, prompt: Go, outcomes: {done: {fields: {n: A number}, next: bad}}}
        bad: {final: failure, description: It went badly., output: {n: "{{ n }}", t: "n={{ n }}"}}
    """)
    result = await run(playbook, team(judge=[DONE | {"n": 3}]))
    assert playcall.to_json(result) == {
        "outcome": "terminal",
        "success": False,
        "stateDescription": "It went badly.",
        "output": {"n": 3, "t": "n=3"},
        "state": {
            "value": "bad",
            "activeStateIds": ["bad"],
            "tags": [],
            "status": "done",
            "quiescent": True,
            "stateId": "bad",
        },
    }


async def test_a_final_state_without_a_description_is_not_described_by_its_id():
    assert "stateDescription" not in playcall.to_json(await run(ONE, team()))


async def test_each_invocation_is_a_task_of_its_own_with_a_name():
    names = []

    def naming(entry):
        async def answer(call):
            names.append(trio.lowlevel.current_task().name)
            return entry

        return [answer]

    playbook = book("""
        a: {role: coder, prompt: Go, next: b}
        b: {run: "true", next: c}
        c: {captain: true, prompt: Go, next: end}
    """)
    ports = team(naming("x"), judge=naming(DONE), scripts={"b": naming(0)}, captain=naming("x"))
    await run(playbook, ports)
    kinds = ["player a", "judge a", "script b", "captain c", "judge c"]
    assert names == [f"playcall {kind}" for kind in kinds]


async def test_a_prompt_changes_only_at_its_placeholders():
    prompt = r"> <x> ${#a[@]} style={{color:'red'}} \{{ task }} {{ task }} {{ data }} {{options.k}}"
    playbook = playcall.Playbook(
        id="book",
        roles=["coder"],
        input="task",
        context={"data": {"b": [1, None], "a": "é"}},
        options={"k": True},
        start="work",
        states={
            "work": playcall.PlayerState(role="coder", prompt=prompt, next="end"),
            "end": playcall.FinalState(final="success"),
        },
    )
    await run(playbook, ports := team(), "/x {{ data }}")
    assert ports.texts("coder") == [
        "> <x> ${#a[@]} style={{color:'red'}} {{ task }} /x {{ data }} "
        '{"a":"é","b":[1,null]} true'
    ]


async def test_a_prompt_names_a_role_by_its_binding_or_else_by_its_id():
    playbook = book('work: {role: coder, prompt: "I am {{ identity.coder }}", next: end}')
    await run(playbook, plain := team())
    await run(playbook, bound := team(), role_bindings={"coder": RoleBinding("dev", "model-1")})
    assert plain.texts("coder") + bound.texts("coder") == ["I am coder", "I am model-1"]
    assert "playerId" not in plain.payloads("player.call.started")[0]
    assert bound.payloads("player.call.finished")[0]["playerId"] == "dev"


@pytest.mark.parametrize("roles", [["coder"], ["coder", "reviewer", "extra"]])
def test_bindings_must_cover_exactly_the_declared_roles(roles):
    with pytest.raises(ValueError, match="exactly the roles"):
        playcall.open_session(
            TWO, team(), role_bindings=dict.fromkeys(roles, RoleBinding("p", "m"))
        )


@pytest.mark.parametrize(
    ("second", "token"),
    [
        (PlayerResult("ok", "x", "two"), "two"),
        (PlayerResult("error", resume_token="two"), "two"),
        (PlayerResult("ok", "x"), None),
        (PlayerResult("error"), "one"),
        (PlayerResult("aborted"), "one"),
        (playcall.WorkflowError("raised"), "one"),
    ],
)
async def test_a_token_is_replaced_by_a_new_one_and_cleared_only_by_ok(second, token):
    ports = team([PlayerResult("ok", "x", "one"), second, "x"])
    async with running(ONE, ports) as session:
        for _ in range(3):
            await session.handle_boss_input("it")
    assert [call.resume for call in ports.calls if call.port == "player"] == [None, "one", token]


@pytest.mark.parametrize(("reviewer", "resume"), [("dev", "t"), ("other", None)])
async def test_roles_share_a_conversation_when_bound_to_one_player(reviewer, resume):
    ports = team([PlayerResult("ok", "x", "t")])
    bindings = {"coder": RoleBinding("dev", "m"), "reviewer": RoleBinding(reviewer, "m")}
    await run(TWO, ports, role_bindings=bindings)
    assert ports.calls[2].resume == resume


async def test_a_hosts_tokens_are_selected_before_the_start_and_updated_before_the_finish():
    ports, seen = team([PlayerResult("ok", "x", "new")]), []

    class Tokens:
        def select(self, role):
            seen.append(("select", role, len(ports.payloads("player.call.started"))))
            return "old"

        def update(self, role, token):
            seen.append((token, role, len(ports.payloads("player.call.finished"))))

    await run(ONE, ports, player_sessions=Tokens())
    assert seen == [("select", "coder", 0), ("new", "coder", 0)]
    assert ports.calls[0].resume == "old"


async def test_an_empty_reply_is_asked_again_once_with_the_current_token():
    ports = team([PlayerResult("ok", " \n", "t"), "there"])
    assert (await run(ONE, ports)).success
    assert ports.calls[:2] == [
        ("player", "coder", "Do it", None),
        ("player", "coder", "Do it", "t"),
    ]
    assert endings(ports, "player") == ["ok", "ok"]


@pytest.mark.parametrize(
    ("reply", "calls", "message"),
    [(PlayerResult("ok"), 2, "empty reply twice"), (BROKEN, 1, "no luck")],
)
async def test_an_agent_that_gives_no_text_is_a_workflow_failure(reply, calls, message):
    result = await run(ONE, ports := team([reply]))
    assert (result.outcome, result.state.state_id) == ("failed", "failed")
    assert result.state.tags == ("playbook.parked",)
    assert message in result.error.message
    assert len(ports.calls) == calls


@pytest.mark.parametrize(
    "ports",
    [team([{"status": "ok"}]), team([None]), team([CaptainResult("ok", "x")]), team(judge=[7])],
)
async def test_a_malformed_port_result_is_a_control_error(ports):
    async with running(ONE, ports) as session:
        with pytest.raises(playcall.PortError, match="must return a"):
            await session.handle_boss_input("it")
        assert session.result.outcome == "failed"


@pytest.mark.parametrize("arguments", [("fine",), ("ok", 3), ("ok", "x", b"t"), ("ok", "\ud800")])
def test_a_result_checks_its_own_shape(arguments):
    with pytest.raises(playcall.PlaycallError):
        PlayerResult(*arguments)


async def test_a_port_that_was_not_implemented_is_named():
    async with playcall.open_session(ONE, playcall.Ports()) as session:
        with pytest.raises(playcall.PortError, match="call_player"):
            await session.handle_boss_input("it")


@pytest.mark.parametrize(("tools", "allowed"), [("true", None), ("false", [])])
async def test_a_captain_call_is_visible_fresh_and_toolless_only_on_request(tools, allowed):
    ports, given = team(), []

    async def call_captain(prompt, **options):
        given.append(options)
        return CaptainResult("ok", "Said.")

    ports.call_captain = call_captain
    state = f"say: {{captain: true, tools: {tools}, prompt: Hi, source_item: C-1, next: end}}"
    await run(book(state), ports)
    assert given == [{"visibility": "visible", "resume": None, "allowed_tools": allowed}]
    for payload in ports.payloads("captain.call.started") + ports.payloads("captain.call.finished"):
        assert payload.get("allowedTools") == allowed
        assert (payload["visibility"], payload["sourceItem"]) == ("visible", "C-1")


GUARDED = book("""
    work: {role: coder, prompt: Go, timeout: 10, on_error: bad, next: end}
    bad: {final: failure, output: "{{ lastError.name }}"}
""")


@pytest.mark.parametrize(("reply", "name"), [(BROKEN, "WorkflowError"), (forever, "StepTimeout")])
async def test_a_workflow_failure_takes_on_error(reply, name, autojump_clock):
    assert (await run(GUARDED, ports := team([reply]))).output == name
    assert endings(ports, "player") == ["error"]


async def test_a_control_error_takes_neither_on_error_nor_a_restart():
    playbook = book(
        "work: {role: coder, prompt: Go, restart: {attempts: 3}, on_error: bad, next: end}"
    )
    async with running(playbook, ports := team([error := OSError("down")])) as session:
        with pytest.raises(OSError, match="down") as caught:
            await session.handle_boss_input("it")
        assert caught.value is error
        assert session.describe().last_error == playcall.ErrorInfo("OSError", "down")
    assert len(ports.calls) == 1


async def test_a_paused_wait_does_not_count_against_the_timeout(autojump_clock):
    async def patient(call):
        await trio.sleep(6)
        with playcall.timeout_paused():
            await trio.sleep(100)
        await trio.sleep_forever()

    assert (await run(GUARDED, team([patient]))).output == "StepTimeout"
    assert trio.current_time() == 110


async def test_restarts_back_off_and_each_attempt_is_its_own_pair(autojump_clock):
    times = []

    async def failing(call):
        times.append(trio.current_time())
        return BROKEN

    playbook = book("""
        a: {role: coder, prompt: Go, max_visits: 1, restart: {attempts: 3, backoff: 8}, next: end}
    """)
    assert (await run(playbook, ports := team([failing]))).error.message == "no luck"
    assert endings(ports, "player") == ["error"] * 3
    assert 6 <= times[1] - times[0] <= 10
    assert 12 <= times[2] - times[1] <= 20
    assert (await run(playbook, team([BROKEN, "x"]))).success


LOOP = """
    work:
      {role: coder, prompt: Go, max_visits: 2, %s
       outcomes: {again: {next: work}, done: {next: end}}}
"""


async def test_past_its_visit_limit_a_state_goes_to_on_limit():
    ports = team(judge=[{"guard": "again"}])
    assert (await run(book(LOOP % "on_limit: bad,"), ports)).state.state_id == "bad"
    assert len(ports.texts("coder")) == 2


async def test_without_on_limit_the_run_fails_and_a_fresh_entry_counts_anew():
    async with running(book(LOOP % ""), ports := team(judge=[{"guard": "again"}])) as session:
        for calls in (2, 4):
            assert (await session.handle_boss_input("it")).error.name == "VisitLimit"
            assert len(ports.texts("coder")) == calls


async def test_routes_see_the_new_fields_the_options_and_the_visits():
    playbook = book(
        """
        work:
          run: x
          capture: log
          next:
            - {when: "log == 'more' and visits.work < options.rounds", to: work}
            - {to: end}
        """,
        options={"rounds": 2},
    )
    ports = team(scripts={"work": [ScriptResult(0, "more")]})
    await run(playbook, ports, options={"rounds": 4})
    assert len(ports.calls) == 4


async def test_a_condition_that_cannot_be_evaluated_fails_the_run():
    playbook = book("work: {run: x, next: [{when: 'task > 1', to: bad}, {to: end}]}")
    result = await run(playbook, team(scripts={"work": [0]}))
    assert result.outcome == "failed"
    assert "task > 1" in result.error.message


async def test_a_long_chain_of_spent_limits_is_followed_to_its_end():
    limits = [*(f"s{number}" for number in range(1, 1200)), "end"]
    states = "\n".join(
        f"s{number}: {{run: x, max_visits: 1, on_limit: {limit}, next: s{(number + 1) % 1200}}}"
        for number, limit in enumerate(limits)
    )
    ports = team(scripts={f"s{number}": [0] for number in range(1200)})
    assert (await run(book(states), ports)).success
    assert len(ports.calls) == 1200


async def test_a_condition_that_cannot_be_evaluated_fails_the_step_and_keeps_its_reply():
    playbook = book("""
        work:
          role: coder
          prompt: x
          on_error: bad
          next: [{when: "task > 1", to: bad}, {to: end}]
    """)
    async with running(playbook, ports := team()) as session:
        result = await session.handle_boss_input("it")
        assert (result.outcome, "`task > 1`" in result.error.message) == ("failed", True)
        await session.apply("resume:work", "key")
    assert len(ports.texts("coder")) == 1
