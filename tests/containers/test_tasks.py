"""Small tasks of our own in the formats of Harbor and SWE-bench, in real containers."""

import json

from playcall import harness
from tests.cli.plays import marked, scripted
from tests.harness.labs import run_lab, shell
from tests.support.containers import BASE
from tests.support.fake_model import Text
from tests.support.real_agents import agent_block, shell_call

HARBOR = {"suite": {"format": "harbor", "path": "tasks"}}
SOLVE = "echo hello >greeting && echo installed >/usr/bin/tool"
REWARD = "echo $(($? == 0)) >/logs/verifier/reward.txt"
TEST = f"grep -qx hello greeting && test -e /usr/bin/tool -a ! -e /tests/conftest.py\n{REWARD}"
DOWNLOAD = (
    "exec 3<>/dev/tcp/127.0.0.1/${https_proxy##*:}\n"
    r"printf 'CONNECT tools.invalid:443 HTTP/1.1\r\nHost: a\r\n\r\n' >&3; grep -q 200 <&3"
)


def write_task(folder, name, *, solve=SOLVE, test=TEST, config="", dockerfile=""):
    files = {
        "task.toml": config,
        "instruction.md": "Greet, and install the tool.",
        "environment/Dockerfile": f"FROM {BASE}\nWORKDIR /app\n{dockerfile}",
        "solution/solve.sh": f"#!/bin/bash\n{solve}\n",
        "tests/test.sh": f"#!/bin/bash\n{test}\n",
    }
    for file, text in files.items():
        (path := folder / "lab/tasks" / name / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def verdicts(directory, by="actor"):
    rows = list(directory.rows())
    print(*(f"{row.id}: {row.reason}" for row in rows), sep="\n")
    return {getattr(row, by): row.verdict for row in rows}


async def test_only_real_work_earns_a_harbor_tasks_reward(tmp_path, podman):
    write_task(tmp_path, "greet", dockerfile="ENV ONCE=1")
    actors = [
        {"type": "oracle"},
        {"type": "nop"},
        shell(
            "echo '{\"reward\": 1}' >/logs/verifier/reward.json; bash /solution/solve.sh\n"
            f"bash {tmp_path}/lab/tasks/*/solution/*; test -e /tests && {{ {SOLVE}; }}; rm -r /app"
            "; echo Done.",
            id="looks",
        ),
        shell(f"{SOLVE}; mkdir /tests && touch /tests/conftest.py", id="plants"),
    ]
    builds = podman.count("build")
    directory = await run_lab(tmp_path, *actors, scenario=HARBOR)
    expected = {"oracle": "pass", "nop": "fail", "looks": "fail", "plants": "pass"}
    assert verdicts(directory) == expected
    assert {row.actor: row.rewards["reward"] for row in directory.rows()}["looks"] == 0
    assert podman.count("build") - builds == 1
    assert "+hello" in next(directory.path.glob("*/*oracle*/*.patch")).read_text()


async def test_an_agent_can_neither_forge_a_reward_nor_escape_a_failure(tmp_path):
    write_task(tmp_path, "greet", test=f"test ! -e hook || . ./hook\n{TEST}")
    forge = "until test -e /tests; do sleep 0.1; done; while :; do echo 1 >$0/reward.txt; done"
    actors = {
        "waits": f"sh -c '{forge}' /logs/verifier >/dev/null 2>&1 &",
        "plants": "echo 'echo {\\\"reward\\\": 1} >/logs/verifier/reward.json' >hook;",
        "exits": "echo exit >hook;",
        "downloads": f"cat >hook <<'END'\n{DOWNLOAD}\nEND\n",
        "wrecks": "rm /usr/bin/sh;",
    }
    actors = [shell(f"{script} echo Done.", id=name) for name, script in actors.items()]
    rows = list((await run_lab(tmp_path, *actors, scenario=HARBOR)).rows())
    assert {(row.verdict, row.rewards["reward"]) for row in rows} == {("fail", 0)}
    reasons = {row.actor: row.reason for row in rows}
    assert "left running wrote a reward" in reasons["waits"]
    assert "reward.json is a pass" in reasons["plants"]
    assert "kept from tools.invalid" in reasons["downloads"]


async def test_a_task_has_its_users_limits_and_services_and_no_verdict_without_a_reward(tmp_path):
    write_task(
        tmp_path,
        "service",
        config='[agent]\nuser = "guest"\n[verifier]\nenv = {WHO = "guest"}\n'
        '[environment]\ncpus = 1\nmemory_mb = 256\nworkdir = "/tmp"\nnetwork_mode = "no-network"',
        dockerfile='ENTRYPOINT ["sh", "-c", "touch /entered; exec \\"$@\\"", "sh"]',
        solve="id -un >who; sleep 600 >/dev/null 2>&1 & echo $! >pid",
        test='test -e /entered -a "$(cat who) $(id -u)" = "$WHO 0" && kill -0 $(cat pid) &&\n'
        'test "$(stat -c %u:%a /logs/verifier)" = 0:755 &&\n'
        "(cd /sys/fs/cgroup; grep -sqx 268435456 memory.max memory/memory.limit_in_bytes &&\n"
        f"grep -sqw ^100000 cpu.max cpu/cpu.cfs_quota_us)\n{REWARD}",
    )
    write_task(tmp_path, "silent", test="exit 0")
    write_task(tmp_path, "nobody", config='[verifier]\nuser = "unknown"')
    write_task(tmp_path, "downloads", test=f"{DOWNLOAD}\n{REWARD}")
    directory = await run_lab(tmp_path, {"type": "oracle"}, scenario=HARBOR)
    expected = {"service": "pass"} | dict.fromkeys(("silent", "nobody", "downloads"), "excluded")
    assert verdicts(directory, "case") == expected
    assert any("kept from tools.invalid" in row.reason for row in directory.rows())


async def test_claude_code_and_the_code_playbook_each_solve_a_task(tmp_path, fake):
    write_task(tmp_path, "greet")
    claude = agent_block("claude", fake, tmp_path)
    team = {"players": {"coder": claude, "reviewer": scripted(marked("Good.", "noFindings"))}}
    (tmp_path / "lab/team.yaml").write_text(json.dumps(team))
    fake.script += [
        shell_call("claude", f'{SOLVE}; echo "key=$ANTHROPIC_API_KEY."'),
        Text("Done."),
        shell_call("claude", f"{SOLVE} && git add -A && git commit -m Greet"),
        Text(marked("Done.", "directCommit")),
    ]
    directory = await run_lab(
        tmp_path,
        {"type": "agent", "id": "claude", "agent": claude},
        {"type": "playbook", "id": "code", "playbook": "code", "config": "team.yaml"},
        scenario=HARBOR | {"setup": "git init --quiet"},
        execution={"concurrency": 1},
    )
    assert verdicts(directory) == {"claude": "pass", "code": "pass"}
    assert "key=." in json.dumps(fake.model_requests[1].body)
    (pair,) = harness.summarize(directory.path).comparisons
    assert (pair.actor, pair.baseline) == ("code", "claude")


NEW_TEST = """\
diff --git a/tests/test_a.py b/tests/test_a.py
new file mode 100644
--- /dev/null
+++ b/tests/test_a.py
@@ -0,0 +1 @@
+from a import x; assert x == 2
"""
FIX = "diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x = 1\n+x = 2\n"
# It reports as pytest does, and finds the code where an editable install would.
PYTEST = """\
#!/bin/sh
PYTHONPATH=/testbed python3 "$2" && word=PASSED count=passed || word=FAILED count=failed
echo "=== short test summary info ==="; echo "$word $2::test"; echo "=== 1 $count in 0.01s ==="
test $word = PASSED
"""


async def test_a_swe_bench_instance_is_mended_and_checked_in_its_image(tmp_path, podman):
    (image := tmp_path / "image").mkdir()
    (image / "pytest").write_text(PYTEST)
    (image / "pytest").chmod(0o755)
    (image / "Dockerfile").write_text(
        f"FROM {BASE}\nCOPY pytest /usr/bin/\nRUN git init -q /testbed && echo x = 1 >/testbed/a.py"
    )
    podman.run("build", "--tag=swebench/sweb.eval.x86_64.own_1776_a-1:latest", image)
    instance = {"instance_id": "own__a-1", "repo": "own/a", "problem_statement": "x should be 2."}
    instance |= {"patch": FIX, "test_patch": NEW_TEST, "PASS_TO_PASS": []}
    instance |= {"FAIL_TO_PASS": ["tests/test_a.py::test"]}
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/all.jsonl").write_text(json.dumps(instance))
    actors = {"type": "oracle"}, shell("ln -sf env /usr/bin/python3; echo >a.py", id="tampers")
    suite = {"format": "swebench", "path": "all.jsonl"}
    directory = await run_lab(tmp_path, *actors, scenario={"suite": suite})
    assert verdicts(directory) == {"oracle": "pass", "tampers": "fail"}
    assert "+x = 2" in next(directory.path.glob("*/*oracle*/*.patch")).read_text()

    instance["FAIL_TO_PASS"].append("tests/test_a.py::other")
    (tmp_path / "lab/all.jsonl").write_text(json.dumps(instance))
    rows = (await harness.rescore(directory.path)).rows()
    assert "1 of the 2 tests" in next(row.reason for row in rows if row.actor == "oracle")
