"""What a container is shown of this machine, and what it leaves there."""

import os
from pathlib import Path

from playcall.harness.workspaces.commands import run_command
from playcall.supervision.confinement import confined
from playcall.supervision.sandboxes.backend import Access, ContainerSettings, ImageSource
from playcall.supervision.sandboxes.containers.backend import open_containers
from playcall.supervision.sandboxes.workspace import Workspace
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
    assert result.output == "?? made\npublic"
    assert (work / "made").stat().st_uid == owner
