"""Apps on loopback, labs that point at them, and a look at what a run leaves behind."""

import contextlib
import json
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil

from playcall.harness import ActorInput, Scenario, load_lab, verify_run
from playcall.harness.execution.shard import redaction_for
from playcall.harness.planning.planner import make_plan
from tests.support.docs import ROOT
from tests.support.processes import is_running

EXAMPLE = ROOT / "examples/signup"
App = runpy.run_path(str(EXAMPLE / "app.py"))["App"]
PATIENCE_MS = 200_000
"""For what is sure to happen. A browser on a loaded machine is very slow."""
SCRIPTED = {"type": "scripted-browser", "options": {"stepTimeoutMs": PATIENCE_MS}}


@contextlib.contextmanager
def serving(server):
    server.url = "http://{}:{}".format(*server.server_address)
    server.handle_error = lambda *arguments: None  # Browsers get killed in mid-request.
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Site(ThreadingHTTPServer):
    """Serves ``pages``: by path, HTML or a function from headers to (status, headers, HTML)."""

    request_queue_size = 256

    def __init__(self, pages=(), host="127.0.0.1"):
        super().__init__((host, 0), _Page)
        self.pages, self.paths, self.connections = dict(pages), [], 0

    def verify_request(self, request, address):
        self.connections += 1
        return True


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        page = self.server.pages.get(self.path.partition("?")[0], "<p>Nothing here")
        status, headers, html = page(self.headers) if callable(page) else (200, {}, page)
        self.send_response(status)
        for header in {"Content-Type": "text/html; charset=utf-8", **headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(html.encode())

    def log_message(self, *arguments):
        pass


def write_lab(folder, app_url, *actors, steps=None, **keys):
    """A live lab, with these steps as its scenario or else with the example's."""
    folder.mkdir(parents=True, exist_ok=True)
    scenario = EXAMPLE / "scenarios/sign-up.yaml"
    if steps is not None:
        scenario = folder / "scenario.yaml"
        scenario.write_text(
            steps if isinstance(steps, str) else json.dumps({"browser": {"steps": steps}})
        )
    subject = {"source": "app-url", "appUrl": app_url} if app_url else {"source": "local-app"}
    lab = {"schema": "playcall.lab.v1", "id": "lab", "subject": subject, "actors": actors}
    lab["scenario"] = {"mode": "live", "ref": str(scenario)}
    (folder / "lab.yaml").write_text(json.dumps(lab | keys, indent=1))
    return folder / "lab.yaml"


async def participate(lab, supplied=None, **given):
    """Run the first actor of a lab by itself, so that a test can set its input."""
    plan = make_plan(load_lab(lab), supplied=supplied)
    seat, root = plan.seats[0], lab.parent / "run"
    usual = {
        "scenario": Scenario("case", "Case", plan.cases[0].goal),
        "timeout_ms": seat.timeout_ms,
        "persona": seat.persona,
        "approval": plan.lab.policies.approval,
        "redaction": redaction_for(plan),
    }
    return await seat.actor.run(ActorInput(cwd=lab.parent, run_root=root, **usual | given))


def items(trace, kind):
    return [item for item in trace.items if item.kind == kind]


def stored_text(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".png"]
    assert files
    return "\n".join(path.read_text() for path in files)


def verified(folder):
    found = verify_run(folder)
    assert found.ok, found.checks
    return found.share_safety.status


def browser_processes(host=None):
    """Playwright's driver under a process, with all that stems from it."""
    found = []
    for child in (host or psutil.Process()).children():
        with contextlib.suppress(psutil.Error):
            if "run-driver" in child.cmdline():
                found += [child, *child.children(recursive=True)]
    return found


def survivors(processes):
    return [process for process in processes if process.is_running() and is_running(process.pid)]
