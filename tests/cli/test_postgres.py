"""Commands on a Postgres store."""

import psutil

from tests.store.relay import Relay
from tests.support.postgres import PASSWORD
from tests.support.processes import wait_until


def test_a_run_is_parked_answered_and_read_without_showing_the_password(cli, postgres_url):
    book = cli.playbook(
        "ask",
        {
            "look": {"run": "export -p >seen", "next": "ask"},
            "ask": {"ask": "Ship it?", "next": "done"},
        },
    )
    cli.env["PLAYCALL_STORE"] = postgres_url
    done = [cli("run", book)]
    session = cli.only_session()
    assert session["status"] == "waiting"
    done += [cli("reply", session["sessionId"][:8], "yes"), cli("show", session["sessionId"])]
    assert cli.only_session()["status"] == "succeeded"
    assert [it.code for it in done[1:]] == [0, 0]
    assert PASSWORD not in f"{done} {cli.lines('seen')}"
    assert not cli.database.exists()


def test_a_run_that_is_cut_off_ends_its_script_and_can_be_resumed(cli, postgres, postgres_url):
    script = "test -e pid || { echo $$ >pid; exec /bin/sleep 300; }"
    book = cli.playbook("slow", {"work": {"run": script, "idempotent": True, "next": "done"}})
    with Relay(postgres) as relay:
        process = cli.start("run", book, "--store", relay.before(postgres_url) + "&lease=4")
        wait_until(lambda: cli.lines("pid"))
        relay.flowing.clear()
        done = cli.finish(process)
    assert done.code == 2
    assert "has lost session" in done.err
    assert not psutil.pid_exists(int(cli.lines("pid")[0]))
    cli.env["PLAYCALL_STORE"] = postgres_url
    assert cli("resume", cli.only_session()["sessionId"]).code == 0
