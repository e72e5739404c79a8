import json
import subprocess
import sys

from playcall.agents.cost import unpriceable
from playcall.files import parse_yaml
from playcall.host import default_config_path, parse_config, prepare
from tests.host.support import marked
from tests.support.docs import blocks


def test_the_examples_of_hosting_run(tmp_path):
    (tmp_path / "greet.yaml").write_text(blocks("docs/host.md", "yaml")[0])
    config = {
        "players": {"writer": {"adapter": "scripted", "replies": [marked("written", "Hi Ada")]}},
        "captain": {"adapter": "scripted", "replies": ['{"action": "respond", "text": "Much."}']},
    }
    default_config_path().parent.mkdir(parents=True)
    default_config_path().write_text(json.dumps(config))
    printed = [
        subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
        for example in blocks("docs/host.md", "python")
    ]
    assert printed == [
        "waiting Send this? Hi Ada\nsucceeded Hi Ada\n",
        "succeeded\n",
        "write writer ok 0 tokens, $0\n",
        "Much.\n",
    ]


def test_the_examples_of_config_load():
    main, free = (parse_config(parse_yaml(text)) for text in blocks("docs/config.md", "yaml"))
    review = prepare("code", main, check_agents=False).entries["review"]
    assert (str(review.roles["reviewer"].agent), review.options) == ("codex@xhigh", {"rounds": 5})
    assert unpriceable(free.players["coder"], free.rates) is None
    assert unpriceable(free.players["coder"], {}) is not None
