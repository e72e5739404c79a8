import subprocess
import sys

from playcall.host.planning.config import load_config
from tests.support.docs import blocks

PAGE = "docs/agents.md"


def test_the_config_example_loads(tmp_path):
    (path := tmp_path / "config.yaml").write_text(blocks(PAGE, "yaml")[0])
    config = load_config(path)
    assert config.players["reviewer"].permissions.file_write == "deny"
    assert config.captain.model == "llama3:8b"


def test_the_python_example_prints_what_the_page_shows():
    printed = subprocess.check_output([sys.executable, "-c", blocks(PAGE, "python")[0]], text=True)
    assert [printed] == blocks(PAGE, "text")
