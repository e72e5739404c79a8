"""The loop, on an app with no screen and under a mock clock."""

import itertools

import pytest
import trio

import playcall
from playcall.agents.contract import Usage
from playcall.harness import HarnessError, Scenario
from playcall.harness.computer_use import (
    ActionFailed,
    ActionRejected,
    AdapterLimit,
    Observation,
    SafetyCheck,
    Turn,
    actions,
)
from playcall.harness.resources.budget import Budget
from tests.browser.support import items, participate, stored_text, write_lab
from tests.computer_use.support import CLICK, HANG, WAIT, Counter, Script, do, ending, run_loop, say

DONE = say("REACHED THE GOAL.")
CHECK = SafetyCheck("sc_1", "sensitive_domain", "Mind this site.")


@pytest.mark.parametrize(
    ("turn", "reason", "declared"),
    [
        (say("REACHED THE GOAL.\nAll fine."), "goal_satisfied", "reached"),
        (say("\n**Did not reach the goal!**\nThe form is long."), "gave_up", "not_reached"),
        (say("DID NOT REACH THE GOAL. The form is long."), "gave_up", "not_reached"),
        (say("DID NOT REACH THE GOAL because the form is long."), "gave_up", "not_reached"),
        (say('"Did not reach the goal" (the form is long)'), "gave_up", "not_reached"),
        (say("The form is long.\r\n\r\nDID NOT REACH THE GOAL\r\n"), "gave_up", "not_reached"),
        (say("Sorry, I couldn't reach the goal."), "gave_up", "not_reached"),
        (say("REACHED THE GOAL.\nAt first I did not reach the goal."), "goal_satisfied", "reached"),
        (say("BLOCKED by a captcha."), "goal_satisfied", "blocked"),
        (say("REACHED THE GOAL.\nDID NOT REACH THE GOAL.\nBLOCKED."), "gave_up", "not_reached"),
        (say("_Blocked_"), "goal_satisfied", "blocked"),
        (say("Blocked popups aside, it worked."), "goal_satisfied", None),
        (say("REACHED THE GOAL.", outcome="not_reached"), "gave_up", "not_reached"),
        (do(CLICK, done=True, message="Enough."), "goal_satisfied", None),
    ],
)
async def test_a_participant_ends_by_its_own_word(tmp_path, turn, reason, declared):
    app, provider = Counter(), Script([turn])
    trace = await run_loop(tmp_path, provider, app)
    assert (trace.completion_reason, trace.declared_outcome) == (reason, declared)
    assert trace.reason.split() == turn.message.split()
    assert (app.done, app.closed, provider.closed) == ([], True, True)


async def test_success_text_overrules_a_claim_of_success(tmp_path):
    scenario = Scenario("case", "Case", "Find the price.", ("$5",))
    assert ending(await run_loop(tmp_path, [DONE], scenario=scenario)) == ("step_failed", None)


async def test_there_is_no_cap_on_turns(tmp_path):
    trace = await run_loop(tmp_path, [do(CLICK)] * 1000 + [DONE])
    assert (trace.completion_reason, trace.counts["turns"]) == ("goal_satisfied", 1001)


@pytest.mark.parametrize(
    ("turn", "faults", "reason"),
    [
        (do(CLICK), [], "budget_reached"),
        (do(CLICK), [HANG], "budget_reached"),
        (do(WAIT, actions.Screenshot()), [], "timed_out"),
        (do(CLICK), [ActionRejected("no")], "timed_out"),
        (do(CLICK), [ActionFailed("no")], "timed_out"),
    ],
)
async def test_the_deadline_tells_work_from_idling(tmp_path, autojump_clock, turn, faults, reason):
    trace = await run_loop(tmp_path, [turn, HANG], Counter(faults=faults), timeout_ms=100_000)
    assert ending(trace) == (reason, "time_limit")


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (do(CLICK, interruption="output_limit"), ("budget_reached", "provider_output_limit")),
        (do(CLICK, interruption="token_limit"), ("budget_reached", "provider_token_limit")),
        (do(CLICK, interruption="incomplete"), ("harness_error", "provider_incomplete")),
        (do(CLICK, interruption="unexpected_status"), ("harness_error", "provider_status")),
        (do(CLICK, interruption="refused_prompt"), ("actor_error", "provider_refused_prompt")),
        (AdapterLimit("ten requests"), ("budget_reached", "adapter_limit")),
        (HarnessError("declared"), ("harness_error", None)),
        (KeyError("surprise"), ("actor_error", None)),
    ],
)
async def test_a_turn_that_goes_wrong_runs_no_action(tmp_path, step, expected):
    assert ending(await run_loop(tmp_path, [step], app := Counter())) == expected
    assert app.done == []


@pytest.mark.parametrize(
    ("budget", "last", "expected"),
    [
        ({"max_usd": 0.016}, do(CLICK), ("budget_reached", "spend_limit")),
        ({"max_total_usd": 0.016}, do(CLICK), ("budget_reached", "study_spend_limit")),
        ({"max_usd": 1}, Turn(actions=[CLICK]), ("harness_error", "usage_unreported")),
        ({"max_usd": 1}, HANG, ("harness_error", "usage_unreported")),
    ],
)
async def test_a_cap_holds_before_the_actions_run(tmp_path, autojump_clock, budget, last, expected):
    turns = [Turn(actions=[CLICK], usage=Usage(1, 1, cost_usd=0.008))] * 2 + [last]
    trace = await run_loop(tmp_path, turns, app := Counter(), budget=Budget(**budget))
    assert (ending(trace), app.done) == (expected, [CLICK] * 2)


async def test_an_abort_interrupts_the_model_and_closes_both_ports(
    tmp_path, autojump_clock, nursery
):
    async def abort_soon():
        await trio.sleep(5)
        signal.abort()

    signal, app, provider = playcall.Abort(), Counter(), Script([do(CLICK), HANG])
    nursery.start_soon(abort_soon)
    trace = await run_loop(tmp_path, provider, app, signal=signal)
    assert (ending(trace), trace.duration_ms) == (("harness_error", "harness_aborted"), 5000)
    assert (trace.interaction_usage_incomplete, app.closed, provider.closed) == (True,) * 3


@pytest.mark.parametrize("mode", ["auto-decline", "deny-all"])
async def test_a_safety_check_that_is_declined_blocks(tmp_path, mode):
    turns, app = [do(CLICK, pending_safety_checks=[CHECK])], Counter()
    trace = await run_loop(tmp_path, turns, app, policies={"approval": {"mode": mode}})
    (approval,) = items(trace, "approval")
    assert (approval.title, approval.status) == ("safety: sensitive_domain", "decline")
    assert (trace.completion_reason, app.done) == ("blocked_approval", [])


async def test_a_safety_check_that_is_allowed_is_echoed_once(tmp_path):
    approval = {"mode": "pre-grant-allowlist", "allow": ["safety:sensitive_*"]}
    provider = Script([do(CLICK, pending_safety_checks=[CHECK]), do(CLICK), DONE])
    await run_loop(tmp_path, provider, policies={"approval": approval})
    assert [it.acknowledged_safety_checks for it in provider.requests] == [(), (CHECK,), ()]


@pytest.mark.parametrize(("stalls", "reason"), [(1, "goal_satisfied"), (2, "harness_error")])
async def test_a_model_or_an_observation_that_stalls_gets_one_more_try(
    tmp_path, autojump_clock, stalls, reason
):
    trace = await run_loop(tmp_path, [HANG] * stalls + [DONE])
    assert (trace.completion_reason, trace.duration_ms) == (reason, stalls * 180_000)
    trace = await run_loop(tmp_path, [DONE], Counter(sights=[HANG] * stalls))
    assert (trace.completion_reason, trace.duration_ms) == (reason, stalls * 60_000)


async def test_a_request_that_got_no_reply_has_an_unknown_cost(tmp_path, autojump_clock):
    supplied = {
        "executor": lambda input: Counter(),
        "provider": lambda input: Script([HANG, do(CLICK), HANG]),
    }
    lab = write_lab(tmp_path, None, {"type": "openai-computer-use"})
    spend = (await participate(lab, supplied, timeout_ms=200_000)).spend
    assert (spend.calls, spend.unpriced_calls, spend.input) == (3, 2, 1000)


@pytest.mark.parametrize(
    ("fault", "done", "notice"),
    [
        (ActionRejected("off limits"), [], "Rejected: wait"),
        (ActionFailed("no effect"), [CLICK], "Skipped: wait"),
        (HANG, [CLICK], "Skipped: wait"),
    ],
)
async def test_an_action_that_is_not_done_leaves_a_notice(
    tmp_path, autojump_clock, fault, done, notice
):
    provider, app = Script([do(WAIT, CLICK), do(WAIT), DONE]), Counter(faults=[fault])
    trace = await run_loop(tmp_path, provider, app)
    assert app.done == [*done, WAIT]
    assert [item.title for item in items(trace, "notice")] == [notice]
    assert [bool(request.context_hint) for request in provider.requests] == [False, True, False]


async def test_a_provider_that_needs_frames_is_not_run_without_them(tmp_path):
    provider = Script([DONE])
    provider.requires_frame = True
    trace = await run_loop(tmp_path, provider)
    assert (trace.completion_reason, provider.requests) == ("harness_error", [])


async def test_items_name_actions_and_hold_no_typed_text_or_app_state(tmp_path):
    typing = actions.Type("my pass phrase")
    batch = CLICK, actions.Keypress(("ctrl", "a")), typing, actions.Speak("hello")
    batch += actions.Keypress(("7",)), actions.Keypress(("shift", "q"))
    turns = [
        do(WAIT, reasoning='Soon I type "my pass phrase".'),
        do(*batch, message="Typing my pass phrase"),
        say("I typed my pass phrase at http://me:hunter2@localhost/in?a=my+pass+phrase&b=hunter2."),
    ]
    trace = await run_loop(tmp_path, turns)
    titles = ["wait", "click (10, 20)", "keypress CTRL+A", "type [14 chars]", "speak [5 chars]"]
    titles += ["keypress [typed-text]"] * 2
    assert [item.title for item in items(trace, "ui_action")] == titles
    assert [item.id for item in trace.items[:2]] == ["reasoning-001", "ui_action-002"]
    assert (items(trace, "ui_action")[1].coord.x, trace.counts["materialActions"]) == (10, 6)
    assert trace.reason == "I typed [typed-text] at http://localhost/in?[redacted-query]."
    assert (trace.redaction.screenshots, "App state" in trace.redaction.notes) == ("n/a", True)
    text = stored_text(tmp_path / "run")
    assert [word for word in ("pass phrase", "own-state", "hunter2") if word in text] == []


@pytest.mark.parametrize(
    ("typed", "echo"),
    [
        ("Ann O'Neil/Zoë", "Ann%20O'Neil/Zo%C3%AB"),
        ("Ann O'Neil/Zoë", "Ann+O%27Neil%2fZo%c3%ab"),
        ("Ann@Example.test", "ann@example.test"),
        ('say "hi" \\ now', r"say \"hi\" \\ now"),
        ("\\\\host 50%25", "\\\\host 50%25"),
        ("Ann Lee\tLee Road", "Ann Lee Road"),
        ("text", "text"),
    ],
)
async def test_typed_text_is_hidden_however_it_is_escaped(tmp_path, typed, echo):
    turns = [do(WAIT, message=f"<{echo}>"), do(actions.Type(typed)), say(f"<{echo}>")]
    trace = await run_loop(tmp_path, turns)
    assert trace.items[0].text == trace.reason == "<[typed-text]>"


async def test_an_error_says_where_the_loop_was_and_nothing_private(tmp_path):
    app = Counter(faults=[OSError("cannot type open sesame at http://localhost/x")], frame=b"png")
    trace = await run_loop(tmp_path, [do(actions.Type("open sesame"))], app)
    assert trace.reason == "OSError: cannot type [typed-text] at [redacted-url]"
    notice = trace.items[-1]
    assert notice.text == f"{trace.reason}\nPhase: acting. Last action: type [11 chars]."
    assert (notice.status, notice.screenshot_ref.path) == ("error", "screenshots/0001.png")


async def test_repeating_an_attempt_to_no_effect_trips_the_backstop(tmp_path):
    near = [do(actions.Click(100 + offset, 100)) for offset in range(3)]
    provider = Script(itertools.cycle([*near, do(actions.Keypress(("TAB",)))][1:]))
    trace = await run_loop(tmp_path, provider, Counter(frame=b"png"))
    assert (trace.status, trace.completion_reason) == ("abandoned", "gave_up")
    assert (trace.counts["turns"], trace.counts["noProgressTurns"]) == (23, 21)
    assert [bool(it.context_hint) for it in provider.requests].index(True) == 6
    notice = trace.items[-1]
    assert (notice.title, notice.status) == ("computer-use backstop gave up", "blocked")
    assert (notice.text.count(";"), notice.screenshot_ref.path) == (7, "screenshots/0024.png")


async def test_waiting_on_a_screen_that_always_changes_is_pardoned_twice(tmp_path):
    clock = (Observation(str(tick)) for tick in itertools.count())
    trace = await run_loop(tmp_path, itertools.repeat(do(WAIT)), Counter(sights=clock))
    assert (trace.completion_reason, trace.counts["idleTurns"]) == ("gave_up", 26)


def tangled(tick):
    state = dict.fromkeys("ab" if tick % 2 else "ba") | {"long": "x" * 256 + str(tick)}
    state["self"] = [state] * 1000
    return Observation(str(tick), app_state=state, scroll_y=tick)


@pytest.mark.parametrize(
    ("sight", "reason"),
    [(tangled, "gave_up"), (lambda tick: Observation(scroll_y=tick * 200), "goal_satisfied")],
)
async def test_progress_is_a_change_of_state_or_a_real_scroll(tmp_path, sight, reason):
    app, limit = Counter(sights=map(sight, itertools.count())), {"options": {"noProgressSteps": 3}}
    trace = await run_loop(tmp_path, [do(CLICK)] * 5 + [DONE], app, actor=limit)
    assert trace.completion_reason == reason
