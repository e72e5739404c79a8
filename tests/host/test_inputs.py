"""A run that starts with a JSON object."""

import json
import subprocess
import sys

import pytest

import playcall
from playcall import host

SHIP = """
schema: 1
id: ship
input:
  to: The address
  boxes: {type: integer, minimum: 1}
  express: {type: boolean, default: false}
  note: A word for the driver
context: {note: none}
start: done
states:
  done: {final: success, output: ["{{ to }}", "{{ boxes }}", "{{ express }}", "{{ note }}"]}
"""
CALLER = """
schema: 1
id: caller
input: {to: The address, boxes: {type: integer}}
start: ship
states:
  ship: {call: ship, into: shipped, on_error: lost, next: done}
  done: {final: success, output: "{{ shipped }}"}
  lost: {final: failure, output: "{{ lastError.message }}"}
"""


async def start(playbook, task):
    async with host.open_run(host.prepare(playbook)) as run:
        return await run.start(task)


@pytest.mark.parametrize(
    "task", [{"to": "Oslo", "boxes": 2}, '\ufeff{"to":"Oslo","boxes":"2"}\r\n']
)
async def test_an_object_or_its_json_fills_the_fields(task):
    assert (await start(playcall.loads(SHIP), task)).result.output == ["Oslo", 2, False, "none"]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"to": 1, "boxs": 2}, "boxs.*did you mean 'boxes'.*to: must be text.*boxes is missing"),
        ({"to": "Oslo", "boxes": 0}, "boxes: .*minimum of 1"),
        ("two boxes to Oslo", "takes a JSON object with to, boxes, express, note"),
        ("[1]", "takes a JSON object"),
        ("", "to is missing"),
    ],
)
async def test_input_that_does_not_fit_is_refused_with_every_fault(task, message):
    with pytest.raises(host.Refused, match=message):
        await start(playcall.loads(SHIP), task)


async def test_a_session_stays_ready_after_input_that_does_not_fit():
    async with playcall.open_session(playcall.loads(SHIP), playcall.Ports()) as session:
        with pytest.raises(playcall.InputError):
            await session.handle_boss_input({"to": "Oslo"})
        assert (await session.handle_boss_input({"to": "Oslo", "boxes": 1})).success


async def test_a_called_playbook_checks_its_own_input(tmp_path):
    (tmp_path / "ship.yaml").write_text(SHIP)
    (caller := tmp_path / "caller.yaml").write_text(CALLER)
    assert (await start(caller, {"to": "Oslo", "boxes": 2})).result.output[:2] == ["Oslo", 2]
    assert "minimum of 1" in (await start(caller, {"to": "Oslo", "boxes": 0})).result.output


def test_a_slip_in_an_inputs_type_is_a_fault():
    for old, new in ("integer", "int"), ("default: false", "default: 3"):
        with pytest.raises(playcall.ValidationError, match=r"input\.(boxes|express)"):
            playcall.loads(SHIP.replace(old, new))


def test_the_command_takes_the_object_on_stdin(tmp_path):
    (tmp_path / "ship.yaml").write_text(SHIP)
    argv = [sys.executable, "-m", "playcall", "run", "ship.yaml", "--json"]
    printed = subprocess.check_output(argv, cwd=tmp_path, input=b'{"to": "Oslo", "boxes": 2}')
    assert json.loads(printed)["output"] == ["Oslo", 2, False, "none"]
