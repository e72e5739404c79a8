"""The examples of docs/cli.md."""

from tests.support.docs import blocks

PAGE = "docs/cli.md"


def test_the_walk_through_works_under_the_example_config(cli):
    playbook, config = blocks(PAGE, "yaml")
    (cli.work / "ship.yaml").write_text(playbook)
    cli.config.parent.mkdir(parents=True)
    cli.config.write_text(config)
    done = cli.shell(f"set -e\n{blocks(PAGE, 'sh')[0]}")
    assert (done.code, cli.lines("built.txt")) == (0, ["1.2.0"])
    assert "exit 3\n" in done.out
    assert done.out.endswith("✓ Shipped.\nversion: 1.2.0\n")
