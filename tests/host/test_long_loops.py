"""`conversation: fresh` and `prompt_file`."""

import json

import pytest

from playcall import ValidationError, load, loads
from playcall.cli import main
from playcall.host import open_run, reopen_run
from tests.host.support import Actor, Team, asks, marked, write

LOOP = """
    roles: [coder]
    adjudicate: marker
    start: pick
    states:
      pick:
        {role: coder, prompt: pick, conversation: fresh, max_visits: 2, on_limit: done, next: fix}
      fix: {role: coder, prompt: fix, next: pick}
      done: {final: success}
"""


def from_file(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    body = f"""
        roles: [coder]
        input: task
        context: {{report: {{items: [a, b], ok: true}}, later: ""}}
        options: {{tone: dry}}
        adjudicate: marker
        start: work
        states:
          work: {{role: coder, prompt_file: {name}, next: done}}
          done: {{final: success}}
    """
    return write(folder, job=body)


async def prompt_of(folder, name, text, task="it"):
    team = Team(coder=Actor())
    async with open_run(team.plan(from_file(folder, name, text), folder), team.settings()) as run:
        report = await run.start(task)
    return report.error or team["coder"].prompts[0].partition("\n\n\n")[0]


async def test_each_visit_starts_afresh_but_an_answer_and_the_next_state_go_on(tmp_path):
    done = marked("done")
    team = Team(coder=Actor(done, done, asks("Which?"), done))
    async with open_run(team.plan(write(tmp_path, job=LOOP), tmp_path), team.settings()) as run:
        await run.start()
        assert (await run.reply("That one")).status == "succeeded"
    assert team["coder"].tokens == [None, "t1", None, "t3", "t4"]


async def test_a_jinja_prompt_has_loops_and_conditions_and_values_stay_text(tmp_path):
    template = """\
{{ task | trim }} ({{ options.tone }}, {{ identity.coder }})
{% for it in report.items %}
  {% if loop.last %}and {% endif %}{{ it | upper }}
{% endfor %}
{% if later %}never{% endif %}
{{ report.ok }} {{ report.items | map("upper") }}{{ report.missing.too }}
"""
    prompt = await prompt_of(tmp_path, "p.j2", template, "{{ 6 * 7 }}")
    assert prompt == '{{ 6 * 7 }} (dry, coder)\nA\nand B\ntrue ["A","B"]'


async def test_any_other_file_is_a_plain_prompt_however_it_was_saved(tmp_path):
    text = "Do {{ task }}\r\n{% if x %}{{ task | upper }}\r\n".encode("utf-16")
    assert await prompt_of(tmp_path, "p.md", text) == "Do it\n{% if x %}{{ task | upper }}"


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ report.items.append(1) }}", "unsafe"),
        ("{{ task.status }}", "reads a key of a text"),
        ("{% for _ in range(99999) %}{{ task * 99 }}{% endfor %}", "over 16,000,000 characters"),
    ],
)
async def test_a_template_that_fails_calls_nobody(tmp_path, template, cause):
    error = await prompt_of(tmp_path, "p.j2", template)
    assert (error.name, cause in error.message) == ("PlaceholderError", True)


async def test_a_session_keeps_the_prompt_that_it_began_with(tmp_path, store):
    team = Team(coder=Actor(asks("Sure?"), marked("done")))
    plan = team.plan(from_file(tmp_path, "p.j2", "{{ task | upper }}!"), tmp_path)
    async with open_run(plan, team.settings(), store=store) as run:
        await run.start("it")
    (tmp_path / "p.j2").unlink()
    async with reopen_run(store, run.session_id, team.settings(), check_agents=False) as run:
        assert (await run.reply("Yes")).status == "succeeded"
    assert "\n\nIT!" in team["coder"].prompts[1]


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("p.md", "{{ tsak }}", "unknown placeholder 'tsak'"),
        ("p.j2", "{% if options.tnoe %}{% endif %}", "unknown option 'tnoe'"),
        ("p.j2", "{% if task %}", "Unexpected end of template"),
        ("p.j2", "{% if task %}{{ task | random }}{% endif %}", "no filter 'random'"),
        ("p.j2", "{% include 'other.j2' %}", "reads another file"),
    ],
)
def test_a_fault_names_the_line_of_the_prompts_file(tmp_path, name, line, message):
    with pytest.raises(ValidationError) as caught:
        load(from_file(tmp_path, name, f"First\n{line}"))
    (fault,) = caught.value.faults
    assert (fault.file, fault.line, message in fault.message) == (str(tmp_path / name), 2, True)


def test_the_file_must_be_there_and_stand_alone(tmp_path):
    path = from_file(tmp_path, "p.md", "Work")
    with pytest.raises(ValidationError, match="needs a playbook that is itself a file"):
        loads(path.read_text())
    (tmp_path / "p.md").unlink()
    with pytest.raises(ValidationError, match=r"job.yaml:\d+: .*p.md cannot be read: No such"):
        load(path)
    path.write_text(path.read_text().replace("prompt_file", "prompt: Work, prompt_file"))
    with pytest.raises(ValidationError, match="cannot stand beside `prompt`"):
        load(path)


@pytest.mark.parametrize(("name", "warnings"), [("p.md", 1), ("p.j2", 0)])
def test_check_points_out_jinja_in_a_plain_prompt(tmp_path, capsys, name, warnings):
    path = from_file(tmp_path, name, "Work\n{% if later %}on{% endif %}")
    assert main(["check", str(path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["warnings"]
    assert len(found) == warnings
    assert all("p.md:2" in it and "`{% if later %}` reaches the agent" in it for it in found)
