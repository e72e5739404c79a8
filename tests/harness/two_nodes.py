"""A run on two Ray nodes, one of which is lost. It must start in a network namespace of its own.

This process is the head's machine. The other has its own network and temporary folder, and cannot
see the run directory, so all evidence has to cross the link.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.harness.labs import PUPPET, environment, goals, write_lab
from tests.support.machines import machine
from tests.support.processes import is_running, running_in

CASES = 12
RAY = str(Path(sys.executable).with_name("ray"))
_PATIENCE = 240
_DRIVER = "import sys, tests.harness.labs, playcall.cli; sys.exit(playcall.cli.main())"
_TOKEN = secrets.token_hex(32)
_NODE = ("--block", "--num-cpus=1", "--object-store-memory=100000000", "--disable-usage-stats")
# With its own settings, Ray takes about a minute to give a silent node up.
_QUICKLY = {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "3000"}


def wait_until(condition, what):
    for _ in range(_PATIENCE * 4):
        if value := condition():
            return value
        time.sleep(0.25)
    raise AssertionError(f"gave up waiting for {what}")


@contextlib.contextmanager
def node(folder, short, name, *words, prefix=()):
    (folder / name).mkdir()
    env = environment(folder / name, RAY_TMPDIR=short, RAY_USAGE_STATS_ENABLED="0", **_QUICKLY)
    env["PATH"] += os.pathsep + os.defpath
    env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN, "PYTHONUNBUFFERED": "1"}
    log = folder / f"{name}.log"
    with log.open("w") as file:
        command = [*prefix, RAY, "start", *_NODE, *words]
        process = subprocess.Popen(command, cwd=folder / name, env=env, stdout=file, stderr=file)
    try:
        wait_until(lambda: "--block" in log.read_text() or process.poll() is not None, name)
        assert process.poll() is None, log.read_text()
        yield psutil.Process(process.pid), env
    finally:
        left = family(process.pid) if process.poll() is None else []
        for each in left:
            with contextlib.suppress(psutil.Error):
                each.kill()
        process.wait()


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def with_word(word, processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found += [process] * (word in " ".join(process.cmdline()))
    return found


def main(folder, short):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for name in "gate", "runs":
        (folder / name).mkdir()
    hold = f"until test -e {folder}/gate/go; do sleep 0.3; done"
    check = f"case $PLAYCALL_CASE in c[6-9]) sleep 997 & {hold};; esac"
    lab = write_lab(
        folder / "lab",
        PUPPET,
        cases=goals(*["spend 1"] * CASES),
        scenario={"check": f"{check}; echo $PLAYCALL_CASE | grep '[02468]$'"},
        policies={"readable": [f"{folder}/gate"]},
    )
    with contextlib.ExitStack() as stack:
        other = stack.enter_context(machine(1))
        subprocess.run([*other.prefix, "ip", "link", "set", "lo", "up"], check=True)
        address = f"{other.gateway}:6379"
        as_head = "--head", "--include-dashboard=false", f"--node-ip-address={other.gateway}"
        head, env = stack.enter_context(node(folder, short, "head", *as_head))
        hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
        prefix = [*other.prefix, *hiding, folder / "runs"]
        joining = f"--address={address}", "--node-ip-address=10.77.1.2"
        doomed, _ = stack.enter_context(node(folder, short, "doomed", *joining, prefix=prefix))

        command = [sys.executable, "-c", _DRIVER, "eval", lab, "--json", "--out", "runs/two"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        driver = subprocess.Popen([*command, "--ray", address], cwd=folder, env=env, **pipes)
        stack.callback(driver.kill)

        def at_work(it):
            assert driver.poll() is None, driver.communicate()
            return len([p for p in with_word("997", family(it.pid)) if p.name() == "sleep"]) == 2

        wait_until(lambda: at_work(head) and at_work(doomed), "two participants on each node")
        results = folder / "runs/two/results.jsonl"
        wait_until(lambda: results.read_text().count("\n") == 6, "the first six rows")

        def receipts():
            logs = results.parent.glob("participants/*/events.ndjson")
            return sum('"spent"' in log.read_text() for log in logs)

        wait_until(lambda: receipts() == 10, "word of what the four at work have spent")
        before = results.read_text()
        lost = with_word("ShardWorker", family(doomed.pid))
        lost = [each for worker in lost for each in family(worker.pid)]
        assert len(lost) > 2

        # No connection is reset, and nothing of playcall's is signalled: it has to notice.
        other.cut_off(cut=True, one_way=False)
        for raylet in doomed.children():
            if raylet.name() == "raylet":
                raylet.kill()
        wait_until(lambda: not any(is_running(it.pid) for it in lost), "the lost node's programs")
        (folder / "gate/go").touch()
        printed, said = driver.communicate(timeout=_PATIENCE)
        assert results.read_text().startswith(before)

        def ours():
            everything = family(head.pid) + running_in(folder / "head/tmp")
            words = "ShardWorker", "bwrap", "sleep 997"
            return [it for word in words for it in with_word(word, everything)]

        wait_until(lambda: not ours(), "the head's workers to end")
        left = [it.name for it in (folder / "head/tmp").glob("playcall-*")]
    print(json.dumps({"status": driver.returncode, "printed": printed, "said": said, "left": left}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
