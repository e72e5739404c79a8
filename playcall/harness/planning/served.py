"""Where an app that playcall starts comes from, and what keeps it from starting."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from playcall.files import Fault
from playcall.harness.lab.definition import Lab
from playcall.harness.planning.sandboxing import sandbox_kind


def app_folder(lab: Lab) -> Path | None:
    """For ``this-repo``: the repository that the lab file is in, or else the file's folder."""
    if lab.subject.source not in ("this-repo", "local-tree"):
        return None
    here = lab.path(".")
    return next((it for it in (here, *here.parents) if (it / ".git").exists()), here)


def clone_address(lab: Lab) -> str:
    (repo,) = lab.subject.repos
    if repo.startswith((".", "/", "~")):
        return str(lab.path(repo))
    return f"https://github.com/{repo}" if re.fullmatch(r"[\w-]+/[\w.-]+", repo) else repo


def passed_variables(lab: Lab) -> dict[str, str]:
    """Those of ours that the app is given. Their values are secrets."""
    return {name: os.environ[name] for name in lab.subject.env if name in os.environ}


def serving_obstacles(lab: Lab) -> Iterator[Fault]:
    if not lab.subject.serve:
        return
    for index, name in enumerate(lab.subject.env):
        if name not in os.environ:
            yield Fault(("subject", "env", index), f"the variable {name} is not set")
    if sandbox_kind(lab, has_images=False) == "container":
        message, hint = "is unsupported in a container", "use bubblewrap, or `sandbox: none`"
        yield Fault(("subject", "serve"), message, hint)
    shares_ports = lab.execution.sandbox == "none" or lab.policies.network == "open"
    if shares_ports and lab.execution.concurrency > 1:
        yield Fault(
            ("subject", "serve"),
            "on this machine's own network, two copies of the app would want the same port",
            "set `concurrency: 1`, or use a sandbox with a list of hosts under `policies.network`",
        )
