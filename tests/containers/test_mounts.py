"""What a container is shown of this machine, and what it leaves there."""

import os
from pathlib import Path

from playcall import harness
from playcall.harness.workspaces.commands import run_command
from playcall.harness.workspaces.containers import public_hosts
from playcall.supervision.confinement import confined
from playcall.supervision.sandboxes.backend import Access, ContainerSettings, ImageSource
from playcall.supervision.sandboxes.containers.backend import open_containers
from playcall.supervision.sandboxes.workspace import Workspace
from tests.containers.test_tasks import HARBOR, write_task
from tests.harness.labs import write_lab
from tests.support.containers import BASE
from tests.support.sandboxes import STRANGER


async def test_hidden_files_stay_hidden_and_the_work_stays_its_owners(tmp_path):
    shown, work, folder = tmp_path / "data, mine", tmp_path / "work", tmp_path / "sandbox"
    for path in shown / "answers", work, folder:
        path.mkdir(parents=True)
    for name in "answers/a", "cases", "public":
        (shown / name).write_text(name)
    owner = os.getuid() or STRANGER  # As with Docker, whose root is not the user.
    os.chown(work, owner, -1)
    access = Access(
        readable=frozenset({shown}),
        hidden=frozenset({shown / "answers", shown / "cases"}),
        container=ContainerSettings(image=ImageSource(BASE)),
    )
    workspace = Workspace(base=work, folder=work, path=Path("/work"))
    look = 'git init -q --template= && git status -s; cd "$IT"; cat cases public; ls answers'
    async with open_containers() as backend, backend.open(workspace, access, folder) as container:
        with confined(container):
            await run_command("touch made; kill -9 -1", workspace.path, {})
            _, result = await run_command(look, workspace.path, {"IT": str(shown)})
            unread = [await run_command("echo Hi; exit 3", Path("/"), {}, "Go.") for _ in range(12)]
    assert {(it.exit_status, it.output) for _, it in unread} == {(3, "Hi\n")}
    assert result.output == "?? made\npublic"
    assert (work / "made").stat().st_uid == owner


def test_a_tasks_own_list_of_hosts_opens_nothing_nearby():
    near = "localhost:80 0.0.0.0 127.1 10.0.0.1 a.localhost wiki a.internal example.org:5432"
    hosts = public_hosts((*near.split(), "example.org", "*.example.com"))
    assert sorted(map(str, hosts)) == ["*.example.com", "example.org"]


async def test_a_task_that_names_a_file_of_this_machine_is_set_aside(tmp_path):
    for name in "plain", "told", "tested":
        write_task(tmp_path, name)
    for name, image in ("folder", "../private"), ("archive", f"oci:{tmp_path}/private"):
        write_task(tmp_path, name, config=f'[environment]\ndocker_image = "{image}"')
    for link in (tmp_path / "lab/tasks" / it for it in ("told/instruction.md", "tested/tests")):
        link.symlink_to(link.rename(tmp_path / link.name))
    lab = write_lab(tmp_path / "lab", {"type": "nop"}, scenario=HARBOR | {"mode": "dry-run"})
    run = (await harness.evaluate(lab, tmp_path / "out")).run()
    assert sorted(run.set_aside) == ["archive", "folder", "tested", "told"]
