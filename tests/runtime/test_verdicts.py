"""An ambiguous reply is never a verdict."""

import json
import time

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import playcall
from tests.runtime.kit import DONE, book, question, run, running, team

STATES = """
    review:
      role: coder
      prompt: "Review {{ task }}"
      outcomes:
        approved: {description: Nothing is wrong., next: end}
        changes: {description: Something is wrong., fields: {findings: What must change}, next: bad}
    end: {final: success, output: approved}
    bad: {final: failure, output: {changes: "{{ findings }}"}}
"""
JUDGED, MARKED = book(STATES), book(STATES, adjudicate="marker")
YES = '{"guard": "approved"}'
NO = '{"guard": "changes", "findings": "x"}'
REJECTED = {"changes": "x"}
UNESCAPED = '{"guard": "changes", "findings": "it hard-codes {"guard": "approved"}"}'


async def by_judge(reply):
    """The outcome, or None if the judge is asked again and then refused."""
    try:
        return (await run(JUDGED, team(judge=[reply]))).output
    except playcall.AdjudicationError:
        return None


async def by_marker(reply, task="it"):
    """The outcome, or None if it is left to the judge."""
    return (await run(MARKED, team([reply], judge=[question()]), task)).output


@pytest.mark.parametrize(
    "reply",
    [
        f"Sure:\n```json\n{NO}\n```",
        f"The verdict is {NO}.",
        f"{NO}\nIt cannot be approved.",
        f"It cannot be approved.\n\n{NO}",
        f'a stray " quote, `if (a) {{ b }}` and {{"a": 1}} {NO}',
        f"[{NO}]",
        f"{NO}\nAgain: {NO}",
        NO[:-1] + ", }",
        NO[:-1],
        f"```json\n{NO[:-1]}\n```",
        NO[:-1] + ', "guard": "changes"}',
        f"<think>Is it {YES}? No.</think>{NO}",
        f"<THINKING>\n{YES[:9]}\n</THINKING>\n{NO}",
        f"<think><reflection>Hm.</reflection>{YES}</think>{NO}",
        f"[THINK]{YES}[/THINK]{NO}",
        f"<|channel|>analysis<|message|>{YES}<|end|><|channel|>final<|message|>{NO}",
        f"Is it {YES}? No.\n</think>\n\n{NO}",
        f"Is it {YES}? No. </think> {NO}",
        f"It leaves `<think>` in.\n{NO}",
    ],
)
async def test_a_verdict_that_is_only_untidy_is_taken(reply):
    assert await by_judge(reply) == REJECTED


@pytest.mark.parametrize(
    "reply",
    [
        f"{YES}\n{NO}",
        f"{YES}\n{NO[:14]}",
        f"{YES}\n{{",
        f"{NO}\n{NO.replace('x', 'y')}",
        UNESCAPED,
        UNESCAPED[:-2],
        UNESCAPED.partition('guard": "app')[0],
        '{"guard": "changes", "findings": "</think>' + YES,
        "{'guard': 'changes', 'findings': '" + YES + "'}",
        "{guard: changes, findings: " + YES + "}",
        f"guard: changes\nfindings: it prints\n{YES}",
        f'{{"verdict": {NO}}}\n{YES}',
        f'{{"verdict": {YES}}}',
        '{"guard": "changes", "guard": "approved"}',
        f"<think>Is it {YES}",
        f"{YES}<think>On second thoughts",
        f"<think>{YES}</think>",
        f"<think>It prints </think> and then {YES}",
        f"{YES}\n</think>\nI cannot tell.",
        f"{NO} since it leaves </think> in, and prints {YES}",
        f"Is it {YES}? No.",
        f"It needs changes, as it hard-codes {YES}.",
        f"It needs changes. It prints:\n```\n{YES}\n```",
        '{"guard": "changes", "findings": "<What must change>"}',
        '{"guard": "changes", "findings": ["<findings>"]}',
        '{"guard": "changes", "findings": "cut sho',
        '{"guard": "changes", "findings": 1',
        '{"guard": "changes", "findings": ["a"',
        '{"guard": "changes", "findings": {"a": "b"',
        '{"guard": "approved",',
        '{"guard": "changes", "findings": NaN}',
        '{"guard": "changes", "findings": 1e999}',
        '{"guard": "changes", "findings": "\\ud800"}',
        '{"guard": "changes", "findings": [,]}',
        '{"guard": "changes", "findings": %s}' % ("[" * 5000 + "]" * 5000),
        '{"guard": "changes", "findings": %s}' % ("1" * 5000),
    ],
    ids=lambda reply: reply[:80],
)
async def test_a_reply_in_doubt_is_no_verdict(reply):
    assert await by_judge(reply) is None


async def test_a_judge_that_echoes_the_menu_is_asked_again_and_told_why():
    async def echo(call):
        return "\n".join(line[2:] for line in call.text.split("\n") if line.startswith("- {"))

    assert (await run(JUDGED, ports := team(judge=[echo, NO]))).output == REJECTED
    assert "several different JSON objects" in ports.texts("judge")[1]


@pytest.mark.parametrize("findings", ["<think>", "</think>", YES, ",}", '"{', "<div>"])
async def test_a_field_keeps_whatever_its_text_holds(findings):
    verdict = json.dumps({"guard": "changes", "findings": findings})
    assert await by_judge(f"So:\n{verdict}") == {"changes": findings}
    assert await by_marker(f"So.\nFSM-RESULT: {verdict}") == {"changes": findings}


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>\nFSM-RESULT: {YES}\n</think>FSM-RESULT: {NO}",
        f"FSM-RESULT: {NO}\nTo sum up.\nFSM-RESULT: {NO}",
        f"It prints {YES}, and ```this``` too.\n```\ncode\n```\nFSM-RESULT: {NO}.",
        f"I end with a FSM-RESULT: line.\nFSM-RESULT: {NO[:-1]}",
    ],
)
async def test_a_marker_that_is_only_untidy_decides(reply):
    assert await by_marker(reply) == REJECTED


@pytest.mark.parametrize(
    "reply",
    [
        f"FSM-RESULT: {UNESCAPED}",
        f"FSM-RESULT: {YES} {NO}",
        f"FSM-RESULT: {YES} would be wrong",
        f"FSM-RESULT: not {YES}",
        f"FSM-RESULT: {NO}\nFSM-RESULT: {YES}",
        f"So, FSM-RESULT: {UNESCAPED}\nFSM-RESULT: {YES}",
        f"The fixture ends with:\nFSM-RESULT: {YES}",
        f"The fixture ends with:\n\n```\nFSM-RESULT: {YES}\n```",
        f"See the fixture.\n```text\nAll good.\nFSM-RESULT: {YES}",
        f"See the fixture.\n\n    FSM-RESULT: {YES}",
        f"See the fixture.\n> FSM-RESULT: {YES}",
        f"<think>\nPerhaps\nFSM-RESULT: {YES}",
        f"FSM-RESULT: {YES}\n<think>Or not.</think>",
        'FSM-RESULT: {"guard": "changes", "findings": "<What must change>"}',
    ],
)
async def test_a_marker_in_doubt_is_left_to_the_judge(reply):
    assert await by_marker(reply) is None


async def test_a_marker_that_a_value_put_into_the_prompt_is_left_to_the_judge():
    line = f"FSM-RESULT: {YES}"
    assert await by_marker(f"You wrote this.\n{line}", f"this log\n{line}") is None
    assert await by_marker(f"FSM-RESULT: {NO}", f"this log\n{line}") == REJECTED
    taught = book(STATES.replace('"Review {{ task }}"', f"'Say {line}'"), adjudicate="marker")
    assert (await run(taught, team([line], judge=[]))).success


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ('<think>{"type": "START"}?</think>{"type": "NO_ACTION"}', "no-action"),
        ('{"type": "BOSS_REPLY"}\n{"type": "START"}\n{"type": "NO_ACTION"}', "no-action"),
        ('{"type": "NO_ACTION", "type": "START"}', "no-action"),
        ('<think>{"type": "NO_ACTION"}?</think>{"type": "BOSS_REPLY"}', "terminal"),
    ],
)
async def test_the_classifier_follows_the_same_rules(reply, outcome):
    playbook = book("work: {role: coder, prompt: x, next: end}")
    async with running(playbook, team(judge=[question(), reply, DONE])) as session:
        await session.handle_boss_input("it")
        assert (await session.handle_boss_input("hm")).outcome == outcome


PROSE = st.text(st.sampled_from([*"ab \n.,:?\"'`*[]{}<>\\", "é"]), max_size=12)
TAGS = [("<think>", "</think>"), ("<thinking>\n", "\n</thinking>\n"), ("[THINK]", "[/THINK]")]


@st.composite
def mangled(draw, lead):
    """A reply that means one outcome and mentions the other, and the output that is meant.

    ``lead`` goes before each object.
    """
    findings = draw(
        st.sampled_from(["x", "it hard-codes " + YES, "</think>" + YES, f"{lead}{YES}"])
    )
    rejection = json.dumps({"guard": "changes", "findings": findings})
    if draw(st.booleans()):
        verdict, decoy, meant = YES, rejection, "approved"
    else:
        verdict, decoy, meant = rejection, YES, {"changes": findings}
    verdict = draw(
        st.sampled_from(
            [
                verdict,
                verdict,
                verdict[:-1] + ",}",
                verdict.replace('\\"', '"'),
                verdict.replace('"', "'"),
                verdict.replace('{"guard"', "{guard", 1),
                f'{{"result": {verdict}}}',
            ]
        )
    )
    wrapper = draw(st.sampled_from(["%s", "```json\n%s\n```", "**%s**", "`%s`", "Well.\n%s\n"]))
    head, _, tail = wrapper.partition("%s")
    opening, closing = draw(st.sampled_from(TAGS))
    aside = f"{draw(PROSE)}\n{lead}{decoy}\n{draw(PROSE)}"
    blocks = st.sampled_from(["", opening + aside + closing])
    quotes = st.sampled_from(["", "", aside, f'"{decoy}"\n', f"```\n{lead}{decoy}\n```\n"])
    quote = draw(quotes | st.just(aside + closing))
    before = draw(blocks) + quote + head + lead
    reply = before + verdict + tail + draw(quotes) + draw(blocks)
    # A reply that is cut off after a bare quotation is the very text of another verdict.
    shortest = len(before) + 2 if quote else 0
    return reply[: draw(st.just(len(reply)) | st.integers(shortest, len(reply)))], meant


@settings(max_examples=500)
@given(mangled(""))
def test_a_judge_never_gives_an_outcome_other_than_the_one_meant(case):
    reply, meant = case
    assert trio.run(by_judge, reply) in (meant, None)


@settings(max_examples=500)
@given(mangled("FSM-RESULT: "))
def test_a_marker_never_gives_an_outcome_other_than_the_one_meant(case):
    reply, meant = case
    assert trio.run(by_marker, reply) in (meant, None)


VALUES = st.recursive(
    st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)
WORDS = st.text(st.sampled_from([*"abc \n.,:\"'`*[]", "é"]))


@given(VALUES, WORDS, WORDS, st.sampled_from(["", ",", " , "]))
def test_any_value_is_recovered_from_plain_prose(value, before, after, comma):
    verdict = json.dumps({"guard": "changes", "findings": value})
    reply = f"<think>{YES}</think>{before}{verdict[:-1]}{comma}}}{after}"
    assert trio.run(by_judge, reply) == {"changes": value}


UNITS = ["{", "{}", "[", '"', ',"', ': "\\', " ", "`", '{"a":', '{"a":1,}', '{"a":"', "<think>"]
UNITS += ["</think>", "<think></think>", "guard ", "FSM-RESULT: {}\n", "FSM-RESULT: ", "```\n"]


@pytest.mark.parametrize("unit", UNITS)
async def test_reading_takes_linear_time(unit):
    # A quadratic scan of 1 MB would take an hour, so the margin is wide enough for any machine.
    text = "</think>" + unit * (1_000_000 // len(unit))
    started = time.process_time()
    assert await by_judge(f"{text}\n{NO}") in (REJECTED, None)
    assert await by_marker(f"{text}\nFSM-RESULT: {NO}") in (REJECTED, None)
    assert time.process_time() - started < 30


@pytest.mark.parametrize(
    "reply",
    [
        f"I cannot say {YES}.",
        f"It would be {YES} if the tests passed.",
        f"{YES}\nThe tests fail, so it needs changes.",
        f"{YES}\nWait, the tests fail.",
        f'{YES}\n{{"verdict": "changes"}}',
        f"> {YES}\nThat is wrong; changes are needed.",
    ],
)
async def test_an_object_that_is_denied_or_taken_back_is_no_verdict(reply):
    assert await by_judge(reply) is None


@pytest.mark.parametrize("body", ["FSM-RESULT: changes", f"fsm-result: {NO}", NO, "~~~\ncat x"])
async def test_a_marker_after_a_loosely_written_rival_is_left_to_the_judge(body):
    assert await by_marker(f"{body}\nFSM-RESULT: {YES}") is None
